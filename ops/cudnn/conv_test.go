package cudnn

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spoolml/spool/internal/cuda/diskcache"
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

func window(stride, padding, dilation int) kernel.Window {
	all := func(v int) [3]int { return [3]int{v, v, v} }
	return kernel.Window{Stride: all(stride), Padding: all(padding), Dilation: all(dilation)}
}

type convCase struct {
	name   string
	x, w   []int
	window kernel.Window
}

var convCases = []convCase{
	{"3x3", []int{4, 16, 9, 11}, []int{24, 16, 3, 3}, window(1, 1, 1)},
	{"stem", []int{2, 3, 21, 31}, []int{16, 3, 7, 7}, window(2, 3, 1)},
	{"grey", []int{3, 1, 12, 12}, []int{8, 1, 3, 3}, window(1, 1, 1)},
	{"remainder", []int{2, 2, 8, 6}, []int{5, 2, 2, 3}, kernel.Window{Stride: [3]int{2, 2}, Padding: [3]int{0, 2}, Dilation: [3]int{1, 1}}},
	{"pointwise", []int{2, 32, 7, 7}, []int{16, 32, 1, 1}, window(2, 0, 1)},
	{"grouped", []int{2, 6, 10, 9}, []int{9, 2, 3, 2}, window(1, 2, 2)},
	{"depthwise", []int{2, 8, 8, 8}, []int{8, 1, 3, 3}, window(2, 1, 1)},
	{"one output", []int{1, 9, 3, 3}, []int{1, 9, 3, 3}, window(1, 0, 1)},
	{"padding beyond the filter", []int{1, 8, 3, 3}, []int{8, 8, 1, 1}, window(1, 2, 1)},
	{"1d", []int{3, 5, 17}, []int{7, 5, 4}, window(2, 1, 1)},
	{"3d", []int{2, 4, 5, 6, 7}, []int{6, 2, 3, 2, 3}, window(2, 1, 1)},
}

// operands returns a convolution whose X, W and Y are made by f.
func (c convCase) operands(dtype tensor.DType, f func(tensor.DType, layout.Order, ...int) *tensor.Tensor) *kernel.Conv {
	y, order := []int{c.x[0], c.w[0]}, layout.ChannelsLast(len(c.x))
	for i := range len(c.x) - 2 {
		y = append(y, (c.x[2+i]+2*c.window.Padding[i]-c.window.Dilation[i]*(c.w[2+i]-1)-1)/c.window.Stride[i]+1)
	}
	return &kernel.Conv{X: f(dtype, order, c.x...), W: f(dtype, order, c.w...), Y: f(dtype, order, y...), Window: c.window, Groups: c.x[1] / c.w[1]}
}

// passes runs the three passes on in, each into a new tensor.
func passes(b *bench, in *kernel.Conv, run func(dnn.Pass, *kernel.Conv)) results {
	fprop, dgrad, wgrad := *in, *in, *in
	fprop.Y, dgrad.X, wgrad.W = b.like(in.Y), b.like(in.X), b.like(in.W)
	run(dnn.Fprop, &fprop)
	run(dnn.Dgrad, &dgrad)
	run(dnn.Wgrad, &wgrad)
	return results{"y": fprop.Y, "dx": dgrad.X, "dw": wgrad.W}
}

func (b *bench) pass(p dnn.Pass, c *kernel.Conv) {
	[]func(*kernel.Conv) string{dnn.Fprop: b.Conv, dnn.Dgrad: b.ConvInputGrad, dnn.Wgrad: b.ConvWeightGrad}[p](c)
}

func (c convCase) scenario(dtype tensor.DType) func(*bench) results {
	return func(b *bench) results { return passes(b, c.operands(dtype, b.random), b.pass) }
}

func TestConv(t *testing.T) {
	for _, dtype := range floatTypes {
		t.Run(dtype.String(), func(t *testing.T) {
			dev := openGPU(t)
			for _, c := range convCases {
				agree(t, dev, c.name, c.scenario(dtype))
			}
			agree(t, dev, "bias and activation", func(b *bench) results {
				c := convCases[0].operands(dtype, b.random)
				c.Bias, c.Act = b.random(dtype, layout.RowMajor, c.W.Dim(0)), kernel.Rectifier{Slope: 0.1, Max: math.Inf(1)}
				b.Conv(c)
				return results{"y": c.Y}
			})
			agree(t, dev, "at odd addresses", func(b *bench) results {
				return passes(b, convCases[0].operands(dtype, func(dtype tensor.DType, order layout.Order, shape ...int) *tensor.Tensor {
					return b.random(dtype, layout.RowMajor, layout.Len(shape)+1).Strided(1, shape, denseStrides(order, shape))
				}), b.pass)
			})
		})
	}
}

