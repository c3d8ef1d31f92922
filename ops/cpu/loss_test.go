package cpu

import (
	"math"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func logSoftmaxOf(x []float64) []float64 {
	top, sum := slices.Max(x), 0.0
	for _, v := range x {
		sum += math.Exp(v - top)
	}
	return tabulate(len(x), func(i int) float64 { return x[i] - top - math.Log(sum) })
}

// logits returns a contiguous tensor that may be far from 0.
func (l *lab) logits(shape ...int) *tensor.Tensor {
	dtype, shift := oneOf(l, floatDTypes...), oneOf(l, 0.0, 0, 1000, -30000)
	return l.filled(dtype, layout.RowMajor, func() float64 { return shift + l.sample(dtype) }, shape...)
}

func TestSoftmax(t *testing.T) {
	trials(t, func(l *lab) {
		shape := oneOf(l, l.shape(3), append(l.shape(2), 1), []int{2, 1 + l.IntN(700), 2 + l.IntN(9)}, []int{1 + l.IntN(700), 1 + l.IntN(30), 1})
		x, log := l.logits(shape...), l.coin()
		y, want, n, inner := l.contiguous(x.DType(), shape...), valuesOf(x), shape[1], shape[2]
		for line := range shape[0] * inner {
			start := line/inner*n*inner + line%inner
			for i, v := range logSoftmaxOf(tabulate(n, func(i int) float64 { return want[start+i*inner] })) {
				if !log {
					v = math.Exp(v)
				}
				want[start+i*inner] = v
			}
		}
		l.b.Softmax(y, x, log)
		l.expect("y", y, want, 16+float64(n)*oneIf(x.DType() == tensor.Float64)) // the reference's own sum is plain
	})
}

func TestCrossEntropy(t *testing.T) {
	trials(t, func(l *lab) {
		l.wild = false
		rows, classes := oneOf(l, 1, 5, 40, 250), oneOf(l, 1, 3, 10, 23, 100, 1000)
		if l.IntN(10) == 0 {
			rows, classes = 5, tile+3
		}
		x := l.logits(rows, classes)
		wide := kernel.Wide(x.DType())
		ce := &kernel.CrossEntropy{
			X: x, Target: l.filled(tensor.Int64, layout.RowMajor, func() float64 { return float64(l.IntN(classes)) }, rows),
			Weight: oneOf(l, nil, l.filled(wide, layout.RowMajor, func() float64 { return float64(1+l.IntN(8)) / 4 }, classes)),
			Ignore: oneOf[int64](l, -100, 0), Smoothing: oneOf(l, 0, 0.125), Reduction: kernel.Reduction(l.IntN(3)),
			Loss: l.contiguous(wide), LogSumExp: l.contiguous(wide, rows), Total: l.contiguous(wide),
		}
		if ce.Reduction == kernel.NoReduction {
			ce.Loss = l.contiguous(wide, rows)
		}
		dx, dy := l.contiguous(x.DType(), rows, classes), l.contiguous(wide, ce.Loss.Shape()...)

		logits, weights, seeds, total := valuesOf(x), valuesOf(ce.Weight), valuesOf(dy), 0.0
		for _, target := range valuesOf(ce.Target) {
			total += oneIf(target != float64(ce.Ignore)) * valueOr(weights, int(target), 1)
		}
		if ce.Reduction != kernel.MeanReduction {
			total = 1
		}
		loss, logSumExp, grad := make([]float64, len(seeds)), make([]float64, rows), make([]float64, x.Len())
		for row, target := range valuesOf(ce.Target) {
			logP := logSoftmaxOf(logits[row*classes:][:classes])
			logSumExp[row] = logits[row*classes] - logP[0]
			if target == float64(ce.Ignore) {
				continue
			}
			// The loss is −Σ share·log p, whatever the options.
			share, all := tabulate(classes, func(c int) float64 {
				return valueOr(weights, c, 1) * (ce.Smoothing/float64(classes) + (1-ce.Smoothing)*oneIf(c == int(target)))
			}), 0.0
			for c, s := range share {
				loss[row%len(loss)] -= s * logP[c]
				all += s
			}
			for c, s := range share {
				grad[row*classes+c] = seeds[row%len(seeds)] / total * (all*math.Exp(logP[c]) - s)
			}
		}
		loss[0] /= total

		l.b.CrossEntropy(ce)
		l.b.CrossEntropyGrad(ce, dx, dy)
		roundings := 16 + float64(rows*classes)*oneIf(wide == tensor.Float64)
		l.expect("loss", ce.Loss, loss, roundings)
		l.expect("logsumexp", ce.LogSumExp, logSumExp, roundings)
		l.expect("dx", dx, grad, roundings)
	})
}
