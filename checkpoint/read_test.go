package checkpoint_test

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func fixture(name string) string { return filepath.Join("testdata", name) }

func decode(data []byte) (*checkpoint.File, error) {
	return checkpoint.Decode(bytes.NewReader(data), int64(len(data)))
}

func encode(f *checkpoint.File) []byte {
	var b bytes.Buffer
	if err := checkpoint.Encode(&b, f); err != nil {
		panic(err)
	}
	return b.Bytes()
}

type array struct {
	dtype  tensor.DType
	shape  []int
	values []float64
}

func (a array) check(t *testing.T, name string, x *tensor.Tensor) {
	t.Helper()
	if x == nil {
		t.Errorf("%q is missing", name)
	} else if got := tensor.ToSlice[float64](x); x.DType() != a.dtype || !slices.Equal(x.Shape(), a.shape) || !slices.Equal(got, a.values) {
		t.Errorf("%q is %v %v %v, want %v", name, x.DType(), x.Shape(), got, a)
	}
}

func count(start, n int) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = float64(start + i)
	}
	return values
}

// assorted is the function of that name in testdata/generate.py.
func assorted() map[string]array {
	want := map[string]array{
		"uint8":      {tensor.Uint8, []int{2, 3}, count(250, 6)},
		"bool":       {tensor.Bool, []int{2, 3}, []float64{1, 1, 0, 1, 1, 1}},
		"scalar":     {tensor.Float32, nil, []float64{7}},
		"empty":      {tensor.Float32, []int{0, 3}, nil},
		"transposed": {tensor.Float32, []int{4, 3}, []float64{0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11}},
		"sliced":     {tensor.Float32, []int{2, 2}, []float64{4, 6, 8, 10}},
		"expanded":   {tensor.Float32, []int{2, 2}, []float64{9, 10, 9, 10}},
		"parameter":  {tensor.Float32, []int{2}, count(0, 2)},
	}
	for _, dtype := range []tensor.DType{tensor.Float64, tensor.Float32, tensor.Float16, tensor.BFloat16} {
		want[dtype.String()] = array{dtype, []int{2, 3}, count(-2, 6)}
	}
	for _, name := range []string{"int64", "int32", "int16", "int8"} {
		want[name] = array{tensor.Int64, []int{2, 3}, count(-2, 6)}
	}
	return want
}

func TestEveryTypeAndView(t *testing.T) {
	for _, name := range []string{"assorted.safetensors", "assorted.pt", "assorted_protocol5.pt", "assorted_legacy.pt", "assorted.npz"} {
		t.Run(name, func(t *testing.T) {
			want := assorted()
			if name == "assorted.npz" {
				delete(want, "bfloat16")
			}
			read := expect.Must(checkpoint.Read(fixture(name)))
			for _, f := range []*checkpoint.File{read, expect.Must(decode(encode(read)))} {
				if len(f.Tensors) != len(want) {
					t.Errorf("got tensors %q", slices.Sorted(maps.Keys(f.Tensors)))
				}
				for key, a := range want {
					a.check(t, key, f.Tensors[key])
				}
			}
		})
	}
}

func TestUnnamedTensors(t *testing.T) {
	for name, want := range map[string]array{
		"fortran_big_endian.npy": {tensor.Int64, []int{2, 3}, count(-2, 6)},
		"bare.pt":                {tensor.Float32, []int{2}, count(0, 2)},
		"bare_no_crc.pt":         {tensor.Float32, []int{2}, count(0, 2)},
	} {
		want.check(t, name, expect.Must(checkpoint.Read(fixture(name))).Tensors[""])
	}
}

func TestViewsOfOneStorageAreReleasedApart(t *testing.T) {
	f := expect.Must(checkpoint.Read(fixture("assorted.pt")))
	f.Tensors["transposed"].Release()
	assorted()["sliced"].check(t, "sliced", f.Tensors["sliced"])
}

