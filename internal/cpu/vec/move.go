package vec

import (
	"github.com/spoolml/spool/internal/half"
	"github.com/spoolml/spool/internal/kernel"
)

// transpose sets dst[r·dstStep + c] = src[c·srcStep + r] for each row r and
// column c.
func transpose[T Number](dst, src []T, rows, cols, dstStep, srcStep int) {
	if rows < cols { // the inner loop is the longer
		for r := range rows {
			row := dst[r*dstStep:][:cols]
			for c := range row {
				row[c] = src[c*srcStep+r]
			}
		}
		return
	}
	for c := range cols {
		for r, v := range src[c*srcStep:][:rows] {
			dst[r*dstStep+c] = v
		}
	}
}

// evens sets dst[i] = src[2i].
func evens[T Number](dst, src []T) {
	for i := range dst {
		dst[i] = src[2*i]
	}
}

// reverse fills dst with as many of src's first elements, last first. The two do not overlap.
func reverse[T Number](dst, src []T) {
	for i, v := range src[:len(dst)] {
		dst[len(dst)-1-i] = v
	}
}

// scaleRows sets dst[r·dstStep + c] = scales[r]·src[r·srcStep + c] for each c below width.
func scaleRows[T Number](dst, src, scales []T, width, dstStep, srcStep int) {
	for r, scale := range scales {
		for c, v := range src[r*srcStep:][:width] {
			dst[r*dstStep+c] = v * scale
		}
	}
}

// prefetch says that x will soon be needed.
func prefetch[T Number]([]T) {}

func convert[To, From Number](dst []To, src []From) {
	for i, v := range src[:len(dst)] {
		dst[i] = To(v)
	}
}

func fromFloat16[T Number](dst []T, src []uint16) {
	for i := range dst {
		dst[i] = T(half.Float16(src[i]).Float32())
	}
}

func fromBytes[T Number](dst []T, src []byte) {
	for i := range dst {
		dst[i] = T(src[i])
	}
}

func toTruths[T Number](dst []byte, src []T) {
	for i := range dst {
		dst[i] = byte(kernel.Choose[int64](src[i] != 0, 1, 0))
	}
}

func fromBFloat16[T Number](dst []T, src []uint16) {
	for i := range dst {
		dst[i] = T(half.BFloat16(src[i]).Float32())
	}
}

func toFloat16[T Number](dst []uint16, src []T) {
	for i := range dst {
		dst[i] = uint16(half.ToFloat16(float32(src[i])))
	}
}

func toBFloat16[T Number](dst []uint16, src []T) {
	for i := range dst {
		dst[i] = uint16(half.ToBFloat16(float32(src[i])))
	}
}

// roundToBFloat16 is toBFloat16 and back. dst may be src.
func roundToBFloat16[T Number](dst, src []T) {
	for i := range dst {
		dst[i] = T(half.ToBFloat16(float32(src[i])).Float32())
	}
}
