package tests_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// passes returns how many times a compiled step's kernels move as many bytes as x has.
func passes(t *testing.T, f autograd.StepFunc, x *tensor.Tensor, opts ...autograd.Option) float64 {
	t.Helper()
	var profile autograd.Profile
	step := autograd.Compile(testdev.Shared(t), f, append(opts, autograd.WithProfile(&profile))...)
	defer step.Release()
	_, err := step.Run(t.Context(), x)
	expect.OK(t, err)
	var bytes int64
	for _, e := range profile.Events() {
		bytes += e.Bytes
	}
	return float64(bytes) / float64(x.Len()*x.DType().Size())
}

// Each layer is differentiated with its own result as the gradient, so that three passes
// are the least: x is read, and two results are written.
func TestLayersWrittenByHandTakeFewPasses(t *testing.T) {
	g := ops.NewGenerator(1)
	for name, c := range map[string]struct {
		layer    func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor
		cpu, gpu float64
	}{
		"a chain with dropout": {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.Dropout(g, tp.Mul(tp.Scale(x, 0.5), tp.Shift(tp.Tanh(tp.Mul(x, x)), 1)), 0.1)
		}, 3, 3},
		"a gate": {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.GLU(x, 1) }, 2.5, 2.5},
		"a rotation": {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			halves := tp.Chunk(x, 2, 1)
			return tp.Add(tp.Scale(x, 0.6), tp.Scale(tp.Concat(1, tp.Neg(halves[1]), halves[0]), 0.8))
		}, 4, 4},
		"a norm": {func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.Mul(x, tp.Unsqueeze(tp.Rsqrt(tp.Mean(tp.Square(x), 1)), 1))
		}, 6, 3},
	} {
		f := func(tp *autograd.Tape, in tensors) (tensors, error) {
			x := tp.Watch(in[0])
			y := c.layer(tp, x)
			return tensors{y, tp.Backward(y, autograd.WithOutputGrad(tp.Detach(y))).Input(x)}, nil
		}
		x, want := coreRandom(1, 64, 512), c.cpu
		if testdev.GPU() {
			want = c.gpu
		}
		if fused, apart := passes(t, f, x), passes(t, f, x, autograd.WithoutFusion()); fused > want+0.1 || apart < 2*want {
			t.Errorf("%s takes %.2f passes, and %.2f without fusion; want %g", name, fused, apart, want)
		}
	}
}

func TestTwoLoopsReadALargeTableOnce(t *testing.T) {
	other, table := coreRandom(2, 2, 256, 128), coreRandom(3, 256, 128)
	f := func(tp *autograd.Tape, in tensors) (tensors, error) {
		other, table := tp.Input(other), tp.Input(table)
		return tensors{tp.Mul(in[0], table), tp.Add(other, table)}, nil
	}
	// Two tensors are read and two written, and the table is half as large.
	if got := passes(t, f, coreRandom(1, 2, 256, 128)); got > 4.6 {
		t.Errorf("the step takes %.2f passes, want 4.5", got)
	}
}

func TestBackwardRepeatsCheapValuesInPlaceOfSavingThem(t *testing.T) {
	const layers, size = 8, 256 * 64 * 4
	peak := func(opts ...autograd.Option) int64 {
		dev, model := testdev.Open(t), nn.NewSequential()
		for range layers {
			model.Layers = append(model.Layers, nn.NewLinear(64, 64), nn.Func((*autograd.Tape).Mish))
		}
		expect.OK(t, nn.To(model, dev))
		step := compiledOf(t, dev, func(tp *autograd.Tape, in tensors) *tensor.Tensor {
			return tp.Backward(tp.Mean(model.Forward(tp, in[0]))).Norm()
		}, append(opts, autograd.WithReplay())...)
		_, err := step.Run(t.Context(), coreRandom(1, 256, 64))
		expect.OK(t, err)
		return dev.Memory().Live // the arena, above all
	}
	// Mish is three operations. Only its input and its output need be kept.
	if fused, apart := peak(), peak(autograd.WithoutFusion()); fused > (2*layers+5)*size || apart < 3*layers*size {
		t.Errorf("the step holds %d activations, and %d without fusion", fused/size, apart/size)
	}
}

