package hub

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

const commit = "0123456789abcdef0123456789abcdef01234567"

var weights = strings.Repeat("0123456789abcdef", 1<<16)

// A fakeHub has the model "owner/model". Like the real one, it redirects to another
// server for all but JSON files.
type fakeHub struct {
	*httptest.Server
	files    map[string]string
	serve    func(w http.ResponseWriter, r *http.Request, contents string) // a large file
	requests atomic.Int64
	cache    string
}

func serveWhole(w http.ResponseWriter, r *http.Request, contents string) {
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(contents))
}

func newHub(t *testing.T) *fakeHub {
	h := &fakeHub{files: map[string]string{"config.json": "{}", "sub/config.json": "[]", "model.safetensors": weights}, serve: serveWhole}
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token has left the hub")
		}
		h.serve(w, r, h.files[r.URL.Path[1:]])
	}))
	mux := http.NewServeMux()
	mux.HandleFunc("/{owner}/{model}/resolve/{revision}/{name...}", func(w http.ResponseWriter, r *http.Request) {
		h.requests.Add(1)
		if got := r.Header.Get("Authorization"); got != "Bearer test-token" {
			t.Errorf("the hub got the authorization %q", got)
		}
		refuse := func(code string, status int) {
			w.Header().Set("X-Error-Code", code)
			w.WriteHeader(status)
		}
		name, revision := r.PathValue("name"), r.PathValue("revision")
		switch model := r.PathValue("model"); {
		case model == "renamed":
			http.Redirect(w, r, strings.Replace(r.URL.Path, model, "model", 1), http.StatusTemporaryRedirect)
			return
		case model == "gated":
			refuse("GatedRepo", http.StatusForbidden)
			return
		case model != "model":
			refuse("RepoNotFound", http.StatusUnauthorized)
			return
		case revision != "main" && revision != commit:
			refuse("RevisionNotFound", http.StatusNotFound)
			return
		}
		w.Header().Set("X-Repo-Commit", commit)
		switch contents, ok := h.files[name]; {
		case !ok:
			refuse("EntryNotFound", http.StatusNotFound)
		case strings.HasSuffix(name, ".json"):
			w.Header().Set("Etag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(contents), contents))))
			serveWhole(w, r, contents)
		default:
			w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(contents))))
			w.Header().Set("X-Linked-Size", fmt.Sprint(len(contents)))
			http.Redirect(w, r, store.URL+"/"+name, http.StatusFound)
		}
	})
	h.Server = httptest.NewServer(mux)
	t.Cleanup(store.Close)
	t.Cleanup(h.Close)
	dir := t.TempDir()
	h.cache = filepath.Join(dir, "hub", "models--owner--model")
	for name, value := range map[string]string{
		"HOME": dir, "ENDPOINT": h.URL + "/", "TOKEN": "test-token", "TOKEN_PATH": "", "HUB_CACHE": "", "HUB_OFFLINE": "",
		"HUB_DOWNLOAD_TIMEOUT": "", "HUB_DISABLE_PROGRESS_BARS": "1",
	} {
		t.Setenv("HF_"+name, value)
	}
	return h
}

func read(ctx context.Context, model, name string, opts ...Option) (string, error) {
	r, err := Open(model, opts...)
	if err != nil {
		return "", err
	}
	contents, err := fs.ReadFile(r.FS(ctx), name)
	return string(contents), err
}

func (h *fakeHub) wantFile(t *testing.T, model, name string, opts ...Option) {
	t.Helper()
	if got, err := read(t.Context(), model, name, opts...); err != nil || got != h.files[name] {
		t.Errorf("%s has %d bytes, want %d: %v", name, len(got), len(h.files[name]), err)
	}
}

func TestTheCacheIsLaidOutAsPythons(t *testing.T) {
	h := newHub(t)
	var progress bytes.Buffer
	for name := range h.files {
		h.wantFile(t, "owner/model", name, WithProgress(&progress))
	}
	h.wantFile(t, "owner/renamed", "model.safetensors")
	if !strings.Contains(progress.String(), "model.safetensors: 100% of 1.0 MB") {
		t.Errorf("the progress is %q", &progress)
	}
	for name, want := range map[string]string{
		"refs/main": commit, "snapshots/" + commit + "/sub/config.json": "[]",
		"blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b": "{}", // as git hash-object names it
	} {
		if got, err := os.ReadFile(filepath.Join(h.cache, name)); string(got) != want {
			t.Errorf("%s holds %q, want %q: %v", name, got, want, err)
		}
	}
}

