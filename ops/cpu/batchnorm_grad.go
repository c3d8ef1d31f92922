package cpu

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// BatchNormGrad makes two passes in training, and one in evaluation or when the
// sums are given.
func (b *backend) BatchNormGrad(bn *kernel.BatchNormGrad) string {
	computing(bn.X.DType(), batchNormGrad[float32], batchNormGrad[float64], nil)(b, bn)
	return normEngine
}

// A normAdjoint is the state of one backward pass. Its methods work on a tile.
type normAdjoint[T number] struct {
	*normalizer[T]
	x, z, dy, dy2, dx, dz array[T]
	mask                  []byte
	// gate is the bias if the vec loops are to undo the rectifier themselves.
	gate []T
	// rectified says that gradient is to undo it, with no mask to go by.
	rectified bool
	// parked is the type of dz, if the curve's result waits there for the second pass.
	parked      tensor.DType
	drift, tilt []T // nil in evaluation
}

// gradient returns a tile of x, and of the gradient to give the vec loops, which
// it also writes to dz.
func (a *normAdjoint[T]) gradient(w *workspace, lo, hi int) (x, g []T) {
	read := func(src *array[T], slot int) []T { return src.read(tileOf[T](w, slot), lo, 1, hi-lo) }
	x, g = read(&a.x, 0), read(&a.dy, 1)
	more, dst := read(&a.dy2, 2), a.dz.target(tileOf[T](w, 3), lo, 1, hi-lo)
	if dst == nil {
		dst = tileOf[T](w, 3)[:hi-lo]
	}
	switch {
	case a.mask != nil:
		a.k.ApplyMask(dst, g, more, a.mask[lo/8:], 1, a.slope)
		g = dst
	case more != nil:
		a.k.Map[kernel.Add](dst, g, more, nil, 0, 0)
		g = dst
	}
	if a.rectified || a.curve.steps != nil {
		v := tileOf[T](w, 4)[:hi-lo]
		if a.apply(v, x, read(&a.z, 5), lo, false); a.rectified {
			a.k.Map[kernel.RectifyGrad](dst, g, v, nil, a.slope, a.bound)
		} else {
			a.curve.apply(dst, v, g, a.parked)
		}
		g = dst
	}
	if a.dz.write(g, lo, 1); a.parked != 0 {
		g = read(&a.dz, 3) // which is quicker than rounding it a second time
	}
	return x, g
}

func (a *normAdjoint[T]) addSums(sums, dots, x, g []T, lo int) {
	for b := range a.blocks(lo, lo+len(x)) {
		a.k.GradSums[a.by](rest(sums, b.lane), rest(dots, b.lane), of(b, x), of(b, g),
			rest(a.mean, b.lane), rest(a.gain, b.lane), rest(a.gate, b.lane), b.width, a.slope, a.bound)
	}
}

func (a *normAdjoint[T]) writeDX(w *workspace, x, g []T, lo int) {
	dx := a.dx.target(tileOf[T](w, 4), lo, 1, len(x))
	if dx == nil {
		return
	}
	for b := range a.blocks(lo, lo+len(x)) {
		a.k.GradInput[a.by](of(b, dx), of(b, x), of(b, g),
			rest(a.mean, b.lane), rest(a.gain, b.lane), rest(a.gate, b.lane), rest(a.drift, b.lane), rest(a.tilt, b.lane), b.width, a.slope, a.bound)
	}
	a.dx.write(dx, lo, 1)
}

func batchNormGrad[T number](b *backend, bn *kernel.BatchNormGrad) {
	g := newGrid(&bn.Norm)
	room, buf := scratch[T](b, 5*g.lanes)
	defer buf.Release()
	invStd, dScale, dBias := kernel.Data[T](bn.InvStd), kernel.Data[T](bn.DScale), kernel.Data[T](bn.DBias)
	a := &normAdjoint[T]{
		normalizer: newNormalizer(&g, &bn.Norm, room, kernel.Data[T](bn.Mean), invStd),
		x:          arrayOf[T](bn.X), z: arrayOf[T](bn.Residual),
		dy: arrayOf[T](bn.DY), dy2: arrayOf[T](bn.DY2),
		dx: arrayOf[T](bn.DX), dz: arrayOf[T](bn.DResidual),
		mask: kernel.Data[byte](bn.Mask),
	}
	if bn.Act.On() && a.mask == nil {
		if a.rectified = bn.Residual != nil || bn.DResidual != nil; !a.rectified {
			a.gate = a.bias
		}
	}

	count := float64(bn.Outer * bn.Inner)
	if bn.Total != nil {
		count = float64(kernel.Data[T](bn.Total)[0])
	} else {
		// A curve is too dear to compute twice, so its result waits in DX.
		if bn.Curve != nil && bn.Training && bn.DX != nil && bn.Curve[len(bn.Curve)-1].DType == bn.DX.DType() {
			a.dz, a.parked = a.dx, bn.DX.DType()
		}
		sums, dots, totals := tally(b, &g, func(w *workspace, lo, hi int, sums, dots []T) {
			x, g := a.gradient(w, lo, hi)
			a.addSums(sums, dots, x, g, lo)
			if !bn.Training {
				a.writeDX(w, x, g, lo)
			}
		})
		defer totals.Release()
		for c := range sums {
			dBias[c], dScale[c] = T(sums[c]), T(dots[c]*float64(invStd[c]))
		}
		if !bn.Training || bn.DX == nil {
			return
		}
		if a.dz.own != nil || a.parked != 0 { // the gradient is there, with all its digits
			a.dy, a.dy2, a.mask, a.rectified, a.curve.steps = a.dz, array[T]{}, nil, false, nil
		}
		a.dz, a.parked = array[T]{}, 0
	}

	if bn.Training {
		drift, tilt := room[3*g.lanes:], room[4*g.lanes:]
		for c := range g.channels {
			drift[c], tilt[c] = T(float64(dBias[c])/count), T(float64(dScale[c])*float64(invStd[c])/count)
		}
		a.drift, a.tilt = spread(&g, drift, drift[:g.channels], nil), spread(&g, tilt, tilt[:g.channels], nil)
	}
	g.sweep(func(w *workspace, lo, hi int) {
		x, g := a.gradient(w, lo, hi)
		a.writeDX(w, x, g, lo)
	})
}
