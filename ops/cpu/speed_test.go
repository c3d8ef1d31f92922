package cpu

import (
	"fmt"
	"math"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A stopwatch times kernels on tensors in a device's own memory.
type stopwatch struct {
	*backend
	state *tensor.Tensor
}

func newStopwatch(b *testing.B) stopwatch {
	b.Helper()
	s := stopwatch{newBackend(newMemory()), tensor.Zeros(tensor.Int64, 2)}
	b.Cleanup(s.alloc.FreeAll)
	return s
}

func (s stopwatch) noise(dtype tensor.DType, order layout.Order, shape ...int) *tensor.Tensor {
	x := kernel.New(s.alloc, dtype, order, shape...)
	s.Random(&kernel.Random{Out: x, State: s.state, P: -1, Q: 3})
	return x
}

func (s stopwatch) vector(n int) *tensor.Tensor { return s.noise(tensor.Float32, layout.RowMajor, n) }

// timeKernel reports the rate at which run moves the bytes that it must.
func timeKernel(b *testing.B, name string, bytes int, run func()) {
	b.Helper()
	b.Run(name, func(b *testing.B) {
		b.SetBytes(int64(bytes))
		for b.Loop() {
			run()
		}
	})
}

// BenchmarkBatchNorm times the forward and backward passes, with a ReLU.
func BenchmarkBatchNorm(b *testing.B) {
	s := newStopwatch(b)
	for _, shape := range [][3]int{{4, 16, 56 * 56}, {32, 64, 56 * 56}, {32, 256, 14 * 14}, {8, 2048, 7 * 7}} {
		for _, variant := range []string{"nhwc", "nchw", "nhwc+add", "nhwc,bfloat16"} {
			n, channels, dtype := layout.Len(shape[:]), shape[1], tensor.Float32
			if variant == "nhwc,bfloat16" {
				dtype = tensor.BFloat16
			}
			activation := func() *tensor.Tensor { return s.noise(dtype, layout.RowMajor, n) }
			norm := kernel.Norm{
				Outer: n / channels, Channels: channels, Inner: 1, X: activation(), Scale: s.vector(channels), Bias: s.vector(channels),
				Mean: s.vector(channels), InvStd: s.vector(channels), Eps: 1e-5, Act: kernel.Rectifier{Max: math.Inf(1)}, Training: true,
			}
			if variant == "nchw" {
				norm.Outer, norm.Inner = shape[0], shape[2]
			}
			forward := &kernel.BatchNorm{Norm: norm, Y: activation()}
			backward := &kernel.BatchNormGrad{Norm: norm, DY: activation(), DX: activation(), DScale: s.vector(channels), DBias: s.vector(channels)}
			passes := 5
			if variant == "nhwc+add" {
				forward.Residual, backward.DResidual, passes = activation(), activation(), 7
				forward.Mask = maskFor(norm.X)
				backward.Mask = forward.Mask
			}
			timeKernel(b, fmt.Sprintf("%dx%dx%d/%s", shape[0], channels, shape[2], variant), passes*n*dtype.Size(), func() {
				s.BatchNorm(forward)
				s.BatchNormGrad(backward)
			})
		}
	}
}

func BenchmarkPool(b *testing.B) {
	s, order := newStopwatch(b), layout.ChannelsLast(4)
	for name, c := range map[string]struct{ batch, channels, side, size int }{"mnist": {128, 32, 28, 2}, "resnet50": {8, 64, 112, 3}} {
		out := []int{c.batch, c.channels, c.side / 2, c.side / 2}
		p := &kernel.Pool{
			X: s.noise(tensor.Float32, order, c.batch, c.channels, c.side, c.side), Y: s.noise(tensor.Float32, order, out...),
			Indices: kernel.New(s.alloc, tensor.Uint8, order, out...), Size: [3]int{c.size, c.size}, Max: true,
			Window: kernel.Window{Stride: [3]int{2, 2}, Padding: [3]int{c.size - 2, c.size - 2}, Dilation: [3]int{1, 1}},
		}
		bytes := 4*p.X.Len() + 5*p.Y.Len()
		timeKernel(b, name+"/forward", bytes, func() { s.Pool(p) })
		timeKernel(b, name+"/backward", bytes, func() { s.PoolGrad(p) })
	}
}

// BenchmarkStreaming times other kernels on 32×64×56×56 float32s.
func BenchmarkStreaming(b *testing.B) {
	const n = 32 * 64 * 56 * 56
	s := newStopwatch(b)
	x, y, z, w := s.vector(n), s.vector(n), s.vector(n), s.vector(n)
	apply := func(name string, passes int, m kernel.Map) { timeKernel(b, name, passes*4*n, func() { s.Map(&m) }) }
	apply("copy", 2, kernel.Map{Op: kernel.Copy, Out: y, A: x})
	apply("transpose", 2, kernel.Map{Op: kernel.Copy, Out: y.Reshape(32, -1, 64).Transpose(1, 2), A: x.Reshape(32, 64, -1)})
	apply("add", 3, kernel.Map{Op: kernel.Add, Out: y, A: x, B: z})
	apply("bias", 2, kernel.Map{Op: kernel.Add, Out: y.Reshape(-1, 64), A: x.Reshape(-1, 64), B: s.vector(64).Expand(n/64, 64)})
	apply("exp", 2, kernel.Map{Op: kernel.Exp, Out: y, A: x})
	apply("gelu", 2, kernel.Map{Op: kernel.GELU, Out: y, A: x})
	fold := func(name string, out, x *tensor.Tensor) {
		timeKernel(b, name, 4*n, func() { s.Reduce(&kernel.Reduce{Op: kernel.Sum, Out: out, X: x, Scale: 1}) })
	}
	fold("sum", s.vector(1), x)
	fold("sum columns", s.vector(64).Reshape(1, 64), x.Reshape(-1, 64))
	fold("sum rows", s.vector(n/64).Reshape(-1, 1), x.Reshape(-1, 64))
	timeKernel(b, "softmax", 8*n, func() { s.Softmax(y.Reshape(-1, 512, 1), x.Reshape(-1, 512, 1), false) })
	timeKernel(b, "dropout", 8*n, func() { s.Dropout(&kernel.Dropout{Y: y, X: x, State: s.state, P: 0.5}).Release() })
	update := func(name string, passes int, rule kernel.Rule, state ...*tensor.Tensor) {
		p := kernel.ParamUpdate{Value: y, Grad: x, Step: tensor.Scalar(0)}
		copy(p.State[:], state)
		timeKernel(b, name, passes*4*n, func() {
			s.Update(&kernel.Update{Rule: rule, Params: []kernel.ParamUpdate{p}, Rate: tensor.Scalar(1e-3)})
		})
	}
	s.Map(&kernel.Map{Op: kernel.Abs, Out: w, A: w})
	update("sgd", 5, kernel.Rule{Method: kernel.SGD, Momentum: 0.9}, z)
	update("adam", 7, kernel.Rule{Method: kernel.Adam, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8}, z, w)
}

// BenchmarkAttention reads heads that lie side by side, as a transformer's projection leaves them.
func BenchmarkAttention(b *testing.B) {
	s := newStopwatch(b)
	for _, shape := range [][4]int{{1, 12, 16, 32}, {1, 12, 128, 32}, {4, 6, 197, 64}, {8, 4, 256, 64}, {1, 8, 1024, 64}} {
		heads := func() *tensor.Tensor {
			return s.noise(tensor.Float32, layout.RowMajor, shape[0], shape[2], 3*shape[1], shape[3]).Slice(2, 0, shape[1], 1).Permute(0, 2, 1, 3)
		}
		g := kernel.AttentionGrad{DY: heads(), DQ: heads(), DK: heads(), DV: heads(), Attention: kernel.Attention{
			Q: heads(), K: heads(), V: heads(), Y: heads(), Scale: 0.125, Reach: shape[2] - 1,
			LogSumExp: s.noise(tensor.Float32, layout.RowMajor, shape[:3]...),
		}}
		if shape[2] >= 256 {
			g.Reach = 0
		}
		bytes := 4 * 4 * g.Q.Len()
		timeKernel(b, fmt.Sprint("forward", shape), bytes, func() { s.Attention(&g.Attention) })
		timeKernel(b, fmt.Sprint("backward", shape), 2*bytes, func() { s.AttentionGrad(&g) })
	}
}
