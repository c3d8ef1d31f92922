package data_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

func idx(kind byte, values any, shape ...uint32) []byte {
	header := expect.Must(binary.Append([]byte{0, 0, kind, byte(len(shape))}, binary.BigEndian, shape))
	return expect.Must(binary.Append(header, binary.BigEndian, values))
}

func TestDecodeIDX(t *testing.T) {
	for _, c := range []struct {
		file  []byte
		dtype tensor.DType
		shape []int
		want  []float64
	}{
		{idx(0x08, []uint8{1, 2, 255, 4}, 2, 2), tensor.Uint8, []int{2, 2}, []float64{1, 2, 255, 4}},
		{idx(0x09, []int8{-1, 2}, 2), tensor.Int64, []int{2}, []float64{-1, 2}},
		{idx(0x0b, []int16{-300, 258}, 2), tensor.Int64, []int{2}, []float64{-300, 258}},
		{idx(0x0c, []int32{-70000}, 1, 1), tensor.Int64, []int{1, 1}, []float64{-70000}},
		{idx(0x0d, []float32{1.5, -2}, 2), tensor.Float32, []int{2}, []float64{1.5, -2}},
		{idx(0x0e, []float64{0.1}), tensor.Float64, nil, []float64{0.1}},
		{idx(0x08, []uint8{}, 0, 28), tensor.Uint8, []int{0, 28}, nil},
	} {
		for _, file := range [][]byte{c.file, gzipped(c.file), gzipped(gzipped(c.file))} {
			x, err := data.DecodeIDX(bytes.NewReader(file))
			expect.OK(t, err)
			if got := tensor.ToSlice[float64](x); x.DType() != c.dtype || !slices.Equal(x.Shape(), c.shape) || !slices.Equal(got, c.want) {
				t.Errorf("got %v %v %v, want %v %v %v", x.DType(), x.Shape(), got, c.dtype, c.shape, c.want)
			}
		}
	}
}

func TestDecodeIDXRefusals(t *testing.T) {
	good := idx(0x08, []uint8{1, 2, 3, 4, 5, 6}, 2, 3)
	badSum := gzipped(good)
	badSum[len(badSum)-6]++
	for want, file := range map[string][]byte{
		"the file is empty":                  nil,
		"web page":                           []byte(htmlPage),
		"Git LFS pointer":                    []byte(lfsPointer),
		"zip archive":                        []byte("PK\x03\x04rest"),
		"starts with 89 50 4e 47":            []byte("\x89PNG"),
		"needs 6 bytes, and only 5":          good[:len(good)-1],
		"goes on after the 6 bytes":          gzipped(slices.Concat(good, make([]byte, 32<<20))),
		"invalid checksum":                   badSum,
		"9 axes, past the limit of 8":        idx(0x08, []uint8{1}, 1, 1, 1, 1, 1, 1, 1, 1, 1),
		"[4294967295 4294967295 2] is past":  idx(0x08, []uint8{}, 1<<32-1, 1<<32-1, 2),
		"[0 4294967295 4294967295] is past":  idx(0x08, []uint8{}, 0, 1<<32-1, 1<<32-1),
		"[268435457] is past the limit of 2": idx(0x09, []int8{}, 1<<28+1), // as int64
		"needs 2147483648 bytes, and only 1": idx(0x08, []uint8{1}, 1<<31),
	} {
		var err error
		if n := allocated(func() { _, err = data.DecodeIDX(bytes.NewReader(file)) }); n > 2<<20 {
			t.Errorf("%s: allocated %d bytes", want, n)
		}
		expect.Error(t, err, want)
	}
	for _, file := range [][]byte{good, gzipped(good)} {
		for n := 1; n < len(file); n++ {
			_, err := data.DecodeIDX(bytes.NewReader(file[:n]))
			expect.Error(t, err, "truncated")
		}
	}
}