// everyEngine calls f with each of the first few candidates of each family for a pass.
func everyEngine(b *backend, pass dnn.Pass, c *kernel.Conv, few int, kind string, f func(name string, e engine)) {
	b.lock()
	defer b.unlock()
	for _, family := range newConvProblem(pass, c).families(b, c) {
		candidates, shared, _ := family.list()
		for _, candidate := range candidates[:min(len(candidates), few)] {
			if !strings.Contains(candidate.name, kind) {
				continue
			}
			if e, err := candidate.build(); err == nil {
				f(candidate.name, e)
				b.drain()
				e.destroy()
			}
		}
		destroy(shared)
	}
}

// checkEngines compares engines that timing might choose with the CPU.
func (c convCase) checkEngines(t *testing.T, dev *Device, dtype tensor.DType, few int, kind string) {
	t.Helper()
	operands := func(b *bench) *kernel.Conv {
		in := c.operands(dtype, b.random)
		in.Bias = b.random(dtype, layout.RowMajor, c.w[0])
		return in
	}
	host, b := newBench(cpu.New()), newBench(dev)
	defer b.release()
	want := passes(host, operands(host), host.pass)
	expect.OK(t, attempt(func() {
		passes(b, operands(b), func(pass dnn.Pass, conv *kernel.Conv) {
			key, out := [...]string{dnn.Fprop: "y", dnn.Dgrad: "dx", dnn.Wgrad: "dw"}[pass], [3]*tensor.Tensor{conv.X, conv.W, conv.Y}[convOutput[pass]]
			got := results{}
			everyEngine(dev.b, pass, conv, few, kind, func(name string, e engine) {
				b.Map(&kernel.Map{Op: kernel.Fill, Out: out, P: math.NaN()})
				e.run(dev.b, conv)
				got[name] = b.like(out)
				b.Map(&kernel.Map{Op: kernel.Copy, Out: got[name], A: out})
			})
			if len(got) == 0 {
				t.Errorf("%v: no engine makes %s", c, key)
			}
			for name, x := range got {
				compare(t, fmt.Sprint(dtype, c, " on ", name, ": ", key), tensor.ToSlice[float64](x), tensor.ToSlice[float64](want[key]), tolerance(dtype))
			}
		})
	}))
}

func TestConvForms(t *testing.T) {
	for _, c := range slices.Concat(convCases[:5], []convCase{
		{"patches", []int{2, 3, 16, 24}, []int{16, 3, 4, 4}, window(4, 0, 1)},
		{"patches with a remainder", []int{2, 8, 9, 11}, []int{8, 8, 2, 2}, window(3, 0, 1)},
		{"patches of a volume", []int{2, 2, 4, 6, 4}, []int{8, 2, 2, 2, 2}, window(2, 0, 1)},
		{"patches of a signal", []int{3, 1, 64}, []int{8, 1, 16}, window(16, 0, 1)},
		{"groups of 2", []int{2, 32, 7, 6}, []int{48, 2, 3, 3}, window(2, 1, 1)},
		{"groups of 24", []int{2, 96, 5, 6}, []int{96, 24, 3, 3}, window(1, 1, 1)},
		{"depthwise volume", []int{2, 32, 4, 5, 6}, []int{32, 1, 3, 3, 3}, window(1, 1, 1)},
		{"grouped signal", []int{2, 12, 30}, []int{8, 3, 5}, window(1, 2, 1)},
		{"1x1", []int{3, 24, 5, 7}, []int{40, 24, 1, 1}, window(1, 0, 1)},
	}) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.checkEngines(t, openGPU(t, WithTuning(time.Second)), tensor.Float16, 1, "")
		})
	}
}

