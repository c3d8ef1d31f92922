package mnist

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spoolml/spool/internal/atomicfile"
)

const (
	// defaultURL is where torchvision gets MNIST.
	defaultURL = "https://ossci-datasets.s3.amazonaws.com/mnist"
	// maxBytes bounds a download, packed or not. The largest unpacks to 45 MiB.
	maxBytes = 64 << 20
)

// A file has the SHA-256 of its unpacked bytes, which is the same on every mirror.
type file struct{ name, sha256 string }

var files = [4]file{
	{"train-images-idx3-ubyte.gz", "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"},
	{"train-labels-idx1-ubyte.gz", "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
	{"t10k-images-idx3-ubyte.gz", "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"},
	{"t10k-labels-idx1-ubyte.gz", "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"},
}

// verify fails unless content, gzipped or not, is the file's.
func (f file) verify(content []byte) error {
	var r io.Reader = bytes.NewReader(content)
	if z, err := gzip.NewReader(bytes.NewReader(content)); err == nil {
		r = z
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(r, maxBytes)); err != nil {
		return fmt.Errorf("the file is damaged: %w", err)
	}
	if sum := fmt.Sprintf("%x", hash.Sum(nil)); sum != f.sha256 {
		return fmt.Errorf("wrong checksum: the %d bytes (%s) have SHA-256 %s, want %s", len(content), http.DetectContentType(content), sum, f.sha256)
	}
	return nil
}

type mirror struct {
	url     string
	timeout time.Duration // for each file
	log     io.Writer
}

// fetch downloads those files that dir lacks or has damaged. Each appears whole or not at all.
func (m mirror) fetch(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, f := range files {
		path, url := filepath.Join(dir, f.name), strings.TrimSuffix(m.url, "/")+"/"+f.name
		if content, err := os.ReadFile(path); err == nil && f.verify(content) == nil {
			continue
		}
		_, _ = fmt.Fprintf(m.log, "downloading %s to %s\n", url, dir)
		content, err := m.get(ctx, url)
		if err == nil {
			err = f.verify(content)
		}
		if err != nil {
			return fmt.Errorf("downloading %s: %w", url, err)
		}
		if err := atomicfile.Write(path, func(w io.Writer) error {
			_, err := w.Write(content)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (m mirror) get(ctx context.Context, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, m.timeout, fmt.Errorf("timed out after %v", m.timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %s", response.Status)
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, maxBytes+1))
	if len(content) > maxBytes {
		return nil, fmt.Errorf("the file is past the limit of %d MiB", maxBytes>>20)
	}
	return content, err
}