func TestListingShowsEachPass(t *testing.T) {
	var listing strings.Builder
	step := compiledOf(t, testdev.Shared(t), func(tp *autograd.Tape, in tensors) *tensor.Tensor {
		tp.Exp(in[0])
		return tp.Layer("bend", func() *tensor.Tensor { return tp.Tanh(tp.Neg(in[0])) })
	}, autograd.WithListing(&listing), autograd.WithReplay())
	for range 3 {
		wantRun(t, step, []float64{0}, tensor.Zeros(tensor.Float32, 1))
	}
	first, last := strings.Index(listing.String(), "after dead work"), strings.LastIndex(listing.String(), "==")
	if text := listing.String(); strings.Count(text, "as recorded: 3 instructions") != 1 || strings.Contains(text[first:], "Exp") ||
		!strings.Contains(text[last:], "Fused{Affine Tanh}") || !strings.Contains(text[last:], "bend") {
		t.Errorf("the listing is:\n%s", text)
	}
}

func TestChangingShapesHoldBoundedMemory(t *testing.T) {
	dev := testdev.Open(t)
	step := compiledOf(t, dev, func(tp *autograd.Tape, in tensors) *tensor.Tensor {
		return tp.Sum(tp.Softmax(tp.Exp(in[0]), 1), 1)
	}, autograd.WithReplay())
	const longest, width = 60, 1024
	for length := 1; length <= longest; length++ {
		for range 3 {
			_, err := step.Run(t.Context(), coreRandom(1, length, width))
			expect.OK(t, err)
		}
	}
	// There are eight replays with an input each, and they share the rest.
	if live := dev.Memory().Live; live > 11*longest*width*4 {
		t.Errorf("%d bytes are live", live)
	}
}

// Whole networks have the patterns that random steps seldom do.
func TestNetworksHaveTheSameBitsCompiled(t *testing.T) {
	dev := testdev.Open(t, cudnn.WithDeterminism())
	for name, c := range map[string]struct {
		model func() nn.Module
		x     *tensor.Tensor
	}{
		"convolutions": {func() nn.Module {
			return nn.NewSequential(nn.NewConv2d(3, 16, 3), nn.NewReLU(), nn.NewConv2d(16, 16, 3, nn.WithGroups(16)), nn.NewGroupNorm(4, 16), nn.NewSiLU(),
				nn.NewUpsample(2, autograd.Linear), nn.NewConv2d(16, 16, 3, nn.WithPadding(1)), nn.NewReLU(), nn.NewGlobalAvgPool())
		}, coreRandom(1, 4, 3, 10, 10)},
		"transformer": {func() nn.Module {
			return nn.NewSequential(nn.NewTransformerEncoderLayer(16, 2, 32), nn.NewTransformerEncoderLayer(16, 2, 32, nn.WithCausalMask()), nn.NewRMSNorm(16))
		}, coreRandom(1, 3, 9, 16)},
		"recurrent": {func() nn.Module { return nn.NewSequential(nn.NewLSTM(16, 8), nn.NewGRU(8, 8, nn.WithBothDirections())) }, coreRandom(1, 3, 20, 16)},
	} {
		for _, precision := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
			var states [2][]float64
			for i := range states {
				model := c.model()
				nn.Init(model, 1)
				expect.OK(t, nn.To(model, dev))
				opt := optim.NewAdam(nn.Params(model), 0.01)
				f := func(tp *autograd.Tape, _ tensors) (tensors, error) {
					return nil, opt.Step(tp.Backward(tp.Sum(tp.Sin(model.Forward(tp, tp.Input(c.x))))))
				}
				step := autograd.Compile(dev, f, autograd.WithPrecision(precision), autograd.WithReplay())
				for range 3 {
					if i == 0 {
						coreTrain(t, dev, func(tp *autograd.Tape) { _, err := f(tp, nil); expect.OK(t, err) }, autograd.WithPrecision(precision))
					} else {
						_, err := step.Run(t.Context())
						expect.OK(t, err)
					}
				}
				step.Release()
				states[i] = coreState(model)
			}
			coreClose(t, name+" in "+precision.String(), states[1], states[0], 0)
		}
	}
}

