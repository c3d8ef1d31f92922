package main

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/tensor"
)

// leastText gives the test set a window.
const leastText = 10 * (window + 1)

// read returns up to limit bytes of a file, or of a folder's Go files.
func read(path string, limit int) (text []byte, err error) {
	if path == "" {
		root, err := exec.Command("go", "env", "GOROOT").Output()
		if err != nil {
			return nil, fmt.Errorf("cannot find Go's source, so name a text with -data: %w", err)
		}
		path = filepath.Join(strings.TrimSpace(string(root)), "src")
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	err = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case len(text) >= limit:
			return fs.SkipAll
		case entry.IsDir() && entry.Name() == "testdata" && name != path:
			return fs.SkipDir
		case entry.IsDir(), name != path && (!strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go")):
			return nil
		}
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		more, err := io.ReadAll(io.LimitReader(f, int64(limit-len(text))))
		if name == path || !bytes.Contains(more, []byte("DO NOT EDIT")) { // generated tables teach nothing
			text = append(text, more...)
		}
		return err
	})
	if err == nil && len(text) < leastText {
		err = fmt.Errorf("%s gives %d bytes of text, and training needs at least %d", path, len(text), leastText)
	}
	return text, err
}

// windows cuts text into inputs, and targets that are the same a byte later.
func windows(text []byte) data.Tensors {
	n := (len(text) - 1) / window
	return data.Tensors{X: tensor.FromSlice(text[:n*window], n, window), Y: tensor.FromSlice(text[1:][:n*window], n, window)}
}

// printable keeps a model's stray bytes from steering the terminal.
func printable(r rune) rune {
	if unicode.IsPrint(r) || r == '\n' || r == '\t' {
		return r
	}
	return unicode.ReplacementChar
}