func FuzzDecodeIDX(f *testing.F) {
	for _, file := range [][]byte{idx(0x08, []uint8{1, 2}, 2, 1), idx(0x0b, []int16{1}, 1), idx(0x0e, []float64{1})} {
		f.Add(file)
		f.Add(gzipped(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		x, err := data.DecodeIDX(bytes.NewReader(file))
		if err != nil || file[0] != 0 || x.DType() != tensor.Uint8 {
			return
		}
		if got := tensor.ToBytes(x); !bytes.Equal(got, file[4+4*x.Rank():]) {
			t.Errorf("decoded % x", got)
		}
	})
}

const trainImages, trainLabels = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"

func mnistFiles() map[string][]byte {
	return map[string][]byte{
		trainImages:              idx(0x08, []uint8{1, 2, 3, 4, 5, 6}, 3, 1, 2),
		trainLabels:              idx(0x08, []uint8{7, 8, 9}, 3),
		"t10k-images-idx3-ubyte": idx(0x08, []uint8{10, 11}, 1, 1, 2),
		"t10k-labels-idx1-ubyte": idx(0x08, []uint8{5}, 1),
	}
}

func TestReadMNISTAsPeopleHaveIt(t *testing.T) {
	for name, c := range map[string]struct {
		rename func(string) string
		gzip   bool
	}{
		"plain":               {func(s string) string { return s }, false},
		"gzipped":             {func(s string) string { return s + ".gz" }, true},
		"gzipped without .gz": {func(s string) string { return s }, true},
		"unpacked with .gz":   {func(s string) string { return s + ".gz" }, false},
		"dotted":              {func(s string) string { return strings.Replace(s, "-idx", ".idx", 1) }, false},
		"upper case":          {func(s string) string { return strings.ToUpper(s + ".gz") }, true},
		"torchvision":         {func(s string) string { return "MNIST/raw/" + s }, false},
		"torchvision's MNIST": {func(s string) string { return "raw/" + s }, false},
		"fashion":             {func(s string) string { return "FashionMNIST/raw/" + s }, false},
		"each in a folder":    {func(s string) string { return s + "/" + s }, false},
	} {
		t.Run(name, func(t *testing.T) {
			files := map[string][]byte{"notes.txt": nil}
			for name, content := range mnistFiles() {
				if c.gzip {
					content = gzipped(content)
				}
				files[c.rename(name)] = content
			}
			train, test, err := data.ReadMNIST(folder(t, files))
			expect.OK(t, err)
			x, y, err := train.At(2)
			expect.OK(t, err)
			if !slices.Equal(x.Shape(), []int{1, 1, 2}) || !bytes.Equal(tensor.ToBytes(x), []byte{5, 6}) ||
				y.DType() != tensor.Int64 || tensor.Item[int](y) != 9 || tensor.Item[int](test.Y) != 5 {
				t.Errorf("the last sample is %v %v, labelled %v", x.Shape(), tensor.ToBytes(x), tensor.Item[int](y))
			}
		})
	}
}

func TestReadMNISTNamesTheCause(t *testing.T) {
	for want, spoil := range map[string]func(map[string][]byte){
		"the files are swapped":                     func(f map[string][]byte) { f[trainImages], f[trainLabels] = f[trainLabels], f[trainImages] },
		"has 3 images, but":                         func(f map[string][]byte) { f[trainLabels] = idx(0x08, []uint8{1, 2}, 2) },
		"[3], not images":                           func(f map[string][]byte) { f[trainImages] = f[trainLabels] },
		"[3 1 2], not labels":                       func(f map[string][]byte) { f[trainLabels] = f[trainImages] },
		trainImages + ": this is a web page":        func(f map[string][]byte) { f[trainImages] = []byte(htmlPage) },
		trainLabels + ": this is a Git LFS":         func(f map[string][]byte) { f[trainLabels] = []byte(lfsPointer) },
		trainImages + ": the IDX file is truncated": func(f map[string][]byte) { f[trainImages] = f[trainImages][:20] },
		"but no " + trainLabels:                     func(f map[string][]byte) { delete(f, trainLabels) },
	} {
		files := mnistFiles()
		spoil(files)
		_, _, err := data.ReadMNIST(folder(t, files))
		if expect.Error(t, err, want); errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v passes for an absent dataset", err)
		}
	}
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		_, _, err := data.ReadMNIST(dir)
		if expect.Error(t, err, dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v is not fs.ErrNotExist", err)
		}
	}
}
