package cpu

import (
	"flag"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/spoolml/spool/internal/cpu/isa"
	"github.com/spoolml/spool/internal/half"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// The same cases on every run, unless the command line has another seed.
func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true") }

var (
	floatDTypes = []tensor.DType{tensor.Float32, tensor.Float32, tensor.Float64, tensor.Float16, tensor.BFloat16}
	everyDType  = append([]tensor.DType{tensor.Int64, tensor.Uint8, tensor.Bool}, floatDTypes...)
)

// A lab makes random tensors for one trial of a kernel, and checks its results.
type lab struct {
	rapid.TB
	*rand.Rand
	b    *backend
	wild bool // whether sample includes NaN and the infinities
	// room is the tensor that each view was cut from, and its contents then.
	room map[*tensor.Tensor]labRoom
}

type labRoom struct {
	all    *tensor.Tensor
	before []float64
}

func newLab(t rapid.TB, seed uint64) *lab {
	return &lab{TB: t, Rand: rand.New(rand.NewPCG(seed, 0)), b: newBackend(newMemory()), room: map[*tensor.Tensor]labRoom{}}
}

func (l *lab) close() {
	if live := l.b.alloc.Stats().Live; live != 0 {
		l.Errorf("%d bytes are still allocated", live)
	}
	l.b.alloc.FreeAll()
}

// inEveryLab runs test once for each instruction set of this processor.
func inEveryLab(t *testing.T, test func(l *lab)) {
	t.Helper()
	forEachSet(t, func(t *testing.T) {
		t.Helper()
		l := newLab(t, 1)
		defer l.close()
		test(l)
	})
}

func forEachSet(t *testing.T, test func(*testing.T)) {
	t.Helper()
	for _, set := range isa.Available() {
		t.Run(set.String(), func(t *testing.T) {
			defer isa.Use(set)()
			test(t)
		})
	}
}

// trials runs test on many seeds and thread counts, for each instruction set.
func trials(t *testing.T, test func(l *lab)) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	forEachSet(t, func(t *testing.T) {
		t.Helper()
		b := newBackend(newMemory())
		defer (&lab{TB: t, b: b}).close()
		rapid.Check(t, func(t *rapid.T) {
			l := newLab(t, rapid.Uint64().Draw(t, "seed"))
			l.b, l.wild = b, l.IntN(4) == 0
			runtime.GOMAXPROCS(oneOf(l, 1, 2, 3, 16))
			test(l)
		})
	})
}

func oneOf[T any](l *lab, choices ...T) T { return choices[l.IntN(len(choices))] }

func (l *lab) coin() bool { return l.IntN(2) == 0 }

// shape returns one with odd and even sizes, now and then large enough for
// several tiles and workers.
func (l *lab) shape(rank int) []int {
	shape, left := make([]int, rank), oneOf(l, 50, 500, 500, 5000, 5000, 5000, 5000, 3*grain)
	for i, axis := range l.Perm(rank) {
		shape[axis] = min(oneOf(l, 1, 2, 3, 7, 16, 35, 64, 600, 5000), left)
		if i == rank-1 && l.coin() {
			shape[axis] = left
		}
		left /= shape[axis]
	}
	return shape
}

// sample returns a value that every float type holds, and that adds exactly.
func (l *lab) sample(dtype tensor.DType) float64 {
	switch {
	case dtype == tensor.Bool:
		return float64(l.IntN(2))
	case dtype == tensor.Uint8:
		return float64(l.IntN(256))
	case dtype == tensor.Int64:
		return float64(l.IntN(2001) - 1000)
	case l.wild && l.IntN(200) == 0:
		return oneOf(l, math.NaN(), math.Inf(1), math.Inf(-1))
	}
	return float64(l.IntN(65)-32) / 8
}

// tensorOf rounds values into a vector, with no help from the code under test.
func tensorOf(dtype tensor.DType, values []float64) *tensor.Tensor {
	x := tensor.Zeros(dtype, len(values))
	bytes := kernel.Data[byte](x)
	for i, v := range values {
		switch dtype {
		case tensor.Float64:
			as[float64](bytes)[i] = v
		case tensor.Float32:
			as[float32](bytes)[i] = float32(v)
		case tensor.Float16:
			as[half.Float16](bytes)[i] = half.ToFloat16(float32(v))
		case tensor.BFloat16:
			as[half.BFloat16](bytes)[i] = half.ToBFloat16(float32(v))
		case tensor.Int64:
			as[int64](bytes)[i] = int64(v)
		case tensor.Uint8:
			bytes[i] = byte(int64(v))
		default:
			as[bool](bytes)[i] = v != 0
		}
	}
	return x
}

