package models_test

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// Package tests compares whole training steps with torchvision's, name by name.

func TestSizesAreTorchvisions(t *testing.T) {
	for _, c := range []struct {
		build        func(int, ...models.ResNetOption) *models.ResNet
		params, keys int
		key          string
		shape        []int
	}{
		{models.NewResNet18, 11_689_512, 122, "layer2.0.downsample.0.weight", []int{128, 64, 1, 1}},
		{models.NewResNet34, 21_797_672, 218, "layer3.5.bn2.running_var", []int{256}},
		{models.NewResNet50, 25_557_032, 320, "layer1.0.downsample.1.bias", []int{256}},
		{func(classes int, _ ...models.ResNetOption) *models.ResNet {
			return models.NewResNet50(classes, models.WithGroups(32, 4))
		}, 25_028_904, 320, "layer2.0.conv2.weight", []int{256, 8, 3, 3}},
	} {
		model, params := c.build(1000), 0
		for _, p := range nn.Params(model) {
			params += p.Value().Len()
		}
		state := maps.Collect(nn.StateDict(model))
		if p := state[c.key]; params != c.params || len(state) != c.keys || p == nil || !slices.Equal(p.Value().Shape(), c.shape) {
			t.Errorf("%d parameters under %d keys, want %d under %d, with %s of shape %v", params, len(state), c.params, c.keys, c.key, c.shape)
		}
	}
}

func TestOptionsAndStartingValues(t *testing.T) {
	model := models.NewResNet18(7, models.WithSmallStem(), models.WithInputChannels(1), models.WithZeroResiduals())
	nn.Init(model, 1)
	for name, p := range nn.StateDict(model) {
		x, squares := p.Value(), 0.0
		for _, v := range tensor.ToSlice[float64](x) {
			squares += v * v
		}
		rms, want := math.Sqrt(squares/float64(x.Len())), 0.0
		switch {
		case x.Rank() == 4:
			want = math.Sqrt(2 / float64(x.Len()/x.Dim(1)))
		case strings.HasPrefix(name, "fc."):
			want = 1 / math.Sqrt(3*512)
		case strings.HasSuffix(name, "weight") && !strings.Contains(name, "bn2"), strings.HasSuffix(name, "var"):
			want = 1
		}
		if math.Abs(rms-want) > 3*want/math.Sqrt(float64(x.Len())) {
			t.Errorf("%s has a root mean square of %.4g, want %.4g", name, rms, want)
		}
	}

	dev := testdev.Open(t)
	if err := nn.To(model, dev); err != nil {
		t.Fatal(err)
	}
	if err := autograd.Infer(t.Context(), dev, func(tp *autograd.Tape) error {
		x := tp.Ones(tensor.Float32, 2, 1, 28, 28)
		if got := model.Features(tp, x).Shape(); !slices.Equal(got, []int{2, 512}) {
			t.Errorf("the features have shape %v", got)
		}
		before := dev.Memory().Live
		if got := model.Forward(tp, x).Shape(); !slices.Equal(got, []int{2, 7}) {
			t.Errorf("the scores have shape %v", got)
		}
		if held := dev.Memory().Live - before; held > 4096 {
			t.Errorf("%d bytes are still held for 14 scores", held)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
}