// packedAttention takes queries, keys and values of two heads from one projection.
var packedAttention = nn.Func(func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	parts := tp.Chunk(x, 3, 2)
	for i, part := range parts {
		parts[i] = tp.Transpose(tp.Reshape(part, x.Dim(0), x.Dim(1), 2, -1), 1, 2)
	}
	return tp.Flatten(tp.Transpose(tp.Attention(parts[0], parts[1], parts[2], autograd.AttentionConfig{}), 1, 2), 2)
})

// A GPU's program rounds less often than the separate kernels do, so it is compared with float32.
func TestMixedPrecisionGradientsAreAsGoodCompiled(t *testing.T) {
	dev, x := fusingDevice(t), coreRandom(1, 16, 3, 8, 8)
	tokens := nn.Func(func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.Transpose(tp.Flatten(x, 2), 1, 2) })
	model := nn.NewSequential(nn.NewConv2d(3, 16, 3), nn.NewGroupNorm(2, 16), nn.NewSiLU(), nn.NewConv2d(16, 32, 3), tokens,
		nn.NewTransformerEncoderLayer(32, 2, 64, nn.WithDropout(0)), nn.NewRMSNorm(32), nn.NewLinear(32, 96), packedAttention, nn.NewLinear(32, 8))
	nn.Init(model, 1)
	expect.OK(t, nn.To(model, dev))
	f := func(tp *autograd.Tape, in tensors) (grads tensors, _ error) {
		for _, g := range tp.Backward(tp.Sum(tp.Sin(model.Forward(tp, tp.Input(in[0]))))).All() {
			grads = append(grads, g)
		}
		return grads, nil
	}
	values := func(grads tensors, err error) (all []float64) {
		expect.OK(t, err)
		for _, g := range grads {
			all = append(all, coreValues(g)...)
		}
		return all
	}
	var want, eager []float64
	coreTrain(t, dev, func(tp *autograd.Tape) { want = values(f(tp, tensors{x})) })
	coreTrain(t, dev, func(tp *autograd.Tape) { eager = values(f(tp, tensors{x})) }, autograd.WithPrecision(tensor.BFloat16))
	var off, size float64
	for i, v := range want {
		off, size = math.Hypot(off, eager[i]-v), math.Hypot(size, v)
	}
	for precision, tolerance := range map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.BFloat16: 1.25 * off / size} {
		step := autograd.Compile(dev, f, autograd.WithPrecision(precision), autograd.WithReplay())
		for range 3 {
			coreClose(t, precision.String(), values(step.Run(t.Context(), x)), want, tolerance)
		}
		step.Release()
	}
}

type skipping struct {
	Conv *nn.Conv2d
	Norm *nn.BatchNorm
}

func (s *skipping) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return s.Norm.ForwardAdd(t, s.Conv.Forward(t, x), x)
}

// withStatistics gives each BatchNorm parameters and statistics that matter.
func withStatistics(t *testing.T, model nn.Module, seed uint64) {
	nn.Init(model, seed)
	for _, b := range nn.Find[*nn.BatchNorm](model) {
		for i, p := range []*autograd.Param{b.Weight, b.Bias, b.RunningMean, b.RunningVar} {
			values := coreValues(coreRandom(seed+uint64(i), p.Value().Len()))
			for k, v := range values {
				values[k] = 0.8 + v/8
			}
			expect.OK(t, p.Set(tensor.FromSlice(values)))
		}
	}
}

