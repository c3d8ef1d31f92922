package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/parallel"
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

// rowRoom lends room to widen n elements of a, which is none if they are wide already.
func rowRoom[T number](b *backend, a array[T], n int) ([]T, lease) {
	if a.own != nil {
		n = 0
	}
	return scratch[T](b, n)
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
	k, classes := vec.For[T](), ce.X.Dim(1)
	data, targets, weights := arrayOf[T](ce.X), kernel.Data[int64](ce.Target), classWeights[T](kernel.Data[T](ce.Weight))
	logSumExp := kernel.Data[T](ce.LogSumExp)
	losses, buf := scratch[float64](b, len(targets))
	defer buf.Release()
	parallel.For(len(targets), expGrain/classes, func(lo, hi int) {
		w := borrowWorkspace()
		defer w.release()
		room, buf := rowRoom(b, data, classes)
		defer buf.Release()
		for row := lo; row < hi; row++ {
			x := data.read(room, row*classes, 1, classes)
			top, sum := exponentials(k, tileOf[T](w, 0), x)
			logSum := math.Log(sum)
			if logSumExp != nil {
				logSumExp[row] = T(float64(top) + logSum)
			}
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
	k, classes := vec.For[T](), ce.X.Dim(1)
	data, targets, weights := arrayOf[T](ce.X), kernel.Data[int64](ce.Target), classWeights[T](kernel.Data[T](ce.Weight))
	grads, seeds := arrayOf[T](dx), kernel.Data[T](dy)
	spread, allWeights, total := ce.Smoothing/float64(classes), 0.0, 1.0
	for class := range classes {
		allWeights += weights.of(class)
	}
	if ce.Reduction == kernel.MeanReduction {
		total = float64(kernel.Data[T](ce.Total)[0])
	}
	parallel.For(len(targets), expGrain/classes, func(lo, hi int) {
		room, buf := rowRoom(b, data, classes)
		defer buf.Release()
		for row := lo; row < hi; row++ {
			g := grads.target(room, row*classes, 1, classes)
			if targets[row] == ce.Ignore {
				clear(g)
				grads.write(g, row*classes, 1)
				continue
			}
			target, seed := int(targets[row]), float64(seeds[row%len(seeds)])/total
			hit := (1 - ce.Smoothing) * weights.of(target)
			_, sum := exponentials(k, g, data.read(room, row*classes, 1, classes))
			scale, floor := T(seed*(hit+spread*allWeights)/sum), T(-seed*spread)
			if weights == nil {
				k.Map[kernel.Affine](g, g, nil, nil, scale, floor)
			} else {
				k.Map[kernel.Axpby](g, g, weights, nil, scale, floor)
			}
			g[target] -= T(seed * hit)
			grads.write(g, row*classes, 1)
		}
	})
}