// strided returns a tensor of the given values at an odd offset, with more of
// them around it as sentinels.
func (l *lab) strided(dtype tensor.DType, shape, strides []int, value func() float64) *tensor.Tensor {
	offset := 16 + l.IntN(8)
	values := make([]float64, offset+layout.Span(shape, strides)+16)
	for i := range values {
		values[i] = value()
	}
	all := tensorOf(dtype, values)
	x := all.Strided(offset, shape, strides)
	l.room[x] = labRoom{all, tensor.ToSlice[float64](all)}
	return x
}

func (l *lab) filled(dtype tensor.DType, order layout.Order, value func() float64, shape ...int) *tensor.Tensor {
	strides := make([]int, len(shape))
	order.Strides(strides, shape)
	return l.strided(dtype, shape, strides, value)
}

func (l *lab) dense(dtype tensor.DType, order layout.Order, shape ...int) *tensor.Tensor {
	return l.filled(dtype, order, func() float64 { return l.sample(dtype) }, shape...)
}

func (l *lab) contiguous(dtype tensor.DType, shape ...int) *tensor.Tensor {
	return l.dense(dtype, layout.RowMajor, shape...)
}

func (l *lab) order(rank int) layout.Order {
	o := layout.RowMajor
	if l.coin() {
		l.Shuffle(rank, func(i, j int) { o[i], o[j] = o[j], o[i] })
	}
	return o
}

// strides returns any order, with gaps and, if allowed, repeats.
func (l *lab) strides(shape []int, repeats bool) []int {
	strides, step, order := make([]int, len(shape)), oneOf(l, 1, 1, 1, 2), l.order(len(shape))
	for _, axis := range slices.Backward(order[:len(shape)]) {
		if !repeats || l.IntN(5) > 0 {
			strides[axis] = step
			step *= shape[axis] + oneOf(l, 0, 0, 0, 1)
		}
	}
	return strides
}

func (l *lab) view(dtype tensor.DType, shape []int, repeats bool) *tensor.Tensor {
	return l.strided(dtype, shape, l.strides(shape, repeats), func() float64 { return l.sample(dtype) })
}

// valuesOf returns the elements in row-major order, or nil for nil.
func valuesOf(x *tensor.Tensor) []float64 {
	if x == nil {
		return nil
	}
	return tensor.ToSlice[float64](x)
}

// expect checks x against want, rounded to x's type, and that the memory around
// its elements is unchanged. Beyond the type's own rounding, an error of so many
// of the Wide type's roundings of 1 + |want| is allowed.
func (l *lab) expect(name string, x *tensor.Tensor, want []float64, roundings float64) {
	l.Helper()
	if x == nil {
		return
	}
	epsilon := map[tensor.DType]float64{tensor.Float64: 0x1p-52, tensor.Float32: 0x1p-23, tensor.Float16: 0x1p-10, tensor.BFloat16: 0x1p-7}
	tolerance := 0.0
	if roundings > 0 {
		tolerance = epsilon[x.DType()] + roundings*epsilon[kernel.Wide(x.DType())]
	}
	same := func(got, want, tolerance float64) bool {
		return got == want || math.IsNaN(got) && math.IsNaN(want) || finite(want) && math.Abs(got-want) <= tolerance*(1+math.Abs(want))
	}
	room := l.room[x]
	after, i := valuesOf(room.all), 0
	want = valuesOf(tensorOf(x.DType(), want))
	for at := range layout.Offsets(x.Shape(), x.Strides()) {
		at += kernel.Handle(x).Offset
		if !same(after[at], want[i], tolerance) {
			l.Fatalf("%s (%v, shape %v, strides %v): element %d is %v, want %v", name, x.DType(), x.Shape(), x.Strides(), i, after[at], want[i])
		}
		after[at] = room.before[at]
		i++
	}
	for at, v := range room.before {
		if !same(after[at], v, 0) {
			l.Fatalf("%s (shape %v, strides %v): the sentinel at %d was overwritten", name, x.Shape(), x.Strides(), at)
		}
	}
}

// rowMajor returns the strides of a contiguous tensor, with 0 on the given axes.
func rowMajor(shape []int, still ...int) []int {
	strides := make([]int, len(shape))
	layout.RowMajor.Strides(strides, shape)
	for _, axis := range still {
		strides[axis] = 0
	}
	return strides
}

func tabulate(n int, f func(i int) float64) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = f(i)
	}
	return values
}

func oneIf(cond bool) float64 {
	if cond {
		return 1
	}
	return 0
}