func TestFloat32MeansFloat32(t *testing.T) {
	const fine = 1 + 1.0/4096 // TF32 rounds it to 1
	for _, tf32 := range []bool{false, true} {
		dev, want := openGPU(t), fine
		if tf32 {
			dev, want = openGPU(t, WithTF32()), 1
		}
		b := newBench(dev)
		conv := convCase{x: []int{32, 256, 16, 16}, w: []int{256, 256, 1, 1}, window: window(1, 0, 1)}.operands(tensor.Float32, b.blank)
		b.Map(&kernel.Map{Op: kernel.Fill, Out: conv.X, P: fine})
		b.Map(&kernel.Map{Op: kernel.Fill, Out: conv.W, P: 1.0 / 256})
		b.Conv(conv)
		product := b.blank(tensor.Float32, layout.RowMajor, 1, 512, 512)
		b.MatMul(&kernel.MatMul{Out: product, A: b.full(tensor.Float32, fine, 1, 512, 512), B: b.full(tensor.Float32, 1.0/512, 1, 512, 512)})
		for name, x := range (results{"convolution": conv.Y, "product": product}) {
			if got := tensor.ToSlice[float64](x)[0]; math.Abs(got-want) > 1e-6 {
				t.Errorf("with TF32 %t the %s gives %v, want %v", tf32, name, got, want)
			}
		}
	}
}

func TestCachedPathBuildsNothing(t *testing.T) {
	b := newBench(openGPU(t))
	conv := convCases[0].operands(tensor.BFloat16, b.random)
	x := b.random(tensor.BFloat16, layout.RowMajor, 1, 64, 64)
	out := b.like(x)
	step := func() {
		b.Conv(conv)
		b.MatMul(&kernel.MatMul{Out: out, A: x, B: x})
	}
	step()
	counts := countCalls(step)
	if counts["cudnnBackendExecute"] != 1 || counts["cublasLtMatmul"] != 1 {
		t.Errorf("the calls were %v", counts)
	}
	for name := range counts {
		if strings.Contains(name, "Create") || strings.Contains(name, "Alloc") || strings.Contains(name, "Synchronize") {
			t.Errorf("a cached step called %s", name)
		}
	}
}

func TestDeterministicWeightGradient(t *testing.T) {
	b := newBench(openGPU(t, WithDeterminism()))
	conv := convCase{x: []int{64, 8, 32, 32}, w: []int{8, 8, 3, 3}, window: window(1, 1, 1)}.operands(tensor.Float32, b.random)
	var first []float32
	for run := range 20 {
		b.ConvWeightGrad(conv)
		if got := tensor.ToSlice[float32](conv.W); run == 0 {
			first = got
		} else if !slices.Equal(got, first) {
			t.Fatalf("run %d differs from the first", run)
		}
	}
}

func TestTuningIsRemembered(t *testing.T) {
	cache := diskcache.Cache(t.TempDir())
	for _, remembered := range []bool{false, true} {
		dev := openGPU(t, WithTuning(100*time.Millisecond))
		dev.b.winners = cache
		counts := countCalls(func() {
			agree(t, dev, "stem", convCases[1].scenario(tensor.BFloat16))
			agree(t, dev, "3x3", convCases[0].scenario(tensor.Float32))
			agree(t, dev, "product", matMulScenario(tensor.BFloat16, 1, 128, 96, 256, false, true, true))
		})
		if timed := counts["cuEventElapsedTime_v2"]; (timed == 0) != remembered {
			t.Errorf("remembered is %t, and there were %d timings", remembered, timed)
		}
	}
}

func TestInjectedFailuresLeakNothing(t *testing.T) {
	dev := openGPU(t)
	b := newBench(dev)
	defer b.release()
	conv := convCases[1].operands(tensor.Float16, b.random)
	live := dev.Memory().Live
	for n := 0; ; n++ {
		stop := dev.b.alloc.FailAt(n)
		err := attempt(func() {
			for _, pass := range []dnn.Pass{dnn.Fprop, dnn.Dgrad, dnn.Wgrad} {
				b.pass(pass, conv)
			}
		})
		if !stop() {
			if expect.OK(t, err); n == 0 {
				t.Error("nothing was allocated")
			}
			return
		}
		wantError(t, err, tensor.ErrOutOfMemory, "injected")
		if now := dev.Memory().Live; now != live {
			t.Fatalf("after failing allocation %d, %d bytes are live, from %d", n, now, live)
		}
	}
}

