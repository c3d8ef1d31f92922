package cudnn

import (
	"fmt"
	"math"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

var allTypes = append([]tensor.DType{tensor.Int64, tensor.Uint8, tensor.Bool}, floatTypes...)

// mapKernelFor returns the specialisation that op has for dtype, if the contract allows it.
func mapKernelFor(op kernel.MapOp, dtype tensor.DType) (k mapKernel, ok bool) {
	k = mapKernel{op: op, in: dtype, out: dtype, third: dtype, width: widthOf(dtype)}
	for _, first := range []kernel.MapOp{kernel.Copy, kernel.Add, kernel.MulAdd} {
		if op >= first {
			k.arity++
		}
	}
	switch op {
	case kernel.Equal, kernel.NotEqual, kernel.Less, kernel.LessEqual:
		k.out = tensor.Bool
	case kernel.Where:
		k.third = tensor.Bool
	case kernel.Fill, kernel.Iota, kernel.Copy, kernel.Affine, kernel.Abs, kernel.Sign, kernel.Clamp, kernel.FromEnd,
		kernel.Add, kernel.Sub, kernel.Mul, kernel.Min, kernel.Max, kernel.Fmod, kernel.Quotient:
	default:
		return k, dtype.IsFloat()
	}
	return k, true
}

func TestMapFunctions(t *testing.T) {
	edges := []float64{0, 1, -1, 2, 3, -30, 30, -200, 200, math.Inf(1), math.Inf(-1), math.NaN()}
	for _, dtype := range allTypes {
		t.Run(dtype.String(), func(t *testing.T) {
			t.Parallel()
			dev := openGPU(t)
			for op := range kernel.NumMapOps {
				k, ok := mapKernelFor(op, dtype)
				if !ok {
					continue
				}
				agree(t, dev, kernel.Formulas[op].Name, func(b *bench) results {
					const n = 1003
					// The first elements pair every edge with every other.
					operand := func(dtype tensor.DType, period int) *tensor.Tensor {
						return b.of(dtype, layout.RowMajor, []int{n}, func(i int) float64 {
							switch {
							case !dtype.IsFloat():
								return float64(b.rng.IntN(5))
							case i < len(edges)*len(edges):
								return edges[i/period%len(edges)]
							}
							return 2 * b.rng.NormFloat64()
						})
					}
					m := &kernel.Map{Op: op, Out: b.blank(k.out, layout.RowMajor, n), P: 2, Q: 3}
					if dtype.IsFloat() {
						m.P, m.Q = 0.25, 2
					}
					all := [3]*tensor.Tensor{operand(dtype, 1), operand(dtype, len(edges)), operand(k.third, 5)}
					clear(all[k.arity:])
					m.A, m.B, m.C = all[0], all[1], all[2]
					b.Map(m)
					return results{"out": m.Out}
				})
			}
		})
	}
}

func TestMapConversions(t *testing.T) {
	dev := openGPU(t)
	for _, from := range allTypes {
		for _, to := range allTypes {
			agree(t, dev, fmt.Sprint(from, " to ", to), func(b *bench) results {
				x := b.of(from, layout.RowMajor, []int{77}, func(i int) float64 { return float64(i) * 0.7 })
				out := b.blank(to, layout.RowMajor, 77)
				b.Map(&kernel.Map{Op: kernel.Copy, Out: out, A: x})
				return results{"out": out}
			})
		}
	}
}

// views returns tensors of one shape, of rank 4, in every kind of layout.
func (b *bench) views(dtype tensor.DType, shape ...int) results {
	n, c, h, w := shape[0], shape[1], shape[2], shape[3]
	return results{
		"contiguous":    b.random(dtype, layout.RowMajor, shape...),
		"channels-last": b.random(dtype, layout.ChannelsLast(4), shape...),
		"batch-last":    b.random(dtype, layout.Order{1, 2, 3, 0}, shape...),
		"offset":        b.random(dtype, layout.RowMajor, layout.Len(shape)+1).Slice(0, 1, layout.Len(shape)+1, 1).Reshape(shape...),
		"cropped":       b.random(dtype, layout.RowMajor, n, c, h, w+3).Slice(3, 2, w+2, 1),
		"stepped":       b.random(dtype, layout.RowMajor, n, c, h, 2*w).Slice(3, 0, 2*w, 2),
		"per-channel":   b.random(dtype, layout.RowMajor, c, 1, 1).Expand(shape...),
		"constant":      b.random(dtype, layout.RowMajor, 1).Expand(shape...),
	}
}

func TestMapLayouts(t *testing.T) {
	dev := openGPU(t)
	for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float32, tensor.Int64} {
		for _, shape := range [][]int{{2, 72, 5, 16}, {17, 3, 5, 7}, {1, 1, 1, 1}} {
			agree(t, dev, fmt.Sprint(dtype, shape), func(b *bench) results {
				r, in, outs := results{}, b.views(dtype, shape...), b.views(dtype, shape...)
				for name, x := range in {
					for _, order := range []layout.Order{layout.RowMajor, layout.ChannelsLast(4)} {
						out := b.blank(dtype, order, shape...)
						b.Map(&kernel.Map{Op: kernel.Sub, Out: out, A: x, B: in["channels-last"]})
						r[fmt.Sprint(name, order)] = out
					}
					if out := outs[name]; name != "per-channel" && name != "constant" {
						b.Map(&kernel.Map{Op: kernel.Sub, Out: out, A: out, B: in["contiguous"]})
						r[name+" in place"] = out
					}
				}
				return r
			})
		}
	}
}

