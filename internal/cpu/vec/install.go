//go:build (amd64 || arm64) && !purego

package vec

import (
	"sync"

	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/kernel"
)

// install makes k the loops of an instruction set. A few of them work only on
// whole vectors, of so many lanes; here their Go twins get the rest.
func install(set isa.Set, k *Kernels[float32], lanes int) {
	whole := *k
	k.RectifyMask = func(y []float32, mask []byte, slope, bound float32) {
		whole.RectifyMask(y, mask, slope, bound)
		done := len(y) &^ (lanes - 1)
		rectifyMask(y[done:], mask[done/8:], slope, bound)
	}
	k.ApplyMask = func(y, a, b []float32, mask []byte, set, unset float32) {
		whole.ApplyMask(y, a, b, mask, set, unset)
		done := len(y) &^ (lanes - 1)
		applyMask(y[done:], a[done:], b[min(done, len(b)):], mask[done/8:], set, unset)
	}
	k.Uniforms = func(dst []float32, key0, key1, count0, count1 uint32) {
		whole.Uniforms(dst, key0, key1, count0, count1)
		done := len(dst) &^ (4*lanes - 1)
		uniforms(dst[done:], key0, key1, count0+uint32(done/4), count1)
	}
	k.Transpose = func(dst, src []float32, rows, cols, dstStep, srcStep int) {
		whole.Transpose(dst, src, rows, cols, dstStep, srcStep)
		r, c, rest := rows&^(lanes-1), cols&^(lanes-1), transpose[float32]
		if set == isa.AVX512 {
			rest = float32s[isa.AVX2].Transpose
		}
		if r < rows && c > 0 {
			rest(dst[r*dstStep:], src[r:], rows-r, c, dstStep, srcStep)
		}
		if c < cols {
			rest(dst[c:], src[c*srcStep:], rows, cols-c, dstStep, srcStep)
		}
	}
	k.ToBFloat16 = func(dst []uint16, src []float32) {
		done := len(dst) &^ (2*lanes - 1)
		if IsNaN(k.numbersToBFloat16(dst, src)) {
			done = 0
		}
		if done < len(dst) {
			whole.ToBFloat16(dst[done:], src[done:])
		}
	}
	k.FromFloat64 = func(dst []float32, src []float64) {
		whole.FromFloat64(dst, src)
		done := len(dst) &^ (lanes - 1)
		convert(dst[done:], src[done:])
	}
	k.ToFloat64 = func(dst []float64, src []float32) {
		whole.ToFloat64(dst, src)
		done := len(dst) &^ (lanes - 1)
		convert(dst[done:], src[done:])
	}
	exact := maps[float32]()
	for _, op := range partial {
		k.Map[op] = mended(k, whole.Map[op], exact[op])
	}
	k.Map[kernel.PowScalar] = withShortCuts(k, k.Map[kernel.PowScalar])
	float32s[set], float64s[set] = k, withDoubles(k, lanes)
}

// withDoubles returns the loops of float64, with k's assembly for them.
func withDoubles(k *Kernels[float32], lanes int) *Kernels[float64] {
	wide := plain[float64]()
	for op, whole := range k.doubles {
		if twin := wide.Map[op]; whole != nil {
			wide.Map[op] = func(out, a, b, c []float64, p, q float64) {
				whole(out, a, b, c, p, q)
				if done := len(out) &^ (lanes - 1); done < len(out) {
					twin(out[done:], a[done:], b[done:], c[min(done, len(c)):], p, q)
				}
			}
		}
	}
	return wide
}

// withShortCuts is powScalar from k's loops, with general for the other powers.
func withShortCuts(k *Kernels[float32], general MapFunc[float32]) MapFunc[float32] {
	return func(out, a, _, _ []float32, p, _ float32) {
		switch p {
		case 1:
			copy(out, a)
		case 2:
			k.Map[kernel.Mul](out, a, a, nil, 0, 0)
		case 0.5:
			k.Map[kernel.Sqrt](out, a, nil, nil, 0, 0)
		case -0.5:
			k.Map[kernel.Rsqrt](out, a, nil, nil, 0, 0)
		case 3, -1, -2:
			multiplyOut(k, out, a, p)
		default:
			general(out, a, nil, nil, p, 0)
		}
	}
}

// multiplyOut raises a to the power 3, −1 or −2.
func multiplyOut(k *Kernels[float32], out, a []float32, p float32) {
	fill, mul, div := k.Map[kernel.Fill], k.Map[kernel.Mul], k.Map[kernel.Div]
	room := runs.Get().(*run) // since out may be a
	defer runs.Put(room)
	for at := 0; at < len(out); at += len(room) {
		n := min(len(room), len(out)-at)
		y, x, other := out[at:][:n], a[at:], room[:n]
		if p == 3 {
			mul(other, x, x, nil, 0, 0)
			mul(y, other, x, nil, 0, 0)
			continue
		}
		if p == -2 {
			mul(y, x, x, nil, 0, 0)
			x = y
		}
		fill(other, nil, nil, nil, 1, 0)
		div(y, other, x, nil, 0, 0)
	}
}

// partial lists the maps whose assembly gives NaN outside their ordinary range.
var partial = []kernel.MapOp{
	kernel.Sin, kernel.Cos, kernel.Tan, kernel.Asin, kernel.Acos, kernel.Atan, kernel.Atan2,
	kernel.Expm1, kernel.Sinh, kernel.Cosh, kernel.Asinh, kernel.Acosh, kernel.Atanh, kernel.Pow, kernel.PowScalar,
	kernel.Fmod, kernel.Quotient,
}

type run = [1024]float32

var runs = sync.Pool{New: func() any { return new(run) }}

// mended returns the loop that takes fast's results, and exact's where those are NaN.
func mended(k *Kernels[float32], fast, exact MapFunc[float32]) MapFunc[float32] {
	return func(out, a, b, _ []float32, p, q float32) {
		room := runs.Get().(*run) // since out may be an operand
		defer runs.Put(room)
		if len(b) < len(out) {
			b = a
		}
		for at := 0; at < len(out); at += len(room) {
			y, a, b := room[:min(len(room), len(out)-at)], a[at:], b[at:]
			if fast(y, a, b, nil, p, q); IsNaN(k.Sum(y)) {
				for i, v := range y {
					if IsNaN(v) {
						exact(y[i:i+1], a[i:], b[i:], nil, p, q)
					}
				}
			}
			copy(out[at:], y)
		}
	}
}
