package hub

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/atomicfile"
)

// A cache is one model's folder, laid out as Python's huggingface_hub does it:
//
//	blobs/HASH             a file's contents
//	snapshots/COMMIT/NAME  a link to its blob
//	refs/REVISION          the commit that a branch or tag last stood for
//	.no_exist/COMMIT/NAME  an empty file, if the commit has no such file
//
// Every change is atomic, so processes share it without locks.
type cache string

func cacheOf(model string) (cache, error) {
	root := pathIn("HF_HUB_CACHE")
	if root == "" && home() != "" {
		root = filepath.Join(home(), "hub")
	}
	if root == "" {
		return "", fmt.Errorf("spool: there is no home folder to keep %s in: set HF_HOME", model)
	}
	return cache(filepath.Join(root, "models--"+strings.ReplaceAll(model, "/", "--"))), nil
}

// home returns HF_HOME or its default, which is the same on every system.
func home() string {
	if dir := pathIn("HF_HOME"); dir != "" {
		return dir
	}
	if dir := cmp.Or(pathIn("XDG_CACHE_HOME"), expand("~/.cache")); dir != "" {
		return filepath.Join(dir, "huggingface")
	}
	return ""
}

func pathIn(variable string) string { return expand(os.Getenv(variable)) }

// expand resolves a leading ~, or returns "" if it cannot.
func expand(path string) string {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(user, path[1:])
}

func isSet(variable string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv(variable)))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (c cache) path(kind, rest string) string { return filepath.Join(string(c), kind, rest) }

func (c cache) snapshot(commit, name string) string { return c.path("snapshots", commit+"/"+name) }

func (c cache) absence(commit, name string) string { return c.path(".no_exist", commit+"/"+name) }

// ref returns the commit of a revision, or "".
func (c cache) ref(revision string) string {
	text, _ := os.ReadFile(c.path("refs", revision))
	return commitHash.FindString(strings.TrimSpace(string(text)))
}

func (c cache) setRef(revision, commit string) {
	if c.ref(revision) != commit {
		note(c.path("refs", revision), commit)
	}
}

func (c cache) setAbsent(commit, name string) { note(c.absence(commit, name), "") }

// note writes a file if it can. A cache that is read-only still serves what it has.
func note(path, text string) {
	_ = write(path, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

func write(path string, fill func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return atomicfile.Write(path, fill)
}

// store makes path lead to the blob with that hash, which fill writes if it is new.
func (c cache) store(path, hash string, fill func(io.Writer) error) error {
	blob := c.path("blobs", hash)
	if !exists(blob) {
		if err := write(blob, fill); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if exists(path) || os.Symlink(target, path) == nil || exists(path) {
		return nil
	}
	return os.Rename(blob, path) // there are no links here, as on most of Windows
}
