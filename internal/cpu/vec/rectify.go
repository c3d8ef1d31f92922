package vec

import "github.com/spoolml/spool/internal/kernel"

// rectifyMask rectifies y in place, and sets a bit, lowest first, for each
// element that passed unchanged. The last byte's spare bits are cleared.
func rectifyMask[T Number](y []T, mask []byte, slope, bound T) {
	clear(mask[:(len(y)+7)/8])
	for i, v := range y {
		if stopped := v <= 0 || kernel.Clipped(v, bound); !stopped {
			mask[i/8] |= 1 << (i % 8)
		}
		y[i] = kernel.Rectified(v, slope, bound)
	}
}

// applyMask sets y to a + b times one of two factors, as the element's bit is
// set or not. b may be empty. An unset factor of 0 gives exactly 0.
func applyMask[T Number](y, a, b []T, mask []byte, set, unset T) {
	for i := range y {
		v := a[i]
		if len(b) > 0 {
			v += b[i]
		}
		y[i] = kernel.Choose(mask[i/8]>>(i%8)&1 != 0, set*v, kernel.Damp(v, unset))
	}
}
