package autograd_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

func expectValues[T int | float64](t *testing.T, what string, got *tensor.Tensor, want ...T) {
	t.Helper()
	if got := tensor.ToSlice[T](got); !slices.Equal(got, want) {
		t.Errorf("%s gives %v, want %v", what, got, want)
	}
}

// PyTorch leaves these open, or fails on them.
func TestRepeatedPlacesAndZeroDivisors(t *testing.T) {
	if err := onTape(t, func(tp *autograd.Tape) {
		whole := func(values ...int) *tensor.Tensor { return tp.Input(tensor.FromSlice(values)) }
		values := tp.Watch(tensor.FromSlice([]float64{5, 6, 7, 8}))
		y := tp.IndexPut(tp.Ones(tensor.Float64, 4), values, whole(2, 0, -2, 0))
		expectValues(t, "IndexPut", y, 8.0, 1, 7, 1)
		expectValues(t, "its gradient", tp.Backward(tp.Sum(y)).Input(values), 0.0, 0, 1, 1)

		a, b := whole(7, -7, math.MinInt64), whole(0, 0, -1)
		expectValues(t, "Fmod", tp.Fmod(a, b), 0, 0, 0)
		expectValues(t, "Remainder", tp.Remainder(a, b), 0, 0, 0)
		expectValues(t, "TruncDiv", tp.TruncDiv(a, b), 0, 0, math.MinInt64)
		expectValues(t, "FloorDiv", tp.FloorDiv(a, b), 0, 0, math.MinInt64)

		// One label cannot be spelt in no steps, and NaN in the padding counts for nothing.
		x := tp.Watch(tensor.Full(tensor.Float64, math.NaN(), 1, 1, 2))
		loss := tp.CTC(x, tp.Ones(tensor.Int64, 1, 1), whole(0), whole(1))
		expectValues(t, "CTC", loss, math.Inf(1))
		expectValues(t, "its gradient", tp.Backward(loss).Input(x), 0.0, 0)
	}); err != nil {
		t.Fatal(err)
	}
}

func TestMaskOfRankZeroAddsItsAxisInPlace(t *testing.T) {
	if err := onTape(t, func(tp *autograd.Tape) {
		x, yes, places := tp.Zeros(tensor.Float32, 2, 3, 5), tp.Ones(tensor.Bool), tp.Zeros(tensor.Int64, 4)
		for want, y := range map[[4]int]*tensor.Tensor{
			{2, 1, 3, 5}: tp.Index(x, nil, yes),
			{2, 4, 5}:    tp.Index(x, nil, yes, places),
			{4, 2, 3}:    tp.Index(x, nil, yes, nil, places),
		} {
			if !slices.Equal(y.Shape(), want[:y.Rank()]) {
				t.Errorf("the shape is %v, want %v", y.Shape(), want)
			}
		}
	}); err != nil {
		t.Fatal(err)
	}
}

// Experts' results in half precision go into a float32 tensor, or the other way round.
func TestWritesMixTypesUnderMixedPrecision(t *testing.T) {
	if err := onTape(t, func(tp *autograd.Tape) {
		place := tp.Ones(tensor.Int64, 1)
		for _, types := range [][2]tensor.DType{{tensor.Float32, tensor.BFloat16}, {tensor.BFloat16, tensor.Float32}} {
			x, v := tp.Watch(tp.Ones(types[0], 2)), tp.Watch(tp.Full(types[1], 256, 1))
			for name, c := range map[string]struct {
				y    *tensor.Tensor
				want float64
			}{
				"IndexPut": {tp.IndexPut(x, v, place), 256}, "Scatter": {tp.Scatter(x, 0, place, v), 256},
				"IndexPutAdd": {tp.IndexPutAdd(x, v, place), 257}, "IndexAdd": {tp.IndexAdd(x, 0, place, v), 257},
				"ScatterAdd": {tp.ScatterAdd(x, 0, place, v), 257},
			} {
				expectValues(t, name, c.y, 1, c.want)
				expectValues(t, name+"'s gradient", tp.Grad(tp.Sum(c.y), v)[0], 1.0)
			}
		}
	}, autograd.WithPrecision(tensor.BFloat16)); err != nil {
		t.Fatal(err)
	}
}

