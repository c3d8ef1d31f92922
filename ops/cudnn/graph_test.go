package cudnn

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/spoolml/spool/internal/cuda/diskcache"
	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

var (
	halfTypes = GraphTypes{IO: tensor.Float16}
	padded    = ConvGeometry{Padding: []int{1, 1}}
)

func image(g *Graph, name string) *GraphTensor { return g.Tensor(name, []int{4, 16, 9, 11}, nil) }

func filter(g *Graph) *GraphTensor { return g.Tensor("w", []int{24, 16, 3, 3}, nil) }

func channelVector(g *Graph, name string) *GraphTensor {
	return g.Tensor(name, []int{1, 16, 1, 1}, nil).SetType(tensor.Float32)
}

// graphPatterns holds one of each kind of graph that cuDNN has engines for.
var graphPatterns = map[string]func(g *Graph){
	"fprop": func(g *Graph) { g.ConvFprop(image(g, "x"), filter(g), padded).Output() },
	"dgrad": func(g *Graph) {
		g.ConvDgrad(g.Tensor("dy", []int{4, 24, 9, 11}, nil), filter(g), []int{4, 16, 9, 11}, padded).Output()
	},
	"wgrad": func(g *Graph) { g.ConvWgrad(image(g, "dy"), image(g, "x"), []int{16, 16, 3, 3}, padded).Output() },
	"forward": func(g *Graph) {
		bn := g.BatchNorm(BatchNormInputs{
			X: image(g, "x"), Scale: channelVector(g, "scale"), Bias: channelVector(g, "bias"), Epsilon: g.Scalar("epsilon", 1e-5),
			RunningMean: channelVector(g, "mean"), RunningVar: channelVector(g, "variance"), Momentum: g.Scalar("momentum", 0.1),
		})
		g.Greater(g.ReLU(g.Add(bn.Y, image(g, "z"))).Output(), image(g, "zeros")).Output()
	},
	"backward": func(g *Graph) {
		dy := g.Mul(image(g, "dy"), image(g, "mask").SetType(tensor.Bool)).Output()
		dx, _, _ := g.BatchNormBackward(dy, image(g, "x"), channelVector(g, "scale"), channelVector(g, "mean"), channelVector(g, "invstd"))
		dx.Output()
	},
}

