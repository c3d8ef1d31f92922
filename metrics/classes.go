package metrics

import (
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A classified is a batch of scores and labels in one form.
type classified struct {
	*autograd.Tape
	scores  *tensor.Tensor // [batch, classes, …]
	labels  *tensor.Tensor // int64 [batch, …], with 0 for one that does not count
	counted *tensor.Tensor // bool, like labels
	classes int
}

// classify takes the forms that [Accuracy] lists.
func classify(t *autograd.Tape, scores, labels *tensor.Tensor) classified {
	exec.Require("the target", labels != nil)
	if !scores.DType().IsFloat() {
		kernel.Failf("the prediction is %v: give the model's float scores, not the classes picked from them, and then the labels", scores.DType())
	}
	given := labels.Shape()
	if scores.Rank() == 1 {
		scores = t.Unsqueeze(scores, 1)
	}
	if scores.Rank() < 2 || scores.Dim(1) == 0 {
		kernel.Failf("the prediction has shape %v, want [batch, classes, …]", scores.Shape())
	}
	switch logit := scores.Dim(1) == 1; {
	case logit:
		if labels.Rank() == scores.Rank() && labels.Dim(1) == 1 {
			labels = t.Squeeze(labels, 1)
		}
		if labels.DType().IsFloat() {
			labels = t.Floor(t.Shift(labels, 0.5))
		}
		scores = t.Pad(t.Transpose(scores, 1, -1), 0, 1, 0)
		scores = t.Transpose(scores, 1, -1)
	case labels.DType().IsFloat() && slices.Equal(labels.Shape(), scores.Shape()):
		const what = "a sample's target is not the probabilities of one label (to score several labels each, flatten the prediction and the target): its sum"
		total := t.Cast(t.Round(t.Sum(labels, 1)), tensor.Int64)
		(*exec.Context)(t.Ops()).CheckIndices(what, total, 2)
		labels = t.Add(t.ArgMax(labels, 1), t.Embedding(t.Zeros(tensor.Int64, 2), total)) // the look-up checks on a GPU
	case labels.DType().IsFloat():
		kernel.Failf("the target is %v %v: want integer labels, or probabilities shaped like the prediction, %v", labels.DType(), given, scores.Shape())
	}
	if want := slices.Delete(scores.Shape(), 1, 2); !slices.Equal(labels.Shape(), want) {
		kernel.Failf("the target has shape %v, want %v", given, want)
	}
	labels = t.Cast(labels, tensor.Int64)
	zero, classes := t.Zeros(tensor.Int64), scores.Dim(1)
	// The look-up refuses a label that is out of range.
	known := t.Embedding(t.Arange(tensor.Int64, 0, float64(classes), 1), t.Maximum(labels, zero))
	return classified{t, scores, known, t.LessEqual(zero, labels), classes}
}

func (c classified) guesses() *tensor.Tensor { return c.ArgMax(c.scores, 1) }

// histogram counts how often each of n places is named where the mask is true.
func (c classified) histogram(n int, places, mask *tensor.Tensor) *tensor.Tensor {
	ones := c.Cast(c.Expand(mask, places.Shape()...), tensor.Int64)
	return c.ScatterAdd(c.Zeros(tensor.Int64, n), 0, c.Reshape(places, places.Len()), c.Reshape(ones, ones.Len()))
}

func ofClasses(name string, sum func(classified) *tensor.Tensor, value func([]float64) float64) Metric {
	return Metric{Name: name, HigherIsBetter: true, Value: value, Sum: func(t *autograd.Tape, scores, labels *tensor.Tensor) *tensor.Tensor {
		return sum(classify(t, scores, labels))
	}}
}

// Ignoring returns a metric of classes for which a label counts for nothing, such
// as the 255 of a segmentation mask.
func (m Metric) Ignoring(label int) Metric {
	sum := m.Sum
	m.Sum = func(t *autograd.Tape, scores, labels *tensor.Tensor) *tensor.Tensor {
		if m.ofNumbers {
			kernel.Failf("Ignoring is for metrics of classes: give Mean a weight of 0 for what does not count")
		}
		if exec.Require("the target", labels != nil); !labels.DType().IsFloat() {
			labels = t.Cast(labels, tensor.Int64)
		}
		return sum(t, scores, t.MaskedFill(labels, t.Equal(labels, t.Full(tensor.Int64, float64(label))), -1))
	}
	return m
}

// Accuracy is "accuracy": the share of labels whose class has the highest score.
//
// Like all metrics of classes, it takes scores [batch, classes, …] and integer labels
// [batch, …], as CrossEntropy does. A negative label counts for nothing. A target of
// probabilities, shaped like the scores, stands for its likeliest class. A single score,
// [batch] or [batch, 1, …], is the logit of class 1, and its target may be floats.
func Accuracy() Metric {
	return ofClasses("accuracy", func(c classified) *tensor.Tensor {
		return totals(c.Tape, c.And(c.counted, c.Equal(c.guesses(), c.labels)), c.counted)
	}, ratio)
}

// TopK is "top5" for k = 5: the share of labels whose class is among the k with the
// highest scores. Of equal scores, the later class comes first.
func TopK(k int) Metric {
	return ofClasses(fmt.Sprint("top", k), func(c classified) *tensor.Tensor {
		if k < 1 {
			kernel.Failf("k, %d, must be positive", k)
		}
		labels := c.Unsqueeze(c.labels, 1)
		own := c.Gather(c.scores, 1, labels)
		later := c.Less(labels, c.classNumbers())
		// Not-less-or-equal is true of a NaN, which so never helps.
		ahead := c.Or(c.Not(c.LessEqual(c.scores, own)), c.And(c.Equal(c.scores, own), later))
		return totals(c.Tape, c.And(c.counted, c.Less(c.Sum(ahead, 1), c.Full(tensor.Int64, float64(k)))), c.counted)
	}, ratio)
}

// classNumbers returns them so that they broadcast along the scores' axis 1.
func (c classified) classNumbers() *tensor.Tensor {
	shape := slices.Repeat([]int{1}, c.scores.Rank())
	shape[1] = c.classes
	return c.Reshape(c.Arange(tensor.Int64, 0, float64(c.classes), 1), shape...)
}

// Perplexity is "perplexity": e to the mean cross-entropy of the labels.
func Perplexity() Metric {
	m := ofClasses("perplexity", func(c classified) *tensor.Tensor {
		surprise := c.CrossEntropy(c.scores, c.labels, autograd.WithoutReduction())
		return totals(c.Tape, c.MaskedFill(surprise, c.Not(c.counted), 0), c.counted)
	}, func(sums []float64) float64 { return math.Exp(ratio(sums)) })
	m.HigherIsBetter = false
	return m
}

// Confusion is "confusion": the confusion matrix, which [Results.Matrix] returns.
func Confusion() Metric {
	return ofClasses("confusion", func(c classified) *tensor.Tensor {
		return c.histogram(c.classes*c.classes, c.Add(c.Scale(c.labels, float64(c.classes)), c.guesses()), c.counted)
	}, nil)
}

// Precision is "precision": the share of a class's predictions that are right, or 0
// if it has none. For a single logit it is that of class 1. Otherwise it is the mean
// over the classes that occur among the labels or the predictions.
func Precision() Metric {
	return byClass("precision", func(right, predicted, _ float64) float64 { return right / max(predicted, 1) })
}

// Recall is "recall": the share of a class's labels that are predicted, averaged as for [Precision].
func Recall() Metric {
	return byClass("recall", func(right, _, actual float64) float64 { return right / max(actual, 1) })
}

// F1 is "f1": the harmonic mean of a class's precision and recall, averaged as for [Precision].
func F1() Metric {
	return byClass("f1", func(right, predicted, actual float64) float64 { return 2 * right / (predicted + actual) })
}

// IoU is "iou": the intersection of a class's labels and predictions over their
// union, averaged as for [Precision].
func IoU() Metric {
	return byClass("iou", func(right, predicted, actual float64) float64 { return right / (predicted + actual - right) })
}

// byClass sums three counts for each class: of right predictions, of all, and of labels.
func byClass(name string, score func(right, predicted, actual float64) float64) Metric {
	sum := func(t *autograd.Tape, scores, labels *tensor.Tensor) *tensor.Tensor {
		c := classify(t, scores, labels)
		guesses := c.guesses()
		counts := t.Stack(1,
			c.histogram(c.classes, guesses, t.And(c.counted, t.Equal(guesses, c.labels))),
			c.histogram(c.classes, guesses, c.counted),
			c.histogram(c.classes, c.labels, c.counted))
		if scores.Rank() == 1 || scores.Dim(1) == 1 {
			return t.Select(counts, 0, 1)
		}
		return counts
	}
	return Metric{Name: name, HigherIsBetter: true, Sum: sum, Value: func(sums []float64) float64 {
		var total, classes float64
		for counts := range slices.Chunk(sums, 3) {
			if counts[1]+counts[2] > 0 {
				total, classes = total+score(counts[0], counts[1], counts[2]), classes+1
			}
		}
		return total / max(classes, 1)
	}}
}
