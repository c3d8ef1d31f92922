package data

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoolml/spool/tensor"
)

// An ImageFolder is a Dataset of image files, with a folder for each class:
//
//	dir/cat/1.png
//	dir/cat/indoors/2.JPG
//	dir/dog/1.webp
//
// Classes are numbered in the order of their names, as in torchvision.
type ImageFolder struct {
	classes []string
	paths   []string
	labels  []int64
	skipped []string
}

// An ImageFolderConfig chooses among the files of an [ImageFolder].
type ImageFolderConfig struct {
	// Classes, if not nil, gives the labels their names, such as those of the training
	// set. It may name classes that have no folder, or leave some folders out, but not
	// both: that is taken for a misspelling.
	Classes []string
	// Extensions, if not nil, are those of the only files to take, such as ".png", in
	// either case. Nothing about another file is then an error.
	Extensions []string
}

var (
	pngAndJPEG      = []string{".png", ".jpg", ".jpeg"}
	imageExtensions = append(strings.Fields(".jpe .jfif .webp .bmp .tif .tiff .gif .ppm .pgm .pbm .pnm"), pngAndJPEG...)
	// These would be meant as samples, and Spool has no decoder for them.
	otherImages = strings.Fields(".heic .heif .avif .jxl .jp2 .j2k .tga .exr .dcm")
)

// ReadImageFolder lists the files under dir that [DecodeImage] reads, following links.
// They are known by their extensions or, if they have none, by their first bytes, and
// decoded only when asked for. [ImageFolder.Skipped] names all else that is there.
//
// Whatever would lose images or move labels is an error: a class with no image, an
// image of an unsupported format, or a broken link that may stand for a folder.
func ReadImageFolder(dir string) (*ImageFolder, error) {
	return ReadImageFolderWith(dir, ImageFolderConfig{})
}

// ReadImageFolderWith is [ReadImageFolder] for some classes or formats.
func ReadImageFolderWith(dir string, config ImageFolderConfig) (*ImageFolder, error) {
	l := lister{&ImageFolder{classes: slices.Clone(config.Classes)}, config}
	wanted := map[string]int{} // labels, until their folders are found
	for label, name := range config.Classes {
		if name == "" {
			return nil, invalid("class %d has no name: was the list split at its last line's end?", label)
		}
		if wanted[name] = label; len(wanted) <= label {
			return nil, invalid("the class %q is given twice", name)
		}
	}
	var leftOut string
	err := l.eachVisible(dir, func(path string, kind fs.FileMode) error {
		label, isWanted := wanted[filepath.Base(path)]
		switch {
		case kind == fs.ModeSymlink && (isWanted || config.Classes == nil):
			return brokenLink(path)
		case kind.IsDir() && config.Classes == nil:
			label, l.classes = len(l.classes), append(l.classes, filepath.Base(path))
		case kind.IsDir() && !isWanted:
			leftOut = filepath.Base(path)
			fallthrough
		case !kind.IsDir():
			l.skipped = append(l.skipped, path)
			return nil
		}
		delete(wanted, filepath.Base(path))
		before := len(l.paths)
		if err := l.addImages(path, label, nil); err != nil || len(l.paths) > before || config.Classes != nil {
			return err
		}
		return fmt.Errorf("the class folder %s has no PNG or JPEG file, nor any other image", path)
	})
	absent := slices.IndexFunc(config.Classes, func(name string) bool { _, ok := wanted[name]; return ok })
	switch {
	case err != nil:
		return nil, err
	case absent >= 0 && leftOut != "":
		return nil, fmt.Errorf("%s has no folder for the class %q, and its folder %q is no class", dir, config.Classes[absent], leftOut)
	case len(l.paths) == 0:
		return nil, fmt.Errorf("%s has no class folders with images: want files such as %s", dir, filepath.Join(dir, "cat", "1.png"))
	}
	return l.ImageFolder, nil
}

