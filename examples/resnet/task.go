package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
)

const (
	debianFashionMNIST = "/usr/share/datasets/fashion-mnist"
	// Images up to smallImage pixels a side get the stem that does not shrink them.
	smallImage = 64
)

// A task is a dataset, and how to turn its images into a network's input.
type task struct {
	train, test             data.Dataset
	classes, channels, size int
	augment, prepare        []data.Transform // for the training set, and the test set
	normalize               data.Transform
	digest                  string   // of the training set
	names                   string   // of an image folder's classes, in JSON
	skipped                 []string // its entries that hold no samples, and are not hidden
	otherFormats            bool     // it has images besides PNG and JPEG files
}

// load reads whichever kind of dataset dir holds. A size of 0 is the kind's own. The
// metadata is that of the checkpoint to resume from, if any.
func load(dir string, size int, metadata map[string]string) (*task, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf("%w: name a dataset with -data, or install Debian's dataset-fashion-mnist", err)
	}
	trainSet, testSet, err := data.ReadMNIST(dir)
	shift := 2
	if errors.Is(err, fs.ErrNotExist) {
		trainSet, testSet, err = data.ReadCIFAR10(dir)
		shift = 4
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		t, err := loadFolder(dir, cmp.Or(size, 224), metadata)
		if err != nil {
			return nil, fmt.Errorf("%s has no IDX or CIFAR-10 files, and as an image folder: %w", dir, err)
		}
		return t, nil
	case err != nil:
		return nil, err
	case trainSet.X.Len() == 0 || testSet.X.Len() == 0:
		return nil, fmt.Errorf("%s has an empty training or test set", dir)
	}
	// Another size pads or crops these images, and keeps their scale.
	size = cmp.Or(size, max(trainSet.X.Dim(2), trainSet.X.Dim(3)))
	t := &task{
		train: trainSet, test: testSet, channels: trainSet.X.Dim(1), size: size, digest: train.Digest(trainSet.X, trainSet.Y),
		augment:   []data.Transform{data.RandomCrop(size, size, shift)},
		prepare:   []data.Transform{data.CenterCrop(size, size)},
		normalize: data.Normalize(moments(trainSet.X)),
	}
	if size != trainSet.X.Dim(2) || size != trainSet.X.Dim(3) {
		t.augment = slices.Concat(t.prepare, t.augment)
	}
	labels := slices.Concat(tensor.ToSlice[int](trainSet.Y), tensor.ToSlice[int](testSet.Y))
	if slices.Min(labels) < 0 || slices.Max(labels) >= maxClasses {
		return nil, fmt.Errorf("%s has labels from %d to %d, want 0 to at most %d", dir, slices.Min(labels), slices.Max(labels), maxClasses-1)
	}
	t.classes = slices.Max(labels) + 1
	return t, nil
}

// maxClasses keeps one damaged label from asking for a huge last layer.
const maxClasses = 1 << 16

// moments returns the mean and standard deviation of each channel of uint8 images,
// on a scale from 0 to 1.
func moments(images *tensor.Tensor) (mean, std []float64) {
	for c := range images.Dim(1) {
		var sum, squares int64
		pixels := tensor.ToBytes(images.Select(1, c))
		for _, v := range pixels {
			sum, squares = sum+int64(v), squares+int64(v)*int64(v)
		}
		n := float64(len(pixels))
		m := float64(sum) / n
		mean, std = append(mean, m/255), append(std, math.Sqrt(max(float64(squares)/n-m*m, 1))/255)
	}
	return mean, std
}

// loadFolder follows the usual recipe for ImageNet.
func loadFolder(dir string, size int, metadata map[string]string) (*task, error) {
	t := &task{
		channels: 3, size: size,
		augment:   []data.Transform{data.RandomResizedCrop(size, size, 0.08)},
		prepare:   []data.Transform{data.ResizeShorter(size * 8 / 7), data.CenterCrop(size, size)},
		normalize: data.Normalize([]float64{0.485, 0.456, 0.406}, []float64{0.229, 0.224, 0.225}),
	}
	if size <= smallImage { // too few pixels to crop most of them away
		t.prepare[0] = data.ResizeShorter(size)
		t.augment = []data.Transform{t.prepare[0], data.RandomCrop(size, size, size/8)}
	}
	trainDir, testDir := cmp.Or(subfolder(dir, "train"), dir), ""
	if trainDir != dir {
		testDir = cmp.Or(subfolder(dir, "val"), subfolder(dir, "test"))
	}
	train, err := t.list(trainDir, metadata)
	if err != nil {
		return nil, err
	}
	names, err := json.Marshal(train.Classes())
	if err != nil {
		return nil, err
	}
	t.classes, t.names = len(train.Classes()), string(names)
	if t.digest, err = digestPaths(trainDir, train); err != nil {
		return nil, err
	}
	if testDir == "" {
		t.test, t.train, err = data.Split(train, (train.Len()+9)/10, 0)
		return t, err
	}
	test, err := t.list(testDir, metadata)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(train.Classes(), test.Classes()) {
		return nil, fmt.Errorf("%s has the classes %q, but %s has %q", trainDir, train.Classes(), testDir, test.Classes())
	}
	t.train, t.test = train, test
	return t, nil
}

// formatsKey is in the metadata of a run that has images besides PNG and JPEG files.
const formatsKey = "formats"

// list reads an image folder. A run that had only PNG and JPEG files goes on with those.
func (t *task) list(dir string, metadata map[string]string) (*data.ImageFolder, error) {
	only := data.ImageFolderConfig{Extensions: []string{".png", ".jpg", ".jpeg"}}
	if metadata != nil && metadata[formatsKey] == "" {
		set, err := data.ReadImageFolderWith(dir, only)
		if err != nil && json.Unmarshal([]byte(metadata["classes"]), &only.Classes) == nil {
			return data.ReadImageFolderWith(dir, only) // past a broken link that it never used
		}
		return set, err
	}
	set, err := data.ReadImageFolder(dir)
	if err != nil {
		return nil, err
	}
	for i := range set.Len() {
		t.otherFormats = t.otherFormats || !slices.Contains(only.Extensions, strings.ToLower(filepath.Ext(set.Path(i))))
	}
	t.skipped = append(t.skipped, slices.DeleteFunc(set.Skipped(), func(path string) bool { return filepath.Base(path)[0] == '.' })...)
	return set, nil
}

// digestPaths identifies an image folder by its files' paths under dir. Their contents
// would take too long to read, and a damaged image could not then be replaced.
func digestPaths(dir string, set *data.ImageFolder) (string, error) {
	h := sha256.New()
	for i := range set.Len() {
		path, err := filepath.Rel(dir, set.Path(i))
		if err != nil {
			return "", err
		}
		h.Write([]byte(filepath.ToSlash(path) + "\x00"))
	}
	return hex.EncodeToString(h.Sum(nil)), nil
}

// subfolder returns the path of a folder in dir, or "" if there is none.
func subfolder(dir, name string) string {
	path := filepath.Join(dir, name)
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return ""
	}
	return path
}
