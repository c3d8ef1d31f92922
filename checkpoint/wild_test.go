package checkpoint_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func wild(name string) string { return filepath.Join("testdata", "wild", name) }

// loadWild loads the model of testdata/wild.py, and checks its weights.
func loadWild(t *testing.T, path string, opts ...checkpoint.LoadOption) error {
	t.Helper()
	layer := nn.NewLinear(2, 2)
	err := checkpoint.Load(path, nn.NewSequential(layer), opts...)
	if err == nil {
		array{tensor.Float32, []int{2, 2}, count(1, 4)}.check(t, path, layer.Weight.Value())
		array{tensor.Float32, []int{2}, count(5, 2)}.check(t, path, layer.Bias.Value())
	}
	return err
}

func TestWeightsAreFoundAsPeopleSaveThem(t *testing.T) {
	for name := range strings.FieldsSeq(`extras.pt extras_protocol5.pt extras_legacy.pt lightning.ckpt timm.pth.tar own_nest.pt
		part_compiled.pt beside.pt subclass.pt module.pt module_inside.pt script.pt float8.pt arrays.pkl
		dictionary.npy mixed.npz mixed.safetensors sharded sharded/model.safetensors.index.json sharded_bin`) {
		if err := loadWild(t, wild(name)); err != nil {
			t.Error(err)
		}
	}
}

func TestDoubtfulWeightsAreRefused(t *testing.T) {
	expect.Error(t, loadWild(t, wild("two_nests.pt")), `behind ["student." "teacher."]`)
	expect.OK(t, loadWild(t, wild("two_nests.pt"), checkpoint.WithRenamedPrefix("teacher.", ""), checkpoint.WithPartial(nil)))
	expect.Error(t, loadWild(t, wild("sparse_weight.pt")), `missing    "0.weight": "model.0.weight" was skipped, since it is sparse`)
	expect.Error(t, loadWild(t, wild("same_name.pt")), "1 missing", "two tensors have this name")

	f := expect.Must(checkpoint.Read(wild("module.pt")))
	expect.Error(t, f.Load(map[string]any{"0": nn.NewLinear(2, 2, nn.WithoutBias())}), `unexpected "0.bias"`)
}

func TestEveryEntryIsReadOrListed(t *testing.T) {
	for _, name := range []string{"extras.pt", "extras_protocol5.pt", "extras_legacy.pt"} {
		f := expect.Must(checkpoint.Read(wild(name)))
		notes := map[string]string{
			"args.lr": "0.1", "args.dtype": "torch.float16", "best": "0.9", "steps": "9007199254740993", "done": "true", "name": "naïve",
			"classes.0": "cat", "classes.1": "émeu", "ragged.1": "x", "pair.1": "2", "seen.0": "7", "counts.a": "3", "size.0": "4", "a.b": "1",
		}
		if !maps.Equal(f.Metadata, notes) {
			t.Errorf("%s: the metadata is %q", name, f.Metadata)
		}
		tensors := map[string]array{
			"history": {tensor.Float64, []int{2, 3}, count(0, 6)}, "nothing": {tensor.Float32, []int{0, 2}, nil},
			"ragged.0": {tensor.Float64, []int{1}, []float64{1}}, "pair.0": {tensor.Float32, []int{1}, []float64{1}},
			"run.weights.mean": {tensor.Float32, []int{2}, []float64{1, 1}},
			"unsigned":         {tensor.Int64, []int{1}, []float64{65535}}, "wide": {tensor.Int64, []int{1}, []float64{math.MaxInt64}},
		}
		for key, want := range tensors {
			want.check(t, key, f.Tensors[key])
		}
		skipped := map[string]string{
			"args.data": "PosixPath", "args.mode": "Mode", "run.parent": `same object as "run"`, "a.b": "a second value", "too_wide": "too large",
			"complex": "Complex", "complex_array": "c16", "sparse": "sparse", "csr": "sparse", "quantized": "quantized", "meta": "meta",
			"nine_axes": "9 axes", "date": "datetime", "raw": "1 raw bytes", "cycle.0": "same object",
		}
		if len(f.Tensors) != len(tensors)+2 || !maps.EqualFunc(f.Skipped, skipped, strings.Contains) {
			t.Errorf("%s: read %q, and skipped %q", name, slices.Sorted(maps.Keys(f.Tensors)), f.Skipped)
		}
	}
	for name, want := range map[string][]string{"mixed.npz": {"day", "rows"}, "mixed.safetensors": {"complex", "nine_axes"}} {
		var report checkpoint.Mismatch
		if expect.OK(t, loadWild(t, wild(name), checkpoint.WithPartial(&report))); !slices.Equal(report.Skipped, want) {
			t.Errorf("%s: skipped %q, want %q", name, report.Skipped, want)
		}
	}
}

