// Package hub finds a model's files: in a folder, or by name on the Hugging Face Hub.
//
// Downloads go to the cache that Python's libraries use, and obey their variables:
// HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE, HF_HUB_ETAG_TIMEOUT,
// HF_HUB_DOWNLOAD_TIMEOUT and HF_HUB_DISABLE_PROGRESS_BARS.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/shards"
)

// A Repo is the files of one model. All of them come from one commit, which the
// first request fixes. It is safe for concurrent use.
type Repo struct {
	name     string
	folder   bool
	revision string
	progress io.Writer
	client   *client
	cache    cache

	mu      sync.Mutex
	commit  string
	offline error // why only the cache is used, or nil
}

// An Option changes how [Open] finds a model.
type Option func(*Repo)

// WithRevision asks for a branch, a tag or a commit in place of "main".
func WithRevision(revision string) Option { return func(r *Repo) { r.revision = revision } }

// WithProgress reports downloads on w in place of standard error.
func WithProgress(w io.Writer) Option { return func(r *Repo) { r.progress = w } }

var (
	modelName  = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// Open returns the folder of that name if there is one, and otherwise the model of
// that name, such as "openai-community/gpt2". It downloads nothing yet.
func Open(name string, opts ...Option) (*Repo, error) {
	r := &Repo{name: name, revision: "main", progress: os.Stderr}
	if isSet("HF_HUB_DISABLE_PROGRESS_BARS") {
		r.progress = io.Discard
	}
	for _, opt := range opts {
		opt(r)
	}
	switch info, err := os.Stat(name); {
	case err == nil && info.IsDir():
		r.folder = true
		return r, nil
	case err == nil && strings.ContainsAny(name, "./"):
		return nil, fmt.Errorf("spool: %s is a file: give the folder that holds the model's config.json", name)
	case !modelName.MatchString(name) || strings.Contains(name, "--") || strings.Contains(name, ".."):
		return nil, missing(fmt.Sprintf("spool: %q is neither a folder nor a model's name, such as owner/model", name))
	case !isRelative(r.revision):
		return nil, fmt.Errorf("spool: %q is no revision", r.revision)
	}
	var err error
	if r.cache, err = cacheOf(name); err != nil {
		return nil, err
	}
	if r.client, err = newClient(); err != nil {
		return nil, err
	}
	if commitHash.MatchString(r.revision) {
		r.commit = r.revision
	}
	if isSet("HF_HUB_OFFLINE") {
		r.goOffline(errors.New("HF_HUB_OFFLINE is set"))
	}
	return r, nil
}

// A missing says why a file is not to be had, and matches fs.ErrNotExist.
type missing string

func (m missing) Error() string { return string(m) }
func (missing) Unwrap() error   { return fs.ErrNotExist }

func isRelative(name string) bool { return fs.ValidPath(name) && name != "." && filepath.IsLocal(name) }

// File returns the path of one of the model's files, such as "config.json", and
// downloads it first unless it is cached. A download is checked against the hub's hash,
// and is whole or absent. If the hub cannot be reached at the first request, the
// cache serves. A missing model or file is an error that matches [fs.ErrNotExist].
func (r *Repo) File(ctx context.Context, name string) (_ string, err error) {
	defer errctx.Add(&err, fmt.Sprintf("finding %s of %s", name, r.name))
	if !isRelative(name) {
		return "", errors.New("that is not a path inside the model")
	}
	if r.folder {
		path := filepath.Join(r.name, name)
		if _, err := os.Stat(path); err != nil {
			return "", errors.Unwrap(err)
		}
		return path, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fetch(ctx, name)
}

func (r *Repo) fetch(ctx context.Context, name string) (string, error) {
	revision := r.revision
	if r.commit != "" {
		if path := r.cache.snapshot(r.commit, name); exists(path) {
			return path, nil
		}
		if exists(r.cache.absence(r.commit, name)) {
			return "", errNoFile
		}
		revision = r.commit
	}
	if r.offline != nil {
		return "", missing(fmt.Sprintf("it is not in the cache at %s, and %v", r.cache, r.offline))
	}
	file, err := r.client.describe(ctx, r.name, revision, name)
	if r.commit == "" && file.commit != "" {
		r.commit = file.commit
		r.cache.setRef(r.revision, r.commit)
	}
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(err, errUnreachable) && r.commit == "" && r.cache.ref(r.revision) != "":
		r.goOffline(err)
		return r.fetch(ctx, name)
	case errors.Is(err, errNoFile) && file.commit != "":
		r.cache.setAbsent(r.commit, name)
	}
	if err != nil {
		return "", err
	}
	path := r.cache.snapshot(r.commit, name)
	if exists(path) {
		return path, nil
	}
	return path, r.cache.store(path, file.hash, func(w io.Writer) error {
		bar := newProgress(r.progress, r.name+"/"+name, file.size)
		defer bar.Close()
		return r.client.download(ctx, io.MultiWriter(w, bar), file)
	})
}

func (r *Repo) goOffline(why error) {
	if r.offline = why; r.commit == "" {
		r.commit = r.cache.ref(r.revision)
	}
}

// Weights returns a path for checkpoint.Read: that of the model's safetensors file, or
// else its PyTorch file, or of an index of shards, all of which it then fetches.
func (r *Repo) Weights(ctx context.Context) (string, error) {
	var first error
	for _, name := range []string{"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"} {
		switch path, err := r.File(ctx, name); {
		case err == nil && strings.HasSuffix(name, ".json"):
			return path, r.fetchShards(ctx, path)
		case !errors.Is(err, fs.ErrNotExist):
			return path, err
		case first == nil:
			first = err
		}
	}
	return "", fmt.Errorf("%w; nor is there a pytorch_model.bin, or an index of shards", first)
}

func (r *Repo) fetchShards(ctx context.Context, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	_, files, err := shards.Parse(text)
	if err != nil {
		return fmt.Errorf("spool: reading %s: %w", path, err)
	}
	for _, name := range files {
		if _, err := r.File(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// FS returns the model's files as a file system, whose Open calls [Repo.File].
// It cannot list them.
func (r *Repo) FS(ctx context.Context) fs.FS {
	return opener(func(name string) (fs.File, error) {
		path, err := r.File(ctx, name)
		if err != nil {
			return nil, err
		}
		return os.Open(path)
	})
}

type opener func(name string) (fs.File, error)

func (o opener) Open(name string) (fs.File, error) { return o(name) }