func TestCompileInferFoldsBatchNormAndFollowsTheWeights(t *testing.T) {
	dev := testdev.Shared(t)
	for name, c := range map[string]struct {
		model nn.Module
		x     *tensor.Tensor
	}{
		"residual": {nn.NewSequential(nn.NewConv2d(3, 16, 3), nn.NewBatchNorm(16), nn.NewLeakyReLU(0.1),
			&skipping{nn.NewConv2d(16, 16, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(16, nn.WithActivation(nn.NewReLU()))},
			nn.NewConv2d(16, 16, 3, nn.WithGroups(16)), nn.NewBatchNorm(16), nn.NewSiLU()), coreRandom(1, 8, 3, 24, 24)},
		"linear": {nn.NewSequential(nn.NewLinear(8, 16), nn.NewBatchNorm(16), nn.NewReLU(), nn.NewLinear(16, 4, nn.WithoutBias()), nn.NewBatchNorm(4)), coreRandom(1, 64, 8)},
	} {
		expect.OK(t, nn.To(c.model, dev))
		f := func(tp *autograd.Tape, in tensors) (tensors, error) { return tensors{c.model.Forward(tp, in[0])}, nil }
		var profile autograd.Profile
		for _, opt := range []autograd.Option{autograd.WithReplay(), autograd.WithProfile(&profile)} {
			inference := autograd.CompileInfer(dev, f, opt)
			for seed := range uint64(2) {
				withStatistics(t, c.model, seed)
				want := coreInfer(t, dev, c.model, c.x)
				for range 3 {
					out, err := inference.Run(t.Context(), c.x)
					expect.OK(t, err)
					coreClose(t, name, coreValues(out[0]), want, 1e-5)
					out[0].Release()
				}
			}
			inference.Release()
		}
		if i := slices.IndexFunc(profile.Events(), func(e autograd.ProfileEvent) bool { return e.Op == "BatchNorm" }); i >= 0 {
			t.Errorf("%s: %s was not folded", name, profile.Events()[i].Layer)
		}
	}
}

func TestCompileInferLeavesAResidualUnfolded(t *testing.T) {
	dev, x := testdev.Shared(t), coreRandom(1, 4, 3, 6, 6)
	conv, norm := nn.NewConv2d(3, 8, 1), nn.NewBatchNorm(8)
	parts := nn.NewSequential(conv, norm)
	expect.OK(t, nn.To(parts, dev))
	withStatistics(t, parts, 1)
	model := nn.NewSequential(conv, nn.Func(func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor { return norm.ForwardAdd(tp, y, y) }))
	inference := autograd.CompileInfer(dev, func(tp *autograd.Tape, in tensors) (tensors, error) {
		return tensors{model.Forward(tp, in[0])}, nil
	})
	defer inference.Release()
	out, err := inference.Run(t.Context(), x)
	expect.OK(t, err)
	defer out[0].Release()
	coreClose(t, "norm(y) + y", coreValues(out[0]), coreInfer(t, dev, model, x), 1e-5)
}

func TestCompileInferServesManyCallers(t *testing.T) {
	r := coreStart(t, testdev.Open(t), 0.5)
	live := r.dev.Memory().Live
	inference := autograd.CompileInfer(r.dev, func(tp *autograd.Tape, in tensors) (tensors, error) {
		return tensors{r.model.Forward(tp, in[0])}, nil
	}, autograd.WithListing(new(strings.Builder))) // which is not safe for concurrent use itself
	var wg sync.WaitGroup
	for caller := range 6 {
		x, _ := coreBatch(uint64(caller), 1+caller%2)
		want := coreInfer(t, r.dev, r.model, x)
		wg.Go(func() {
			var kept tensors
			for i := range 20 {
				out, err := inference.Run(t.Context(), x)
				if kept = append(kept, out...); err != nil {
					t.Error(err)
				}
				if caller == 0 && i == 10 {
					inference.Release()
				}
			}
			for _, y := range kept {
				coreClose(t, "the scores", coreValues(y), want, 1e-5)
				y.Release()
			}
		})
	}
	wg.Wait()
	if inference.Release(); r.dev.Memory().Live != live {
		t.Errorf("%d bytes are left", r.dev.Memory().Live-live)
	}
}

func TestCompileInferGivesEachCallerItsOwnMasks(t *testing.T) {
	dropout := nn.NewDropout(0.5, nn.WithMode(nn.AlwaysTrain))
	for _, opt := range []autograd.Option{autograd.WithReplay(), autograd.WithoutReplay()} {
		inference := autograd.CompileInfer(testdev.Shared(t), func(tp *autograd.Tape, _ tensors) (tensors, error) {
			return tensors{dropout.Forward(tp, tp.Ones(tensor.Float32, 128))}, nil
		}, opt)
		var masks sync.Map
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 50 {
					out, err := inference.Run(t.Context())
					if err != nil {
						t.Error(err)
						return
					}
					if _, repeated := masks.LoadOrStore(string(tensor.ToBytes(out[0])), true); repeated {
						t.Error("a mask was drawn twice")
					}
					out[0].Release()
				}
			})
		}
		wg.Wait()
		inference.Release()
	}
}

