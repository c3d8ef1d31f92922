package cudnn

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func TestSoftmax(t *testing.T) {
	dev := openGPU(t)
	for _, dtype := range floatTypes {
		for _, shape := range [][]int{{130, 10, 1}, {3, 4104, 1}, {3, 1001, 1}, {2, 21, 45}, {5, 300, 3}, {1, 1, 1}} {
			agree(t, dev, fmt.Sprint(dtype, shape), func(b *bench) results {
				x := b.of(dtype, layout.RowMajor, shape, func(i int) float64 {
					if i%97 == 5 {
						return math.Inf(-1)
					}
					return 200 + 3*b.rng.NormFloat64()
				})
				r := results{"plain": b.like(x), "log": b.like(x)}
				b.Softmax(r["plain"], x, false)
				b.Softmax(r["log"], x, true)
				return r
			})
		}
	}
}

func TestCumSum(t *testing.T) {
	dev := openGPU(t)
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float64, tensor.Int64} {
		for _, shape := range [][]int{{3, 1, 2}, {3, 2, 1}, {2, 4, 5}, {2, 5, 300}, {4, 1000, 1}} {
			agree(t, dev, fmt.Sprint(dtype, shape), func(b *bench) results {
				x := b.of(dtype, layout.RowMajor, shape, func(i int) float64 { return float64(i%7 - 2) })
				r := results{"forwards": b.like(x), "backwards": b.like(x)}
				b.CumSum(r["forwards"], x, false)
				b.CumSum(r["backwards"], x, true)
				return r
			})
		}
	}
}

func TestCumProd(t *testing.T) {
	dev := openGPU(t)
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float64} {
		for _, shape := range [][]int{{3, 1, 2}, {3, 2, 1}, {2, 4, 5}, {2, 5, 300}, {4, 1000, 1}} {
			agree(t, dev, fmt.Sprint(dtype, shape), func(b *bench) results {
				x := b.of(dtype, layout.RowMajor, shape, func(i int) float64 { return []float64{1.25, -0.8, 1}[i%3] * float64(min(i%1700, 1)) })
				dy := b.of(dtype, layout.RowMajor, shape, func(i int) float64 { return float64(i%7 - 2) })
				r := results{"y": b.like(x), "dx": b.like(x)}
				b.CumProd(r["y"], x)
				b.CumProdGrad(r["dx"], dy, x, r["y"])
				return r
			})
		}
	}
}

func (b *bench) crossEntropy(dtype tensor.DType, rows, classes int, reduction kernel.Reduction) *kernel.CrossEntropy {
	wide := kernel.Wide(dtype)
	ce := &kernel.CrossEntropy{
		X: b.random(dtype, layout.RowMajor, rows, classes), Target: b.below(classes, rows), Ignore: 2, Reduction: reduction,
		Loss: b.blank(wide, layout.RowMajor), LogSumExp: b.blank(wide, layout.RowMajor, rows),
	}
	switch reduction {
	case kernel.MeanReduction:
		ce.Total = b.like(ce.Loss)
	case kernel.NoReduction:
		ce.Loss = b.like(ce.LogSumExp)
	default:
	}
	return ce
}

func TestCrossEntropy(t *testing.T) {
	dev := openGPU(t)
	for _, dtype := range floatTypes {
		for _, shape := range [][2]int{{128, 10}, {70, 1000}, {3000, 7}, {5, 20001}, {300, 67}, {270, 151}} {
			for variant := range 12 {
				agree(t, dev, fmt.Sprint(dtype, shape, " variant ", variant), func(b *bench) results {
					ce := b.crossEntropy(dtype, shape[0], shape[1], kernel.Reduction(variant%3))
					ce.Smoothing = 0.1 * float64(variant/3%2)
					if variant == 2 {
						b.Map(&kernel.Map{Op: kernel.Affine, Out: ce.X, A: ce.X, P: 1, Q: 3000})
					}
					if variant >= 6 {
						ce.Weight = b.of(kernel.Wide(dtype), layout.RowMajor, shape[1:], func(int) float64 { return 0.5 + b.rng.Float64() })
					}
					b.CrossEntropy(ce)
					dx := b.like(ce.X)
					if variant%2 == 1 {
						dx = ce.X
					}
					b.CrossEntropyGrad(ce, dx, b.full(ce.Loss.DType(), 1000, ce.Loss.Shape()...))
					return results{"loss": ce.Loss, "dx": dx}
				})
			}
		}
	}
}