func (b *bench) product(dtype tensor.DType, batch, m, n, k int, flipA, flipB, withBias bool) *kernel.MatMul {
	matrix := func(rows, cols int, flip bool) *tensor.Tensor {
		if flip {
			return b.random(dtype, layout.RowMajor, batch, cols, rows).Transpose(1, 2)
		}
		return b.random(dtype, layout.RowMajor, batch, rows, cols)
	}
	p := &kernel.MatMul{Out: b.blank(dtype, layout.RowMajor, batch, m, n), A: matrix(m, k, flipA), B: matrix(k, n, flipB)}
	if withBias {
		p.Bias = b.random(dtype, layout.RowMajor, n)
	}
	return p
}

func matMulScenario(dtype tensor.DType, batch, m, n, k int, flipA, flipB, withBias bool) func(*bench) results {
	return func(b *bench) results {
		p := b.product(dtype, batch, m, n, k, flipA, flipB, withBias)
		b.MatMul(p)
		return results{"out": p.Out}
	}
}

func TestPaddedProducts(t *testing.T) {
	dev := openGPU(t)
	for _, s := range [][4]int{{1, 40, 37, 16}, {1, 40, 16, 37}, {1, 37, 24, 16}, {3, 5, 7, 9}, {2, 1, 3, 1}, {1, 1, 5, 7}, {1, 9, 4201, 8}} {
		for i := range 12 {
			agree(t, dev, fmt.Sprint(s, " variant ", i), func(b *bench) results {
				m := b.product(tensor.Float16, s[0], s[1], s[2], s[3], i&1 != 0, i&2 != 0, i&4 != 0)
				if i&8 != 0 {
					m.Addend = b.random(tensor.Float16, layout.RowMajor, m.Out.Shape()...)
				}
				f, pads := paddedFamily(dev.b, m)
				if b.Device() != dev || !pads {
					b.MatMul(m)
					return results{"out": m.Out}
				}
				dev.b.lock()
				defer dev.b.unlock()
				e, err := f.first("")
				kernel.Check(err)
				defer e.destroy()
				e.run(dev.b, m)
				return results{"out": m.Out}
			})
		}
	}
}

func TestMatMul(t *testing.T) {
	dev := openGPU(t)
	for _, dtype := range floatTypes {
		for _, s := range [][4]int{{1, 128, 10, 320}, {3, 5, 7, 9}, {1, 1, 6, 4}, {2, 6, 1, 4}, {1, 4, 6, 1}, {1, 1, 1, 1}, {70000, 2, 2, 2}} {
			for i := range 8 {
				agree(t, dev, fmt.Sprint(dtype, s, " variant ", i), matMulScenario(dtype, s[0], s[1], s[2], s[3], i&1 != 0, i&2 != 0, i&4 != 0))
			}
		}
		for i, out := range []tensor.DType{dtype, dtype, kernel.Wide(dtype), kernel.Wide(dtype)} {
			agreeWithin(t, dev, fmt.Sprint(dtype, " with an addend, variant ", i), tolerance(dtype), func(b *bench) results {
				m := &kernel.MatMul{
					Out: b.random(out, layout.RowMajor, 1, 40, 24), Act: kernel.Rectifier{Slope: 0.5, Max: math.Inf(1)},
					A: b.random(dtype, layout.RowMajor, 1, 40, 16), B: b.random(dtype, layout.RowMajor, 1, 16, 24),
				}
				if m.Addend = m.Out; i%2 == 1 {
					m.Addend = b.random(out, layout.RowMajor, 1, 40, 24)
				}
				if i < 2 {
					m.Bias = b.random(dtype, layout.RowMajor, 24)
				}
				b.MatMul(m)
				return results{"out": m.Out}
			})
		}
		agree(t, dev, fmt.Sprint(dtype, " views"), func(b *bench) results {
			x := b.random(dtype, layout.RowMajor, 3, 16, 19).Slice(2, 1, 17, 1)
			y := b.random(dtype, layout.RowMajor, 1, 16, 8).Expand(3, 16, 8)
			out := b.blank(dtype, layout.RowMajor, 3, 16, 8)
			b.MatMul(&kernel.MatMul{Out: out, A: x, B: y, Bias: b.random(dtype, layout.RowMajor, 9).Slice(0, 1, 9, 1)})
			return results{"out": out}
		})
	}
}