// Wide operands and a condition share the tiled kernel's memory.
func TestMapWhereTurned(t *testing.T) {
	agree(t, openGPU(t), "Where", func(b *bench) results {
		turned, out := layout.Order{1, 0}, b.blank(tensor.Float64, layout.RowMajor, 70, 90)
		cond := b.of(tensor.Bool, turned, out.Shape(), func(int) float64 { return float64(b.rng.IntN(2)) })
		b.Map(&kernel.Map{Op: kernel.Where, Out: out, A: b.random(tensor.Float64, turned, 70, 90), B: b.random(tensor.Float64, layout.RowMajor, 70, 90), C: cond})
		return results{"out": out}
	})
}

func TestReduce(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float64, tensor.Int64, tensor.Bool} {
		t.Run(dtype.String(), func(t *testing.T) {
			t.Parallel()
			dev := openGPU(t)
			for op := range kernel.ArgMin + 1 {
				for _, shape := range [][]int{{6, 40, 3, 8}, {9000, 2, 1, 4}} {
					agree(t, dev, fmt.Sprint("fold ", op, shape), func(b *bench) results { return b.folds(op, dtype, shape) })
				}
			}
		})
	}
}

// folds reduces every kind of view over many sets of axes.
func (b *bench) folds(op kernel.ReduceOp, dtype tensor.DType, shape []int) results {
	r, to := results{}, dtype
	if op >= kernel.ArgMax || op == kernel.Sum && !dtype.IsFloat() {
		to = tensor.Int64
	}
	for name, x := range b.views(dtype, shape...) {
		for _, axes := range [][]int{{}, {0}, {1}, {3}, {2, 3}, {0, 2, 3}, {0, 1, 2, 3}} {
			kept := x.Shape()
			for _, axis := range axes {
				kept[axis] = 1
			}
			if op >= kernel.ArgMax && len(axes) > 1 || kept[0] > 1000 {
				continue
			}
			out := b.blank(to, layout.RowMajor, kept...)
			b.Reduce(&kernel.Reduce{Op: op, Out: out, X: x, Scale: 0.5})
			r[fmt.Sprint(name, axes)] = out
		}
	}
	return r
}

func TestReduceNotFinite(t *testing.T) {
	dev := openGPU(t)
	for op := range kernel.ArgMin + 1 {
		agree(t, dev, fmt.Sprint("not finite, fold ", op), func(b *bench) results {
			x := b.of(tensor.Float32, layout.RowMajor, []int{3, 5000}, func(i int) float64 {
				if i < 5000 && i%1700 == 1699 {
					return math.NaN()
				}
				return []float64{1, math.Inf(1), math.Inf(-1)}[i/5000]
			})
			out := b.blank(tensor.Float32, layout.RowMajor, 3, 1)
			if op >= kernel.ArgMax {
				out = b.blank(tensor.Int64, layout.RowMajor, 3, 1)
			}
			b.Reduce(&kernel.Reduce{Op: op, Out: out, X: x, Scale: 1})
			return results{"out": out}
		})
	}
}

// Among seven reductions are two kinds, one with more than a launch takes. The tall ones share rows among blocks.
func TestReductionsThatShareALaunch(t *testing.T) {
	dev := openGPU(t)
	for _, rows := range []int{5, 9000} {
		agree(t, dev, fmt.Sprint(rows, " rows"), func(b *bench) results {
			r, all := results{}, make([]*kernel.Reduce, 7)
			for i := range all {
				x := b.of(tensor.Float32, layout.RowMajor, []int{rows, 24}, func(at int) float64 { return float64((at*(i+3))%(17+i) - 8) })
				all[i] = &kernel.Reduce{Op: []kernel.ReduceOp{kernel.Sum, kernel.Sum, kernel.Largest}[i%3], Out: b.blank(tensor.Float32, layout.RowMajor, 1, 24), X: x, Scale: float64(i + 1)}
				r[fmt.Sprint(i)] = all[i].Out
			}
			if gpu, ok := b.Backend.(*backend); ok {
				gpu.reduceAll(all)
				return r
			}
			for _, one := range all {
				b.Reduce(one)
			}
			return r
		})
	}
}
