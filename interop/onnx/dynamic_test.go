package onnx

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/testpy"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

var anyImage = []Option{WithDynamicAxis("height", 2), WithDynamicAxis("width", 3)}

// A dynamicCase is exported for the first of its shapes, and run on the others.
type dynamicCase struct {
	f      func(tape, ten) []ten
	opts   []Option
	shapes [][]int
}

func dynamicCases() map[string]dynamicCase {
	images := [][]int{{1, 3, 16, 24}, {1, 3, 37, 21}, {4, 3, 10, 45}}
	down := trained(nn.NewSequential(nn.NewConv2d(3, 4, 3, nn.WithStride(2), nn.WithPadding(1)), nn.NewBatchNorm(4), nn.NewGroupNorm(2, 4)))
	encoder, positions := trained(nn.NewTransformerEncoderLayer(8, 2, 16)), noise(40, 8)
	recurrent := trained(nn.NewSequential(nn.NewLSTM(3, 4, nn.WithBothDirections()), nn.NewGRU(8, 5, nn.WithLayers(2)), nn.NewRNN(5, 2)))
	resnet := trained(models.NewResNet18(10))
	return map[string]dynamicCase{
		"skips": {func(t tape, x ten) []ten {
			half := down.Forward(t, x)
			quarter := t.MaxPool(half, ops.PoolConfig{Size: []int{2}})
			up := t.ResizeBy(quarter, autograd.Nearest, 2)
			return []ten{
				t.Concat(1, x, t.Resize(quarter, autograd.Linear, x.Shape()[2:]...)),
				t.Add(half, t.Resize(quarter, autograd.Nearest, half.Shape()[2:]...)),
				t.Add(half, t.Pad(up, 0, 0, half.Dim(3)-up.Dim(3), 0, half.Dim(2)-up.Dim(2))),
				t.Reshape(t.Permute(half, 0, 2, 3, 1), x.Dim(0), half.Dim(2)*half.Dim(3), 4), t.PixelShuffle(half, 2),
				t.Scale(t.Sum(half, 2, 3), 1/float64(half.Dim(2)*half.Dim(3))),
			}
		}, anyImage, images},
		"resizing": {func(t tape, x ten) (ys []ten) {
			for how := range autograd.CubicAntialiased + 1 {
				if how != autograd.NearestAligned {
					ys = append(ys, t.Resize(x, how, 13, 30), t.ResizeBy(x, how, 0.75, 1.5), t.Resize(x, how, x.Dim(2)/2, 3*x.Dim(3)))
				}
			}
			return ys
		}, anyImage, images},
		"borders": {func(t tape, x ten) []ten {
			ceil := ops.PoolConfig{Size: []int{3}, Stride: []int{2}, Padding: []int{1}, Ceil: true}
			return []ten{
				t.Flip(x, 0, 3), t.PadBorder(x, autograd.Reflect, 1, 2, 3, 0), t.PadBorder(x, autograd.Replicate, 2, 0),
				t.MaxPool(x, ceil), t.AvgPool(x, ceil), t.Pad(x, 0, 0, (7-x.Dim(3)%7)%7), t.Roll(x, 2, 2),
				t.PadBorder(x, autograd.Circular, 1, 2, 0, 3), t.AvgPool(x, ops.PoolConfig{Output: []int{4, 7}}), t.MaxPool(x, ops.PoolConfig{Output: []int{3, 2}}),
			}
		}, anyImage, images},
		"patches": {func(t tape, x ten) []ten {
			return []ten{t.Sum(t.Reshape(x, x.Dim(0), 3, x.Dim(2)/8, 8, x.Dim(3)/8, 8), 3, 5)}
		}, anyImage, [][]int{{1, 3, 16, 24}, {3, 3, 72, 8}}},
		"resnet": {func(t tape, x ten) []ten { return []ten{resnet.Forward(t, x)} },
			[]Option{WithFixedBatch(), WithDynamicAxis("side", 2), WithDynamicAxis("side", 3)}, [][]int{{1, 3, 12, 12}, {1, 3, 67, 67}}},
		"recurrent": {func(t tape, x ten) []ten { return []ten{recurrent.Forward(t, x)} },
			[]Option{WithDynamicAxis("length", 1)}, [][]int{{1, 6, 3}, {3, 31, 3}, {1, 1, 3}}},
		"sequence": {func(t tape, x ten) []ten {
			x = t.Add(x, t.Slice(t.Input(positions), 0, 0, x.Dim(1), 1))
			return []ten{encoder.Forward(t, x), t.Attention(x, x, x, autograd.AttentionConfig{Causal: true}), t.Select(x, 1, x.Dim(1)-1)}
		}, []Option{WithDynamicAxis("length", 1)}, [][]int{{1, 40, 8}, {3, 13, 8}, {1, 1, 8}}},
	}
}