// A detector finds nothing in some images, and a warp may diverge.
func TestNothingToSelect(t *testing.T) {
	if err := onTape(t, func(tp *autograd.Tape) {
		z := func(shape ...int) *tensor.Tensor { return tp.Zeros(tensor.Float32, shape...) }
		x, none := tp.Watch(tensor.Full(tensor.Float32, 1, 1, 1, 1, 2)), tp.Zeros(tensor.Bool, 1, 1, 1, 2)
		regions := tp.RoIAlign(x, z(0, 5), autograd.RoIAlignConfig{Size: []int{2}})
		distinct, _, _ := tp.Unique(z(0), 0)
		for i, y := range []*tensor.Tensor{regions, distinct, tp.Index(x, none), tp.NMS(z(0, 4), z(0), 0.5), tp.BinCount(tp.Zeros(tensor.Int64, 0), nil, 0)} {
			if y.Dim(0) != 0 {
				t.Errorf("result %d has shape %v", i, y.Shape())
			}
		}
		kept := tp.IndexPut(x, z(), none)
		expectValues(t, "the gradient", tp.Backward(tp.Add(tp.Sum(regions), tp.Sum(kept))).Input(x), 1.0, 1)

		grid := tp.Input(tensor.FromSlice([]float64{math.Inf(1), 0, 0, -1e30, math.NaN(), 0}, 1, 1, 3, 2))
		y := tp.Flatten(tp.GridSample(x, grid, autograd.Cubic, 0), 0)
		expectValues(t, "GridSample", tp.NaNToNum(y, -1, 1, 1), 0.0, 0, -1)
	}); err != nil {
		t.Fatal(err)
	}
}

func TestNonZeroOfMany(t *testing.T) {
	rng, mask := rand.New(rand.NewPCG(1, 2)), make([]bool, 300*70)
	var want []int
	for i := range mask {
		if mask[i] = rng.IntN(3) == 0; mask[i] {
			want = append(want, i/70, i%70)
		}
	}
	if err := onTape(t, func(tp *autograd.Tape) {
		expectValues(t, "NonZero", tp.NonZero(tp.Input(tensor.FromSlice(mask, 300, 70))), want...)
	}); err != nil {
		t.Fatal(err)
	}
}

// A compiled step must follow its data or say that it cannot, and never replay old shapes.
func TestShapesThatFollowTheData(t *testing.T) {
	type tape = *autograd.Tape
	positive := func(tp tape, x *tensor.Tensor) *tensor.Tensor { return tp.Greater(x, tp.Zeros(tensor.Float32)) }
	for name, f := range map[string]func(tp tape, x *tensor.Tensor) *tensor.Tensor{
		"NonZero":  tape.NonZero,
		"Index":    func(tp tape, x *tensor.Tensor) *tensor.Tensor { return tp.Index(x, positive(tp, x)) },
		"BinCount": func(tp tape, x *tensor.Tensor) *tensor.Tensor { return tp.BinCount(tp.Cast(x, tensor.Int64), nil, 0) },
		"NMS": func(tp tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.NMS(tp.Pad(tp.Expand(tp.Unsqueeze(x, 1), -1, 2), 0, 2, 0), x, 0.5)
		},
		"Unique": func(tp tape, x *tensor.Tensor) *tensor.Tensor {
			values, _, _ := tp.Unique(x, 0)
			return values
		},
	} {
		run := func(opt autograd.Option) (sizes []int, err error) {
			step := autograd.Compile(testdev.Shared(t), func(tp tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
				return []*tensor.Tensor{f(tp, in[0])}, nil
			}, opt)
			defer step.Release()
			for _, x := range [][]float32{{1, 0, 1}, {1, 2, 4}, {1, 0, 1}} {
				out, err := step.Run(t.Context(), tensor.FromSlice(x))
				if err != nil {
					return nil, err
				}
				sizes = append(sizes, out[0].Len())
			}
			return sizes, nil
		}
		if sizes, err := run(autograd.WithoutReplay()); err != nil || sizes[0] >= sizes[1] || sizes[2] != sizes[0] {
			t.Errorf("%s with no replay: sizes %v, error %v", name, sizes, err)
		}
		if _, err := run(autograd.WithReplay()); err == nil || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), "depend on the data") {
			t.Errorf("%s in a replay: got %v, want a refusal that names it", name, err)
		}
	}
}

