package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spoolml/spool/data"
)

// images are the samples of a folder.
type images struct {
	train, test data.Dataset
	classes     []string
	skipped     []string // the files and folders that hold no samples
}

// read takes a folder's train, and its val or test, if it has those. Otherwise it holds out a fifth.
func read(dir string) (*images, error) {
	trainDir := cmp.Or(subfolder(dir, "train"), dir)
	all, err := data.ReadImageFolder(trainDir)
	if err != nil {
		return nil, err
	}
	set := &images{train: all, classes: all.Classes(), skipped: skipped(all)}
	if len(set.classes) < 2 {
		return nil, fmt.Errorf("%s has only the class %q, and needs a folder for each of at least two", trainDir, set.classes[0])
	}
	testDir := subfolder(dir, "val", "valid", "validation", "test")
	if trainDir == dir || testDir == "" {
		set.test, set.train, err = data.Split(all, (all.Len()+4)/5, 0)
		return set, err
	}
	test, err := data.ReadImageFolderWith(testDir, data.ImageFolderConfig{Classes: set.classes})
	if err != nil {
		return nil, err
	}
	set.test, set.skipped = test, append(set.skipped, skipped(test)...)
	return set, nil
}

// skipped leaves out hidden files, which nobody meant as samples.
func skipped(f *data.ImageFolder) []string {
	return slices.DeleteFunc(f.Skipped(), func(path string) bool { return filepath.Base(path)[0] == '.' })
}

// subfolder returns the path of the first of the named folders that dir has, or "".
func subfolder(dir string, names ...string) string {
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return path
		}
	}
	return ""
}
