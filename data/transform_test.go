package data_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

// ramp returns the bytes 1, 2, 3, … in a shape.
func ramp(shape ...int) *tensor.Tensor {
	values := make([]uint8, tensor.Zeros(tensor.Uint8, shape...).Len())
	for i := range values {
		values[i] = uint8(i + 1)
	}
	return tensor.Wrap(values, shape...)
}

func TestTransformsMatchTorchvision(t *testing.T) {
	var cases []struct {
		Name   string
		Shape  []int
		Values []float64
	}
	expect.OK(t, json.Unmarshal(expect.Must(os.ReadFile("testdata/transforms.json")), &cases))
	normalize := data.Normalize([]float64{0.5, 0.4, 0.3}, []float64{0.2, 0.3, 0.4})
	chains := map[string][]data.Transform{
		"shrink":        {data.ToFloat(), data.Resize(3, 4)},
		"enlarge":       {data.ToFloat(), data.Resize(9, 13)},
		"resize bytes":  {data.Resize(9, 4)},
		"shorter":       {data.ToFloat(), data.ResizeShorter(5)},
		"centre":        {data.CenterCrop(4, 5)},
		"centre padded": {data.CenterCrop(10, 9)},
		"grey":          {data.ToFloat(), data.Grayscale()},
		"normalize":     {normalize},
	}
	input := tensor.Wrap(tensor.ToSlice[uint8](tensor.Wrap(cases[0].Values)), cases[0].Shape...)
	interleaved := tensor.Wrap(tensor.ToBytes(input.Permute(1, 2, 0)), 7, 10, 3).Permute(2, 0, 1)
	for _, c := range cases[1:] {
		tolerance := 2e-6
		switch c.Name {
		case "grey": // torchvision's red is 0.2989, and PIL's 0.299
			tolerance = 1.1e-4
		case "resize bytes": // a tie can round either way
			tolerance = 1
		}
		for _, x := range []*tensor.Tensor{input, interleaved} {
			for _, transform := range chains[c.Name] {
				x = expect.Must(transform(x, nil))
			}
			got := tensor.ToSlice[float64](x)
			if !slices.Equal(x.Shape(), c.Shape) || !slices.EqualFunc(got, c.Values, func(a, b float64) bool { return math.Abs(a-b) <= tolerance }) {
				t.Errorf("%s: got %v %v, want %v %v", c.Name, x.Shape(), got, c.Shape, c.Values)
			}
		}
	}
	viaFloats := expect.Must(normalize(expect.Must(data.ToFloat()(input, nil)), nil))
	if !bytes.Equal(tensor.ToBytes(viaFloats), tensor.ToBytes(expect.Must(normalize(input, nil)))) {
		t.Error("Normalize differs between bytes and their floats")
	}
}

// outcomes counts the results of a random transform, which must not change x.
func outcomes(t *testing.T, transform data.Transform, x *tensor.Tensor, draws int) map[string]int {
	t.Helper()
	before, rng, counts := tensor.ToBytes(x), rand.New(rand.NewPCG(1, 2)), map[string]int{}
	for range draws {
		counts[fmt.Sprint(tensor.ToSlice[int](expect.Must(transform(x, rng))))]++
	}
	if !bytes.Equal(tensor.ToBytes(x), before) {
		t.Error("the input was written to")
	}
	return counts
}

func TestRandomTransformsAreUniform(t *testing.T) {
	for _, c := range []struct {
		transform data.Transform
		x         *tensor.Tensor
		want      []string
	}{
		{data.RandomFlip(), ramp(2, 1, 3), []string{"[1 2 3 4 5 6]", "[3 2 1 6 5 4]"}},
		{data.RandomCrop(1, 2, 0), ramp(2, 1, 3), []string{"[1 2 4 5]", "[2 3 5 6]"}},
		{data.RandomCrop(2, 2, 1), ramp(1, 2, 2), []string{
			"[0 0 0 1]", "[0 0 1 2]", "[0 0 2 0]", "[0 1 0 3]", "[1 2 3 4]", "[2 0 4 0]", "[0 3 0 0]", "[3 4 0 0]", "[4 0 0 0]",
		}},
	} {
		counts := outcomes(t, c.transform, c.x, 400*len(c.want))
		for _, want := range c.want {
			if n := counts[want]; n < 320 || n > 480 || len(counts) != len(c.want) {
				t.Errorf("got %v, want about 400 of %s", counts, want)
			}
		}
	}
	if counts := outcomes(t, data.RandomCrop(1, 1, 3), ramp(1, 1, 1), 1000); len(counts) != 2 {
		t.Errorf("windows wholly in the padding gave %v", counts)
	}
}

func TestRandomResizedCrop(t *testing.T) {
	// The channels are each pixel's row and column, so a result shows its window.
	const side = 100
	grid := make([]float32, 2*side*side)
	for i := range side * side {
		grid[i], grid[side*side+i] = float32(i/side), float32(i%side)
	}
	x, rng, least, most := tensor.Wrap(grid, 2, side, side), rand.New(rand.NewPCG(1, 2)), 1.0, 0.0
	for range 200 {
		y := expect.Must(data.RandomResizedCrop(side, side, 0.25)(x, rng))
		extent := func(c int) float64 {
			values := tensor.ToSlice[float64](y.Select(0, c))
			return values[len(values)-1] - values[0] + 1
		}
		area, ratio := extent(0)*extent(1)/(side*side), extent(0)/extent(1)
		if least, most = min(least, area), max(most, area); ratio < 0.73 || ratio > 1.37 {
			t.Errorf("a window has proportions %v", ratio)
		}
	}
	if least < 0.24 || least > 0.3 || most < 0.9 {
		t.Errorf("areas run from %v to %v, want 0.25 to 1", least, most)
	}
	// No window of these proportions has the area, so the middle is taken.
	if counts := outcomes(t, data.RandomResizedCrop(1, 1, 1), ramp(1, 1, 21), 5); counts["[11]"] != 5 {
		t.Errorf("a strip gave %v", counts)
	}
}

func TestTransformRefusals(t *testing.T) {
	x := ramp(2, 4, 4)
	for want, c := range map[string]struct {
		transform data.Transform
		x         *tensor.Tensor
	}{
		"RandomFlip: want an image":  {data.RandomFlip(), ramp(4, 4)},
		"not int64 [1 1 1]":          {data.ToFloat(), tensor.Zeros(tensor.Int64, 1, 1, 1)},
		"not uint8 [1 0 4]":          {data.Resize(2, 2), ramp(1, 0, 4)},
		"not nil":                    {data.ToFloat(), nil},
		"7×4 does not fit in 4×4":    {data.RandomCrop(7, 4, 1), x},
		"padding -1":                 {data.RandomCrop(4, 4, -1), x},
		"size 0×4":                   {data.CenterCrop(0, 4), x},
		"size 2147483647×2147483647": {data.Resize(math.MaxInt32, math.MaxInt32), x},
		"size 16384×65536":           {data.ResizeShorter(16384), ramp(1, 1, 4)},
		"least area 0":               {data.RandomResizedCrop(2, 2, 0), x},
		"3 means":                    {data.Normalize([]float64{1, 2, 3}, []float64{1}), x},
		"0 standard deviations":      {data.Normalize([]float64{1}, nil), x},
		"[0] are not all positive":   {data.Normalize([]float64{0}, []float64{0}), x},
		"2 channels":                 {data.Grayscale(), x},
	} {
		_, err := c.transform(c.x, nil)
		if expect.Error(t, err, want); !errors.Is(err, tensor.ErrInvalid) {
			t.Errorf("%v is not ErrInvalid", err)
		}
	}
}
