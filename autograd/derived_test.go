package autograd_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// The values and gradients of the derived operations are among the cases of
// package tests. Here is what those cannot say.

func onTape(t *testing.T, f func(tp *autograd.Tape), opts ...autograd.Option) error {
	return autograd.Train(t.Context(), testdev.Shared(t), func(tp *autograd.Tape) error { f(tp); return nil }, opts...)
}

func TestDerivedOperationsNameTheirMisuse(t *testing.T) {
	var tp *autograd.Tape
	z := func(shape ...int) *tensor.Tensor { return tp.Zeros(tensor.Float32, shape...) }
	labels := func(shape ...int) *tensor.Tensor { return tp.Zeros(tensor.Int64, shape...) }
	attend := func(cfg autograd.AttentionConfig) { tp.Attention(z(3, 4), z(5, 4), z(5, 2), cfg) }
	for want, misuse := range map[string]func(){
		"Concat: no tensor":                           func() { tp.Concat(0) },
		"Concat: argument 2 is nil":                   func() { tp.Concat(0, z(1), nil) },
		"Concat: tensor 1 has shape [2]":              func() { tp.Concat(0, z(1, 2), z(2)) },
		"Stack: no tensor":                            func() { tp.Stack(0) },
		"Stack: tensor 1 has shape [3]":               func() { tp.Stack(0, z(2), z(3)) },
		"Split: size -1":                              func() { tp.Split(z(2), 0, 3, -1) },
		"Chunk: into 0 pieces":                        func() { tp.Chunk(z(2), 0, 0) },
		"Repeat: 1 counts are given for 2":            func() { tp.Repeat(z(2, 2), 3) },
		"RepeatInterleave: count -1":                  func() { tp.RepeatInterleave(z(2), -1, 0) },
		"Pad: [1 2 3] are not a pair":                 func() { tp.Pad(z(2, 2), 0, 1, 2, 3) },
		"Pad: cannot crop 2 and 1":                    func() { tp.Pad(z(2), 0, -2, -1) },
		"PadBorder: border 0":                         func() { tp.PadBorder(z(2), 0, 1, 1) },
		"PadBorder: widths 3 and 0":                   func() { tp.PadBorder(z(2), autograd.Circular, 3, 0) },
		"IndexSelect: want a vector":                  func() { tp.IndexSelect(z(2), 0, labels(1, 1)) },
		"Embedding: int64, not float32":               func() { tp.Embedding(z(2, 2), z(1)) },
		"OneHot: classes, 0,":                         func() { tp.OneHot(labels(1), 0, tensor.Int64) },
		"Flip: axis 0 is given twice":                 func() { tp.Flip(z(2), 0, -1) },
		"MaskedFill: does not broadcast to [2]":       func() { tp.MaskedFill(z(2), tp.Zeros(tensor.Bool, 3, 2), 0) },
		"Tril: axis -2":                               func() { tp.Tril(z(2), 0) },
		"Eye: size -1":                                func() { tp.Eye(tensor.Bool, -1) },
		"Var: int64, not a float":                     func() { tp.Var(labels(2)) },
		"CumSum: axis 1":                              func() { tp.CumSum(z(2), 1) },
		"GLU: odd size, 3":                            func() { tp.GLU(z(3), 0) },
		"PReLU: shape [2]":                            func() { tp.PReLU(z(2, 3), z(2)) },
		"LayerNorm: weight has shape [1], want [3]":   func() { tp.LayerNorm(z(2, 3), -1, z(1), nil, 1) },
		"RMSNorm: eps is -1":                          func() { tp.RMSNorm(z(2, 3), -1, nil, -1) },
		"GroupNorm: into 2 groups":                    func() { tp.GroupNorm(z(2, 3), 2, nil, nil, 1) },
		"InstanceNorm: more than one value":           func() { tp.InstanceNorm(z(2, 3, 1), nil, nil, 1) },
		"Resize: size [4] does not have":              func() { tp.Resize(z(1, 1, 2, 2), autograd.Nearest, 4) },
		"Resize: cannot resize [2] to [0]":            func() { tp.Resize(z(1, 1, 2), autograd.Linear, 0) },
		"Resize: interpolation 9":                     func() { tp.Resize(z(1, 1, 2), 9, 4) },
		"PixelShuffle: multiple of 2²":                func() { tp.PixelShuffle(z(1, 6, 2, 2), 2) },
		"Attention: the same features":                func() { tp.Attention(z(3, 4), z(5, 3), z(5, 2), autograd.AttentionConfig{}) },
		"Attention: a row for each key":               func() { tp.Attention(z(3, 4), z(5, 4), z(4, 2), autograd.AttentionConfig{}) },
		"Attention: mask is float32, want bool":       func() { attend(autograd.AttentionConfig{Blocked: z(3, 5)}) },
		"Attention: bias, of shape [5 3], does not":   func() { attend(autograd.AttentionConfig{Bias: z(5, 3)}) },
		"Attention: generator":                        func() { attend(autograd.AttentionConfig{Dropout: 0.5}) },
		"Einsum: has 2 operands, but 1":               func() { tp.Einsum("i,j", z(2)) },
		"Einsum: does not name the 2 axes":            func() { tp.Einsum("i", z(2, 2)) },
		"Einsum: is not letters":                      func() { tp.Einsum("i.j", z(2, 2)) },
		"Einsum: size 3, but an earlier":              func() { tp.Einsum("i,i", z(2), z(3)) },
		"Einsum: 'k' is in no operand":                func() { tp.Einsum("ij->k", z(2, 2)) },
		"Einsum: not 1 and 2":                         func() { tp.Einsum("ii", z(1, 2)) },
		"RandInt: 3 to 3":                             func() { tp.RandInt(ops.NewGenerator(1), 3, 3) },
		"MSE: target has shape [3], but":              func() { tp.MSE(z(3, 1), z(3)) },
		"Huber: delta 0":                              func() { tp.Huber(z(3), z(3), 0) },
		"BCEWithLogits: positive weight, of shape [2": func() { tp.BCEWithLogits(z(3), z(3), autograd.WithPositiveWeight(z(2))) },
		"NLL: labels has shape [3], want [2]":         func() { tp.NLL(z(2, 3), labels(3)) },
		"NLL: class weight has shape [2], want [3]":   func() { tp.NLL(z(2, 3), labels(2), autograd.WithClassWeights(z(2))) },
		"SoftCrossEntropy: label 1 cannot be ignored": func() { tp.SoftCrossEntropy(z(2, 3), z(2, 3), autograd.WithIgnoredLabel(1)) },
	} {
		err := onTape(t, func(tape *autograd.Tape) { tp = tape; misuse() })
		op, words, _ := strings.Cut(want, ": ")
		if e, ok := errors.AsType[*tensor.Error](err); !ok || e.Op != op || !errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// A U-Net goes from convolution to convolution through these, and would pay for
// each change of layout.
func TestImageOperationsStayChannelsLast(t *testing.T) {
	if err := onTape(t, func(tp *autograd.Tape) {
		x := ops.ChannelsLast(tp.Ops(), tp.Zeros(tensor.Float32, 2, 8, 4, 5))
		for name, y := range map[string]*tensor.Tensor{
			"Concat":       tp.Concat(1, tp.Zeros(tensor.Float32, 2, 1, 4, 5), x),
			"Pad":          tp.Pad(x, 0, 1, 1),
			"PadBorder":    tp.PadBorder(x, autograd.Reflect, 1, 1, 1, 1),
			"Flip":         tp.Flip(x, -1),
			"nearest":      tp.Resize(x, autograd.Nearest, 8, 10),
			"linear":       tp.Resize(x, autograd.Linear, 8, 10),
			"PixelShuffle": tp.PixelShuffle(x, 2),
			"GroupNorm":    tp.GroupNorm(x, 2, nil, nil, 1e-5),
			"InstanceNorm": tp.InstanceNorm(x, nil, nil, 1e-5),
		} {
			if !y.IsChannelsLast() {
				t.Errorf("%s gives strides %v for shape %v", name, y.Strides(), y.Shape())
			}
		}
	}); err != nil {
		t.Fatal(err)
	}
}

// In bfloat16 itself, a sum of ones stops at 256 and 1001 rounds to 1000.
func TestStatisticsAndLossesAreFloat32UnderMixedPrecision(t *testing.T) {
	if err := onTape(t, func(tp *autograd.Tape) {
		ones, zeros := tp.Ones(tensor.BFloat16, 1001), tp.Zeros(tensor.BFloat16, 1001)
		spike := tp.Pad(tp.Ones(tensor.BFloat16, 1), 0, 0, 1000)
		for name, c := range map[string]struct {
			y    *tensor.Tensor
			want float64
		}{
			"MSE":           {tp.MSE(ones, zeros, autograd.WithSum()), 1001},
			"L1":            {tp.L1(ones, zeros, autograd.WithSum()), 1001},
			"BCEWithLogits": {tp.BCEWithLogits(zeros, ones), math.Ln2},
			"CumSum":        {tp.Select(tp.CumSum(ones, 0), 0, -1), 1001},
			"LogSumExp":     {tp.LogSumExp(zeros), math.Log(1001)},
			"Norm":          {tp.Norm(ones), math.Sqrt(1001)},
			"Var":           {tp.Var(spike), 1.0 / 1001},
			"LayerNorm":     {tp.Select(tp.LayerNorm(spike, 0, nil, nil, 0), 0, 0), math.Sqrt(1000)},
			"RMSNorm":       {tp.Select(tp.RMSNorm(spike, 0, nil, 0), 0, 0), math.Sqrt(1001)},
		} {
			if got := tensor.Item[float64](c.y); c.y.DType() != tensor.Float32 || !(math.Abs(got/c.want-1) < 1e-5) {
				t.Errorf("%s is %v %g, want float32 %g", name, c.y.DType(), got, c.want)
			}
		}
	}, autograd.WithPrecision(tensor.BFloat16)); err != nil {
		t.Fatal(err)
	}
}

func TestConcatPromotes(t *testing.T) {
	if err := onTape(t, func(tp *autograd.Tape) {
		a, b := tp.Watch(tp.Full(tensor.Float16, 1.001, 1)), tp.Watch(tp.Full(tensor.BFloat16, 1<<20, 1))
		y := tp.Concat(0, a, tp.Full(tensor.Int64, 3, 1), b)
		if got, want := tensor.ToSlice[float64](y), []float64{1 + 0x1p-10, 3, 1 << 20}; y.DType() != tensor.Float32 || !slices.Equal(got, want) {
			t.Errorf("got %v %v, want float32 %v", y.DType(), got, want)
		}
		g := tp.Backward(y, autograd.WithOutputGrad(tp.Arange(tensor.Float32, 4, 7, 1)))
		if da, db := g.Input(a), g.Input(b); da.DType() != a.DType() || tensor.Item[int](da) != 4 || tensor.Item[int](db) != 6 {
			t.Errorf("the gradients are %v %v and %v", da.DType(), da, db)
		}
	}); err != nil {
		t.Fatal(err)
	}
}

// The adjoints that no case from PyTorch can reach.
func TestAdjointsOfRandomAndIdentityOperations(t *testing.T) {
	for name, f := range map[string]func(*autograd.Tape, *tensor.Tensor) *tensor.Tensor{
		"Input":      (*autograd.Tape).Input,
		"Contiguous": func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Contiguous(t.Transpose(x, 0, 1)) },
		"Cast":       func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Cast(x, tensor.Float64) },
		"Dropout":    func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Dropout(ops.NewGenerator(1), x, 0.4) },
		"Attention with dropout": func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return t.Attention(x, x, x, autograd.AttentionConfig{Dropout: 0.4, Generator: ops.NewGenerator(1), Causal: true})
		},
	} {
		err := autograd.CheckGrad(t.Context(), testdev.Shared(t),
			func(t *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor { return f(t, in[0]) }, []*tensor.Tensor{waveOf(0, 4, 5)}, autograd.WithOrder(3))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRandomTensors(t *testing.T) {
	const n = 40000
	if err := onTape(t, func(tp *autograd.Tape) {
		for name, draw := range map[string]func(*ops.Generator) *tensor.Tensor{
			"Uniform": func(g *ops.Generator) *tensor.Tensor {
				return tp.Uniform(g, tensor.Float32, 3-2*math.Sqrt(3), 3+2*math.Sqrt(3), n)
			},
			"Normal": func(g *ops.Generator) *tensor.Tensor { return tp.Normal(g, tensor.Float32, 3, 2, n) },
		} {
			g := ops.NewGenerator(5)
			first, second, again := draw(g), draw(g), draw(ops.NewGenerator(5))
			// The standard error of the mean is 0.01.
			if mean, std := tensor.Item[float64](tp.Mean(first)), tensor.Item[float64](tp.Std(first)); math.Abs(mean-3) > 0.04 || math.Abs(std-2) > 0.04 {
				t.Errorf("%s has mean %g and deviation %g, want 3 and 2", name, mean, std)
			}
			same := func(x *tensor.Tensor) int { return tensor.Item[int](tp.Sum(tp.Equal(first, x))) }
			if same(again) != n || same(second) > 1 {
				t.Errorf("%s repeats %d values from the same seed, and %d in the next draw", name, same(again), same(second))
			}
		}
	}); err != nil {
		t.Fatal(err)
	}
}

func TestDrawnIntegers(t *testing.T) {
	const n = 40000 // a share's standard error is at most 0.0025
	if err := onTape(t, func(tp *autograd.Tape) {
		g := ops.NewGenerator(5)
		logits := tp.Shift(tp.Log(tp.Input(tensor.FromSlice([]float32{0.1, 0, 0.6, 0.3}))), 50)
		for name, c := range map[string]struct {
			drawn *tensor.Tensor
			want  []float64
		}{
			"RandInt":     {tp.Shift(tp.RandInt(g, -2, 1, n), 2), []float64{1.0 / 3, 1.0 / 3, 1.0 / 3, 0}},
			"Categorical": {tp.Categorical(g, tp.Expand(logits, n, 4)), []float64{0.1, 0, 0.6, 0.3}},
		} {
			got := tensor.ToSlice[float64](tp.Mean(tp.OneHot(c.drawn, 4, tensor.Float64), 0))
			if !slices.EqualFunc(got, c.want, func(a, b float64) bool { return math.Abs(a-b) <= min(0.01, b) }) {
				t.Errorf("%s gives the shares %v, want %v", name, got, c.want)
			}
		}
	}); err != nil {
		t.Fatal(err)
	}
}

func TestRoundingLeavesIntegersAlone(t *testing.T) {
	const n = 1<<24 + 1 // no float32
	if err := onTape(t, func(tp *autograd.Tape) {
		x := tp.Input(tensor.FromSlice([]int{n}))
		for name, y := range map[string]*tensor.Tensor{"Floor": tp.Floor(x), "Ceil": tp.Ceil(x), "Round": tp.Round(x)} {
			if y.DType() != tensor.Int64 || tensor.Item[int](y) != n {
				t.Errorf("%s gives %v", name, y)
			}
		}
	}); err != nil {
		t.Fatal(err)
	}
}

func TestCategoricalRefusesWhatIsNoDistribution(t *testing.T) {
	for _, row := range [][]float64{{0, math.NaN()}, {math.Inf(-1), math.Inf(-1)}} {
		err := autograd.Infer(t.Context(), testdev.Open(t), func(tp *autograd.Tape) error {
			tensor.ToSlice[int](tp.Categorical(ops.NewGenerator(1), tp.Input(tensor.FromSlice(append(row, 1, 2), 2, 2))))
			return nil
		})
		if !errors.Is(err, tensor.ErrInvalid) || !testdev.GPU() && !strings.Contains(err.Error(), "NaN, or only −Inf") {
			t.Errorf("the logits %v give %v", row, err)
		}
	}
}

// Labels and masks go through the same rearrangements as the images that they describe.
func TestRearrangementsKeepEveryType(t *testing.T) {
	for dtype := tensor.Bool; dtype <= tensor.Float64; dtype++ {
		if err := onTape(t, func(tp *autograd.Tape) {
			x := tp.Cast(tp.Input(tensor.FromSlice([]int{1, 0, 0}, 1, 1, 3)), dtype)
			for want, y := range map[string]*tensor.Tensor{
				"001":    tp.Flip(x, -1),
				"010":    tp.Roll(x, 1, -1),
				"10011":  tp.Pad(x, 1, 0, 2),
				"1100":   tp.PadBorder(x, autograd.Replicate, 1, 0),
				"110000": tp.Resize(x, autograd.Nearest, 6),
				"100100": tp.Stack(0, x, x),
				"000":    tp.Triu(x, 1),
				"1":      tp.Max(x),
			} {
				got := ""
				for _, v := range tensor.ToSlice[uint8](y) {
					got += string('0' + v)
				}
				if got != want || y.DType() != dtype {
					t.Errorf("got %v %s, want %v %s", y.DType(), got, dtype, want)
				}
			}
		}); err != nil {
			t.Errorf("%v: %v", dtype, err)
		}
	}
}

func TestSubscriptsCheckTheirRange(t *testing.T) {
	for _, place := range []int64{3, -4} {
		for _, width := range []int{2, 0} {
			for name, use := range map[string]func(tp *autograd.Tape, x, index *tensor.Tensor){
				"Index":       func(tp *autograd.Tape, x, index *tensor.Tensor) { tp.Index(x, index) },
				"two indices": func(tp *autograd.Tape, x, index *tensor.Tensor) { tp.Index(x, tp.Zeros(tensor.Int64), index) },
				"IndexPut":    func(tp *autograd.Tape, x, index *tensor.Tensor) { tp.IndexPut(x, tp.Ones(x.DType()), index) },
				"IndexPutAdd": func(tp *autograd.Tape, x, index *tensor.Tensor) { tp.IndexPutAdd(x, tp.Ones(x.DType()), index) },
			} {
				try := func(index func(tp *autograd.Tape) *tensor.Tensor) error {
					return onTape(t, func(tp *autograd.Tape) { use(tp, tp.Zeros(tensor.Float32, 3, 3, width), index(tp)) })
				}
				given := func(tp *autograd.Tape) *tensor.Tensor { return tp.Input(tensor.FromSlice([]int64{-1, place})) }
				if err, want := try(given), fmt.Sprint(place, " is out of range: want -3 to 2"); err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("%s, width %d: got %v, want %q", name, width, err, want)
				}
				// A GPU reports an index that it has computed only when the host waits for it.
				computed := func(tp *autograd.Tape) *tensor.Tensor { return tp.Neg(tp.Neg(given(tp))) }
				err := errors.Join(try(computed), testdev.Shared(t).Synchronize())
				if want := fmt.Sprint(place, " is out of range"); err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("%s of a computed index, width %d: got %v, want %q", name, width, err, want)
				}
			}
		}
	}
}
