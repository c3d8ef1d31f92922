package main

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spoolml/spool/examples/internal/traintest"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

var resnet = traintest.Example(run)

func folder(t *testing.T, files map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, content, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// idxFolder has four 6×6 images in each set: black ones of class 0, and white ones of class 2.
func idxFolder(t *testing.T) string {
	files := map[string][]byte{}
	for _, set := range []string{"train", "t10k"} {
		header := []byte{0, 0, 8, 3, 0, 0, 0, 4, 0, 0, 0, 6, 0, 0, 0, 6}
		files[set+"-images-idx3-ubyte"] = append(append(header, make([]byte, 72)...), bytes.Repeat([]byte{255}, 72)...)
		files[set+"-labels-idx1-ubyte"] = []byte{0, 0, 8, 1, 0, 0, 0, 4, 0, 0, 2, 2}
	}
	return folder(t, files)
}

// imageFolder has two images, of unequal sizes, in each class folder.
func imageFolder(t *testing.T, classes ...string) string {
	files := map[string][]byte{}
	for _, class := range classes {
		for i := range 2 {
			var b bytes.Buffer
			if err := png.Encode(&b, image.NewGray(image.Rect(0, 0, 9+i, 14-3*i))); err != nil {
				t.Fatal(err)
			}
			files[fmt.Sprintf("%s/%d.png", class, i)] = b.Bytes()
		}
	}
	return folder(t, files)
}

// withTinyNetworks is for tests of flags and files. A real network takes a second to
// draw, and as long to save.
func withTinyNetworks(t *testing.T, channels int) {
	tiny := func(classes int, _ ...models.ResNetOption) *models.ResNet {
		return &models.ResNet{
			Conv1: nn.NewConv2d(channels, 4, 3), BN1: nn.NewBatchNorm(4), MaxPool: nn.NewIdentity(),
			Layer1: nn.NewSequential(), Layer2: nn.NewSequential(), Layer3: nn.NewSequential(), Layer4: nn.NewSequential(),
			AvgPool: nn.NewGlobalAvgPool(), FC: nn.NewLinear(4, classes),
		}
	}
	whole := maps.Clone(depths)
	t.Cleanup(func() { depths = whole })
	for depth := range depths {
		depths[depth] = tiny
	}
}

func TestEachKindOfData(t *testing.T) {
	cifar := map[string][]byte{"test_batch.bin": bytes.Repeat([]byte{9}, 3073)}
	for i := range 5 {
		cifar[fmt.Sprintf("data_batch_%d.bin", i+1)] = bytes.Repeat([]byte{byte(i)}, 3073)
	}
	for want, args := range map[string][]string{
		"4 training and 4 test images of 3 classes, as 1×6×6":   {"-data", idxFolder(t)},
		"5 training and 1 test images of 10 classes, as 3×8×8":  {"-data", folder(t, cifar), "-size", "8"},
		"3 training and 1 test images of 2 classes, as 3×8×8":   {"-data", imageFolder(t, "a", "b"), "-size", "8"},
		"4 training and 4 test images of 2 classes, as 3×65×65": {"-data", imageFolder(t, "train/a", "train/b", "val/a", "val/b"), "-size", "65"},
	} {
		out := resnet.Run(t, append(args, "-epochs", "1", "-lr", "0.001")...)
		if !strings.Contains(out, want) || !strings.Contains(out, "ms a step\ntest accuracy: ") {
			t.Errorf("want %q in:\n%s", want, out)
		}
	}
}

func TestFilesThatAreLeftOutAreNamed(t *testing.T) {
	withTinyNetworks(t, 3)
	dir := imageFolder(t, "a", "b")
	if err := os.Rename(filepath.Join(dir, "a", "1.png"), filepath.Join(dir, "1.png")); err != nil {
		t.Fatal(err)
	}
	if out := resnet.Run(t, "-data", dir, "-size", "8", "-epochs", "1", "-lr", "0.001"); !strings.Contains(out, filepath.Join(dir, "1.png")) {
		t.Errorf("it printed:\n%s", out)
	}
}

func TestRefusals(t *testing.T) {
	resnet.Refuse(t, "name a dataset with -data", "-data", filepath.Join(t.TempDir(), "absent"))
	resnet.Refuse(t, "no class folders", "-data", t.TempDir())
	resnet.Refuse(t, `has the classes ["a"], but`, "-data", imageFolder(t, "train/a", "val/b"))
	resnet.Refuse(t, "but no train-labels", "-data", folder(t, map[string][]byte{"train-images-idx3-ubyte": nil}))
	resnet.Refuse(t, "-depth 20", "-depth", "20")
	resnet.Refuse(t, "-warmup", "-warmup", "15")
}

func TestResume(t *testing.T) {
	args := []string{"-data", idxFolder(t), "-epochs", "1", "-lr", "0.001", "-out", t.TempDir()}
	_, want, _ := strings.Cut(resnet.Run(t, args...), "test accuracy: ")
	if out := resnet.Run(t, append(args, "-resume")...); !strings.Contains(out, "resuming from") || !strings.HasSuffix(out, "test accuracy: "+want) {
		t.Errorf("want the accuracy %s from the checkpoint, in:\n%s", want, out)
	}
}

func TestResumeRefusesOtherFlags(t *testing.T) {
	withTinyNetworks(t, 1)
	args := []string{"-data", idxFolder(t), "-epochs", "2", "-lr", "0.001", "-out", t.TempDir()}
	resnet.Run(t, args...)
	args = append(args, "-resume")
	resnet.Refuse(t, "-decay 0.0005, not 0.5; -depth 18, not 34; -flip true, not false; -size 6, not 20; -warmup 0, not 1",
		append(args, "-decay", "0.5", "-depth", "34", "-flip=false", "-size", "20", "-warmup", "1")...)
	// The same settings in other words, and the same data in another place.
	resnet.Run(t, append(args, "-decay", "5e-4", "-size", "6", "-data", idxFolder(t))...)

	other := idxFolder(t)
	if err := os.WriteFile(filepath.Join(other, "train-labels-idx1-ubyte"), []byte{0, 0, 8, 1, 0, 0, 0, 4, 2, 2, 0, 0}, 0o666); err != nil {
		t.Fatal(err)
	}
	resnet.Refuse(t, "trained with data-sha256 ", append(args, "-data", other)...)
}

func TestResumeRefusesOtherClasses(t *testing.T) {
	withTinyNetworks(t, 3)
	args := []string{"-size", "8", "-epochs", "1", "-lr", "0.001", "-out", t.TempDir()}
	resnet.Run(t, append(args, "-data", imageFolder(t, "cat/x", "dog/y"))...)
	args = append(args, "-resume", "-data")
	resnet.Run(t, append(args, imageFolder(t, "cat/x", "dog/y"))...)
	resnet.Refuse(t, `classes ["cat","dog"], not ["dog","kitten"]`, append(args, imageFolder(t, "kitten/x", "dog/y"))...)
	resnet.Refuse(t, "trained with data-sha256 ", append(args, imageFolder(t, "dog/x", "cat/y"))...)
}

func TestResumeKeepsItsListOfFiles(t *testing.T) {
	withTinyNetworks(t, 3)
	dir := imageFolder(t, "train/a", "train/b", "val/a", "val/b")
	argsFor := func(out string) []string {
		return []string{"-data", dir, "-size", "8", "-epochs", "1", "-lr", "0.001", "-out", out}
	}
	before, after := argsFor(t.TempDir()), argsFor(t.TempDir())
	resnet.Run(t, before...)
	for _, name := range []string{"train/a/2.pgm", "val/b/2.pgm"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("P2 1 1 9 5"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	resnet.Run(t, after...)
	resume := func(want string, args []string) {
		if out := resnet.Run(t, append(args, "-resume", "-epochs", "2")...); !strings.Contains(out, want) {
			t.Errorf("want %q in:\n%s", want, out)
		}
	}
	resume("5 training and 5 test", after)
	_ = os.Symlink("unmounted", filepath.Join(dir, "train", "c"))
	resume("4 training and 4 test", before)
}

func TestStoredNames(t *testing.T) {
	resnet.CheckStored(t, map[string]string{
		"depth": "18", "size": "8", "flip": "true", "decay": "0.0005", "warmup": "1", "classes": `["cat","dog"]`,
		"data-sha256": "49da76840d3e6fd37756a349793ff5e2cc15107e9db85b0b5062fc1b915bf622", // of "cat/0.png\x00cat/1.png\x00…"
	}, "-data", imageFolder(t, "cat", "dog"), "-size", "8", "-warmup", "1")
}

func TestMoments(t *testing.T) {
	mean, std := moments(tensor.FromSlice([]uint8{0, 51, 255, 51}, 2, 2, 1, 1))
	// A constant channel gets one level's deviation, so that nothing divides by 0.
	for i, want := range []float64{0.5, 0.2, 0.5, 1.0 / 255} {
		if got := append(mean, std...)[i]; math.Abs(got-want) > 1e-12 {
			t.Errorf("got %v ± %v", mean, std)
		}
	}
}
