package dense

import (
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/isa"
)

// kernels are the inner loops for one instruction set and element type. Those
// in this file are plain Go, and say what their twins in assembly do.
type kernels[T Float] struct {
	lanes int // elements in a vector
	panel int // columns in the widest tile
	strip int // columns that transpose takes

	tile, lanewise tileTable[T]
	gather         [maxVectors]gatherFunc[T] // by vectors in a panel, less one
	transpose      func(dst, src []T, cols []int, first, stride, quads, ahead int)
	turnBack       func(c, sums, gain, bias, addend []T, cRows []int, stride, width, ahead, mode int)
	dots, blend    streamFunc[T]
	transform      [transformKinds]transformFunc[T] // float32 only
	peak           func(rounds int)                 // twelve vector multiply-adds a round; assembly only
}

const maxVectors = 4

type (
	// A tileTable has the kernels for 6 rows and for 4, by vectors in a row, less one.
	tileTable[T Float]     [2][maxVectors]tileFunc[T]
	tileFunc[T Float]      func(c, a, b, gain, bias, addend []T, cRows, aRows, aCols []int, width, ahead, mode int)
	gatherFunc[T Float]    func(dst, src []T, rows []int, first, panels, depth int)
	transformFunc[T Float] func(pixels []*T, spectrum, bias, tmp []T, first, stride, groups, vectors, pixelSkip, spectrumSkip int)
)

// The bits of a tile kernel's mode.
const (
	overwrite = 1 << iota
	withGain
	withBias
	withAddend
	withReLU
	unrounded // for [plainFinishSums]
)

// The Winograd transforms.
const (
	transformInput = iota
	transformFilter
	transformGrad
	transformOutput
	transformOutputReLU
	transformFilterGrad
	transformFilterGradAdd
	transformKinds
)

// The generated files add the sets that have assembly.
var (
	kernels32 = [isa.Count]*kernels[float32]{isa.Go: plainKernels32()}
	kernels64 = [isa.Count]*kernels[float64]{isa.Go: plainKernels[float64]()}
)

func activeKernels[T Float]() *kernels[T] {
	if k, ok := any(kernels32[isa.Active()]).(*kernels[T]); ok {
		return k
	}
	return any(kernels64[isa.Active()]).(*kernels[T])
}

const plainLanes = 4

func plainKernels[T Float]() *kernels[T] {
	return &kernels[T]{
		lanes: plainLanes, panel: plainLanes, strip: plainLanes,
		tile:      tileTable[T]{{plainTile[T]}, {plainTile[T]}},
		lanewise:  tileTable[T]{{plainLanewise[T]}, {plainLanewise[T]}},
		gather:    [maxVectors]gatherFunc[T]{plainGather[T]},
		transpose: plainTranspose[T],
		turnBack:  plainTurnBack[T],
		dots:      plainDots[T],
		blend:     plainBlend[T],
	}
}

func plainKernels32() *kernels[float32] {
	k := plainKernels[float32]()
	k.transform = [transformKinds]transformFunc[float32]{
		transformInput:         plainTransform{matrix: inputMatrix}.run,
		transformFilter:        plainTransform{matrix: filterMatrix}.run,
		transformGrad:          plainTransform{matrix: gradMatrix}.run,
		transformOutput:        plainTransform{matrix: gradMatrix, inverse: true, mode: overwrite | withBias}.run,
		transformOutputReLU:    plainTransform{matrix: gradMatrix, inverse: true, mode: overwrite | withBias | withReLU}.run,
		transformFilterGrad:    plainTransform{matrix: filterMatrix, inverse: true, mode: overwrite}.run,
		transformFilterGradAdd: plainTransform{matrix: filterMatrix, inverse: true}.run,
	}
	return k
}

// plainTile adds Σₖ a[aRows[i]+aCols[k]]·b[k, j] to c[cRows[i]+j] for every row
// i and every j below width, and finishes it as an [ending] does. b is packed: panel
// after panel, each len(aCols) rows of the tile's width. The rows are a whole
// number of tiles; to fill the last tile, its last row may be repeated. The
// assembly prefetches from a, ahead elements further on.
func plainTile[T Float](c, a, b, gain, bias, addend []T, cRows, aRows, aCols []int, width, _, mode int) {
	end := ending[T]{gain, bias, addend, mode}
	for i := 0; i < len(aRows) && (i == 0 || cRows[i] != cRows[i-1]); i += 2 {
		upper, lower := aRows[i], aRows[i+1]
		for j := 0; j < width; j += plainLanes {
			panel := b[j*len(aCols):]
			var u0, u1, u2, u3, l0, l1, l2, l3 T
			for k, col := range aCols {
				x, y, row := a[upper+col], a[lower+col], (*[plainLanes]T)(panel[k*plainLanes:])
				u0, l0 = u0+x*row[0], l0+y*row[0]
				u1, l1 = u1+x*row[1], l1+y*row[1]
				u2, l2 = u2+x*row[2], l2+y*row[2]
				u3, l3 = u3+x*row[3], l3+y*row[3]
			}
			end.finish(c, []T{u0, u1, u2, u3}, cRows[i], j)
			if cRows[i+1] != cRows[i] {
				end.finish(c, []T{l0, l1, l2, l3}, cRows[i+1], j)
			}
		}
	}
}

