package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// The sweep times single operations, forward and backward. Each has its twin in torch_sweep.py.

type (
	tape  = *autograd.Tape
	value = *tensor.Tensor
)

// The typical sizes.
var (
	matrix = []int{1024, 1024}
	images = []int{8, 64, 56, 56}
)

func positive(t tape, x value) value { return t.Shift(t.Abs(x), 0.5) }

// cycle returns int64 values below n, of the given length.
func cycle(t tape, n, length int) value {
	return t.Slice(t.Repeat(t.Arange(tensor.Int64, 0, float64(n), 1), length/n+1), 0, 0, length, 1)
}

func first(values, _ value) value { return values }

var ofMatrix = map[string]func(t tape, x value) value{
	"abs": tape.Abs, "exp": tape.Exp, "expm1": tape.Expm1, "sin": tape.Sin, "cos": tape.Cos, "tan": tape.Tan, "atan": tape.Atan,
	"tanh": tape.Tanh, "sinh": tape.Sinh, "asinh": tape.Asinh, "erf": tape.Erf, "floor": tape.Floor, "round": tape.Round,
	"sigmoid": tape.Sigmoid, "relu": tape.ReLU, "gelu": tape.GELU, "silu": tape.SiLU, "softplus": tape.Softplus,
	"hardswish": tape.HardSwish, "mish": tape.Mish, "logsigmoid": tape.LogSigmoid,
	"elu":          func(t tape, x value) value { return t.ELU(x, 1) },
	"clamp":        func(t tape, x value) value { return t.Clamp(x, -1, 1) },
	"log":          func(t tape, x value) value { return t.Log(positive(t, x)) },
	"rsqrt":        func(t tape, x value) value { return t.Rsqrt(positive(t, x)) },
	"cube":         func(t tape, x value) value { return t.PowScalar(x, 3) },
	"power":        func(t tape, x value) value { return t.PowScalar(positive(t, x), 1.7) },
	"sum":          func(t tape, x value) value { return t.Sum(x, 1) },
	"mean":         func(t tape, x value) value { return t.Mean(x, 0) },
	"max":          func(t tape, x value) value { return t.Max(x, 1) },
	"var":          func(t tape, x value) value { return t.Var(x, 1) },
	"norm":         func(t tape, x value) value { return t.Norm(x, 1) },
	"logsumexp":    func(t tape, x value) value { return t.LogSumExp(x, 1) },
	"cumsum":       func(t tape, x value) value { return t.CumSum(x, 1) },
	"softmax":      func(t tape, x value) value { return t.Softmax(x, 1) },
	"logsoftmax":   func(t tape, x value) value { return t.LogSoftmax(x, 1) },
	"layernorm":    func(t tape, x value) value { return t.LayerNorm(x, 1, nil, nil, 1e-5) },
	"topk":         func(t tape, x value) value { return first(t.TopK(x, 10, 1)) },
	"sort":         func(t tape, x value) value { return first(t.Sort(x, 1)) },
	"transpose":    func(t tape, x value) value { return t.Contiguous(t.Transpose(x, 0, 1)) },
	"flip":         func(t tape, x value) value { return t.Flip(x, 1) },
	"roll":         func(t tape, x value) value { return t.Roll(x, 3, 1) },
	"tril":         func(t tape, x value) value { return t.Tril(x, 0) },
	"embedding":    func(t tape, x value) value { return t.Embedding(x, cycle(t, 1000, 2048)) },
	"gather":       func(t tape, x value) value { return t.Gather(x, 1, t.Expand(cycle(t, 1000, 512), x.Dim(0), 512)) },
	"crossentropy": func(t tape, x value) value { return t.CrossEntropy(x, cycle(t, 1000, x.Dim(0))) },
	"nll":          func(t tape, x value) value { return t.NLL(x, cycle(t, 1000, x.Dim(0))) },
	"gelutanh":     tape.GELUTanh, "hardsigmoid": tape.HardSigmoid, "cosh": tape.Cosh, "square": tape.Square,
	"leaky":      func(t tape, x value) value { return t.LeakyReLU(x, 0.1) },
	"sqrt":       func(t tape, x value) value { return t.Sqrt(positive(t, x)) },
	"log1p":      func(t tape, x value) value { return t.Log1p(positive(t, x)) },
	"asin":       func(t tape, x value) value { return t.Asin(t.Clamp(x, -0.9, 0.9)) },
	"nantonum":   func(t tape, x value) value { return t.NaNToNum(x, 0, 9, -9) },
	"glu":        func(t tape, x value) value { return t.GLU(x, 1) },
	"rmsnorm":    func(t tape, x value) value { return t.RMSNorm(x, 1, nil, 1e-5) },
	"normalize":  func(t tape, x value) value { return t.Normalize(x, 1) },
	"std":        func(t tape, x value) value { return t.Std(x, 0) },
	"prod":       func(t tape, x value) value { return t.Prod(t.Affine(x, 0.01, 1), 1) },
	"cumprod":    func(t tape, x value) value { return t.CumProd(t.Affine(x, 0.01, 1), 1) },
	"columnsums": func(t tape, x value) value { return t.CumSum(x, 0) },
	"median":     func(t tape, x value) value { return first(t.Median(x, 1)) },
	"quantile":   func(t tape, x value) value { return t.Quantile(x, 0.3, 1) },
	"maskedfill": func(t tape, x value) value { return t.MaskedFill(x, t.Less(x, t.Zeros(x.DType())), 1) },
	"masked":     func(t tape, x value) value { return t.Index(x, t.Less(x, t.Zeros(x.DType()))) },
	"columns":    func(t tape, x value) value { return t.IndexSelect(x, 1, cycle(t, 1000, 512)) },
	"pairs":      func(t tape, x value) value { return t.Index(x, cycle(t, 1000, 1<<16), cycle(t, 999, 1<<16)) },
	"repeat":     func(t tape, x value) value { return t.Repeat(x, 1, 2) },
	"interleave": func(t tape, x value) value { return t.RepeatInterleave(x, 2, 1) },
	"everyother": func(t tape, x value) value { return t.Contiguous(t.Slice(x, 1, 0, x.Dim(1), 2)) },
	"halve":      func(t tape, x value) value { return t.Cast(x, tensor.BFloat16) },

	// Short axes, on which the cost of a call can outweigh the work.
	"smallmaps":     func(t tape, x value) value { return t.GroupNorm(t.Reshape(x, -1, 256, 4, 4), 32, nil, nil, 1e-5) },
	"fewclasses":    func(t tape, x value) value { return t.CrossEntropy(t.Reshape(x, -1, 4), cycle(t, 4, x.Len()/4)) },
	"middlesoftmax": func(t tape, x value) value { return t.Softmax(t.Reshape(x, -1, 256, 4), 1) },
}

