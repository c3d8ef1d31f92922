// Package atomicfile replaces files so that a crash leaves the old or the new.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	tempPrefix = ".spool-partial-"
	// No living writer leaves its file untouched for this long.
	abandonedAfter = time.Hour
)

// Write makes path hold what fill writes. The bytes go to a temporary file in
// the same folder, which is synced and then renamed. A file that is replaced
// passes on its permissions, and must be one that the caller could write to. A
// symbolic link stays a link, even if what it leads to is not there yet.
func Write(path string, fill func(io.Writer) error) (err error) {
	if path, err = follow(path); err != nil {
		return err
	}
	old, err := os.Stat(path)
	if err == nil {
		if !old.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", path)
		}
		// A rename asks only the folder's permission.
		if err := writable(path); err != nil {
			return fmt.Errorf("%s may not be replaced: %w", path, err)
		}
	}
	dir := filepath.Dir(path)
	sweep(dir)
	f, err := os.OpenFile(filepath.Join(dir, tempPrefix+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return fmt.Errorf("cannot make a file in %s: %w", dir, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if old != nil {
		_ = f.Chmod(old.Mode().Perm()) // some file systems have no permissions
	}
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		return err
	}
	for _, step := range []func() error{w.Flush, f.Sync, f.Close} {
		if err := step(); err != nil {
			return err
		}
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync() // makes the rename last; not every system can
		_ = d.Close()
	}
	return nil
}

// writable fails if the caller may not write to an existing file.
func writable(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrPermission) {
		return fs.ErrPermission
	}
	if err == nil {
		_ = f.Close()
	}
	return nil
}

// follow returns where a chain of links ends, which need not exist.
func follow(path string) (string, error) {
	for range 40 {
		// Joining would drop a ".." that follows a link.
		dir, name := filepath.Split(path)
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir, path = resolved, filepath.Join(resolved, name)
		}
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // it is no link
		}
		if path = target; !filepath.IsAbs(target) {
			path = dir + string(filepath.Separator) + target
		}
	}
	return "", errors.New("its symbolic links form a loop")
}

// sweep removes the temporary files of writers that were killed.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), tempPrefix) {
			continue
		}
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}
