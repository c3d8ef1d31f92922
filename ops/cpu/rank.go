package cpu

import (
	"math"
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

func (*backend) TopK(values, indices, x *tensor.Tensor, largest bool) {
	computing(x.DType(), topK[float32], topK[float64], topK[int64])(values, indices, x, largest)
}

// A ranked is a place in a row, with a key that is smaller for a better value.
type ranked struct {
	key   uint64
	place int
}

// rising returns a key in the order of the values, with NaN last and −0 as 0.
func rising[T number](v T) uint64 {
	const top = 1 << 63
	if T(1)/2 == 0 {
		return uint64(int64(v)) ^ top
	}
	if v != v {
		return math.MaxUint64
	}
	bits := math.Float64bits(float64(v) + 0)
	if unsafe.Sizeof(v) == 4 {
		bits = uint64(math.Float32bits(float32(v)+0)) << 32 // a byte fewer to sort by
	}
	return bits ^ (uint64(int64(bits)>>63) | top)
}

// topK collects the values that beat the k-th best so far, and sorts them
// whenever there are 2k.
func topK[T number](values, indices, x *tensor.Tensor, largest bool) {
	src, dst, places := arrayOf[T](x), arrayOf[T](values), kernel.Data[int64](indices)
	n, k, flip := x.Dim(1), values.Dim(1), uint64(0)
	if largest {
		flip = math.MaxUint64
	}
	parallel.For(x.Dim(0), indexGrain/n, func(lo, hi int) {
		w := borrowWorkspace()
		defer w.release()
		buf, best, spare := tileOf[T](w, 0), make([]ranked, 0, min(2*k, n)), make([]ranked, min(2*k, n))
		for row := lo; row < hi; row++ {
			best = best[:0]
			sorted := false // whether best[k-1] is a bar to clear
			var bar [1]T
			for start := 0; start < n; start += tile {
				for i, v := range src.read(buf, row*n+start, 1, min(tile, n-start)) {
					if sorted && (largest && v <= bar[0] || !largest && v >= bar[0]) {
						continue
					}
					if key := rising(v) ^ flip; !sorted || key < best[k-1].key {
						if best = append(best, ranked{key, start + i}); len(best) == 2*k {
							sortRanked(best, spare)
							best, sorted = best[:k], true
							src.load(bar[:], row*n+best[k-1].place, 1)
						}
					}
				}
			}
			if !sorted || len(best) > k {
				sortRanked(best, spare)
			}
			for start := 0; start < k; start += tile {
				part := buf[:min(tile, k-start)]
				for i := range part {
					place := best[start+i].place
					if places[row*k+start+i] = int64(place); src.own != nil {
						part[i] = src.own[row*n+place]
					} else {
						src.load(part[i:i+1], row*n+place, 1)
					}
				}
				dst.store(part, row*k+start, 1)
			}
		}
	})
}

// sortRanked sorts by key, and keeps the order of equals. A long list goes a byte at a
// time, through spare, and skips the bytes that all its keys share.
func sortRanked(list, spare []ranked) {
	if len(list) < 96 {
		for i, r := range list {
			for ; i > 0 && list[i-1].key > r.key; i-- {
				list[i] = list[i-1]
			}
			list[i] = r
		}
		return
	}
	var differ uint64
	for _, r := range list {
		// The unused digits of a float32 are all ones if it is negative, and else all zeros.
		differ |= r.key ^ uint64(int64(r.key)>>63) ^ list[0].key ^ uint64(int64(list[0].key)>>63) | 1<<63
	}
	from, to := list, spare[:len(list)]
	for shift := 0; shift < 64; shift += 8 {
		if byte(differ>>shift) == 0 {
			continue
		}
		sortByByte(to, from, uint(shift))
		from, to = to, from
	}
	copy(list, from)
}

// sortByByte fills to from from, in the order of one byte of the keys. It reads four keys at a
// time, since a processor may hold a read back until it knows where earlier writes go.
func sortByByte(to, from []ranked, shift uint) {
	var next [256]int
	digit := func(i int) byte { return byte(from[i].key >> (shift & 63)) }
	take := func(digit byte) int {
		next[digit]++
		return next[digit] - 1
	}
	whole := len(from) &^ 3
	for i := 0; i < whole; i += 4 {
		a, b, c, d := digit(i), digit(i+1), digit(i+2), digit(i+3)
		_, _, _, _ = take(a), take(b), take(c), take(d)
	}
	for i := whole; i < len(from); i++ {
		take(digit(i))
	}
	for digit, sum := 0, 0; digit < len(next); digit++ {
		next[digit], sum = sum, sum+next[digit]
	}
	for i := 0; i < whole; i += 4 {
		a, b, c, d := digit(i), digit(i+1), digit(i+2), digit(i+3)
		to[take(a)], to[take(b)], to[take(c)], to[take(d)] = from[i], from[i+1], from[i+2], from[i+3]
	}
	for i := whole; i < len(from); i++ {
		to[take(digit(i))] = from[i]
	}
}
