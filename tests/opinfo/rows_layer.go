package main

import (
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

const (
	convParams      = "x weight bias stride padding dilation groups"
	transposeParams = "x weight bias stride padding output_padding groups dilation"
	maxPoolParams   = "x kernel_size stride padding dilation ceil_mode return_indices"
	avgPoolParams   = "x kernel_size stride padding ceil_mode count_include_pad"
	adaptiveParams  = "x output_size return_indices"
	resizeParams    = "x size scale_factor mode align_corners recompute_scale_factor"
)

var layerRows = []row{
	conv("conv1d conv2d conv3d", convParams, (*Tape).Conv),
	conv("conv_transpose1d conv_transpose2d conv_transpose3d", transposeParams, (*Tape).ConvTranspose),

	pool("max_pool1d", 1, maxPoolParams, (*Tape).MaxPool),
	pool("max_pool2d", 2, maxPoolParams, (*Tape).MaxPool),
	pool("max_pool3d", 3, maxPoolParams, (*Tape).MaxPool),
	pool("avg_pool1d", 1, avgPoolParams, (*Tape).AvgPool),
	pool("avg_pool2d", 2, avgPoolParams, (*Tape).AvgPool),
	pool("avg_pool3d", 3, avgPoolParams, (*Tape).AvgPool),
	pool("adaptive_max_pool1d", 1, adaptiveParams, (*Tape).MaxPool),
	pool("adaptive_max_pool2d", 2, adaptiveParams, (*Tape).MaxPool),
	pool("adaptive_max_pool3d", 3, adaptiveParams, (*Tape).MaxPool),
	pool("adaptive_avg_pool1d", 1, adaptiveParams, (*Tape).AvgPool),
	pool("adaptive_avg_pool2d", 2, adaptiveParams, (*Tape).AvgPool),
	pool("adaptive_avg_pool3d", 3, adaptiveParams, (*Tape).AvgPool),
	unpool("max_unpool1d max_unpool1d.grad", 1),
	unpool("max_unpool2d max_unpool2d.grad", 2),
	unpool("max_unpool3d max_unpool3d.grad", 3),

	resize(functional("interpolate.nearest upsample_nearest"), autograd.Nearest, autograd.NearestAligned),
	resize(functional("interpolate.nearest-exact"), autograd.NearestExact, autograd.NearestAligned),
	resize(functional("interpolate.linear interpolate.bilinear interpolate.trilinear"), autograd.Linear, autograd.LinearAligned),
	resize(functional("upsample_bilinear"), autograd.LinearAligned, autograd.LinearAligned),
	resize(functional("interpolate.bicubic"), autograd.Cubic, autograd.CubicAligned),
	{"_upsample_bilinear2d_aa", "x output_size align_corners scale_factors", func(t *Tape, a *args) any {
		require(!a.bool("align_corners", false), "no antialiasing with aligned corners")
		if a.has("scale_factors") {
			return t.ResizeBy(a.x, autograd.LinearAntialiased, list[float64](a, "scale_factors")...)
		}
		return t.Resize(a.x, autograd.LinearAntialiased, a.ints("output_size")...)
	}},
	{functional("grid_sample"), "x grid mode padding_mode align_corners", func(t *Tape, a *args) any {
		return gridSample(t, a, slices.Index([]string{"bilinear", "nearest", "bicubic"}, a.str("mode", "bilinear")),
			slices.Index([]string{"zeros", "border", "reflection"}, a.str("padding_mode", "zeros")))
	}},
	{"grid_sampler_2d grid_sampler_3d", "x grid mode padding align_corners", func(t *Tape, a *args) any {
		return gridSample(t, a, a.int("mode", 0), a.int("padding", 0))
	}},
	{functional("unfold"), "x kernel_size dilation padding stride", func(t *Tape, a *args) any {
		cfg := ops.ConvConfig{Stride: a.ints("stride"), Padding: a.ints("padding"), Dilation: a.ints("dilation")}
		return batched(t, a.x, 4, func(x *Tensor) *Tensor { return t.Unfold(x, a.ints("kernel_size"), cfg) })
	}},
	{functional("interpolate.area"), resizeParams, func(t *Tape, a *args) any {
		return t.AvgPool(a.x, ops.PoolConfig{Output: newSize(a)})
	}},
	{functional("pixel_shuffle"), "x upscale_factor", func(t *Tape, a *args) any {
		return t.PixelShuffle(a.x, a.int("upscale_factor", 0))
	}},

	{functional("batch_norm"), "x mean var weight bias training momentum eps", func(t *Tape, a *args) any {
		return t.BatchNorm(a.x, ops.BatchNormConfig{
			Training: a.bool("training", false), Momentum: a.float("momentum", 0.1), Eps: a.float("eps", 1e-5),
			RunningMean: a.tensor("mean"), RunningVar: a.tensor("var"), Weight: a.tensor("weight"), Bias: a.tensor("bias"),
		})
	}},
	{functional("instance_norm"), "x running_mean running_var weight bias use_input_stats momentum eps", func(t *Tape, a *args) any {
		require(a.bool("use_input_stats", true), "only the layer has running statistics")
		return t.InstanceNorm(a.x, a.tensor("weight"), a.tensor("bias"), a.float("eps", 1e-5))
	}},
	{functional("group_norm"), "x groups weight bias eps", func(t *Tape, a *args) any {
		return t.GroupNorm(a.x, a.int("groups", 0), a.tensor("weight"), a.tensor("bias"), a.float("eps", 1e-5))
	}},
	{functional("layer_norm"), "x shape weight bias eps", func(t *Tape, a *args) any {
		return t.LayerNorm(a.x, -len(a.ints("shape")), a.tensor("weight"), a.tensor("bias"), a.float("eps", 1e-5))
	}},
	{functional("rms_norm"), "x shape weight eps", func(t *Tape, a *args) any {
		eps := map[tensor.DType]float64{tensor.Float32: 0x1p-23, tensor.Float64: 0x1p-52}[a.x.DType()]
		return t.RMSNorm(a.x, -len(a.ints("shape")), a.tensor("weight"), a.float("eps", eps))
	}},
	{functional("normalize"), "x p dim", func(t *Tape, a *args) any {
		require(a.float("p", 2) == 2, "Normalize is Euclidean")
		return t.Normalize(a.x, a.int("dim", 1))
	}},
	{functional("cosine_similarity"), "x y dim", func(t *Tape, a *args) any {
		y, axis := a.tensor("y"), a.int("dim", 1)
		require(a.x.Rank() == y.Rank() && a.x.Dim(axis) == y.Dim(axis), "no broadcast before the norms")
		return t.Sum(t.Mul(t.Normalize(a.x, axis), t.Normalize(y, axis)), axis)
	}},
	{functional("pairwise_distance"), "x y p eps keepdim", func(t *Tape, a *args) any {
		a.values["ord"], a.values["dim"] = a.values["p"], -1
		return norm(t, a, t.Shift(t.Sub(a.pair(t)), a.float("eps", 1e-6)))
	}},

	{functional("local_response_norm"), "x size alpha beta k", func(t *Tape, a *args) any {
		n := a.int("size", 0)
		energy := t.Mean(t.Windows(t.Pad(t.Transpose(t.Square(a.x), 1, -1), 0, n/2, (n-1)/2), -1, n, 1), -1)
		return t.Mul(a.x, t.PowScalar(t.Affine(t.Transpose(energy, 1, -1), a.float("alpha", 1e-4), a.float("k", 1)), -a.float("beta", 0.75)))
	}},
	{functional("embedding_bag"), "x indices mode", func(t *Tape, a *args) any {
		f := map[string]reducer{"sum": (*Tape).Sum, "mean": (*Tape).Mean, "max": (*Tape).Max}[a.str("mode", "mean")]
		return f(t, t.Embedding(a.x, a.tensor("indices")), 1)
	}},
	{functional("glu"), "x dim", func(t *Tape, a *args) any { return t.GLU(a.x, a.int("dim", -1)) }},
	{functional("embedding"), "x indices", func(t *Tape, a *args) any { return t.Embedding(a.x, a.tensor("indices")) }},
	{functional("scaled_dot_product_attention"), "x k v attn_mask dropout_p is_causal scale", func(t *Tape, a *args) any {
		require(a.float("dropout_p", 0) == 0, "dropout is random")
		cfg := autograd.AttentionConfig{Bias: a.tensor("attn_mask"), Causal: a.bool("is_causal", false), Scale: a.float("scale", 0)}
		if cfg.Bias != nil && cfg.Bias.DType() == tensor.Bool {
			cfg.Bias, cfg.Blocked = nil, t.Not(cfg.Bias)
		}
		return t.Attention(a.x, a.tensor("k"), a.tensor("v"), cfg)
	}},
}

// batched calls f on x, adding and removing a batch axis if x is short of rank.
func batched(t *Tape, x *Tensor, rank int, f func(x *Tensor) *Tensor) *Tensor {
	if x.Rank() == rank {
		return f(x)
	}
	return t.Squeeze(f(t.Unsqueeze(x, 0)), 0)
}

func conv(names, params string, f func(t *Tape, x, weight, bias *Tensor, cfg ops.ConvConfig) *Tensor) row {
	return row{functional(names), params, func(t *Tape, a *args) any {
		require(a.values["padding"] != "same", `only the layers have padding="same"`)
		cfg := ops.ConvConfig{
			Stride: a.ints("stride"), Dilation: a.ints("dilation"),
			OutputPadding: a.ints("output_padding"), Groups: a.int("groups", 1),
		}
		if a.values["padding"] != "valid" {
			cfg.Padding = a.ints("padding")
		}
		weight := a.tensor("weight")
		return batched(t, a.x, weight.Rank(), func(x *Tensor) *Tensor { return f(t, x, weight, a.tensor("bias"), cfg) })
	}}
}

func pool(name string, spatial int, params string, f func(t *Tape, x *Tensor, cfg ops.PoolConfig) *Tensor) row {
	return row{functional(name), params, func(t *Tape, a *args) any {
		sizes, _ := a.values["output_size"].([]any)
		for i, size := range sizes {
			if size == nil {
				sizes[i] = a.x.Dim(i - spatial)
			}
		}
		cfg := ops.PoolConfig{
			Size: a.ints("kernel_size"), Stride: a.ints("stride"), Padding: a.ints("padding"), Dilation: a.ints("dilation"),
			Ceil: a.bool("ceil_mode", false), ExcludePadding: !a.bool("count_include_pad", true), Output: a.ints("output_size"),
		}
		if a.bool("return_indices", false) {
			var indices *Tensor
			y := batched(t, a.x, spatial+2, func(x *Tensor) (y *Tensor) {
				y, indices = t.MaxPoolIndices(x, cfg)
				return y
			})
			return []*Tensor{y, t.Reshape(indices, y.Shape()...)}
		}
		return batched(t, a.x, spatial+2, func(x *Tensor) *Tensor { return f(t, x, cfg) })
	}}
}

func unpool(names string, spatial int) row {
	return row{functional(names), "x indices kernel_size stride padding output_size", func(t *Tape, a *args) any {
		size := a.ints("output_size")
		require(len(size) >= spatial, "MaxUnpool needs the size")
		a.gradientDiffers(repeats(a.tensor("indices"), spatial), "values for one place share its gradient")
		return batched(t, a.x, spatial+2, func(x *Tensor) *Tensor {
			return t.MaxUnpool(x, t.Reshape(a.tensor("indices"), x.Shape()...), size[len(size)-spatial:]...)
		})
	}}
}

func resize(names string, plain, aligned autograd.Interpolation) row {
	return row{names, resizeParams, func(t *Tape, a *args) any {
		how := plain
		if a.bool("align_corners", false) {
			how = aligned
		}
		if a.has("size") || a.bool("recompute_scale_factor", false) {
			return t.Resize(a.x, how, newSize(a)...)
		}
		return t.ResizeBy(a.x, how, a.float("scale_factor", 1))
	}}
}

// newSize returns the spatial size that "size" or "scale_factor" asks for.
func newSize(a *args) []int {
	if a.has("size") {
		return a.ints("size")
	}
	size := a.x.Shape()[2:]
	for i, n := range size {
		size[i] = int(float64(n) * a.float("scale_factor", 1))
	}
	return size
}

// gridSample takes the mode and the padding by PyTorch's numbers.
func gridSample(t *Tape, a *args, mode, padding int) *Tensor {
	modes := []autograd.Interpolation{autograd.Linear, autograd.Nearest, autograd.Cubic}
	if a.bool("align_corners", false) {
		modes = []autograd.Interpolation{autograd.LinearAligned, autograd.NearestAligned, autograd.CubicAligned}
	}
	return t.GridSample(a.x, a.tensor("grid"), modes[mode], []autograd.Border{0, autograd.Replicate, autograd.Reflect}[padding])
}
