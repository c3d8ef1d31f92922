package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/draw"
	_ "image/jpeg"
	_ "image/png"
	"io"
	"log"
	"net/http"
	"runtime"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/data/mnist"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

const (
	maxBody = 1 << 20
	maxSide = 2048
)

// A classifier is the handler. Any number of requests share its model, since
// Infer never writes to one.
type classifier struct {
	dev   tensor.Device
	model nn.Module
	slots chan struct{} // bound the pictures in memory, however many clients call
}

type answer struct {
	Digit         int       `json:"digit"`
	Probabilities []float32 `json:"probabilities"`
}

func newClassifier(ctx context.Context, dev tensor.Device, path string) (*classifier, error) {
	model := models.NewMNISTNet()
	if err := checkpoint.Load(path, model); err != nil {
		return nil, err
	}
	if err := nn.To(model, dev); err != nil {
		return nil, err
	}
	if _, err := nn.Fold(ctx, dev, model, tensor.Zeros(tensor.Float32, 1, 1, mnist.Size, mnist.Size)); err != nil {
		return nil, err
	}
	return &classifier{dev, model, make(chan struct{}, 2*runtime.GOMAXPROCS(0))}, nil
}

// drain waits until no request is using the device, and lets no other start.
func (c *classifier) drain() {
	for range cap(c.slots) {
		c.slots <- struct{}{}
	}
}

// A refusal is an error that the client is told about.
type refusal struct {
	status int
	error
}

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Errorf(format, args...)}
}

func (c *classifier) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
	defer cancel()
	reply, err := c.reply(ctx, http.MaxBytesReader(w, r.Body, maxBody))
	switch refused, ok := errors.AsType[refusal](err); {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(reply, '\n')) // it fails only if the client has gone
	case ok:
		http.Error(w, refused.Error(), refused.status)
	case ctx.Err() != nil:
		http.Error(w, "the server is too busy", http.StatusServiceUnavailable)
	default:
		log.Print(err)
		http.Error(w, "the model failed", http.StatusInternalServerError)
	}
}

func (c *classifier) reply(ctx context.Context, body io.Reader) ([]byte, error) {
	file, err := io.ReadAll(body)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is above the limit of %d bytes", maxBody)
	} else if err != nil {
		return nil, refuse(http.StatusBadRequest, "the body did not arrive whole")
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	img, err := decode(file)
	if err != nil {
		return nil, err
	}
	x, err := ink(img)
	if err != nil {
		return nil, err
	}
	var p []float32
	if err := autograd.Infer(ctx, c.dev, func(t *autograd.Tape) error {
		p = tensor.ToSlice[float32](t.Softmax(c.model.Forward(t, t.Input(x)), 1))
		return nil
	}); err != nil {
		return nil, err
	}
	return json.Marshal(answer{slices.Index(p, slices.Max(p)), p})
}

// decode checks a picture's size before it unpacks it.
func decode(file []byte) (image.Image, error) {
	config, _, err := image.DecodeConfig(bytes.NewReader(file))
	switch {
	case errors.Is(err, image.ErrFormat):
		return nil, refuse(http.StatusUnsupportedMediaType, "the body must be a PNG or JPEG file, as curl --data-binary sends it")
	case err != nil:
		return nil, refuse(http.StatusBadRequest, "bad picture: %v", err)
	case config.Width > maxSide || config.Height > maxSide:
		return nil, refuse(http.StatusRequestEntityTooLarge, "the picture is %d×%d, above the limit of %d pixels a side", config.Width, config.Height, maxSide)
	case config.Width == 0 || config.Height == 0:
		return nil, refuse(http.StatusBadRequest, "bad picture: it has no pixels")
	}
	img, _, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "bad picture: %v", err)
	}
	return img, nil
}

// ink returns a batch of one in MNIST's style: small, and light on dark.
func ink(img image.Image) (*tensor.Tensor, error) {
	box := img.Bounds()
	gray := image.NewGray(box)
	if _, _, _, alpha := img.At(box.Min.X, box.Min.Y).RGBA(); alpha == 0 {
		// On a clear background, whatever was drawn is ink.
		draw.DrawMask(gray, box, image.White, image.Point{}, img, box.Min, draw.Src)
	} else {
		draw.Draw(gray, box, img, box.Min, draw.Src)
	}
	x, err := data.Resize(mnist.Size, mnist.Size)(tensor.Wrap(gray.Pix, 1, box.Dy(), box.Dx()), nil)
	if err != nil {
		return nil, err
	}
	pixels := tensor.ToSlice[float32](x)
	paper := slices.Sorted(slices.Values(pixels))[len(pixels)/2] // most of a picture is not ink
	for i, v := range pixels {
		if paper > 127 {
			v = 255 - v
		}
		pixels[i] = v / 255
	}
	return tensor.Wrap(pixels, 1, 1, mnist.Size, mnist.Size), nil
}
