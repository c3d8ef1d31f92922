package main

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/examples/internal/traintest"
	"github.com/spoolml/spool/tensor"
)

func save(t *testing.T, path string, img image.Image) {
	var file bytes.Buffer
	if err := errors.Join(png.Encode(&file, img), os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, file.Bytes(), 0o666)); err != nil {
		t.Fatal(err)
	}
}

// The masks only tell shapes from the background, which is quick to learn.
func TestLearnsFromAFolder(t *testing.T) {
	dir, out := t.TempDir(), t.TempDir()
	for i := range 40 {
		size := 24 + i%3
		sample, mask := shapes(i, size), image.NewGray(image.Rect(0, 0, size, size))
		for at, class := range tensor.ToSlice[uint8](sample[1]) {
			mask.Pix[at] = min(class, 1)
		}
		mask.Pix[0] = unlabelled
		picture, err := data.ToImage(sample[0])
		if err != nil {
			t.Fatal(err)
		}
		save(t, filepath.Join(dir, "images", fmt.Sprint(i, ".png")), picture)
		save(t, filepath.Join(dir, "masks", fmt.Sprint(i, ".png")), mask)
	}
	printed := traintest.Example(run).Run(t, "-data", dir, "-classes", "2", "-size", "24", "-batch", "2", "-epochs", "3", "-out", out)
	var iou float64
	_, last, _ := strings.Cut(printed, "test IoU: ")
	if _, err := fmt.Sscan(last, &iou); err != nil || iou < 0.85 {
		t.Errorf("%v in:\n%s", err, printed)
	}
	traintest.Picture(t, filepath.Join(out, "masks.png"))

	if err := os.Remove(filepath.Join(dir, "masks", "7.png")); err != nil {
		t.Fatal(err)
	}
	traintest.Example(run).Refuse(t, "7.png has no mask", "-data", dir)
}
