package cpu

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) CrossEntropy(ce *kernel.CrossEntropy) {
	computing(ce.X.DType(), crossEntropy[float32], crossEntropy[float64], nil)(b, ce)
}

func (b *backend) CrossEntropyGrad(ce *kernel.CrossEntropy, dx, dy *tensor.Tensor) {
	computing(dx.DType(), crossEntropyGrad[float32], crossEntropyGrad[float64], nil)(b, ce, dx, dy)
}

// classWeights are all 1 if there are none.
type classWeights[T number] []T

func (w classWeights[T]) of(class int) float64 {
	if w == nil {
		return 1
	}
	return float64(w[class])
}

// weigh is the product, but 0 for an infinite term that counts for nothing.
func weigh(factor, term float64) float64 {
	if factor == 0 && math.IsInf(term, 1) {
		return 0
	}
	return factor * term
}

func crossEntropy[T number](b *backend, ce *kernel.CrossEntropy) {
	classes, targets, weights := ce.X.Dim(1), kernel.Data[int64](ce.Target), classWeights[T](kernel.Data[T](ce.Weight))
	logSumExp := kernel.Data[T](ce.LogSumExp)
	losses, buf := scratch[float64](b, len(targets))
	defer buf.Release()
	eachScores(b, ce.X, func(s *scores[T], lo, hi int) {
		logits := s.read(lo)
		tops, logSums := s.exponentials(nil, logits)
		s.k.Map[kernel.Log](logSums, logSums, nil, nil, 0, 0)
		if logSumExp != nil {
			s.k.Map[kernel.Add](logSumExp[lo:hi], tops, logSums, nil, 0, 0)
		}
		for row := lo; row < hi; row++ {
			x, top, logSum := logits[(row-lo)*classes:][:classes], tops[row-lo], float64(logSums[row-lo])
			losses[row] = 0
			if targets[row] == ce.Ignore {
				continue
			}
			surprise := func(class int) float64 { return weigh(weights.of(class), float64(top)-float64(x[class])+logSum) }
			losses[row] = weigh(1-ce.Smoothing, surprise(int(targets[row])))
			if ce.Smoothing > 0 {
				var all float64
				for class := range x {
					all += surprise(class)
				}
				losses[row] += ce.Smoothing / float64(classes) * all
			}
		}
	})

	loss := kernel.Data[T](ce.Loss)
	if ce.Reduction == kernel.NoReduction {
		convert(loss, 1, losses, 1, len(losses))
		return
	}
	sum := vec.For[float64]().Sum(losses)
	if ce.Reduction == kernel.MeanReduction {
		var total float64
		for _, target := range targets {
			if target != ce.Ignore {
				total += weights.of(int(target))
			}
		}
		kernel.Data[T](ce.Total)[0] = T(total)
		sum /= total
	}
	loss[0] = T(sum)
}

// crossEntropyGrad takes the softmax afresh: for large logits, the rounding of
// the saved LogSumExp would show.
func crossEntropyGrad[T number](b *backend, ce *kernel.CrossEntropy, dx, dy *tensor.Tensor) {
	classes, targets, weights := ce.X.Dim(1), kernel.Data[int64](ce.Target), classWeights[T](kernel.Data[T](ce.Weight))
	grads, seeds := arrayOf[T](dx), kernel.Data[T](dy)
	spread, allWeights, total := ce.Smoothing/float64(classes), 0.0, 1.0
	for class := range classes {
		allWeights += weights.of(class)
	}
	if ce.Reduction == kernel.MeanReduction {
		total = float64(kernel.Data[T](ce.Total)[0])
	}
	eachScores(b, ce.X, func(s *scores[T], lo, hi int) {
		g, targets := grads.target(s.room, lo*classes, 1, (hi-lo)*classes), targets[lo:hi]
		if !slices.ContainsFunc(targets, func(target int64) bool { return target != ce.Ignore }) { // as most tokens of a masked text
			clear(g)
			grads.write(g, lo*classes, 1)
			return
		}
		_, sums := s.exponentials(g, s.read(lo))
		scales, floors, hits := sums, s.byRow(freeSlot), s.byRow(freeSlot+1)
		for i, target := range targets {
			var seed, hit float64
			if target != ce.Ignore {
				seed, hit = float64(seeds[min(lo+i, len(seeds)-1)])/total, (1-ce.Smoothing)*weights.of(int(target))
			}
			scales[i], floors[i], hits[i] = T(seed*(hit+spread*allWeights)/float64(sums[i])), T(-seed*spread), T(seed*hit)
		}
		alike := weights == nil || spread == 0 // every class has the same floor
		if alike {
			s.scale(g, g, nil, scales, floors)
		}
		for i, target := range targets {
			row := g[i*classes:][:classes]
			if target == ce.Ignore {
				clear(row)
				continue
			}
			if !alike {
				s.k.Map[kernel.Axpby](row, row, weights, nil, scales[i], floors[i])
			}
			row[target] -= hits[i]
		}
		grads.write(g, lo*classes, 1)
	})
}
