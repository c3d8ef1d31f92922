package main

import (
	"context"
	"fmt"
	"image"
	"image/color"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

// load pairs each file in dir/images with the PNG file of the same name in dir/masks.
func load(dir string, size int) (data.Dataset, error) {
	if dir == "" {
		return data.FromFunc(500, func(i int) (data.Sample, error) { return shapes(i, size), nil }), nil
	}
	entries, err := os.ReadDir(filepath.Join(dir, "images"))
	if err != nil {
		return nil, err
	}
	var pairs [][2]string
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || strings.EqualFold(name, "Thumbs.db") {
			continue
		}
		mask := filepath.Join(dir, "masks", strings.TrimSuffix(name, filepath.Ext(name))+".png")
		if _, err := os.Stat(mask); err != nil {
			return nil, fmt.Errorf("the image %s has no mask: %w", name, err)
		}
		pairs = append(pairs, [2]string{filepath.Join(dir, "images", name), mask})
	}
	if len(pairs) < 3 {
		return nil, fmt.Errorf("%s has %d images, and training needs at least 3", dir, len(pairs))
	}
	return data.FromFunc(len(pairs), func(i int) (data.Sample, error) {
		picture, err := decode(pairs[i][0], data.DecodeImage)
		if err != nil {
			return nil, err
		}
		mask, err := decode(pairs[i][1], data.DecodeMask)
		return data.Sample{picture, mask}, err
	}), nil
}

func decode(path string, as func(io.Reader) (*tensor.Tensor, error)) (*tensor.Tensor, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	x, err := as(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return x, nil
}

// shapeClasses are the background, discs, squares and triangles.
const shapeClasses = 4

// shapes makes up a noisy picture and its mask. Colours are random, so only an outline tells the class.
func shapes(index, size int) data.Sample {
	rng := rand.New(rand.NewPCG(1, uint64(index)))
	pixels, mask := make([]uint8, 3*size*size), make([]int64, size*size)
	paint := func(class, darkest int, inside func(x, y float64) bool) {
		colour := [3]int{darkest + rng.IntN(90), darkest + rng.IntN(90), darkest + rng.IntN(90)}
		for i := range mask {
			if inside(float64(i%size)/float64(size), float64(i/size)/float64(size)) {
				mask[i] = int64(class)
				for c, level := range colour {
					pixels[c*len(mask)+i] = uint8(level + rng.IntN(50))
				}
			}
		}
	}
	paint(0, 0, func(_, _ float64) bool { return true })
	for range 3 {
		class, cx, cy, r := 1+rng.IntN(3), 0.15+0.7*rng.Float64(), 0.15+0.7*rng.Float64(), 0.1+0.08*rng.Float64()
		paint(class, 110, func(x, y float64) bool {
			dx, dy := math.Abs(x-cx), y-cy
			return [...]bool{math.Hypot(dx, dy) < r, max(dx, math.Abs(dy)) < r, dy < r && 2*dx < dy+r}[class-1]
		})
	}
	return data.Sample{tensor.FromSlice(pixels, 3, size, size), tensor.FromSlice(mask, size, size)}
}

// drawMasks saves the loader's first batch: pictures, true masks and the model's.
func drawMasks(ctx context.Context, s *train.Command, model nn.Module, loader *data.Loader, path string) error {
	var tiles []plot.Tile
	for batch, err := range loader.Batches(ctx) {
		if err != nil {
			return err
		}
		if err := autograd.Infer(ctx, s.Device, func(t *autograd.Tape) error {
			guesses := t.ArgMax(model.Forward(t, t.Input(batch.X)), 1)
			for i := range batch.Indices {
				picture, err := data.ToImage(batch.X.Select(0, i))
				if err != nil {
					return err
				}
				tiles = append(tiles, plot.Tile{Image: picture, Caption: "picture"},
					plot.Tile{Image: coloured(batch.Y.Select(0, i)), Caption: "truth"}, plot.Tile{Image: coloured(guesses.Select(0, i)), Caption: "model"})
			}
			return nil
		}); err != nil {
			return err
		}
		break
	}
	return plot.Grid(path, "Test pictures, with their true masks and the model's", tiles, 9)
}

// coloured gives each class of a mask a hue of its own, and the background black.
func coloured(mask *tensor.Tensor) image.Image {
	img := image.NewRGBA(image.Rect(0, 0, mask.Dim(1), mask.Dim(0)))
	for i, class := range tensor.ToSlice[int](mask) {
		var c color.Color = color.Black
		if turn := 2.4 * float64(class); class > 0 { // the golden angle keeps neighbours apart
			c = color.YCbCr{Y: 160, Cb: uint8(128 + 80*math.Cos(turn)), Cr: uint8(128 + 80*math.Sin(turn))}
		}
		img.Set(i%mask.Dim(1), i/mask.Dim(1), c)
	}
	return img
}