func TestACachedModelTakesOneRequestOrNone(t *testing.T) {
	h := newHub(t)
	requests := func(opts ...Option) int64 {
		h.requests.Store(0)
		r, err := Open("owner/model", opts...)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"config.json", "absent.json", "model.safetensors"} {
			if _, err := r.File(t.Context(), name); (name == "absent.json") != errors.Is(err, fs.ErrNotExist) || name != "absent.json" && err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		return h.requests.Load()
	}
	requests()
	if again, pinned := requests(), requests(WithRevision(commit)); again != 1 || pinned != 0 {
		t.Errorf("%d requests for a branch and %d for a commit", again, pinned)
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	if n := requests(); n != 0 {
		t.Errorf("%d requests when offline", n)
	}
	_, err := read(t.Context(), "owner/model", "sub/config.json")
	expect.Error(t, err, "HF_HUB_OFFLINE is set")

	t.Setenv("HF_HUB_OFFLINE", "0")
	h.Close()
	requests()
	_, err = read(t.Context(), "owner/other", "config.json")
	expect.Error(t, err, "cannot be reached")
}

func TestASavedTokenIsUsed(t *testing.T) {
	h := newHub(t)
	t.Setenv("HF_TOKEN", "")
	note(filepath.Join(home(), "token"), "test-token\n")
	h.wantFile(t, "owner/model", "model.safetensors")
}

func TestErrorsNameTheCause(t *testing.T) {
	newHub(t)
	for _, c := range []struct{ model, revision, name, want string }{
		{"owner/none", "main", "config.json", "has no such model"},
		{"owner/gated", "main", "config.json", "gated"},
		{"owner/model", "v2", "config.json", "no such revision"},
		{"owner/model", "../up", "config.json", "is no revision"},
		{"owner/model", "main", "none.json", "no such file"},
		{"owner/model", "main", "../config.json", "not a path inside"},
		{"./no/folder", "main", "config.json", "neither a folder nor"},
		{"hub.go", "main", "config.json", "is a file"},
		{".", "main", "config.json", "finding config.json of ."},
	} {
		_, err := read(t.Context(), c.model, c.name, WithRevision(c.revision))
		expect.Error(t, err, c.want)
	}
}

func TestADownloadIsWholeOrAbsent(t *testing.T) {
	for want, serve := range map[string]func(http.ResponseWriter, *http.Request, func()){
		"damaged":       func(w http.ResponseWriter, r *http.Request, _ func()) { serveWhole(w, r, "x"+weights[1:]) },
		"after 1000 of": func(w http.ResponseWriter, _ *http.Request, _ func()) { fmt.Fprint(w, weights[:1000]) },
		"nothing came":  func(_ http.ResponseWriter, r *http.Request, _ func()) { <-r.Context().Done() },
		"canceled":      func(_ http.ResponseWriter, _ *http.Request, cancel func()) { cancel() },
	} {
		t.Run(want, func(t *testing.T) {
			h := newHub(t)
			if want == "nothing came" {
				t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.05")
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			h.serve = func(w http.ResponseWriter, r *http.Request, _ string) { serve(w, r, cancel) }
			_, err := read(ctx, "owner/model", "model.safetensors")
			expect.Error(t, err, want)
			if left, _ := os.ReadDir(filepath.Join(h.cache, "blobs")); len(left) > 0 || exists(filepath.Join(h.cache, "snapshots")) {
				t.Errorf("something is left: %v", left)
			}
		})
	}
}

func TestABrokenDownloadResumes(t *testing.T) {
	h := newHub(t)
	h.serve = func(w http.ResponseWriter, r *http.Request, contents string) {
		if r.Header.Get("Range") == "bytes=5000-" {
			serveWhole(w, r, contents)
			return
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(contents)))
		fmt.Fprint(w, contents[:5000])
	}
	h.wantFile(t, "owner/model", "model.safetensors")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAFullDiskEndsADownload(t *testing.T) {
	h := newHub(t)
	c, _ := newClient()
	file, err := c.describe(t.Context(), "owner/model", "main", "model.safetensors")
	if err != nil {
		t.Fatal(err)
	}
	if err := c.download(t.Context(), fullDisk{}, file); !errors.Is(err, syscall.ENOSPC) || h.requests.Load() != 2 {
		t.Errorf("after %d requests: %v", h.requests.Load(), err)
	}
}

func TestDownloadsMayRace(t *testing.T) {
	h := newHub(t)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() { h.wantFile(t, "owner/model", "model.safetensors") })
	}
	all.Wait()
}

func TestShardsAreFetchedAndRead(t *testing.T) {
	h := newHub(t)
	h.files = map[string]string{"model.safetensors.index.json": "\ufeff" + `{"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}`}
	for _, name := range []string{"a", "b"} {
		var shard strings.Builder
		if err := checkpoint.Encode(&shard, &checkpoint.File{Tensors: map[string]*tensor.Tensor{name: tensor.Scalar[float32](1)}}); err != nil {
			t.Fatal(err)
		}
		h.files[name+".safetensors"] = shard.String()
	}
	r, _ := Open("owner/model")
	path, err := r.Weights(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if f, err := checkpoint.Read(path); err != nil || len(f.Tensors) != 2 {
		t.Errorf("read %v: %v", f, err)
	}
}
