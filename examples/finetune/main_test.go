package main

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/examples/internal/traintest"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/pretrained"
	"github.com/spoolml/spool/tensor"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// photos returns a folder of bluish and reddish images, of various sizes.
func photos(t *testing.T) string {
	dir := t.TempDir()
	for i := range 20 {
		class, tint := "blue", color.RGBA{uint8(4 * i), 90, 220, 255}
		if i%2 == 1 {
			class, tint.R, tint.B = "red", tint.B, tint.R
		}
		var file bytes.Buffer
		check(t, png.Encode(&file, image.NewPaletted(image.Rect(0, 0, 20+i, 50-i), color.Palette{tint})))
		check(t, os.MkdirAll(filepath.Join(dir, class), 0o777))
		check(t, os.WriteFile(filepath.Join(dir, class, fmt.Sprint(i, ".png")), file.Bytes(), 0o666))
	}
	return dir
}

// changed fine-tunes a model, and returns the output and the names of the tensors that differ afterwards.
func changed(t *testing.T, model any, config string, args ...string) (out string, names []string) {
	nn.Init(model, 1)
	from, to := traintest.Publish(t, model, map[string]string{"config.json": config}), t.TempDir()
	out = traintest.Example(run).Run(t, append(args, "-model", from, "-data", photos(t), "-out", to, "-batch", "8")...)
	tuned, err := pretrained.LoadImageClassifier(t.Context(), filepath.Join(to, "model"))
	check(t, err)
	if !slices.Equal(tuned.Labels, []string{"blue", "red"}) {
		t.Errorf("the labels are %q", tuned.Labels)
	}
	before, err := checkpoint.Read(from)
	check(t, err)
	after := maps.Collect(nn.StateDict(tuned))
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if !bytes.Equal(tensor.ToBytes(after[name].Value()), tensor.ToBytes(before.Tensors[name])) {
			names = append(names, name)
		}
	}
	return out, names
}

func TestFreezing(t *testing.T) {
	const config = `{"architecture": "mobilenetv2_050", "num_classes": 3, "pretrained_cfg": {"input_size": [3, 33, 33]}}`
	for flag, want := range map[string][2]bool{"-flip": {true, true}, "-freeze-bn": {true, false}, "-freeze": {false, false}} {
		_, names := changed(t, models.NewMobileNetV2(3, 0.5), config, flag, "-epochs", "1")
		norms := slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "bn") })
		if got := [2]bool{slices.Contains(names, "conv_stem.weight"), norms}; got != want || norms != slices.Contains(names, "bn1.running_mean") {
			t.Errorf("%s changes %v", flag, names)
		}
	}
}

func TestLoRALearnsTheClasses(t *testing.T) {
	out, names := changed(t, models.NewConvNeXt(models.ConvNeXtConfig{Depths: [4]int{1}, Widths: [4]int{8, 8, 8, 16}}, 3), `{
		"architecture": "convnext_tiny", "num_classes": 3, "model_args": {"depths": [1, 0, 0, 0], "dims": [8, 8, 8, 16]},
		"pretrained_cfg": {"input_size": [3, 32, 32]}}`, "-lora", "2", "-lr", "0.05")
	want := []string{"head.fc.bias", "head.fc.weight", "stages.0.blocks.0.mlp.fc1.weight", "stages.0.blocks.0.mlp.fc2.weight"}
	if !slices.Equal(names, want) || !strings.HasSuffix(out, "test accuracy: 1.0000\n") {
		t.Errorf("it changes %v, and prints\n%s", names, out)
	}
}

func TestAFolderThatIsSplitAlready(t *testing.T) {
	dir := t.TempDir()
	for _, part := range []string{"train", "valid"} {
		check(t, os.CopyFS(filepath.Join(dir, part), os.DirFS(photos(t))))
		for _, name := range []string{"clip.mov", ".DS_Store"} {
			check(t, os.WriteFile(filepath.Join(dir, part, "red", name), nil, 0o666))
		}
	}
	var out strings.Builder
	if err := run(t.Context(), []string{"-data", dir, "-model", dir}, &out); err == nil {
		t.Error("a folder of images was taken for a model")
	}
	if !strings.Contains(out.String(), "20 training and 20 test") || !strings.Contains(out.String(), "clip.mov, and 1 more") {
		t.Errorf("it prints\n%s", &out)
	}
}

func TestRefusals(t *testing.T) {
	dir := photos(t)
	traintest.Example(run).Refuse(t, "-data")
	traintest.Example(run).Refuse(t, "config.json", "-data", dir, "-model", dir)
	check(t, os.RemoveAll(filepath.Join(dir, "red")))
	traintest.Example(run).Refuse(t, "at least two", "-data", dir)
}
