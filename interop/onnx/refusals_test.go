package onnx

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/interop/onnx/internal/interp"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/tensor"
)

func TestOneErrorListsAllThatIsMissing(t *testing.T) {
	_, err := Import(saved(t, modelOf(18, takes("x"), gives("y"),
		op("a = Det x", nil), op("b = Det a", nil), op("c = Gelu b", nil, message{}.strings(7, "com.example")), op("d = Cast c", attrs{"to": 8}),
		op("y = If d", nil, subgraph("then_branch", gives("r"), op("r = BitShift x", nil))))))
	expect.Error(t, err, "needs BitShift, Det, com.example.Gelu, the type string")
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%v does not match ErrUnsupported", err)
	}
}

func badFiles() map[string]message {
	shaped := func(dims ...int) message {
		return modelOf(18, gives("w"), message{}.bytes(5, message{}.ints(1, dims...).ints(2, 1).strings(8, "w").bytes(9, make([]byte, 8))))
	}
	nested, doubling := gives("x"), modelOf(18, takes("x"), gives("y"), op("y = F40 x", nil))
	for range 100 {
		nested = append(op("y = If x", nil, subgraph("then_branch", nested)), gives("y")...)
	}
	doubling = append(doubling, function("F0", op("y = Neg x", nil))...)
	for i := range 40 {
		doubling = append(doubling, function(fmt.Sprint("F", i+1), op(fmt.Sprintf("h = F%d x", i), nil), op(fmt.Sprintf("y = F%d h", i), nil))...)
	}
	return map[string]message{
		"has no graph":                {},
		"is no ONNX model":            message("<!DOCTYPE html><html>Not found</html>"),
		"cut short":                   powers[:len(powers)/2],
		"has no outputs":              modelOf(18, takes("x")),
		"not have 3 elements":         shaped(3),
		"not have 1073741824":         shaped(1 << 30),
		"has the shape [-2]":          shaped(-2),
		"shape [1073741824 1073":      shaped(1<<30, 1<<30, 16),
		"more than 8 axes":            shaped(1, 1, 1, 1, 1, 1, 1, 1, 2),
		"has a cycle":                 modelOf(18, gives("a"), op("a = Neg b", nil), op("b = Neg a", nil)),
		`cycle through the value "y"`: modelOf(18, takes("x"), gives("y"), op("y = If x", nil, subgraph("then_branch", gives("y")))),
		`nothing makes the value "b"`: modelOf(18, gives("a"), op("a = Neg b", nil)),
		"is made twice":               modelOf(18, takes("x"), gives("a"), op("a = Neg x", nil), op("a = Abs x", nil)),
		"graphs are nested":           modelOf(18, takes("x"), nested),
		"a function calls itself":     append(modelOf(18, takes("x"), gives("y"), op("y = F x", nil)), function("F", op("y = F x", nil))...),
		"more than 262144 nodes":      doubling,
		"operator set 99":             modelOf(99, takes("x"), gives("x")),
		"Git LFS pointer":             message("version https://git-lfs.github.com/spec/v1\n"),
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	for text, data := range badFiles() {
		_, err := Import(saved(t, data))
		expect.Error(t, err, text)
	}
	huge := saved(t, nil)
	expect.OK(t, os.Truncate(huge, 2<<30))
	_, err := Import(huge)
	expect.Error(t, err, "under 2 GiB")
	_, err = Import(t.TempDir())
	expect.Error(t, err, "not a regular file")
	if _, err = Import(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestExternalData(t *testing.T) {
	root := t.TempDir()
	folder, secret := filepath.Join(root, "model"), filepath.Join(root, "secret")
	data := tensor.ToBytes(floats(1, 2, 3))
	expect.OK(t, os.MkdirAll(filepath.Join(folder, "sub"), 0o700))
	expect.OK(t, os.WriteFile(filepath.Join(folder, "sub", "data"), data, 0o600))
	expect.OK(t, os.WriteFile(secret, data, 0o600))
	path := filepath.Join(folder, "model.onnx")
	load := func(entries ...string) (*Model, error) {
		expect.OK(t, os.WriteFile(path, modelOf(18, gives("w"), external(entries...)), 0o600))
		return Import(path)
	}
	m, err := load("location", "sub/data", "offset", "4", "length", "8")
	expect.OK(t, err)
	got, err := evaluate(t, m)
	expect.OK(t, err)
	expect.OK(t, differ(got, []ten{floats(2, 3)}, 0, 0))

	for _, entries := range [][]string{{"offset", "8"}, {"offset", "-4"}, {"offset", "9223372036854775807"}, {"length", "12"}, {"length", "x"}} {
		_, err = load(append(entries, "location", "sub/data")...)
		expect.Error(t, err, "damaged")
	}
	if _, err = load("location", "absent"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if err := os.Symlink(secret, filepath.Join(folder, "link")); err != nil {
		t.Skip(err)
	}
	expect.OK(t, os.Symlink(root, filepath.Join(folder, "up")))
	for _, location := range []string{"../secret", "sub/../../secret", secret, "link", "up/secret", ""} {
		_, err = load("location", location)
		expect.Error(t, err, "outside the model's folder")
	}

	// In a cache of downloads, the model and its data are both links into one folder.
	_, _ = load("location", "link")
	expect.OK(t, os.Rename(path, filepath.Join(root, "blob")))
	expect.OK(t, os.Symlink(filepath.Join(root, "blob"), path))
	_, err = Import(path)
	expect.OK(t, err)
}

func TestBadCallsNameTheCause(t *testing.T) {
	typed := message{}.bytes(11, port{"x", tensor.Float32, []int{anySize, 2}}.encode(nil))
	m := imported(t, modelOf(18, typed, gives("y"), given("w", noise(3, 3)), op("y = MatMul x w", nil)))
	for text, inputs := range map[string][]ten{
		`takes the inputs ["x"]`:   nil,
		`"x" is nil`:               {nil},
		`"x" is int64`:             {longs(1, 2).Reshape(1, 2)},
		"the model takes [-1 2]":   {noise(2, 3)},
		"y (MatMul): MatMul [4 2]": {noise(4, 2)},
	} {
		_, err := evaluate(t, m, inputs...)
		expect.Error(t, err, text)
	}
}

// A node may have any inputs and attributes, and then fails as any operation does.
func TestNoOperatorPanics(t *testing.T) {
	inputs := []ten{noise(2, 3), noise(1, 2, 4, 4), longs(0), longs(2, -1), tensor.Scalar(true), floats()}
	for _, name := range interp.Operators() {
		for n := range 4 {
			m, err := Import(saved(t, modelOf(18, takes("a b c"), gives("y"), op("y = "+name+" a b c"[:2*n], attrs{"axes": []int{7}}))))
			for i := 0; err == nil && name != "Loop" && i < len(inputs); i++ {
				got, err := evaluate(t, m, inputs[i], inputs[(i+n)%len(inputs)], inputs[(i+2)%len(inputs)])
				if _, ok := errors.AsType[*tensor.Error](err); !ok && (err != nil || got[0] == nil) {
					t.Errorf("%s: got %v", name, err)
				}
			}
		}
	}
}

func FuzzImport(f *testing.F) {
	bn := slices.Concat(takes("x"), gives("y"), given("w", floats(1, 2)), op("y = BatchNormalization x w w w w", nil))
	linear := modelOf(18, takes("x"), gives("y"), given("w", noise(2, 2)), op("p = MatMul x w", nil), op("y = Add p x", nil))
	trees := modelOf(18, takes("x"), gives("y"), tabularOp("y = TreeEnsembleRegressor x", stumps("target_", nil)))
	quantized := modelOf(18, gives("y"), given("w", someBytes(3, 2)), given("s", floats(1, 2)), op("y = DequantizeLinear w s", attrs{"axis": 1}))
	for _, data := range []message{powers, flattening, linear, trees, quantized, modelOf(18, bn), modelOf(18, gives("w"), external("location", "data"))} {
		f.Add([]byte(data))
	}
	for _, data := range badFiles() {
		if len(data) < 1000 {
			f.Add([]byte(data))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var err error
		defer kernel.Catch(&err) // any other panic fails the test
		if p := interp.Build(proto.Decode(data), nil); len(p.Outputs) == 0 {
			t.Error("a model with no outputs was accepted")
		}
	})
}
