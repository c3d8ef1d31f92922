package tests_test

import (
	"fmt"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
)

// composedOps are the operations of testdata/composed_cases.py.
var composedOps = opTable{
	"erf": unary(tape.Erf), "expm1": unary(tape.Expm1), "trunc": unary(tape.Trunc), "tan": unary(tape.Tan),
	"asin": unary(tape.Asin), "acos": unary(tape.Acos), "atan": unary(tape.Atan), "atan2": binary(tape.Atan2),
	"sinh": unary(tape.Sinh), "cosh": unary(tape.Cosh), "asinh": unary(tape.Asinh), "acosh": unary(tape.Acosh), "atanh": unary(tape.Atanh),
	"fmod": binary(tape.Fmod), "remainder": binary(tape.Remainder), "floor_divide": binary(tape.FloorDiv), "trunc_divide": binary(tape.TruncDiv),
	"nan_to_num": func(r *run) array { return r.NaNToNum(r.x(), r.num("nan", 0), r.num("posinf", 0), r.num("neginf", 0)) },

	"index": func(r *run) array { return r.Index(r.x(), r.indices()...) },
	"index_put": func(r *run) array {
		if r.flag("accumulate", false) {
			return r.IndexPutAdd(r.x(), r.in("values"), r.indices()...)
		}
		return r.IndexPut(r.x(), r.in("values"), r.indices()...)
	},
	"index_add": func(r *run) array { return r.IndexAdd(r.x(), r.dim(), r.in("index"), r.in("src")) },
	"diagonal": func(r *run) array {
		return r.Diagonal(r.x(), r.whole("offset", 0), r.whole("dim1", 0), r.whole("dim2", 1))
	},
	"diag_embed": withInt(tape.DiagEmbed, "offset"),

	"nonzero": unary(tape.NonZero), "unique": distinct(tape.Unique), "unique_consecutive": distinct(tape.UniqueConsecutive),
	"bincount": func(r *run) array { return r.BinCount(r.x(), r.optional("weights"), r.whole("minlength", 0)) },
	"searchsorted": func(r *run) array {
		if r.flag("right", false) {
			return r.SearchSortedRight(r.x(), r.in("other"))
		}
		return r.SearchSorted(r.x(), r.in("other"))
	},

	"cumprod":     withInt(tape.CumProd, "dim"),
	"median":      func(r *run) array { return r.ranked(r.Median(r.x(), r.dim())) },
	"quantile":    func(r *run) array { return r.Quantile(r.x(), r.num("q", 0), r.dim()) },
	"vector_norm": func(r *run) array { return r.PNorm(r.x(), r.num("ord", 2), r.list("dim")...) },
	"cdist":       func(r *run) array { return r.CDist(r.x(), r.in("other"), r.num("p", 2)) },

	"resize": func(r *run) array { return r.Resize(r.x(), r.resampling("nearest"), r.list("size")...) },
	"resize_by": func(r *run) array {
		return r.ResizeBy(r.x(), r.resampling("nearest"), setting[[]float64](r, "scale_factor", nil)...)
	},
	"grid_sample": func(r *run) array {
		border := choice(r, "padding_mode", "zeros", map[string]autograd.Border{"zeros": 0, "border": autograd.Replicate, "reflection": autograd.Reflect})
		return r.GridSample(r.x(), r.in("grid"), r.resampling("bilinear"), border)
	},
	"affine_grid": func(r *run) array { return r.AffineGrid(r.x(), r.resampling("bilinear"), r.list("size")[2:]...) },
	"unfold":      func(r *run) array { return r.Unfold(r.x(), r.list("kernel_size"), r.patches()) },
	"fold":        func(r *run) array { return r.Fold(r.x(), r.list("output_size"), r.list("kernel_size"), r.patches()) },
	"windows":     func(r *run) array { return r.Windows(r.x(), r.dim(), r.whole("size", 0), r.whole("step", 0)) },

	"ctc_loss": func(r *run) array {
		opts := []autograd.CTCOption{r.reduction(), autograd.WithBlank(r.whole("blank", 0))}
		opts = optionIf(opts, r.flag("zero_infinity", false), autograd.WithZeroInfinity())
		return r.CTC(r.LogSoftmax(r.x(), 2), r.in("target"), r.in("lengths"), r.in("target_lengths"), opts...)
	},
	"margin_ranking_loss":   withMargin(tape.MarginRanking, "other", "target"),
	"cosine_embedding_loss": withMargin(tape.CosineEmbedding, "other", "target"),
	"triplet_margin_loss":   withMargin(tape.TripletMargin, "positive", "negative"),
	"multi_margin_loss":     func(r *run) array { return r.MultiMargin(r.x(), r.in("target"), r.num("margin", 1)) },

	"nms": func(r *run) array { return r.NMS(r.x(), r.in("scores"), r.num("iou_threshold", 0)) },
	"roi_align": func(r *run) array {
		return r.RoIAlign(r.x(), r.in("boxes"), autograd.RoIAlignConfig{
			Size: r.list("output_size"), Scale: r.num("spatial_scale", 0), Samples: r.whole("sampling_ratio", 0), Aligned: r.flag("aligned", false),
		})
	},
}

// indices returns the inputs i0, i1 and i2, up to the last that is there.
func (r *run) indices() (list []array) {
	for i := range 3 {
		if index := r.optional(fmt.Sprint("i", i)); index != nil {
			list = append(append(list, make([]array, i-len(list))...), index)
		}
	}
	return list
}

func distinct(f func(tape, array, int) (values, inverse, counts array)) func(*run) array {
	return func(r *run) array {
		values, inverse, counts := f(r.Tape, r.x(), r.dim())
		r.out("inverse", inverse)
		r.out("counts", counts)
		return values
	}
}

func (r *run) resampling(otherwise string) autograd.Interpolation {
	type modes = map[string]autograd.Interpolation
	switch {
	case r.flag("antialias", false):
		return choice(r, "mode", otherwise, modes{"bilinear": autograd.LinearAntialiased, "bicubic": autograd.CubicAntialiased})
	case r.flag("align_corners", false):
		return choice(r, "mode", otherwise, modes{"nearest": autograd.NearestAligned, "bilinear": autograd.LinearAligned, "bicubic": autograd.CubicAligned})
	}
	return choice(r, "mode", otherwise, modes{"nearest": autograd.Nearest, "nearest-exact": autograd.NearestExact, "bilinear": autograd.Linear, "bicubic": autograd.Cubic})
}

func (r *run) patches() ops.ConvConfig {
	return ops.ConvConfig{Stride: r.list("stride"), Padding: r.list("padding"), Dilation: r.list("dilation")}
}

func withMargin(f func(tape, array, array, array, float64, ...autograd.LossOption) array, second, third string) func(*run) array {
	return func(r *run) array {
		return f(r.Tape, r.x(), r.in(second), r.in(third), r.num("margin", 0), r.reduction())
	}
}
