package dense

import (
	"runtime/debug"
	"slices"

	"github.com/spoolml/spool/internal/cpu/isa"
)

type kernelSet struct {
	name string
	use  func() (restore func())
}

// kernelSets lists those that the processor has. If AVX-512 is not among them,
// a model of it stands in, so that the blocking for its wide tiles still runs.
func kernelSets() (sets []kernelSet) {
	if raceDetector() { // which cannot see into assembly
		return []kernelSet{{"go", func() func() { return isa.Use(isa.Go) }}}
	}
	for _, s := range isa.Available() {
		sets = append(sets, kernelSet{s.String(), func() func() { return isa.Use(s) }})
	}
	if slices.Contains(isa.Available(), isa.AVX512) {
		return sets
	}
	return append(sets, kernelSet{"a model of avx512", func() func() {
		restore, single, double := isa.Use(isa.Go), kernels32[isa.Go], kernels64[isa.Go]
		kernels32[isa.Go], kernels64[isa.Go] = widened(single), widened(double)
		return func() {
			kernels32[isa.Go], kernels64[isa.Go] = single, double
			restore()
		}
	}})
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// widened returns kernels in Go with the sizes, and the demands, of AVX-512's.
func widened[T Float](plain *kernels[T]) *kernels[T] {
	lanes := 64 / sizeOf[T]()
	k := &kernels[T]{lanes: lanes, panel: maxVectors * lanes, strip: lanes / 2, transpose: plain.transpose, turnBack: plain.turnBack}
	for v := range maxVectors {
		panel := (v + 1) * lanes
		for i, rows := range []int{6, 4} {
			k.tile[i][v], k.lanewise[i][v] = modelTile[T](rows, panel, 0), modelTile[T](rows, panel, 1)
		}
		k.gather[v] = func(dst, src []T, rows []int, first, panels, depth int) {
			for p := range panels {
				for i, row := range rows {
					copy(dst[(p*depth+i)*panel:][:panel], src[first+row+p*panel:][:panel])
				}
			}
		}
	}
	k.dots = func(out, x, w []T, stride, vectors int) { plain.dots(out, x, w, stride, vectors*lanes/plainLanes) }
	k.blend = func(out, x, w []T, stride, vectors int) { plain.blend(out, x, w, stride, vectors*lanes/plainLanes) }
	for kind, transform := range plain.transform {
		if transform != nil {
			k.transform[kind] = func(pixels []*T, spectrum, bias, tmp []T, first, stride, groups, vectors, pixelSkip, spectrumSkip int) {
				clear(tmp[:frequencies*lanes])
				transform(pixels, spectrum, bias, tmp, first, stride, groups, vectors*lanes/plainLanes, pixelSkip, spectrumSkip)
			}
		}
	}
	return k
}

func modelTile[T Float](rows, panel, laneStride int) tileFunc[T] {
	return func(c, a, b, gain, bias, addend []T, cRows, aRows, aCols []int, width, _, mode int) {
		sums, end := make([]T, panel), ending[T]{gain, bias, addend, mode}
		for top := 0; top < len(aRows); top += rows {
			for left := 0; left < width; left += panel {
				for i := top; i < top+rows; i++ {
					if i > top && cRows[i] == cRows[i-1] {
						continue
					}
					clear(sums)
					for k, col := range aCols {
						from := a[aRows[i]+col+left*laneStride:]
						for j, y := range b[left*len(aCols)+k*panel:][:panel] {
							sums[j] += from[j*laneStride] * y
						}
					}
					end.finish(c, sums, cRows[i], left)
				}
			}
		}
	}
}
