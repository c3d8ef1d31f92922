package mnist

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

func sampleFile(r *http.Request) []byte { return expect.Must(sample.ReadFile("sample" + r.URL.Path)) }

// serve points downloads at a loopback server, the sums at the sample's, and the
// cache at a new folder, which it returns.
func serve(t *testing.T, handler http.HandlerFunc) (cache string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("SPOOL_MNIST_URL", server.URL)
	home := t.TempDir()
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, home)
	}
	published := files
	t.Cleanup(func() { files = published })
	for i, f := range files {
		unpacked := expect.Must(io.ReadAll(expect.Must(gzip.NewReader(expect.Must(sample.Open("sample/" + f.name))))))
		files[i].sha256 = fmt.Sprintf("%x", sha256.Sum256(unpacked))
	}
	return filepath.Join(expect.Must(os.UserCacheDir()), "spool", "mnist")
}

func TestSample(t *testing.T) {
	train, test, err := Load(t.Context(), "", io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(train.X.Shape(), []int{10000, 1, Size, Size}) || test.Len() != 2000 ||
		!slices.Equal(tensor.ToSlice[int](train.Y)[:5], []int{5, 0, 4, 1, 9}) || !slices.Equal(tensor.ToSlice[int](test.Y)[:5], []int{7, 2, 1, 0, 4}) {
		t.Errorf("the sample, %v and %v, is not the start of MNIST", train.X.Shape(), test.X.Shape())
	}
}

func TestDownloadFetchesOnlyWhatIsMissing(t *testing.T) {
	var requests atomic.Int64
	cache := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			w.Header().Set("Content-Encoding", "gzip") // the client then unpacks it
		}
		expect.Must(w.Write(sampleFile(r)))
	})
	load := func(wantRequests int64) {
		t.Helper()
		train, _, err := Load(t.Context(), "download", io.Discard)
		if err != nil || train.Len() != 10000 || requests.Load() != wantRequests {
			t.Fatalf("got %d images after %d requests, want 10000 after %d: %v", train.Len(), requests.Load(), wantRequests, err)
		}
	}
	load(4)
	load(4)
	expect.Must(0, os.Truncate(filepath.Join(cache, files[2].name), 1000))
	load(5)
}

func TestFailedDownloadLeavesNothing(t *testing.T) {
	var handler atomic.Pointer[http.HandlerFunc]
	cache := serve(t, func(w http.ResponseWriter, r *http.Request) { (*handler.Load())(w, r) })
	for want, h := range map[string]http.HandlerFunc{
		"404 Not Found":  http.NotFound,
		"wrong checksum": func(w http.ResponseWriter, _ *http.Request) { expect.Must(io.WriteString(w, "<html>Sign in</html>")) },
		"damaged":        func(w http.ResponseWriter, r *http.Request) { expect.Must(w.Write(sampleFile(r)[:1000])) },
		"past the limit": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxBytes+1)) },
		"unexpected EOF": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "2000")
			expect.Must(w.Write(sampleFile(r)[:1000]))
		},
		"timed out after 50ms": func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		},
	} {
		handler.Store(&h)
		m := mirror{url: os.Getenv("SPOOL_MNIST_URL"), timeout: time.Minute, log: io.Discard}
		if strings.HasPrefix(want, "timed out") {
			m.timeout = 50 * time.Millisecond
		}
		if err := m.fetch(t.Context(), cache); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), files[0].name) {
			t.Errorf("got %v, want %q and the file's name", err, want)
		}
		if left := expect.Must(os.ReadDir(cache)); len(left) > 0 {
			t.Errorf("%s: left %v", want, left)
		}
	}
}

func TestLoadRefusesOtherData(t *testing.T) {
	for want, c := range map[string]struct{ side, label byte }{
		"images of 32×32, not 28×28":          {32, 1},
		"label 10 of image 0 is out of range": {28, 10},
	} {
		images := append([]byte{0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0, c.side, 0, 0, 0, c.side}, bytes.Repeat([]byte{1}, int(c.side)*int(c.side))...)
		dir := t.TempDir()
		for i, f := range files {
			expect.Must(0, os.WriteFile(filepath.Join(dir, f.name), [][]byte{images, {0, 0, 8, 1, 0, 0, 0, 1, c.label}}[i%2], 0o666))
		}
		if _, _, err := Load(t.Context(), dir, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