func brokenLink(path string) error {
	target, _ := os.Readlink(path)
	return fmt.Errorf("the link %s leads to %s, which is not there: mend or remove it", path, target)
}

type lister struct {
	*ImageFolder
	config ImageFolderConfig
}

// addImages adds the files under dir to a class.
func (l lister) addImages(dir string, label int, above []fs.FileInfo) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }) {
		return nil // a link back up
	}
	return l.eachVisible(dir, func(path string, kind fs.FileMode) error {
		if kind.IsDir() {
			return l.addImages(path, label, append(above, info))
		}
		take, err := l.takes(path, kind)
		if take {
			l.paths, l.labels = append(l.paths, path), append(l.labels, int64(label))
		} else {
			l.skipped = append(l.skipped, path)
		}
		return err
	})
}

// takes reports whether a file is a sample. A broken link with an image's name is
// one, to be named when it is read.
func (l lister) takes(path string, kind fs.FileMode) (bool, error) {
	switch {
	case kind&^fs.ModeSymlink != 0:
		return false, nil
	case l.config.Extensions != nil:
		return hasExtension(path, l.config.Extensions), nil
	case hasExtension(path, imageExtensions):
		return true, nil
	case hasExtension(path, otherImages):
		return false, fmt.Errorf("%s is of a format that is not supported: convert it to JPEG or PNG, or leave it out with ImageFolderConfig.Extensions", path)
	case filepath.Ext(path) != "":
		return false, nil
	case kind == fs.ModeSymlink:
		return false, brokenLink(path)
	}
	return readFile(path, func(r io.Reader) (bool, error) {
		head, _ := bufio.NewReader(r).Peek(64)
		return isImage(head), nil
	})
}

func hasExtension(path string, extensions []string) bool {
	own := strings.TrimPrefix(filepath.Ext(path), ".")
	return slices.ContainsFunc(extensions, func(e string) bool { return strings.EqualFold(own, strings.TrimPrefix(e, ".")) })
}

// eachVisible calls f for dir's entries in order, with the type that a link leads
// to. Only a broken link has the type of a link.
func (l lister) eachVisible(dir string, f func(path string, kind fs.FileMode) error) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		path, kind := filepath.Join(dir, e.Name()), e.Type()
		if strings.HasPrefix(e.Name(), ".") || e.Name() == "__MACOSX" {
			l.skipped = append(l.skipped, path)
			continue
		}
		if kind == fs.ModeSymlink {
			if target, err := os.Stat(path); err == nil {
				kind = target.Mode().Type()
			}
		}
		if err := f(path, kind); err != nil {
			return err
		}
	}
	return nil
}

// only returns the images that have one of the extensions.
func (d *ImageFolder) only(extensions []string) *ImageFolder {
	some := &ImageFolder{classes: d.classes}
	for i, path := range d.paths {
		if hasExtension(path, extensions) {
			some.paths, some.labels = append(some.paths, path), append(some.labels, d.labels[i])
		}
	}
	return some
}

// Len returns the number of images.
func (d *ImageFolder) Len() int { return len(d.paths) }

// At returns an image, as [DecodeImage] does, and its label. An error names the file.
func (d *ImageFolder) At(i int) (x, y *tensor.Tensor, err error) {
	if err := checkIndex(i, d.Len()); err != nil {
		return nil, nil, err
	}
	if x, err = readFile(d.paths[i], DecodeImage); err != nil {
		return nil, nil, err
	}
	return x, tensor.Scalar(d.labels[i]), nil
}

// Classes returns the name of each label.
func (d *ImageFolder) Classes() []string { return slices.Clone(d.classes) }

// Labels returns the label of each image.
func (d *ImageFolder) Labels() []int64 { return slices.Clone(d.labels) }

// Path returns the file of the ith image.
func (d *ImageFolder) Path(i int) string { return d.paths[i] }

// Skipped returns the paths of the files and folders that hold no samples: those that
// are hidden, are no images, or lie outside any class.
func (d *ImageFolder) Skipped() []string { return slices.Clone(d.skipped) }