func TestGraphString(t *testing.T) {
	g := NewGraph(nil, halfTypes)
	y := g.ConvFprop(image(g, "x"), filter(g), ConvGeometry{Stride: []int{2, 1}})
	g.Mul(y, g.Scalar("gain", 0.5)).SetName("out").SetType(tensor.Float32).SetCompute(tensor.Float64).Output()
	expect.OK(t, g.Validate())
	const want = `graph (io float16, intermediate float32, compute float32)
  x: float16[4 16 9 11], strides [1584 1 176 16]
  w: float16[24 16 3 3], strides [144 1 48 16]
  gain: float32 = 0.5, by value
  ConvFprop(x, w) padding [0 0], stride [2 1], dilation [1 1]
    → y1: float32[4 24 4 9], virtual
  Mul(y1, gain) in float64
    → out: float32[4 24 4 9], strides [864 1 216 24]`
	if got := g.String(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	wantError(t, g.Build(), tensor.ErrInvalid, "not a GPU")
}

func TestGraphMistakes(t *testing.T) {
	for words, describe := range map[string]func(g *Graph){
		"no operation":             func(*Graph) {},
		"dimensions [3 0]":         func(g *Graph) { g.ReLU(g.Tensor("x", []int{3, 0}, []int{1, 1})) },
		"strides [1]":              func(g *Graph) { g.Tensor("x", []int{3, 2}, []int{1}) },
		"like a nil tensor":        func(g *Graph) { g.TensorLike("x", nil) },
		"Output was not called":    func(g *Graph) { g.ReLU(image(g, "x")) },
		"uses the input spare":     func(g *Graph) { image(g, "spare"); g.ReLU(image(g, "x")).Output() },
		"input 1 of ReLU is nil":   func(g *Graph) { g.ReLU(nil) },
		"input 2 of Add":           func(g *Graph) { g.Add(image(g, "x"), image(NewGraph(nil, halfTypes), "y")) },
		"input 1 of BatchNorm":     func(g *Graph) { g.BatchNorm(BatchNormInputs{}) },
		"input 1 of ConvWgrad":     func(g *Graph) { g.ConvWgrad(nil, nil, nil, padded) },
		"cannot be repeated":       func(g *Graph) { g.Add(image(g, "x"), filter(g)) },
		"do not form groups":       func(g *Graph) { g.ConvFprop(image(g, "x"), g.Tensor("w", []int{4, 5, 1, 1}, nil), padded) },
		"does not fit":             func(g *Graph) { g.ConvFprop(image(g, "x"), filter(g), ConvGeometry{Dilation: []int{5, 1}}) },
		"stride [0 1]":             func(g *Graph) { g.ConvFprop(image(g, "x"), filter(g), ConvGeometry{Stride: []int{0, 1}}) },
		"must be [4 24 9 11]":      func(g *Graph) { g.ConvDgrad(image(g, "dy"), filter(g), []int{4, 16, 9, 11}, padded) },
		"must be [1 16 1 1]":       func(g *Graph) { x := image(g, "x"); g.BatchNormBackward(x, x, x, x, x) },
		"12 channels must be":      func(g *Graph) { x := g.Tensor("x", []int{2, 12, 3, 3}, nil); g.Greater(x, x).Output() },
		"not a float":              func(g *Graph) { g.ReLU(image(g, "x")).SetCompute(tensor.Int64).Output() },
		"after it had been valida": func(g *Graph) { y := g.ReLU(image(g, "x")).Output(); _ = g.Validate(); y.SetType(tensor.Float32) },
	} {
		g := NewGraph(nil, halfTypes)
		describe(g)
		wantError(t, g.Build(), tensor.ErrInvalid, words)
	}
}

func TestCuDNNAcceptsTheDescriptors(t *testing.T) {
	needLibrary(t, dnn.Library)
	for name, describe := range graphPatterns {
		g := NewGraph(nil, halfTypes)
		describe(g)
		expect.OK(t, g.Validate())
		if g.describeNodes(); g.arena.Err() != nil {
			t.Errorf("%s: %v", name, g.arena.Err())
		}
		g.arena.Destroy()
	}
}

func TestGraphPhases(t *testing.T) {
	dev := openGPU(t)
	for name, describe := range graphPatterns {
		for _, h := range []Heuristic{HeuristicA, HeuristicB, HeuristicFallback} {
			g := NewGraph(dev, halfTypes)
			describe(g)
			wantError(t, g.CheckSupport(), tensor.ErrInvalid, "call Validate")
			for _, step := range g.steps([]Heuristic{h, HeuristicA}) {
				if err := step(); err != nil {
					t.Fatalf("%s, heuristic %d: %v", name, h, err)
				}
			}
			t.Log(name, h, len(g.configs), g.plan.Config, g.WorkspaceSize())
			g.Release()
			wantError(t, g.Execute(nil), tensor.ErrInvalid, "released")
		}
	}
	g := NewGraph(dev, halfTypes)
	g.ConvFprop(g.ConvFprop(image(g, "x"), g.Tensor("v", []int{16, 16, 3, 3}, nil), padded), filter(g), padded).Output()
	wantError(t, g.Build(), ErrNotSupported, "no engine")
}

func TestCompiledPlansAreKeptOnDisk(t *testing.T) {
	t.Setenv(diskcache.DirVariable, t.TempDir())
	var first []float64
	for _, restored := range []bool{false, true} {
		dev := openGPU(t)
		g := NewGraph(dev, halfTypes)
		graphPatterns["forward"](g)
		start := time.Now()
		calls := dl.Record(func() { expect.OK(t, g.Build()) })
		t.Logf("restored %t: built in %v", restored, time.Since(start))
		const planConfig = 401 // the attribute through which a plan is built afresh
		if fresh := slices.ContainsFunc(calls, func(c dl.Call) bool {
			return c.Name == "cudnnBackendSetAttribute" && c.Args[1] == planConfig
		}); fresh == restored {
			t.Errorf("built afresh is %t, want %t", fresh, !restored)
		}
		tensors := allocAll(t, g, newBench(dev))
		expect.OK(t, g.Execute(tensors))
		var got []float64
		for _, o := range g.operands {
			if o.producer != nil {
				got = append(got, tensor.ToSlice[float64](tensors[o])...)
			}
		}
		if restored && !slices.Equal(got, first) {
			t.Error("the restored plan gives other results")
		}
		first = got
	}
}

// allocAll returns random tensors for a built graph's inputs and outputs.
func allocAll(t *testing.T, g *Graph, host *bench) map[*GraphTensor]*tensor.Tensor {
	t.Helper()
	tensors := map[*GraphTensor]*tensor.Tensor{}
	for _, o := range g.operands {
		if !o.byValue {
			dtype, dims, _ := o.storage()
			x, err := o.Alloc(host.random(dtype, layout.RowMajor, dims...))
			expect.OK(t, err)
			tensors[o] = x
		}
	}
	return tensors
}

func TestGraphExecute(t *testing.T) {
	dev := openGPU(t)
	b, g := newBench(dev), NewGraph(dev, halfTypes)
	x, w, bias, gain := image(g, "x"), filter(g), g.Tensor("bias", []int{1, 24, 1, 1}, nil), g.Scalar("gain", 2)
	product := g.ConvFprop(x, w, padded)
	y := g.ReLU(g.Add(g.Mul(product, gain), bias)).Output()
	expect.OK(t, g.Build())
	t.Log(g)
	tensors := allocAll(t, g, b)

	plain := &kernel.Conv{Y: b.like(tensors[y]), X: tensors[x], W: tensors[w], Groups: 1, Window: window(1, 1, 1)}
	b.Conv(plain)
	for _, factor := range []float64{2, -0.5} {
		if factor != 2 {
			tensors[gain] = tensor.Scalar(factor)
		}
		expect.OK(t, g.Execute(tensors))
		want, biases := tensor.ToSlice[float64](plain.Y), tensor.ToSlice[float64](tensors[bias])
		for i, v := range want {
			want[i] = max(factor*v+biases[i/99%24], 0)
		}
		compare(t, "y", tensor.ToSlice[float64](tensors[y]), want, tolerance(tensor.Float16))
	}

	before, gone := tensor.ToSlice[float64](tensors[y]), tensors[x].Retain()
	gone.Release()
	type change struct {
		of *GraphTensor
		to *tensor.Tensor
	}
	for words, c := range map[string]change{
		"is missing":            {w, nil},
		"must be float16[4 16":  {x, tensors[w]},
		"is float32":            {x, b.blank(tensor.Float32, layout.ChannelsLast(4), x.dims...)},
		"has strides":           {x, b.blank(tensor.Float16, layout.RowMajor, x.dims...)},
		"not on the graph's":    {x, tensor.Zeros(tensor.Float16, x.dims...)},
		"16 does not divide":    {x, b.blank(tensor.Float16, layout.RowMajor, 7000).Strided(1, x.dims, x.strides)},
		"one element on the":    {gain, tensors[x]},
		"not one of its inputs": {product, tensors[y]},
	} {
		wrong := maps.Clone(tensors)
		wrong[c.of] = c.to
		wantError(t, g.Execute(wrong), tensor.ErrInvalid, words)
	}
	tensors[x] = gone
	wantError(t, g.Execute(tensors), tensor.ErrReleased, "release")
	if !slices.Equal(tensor.ToSlice[float64](tensors[y]), before) {
		t.Error("a refused call wrote its output")
	}
}
