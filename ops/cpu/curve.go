package cpu

import (
	"sync"
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A curve takes a strip at a time through the loops that Map would use, and rounds each
// term to its type, so it gives the bits of the maps that it stands for.
type curve[T number] struct {
	steps kernel.Curve
	input tensor.DType
}

// A curveRoom has a slot for each term, and one to round through.
type curveRoom [kernel.CurveSteps + kernel.MaxCurve + 1]slot

var curveRooms = sync.Pool{New: func() any { return new(curveRoom) }}

// apply sets out, which may be the input, from the input and the gradient. It overwrites the input.
// If the caller will round out to a type, it names that, and otherwise 0.
func (c curve[T]) apply(out, input, gradient []T, stored tensor.DType) {
	room, loops := curveRooms.Get().(*curveRoom), &vec.For[T]().Map
	defer curveRooms.Put(room)
	round := func(values []T, dtype tensor.DType) {
		if dtype != dtypeOf[T]() {
			roundThrough(values, values, dtype, as[byte](room[len(room)-1][:]))
		}
	}
	var terms [len(room)][]T
	for lo := 0; lo < len(out); lo += strip {
		n := min(strip, len(out)-lo)
		terms[kernel.CurveInput], terms[kernel.CurveGradient] = input[lo:][:n], rest(gradient, lo)
		round(terms[kernel.CurveInput], c.input)
		for i, s := range c.steps {
			dst := out[lo:][:n]
			if i < len(c.steps)-1 {
				dst = unsafe.Slice((*T)(unsafe.Pointer(&room[i])), n)
			}
			var in [3][]T
			for k, arg := range s.Args {
				in[k] = terms[arg]
			}
			loops[s.Op](dst, in[0], in[1], in[2], T(s.P), T(s.Q))
			if i < len(c.steps)-1 || s.DType != stored {
				round(dst, s.DType)
			}
			terms[kernel.CurveSteps+i] = dst
		}
	}
}
