package main

import (
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

var lossRows = []row{
	loss("mse_loss", (*Tape).MSE),
	loss("l1_loss", (*Tape).L1),
	loss("binary_cross_entropy", (*Tape).BCE),
	{functional("huber_loss"), "x target reduction delta", func(t *Tape, a *args) any {
		return t.Huber(a.x, a.tensor("target"), a.float("delta", 1), lossOptions[autograd.LossOption](a)...)
	}},
	{functional("smooth_l1_loss"), "x target reduction beta", func(t *Tape, a *args) any {
		beta, opts := a.float("beta", 1), lossOptions[autograd.LossOption](a)
		if beta == 0 {
			return t.L1(a.x, a.tensor("target"), opts...)
		}
		return scaled(t, t.Huber(a.x, a.tensor("target"), beta, opts...), 1/beta)
	}},
	{functional("binary_cross_entropy_with_logits"), "x target reduction pos_weight", func(t *Tape, a *args) any {
		opts := lossOptions[autograd.BinaryLossOption](a)
		if a.has("pos_weight") {
			opts = append(opts, autograd.WithPositiveWeight(a.tensor("pos_weight")))
		}
		return t.BCEWithLogits(a.x, a.tensor("target"), opts...)
	}},
	{functional("kl_div"), "x target reduction log_target", func(t *Tape, a *args) any {
		opts := lossOptions[autograd.KLOption](a)
		if a.bool("log_target", false) {
			opts = append(opts, autograd.WithLogTarget())
		}
		return t.KLDiv(a.x, a.tensor("target"), opts...)
	}},
	{functional("cross_entropy"), "x target weight ignore_index reduction label_smoothing", func(t *Tape, a *args) any {
		target := a.tensor("target")
		if target.DType().IsFloat() {
			return t.SoftCrossEntropy(a.x, target, classOptions(a)...)
		}
		return t.CrossEntropy(a.x, target, classOptions(a)...)
	}},
	{functional("nll_loss"), "x target weight ignore_index reduction", func(t *Tape, a *args) any {
		return t.NLL(a.x, a.tensor("target"), classOptions(a)...)
	}},
	{functional("ctc_loss"), "x targets lengths target_lengths blank reduction zero_infinity", ctc},
	{functional("margin_ranking_loss"), "x y target margin reduction", func(t *Tape, a *args) any {
		return t.MarginRanking(a.x, a.tensor("y"), a.tensor("target"), a.float("margin", 0), lossOptions[autograd.LossOption](a)...)
	}},
	{functional("cosine_embedding_loss"), "x y target margin reduction", func(t *Tape, a *args) any {
		return t.CosineEmbedding(a.x, a.tensor("y"), a.tensor("target"), a.float("margin", 0), lossOptions[autograd.LossOption](a)...)
	}},
	{functional("triplet_margin_loss triplet_margin_with_distance_loss"), "x y z margin reduction", func(t *Tape, a *args) any {
		return t.TripletMargin(a.x, a.tensor("y"), a.tensor("z"), a.float("margin", 1), lossOptions[autograd.LossOption](a)...)
	}},
	{functional("multi_margin_loss"), "x target margin reduction", func(t *Tape, a *args) any {
		return t.MultiMargin(a.x, a.tensor("target"), a.float("margin", 1), lossOptions[autograd.LossOption](a)...)
	}},
	{functional("multilabel_soft_margin_loss"), "x target reduction", func(t *Tape, a *args) any {
		return reduced(t, a, t.Mean(t.BCEWithLogits(a.x, a.tensor("target"), autograd.WithoutReduction()), -1))
	}},
	{functional("soft_margin_loss"), "x target reduction", func(t *Tape, a *args) any {
		return reduced(t, a, t.Softplus(t.Neg(t.Mul(a.x, a.tensor("target")))))
	}},
	{functional("hinge_embedding_loss"), "x target margin reduction", func(t *Tape, a *args) any {
		odd := func(v float64) bool { return math.Abs(v) != 1 }
		require(!slices.ContainsFunc(tensor.ToSlice[float64](a.tensor("target")), odd), "the line is for targets of ±1")
		alike := t.Greater(a.tensor("target"), t.Zeros(tensor.Int64))
		return reduced(t, a, t.Where(alike, a.x, t.ReLU(t.Affine(a.x, -1, a.float("margin", 1)))))
	}},
	{functional("poisson_nll_loss"), "x target log_input full eps reduction", func(t *Tape, a *args) any {
		require(!a.bool("full", false), "the line has no Stirling term")
		if a.bool("log_input", true) {
			return reduced(t, a, t.Sub(t.Exp(a.x), t.Mul(a.tensor("target"), a.x)))
		}
		return reduced(t, a, t.Sub(a.x, t.Mul(a.tensor("target"), t.Log(t.Shift(a.x, a.float("eps", 1e-8))))))
	}},
	{functional("gaussian_nll_loss"), "x target var full eps reduction", func(t *Tape, a *args) any {
		v := a.tensor("var")
		require(v.Rank() == a.x.Rank(), "the variance broadcasts from the last axis")
		v = t.Add(v, t.Detach(t.ReLU(t.Affine(v, -1, a.float("eps", 1e-6)))))
		terms := t.Add(t.Log(v), t.Div(t.Square(t.Sub(a.x, a.tensor("target"))), v))
		return reduced(t, a, t.Affine(terms, 0.5, a.float("full", 0)*math.Log(2*math.Pi)/2))
	}},
}

// ctc puts a LogSoftmax first. That changes no value, and PyTorch's gradient takes it for granted.
func ctc(t *Tape, a *args) any {
	lengths := func(name string) *Tensor {
		if x, ok := a.values[name].(*Tensor); ok {
			return x
		}
		return t.Input(tensor.FromSlice(a.ints(name)))
	}
	opts := append(lossOptions[autograd.CTCOption](a), autograd.WithBlank(a.int("blank", 0)))
	if a.bool("zero_infinity", false) {
		opts = append(opts, autograd.WithZeroInfinity())
	}
	return t.CTC(t.LogSoftmax(t.Transpose(a.x, 0, 1), 2), a.tensor("targets"), lengths("lengths"), lengths("target_lengths"), opts...)
}

// reduced does with a loss's terms what the argument "reduction" says.
func reduced(t *Tape, a *args, terms *Tensor) *Tensor {
	switch a.str("reduction", "mean") {
	case "sum":
		return t.Sum(terms)
	case "mean":
		return t.Mean(terms)
	}
	return terms
}

func loss(name string, f func(t *Tape, x, target *Tensor, opts ...autograd.LossOption) *Tensor) row {
	return row{functional(name), "x target reduction", func(t *Tape, a *args) any {
		return f(t, a.x, a.tensor("target"), lossOptions[autograd.LossOption](a)...)
	}}
}

// lossOptions returns the option, if any, that the argument "reduction" asks for.
func lossOptions[Option any](a *args) []Option {
	option, ok := map[string]any{
		"sum": autograd.WithSum(), "none": autograd.WithoutReduction(), "batchmean": autograd.WithBatchMean(),
	}[a.str("reduction", "mean")]
	if !ok {
		return nil
	}
	return []Option{as[Option]("reduction", option)}
}

func classOptions(a *args) []autograd.ClassLossOption {
	opts := lossOptions[autograd.ClassLossOption](a)
	if a.has("weight") {
		opts = append(opts, autograd.WithClassWeights(a.tensor("weight")))
	}
	if a.has("ignore_index") {
		opts = append(opts, autograd.WithIgnoredLabel(a.int("ignore_index", 0)))
	}
	if a.has("label_smoothing") {
		opts = append(opts, autograd.WithSmoothing(a.float("label_smoothing", 0)))
	}
	return opts
}
