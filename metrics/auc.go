package metrics

import (
	"math"
	"slices"

	"github.com/spoolml/spool/tensor"
)

const (
	aucBins = 1 << 18 // for all classes together
	fewest  = 1 << 11 // for one
)

// AUC is "auc": the area under the ROC curve. With more than two classes it is the
// mean, over those that occur, of each one's probability against the rest.
//
// So that it can be summed, it counts logits in 262,144 bins, shared among the
// classes but at least 2,048 for each, and those in one bin tie. With two classes, a bin
// is 0.017% of its logit wide, or 4e-8 near 0, out to ±1e6. So a single score may also be
// a probability, or any other measure. A NaN among the scores makes it NaN.
func AUC() Metric { return ofClasses("auc", aucSums, aucValue) }

// binsFor returns the bins of each of so many curves.
func binsFor(curves int) int { return max(aucBins/curves, fewest) }

// aucSums returns the counts [curves, bins, 2] of negatives and positives, then that
// of NaNs, and last the number of curves once for each batch, with that of batches.
func aucSums(c classified) *tensor.Tensor {
	scores, positive := wide(c.Tape, c.scores), c.Equal(c.Unsqueeze(c.labels, 1), c.classNumbers())
	var logits, curve *tensor.Tensor
	curves := c.classes
	// The bins are even in log(1 + fineness·|logit|), out to ±farthest.
	fineness, farthest := 16.0, 750.0 // beyond which a float64 probability is 0 or 1
	if curves == 2 {                  // whose two curves have one area
		half := func(x *tensor.Tensor, class int) *tensor.Tensor { return c.Slice(x, 1, class, class+1, 1) }
		curves, curve, positive = 1, c.Zeros(tensor.Int64), half(positive, 1)
		logits, fineness, farthest = c.Sub(half(scores, 1), half(scores, 0)), 4096, 1e6
	} else {
		logP := c.LogSoftmax(scores, 1)
		curve, logits = c.classNumbers(), c.Sub(logP, c.Log1p(c.Neg(c.Exp(logP))))
		logits = c.Shift(logits, math.Log(float64(curves-1))) // so the bins are finest around an even guess
	}
	bins, counted, lost := float64(binsFor(curves)), c.Unsqueeze(c.counted, 1), c.IsNaN(logits)
	logits = c.Clamp(c.MaskedFill(logits, lost, 0), -farthest, farthest)
	spread := c.Mul(c.Sign(logits), c.Log1p(c.Scale(c.Abs(logits), fineness)))
	bin := c.Cast(c.Clamp(c.Affine(spread, bins/2/math.Log1p(fineness*farthest), bins/2), 0, bins-1), tensor.Int64)
	places := c.Add(c.Scale(c.Add(c.Scale(curve, bins), bin), 2), positive)
	return c.Concat(0, wide(c.Tape, c.histogram(2*curves*int(bins), places, counted)),
		totals(c.Tape, c.And(lost, counted), c.Full(tensor.Int64, float64(curves)), c.Ones(tensor.Int64)))
}

func aucValue(sums []float64) float64 {
	counts, tail := sums[:len(sums)-3], sums[len(sums)-3:]
	if tail[0] > 0 || tail[2] == 0 {
		return math.NaN()
	}
	var total, curves float64
	for curve := range slices.Chunk(counts, 2*binsFor(int(tail[1]/tail[2]))) {
		var area, negatives, positives float64
		for bin := range slices.Chunk(curve, 2) {
			area += bin[1] * (negatives + bin[0]/2)
			negatives, positives = negatives+bin[0], positives+bin[1]
		}
		if negatives > 0 && positives > 0 {
			total, curves = total+area/(negatives*positives), curves+1
		}
	}
	return total / curves
}
