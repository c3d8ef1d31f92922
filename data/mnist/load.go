// Package mnist has a sample of the MNIST database of handwritten digits built in, and
// downloads the rest.
package mnist

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/tensor"
)

// The first 10,000 training and 2,000 test images of MNIST, by Yann LeCun, Corinna
// Cortes and Christopher Burges.
//
//go:embed sample/*.gz
var sample embed.FS

// Size is the height and the width of an image.
const Size = 28

// Load returns the built-in sample for the source "", all of MNIST through the
// user's cache for "download", and otherwise the files in the folder named.
// SPOOL_MNIST_URL names a mirror to download from, and log is told of each download.
func Load(ctx context.Context, source string, log io.Writer) (train, test data.Tensors, err error) {
	switch source {
	case "":
		return loadSample()
	case "download":
		cache, err := os.UserCacheDir()
		if err != nil {
			return train, test, err
		}
		source = filepath.Join(cache, "spool", "mnist")
		m := mirror{url: cmp.Or(os.Getenv("SPOOL_MNIST_URL"), defaultURL), timeout: 5 * time.Minute, log: log}
		if err := m.fetch(ctx, source); err != nil {
			return train, test, err
		}
	}
	if train, test, err = data.ReadMNIST(source); err != nil {
		return train, test, err
	}
	for _, set := range []data.Tensors{train, test} {
		if set.X.Dim(2) != Size || set.X.Dim(3) != Size {
			return train, test, fmt.Errorf("%s has images of %d×%d, not %d×%[4]d", source, set.X.Dim(2), set.X.Dim(3), Size)
		}
		labels := tensor.ToSlice[int](set.Y)
		if i := slices.IndexFunc(labels, func(label int) bool { return label < 0 || label > 9 }); i >= 0 {
			return train, test, fmt.Errorf("%s: label %d of image %d is out of range: want 0 to 9", source, labels[i], i)
		}
	}
	return train, test, nil
}

func loadSample() (train, test data.Tensors, err error) {
	var parts [len(files)]*tensor.Tensor
	for i, f := range files {
		content, err := sample.ReadFile("sample/" + f.name)
		if err != nil {
			return train, test, err
		}
		if parts[i], err = data.DecodeIDX(bytes.NewReader(content)); err != nil {
			return train, test, err
		}
	}
	set := func(images, labels *tensor.Tensor) data.Tensors {
		return data.Tensors{X: images.Unsqueeze(1), Y: tensor.Wrap(tensor.ToSlice[int64](labels))}
	}
	return set(parts[0], parts[1]), set(parts[2], parts[3]), nil
}