// plainLanewise is plainTile with a[aRows[i]+aCols[k]+j] as the left factor: a
// separate product for each column, as in a depthwise convolution.
func plainLanewise[T Float](c, a, b, gain, bias, addend []T, cRows, aRows, aCols []int, width, _, mode int) {
	end := ending[T]{gain, bias, addend, mode}
	for i := 0; i < len(aRows) && (i == 0 || cRows[i] != cRows[i-1]); i++ {
		for j := 0; j < width; j += plainLanes {
			panel := b[j*len(aCols):]
			var s0, s1, s2, s3 T
			for k, col := range aCols {
				x, row := (*[plainLanes]T)(a[aRows[i]+col+j:]), (*[plainLanes]T)(panel[k*plainLanes:])
				s0, s1, s2, s3 = s0+x[0]*row[0], s1+x[1]*row[1], s2+x[2]*row[2], s3+x[3]*row[3]
			}
			end.finish(c, []T{s0, s1, s2, s3}, cRows[i], j)
		}
	}
}

// plainTurnBack finishes sums[j·stride+i] into c[cRows[i]+j], as an [ending] that overwrites
// does, for every j below width. The assembly takes 16 bytes' worth of rows, and whole strips.
// It prefetches from c and the addend, ahead elements further on.
func plainTurnBack[T Float](c, sums, gain, bias, addend []T, cRows []int, stride, width, _, mode int) {
	end := ending[T]{gain, bias, addend, mode | overwrite}
	for i, row := range cRows {
		for j := range width {
			end.finish(c, sums[j*stride+i:][:1], row, j)
		}
	}
}

// plainGather packs that many panels of the matrix whose row k starts at
// src[first+rows[k]]. There is at least one row, and a panel has room for depth of them.
func plainGather[T Float](dst, src []T, rows []int, first, panels, depth int) {
	for k, row := range rows {
		for p := range panels {
			*(*[plainLanes]T)(dst[(p*depth+k)*plainLanes:]) = [plainLanes]T(src[first+row+p*plainLanes:])
		}
	}
}

// plainTranspose sets dst[k·stride+j] = src[cols[j]+first+k] for one strip of
// columns, and for as many k as fill quads times 16 bytes. The assembly prefetches
// from src, ahead elements further on.
func plainTranspose[T Float](dst, src []T, cols []int, first, stride, quads, _ int) {
	for j, col := range cols {
		for k, x := range src[col+first:][:quads*16/sizeOf[T]()] {
			dst[k*stride+j] = x
		}
	}
}

// A plainTransform takes a square of pixels X to its spectrum (M·X·Mᵀ)ᵀ, or a
// spectrum S to the pixels (Mᵀ·S·M)ᵀ, which it finishes as mode says.
type plainTransform struct {
	matrix  [][]float32
	inverse bool
	mode    int
}

// run transforms groups of vectors of channels. A channel's pixels are at its
// index, which starts at first, from each pointer; its 36 frequencies are
// stride apart. After each group both sides skip some elements. The assembly
// needs 36 vectors of room in tmp.
func (t plainTransform) run(pixels []*float32, spectrum, bias, _ []float32, first, stride, groups, vectors, pixelSkip, spectrumSkip int) {
	side, width := len(t.matrix[0]), vectors*plainLanes
	for g := range groups {
		for v := 0; v < width; v += plainLanes {
			channel, frequencies := first+g*(width+pixelSkip)+v, spectrum[g*(width+spectrumSkip)+v:]
			pixel := func(i int) *quad { return (*quad)(unsafe.Add(unsafe.Pointer(pixels[i]), 4*channel)) }
			var square, half [36]quad
			if t.inverse {
				for i := range square {
					square[i] = quad(frequencies[i*stride:])
				}
				t.apply(&half, &square, 6, 6, side, 1, 6)
				t.apply(&square, &half, side, 6, side, side, 1)
				end := ending[float32]{bias: bias, mode: t.mode}.from(channel)
				for i := range side * side {
					end.finish(pixel(i)[:], square[i][:], 0, 0)
				}
				continue
			}
			for i := range side * side {
				square[i] = *pixel(i)
			}
			t.apply(&half, &square, side, side, 6, 1, side)
			t.apply(&square, &half, 6, side, 6, 6, 1)
			for i := range square {
				*(*quad)(frequencies[i*stride:]) = square[i]
			}
		}
	}
}

type quad = [plainLanes]float32

// apply multiplies each of src's rows, of in elements, by the matrix, and
// spreads the out elements of each product over dst with the given strides.
func (t plainTransform) apply(dst, src *[36]quad, rows, in, out, rowStride, stride int) {
	for r := range rows {
		for i := range out {
			var s0, s1, s2, s3 float32
			for j := range in {
				row, col := i, j
				if t.inverse {
					row, col = j, i
				}
				if m, x := t.matrix[row][col], &src[r*in+j]; m != 0 {
					s0, s1, s2, s3 = s0+m*x[0], s1+m*x[1], s2+m*x[2], s3+m*x[3]
				}
			}
			dst[r*rowStride+i*stride] = quad{s0, s1, s2, s3}
		}
	}
}