func TestEveryFloat8(t *testing.T) {
	f := expect.Must(checkpoint.Read(wild("every_float8.pt")))
	for _, name := range []string{"e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"} {
		if got, want := tensor.ToSlice[float32](f.Tensors[name]), tensor.ToSlice[float32](f.Tensors[name+".wide"]); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestLargeAndKnottedPickles(t *testing.T) {
	const n = 300_000
	doubling := "]" + strings.Repeat("2\x86", 30) // each level holds the one before it twice
	for pickle, isRead := range map[string]bool{
		"](" + strings.Repeat("K\x07", n) + "e":  true,
		"](" + strings.Repeat("U\x01a", n) + "e": false,
		"N" + strings.Repeat("\x85", 1000):       false,
		doubling:                                 false,
	} {
		f := expect.Must(decode([]byte(legacy + "}(U\x01x" + pickle + "U\x01w" + pickled(1, 0, 1, 1) + "U\x01eK\x03u.]U\x010a." + u64(1) + "1234")))
		if x := f.Tensors["x"]; f.Tensors["w"] == nil || f.Metadata["e"] != "3" || isRead != (len(f.Skipped) == 0) || isRead && x.Len() != n {
			t.Errorf("%.20q: got %d tensors, and skipped %d", pickle, len(f.Tensors), len(f.Skipped))
		}
	}
}

func TestVeryCompressibleFiles(t *testing.T) {
	const zeros = 24 << 20
	for _, data := range []string{
		zipped("m/data.pkl", "}U\x01a"+pickled(zeros/4, 0, zeros/4, 1)+"s.", "m/data/0", string(make([]byte, zeros))),
		zipped("a.npy", npy("'<f4'", fmt.Sprintf("(%d,)", zeros/4), zeros)),
	} {
		if x := expect.Must(decode([]byte(data))).Tensors["a"]; x.Len() != zeros/4 {
			t.Errorf("got shape %v", x.Shape())
		}
	}
}

func TestIndexOfShards(t *testing.T) {
	dir := t.TempDir()
	expect.OK(t, os.CopyFS(dir, os.DirFS(wild("sharded"))))
	path := filepath.Join(dir, "model.safetensors.index.json")
	index := string(expect.Must(os.ReadFile(path)))
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + index)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for text, want := range map[string]string{
		"\ufeff\r\n" + strings.ReplaceAll(index, "\n", "\r\n"): "",
		string(wide):     "",
		index[:60]:       "truncated or damaged",
		`{"layers": 12}`: `no "weight_map"`,
		strings.Replace(index, "00002-of", "00003-of", 1):  `shard "model-00003-of-00002.safetensors": no such file`,
		strings.Replace(index, "00002-of", "00001-of", 1):  `puts "0.bias" in`,
		strings.Replace(index, "model-0", "../model-0", 1): "outside",
	} {
		expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
		if err := loadWild(t, dir); want == "" {
			expect.OK(t, err)
		} else if expect.Error(t, err, want); errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v would pass for a first run", err)
		}
	}
	_, err := decode([]byte(index))
	expect.Error(t, err, "give its path")
}
