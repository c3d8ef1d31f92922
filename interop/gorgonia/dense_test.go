package gorgonia_test

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	G "gorgonia.org/gorgonia"
	T "gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/interop/gorgonia"
	"github.com/spoolml/spool/tensor"
)

func counting(dtype T.Dtype, shape ...int) *T.Dense {
	return T.New(T.WithShape(shape...), T.WithBacking(T.Range(dtype, 0, T.Shape(shape).TotalSize())))
}

// byIndex reads d in row-major order with At, which is right for every view.
func byIndex(d *T.Dense) (values []float32) {
	if d.IsScalar() {
		return []float32{d.ScalarValue().(float32)}
	}
	for i := range d.Shape().TotalSize() {
		index := make([]int, d.Dims())
		for axis, size := range slices.Backward(d.Shape()) {
			index[axis], i = i%size, i/size
		}
		values = append(values, expect.Must(d.At(index...)).(float32))
	}
	return values
}

func TestViewsAreRightAndShared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := rapid.SliceOfN(rapid.IntRange(1, 4), 1, 4).Draw(t, "shape")
		whole := counting(T.Float32, shape...)
		if rapid.Bool().Draw(t, "column-major") && !whole.IsVector() && whole.Size() > 1 {
			whole = T.New(T.WithShape(shape...), T.AsFortran(whole.Float32s()))
		}
		d := whole
		if rapid.Bool().Draw(t, "sliced") {
			var parts []T.Slice
			for _, size := range shape {
				start := rapid.IntRange(0, size-1).Draw(t, "start")
				parts = append(parts, G.S(start, rapid.IntRange(start+1, size).Draw(t, "end"), rapid.IntRange(1, 2).Draw(t, "step")))
			}
			d = expect.Must(d.Slice(parts...)).(*T.Dense)
		}
		if d.Dims() > 1 && rapid.Bool().Draw(t, "transposed") {
			if err := d.T(rapid.Permutation([]int{0, 1, 2, 3}[:d.Dims()]).Draw(t, "axes")...); err != nil {
				t.Fatal(err)
			}
		}
		x := expect.Must(gorgonia.FromDense(d))
		for i := range whole.Float32s() {
			whole.Float32s()[i] += 100 // seen only if the memory is shared
		}
		want := byIndex(d)
		if got := tensor.ToSlice[float32](x); !slices.Equal(x.Shape(), d.Shape()) || !slices.Equal(got, want) {
			t.Fatalf("got %v %v, want %v %v", x.Shape(), got, d.Shape(), want)
		}
		back := expect.Must(gorgonia.ToDense(x))
		if !slices.Equal(back.Shape(), d.Shape()) || !slices.Equal(back.Float32s(), want) {
			t.Fatalf("came back as %v %v, want %v", back.Shape(), back.Float32s(), want)
		}
		if shared := &back.Float32s()[0] == &d.Float32s()[0]; shared != x.IsContiguous() {
			t.Fatalf("shared is %v for strides %v", shared, x.Strides())
		}
	})
}

func TestTypes(t *testing.T) {
	for dtype, want := range map[T.Dtype]tensor.DType{
		T.Float64: tensor.Float64, T.Uint8: tensor.Uint8, T.Int: tensor.Int64, T.Int64: tensor.Int64,
		T.Int8: tensor.Int64, T.Int16: tensor.Int64, T.Int32: tensor.Int64, T.Uint16: tensor.Int64, T.Uint32: tensor.Int64,
	} {
		d := counting(dtype, 2, 2)
		expect.OK(t, d.T())
		x := expect.Must(gorgonia.FromDense(d))
		if got := fmt.Sprint(expect.Must(gorgonia.ToDense(x)).Data()); x.DType() != want || got != "[0 2 1 3]" {
			t.Errorf("%v became %v %s", dtype, x.DType(), got)
		}
	}
	truth := expect.Must(gorgonia.FromDense(T.New(T.WithBacking([]bool{true, false}))))
	if got := fmt.Sprint(expect.Must(gorgonia.ToDense(truth)).Data()); got != "[true false]" {
		t.Errorf("got %s", got)
	}
	if got := expect.Must(gorgonia.ToDense(tensor.Full(tensor.BFloat16, 1.5, 2))).Data(); !slices.Equal(got.([]float32), []float32{1.5, 1.5}) {
		t.Errorf("got %v", got)
	}
}

func TestDenseOutlivesTheTape(t *testing.T) {
	var kept []*T.Dense
	for i := range 2 { // the second tape uses the first one's memory again
		expect.OK(t, autograd.Infer(t.Context(), testdev.Shared(t), func(t *autograd.Tape) error {
			kept = append(kept, expect.Must(gorgonia.ToDense(t.Full(tensor.Float32, float64(i), 2))))
			return nil
		}))
	}
	if got := fmt.Sprint(kept[0].Data(), kept[1].Data()); got != "[0 0] [1 1]" {
		t.Errorf("got %s", got)
	}
}

func TestRefusals(t *testing.T) {
	released := tensor.Scalar(1)
	released.Release()
	second := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"Dense is nil":      second(gorgonia.FromDense(nil)),
		"complex64":         second(gorgonia.FromDense(counting(T.Complex64, 2))),
		"mask":              second(gorgonia.FromDense(T.New(T.WithBacking([]int{1, 2}, []bool{true, false})))),
		"tensor is nil":     second(gorgonia.ToDense(nil)),
		"empty":             second(gorgonia.ToDense(tensor.Zeros(tensor.Float32, 0))),
		"release":           second(gorgonia.ToDense(released)),
		"number of samples": second(gorgonia.NewDataset(counting(T.Float32, 3, 2), counting(T.Int, 2))),
	} {
		if !errors.Is(err, tensor.ErrInvalid) && !errors.Is(err, tensor.ErrReleased) || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func TestDatasetOverATransposedDense(t *testing.T) {
	x := counting(T.Float32, 2, 4)
	expect.OK(t, x.T())
	var got []string
	for batch, err := range data.NewLoader(expect.Must(gorgonia.NewDataset(x, counting(T.Int, 4))), 2).Batches(t.Context()) {
		expect.OK(t, err)
		got = append(got, fmt.Sprint(tensor.ToSlice[int](batch.X), tensor.ToSlice[int](batch.Y)))
	}
	if want := []string{"[0 4 1 5] [0 1]", "[2 6 3 7] [2 3]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheCoreDoesNotLinkGorgonia(t *testing.T) {
	goTool, err := exec.LookPath("go")
	if err != nil {
		t.Skip("needs the go command")
	}
	out := expect.Must(exec.CommandContext(t.Context(), goTool, "list", "-f", "{{.ImportPath}} {{.Deps}}", "github.com/spoolml/spool/...").Output())
	linked := 0
	for line := range strings.Lines(string(out)) {
		name, deps, _ := strings.Cut(line, " ")
		if !strings.Contains(deps, "gorgonia.org/") {
			continue
		}
		if linked++; !strings.HasSuffix(name, "/gorgonia") && !strings.HasSuffix(name, "/interop/cu") {
			t.Errorf("%s links Gorgonia", name)
		}
	}
	if linked == 0 {
		t.Error("not even this package links Gorgonia, so the listing is wrong")
	}
}