func TestFaultStopsUpdates(t *testing.T) {
	dev := openGPU(t)
	b := newBench(dev)
	defer b.release()
	x, bad := b.random(tensor.Float32, layout.RowMajor, 4, 10), b.full(tensor.Int64, 1234567, 4, 10)
	for name, misuse := range map[string]func(){
		"label": func() {
			ce := b.crossEntropy(tensor.Float32, 4, 10, kernel.MeanReduction)
			ce.Target = b.full(tensor.Int64, 1234567, 4)
			b.CrossEntropy(ce)
		},
		"gather":  func() { b.Gather(b.like(x), x, bad, 1) },
		"scatter": func() { b.ScatterAdd(b.like(x), x, bad, 1) },
	} {
		p := kernel.ParamUpdate{Value: b.full(tensor.Float32, 1, 3), Grad: b.full(tensor.Float32, 1, 3), Step: b.full(tensor.Int64, 0)}
		step := &kernel.Update{Params: []kernel.ParamUpdate{p}, Rate: b.full(tensor.Float64, 0.25)}
		misuse()
		b.Update(step)
		if err := dev.Synchronize(); !errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), "1234567") {
			t.Errorf("%s: error %v, want one that names the value", name, err)
		}
		b.Update(step)
		if value, steps := tensor.ToSlice[float32](p.Value)[0], tensor.Item[int](p.Step); value != 0.75 || steps != 1 {
			t.Errorf("%s: value %v after %d steps, want 0.75 after 1", name, value, steps)
		}
	}
}

func TestGatherAndScatter(t *testing.T) {
	for _, deterministic := range []bool{false, true} {
		dev := openDeterministic(t, deterministic)
		for _, dtype := range allTypes {
			for axis := range 3 {
				agree(t, dev, fmt.Sprint(dtype, " axis ", axis, " deterministic ", deterministic), func(b *bench) results {
					src := b.random(dtype, layout.ChannelsLast(3), 5, 9, 33)
					shape := src.Shape()
					shape[axis] = 70
					index, out := b.below(src.Dim(axis), shape...), b.blank(dtype, layout.RowMajor, shape...)
					b.Gather(out, src, index, axis)
					if dtype.Size() > 1 {
						b.ScatterAdd(src, b.random(dtype, layout.RowMajor, shape...), index, axis)
					}
					return results{"gathered": out, "scattered": src}
				})
			}
		}
	}
}

func TestEmbeddingRows(t *testing.T) {
	for _, deterministic := range []bool{false, true} {
		dev := openDeterministic(t, deterministic)
		for _, dtype := range floatTypes {
			for _, width := range []int{48, 6} {
				agree(t, dev, fmt.Sprint(dtype, " rows of ", width), func(b *bench) results {
					table, index := b.random(dtype, layout.RowMajor, 11, width), b.below(11, 70, 1).Expand(70, width)
					rows := b.blank(dtype, layout.RowMajor, 70, width)
					b.Gather(rows, table, index, 0)
					b.ScatterAdd(table, b.random(dtype, layout.RowMajor, 70, width), index, 0)
					return results{"rows": rows, "sums": table}
				})
			}
		}
	}
}