func TestGatedInputIsNotStoredForItsWeightsGradient(t *testing.T) {
	const blocks, size = 12, 64 * 32 * 16 * 4
	dev, model := testdev.Open(t, cudnn.WithDeterminism()), nn.NewSequential()
	gate := nn.Func(func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		return tp.Mul(x, tp.Unsqueeze(tp.Sigmoid(tp.Mean(x, 1)), 1))
	})
	for range blocks {
		model.Layers = append(model.Layers, nn.NewLinear(16, 16), gate)
	}
	expect.OK(t, nn.To(model, dev))
	x := coreRandom(1, 64, 32, 16)
	f := func(tp *autograd.Tape, in tensors) *tensor.Tensor {
		return tp.Backward(tp.Sum(model.Forward(tp, tp.Input(in[0])))).Norm()
	}
	var listing strings.Builder
	got, err := compiledOf(t, dev, f, autograd.WithListing(&listing)).Run(t.Context(), x)
	expect.OK(t, err)
	coreTrain(t, dev, func(tp *autograd.Tape) {
		coreClose(t, "the gradient", coreValues(got[0]), coreValues(f(tp, tensors{x})), 0)
	})
	var arena int
	_, tail, _ := strings.Cut(listing.String(), "an arena of ")
	if _, err := fmt.Sscan(tail, &arena); err != nil || arena > (blocks+6)*size {
		t.Errorf("the arena holds %d activations for %d blocks (%v)", arena/size, blocks, err)
	}
}

// A GPU walks the second of two large kernels in the other direction than the first.
func TestLargeFusedKernelsInTurnGiveTheSameSums(t *testing.T) {
	const rows, columns = 4096, 520
	x := coreRandom(1, rows, columns)
	centre := func(tp *autograd.Tape, in tensors) *tensor.Tensor {
		y := in[0]
		for range 3 {
			y = tp.Tanh(tp.Sub(y, tp.Mean(tp.Square(y), 0)))
		}
		return y
	}
	dev := testdev.Shared(t)
	var want []float64
	coreTrain(t, dev, func(tp *autograd.Tape) { want = coreValues(centre(tp, tensors{tp.Input(x)})) })
	got, err := compiledOf(t, dev, centre).Run(t.Context(), x)
	expect.OK(t, err)
	coreClose(t, "the result", coreValues(got[0]), want, 1e-4)
}

// A CPU reads a broadcast operand once for all the strips in which it has the same values.
func TestOperandsThatRepeatWithinEachSample(t *testing.T) {
	dev := testdev.Open(t, cudnn.WithDeterminism())
	for _, shapes := range [][2][]int{
		{{3, 701, 24}, {3, 1, 24}}, {{3, 5, 1500}, {3, 1, 1500}}, {{4, 2500}, {4, 1}}, {{2, 33, 7, 9}, {2, 1, 7, 1}}, {{3, 64, 32}, {3, 1, 32}},
	} {
		x, gate := coreRandom(1, shapes[0]...), coreRandom(2, shapes[1]...)
		f := func(tp *autograd.Tape, in tensors) (tensors, error) {
			y := tp.Tanh(tp.Add(tp.Mul(in[0], in[1]), in[1]))
			return tensors{y, tp.Sum(tp.Mul(y, in[1]), 1)}, nil
		}
		step := autograd.Compile(dev, f)
		got := expect.Must(step.Run(t.Context(), x, gate))
		coreTrain(t, dev, func(tp *autograd.Tape) {
			for i, want := range expect.Must(f(tp, tensors{tp.Input(x), tp.Input(gate)})) {
				coreClose(t, fmt.Sprint("result ", i, " of ", shapes), coreValues(got[i]), coreValues(want), 0)
			}
		})
		step.Release()
	}
}
