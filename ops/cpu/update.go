package cpu

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A piece is a range of the elements of one tensor among several.
type piece struct{ tensor, lo, hi int }

// A cutting divides tensors into tasks. It lists each one's first task and its elements.
type cutting struct {
	starts, sizes []int
	tasks         int
}

func cut(n int, nth func(int) *tensor.Tensor) cutting {
	c := cutting{starts: make([]int, n), sizes: make([]int, n)}
	for i := range n {
		c.starts[i], c.sizes[i] = c.tasks, nth(i).Len()
		c.tasks += ceilDiv(c.sizes[i], grain)
	}
	return c
}

// each calls body on every task's piece, in parallel.
func (c cutting) each(body func(task int, p piece)) {
	total := 0
	for _, size := range c.sizes {
		total += size
	}
	parallel.Do(c.tasks, min(ceilDiv(total, grain), parallel.Workers()), func(task, _ int) {
		after, _ := slices.BinarySearch(c.starts, task+1)
		lo := (task - c.starts[after-1]) * grain
		body(task, piece{after - 1, lo, min(lo+grain, c.sizes[after-1])})
	})
}

func finite(v float64) bool { return math.Abs(v) <= math.MaxFloat64 }

func (*backend) Update(u *kernel.Update) {
	if len(u.Params) == 0 {
		return
	}
	if u.Guard != nil && !finite(kernel.Data[float64](u.Guard)[0]) {
		if u.Skips != nil {
			kernel.Data[int64](u.Skips)[0]++
		}
		return
	}
	computing(u.Params[0].Value.DType(), update[float32], update[float64], nil)(u)
	for _, p := range u.Params {
		kernel.Data[int64](p.Step)[0]++
	}
}

func update[T number](u *kernel.Update) {
	k, rate := vec.For[T](), kernel.Data[float64](u.Rate)[0]
	rule := [...]vec.UpdateFunc[T]{kernel.SGD: k.SGD, kernel.Adam: k.Adam, kernel.RMSprop: k.RMSprop, kernel.Adagrad: k.RMSprop}[u.Method]
	steps := make([]vec.Step[T], len(u.Params))
	for i, p := range u.Params {
		steps[i] = coefficients[T](&u.Rule, rate, float64(kernel.Data[int64](p.Step)[0]))
	}
	cut(len(u.Params), func(i int) *tensor.Tensor { return u.Params[i].Value }).each(func(_ int, at piece) {
		p := &u.Params[at.tensor]
		part := func(x *tensor.Tensor) []T {
			if x == nil {
				return nil
			}
			return kernel.Data[T](x)[at.lo:at.hi]
		}
		rule(part(p.Value), part(p.Grad), part(p.State[0]), part(p.State[1]), part(p.State[2]), &steps[at.tensor])
	})
}

// coefficients returns those of the step that follows so many others.
func coefficients[T number](r *kernel.Rule, rate, taken float64) vec.Step[T] {
	s := vec.Step[T]{
		Sign: 1, Decay: T(r.WeightDecay), Shrink: 1,
		Keep1: T(r.Momentum), Take1: 1, Keep2: T(r.Beta2), Take2: T(1 - r.Beta2),
		Unbias: 1, Eps: T(r.Eps), Buffered: 1,
	}
	if r.Maximize {
		s.Sign = -1
	}
	switch r.Method {
	case kernel.SGD:
		if taken > 0 {
			s.Take1 = T(1 - r.Dampening)
		}
		if r.Nesterov {
			s.Direct, s.Buffered = 1, T(r.Momentum)
		}
	case kernel.Adam:
		if r.Decoupled {
			s.Decay, s.Shrink = 0, T(1-rate*r.WeightDecay)
		}
		s.Keep1, s.Take1 = T(r.Beta1), T(1-r.Beta1)
		s.Unbias = T(1 / math.Sqrt(1-math.Pow(r.Beta2, taken+1)))
		rate /= 1 - math.Pow(r.Beta1, taken+1)
	case kernel.Adagrad:
		s.Keep2, s.Take2 = 1, 1
		rate /= 1 + taken*r.RateDecay
	}
	s.Rate = T(rate)
	return s
}

func (*backend) SumSquares(out *tensor.Tensor, xs []*tensor.Tensor) {
	pieces := cut(len(xs), func(i int) *tensor.Tensor { return xs[i] })
	sums := make([]float64, pieces.tasks)
	pieces.each(func(task int, p piece) {
		x := xs[p.tensor]
		sums[task] = computing(x.DType(), sumSquares[float32], sumSquares[float64], nil)(x, p)
		if math.IsInf(sums[task], 1) { // perhaps only float32 overflowed
			sums[task] = sumSquares[float64](x, p)
		}
	})
	kernel.Data[float64](out)[0] = vec.For[float64]().Sum(sums)
}

func sumSquares[T number](x *tensor.Tensor, p piece) (sum float64) {
	k, src, w := vec.For[T](), arrayOf[T](x), borrowWorkspace()
	defer w.release()
	for lo := p.lo; lo < p.hi; lo += tile {
		sum += float64(k.SumSquares(src.read(tileOf[T](w, 0), lo, 1, min(tile, p.hi-lo))))
	}
	return sum
}

func (*backend) ScaleAll(xs []*tensor.Tensor, factor *tensor.Tensor) {
	by := kernel.Data[float64](factor)[0]
	if by == 1 { // as it mostly is, when clipping
		return
	}
	cut(len(xs), func(i int) *tensor.Tensor { return xs[i] }).each(func(_ int, p piece) {
		x := xs[p.tensor]
		computing(x.DType(), scalePiece[float32], scalePiece[float64], nil)(x, p, by)
	})
}

func scalePiece[T number](x *tensor.Tensor, p piece, factor float64) {
	affine, a, w := vec.For[T]().Map[kernel.Affine], arrayOf[T](x), borrowWorkspace()
	defer w.release()
	for lo := p.lo; lo < p.hi; lo += tile {
		values := a.read(tileOf[T](w, 0), lo, 1, min(tile, p.hi-lo))
		affine(values, values, nil, nil, T(factor), 0)
		a.write(values, lo, 1)
	}
}