func TestPyTorchTrainingRun(t *testing.T) {
	for _, name := range []string{"run.pth", "run_legacy.th"} {
		bn := nn.NewBatchNorm(3)
		expect.OK(t, bn.NumBatchesTracked.Set(tensor.Scalar(5)))
		model := nn.NewSequential(nn.NewConv2d(2, 3, 2), bn)
		f := expect.Must(checkpoint.Read(fixture(name)))
		expect.OK(t, f.Load(model))
		start := 0
		for key, p := range nn.StateDict(model) {
			want := array{tensor.Float32, p.Value().Shape(), count(start, p.Value().Len())}
			if p == bn.NumBatchesTracked {
				want = array{tensor.Int64, nil, []float64{5}}
			}
			want.check(t, key, p.Value())
			start += 10
		}
		for key, want := range map[string]string{"epoch": "12", "best": "91.25", "arch": "tiny", "optimizer.param_groups.0.lr": "0.1"} {
			if f.Metadata[key] != want {
				t.Errorf("%s: metadata %q is %q, want %q", name, key, f.Metadata[key], want)
			}
		}
		const key = "optimizer.state.0.momentum_buffer"
		array{tensor.Float32, []int{3, 2, 2, 2}, count(0, 24)}.check(t, key, f.Tensors[key])
	}
}

func TestNothingInAPickleRuns(t *testing.T) {
	data := expect.Must(os.ReadFile(fixture("command.pt")))
	t.Chdir(t.TempDir())
	if f := expect.Must(decode(data)); len(f.Tensors) != 1 || len(expect.Must(os.ReadDir("."))) != 0 {
		t.Errorf("got %d tensors, and the files %v", len(f.Tensors), expect.Must(os.ReadDir(".")))
	}
}

func TestPaths(t *testing.T) {
	dir := t.TempDir()
	f := &checkpoint.File{Metadata: map[string]string{"a": "é <\x00>"}}
	path := filepath.Join(dir, "modèle final.safetensors")
	expect.OK(t, checkpoint.Write(path, f))
	if got := expect.Must(checkpoint.Read(path)).Metadata; !maps.Equal(got, f.Metadata) {
		t.Errorf("got metadata %q", got)
	}
	if _, err := checkpoint.Read(filepath.Join(dir, "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reading an absent file: %v", err)
	}
	_, err := checkpoint.Read(dir)
	expect.Error(t, err, dir, "not a regular file")
	expect.Error(t, checkpoint.Write(dir, f), dir, "not a regular file")
	expect.Error(t, checkpoint.Write(filepath.Join(dir, "absent", "x"), f), "cannot make a file in")

	released := tensor.Scalar(1)
	released.Release()
	expect.Error(t, checkpoint.Write(path, &checkpoint.File{Tensors: map[string]*tensor.Tensor{"x": released}}), "release")
	expect.Error(t, checkpoint.Write(path, &checkpoint.File{Tensors: map[string]*tensor.Tensor{"x": nil}}), `"x" is nil`)
	if !bytes.Equal(expect.Must(os.ReadFile(path)), encode(f)) || len(expect.Must(os.ReadDir(dir))) != 1 {
		t.Error("a failed write changed the folder")
	}
}

// These are forms that today's PyTorch does not write on a little-endian machine.
func TestOtherPyTorches(t *testing.T) {
	part := strings.Replace(pickled(3, 1, 1, 1), "tQ", "(U\x011K\x01K\x02ttQ", 1)
	for name, data := range map[string]string{
		"big-endian": zipped("m/data.pkl", "}U\x01x"+pickled(1, 0, 1, 1)+"s.", "m/byteorder", "big", "m/data/0", "\x3f\x80\x00\x00"),
		"Python 2, with a view of a storage": legacy + "ccollections\nOrderedDict\n]](U\x01x" + part + "ea\x85R.]U\x010a." +
			u64(3) + u64(0) + "\x00\x00\x80\x3f",
	} {
		array{tensor.Float32, []int{1}, []float64{1}}.check(t, name, expect.Must(decode([]byte(data))).Tensors["x"])
	}
}
