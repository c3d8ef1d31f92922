package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spoolml/spool/data"
)

// read takes a folder's train, and its val or test, if it has those. Otherwise it holds out a fifth.
func read(dir string) (train, test data.Dataset, classes []string, err error) {
	trainDir, testDir := dir, ""
	if isDir(dir, "train") {
		trainDir = filepath.Join(dir, "train")
		for _, name := range []string{"test", "val"} {
			if isDir(dir, name) {
				testDir = filepath.Join(dir, name)
			}
		}
	}
	all, err := data.ReadImageFolder(trainDir)
	if err != nil {
		return nil, nil, nil, err
	}
	if classes = all.Classes(); len(classes) < 2 {
		return nil, nil, nil, fmt.Errorf("%s has only the class %q, and needs a folder for each of at least two", trainDir, classes)
	}
	if testDir == "" {
		test, train, err = data.Split(all, (all.Len()+4)/5, 0)
		return train, test, classes, err
	}
	test, err = data.ReadImageFolderWith(testDir, data.ImageFolderConfig{Classes: classes})
	return all, test, classes, err
}

func isDir(dir, name string) bool {
	info, err := os.Stat(filepath.Join(dir, name))
	return err == nil && info.IsDir()
}