var ofMatrices = map[string]func(t tape, a, b value) value{
	"add": tape.Add, "mul": tape.Mul, "maximum": tape.Maximum, "atan2": tape.Atan2, "matmul": tape.MatMul,
	"div":         func(t tape, a, b value) value { return t.Div(a, positive(t, b)) },
	"pow":         func(t tape, a, b value) value { return t.Pow(positive(t, a), b) },
	"where":       func(t tape, a, b value) value { return t.Where(t.Less(a, b), a, b) },
	"concat":      func(t tape, a, b value) value { return t.Concat(1, a, b) },
	"mse":         func(t tape, a, b value) value { return t.MSE(a, b) },
	"huber":       func(t tape, a, b value) value { return t.Huber(a, b, 1) },
	"bce":         func(t tape, a, b value) value { return t.BCEWithLogits(a, b) },
	"l1":          func(t tape, a, b value) value { return t.L1(a, b) },
	"kl":          func(t tape, a, b value) value { return t.KLDiv(a, positive(t, b)) },
	"softentropy": func(t tape, a, b value) value { return t.SoftCrossEntropy(a, b) },
	"remainder":   func(t tape, a, b value) value { return t.Remainder(a, positive(t, b)) },
	"stack":       func(t tape, a, b value) value { return t.Stack(2, a, b) },
	"indexadd":    func(t tape, a, b value) value { return t.IndexAdd(a, 0, cycle(t, 1000, b.Dim(0)), b) },
	"scatteradd": func(t tape, a, b value) value {
		return t.ScatterAdd(a, 1, t.Expand(cycle(t, 1000, b.Dim(1)), b.Shape()...), b)
	},
	"batched": func(t tape, a, b value) value { return t.MatMul(t.Reshape(a, -1, 16, 16), t.Reshape(b, -1, 16, 16)) },
	"einsum": func(t tape, a, b value) value {
		return t.Einsum("bihd,bjhd->bhij", t.Reshape(a, 16, 128, 8, 64), t.Reshape(b, 16, 128, 8, 64))
	},
	"cdist": func(t tape, a, b value) value {
		return t.CDist(t.Reshape(a, 64, 128, 128), t.Reshape(b, 64, 128, 128), 2)
	},
}

