package data_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

// cifarFiles have one image each. Its planes are filled with label, label+10 and label+20.
func cifarFiles(prefix string) map[string][]byte {
	files := map[string][]byte{}
	for label := range byte(6) {
		name := fmt.Sprintf("data_batch_%d.bin", label)
		if label == 0 {
			name = "test_batch.bin"
		}
		plane := func(c byte) []byte { return bytes.Repeat([]byte{label + 10*c}, 1024) }
		files[prefix+name] = slices.Concat([]byte{label}, plane(0), plane(1), plane(2))
	}
	return files
}

func TestReadCIFAR10(t *testing.T) {
	for _, prefix := range []string{"", "cifar-10-batches-bin/"} {
		train, test, err := data.ReadCIFAR10(folder(t, cifarFiles(prefix)))
		expect.OK(t, err)
		if labels := tensor.ToSlice[int](train.Y); !slices.Equal(labels, []int{1, 2, 3, 4, 5}) || test.Len() != 1 {
			t.Errorf("got labels %v and %d test images", labels, test.Len())
		}
		batch := epochOf(t, data.NewLoader(train, 5))[0]
		corners := tensor.ToSlice[int](batch.X.Select(0, 3).Slice(1, 0, 32, 31).Select(2, -1))
		if !slices.Equal(batch.X.Shape(), []int{5, 3, 32, 32}) || !slices.Equal(corners, []int{4, 4, 14, 14, 24, 24}) {
			t.Errorf("got shape %v and corners %v", batch.X.Shape(), corners)
		}
	}
}

func TestReadCIFAR10NamesTheCause(t *testing.T) {
	for want, content := range map[string][]byte{
		"3072 bytes are no multiple":     make([]byte, 3072),
		"image 1 has label 10":           slices.Concat(make([]byte, 3073), bytes.Repeat([]byte{10}, 3073)),
		"web page":                       []byte(htmlPage),
		"Git LFS":                        []byte(lfsPointer),
		"empty":                          nil,
		"past the limit of 60000 images": bytes.Repeat(gzipped(make([]byte, 1<<20)), 1000),
	} {
		files := cifarFiles("")
		files["data_batch_3.bin"] = content
		_, _, err := data.ReadCIFAR10(folder(t, files))
		expect.Error(t, err, "data_batch_3.bin", want)
	}
	for name, want := range map[string]string{
		"cifar-10-binary.tar.gz":           "unpack it first",
		"cifar-10-batches-py/data_batch_1": "Python version",
		"data_batch_1.bin":                 "but no data_batch_2.bin",
	} {
		_, _, err := data.ReadCIFAR10(folder(t, map[string][]byte{name: nil}))
		expect.Error(t, err, want)
	}
}

func FuzzDecodeCIFAR(f *testing.F) {
	f.Add(cifarFiles("")["test_batch.bin"])
	f.Add(gzipped(make([]byte, 2*3073)))
	f.Fuzz(func(t *testing.T, file []byte) {
		records, err := data.DecodeCIFAR(bytes.NewReader(file))
		if err != nil {
			return
		}
		if labels := tensor.ToSlice[int](data.CIFARTensors(records).Y); len(labels)*3073 != len(records) || slices.Max(labels) > 9 {
			t.Errorf("%d bytes gave labels %v", len(records), labels)
		}
	})
}
