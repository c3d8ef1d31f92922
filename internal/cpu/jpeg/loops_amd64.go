//go:build !purego

package jpeg

import "github.com/spoolml/spool/internal/cpu/isa"

func init() {
	if isa.Active() != isa.Go {
		inverse, blend, double, toRGB = inverseAVX2, blendAVX2, doubleAVX2, toRGBAVX2
	}
}

func inverseAVX2(dst []byte, stride int, b *block, steps *[64]int32)
func blendAVX2(sums []uint16, near, far []byte, n int)
func doubleAVX2(dst []byte, sums []uint16, n int, even, odd uint16)
func toRGBAVX2(red, green, blue, luma, cb, cr []byte, n int)