func TestScatterRepeatsItsBits(t *testing.T) {
	b := newBench(openGPU(t, WithDeterminism()))
	defer b.release()
	src, index := b.random(tensor.Float32, layout.RowMajor, 4000, 24), b.below(3, 4000, 1).Expand(4000, 24)
	want := make([]float32, 3*24)
	places := tensor.ToSlice[int](index)
	for i, v := range tensor.ToSlice[float32](src) {
		want[places[i]*24+i%24] += v
	}
	dst := b.full(tensor.Float32, 0, 3, 24)
	b.ScatterAdd(dst, src, index, 0)
	if got := tensor.ToSlice[float32](dst); !slices.Equal(got, want) {
		t.Errorf("sums are %v, want those taken in order, %v", got, want)
	}
}

func TestTopK(t *testing.T) {
	dev := openGPU(t)
	for _, size := range [][2]int{{1, 1}, {10, 3}, {1000, 5}, {700, 700}, {70000, 300}} {
		n, k := size[0], size[1]
		t.Run(fmt.Sprint(k, " of ", n), func(t *testing.T) {
			for _, dtype := range append([]tensor.DType{tensor.Int64}, floatTypes...) {
				for _, largest := range []bool{false, true} {
					agree(t, dev, fmt.Sprint(dtype, " largest=", largest), topKScenario(dtype, n, k, largest))
				}
			}
		})
	}
}

func topKScenario(dtype tensor.DType, n, k int, largest bool) func(*bench) results {
	return func(b *bench) results {
		x := b.of(dtype, layout.RowMajor, []int{3, n}, func(i int) float64 {
			if dtype.IsFloat() && i%401 == 7 {
				return math.NaN()
			}
			return math.Round(b.rng.NormFloat64() * math.Pow(30, float64(i/n-1))) // many ties, then few
		})
		values, places := b.blank(dtype, layout.RowMajor, 3, k), b.blank(tensor.Int64, layout.RowMajor, 3, k)
		b.TopK(values, places, x, largest)
		return results{"values": values, "places": places}
	}
}

func TestPool(t *testing.T) {
	dev := openGPU(t)
	type three = [3]int
	window := func(size, stride, padding, dilation three) kernel.Pool {
		return kernel.Pool{Size: size, Window: kernel.Window{Stride: stride, Padding: padding, Dilation: dilation}}
	}
	for i, c := range []struct {
		pool    kernel.Pool
		in, out []int
	}{
		{window(three{2, 2}, three{2, 2}, three{}, three{1, 1}), []int{3, 32, 9, 8}, []int{4, 4}},
		{window(three{3, 3}, three{2, 2}, three{1, 1}, three{1, 1}), []int{2, 16, 12, 10}, []int{7, 6}}, // overhangs
		{window(three{3}, three{1}, three{1}, three{2}), []int{2, 3, 17}, []int{15}},
		{window(three{2, 3, 2}, three{1, 2, 3}, three{1, 0, 1}, three{1, 1, 1}), []int{2, 6, 4, 7, 8}, []int{5, 3, 3}},
		{window(three{17, 17}, three{3, 3}, three{}, three{1, 1}), []int{1, 4, 20, 20}, []int{2, 2}},
		{kernel.Pool{Adaptive: true}, []int{2, 8, 7, 3}, []int{3, 5}},
		{kernel.Pool{Adaptive: true}, []int{2, 64, 7, 7}, []int{1, 1}},
	} {
		for j, kind := range []string{"max", "mean", "padded mean"} {
			for _, dtype := range []tensor.DType{tensor.BFloat16, floatTypes[(i+j)%len(floatTypes)]} {
				agree(t, dev, fmt.Sprint(kind, " ", dtype, c.in), func(b *bench) results {
					p, order := c.pool, layout.ChannelsLast(len(c.in))
					p.Max, p.CountPadding = kind == "max", kind == "padded mean"
					p.X = b.of(dtype, order, c.in, func(i int) float64 {
						if p.Max && i%101 < 2 {
							return []float64{math.NaN(), math.Inf(-1)}[i%101]
						}
						return math.Round(3 * b.rng.NormFloat64())
					})
					p.Y = b.blank(dtype, order, slices.Concat(c.in[:2], c.out)...)
					if p.Max {
						place := tensor.Uint8
						if p.Adaptive || p.Size[0] > 16 {
							place = tensor.Int64
						}
						p.Indices = b.blank(place, order, p.Y.Shape()...)
					}
					b.Pool(&p)
					back := p
					back.X, back.Y = b.like(p.X), b.random(dtype, order, p.Y.Shape()...)
					b.PoolGrad(&back)
					return results{"y": p.Y, "indices": p.Indices, "dx": back.X}
				})
			}
		}
	}
}

