package metrics

import (
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// ratio is the Value of a sum and a count.
func ratio(sums []float64) float64 { return sums[0] / sums[1] }

func wide(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Cast(x, tensor.Float64) }

// totals returns the sum of each of xs, as a vector.
func totals(t *autograd.Tape, xs ...*tensor.Tensor) *tensor.Tensor {
	sums := make([]*tensor.Tensor, len(xs))
	for i, x := range xs {
		sums[i] = t.Sum(wide(t, x))
	}
	return t.Stack(0, sums...)
}

// Mean is the weighted mean of values, such as losses. Give it the values as the
// prediction, and their weights, which broadcast to them, as the target; nil counts
// each once. So a batch's mean loss takes its number of samples. A value of weight 0
// counts for nothing, even if it is NaN.
func Mean(name string) Metric {
	return Metric{Name: name, Value: ratio, ofNumbers: true, Sum: func(t *autograd.Tape, values, weights *tensor.Tensor) *tensor.Tensor {
		if weights == nil {
			weights = t.Ones(tensor.Float64)
		}
		weights = t.Expand(wide(t, weights), values.Shape()...)
		return totals(t, t.MaskedFill(t.Mul(wide(t, values), weights), t.Not(weights), 0), weights)
	}}
}

// MAE is "mae": the mean of |prediction − target|, over all elements. The two have
// one shape, but for a last axis of size 1.
func MAE() Metric { return meanError("mae", (*autograd.Tape).Abs, ratio) }

// RMSE is "rmse": the root of the mean of (prediction − target)², as for [MAE].
func RMSE() Metric {
	return meanError("rmse", (*autograd.Tape).Square, func(sums []float64) float64 { return math.Sqrt(ratio(sums)) })
}

func meanError(name string, cost func(*autograd.Tape, *tensor.Tensor) *tensor.Tensor, value func([]float64) float64) Metric {
	return Metric{Name: name, Value: value, ofNumbers: true, Sum: func(t *autograd.Tape, prediction, target *tensor.Tensor) *tensor.Tensor {
		exec.Require("the target", target != nil)
		a, b := prediction.Shape(), target.Shape()
		if !slices.Equal(a, b) && !slices.Equal(a, append(b, 1)) && !slices.Equal(append(a, 1), b) {
			kernel.Failf("the target has shape %v, but the prediction has %v", b, a)
		}
		misses := t.Sub(wide(t, t.Reshape(prediction, target.Len())), wide(t, t.Reshape(target, target.Len())))
		return totals(t, cost(t, misses), t.Full(tensor.Float64, float64(target.Len())))
	}}
}