func TestComposedOperationsNameTheirMisuse(t *testing.T) {
	var tp *autograd.Tape
	z := func(shape ...int) *tensor.Tensor { return tp.Zeros(tensor.Float32, shape...) }
	n := func(shape ...int) *tensor.Tensor { return tp.Zeros(tensor.Int64, shape...) }
	mask := func(shape ...int) *tensor.Tensor { return tp.Zeros(tensor.Bool, shape...) }
	align := func(boxes *tensor.Tensor, size ...int) {
		tp.RoIAlign(z(1, 1, 2, 2), boxes, autograd.RoIAlignConfig{Size: size})
	}
	for want, misuse := range map[string]func(){
		"Fmod: bools":                           func() { tp.Fmod(mask(), mask()) },
		"Index: more than 1 axes":               func() { tp.Index(z(2), n(), n()) },
		"Index: mask has shape [3], want [2]":   func() { tp.Index(z(2), mask(3)) },
		"Index: index 1 is float32":             func() { tp.Index(z(2, 2), nil, z(1)) },
		"IndexPut: does not broadcast to [3]":   func() { tp.IndexPut(z(2), z(2), n(3)) },
		"IndexPutAdd: is int64, want float32":   func() { tp.IndexPutAdd(z(2), n(), n(3)) },
		"IndexAdd: src has shape [2], want [3]": func() { tp.IndexAdd(z(2), 0, n(3), z(2)) },
		"Diagonal: given twice":                 func() { tp.Diagonal(z(2, 2), 0, 1, -1) },
		"BinCount: -1, is negative":             func() { tp.BinCount(n(2), nil, -1) },
		"SearchSorted: more than the last axis": func() { tp.SearchSorted(z(2, 3), z(3, 3)) },
		"Median: axis 0 is empty":               func() { tp.Median(z(0), 0) },
		"Quantile: quantile 2":                  func() { tp.Quantile(z(2), 2, 0) },
		"CDist: the same features":              func() { tp.CDist(z(2, 3), z(2, 4), 2) },
		"ResizeBy: 2 places by a factor of 0.1": func() { tp.ResizeBy(z(1, 1, 2), autograd.Linear, 0.1) },
		"GridSample: the last of size 2":        func() { tp.GridSample(z(1, 1, 2, 2), z(1, 2, 2, 3), autograd.Linear, 0) },
		"GridSample: border 3":                  func() { tp.GridSample(z(1, 1, 2), z(1, 2, 1), autograd.Linear, autograd.Circular) },
		"AffineGrid: want [1 2 3]":              func() { tp.AffineGrid(z(1, 3, 3), autograd.Linear, 2, 2) },
		"Windows: windows of 3":                 func() { tp.Windows(z(2), 0, 3, 1) },
		"Unfold: does not fit":                  func() { tp.Unfold(z(1, 1, 2), []int{3}, ops.ConvConfig{}) },
		"Fold: not [batch, channels·2, 3]":      func() { tp.Fold(z(1, 2, 2), []int{4}, []int{2}, ops.ConvConfig{}) },
		"CTC: the blank, 3,":                    func() { tp.CTC(z(1, 2, 3), n(1, 1), n(1), n(1), autograd.WithBlank(3)) },
		"CTC: lengths has shape [2], want [1]":  func() { tp.CTC(z(1, 2, 3), n(1, 1), n(2), n(1)) },
		"MarginRanking: has shape [2], want":    func() { tp.MarginRanking(z(2, 1), z(2, 1), z(2), 0) },
		"NMS: boxes has shape [2 5]":            func() { tp.NMS(z(2, 5), z(2), 0.5) },
		"RoIAlign: no size":                     func() { align(z(1, 5)) },
		"RoIAlign: a bin spans 1000 pixels":     func() { align(tp.Input(tensor.FromSlice([]float32{0, 0, 0, 1000, 1}, 1, 5)), 1) },
	} {
		err := onTape(t, func(tape *autograd.Tape) { tp = tape; misuse() })
		op, words, _ := strings.Cut(want, ": ")
		if e, ok := errors.AsType[*tensor.Error](err); !ok || e.Op != op || !errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAReplayChecksSubscriptsInWrappedMemory(t *testing.T) {
	column, x := []int64{0}, tensor.FromSlice([]float32{0, 1, 2, 10, 11, 12, 20, 21, 22}, 3, 3)
	step := autograd.Compile(tensor.Host(), func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		return []*tensor.Tensor{tp.Index(in[0], tp.Ones(tensor.Int64, 1), tensor.Wrap(column, 1))}, nil
	}, autograd.WithReplay())
	defer step.Release()
	for column[0] = range 3 {
		y, err := step.Run(t.Context(), x)
		if err != nil {
			t.Fatal(err)
		}
		expectValues(t, "Index", y[0], 10+float64(column[0]))
	}
	column[0] = 3
	if _, err := step.Run(t.Context(), x); err == nil || !strings.Contains(err.Error(), "index 3 is out of range") {
		t.Errorf("a column past the last gives %v", err)
	}
}