var ofImages = map[string]func(t tape, x value) value{
	"channelsoftmax": func(t tape, x value) value { return t.Softmax(x, 1) },
	"pixelentropy": func(t tape, x value) value {
		return t.CrossEntropy(x, t.Reshape(cycle(t, 64, x.Len()/64), -1, 56, 56))
	},
	"groupnorm":    func(t tape, x value) value { return t.GroupNorm(x, 8, nil, nil, 1e-5) },
	"maxpool":      func(t tape, x value) value { return t.MaxPool(x, ops.PoolConfig{Size: []int{2}}) },
	"avgpool":      func(t tape, x value) value { return t.AvgPool(x, ops.PoolConfig{Size: []int{2}}) },
	"nearest":      func(t tape, x value) value { return t.Resize(x, autograd.Nearest, 112, 112) },
	"bilinear":     func(t tape, x value) value { return t.Resize(x, autograd.Linear, 112, 112) },
	"pad":          func(t tape, x value) value { return t.Pad(x, 0, 1, 1, 1, 1) },
	"reflect":      func(t tape, x value) value { return t.PadBorder(x, autograd.Reflect, 1, 1, 1, 1) },
	"shuffle":      func(t tape, x value) value { return t.PixelShuffle(x, 2) },
	"instancenorm": func(t tape, x value) value { return t.InstanceNorm(x, nil, nil, 1e-5) },
	"overlapping": func(t tape, x value) value {
		return t.MaxPool(x, ops.PoolConfig{Size: []int{3}, Stride: []int{1}, Padding: []int{1}})
	},
	"adaptive":    func(t tape, x value) value { return t.AvgPool(x, ops.PoolConfig{Output: []int{6}}) },
	"bicubic":     func(t tape, x value) value { return t.Resize(x, autograd.Cubic, 80, 80) },
	"antialiased": func(t tape, x value) value { return t.Resize(x, autograd.LinearAntialiased, 24, 24) },
	"unfold":      func(t tape, x value) value { return t.Unfold(x, []int{3}, ops.ConvConfig{Stride: []int{2}}) },
}

// ofTwo has the operations whose operands have shapes of their own.
var ofTwo = map[string]struct {
	a, b []int
	f    func(t tape, a, b value) value
}{
	"conv":       {images, []int{64, 64, 3, 3}, convolution(ops.ConvConfig{})},
	"grouped":    {images, []int{64, 4, 3, 3}, convolution(ops.ConvConfig{Groups: 16})},
	"depthwise":  {images, []int{64, 1, 3, 3}, convolution(ops.ConvConfig{Groups: 64})},
	"multiplied": {images, []int{128, 1, 3, 3}, convolution(ops.ConvConfig{Groups: 64})},
	"dilated":    {images, []int{64, 64, 3, 3}, convolution(ops.ConvConfig{Dilation: []int{2}})},
	"conv1d":     {[]int{8, 128, 1024}, []int{128, 128, 5}, convolution(ops.ConvConfig{})},
	"conv3d":     {[]int{2, 16, 24, 24, 24}, []int{32, 16, 3, 3, 3}, convolution(ops.ConvConfig{})},
	"transposed": {images, []int{64, 32, 4, 4}, func(t tape, x, w value) value {
		return t.ConvTranspose(x, w, nil, ops.ConvConfig{Stride: []int{2}, Padding: []int{1}})
	}},
	"prelu":  {images, []int{64}, tape.PReLU},
	"scaled": {images, []int{64, 1, 1}, tape.Mul},
	"ragged": {[]int{8192, 58}, []int{58, 58}, tape.MatMul},
	"poses":  {[]int{16384, 4, 4}, []int{16384, 4, 4}, tape.MatMul},
	"matvec": {[]int{2048, 2048}, []int{2048}, tape.MatMul},
	"gridsample": {images, []int{8, 56 * 56 * 2}, func(t tape, x, grid value) value {
		return t.GridSample(x, t.Reshape(grid, 8, 56, 56, 2), autograd.Linear, 0)
	}},
}

func convolution(cfg ops.ConvConfig) func(t tape, x, w value) value {
	cfg.Padding = []int{1}
	return func(t tape, x, w value) value { return t.Conv(x, w, nil, cfg) }
}

func init() {
	sweep := map[string]workload{}
	add := func(name string, f func(t tape, in []value) value, shapes ...[]int) {
		sweep["op."+name] = formula{
			func(shape []int) (watched, fixed [][]int) { return append([][]int{shape}, shapes[1:]...), nil },
			func(t tape, _ *ops.Generator, in []value) value { return f(t, in) },
		}.workload(shapes[0], shapes[0])
	}
	for name, f := range ofMatrix {
		add(name, func(t tape, in []value) value { return f(t, in[0]) }, matrix)
	}
	for name, f := range ofMatrices {
		add(name, func(t tape, in []value) value { return f(t, in[0], in[1]) }, matrix, matrix)
	}
	for name, f := range ofImages {
		add(name, func(t tape, in []value) value { return f(t, in[0]) }, images)
	}
	for name, op := range ofTwo {
		add(name, func(t tape, in []value) value { return op.f(t, in[0], in[1]) }, op.a, op.b)
	}
	maps.Copy(workloads, sweep)
	sets["sweep"] = strings.Join(slices.Sorted(maps.Keys(sweep)), ",")
}
