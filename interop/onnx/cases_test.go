package onnx

import (
	"math"
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

type (
	tape = *autograd.Tape
	ten  = *tensor.Tensor
)

// noise returns the same normal numbers for the same shape.
func noise(shape ...int) ten {
	x := tensor.Zeros(tensor.Float32, shape...)
	rng, values := rand.New(rand.NewPCG(uint64(x.Len()), 1)), make([]float32, x.Len())
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	return tensor.FromSlice(values, shape...)
}

// trained gives a model's BatchNorm layers values other than their neutral ones.
func trained[M any](model M) M {
	nn.Init(model, 1)
	rng := rand.New(rand.NewPCG(1, 2))
	for _, bn := range nn.Find[*nn.BatchNorm](model) {
		for _, p := range []*autograd.Param{bn.Weight, bn.RunningVar} {
			nn.Uniform(p, rng, 0.5, 1.5)
		}
		for _, p := range []*autograd.Param{bn.Bias, bn.RunningMean} {
			nn.Uniform(p, rng, -0.2, 0.2)
		}
	}
	return model
}

// cases cover every mapping, on an input [batch, 4, 7, 6].
var cases = map[string]func(t tape, x ten) []ten{
	"unary": func(t tape, x ten) []ten {
		p := t.Shift(t.Abs(x), 0.1)
		return []ten{
			x, t.Sign(x), t.Floor(x), t.Exp(x), t.Sin(x), t.Cos(x), t.Tanh(x), t.Sigmoid(x), t.Softplus(t.Scale(x, 60)), t.SiLU(x), t.GELU(x),
			t.GELUTanh(x), t.Log(p), t.Sqrt(p), t.Rsqrt(p), t.Log1p(p), t.Log1p(t.Scale(x, 1e-7)), t.Neg(x), t.Square(x), t.PowScalar(p, -1.5),
			t.Affine(x, 2, 3), t.Clamp(x, -1, 0.5), t.Clamp(x, math.Inf(-1), 0.5), t.Clamp(x, 0.5, math.Inf(1)), t.ReLU(x),
			t.LeakyReLU(x, 0.2), t.Rectify(x, ops.ClampedReLU(0.7)), t.Detach(x), t.Contiguous(t.Transpose(x, 1, 2)),
		}
	},
	"binary": func(t tape, x ten) []ten {
		y := t.Input(noise(7, 1))
		less, big := t.Less(x, y), t.GreaterEqual(t.Floor(x), t.Ones(tensor.Int64))
		return []ten{
			t.Add(x, y), t.Sub(x, y), t.Mul(x, y), t.Div(x, y), t.Pow(t.Abs(x), t.Abs(y)), t.Maximum(x, y), t.Minimum(x, y), t.MulAdd(x, y, x),
			less, big, t.And(less, big), t.Or(less, big), t.Not(less), t.NotEqual(less, big), t.Where(less, x, y), t.Where(less, big, less),
			t.MaskedFill(x, less, -3), t.IsNaN(t.Sqrt(x)), t.IsFinite(t.Log(x)),
		}
	},
	"functions": func(t tape, x ten) []ten {
		u, y, n := t.Scale(t.Sin(x), 0.9), t.Input(noise(7, 1)), t.Cast(t.Scale(x, 9), tensor.Int64)
		m := t.Flip(n, 1)
		return []ten{
			t.Erf(x), t.Expm1(x), t.Expm1(t.Scale(x, 1e-7)), t.Tan(u), t.Asin(u), t.Acos(u), t.Atan(x), t.Sinh(x), t.Cosh(x), t.Asinh(x),
			t.Acosh(t.Shift(u, 2)), t.Atanh(u), t.Atan2(x, y), t.Atan2(n, m), t.Trunc(x), t.NaNToNum(t.Log(n), 1, 2, 3),
			t.Fmod(x, y), t.Remainder(x, y), t.FloorDiv(x, y), t.TruncDiv(x, y), t.Fmod(n, m), t.Remainder(n, m), t.FloorDiv(n, m), t.TruncDiv(n, m),
		}
	},
	"resampling": func(t tape, x ten) []ten {
		grid := t.Slice(t.Permute(x, 0, 2, 3, 1), 3, 0, 2, 1)
		return []ten{
			t.Resize(x, autograd.Cubic, 9, 4), t.ResizeBy(x, autograd.LinearAntialiased, 0.6), t.GridSample(x, grid, autograd.Linear, 0),
			t.GridSample(x, grid, autograd.LinearAligned, autograd.Reflect), t.Unfold(x, []int{3}, ops.ConvConfig{Padding: []int{1}}), t.Windows(x, 2, 3, 2),
			t.Diagonal(x, 1, 2, 3), t.DiagEmbed(x, -1), t.CumProd(x, 1), t.Quantile(x, 0.3, 2), t.Index(x, nil, t.ArgMax(t.Input(noise(2, 4)), 1)),
		}
	},
	"composed": func(t tape, x ten) []ten {
		median, place := t.Median(x, 2)
		sorted, _ := t.Sort(x, 3)
		rows, size := t.ArgMax(t.Input(noise(5, 4)), 1), []int{2}
		return []ten{
			median, place, t.SearchSorted(sorted, t.Sin(x)), t.IndexPut(x, t.Input(noise(5, 7, 6)), nil, rows), t.IndexPutAdd(x, t.Input(noise(6)), nil, rows),
			t.Fold(t.Unfold(x, size, ops.ConvConfig{}), []int{7, 6}, size, ops.ConvConfig{}), t.CDist(x, t.Sin(x), 2), t.PNorm(x, 3, 1),
			t.AffineGrid(t.Reshape(t.Mean(x, 1, 2), -1, 2, 3), autograd.Linear, 3, 2), t.TripletMargin(x, t.Sin(x), t.Cos(x), 1),
			t.RoIAlign(x, t.Input(tensor.FromSlice([]float32{0, 0.5, 1, 4, 5.5}, 1, 5)), autograd.RoIAlignConfig{Size: size, Samples: 2}),
		}
	},
	"types": func(t tape, x ten) []ten {
		n, b := t.Cast(t.Scale(x, 3), tensor.Int64), t.Less(x, t.Zeros(tensor.Float64))
		u := t.Cast(t.Abs(n), tensor.Uint8)
		return []ten{
			n, u, t.Add(n, x), t.Div(n, t.Full(tensor.Int64, 2)), t.Mul(b, x), t.Sum(b, 1), t.Max(b, 1), t.Add(u, u), t.Scale(u, 1.0/255), t.Floor(n),
			t.Neg(n), t.Exp(n), t.Square(n), t.Clamp(n, -1, 2), t.Cast(t.Cast(x, tensor.Float16), tensor.Float64), t.Add(t.Cast(x, tensor.Float64), x),
			t.ArgMax(u, 1), t.ArgMax(n, 1), t.ArgMax(b, 1), t.Pad(b, 1, 1, 1),
		}
	},
	"large": func(t tape, x ten) []ten {
		n := t.Cast(t.Scale(x, 1<<32), tensor.Int64)
		m := t.Flip(n, 1)
		return []ten{t.Clamp(n, -1, 2), t.Maximum(n, m), t.Minimum(n, m), t.Max(n, 1), t.Min(n, 2, 3), t.Max(n), t.Sign(n), t.Abs(n), t.Less(n, m), t.ArgMax(n, 1), t.Sum(n, 1)}
	},
	// The variance is far below the square of the mean, or is 0.
	"flat": func(t tape, x ten) (ys []ten) {
		for _, y := range []ten{t.Shift(t.Floor(x), 4096), t.Affine(x, 0, 254.9)} {
			norms := []ten{t.LayerNorm(y, 1, nil, nil, 1e-5), t.GroupNorm(y, 2, nil, nil, 1e-5), t.InstanceNorm(y, nil, nil, 1e-5)}
			for _, z := range append(norms, t.BatchNorm(y, ops.BatchNormConfig{Eps: 1e-5})) {
				ys = append(ys, t.Round(t.Mean(t.Square(z))))
			}
		}
		return ys
	},
	"views": func(t tape, x ten) []ten {
		n := x.Dim(0)
		return []ten{
			t.Flatten(x, 1), t.Reshape(x, n*4, 7, 6), t.Reshape(x, -1), t.Permute(x, 2, -1, 0, 1), t.Transpose(x, -1, 0), t.Transpose(x, 1, 1),
			t.Squeeze(t.Unsqueeze(t.Unsqueeze(x, -1), 0), 0), t.Expand(t.Input(noise(1, 3)), 2*n+1, -1), t.Slice(x, -1, -5, math.MaxInt, 2),
			t.Slice(x, 0, n-1, n, 1), t.Select(x, 2, -2), t.Select(x, 0, n-1), t.Concat(0, x, x), t.Stack(-1, x, t.Neg(x)), t.Chunk(x, 2, 1)[1],
			t.Pad(x, 2, 1, -2, 0, 3), t.Flip(x, 1, 3), t.Roll(x, 3, 2), t.Repeat(x, 2, 1, 2, 1), t.Repeat(t.Sum(x, 0), x.Dim(0), 1, 1, 1),
			t.RepeatInterleave(x, 2, 1), t.Tril(x, 1),
			t.Reshape(t.Expand(t.Reshape(t.Sum(x, 1, 2, 3), n, 1), n, n), n, 1, n), t.Scale(x, float64(n)+0.5),
		}
	},
	"made": func(t tape, x ten) []ten {
		n := x.Dim(0)
		return []ten{
			t.Full(tensor.Float32, 2, n, 3), t.Arange(tensor.Int64, 0, float64(n), 1), t.Arange(tensor.Float32, 1, -2, -0.3),
			t.Linspace(tensor.Float32, -1, 2, 7), t.Eye(tensor.Float32, n), t.Linspace(tensor.Float32, 1, 2, n), t.Roll(x, 1, 0),
		}
	},
	"reductions": func(t tape, x ten) []ten {
		top, topAt := t.TopK(x, 2, -1)
		bottom, bottomAt := t.BottomK(x, 3, 2)
		return []ten{
			t.Sum(t.Abs(x)), t.Sum(x, 0, -1), t.Mean(x, 0), t.Max(x, 1, 2), t.Min(x, -2), t.ArgMax(x, 1), t.ArgMin(x, -1), top, topAt, bottom, bottomAt,
			t.Softmax(x, 1), t.LogSoftmax(x, -1), t.ScatterAdd(x, 3, topAt, x), t.Gather(x, 2, t.Slice(topAt, 1, 0, 2, 1)),
			t.Embedding(t.Input(noise(6, 5)), topAt), t.OneHot(topAt, 6, tensor.Float32), t.MSE(x, t.Tanh(x)),
		}
	},
	"products": func(t tape, x ten) []ten {
		w, b, v := t.Input(noise(3, 6)), t.Input(noise(3)), t.Input(noise(6))
		rows := t.Reshape(x, -1, 6)
		return []ten{
			t.Linear(x, w, b), t.Linear(x, w, nil), t.Linear(rows, w, b), t.Linear(rows, w, nil), t.Linear(t.Select(rows, 0, 0), w, b),
			t.MatMul(x, t.Transpose(x, 2, 3)), t.MatMul(x, v),
		}
	},
	"convolutions": func(t tape, x ten) []ten {
		w := func(shape ...int) ten { return t.Input(noise(shape...)) }
		return []ten{
			t.Conv(x, w(6, 2, 3, 2), w(6), ops.ConvConfig{Groups: 2, Stride: []int{2, 1}, Padding: []int{1, 2}, Dilation: []int{1, 2}, Activation: ops.ReLU()}),
			t.Conv(t.Flatten(x, 2), w(2, 4, 3), nil, ops.ConvConfig{}),
			t.Conv(t.Unsqueeze(x, 1), w(2, 1, 2, 3, 3), nil, ops.ConvConfig{Padding: []int{1}}),
			t.ConvTranspose(x, w(4, 3, 3, 3), w(6), ops.ConvConfig{Groups: 2, Stride: []int{2}, Padding: []int{1}, OutputPadding: []int{1, 0}}),
		}
	},
	"pools": func(t tape, x ten) (ys []ten) {
		one := func(v int) []int { return []int{v} }
		for _, cfg := range []ops.PoolConfig{
			{Size: one(2)}, {Size: one(2), Ceil: true}, {Size: []int{3, 2}, Stride: one(2), Padding: one(1)},
			{Size: one(3), Stride: one(2), Padding: one(1), Ceil: true}, {Size: one(2), Stride: one(4), Padding: one(1), Ceil: true},
			{Output: one(1)}, {Output: []int{7, 3}}, {Output: []int{3, 2}}, {Output: []int{9, 4}},
		} {
			ys = append(ys, t.MaxPool(x, cfg), t.AvgPool(x, cfg))
			cfg.ExcludePadding = true
			ys = append(ys, t.AvgPool(x, cfg))
		}
		return append(ys, t.MaxPool(x, ops.PoolConfig{Size: one(2), Stride: one(3), Dilation: one(4), Ceil: true}), t.MaxPool(t.Flatten(x, 2), ops.PoolConfig{Size: one(5)}))
	},
	"norms": func(t tape, x ten) (ys []ten) {
		for _, shape := range [][]int{{4}, {4, 7, 6}} {
			v := t.Input(noise(shape...))
			full := ops.BatchNormConfig{
				Weight: v, Bias: t.Cos(v), RunningMean: t.Sin(v), RunningVar: t.Exp(v), Eps: 0.01,
				Residual: x, Activation: ops.LeakyReLU(0.1), PerActivation: len(shape) > 1,
			}
			bare := full
			bare.Weight, bare.Bias, bare.Residual = nil, nil, nil
			batch := full
			batch.RunningMean, batch.RunningVar = nil, nil
			twice := t.Concat(0, x, t.Cos(x))
			batch.Residual = twice
			ys = append(ys, t.BatchNorm(x, full), t.BatchNorm(x, bare), t.BatchNorm(twice, batch))
		}
		return ys
	},
	"statistics": func(t tape, x ten) []ten {
		w, b := t.Input(noise(4)), t.Cos(t.Input(noise(4)))
		sorted, order := t.Sort(x, 2)
		return []ten{
			t.LayerNorm(x, -2, t.Input(noise(7, 6)), nil, 1e-3), t.LayerNorm(x, 0, nil, nil, 1e-5), t.RMSNorm(x, -1, t.Input(noise(6)), 1e-5),
			t.GroupNorm(x, 2, w, b, 1e-5), t.InstanceNorm(x, w, b, 1e-5), t.Var(x, 1, 3), t.Std(x, 2), t.Norm(x, -1), t.Normalize(x, 1),
			t.CumSum(x, -1), t.CumSum(t.Less(x, t.Sin(x)), 0), sorted, order,
		}
	},
	"derived": func(t tape, x ten) []ten {
		p := t.Softmax(x, 1)
		return []ten{
			t.Resize(x, autograd.Nearest, 10, 4), t.Resize(x, autograd.Linear, 14, 5), t.Resize(x, autograd.LinearAligned, 3, 9),
			t.Attention(x, t.Cos(x), t.Sin(x), autograd.AttentionConfig{Causal: true}),
			t.Attention(x, x, x, autograd.AttentionConfig{Blocked: t.Less(t.Input(noise(7, 1)), t.Zeros(tensor.Float32))}),
			t.Ceil(x), t.Round(x), t.ELU(x, 0.5), t.GLU(x, 1), t.HardSigmoid(x), t.HardSwish(x), t.LogSigmoid(x), t.Mish(x), t.LogSumExp(x, 1),
			t.PReLU(x, t.Input(noise(4))), t.PadBorder(x, autograd.Reflect, 2, 1), t.PixelShuffle(x, 2), t.BiasedVar(x, 0, 2), t.Var(x, 0, 2), t.Scale(x, float64(x.Dim(0)-1)), t.BCE(p, t.Sigmoid(x)),
			t.NLL(x, t.ArgMin(x, 1)), t.SoftCrossEntropy(x, p), t.AttentionWeights(x, p, autograd.AttentionConfig{}),
			t.BCEWithLogits(t.Scale(t.Shift(t.Abs(x), 1), math.Inf(1)), t.Affine(x, 0, 1)), // an infinite cost with no weight
			t.L1(x, p), t.Huber(x, p, 0.5), t.BCEWithLogits(x, p), t.KLDiv(t.LogSoftmax(t.Neg(x), 1), p),
		}
	},
	"recurrent": func(t tape, x ten) (ys []ten) {
		n := x.Dim(0)
		lengths := t.Remainder(t.Arange(tensor.Int64, 0, float64(n), 1), t.Full(tensor.Int64, 5))
		for cell, gates := range []int{ops.RNNCell: 1, ops.GRUCell: 3, ops.LSTMCell: 4} {
			if gates == 0 {
				continue
			}
			steps, weight := t.Slice(t.Flatten(x, 2), 2, 0, 2*gates*3, 1), t.Input(noise(2, gates*3, 3))
			start := t.Transpose(t.Slice(t.Slice(t.Select(x, 1, 0), 1, 0, 2, 1), 2, 0, 3, 1), 0, 1)
			full := ops.RecurrentConfig{Cell: ops.Cell(cell), Bias: t.Input(noise(2, gates*3)), H: start, Lengths: lengths}
			if full.Cell == ops.LSTMCell {
				full.C = t.Cos(start)
			}
			y, h, c := t.Recurrent(steps, weight, full)
			_, last, _ := t.Recurrent(steps, weight, ops.RecurrentConfig{Cell: full.Cell})
			if ys = append(ys, h, y, last); c != nil {
				ys = append(ys, c)
			}
		}
		return ys
	},
	"others": func(t tape, x ten) []ten {
		rows, sign := t.Reshape(x, -1, 6), t.Sign(t.Sum(t.Reshape(x, -1, 6), 1))
		at := t.ArgMax(t.Input(noise(2, 4)), 1)
		pooled, places := t.MaxPoolIndices(x, ops.PoolConfig{Size: []int{2}})
		sorted, _ := t.Sort(x, 3)
		_, top := t.TopK(x, 2, 3)
		return []ten{
			t.Einsum("nchw,ndhw->ncd", x, t.Sin(x)), t.IndexAdd(x, 1, at, t.Slice(x, 1, 0, 2, 1)), t.Scatter(x, 3, top, t.Slice(x, 3, 0, 2, 1)),
			t.Prod(x, 1), t.Triu(x, 1), pooled, places, t.MaxUnpool(pooled, places, 7, 6), t.SearchSortedRight(sorted, x),
			t.MarginRanking(x, t.Sin(x), t.Sign(x), 0.5), t.MultiMargin(rows, t.ArgMin(rows, 1), 1), t.CosineEmbedding(rows, t.Sin(rows), sign, 0.1),
			t.SparseEmbedding(t.Input(noise(6, 5)), top), t.Recompute(func(xs ...ten) ten { return t.Tanh(xs[0]) }, x),
			t.PadBorder(x, autograd.Circular, 1, 6, 0, 2),
		}
	},
	"custom": func(t tape, x ten) []ten {
		t.CrossEntropy(x, t.ArgMax(x, 1)) // has no mapping, but nothing needs it
		return []ten{t.Custom(autograd.Op{
			Name:     "Cube",
			Forward:  func(t tape, in []ten) (ten, []ten) { return t.Mul(t.Square(in[0]), in[0]), nil },
			Pullback: func(tape, ten, []ten) []ten { return nil },
		}, x)}
	},
	// An engine draws its own numbers, so only what must hold of them is compared.
	"random": func(t tape, x ten) []ten {
		g, n := ops.NewGenerator(1), 100_000*x.Dim(0)
		near := func(y ten, mean float64) ten {
			return t.Less(t.Abs(t.Shift(t.Mean(y), -mean)), t.Full(tensor.Float32, 0.1))
		}
		dropped := t.Dropout(g, t.Ones(tensor.Float32, n), 0.75)
		return []ten{
			near(t.Uniform(g, tensor.Float32, 2, 6, n), 4), near(t.Square(t.Shift(t.Normal(g, tensor.Float32, 3, 1.5, n), -3)), 2.25),
			near(t.Cast(t.RandInt(g, 2, 5, n), tensor.Float32), 3), t.Max(dropped), near(dropped, 1), t.Dropout(g, x, 1),
		}
	},
}