// many returns more tensors than one launch takes, of all sizes and alignments.
func (b *bench) many(dtype func(i int) tensor.DType) (xs []*tensor.Tensor) {
	for i := range gradientTensors + 3 {
		n := 1 + i%7
		if i%50 == 1 {
			n = 9000 + i
		}
		xs = append(xs, b.random(dtype(i), layout.RowMajor, n+i%3).Slice(0, i%3, n+i%3, 1))
	}
	return xs
}

func TestUpdate(t *testing.T) {
	dev := openGPU(t)
	for _, c := range []struct {
		rule   kernel.Rule
		states []int
	}{
		{kernel.Rule{Method: kernel.SGD, Maximize: true}, nil},
		{kernel.Rule{Method: kernel.SGD, Momentum: 0.9, Dampening: 0.1, WeightDecay: 0.01}, []int{0}},
		{kernel.Rule{Method: kernel.SGD, Momentum: 0.9, Nesterov: true}, []int{0}},
		{kernel.Rule{Method: kernel.Adam, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8, WeightDecay: 0.1, Decoupled: true}, []int{0, 1}},
		{kernel.Rule{Method: kernel.Adam, Beta2: 0.5, Eps: 1e-3, WeightDecay: 0.1, AMSGrad: true}, []int{0, 1, 2}},
		{kernel.Rule{Method: kernel.RMSprop, Beta2: 0.99, Eps: 1e-3}, []int{0}},
		{kernel.Rule{Method: kernel.RMSprop, Beta2: 0.9, Eps: 1e-3, Momentum: 0.5, Centered: true}, []int{0, 1, 2}},
		{kernel.Rule{Method: kernel.Adagrad, Eps: 1e-3, RateDecay: 0.1, WeightDecay: 0.1}, []int{0}},
	} {
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float64} {
			agree(t, dev, fmt.Sprintf("%v %+v", dtype, c.rule), func(b *bench) results {
				r, u := results{}, &kernel.Update{Rule: c.rule, Rate: b.full(tensor.Float64, 0.01)}
				u.Skips = b.full(tensor.Int64, 0)
				r["skips"] = u.Skips
				for i, value := range b.many(func(int) tensor.DType { return dtype })[:updateTensors+3] {
					p := kernel.ParamUpdate{Value: value, Grad: b.random(dtype, layout.RowMajor, value.Len()), Step: b.full(tensor.Int64, float64(i%2))}
					for _, s := range c.states {
						p.State[s] = b.full(dtype, 0, value.Len())
						r[fmt.Sprint("state ", s, " of ", i)] = p.State[s]
					}
					u.Params = append(u.Params, p)
					r[fmt.Sprint("value ", i)], r[fmt.Sprint("step ", i)] = p.Value, p.Step
				}
				for _, guard := range []float64{1, math.Inf(1), 0, math.NaN(), 1} {
					u.Guard = b.full(tensor.Float64, guard)
					b.Update(u)
				}
				return r
			})
		}
	}
}

func TestSumSquaresAndScaleAll(t *testing.T) {
	agreeWithin(t, openGPU(t), "mixed types", 1e-6, func(b *bench) results {
		xs := b.many(func(i int) tensor.DType { return floatTypes[i%len(floatTypes)] })
		r := results{"sum": b.blank(tensor.Float64, layout.RowMajor)}
		b.SumSquares(r["sum"], xs)
		b.ScaleAll(xs, b.full(tensor.Float64, 0.3))
		for i, x := range xs {
			r[fmt.Sprint("tensor ", i)] = x
		}
		return r
	})
}