func TestDynamicAxes(t *testing.T) {
	tr := &trial{t.TempDir(), tensor.Host(), map[string][]ten{}}
	for name, c := range dynamicCases() {
		t.Run(name, func(t *testing.T) {
			path := tr.path(name + ".onnx")
			expect.OK(t, ExportFunc(t.Context(), tr.dev, path, unary(c.f), []ten{noise(c.shapes[0]...)}, c.opts...))
			for _, shape := range c.shapes[1:] {
				roundTrip(t, path, unary(c.f), noise(shape...))
				tr.add(t, name, unary(c.f), noise(shape...))
			}
		})
	}
	t.Run("onnxruntime", func(t *testing.T) {
		testpy.Run(t, filepath.Join("testdata", "run.py"), tr.dir)
		for run := range tr.want {
			t.Run(run, func(t *testing.T) {
				shapes := tr.compare(t, run)
				if got := shapes["output"]; run == "skips.1" && got != "['batch', 7, 'height', 'width']" {
					t.Errorf("the output is declared as %s", got)
				}
			})
		}
	})
}

func TestDynamicAxisOfOneInput(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.onnx")
	f := func(t tape, in []ten) []ten { return []ten{t.Concat(1, in...)} }
	expect.OK(t, ExportFunc(t.Context(), testdev.Shared(t), path, f, []ten{noise(1, 3), noise(1, 5)}, WithDynamicAxis("length", 1, 1)))
	m, err := Import(path)
	expect.OK(t, err)
	if in := m.Inputs(); !slices.Equal(in[0].Shape, []int{-1, 3}) || !slices.Equal(in[1].Shape, []int{-1, -1}) {
		t.Errorf("the inputs are %v", in)
	}
}

func TestDynamicRefusals(t *testing.T) {
	export := func(f func(t tape, x ten) ten, opts ...Option) error {
		return Export(t.Context(), tensor.Host(), filepath.Join(t.TempDir(), "m"), nn.Func(f), noise(1, 2, 12, 12), opts...)
	}
	err := export(func(t tape, x ten) ten { return t.Resize(x, autograd.NearestAligned, 5, 5) }, anyImage...)
	if expect.Error(t, err, "depends on the batch or the height or the width"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%v does not match ErrUnsupported", err)
	}
	expect.Error(t, export(func(t tape, x ten) ten { return t.Scale(x, float64(min(x.Dim(2), 20))) }, anyImage...), "Affine depends on")
	expect.Error(t, export(func(t tape, x ten) ten { return t.Reshape(x, x.Dim(0), 288) }, anyImage...), "hardly any height")
	expect.Error(t, export((tape).Exp, WithDynamicAxis("depth", 4)), "an example that has it")
	expect.Error(t, export((tape).Exp, WithDynamicAxis("rows", 0)), "dynamic already")
}

// A lateDevice reports a bad index as a GPU does: not when it is used, but when the work is awaited.
type lateDevice struct {
	tensor.Device
	fault error
}

func (d *lateDevice) Synchronize() (err error) {
	err, d.fault = d.fault, nil
	return err
}

func TestSizesThatAGPURefusesLateArePassedOver(t *testing.T) {
	dev, refused := &lateDevice{Device: cpu.New()}, 0
	f := unary(func(t tape, x ten) []ten {
		if x.Dim(1) > 50 {
			dev.fault, refused = store.Invalid("index %d is out of range", x.Dim(1)), refused+1
		}
		return []ten{t.Sin(x)}
	})
	path := filepath.Join(t.TempDir(), "model.onnx")
	expect.OK(t, ExportFunc(t.Context(), dev, path, f, []ten{noise(30, 16)}, WithDynamicAxis("length", 1)))
	if refused == 0 || dev.fault != nil {
		t.Errorf("%d sizes were refused, and the device still holds %v", refused, dev.fault)
	}
	roundTrip(t, path, f, noise(70, 37))
}
