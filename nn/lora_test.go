package nn_test

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func ExampleAddLoRA() {
	model := nn.NewTransformerEncoderLayer(64, 4, 256)
	if err := nn.AddLoRA(model, 8, 16, "linear1"); err != nil {
		log.Fatal(err)
	}
	for _, p := range nn.Params(model) {
		if p.Trainable() {
			fmt.Println(p.Name(), p.Value().Shape())
		}
	}
	// Output:
	// linear1.lora_A.weight [8 64]
	// linear1.lora_B.weight [256 8]
}

func TestLoRAAddsItsProductAndMerges(t *testing.T) {
	dev := testdev.Shared(t)
	for transposed, first := range map[bool][]float64{false: {1, 3}, true: {1, 2}} {
		l := &nn.Linear{Weight: autograd.NewParam(tensor.FromSlice([]float32{1, 2, 3, 4}, 2, 2)), Transposed: transposed}
		model := nn.NewSequential(l)
		expect := func(err error, change ...float64) {
			t.Helper()
			if err := errors.Join(err, nn.To(model, dev), autograd.Infer(t.Context(), dev, func(tp *autograd.Tape) error {
				got := tensor.ToSlice[float64](model.Forward(tp, tp.Input(tensor.FromSlice([]float32{1, 0}, 1, 2))))
				if math.Abs(got[0]-first[0]-change[0])+math.Abs(got[1]-first[1]-change[1]) > 1e-5 {
					return fmt.Errorf("transposed %v: got %v, want %v plus %v", transposed, got, first, change)
				}
				return nil
			})); err != nil {
				t.Fatal(err)
			}
		}
		expect(nn.AddLoRA(model, 1, 2), 0, 0)
		nn.Init(l.LoRA, 1)
		expect(nil, 0, 0)
		expect(errors.Join(l.LoRA.A.Weight.Set(tensor.FromSlice([]float32{5, 7}, 1, 2)), l.LoRA.B.Weight.Set(tensor.FromSlice([]float32{1, -3}, 2, 1))), 10, -30)
		expect(nn.MergeLoRA(t.Context(), dev, model), 10, -30)
		if names := slices.Collect(maps.Keys(maps.Collect(nn.StateDict(model)))); !slices.Equal(names, []string{"0.weight"}) {
			t.Errorf("after merging there are %v", names)
		}
	}
}

func TestLoRARefusals(t *testing.T) {
	model := struct{ Up, Down *nn.Linear }{nn.NewLinear(2, 2), nn.NewLinear(2, 2)}
	refuses := func(want string, err error) {
		t.Helper()
		if !errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
	refuses("rank", nn.AddLoRA(&model, 0, 1))
	refuses("alpha", nn.AddLoRA(&model, 1, math.NaN()))
	refuses(`ends in "own"`, nn.AddLoRA(&model, 1, 1, "up", "own"))
	refuses("no Linear", nn.AddLoRA(nn.NewBatchNorm(2), 1, 1))
	if model.Up.LoRA != nil || !model.Up.Weight.Trainable() {
		t.Error("a refusal changed the model")
	}
	model.Down.Weight = model.Up.Weight
	if err := nn.AddLoRA(&model, 1, 1, "up"); err != nil {
		t.Fatal(err)
	}
	refuses("already", nn.AddLoRA(&model, 1, 1))
	refuses("tied", nn.MergeLoRA(t.Context(), tensor.Host(), &model))
	for _, wrapped := range []nn.Module{nn.NewWeightNorm(nn.NewLinear(2, 2)), nn.NewSpectralNorm(nn.NewLinear(2, 2))} {
		refuses("rescale", errors.Join(nn.AddLoRA(wrapped, 1, 1), nn.MergeLoRA(t.Context(), tensor.Host(), wrapped)))
	}
}

func TestLoRATakesItsLayersType(t *testing.T) {
	l := nn.NewLinear(2, 2)
	if err := errors.Join(nn.Cast(l, tensor.Float64), nn.AddLoRA(l, 1, 1), autograd.Infer(t.Context(), tensor.Host(), func(tp *autograd.Tape) error {
		l.Forward(tp, tensor.Zeros(tensor.Float64, 1, 2))
		return nil
	})); err != nil {
		t.Error(err)
	}
}
