package tests_test

import (
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// module is the op that applies a layer to x.
func module[M nn.Module](build func(*run) M) func(*run) array {
	return func(r *run) array { return loaded(r, func() M { return build(r) }).Forward(r.Tape, r.x()) }
}

func plain[M nn.Module](build func() M) func(*run) array {
	return module(func(*run) M { return build() })
}

// given collects the options for the settings that a case has, so that the
// layer's own defaults are under test. Each must be an Option.
func given[Option any](r *run, makers map[string]func(name string) any) (opts []Option) {
	for name, build := range makers {
		if r.has(name) {
			if opt := build(name); opt != nil {
				opts = append(opts, opt.(Option))
			}
		}
	}
	return opts
}

// layerOptions translates the arguments of PyTorch's constructors.
func layerOptions[Option any](r *run) []Option {
	when := func(value bool, opt any) func(string) any {
		return func(name string) any {
			if r.flag(name, value) != value {
				return nil
			}
			return opt
		}
	}
	return given[Option](r, map[string]func(string) any{
		"kernel_size":    func(name string) any { return nn.WithKernel(r.list(name)...) },
		"stride":         func(name string) any { return nn.WithStride(r.list(name)...) },
		"dilation":       func(name string) any { return nn.WithDilation(r.list(name)...) },
		"output_padding": func(name string) any { return nn.WithOutputPadding(r.list(name)...) },
		"groups":         func(name string) any { return nn.WithGroups(r.whole(name, 0)) },
		"padding_mode":   func(name string) any { return nn.WithBorder(r.border(name, "zeros")) },
		"padding": func(name string) any {
			if r.c.attrs[name][0] == '"' {
				return choice(r, name, "same", map[string]any{"same": nn.WithSamePadding(), "valid": nil})
			}
			return nn.WithPadding(r.list(name)...)
		},
		"normalized_shape": func(name string) any { return nn.WithShape(r.list(name)...) },
		"eps":              func(name string) any { return nn.WithEps(r.num(name, 0)) },
		"layer_norm_eps":   func(name string) any { return nn.WithEps(r.num(name, 0)) },
		"padding_idx":      func(name string) any { return nn.WithPaddingIndex(r.whole(name, 0)) },
		"dropout":          func(name string) any { return nn.WithDropout(r.num(name, 0)) },
		"num_layers":       func(name string) any { return nn.WithLayers(r.whole(name, 0)) },
		"kdim":             func(name string) any { return nn.WithKeyValueSizes(r.whole(name, 0), r.whole("vdim", 0)) },
		"activation": func(name string) any {
			return nn.WithActivation(choice(r, name, "relu", map[string]nn.Module{"relu": nn.NewReLU(), "gelu": nn.NewGELU()}))
		},
		"affine": func(name string) any {
			return map[bool]any{true: nn.WithAffine(), false: nn.WithoutAffine()}[r.flag(name, true)]
		},
		"proj_size":          func(name string) any { return nn.WithProjection(r.whole(name, 0)) },
		"bias":               when(false, nn.WithoutBias()),
		"elementwise_affine": when(false, nn.WithoutAffine()),
		"count_include_pad":  when(false, nn.WithoutCountingPadding()),
		"ceil_mode":          when(true, nn.WithCeil()),
		"bidirectional":      when(true, nn.WithBothDirections()),
		"norm_first":         when(true, nn.WithNormFirst()),
	})
}

func convLayer[M nn.Module, Option any](build func(in, out, kernel int, opts ...Option) M) func(*run) array {
	return module(func(r *run) M {
		return build(r.whole("in_channels", 0), r.whole("out_channels", 0), 0, layerOptions[Option](r)...)
	})
}

// sized is for a constructor whose one size is in the named setting.
func sized[M nn.Module, Option any](build func(int, ...Option) M, name string) func(*run) array {
	return module(func(r *run) M { return build(r.list(name)[0], layerOptions[Option](r)...) })
}

func twoSized[M nn.Module, Option any](build func(int, int, ...Option) M, first, second string) func(*run) array {
	return module(func(r *run) M { return build(r.whole(first, 0), r.whole(second, 0), layerOptions[Option](r)...) })
}

func adaptive(build func(size []int) nn.Module) func(*run) array {
	return module(func(r *run) nn.Module { return build(r.list("output_size")) })
}

// layerOps have the names of PyTorch's layers, and their arguments for settings.
var layerOps = opTable{
	"Conv1d": convLayer(nn.NewConv1d), "ConvTranspose1d": convLayer(nn.NewConvTranspose1d),
	"Conv2d": convLayer(nn.NewConv2d), "ConvTranspose2d": convLayer(nn.NewConvTranspose2d),
	"Conv3d": convLayer(nn.NewConv3d), "ConvTranspose3d": convLayer(nn.NewConvTranspose3d),
	"MaxPool1d": sized(nn.NewMaxPool1d, "kernel_size"), "AvgPool1d": sized(nn.NewAvgPool1d, "kernel_size"),
	"MaxPool2d": sized(nn.NewMaxPool2d, "kernel_size"), "AvgPool2d": sized(nn.NewAvgPool2d, "kernel_size"),
	"MaxPool3d": sized(nn.NewMaxPool3d, "kernel_size"), "AvgPool3d": sized(nn.NewAvgPool3d, "kernel_size"),
	"global_max_pool": plain(nn.NewGlobalMaxPool), "global_avg_pool": plain(nn.NewGlobalAvgPool),

	"AdaptiveMaxPool1d": adaptive(func(s []int) nn.Module { return nn.NewAdaptiveMaxPool1d(s[0]) }),
	"AdaptiveAvgPool1d": adaptive(func(s []int) nn.Module { return nn.NewAdaptiveAvgPool1d(s[0]) }),
	"AdaptiveMaxPool2d": adaptive(func(s []int) nn.Module { return nn.NewAdaptiveMaxPool2d(s[0], s[1]) }),
	"AdaptiveAvgPool2d": adaptive(func(s []int) nn.Module { return nn.NewAdaptiveAvgPool2d(s[0], s[1]) }),
	"AdaptiveMaxPool3d": adaptive(func(s []int) nn.Module { return nn.NewAdaptiveMaxPool3d(s[0], s[1], s[2]) }),
	"AdaptiveAvgPool3d": adaptive(func(s []int) nn.Module { return nn.NewAdaptiveAvgPool3d(s[0], s[1], s[2]) }),

	"Tanh": plain(nn.NewTanh), "Sigmoid": plain(nn.NewSigmoid), "SiLU": plain(nn.NewSiLU), "GELU": plain(nn.NewGELU),
	"ReLU": plain(nn.NewReLU), "Identity": plain(nn.NewIdentity), "Flatten": plain(nn.NewFlatten),

	"ReLU6":      module(func(*run) nn.Module { return nn.NewClampedReLU(6) }),
	"PReLU":      module(func(r *run) nn.Module { return nn.NewPReLU(r.whole("num_parameters", 1)) }),
	"LeakyReLU":  module(func(r *run) nn.Module { return nn.NewLeakyReLU(r.num("negative_slope", 0.01)) }),
	"Softmax":    module(func(r *run) nn.Module { return nn.NewSoftmax(r.dim()) }),
	"LogSoftmax": module(func(r *run) nn.Module { return nn.NewLogSoftmax(r.dim()) }),
	"Upsample":   module(func(r *run) nn.Module { return nn.NewUpsample(r.whole("scale_factor", 0), r.interpolation()) }),
	"Unflatten": module(func(r *run) nn.Module {
		if r.dim() != 1 {
			r.problem("Unflatten works on axis 1")
		}
		return nn.NewUnflatten(r.list("unflattened_size")...)
	}),

	"Linear":         twoSized(nn.NewLinear, "in_features", "out_features"),
	"Embedding":      twoSized(nn.NewEmbedding, "num_embeddings", "embedding_dim"),
	"GroupNorm":      twoSized(nn.NewGroupNorm, "num_groups", "num_channels"),
	"LayerNorm":      sized(nn.NewLayerNorm, "normalized_shape"),
	"RMSNorm":        sized(nn.NewRMSNorm, "normalized_shape"),
	"InstanceNorm1d": sized(nn.NewInstanceNorm, "num_features"),
	"InstanceNorm2d": sized(nn.NewInstanceNorm, "num_features"),

	"LSTM": recurrentLayer(nn.NewLSTM), "GRU": recurrentLayer(nn.NewGRU), "RNN": recurrentLayer(nn.NewRNN),

	"MultiheadAttention": attentionOp,
	"TransformerEncoderLayer": func(r *run) array {
		return transformerLayer(r, nn.NewTransformerEncoderLayer).Encode(r.Tape, r.x(), r.mask())
	},
	"TransformerDecoderLayer": func(r *run) array {
		return transformerLayer(r, nn.NewTransformerDecoderLayer).Decode(r.Tape, r.x(), r.in("memory"), nn.Mask{}, r.mask())
	},
}

func (r *run) batchFirst() {
	if !r.flag("batch_first", false) {
		r.problem("sequences are batch first")
	}
}

func (r *run) mask() nn.Mask {
	mask := nn.Mask{Padding: r.optional("key_padding_mask"), Bias: r.optional("attn_mask")}
	if mask.Bias != nil && mask.Bias.DType() == tensor.Bool {
		mask.Blocked, mask.Bias = mask.Bias, nil
	}
	return mask
}

func attentionOp(r *run) array {
	r.batchFirst()
	a := loaded(r, func() *nn.MultiheadAttention {
		return nn.NewMultiheadAttention(r.whole("embed_dim", 0), r.whole("num_heads", 0), layerOptions[nn.AttentionOption](r)...)
	})
	x, key, value := r.x(), r.optional("key"), r.optional("value")
	if key == nil {
		r.out("weights", a.Weights(r.Tape, x, x, nn.Mask{}))
		return a.Forward(r.Tape, x)
	}
	r.out("weights", a.Weights(r.Tape, x, key, r.mask()))
	return a.Attend(r.Tape, x, key, value, r.mask())
}

func transformerLayer[M any](r *run, build func(features, heads, hidden int, opts ...nn.TransformerOption) M) M {
	r.batchFirst()
	return loaded(r, func() M {
		opts := optionIf[nn.TransformerOption](layerOptions[nn.TransformerOption](r), r.c.meta["causal"] != "", nn.WithCausalMask())
		return build(r.whole("d_model", 0), r.whole("nhead", 0), r.whole("dim_feedforward", 2048), opts...)
	})
}

func recurrentLayer[M interface {
	Run(tape, array, nn.RecurrentState, array) (array, nn.RecurrentState)
}](build func(in, hidden int, opts ...nn.RecurrentOption) M) func(*run) array {
	return func(r *run) array {
		r.batchFirst()
		layer := loaded(r, func() M {
			return build(r.whole("input_size", 0), r.whole("hidden_size", 0), layerOptions[nn.RecurrentOption](r)...)
		})
		y, end := layer.Run(r.Tape, r.x(), nn.RecurrentState{H: r.optional("h"), C: r.optional("c")}, r.optional("lengths"))
		r.out("output", y)
		r.out("h", end.H)
		return r.joined(y, end.H, end.C)
	}
}
