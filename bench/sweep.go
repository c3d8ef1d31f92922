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
}

var ofMatrices = map[string]func(t tape, a, b value) value{
	"add": tape.Add, "mul": tape.Mul, "maximum": tape.Maximum, "atan2": tape.Atan2, "matmul": tape.MatMul,
	"div":    func(t tape, a, b value) value { return t.Div(a, positive(t, b)) },
	"pow":    func(t tape, a, b value) value { return t.Pow(positive(t, a), b) },
	"where":  func(t tape, a, b value) value { return t.Where(t.Less(a, b), a, b) },
	"concat": func(t tape, a, b value) value { return t.Concat(1, a, b) },
	"mse":    func(t tape, a, b value) value { return t.MSE(a, b) },
	"huber":  func(t tape, a, b value) value { return t.Huber(a, b, 1) },
	"bce":    func(t tape, a, b value) value { return t.BCEWithLogits(a, b) },
}

var ofImages = map[string]func(t tape, x value) value{
	"channelsoftmax": func(t tape, x value) value { return t.Softmax(x, 1) },
	"pixelentropy": func(t tape, x value) value {
		return t.CrossEntropy(x, t.Reshape(cycle(t, 64, x.Len()/64), -1, 56, 56))
	},
	"groupnorm": func(t tape, x value) value { return t.GroupNorm(x, 8, nil, nil, 1e-5) },
	"maxpool":   func(t tape, x value) value { return t.MaxPool(x, ops.PoolConfig{Size: []int{2}}) },
	"avgpool":   func(t tape, x value) value { return t.AvgPool(x, ops.PoolConfig{Size: []int{2}}) },
	"nearest":   func(t tape, x value) value { return t.Resize(x, autograd.Nearest, 112, 112) },
	"bilinear":  func(t tape, x value) value { return t.Resize(x, autograd.Linear, 112, 112) },
	"pad":       func(t tape, x value) value { return t.Pad(x, 0, 1, 1, 1, 1) },
	"reflect":   func(t tape, x value) value { return t.PadBorder(x, autograd.Reflect, 1, 1, 1, 1) },
	"shuffle":   func(t tape, x value) value { return t.PixelShuffle(x, 2) },
}

// convGroups names convolutions of 3×3 by their number of groups.
var convGroups = map[string]int{"conv": 1, "grouped": 16, "depthwise": 64}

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
	for name, groups := range convGroups {
		cfg := ops.ConvConfig{Padding: []int{1}, Groups: groups}
		add(name, func(t tape, in []value) value { return t.Conv(in[0], in[1], nil, cfg) }, images, []int{64, 64 / groups, 3, 3})
	}
	maps.Copy(workloads, sweep)
	sets["sweep"] = strings.Join(slices.Sorted(maps.Keys(sweep)), ",")
}
