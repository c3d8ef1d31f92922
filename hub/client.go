package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	errNoFile      = missing("the model has no such file")
	errUnreachable = errors.New("the hub cannot be reached")
	// A hash names a blob, so it must be a plain file name.
	plainHash = regexp.MustCompile(`^[\w-]{1,128}$`)
)

const (
	maxRedirects = 10
	maxStalls    = 3 // attempts in a row that bring no byte
)

// A client speaks to one hub.
type client struct {
	endpoint *url.URL
	token    string
}

func newClient() (*client, error) {
	address := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
	endpoint, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || endpoint.Host == "" {
		return nil, errors.New("spool: HF_ENDPOINT is not an address such as https://example.com")
	}
	token := os.Getenv("HF_TOKEN")
	if token == "" && home() != "" {
		saved, _ := os.ReadFile(cmp.Or(pathIn("HF_TOKEN_PATH"), filepath.Join(home(), "token")))
		token = string(saved)
	}
	return &client{endpoint, strings.TrimSpace(token)}, nil
}

func (c *client) isHub(u *url.URL) bool {
	return u.Scheme == c.endpoint.Scheme && u.Host == c.endpoint.Host
}

// RoundTrip adds the token for the hub alone. A header on the request would follow
// redirects to other ports and to subdomains, where large files are kept.
func (c *client) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("User-Agent", "spool")
	req.Header.Set("Accept-Encoding", "identity") // so that lengths and ranges are the file's own
	if c.token != "" && c.isHub(req.URL) {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	return http.DefaultTransport.RoundTrip(req)
}

// timeout returns the seconds in a variable, or else 10.
func timeout(variable string) time.Duration {
	seconds, err := strconv.ParseFloat(os.Getenv(variable), 64)
	if err != nil || !(seconds > 0) {
		seconds = 10
	}
	return time.Duration(min(seconds, 1e6) * float64(time.Second))
}

// A remote is a file on the hub.
type remote struct {
	url, commit, hash string
	size              int64
}

func (c *client) address(model, revision, name string) string {
	return fmt.Sprintf("%s/%s/resolve/%s/%s", c.endpoint, model, url.PathEscape(revision), (&url.URL{Path: name}).EscapedPath())
}

// describe asks about a file. It may learn the commit even if the file is missing.
func (c *client) describe(ctx context.Context, model, revision, name string) (file remote, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout("HF_HUB_ETAG_TIMEOUT"))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, c.address(model, revision, name), nil)
	if err != nil {
		return file, err
	}
	// The redirect to a large file's store is what describes it.
	resp, err := (&http.Client{Transport: c, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) >= maxRedirects || next.Response.Header.Get("X-Linked-Size") != "" {
			return http.ErrUseLastResponse
		}
		return nil
	}}).Do(req)
	if err != nil {
		return file, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	defer resp.Body.Close()
	h := resp.Header
	file.commit = commitHash.FindString(h.Get("X-Repo-Commit"))
	if resp.StatusCode >= http.StatusBadRequest {
		return file, c.refusal(resp)
	}
	file.url = c.address(model, file.commit, name)
	file.hash = strings.Trim(strings.TrimPrefix(cmp.Or(h.Get("X-Linked-Etag"), h.Get("Etag")), "W/"), `"`)
	file.size, err = strconv.ParseInt(cmp.Or(h.Get("X-Linked-Size"), h.Get("Content-Length")), 10, 64)
	if err != nil || file.size < 0 || file.commit == "" || !plainHash.MatchString(file.hash) {
		return remote{}, fmt.Errorf("%w: the answer of %s lacks a file's commit, hash or size, as a proxy's login page would", errUnreachable, c.endpoint.Host)
	}
	return file, nil
}

// refusal explains a status of 400 or more.
func (c *client) refusal(resp *http.Response) error {
	code, host := resp.Header.Get("X-Error-Code"), c.endpoint.Host
	switch status := resp.StatusCode; {
	case code == "EntryNotFound":
		return errNoFile
	case code == "RevisionNotFound":
		return missing("the model has no such revision")
	case code == "GatedRepo":
		return fmt.Errorf("the model is gated: accept its terms on %s, and set HF_TOKEN", host)
	case code == "RepoNotFound":
		return missing(fmt.Sprintf("there is no such folder, and %s has no such model; a private one needs HF_TOKEN", host))
	case status == http.StatusNotFound:
		return missing(fmt.Sprintf("there is no such folder, and %s has no such model or file", host))
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%s refuses access (%s): check the model's name, and HF_TOKEN", host, resp.Status)
	default:
		return fmt.Errorf("%w: %s answers %s", errUnreachable, host, resp.Status)
	}
}

// download writes a file to w and checks it. It resumes where a connection breaks.
func (c *client) download(ctx context.Context, w io.Writer, file remote) error {
	sum := file.newHash()
	out := &tally{w: io.MultiWriter(w, sum)}
	for stalls := 0; out.n < file.size; {
		before := out.n
		err := c.resume(ctx, out, file)
		if stalls++; out.n > before {
			stalls = 0
		}
		switch {
		case out.err != nil:
			return fmt.Errorf("cannot store its %d bytes: %w", file.size, out.err)
		case ctx.Err() != nil:
			return ctx.Err()
		case stalls == maxStalls:
			return fmt.Errorf("the download stopped after %d of %d bytes: %w", out.n, file.size, cmp.Or(err, io.ErrUnexpectedEOF))
		}
		time.Sleep(time.Duration(stalls) * 100 * time.Millisecond)
	}
	// A mirror's tag may be no hash at all, and then the size has to do.
	if got := hex.EncodeToString(sum.Sum(nil)); len(got) == len(file.hash) && got != file.hash {
		return fmt.Errorf("the download is damaged: its hash is %s, and should be %s", got, file.hash)
	}
	return nil
}

// newHash starts Git's hash for a file that is kept in Git, and SHA-256 for a large one.
func (f remote) newHash() hash.Hash {
	if len(f.hash) != 2*sha1.Size {
		return sha256.New()
	}
	h := sha1.New()
	fmt.Fprintf(h, "blob %d\x00", f.size)
	return h
}

// resume writes as much of the rest of a file as one request brings.
func (c *client) resume(ctx context.Context, out *tally, file remote) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := timeout("HF_HUB_DOWNLOAD_TIMEOUT")
	watchdog := time.AfterFunc(patience, func() { cancel(fmt.Errorf("nothing came for %v", patience)) })
	defer watchdog.Stop()
	out.alive = func() { watchdog.Reset(patience) }

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, file.url, nil)
	if err != nil {
		return err
	}
	if out.n > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", out.n))
	}
	resp, err := (&http.Client{Transport: c}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusPartialContent:
	case http.StatusOK: // from the start
		if _, err := io.CopyN(&tally{w: io.Discard, alive: out.alive}, resp.Body, out.n); err != nil {
			return err
		}
	default:
		return fmt.Errorf("%s answers %s", resp.Request.URL.Host, resp.Status)
	}
	_, err = io.CopyN(out, resp.Body, file.size-out.n)
	return err
}

// A tally counts what is written, and tells a failure to write from one to read.
type tally struct {
	w     io.Writer
	n     int64
	err   error
	alive func()
}

func (t *tally) Write(p []byte) (n int, err error) {
	n, t.err = t.w.Write(p)
	t.n += int64(n)
	t.alive()
	return n, t.err
}
