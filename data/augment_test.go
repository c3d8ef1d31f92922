package data_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

func TestAugmentationsMatchTorchvision(t *testing.T) {
	want := expect.Must(checkpoint.Read("testdata/augment.npz")).Tensors
	x := want["input"]
	got := map[string]*tensor.Tensor{
		"jitter":        data.Jitter[uint8](x, 0.7, 0.2),
		"jitter floats": data.Jitter[float32](expect.Must(data.ToFloat()(x, nil)), 1.3, -0.4),
		"affine":        data.Turn(x, 20, 1.2, 10, 3, -2),
	}
	for change := range 14 {
		got[fmt.Sprint("change ", change)] = data.RandChange(x, change, -20.0/30)
	}
	for name, y := range got {
		tolerance, levels := 1.0, tensor.ToSlice[float64](want[name]) // the last rounding may differ
		if y.DType().IsFloat() {
			tolerance = 1e-5
		}
		if !slices.EqualFunc(tensor.ToSlice[float64](y), levels, func(a, b float64) bool { return math.Abs(a-b) <= tolerance }) {
			t.Errorf("%s: got %v, want %v", name, y, want[name])
		}
	}
}

func TestRandomAugmentationsVaryAndLeaveTheirInput(t *testing.T) {
	x, rng := ramp(3, 8, 9), rand.New(rand.NewPCG(1, 2))
	for name, transform := range map[string]data.Transform{
		"ColorJitter": data.ColorJitter(0.4, 0.4, 0.4, 0.1), "RandomRotation": data.RandomRotation(30), "RandAugment": data.RandAugment(2, 9),
		"RandomErasing": data.RandomErasing(0.9), "OneOf": data.OneOf(data.RandomVerticalFlip(), data.RandomFlip()),
	} {
		seen := map[string]bool{}
		for range 50 {
			y := expect.Must(transform(x, rng))
			if seen[string(tensor.ToBytes(y))] = true; !slices.Equal(y.Shape(), x.Shape()) || y.DType() != x.DType() {
				t.Fatalf("%s: got %v", name, y)
			}
			expect.Must(transform(ramp(1, 1, 1), rng))
		}
		if len(seen) < 3 || !bytes.Equal(tensor.ToBytes(x), tensor.ToBytes(ramp(3, 8, 9))) {
			t.Errorf("%s: %d results, or the input changed", name, len(seen))
		}
	}
	for want, transform := range map[string]data.Transform{
		"hue 0.6": data.ColorJitter(0, 0, 0, 0.6), "scales 0 to 2": data.RandomAffine(data.AffineConfig{MaxScale: 2}),
		"magnitude 31": data.RandAugment(1, 31), "probability NaN": data.RandomErasing(math.NaN()),
	} {
		_, err := transform(x, rng)
		expect.Error(t, err, want)
	}
}

// A white rectangle is the image, the mask's class 1000 and the box, so all must end in one place.
func TestMasksAndBoxesFollowTheirImage(t *testing.T) {
	const height, width, class, outside = 40, 50, 1000, 255
	pixels, classes := make([]uint8, height*width), make([]int64, height*width)
	for i := range pixels {
		if x, y := i%width, i/width; 14 <= x && x < 28 && 16 <= y && y < 26 {
			pixels[i], classes[i] = 255, class
		}
	}
	sample := data.Sample{tensor.Wrap(pixels, 1, height, width), tensor.Wrap(classes, height, width), tensor.Wrap([]float32{14, 16, 28, 26}, 1, 4), tensor.Wrap([]int64{3})}
	flip, rng := data.RandomFlip(), rand.New(rand.NewPCG(1, 2))
	for name, transforms := range map[string][]data.Transform{
		"crops":  {data.RandomCrop(44, 48, 5), data.RandomVerticalFlip(), data.ResizeShorter(60), data.CenterCrop(56, 70)},
		"zoom":   {data.RandomResizedCrop(48, 64, 0.5), data.ColorJitter(0.01, 0, 0, 0)},
		"affine": {data.RandomAffine(data.AffineConfig{Degrees: 180, Shift: 0.1, MinScale: 0.9, MaxScale: 1.2, Shear: 10})},
		"own":    {func(x *tensor.Tensor, rng *rand.Rand) (*tensor.Tensor, error) { return flip(x, rng) }},
	} {
		for range 20 {
			s := expect.Must(data.Together(outside, transforms...)(sample, rng))
			levels, box, w := tensor.ToSlice[int](s[0]), tensor.ToSlice[float64](s[2]), s[0].Dim(2)
			found := []float64{math.Inf(1), math.Inf(1), 0, 0}
			for i, c := range tensor.ToSlice[int](s[1]) {
				if c != 0 && c != class && c != outside || c == class && levels[i] < 60 || c != class && levels[i] > 195 {
					t.Fatalf("%s: pixel %d has the level %d and the class %d", name, i, levels[i], c)
				}
				if x, y := float64(i%w), float64(i/w); c == class {
					found = []float64{min(found[0], x), min(found[1], y), max(found[2], x+1), max(found[3], y+1)}
				}
			}
			if !slices.EqualFunc(box, found, func(a, b float64) bool { return math.Abs(a-b) < 1.3 }) || s[3] != sample[3] {
				t.Fatalf("%s: the box is %v, and the mask lies in %v", name, box, found)
			}
		}
	}

	s := expect.Must(data.Together(outside, data.CenterCrop(2, 52))(sample, nil))
	if mask := tensor.ToSlice[int](s[1]); mask[0] != outside || mask[1] != 0 || !slices.Equal(tensor.ToSlice[int](s[2]), []int{15, 0, 29, 2}) {
		t.Errorf("got the mask %v and the box %v", mask, s[2])
	}
	_, err := data.Together(0, func(x *tensor.Tensor, _ *rand.Rand) (*tensor.Tensor, error) { return x.Transpose(1, 2), nil })(sample, rng)
	expect.Error(t, err, "cannot follow")
	_, err = data.Together(0)(data.Sample{sample[0], ramp(5, 5)}, rng)
	expect.Error(t, err, "the target is uint8 [5 5]")
	_, err = data.Together(-100)(data.Sample{sample[0], sample[0]}, rng)
	expect.Error(t, err, "cannot hold -100")
}

// Each image is its label all over, so its mean is its mixed label.
func TestMixingKeepsImagesAndLabelsInStep(t *testing.T) {
	labels := tensor.Wrap([]int64{0, 1, 2})
	batch := data.Sample{tensor.Wrap([]float32{0, 1, 2}, 3, 1, 1, 1).Expand(3, 2, 9, 8), labels}
	rng := rand.New(rand.NewPCG(1, 2))
	for name, mix := range map[string]data.SampleTransform{"Mixup": data.Mixup(3, 0.2), "CutMix": data.CutMix(3, 1)} {
		var mean, squares float64
		const n = 2000
		for range n {
			s := expect.Must(mix(batch, rng))
			for i := range 3 {
				var level float64
				for _, v := range tensor.ToSlice[float64](s[0].Select(0, i)) {
					level += v / 144
				}
				if p := tensor.ToSlice[float64](s[1].Select(0, i)); math.Abs(p[0]+p[1]+p[2]-1) > 1e-6 || math.Abs(p[1]+2*p[2]-level) > 1e-6 {
					t.Fatalf("%s: image %d has the mean %v and the labels %v", name, i, level, p)
				}
			}
			own := tensor.ToSlice[float64](s[1])[0]
			mean, squares = mean+own/n, squares+own*own/n
		}
		// Beta(a, a) has the variance 1/(8a + 4).
		if variance := squares - mean*mean; name == "Mixup" && (math.Abs(mean-0.5) > 0.03 || math.Abs(variance-1/5.6) > 0.006) || variance < 0.01 {
			t.Errorf("%s: the share has the mean %v and the variance %v", name, mean, variance)
		}
		expect.Must(mix(data.Sample{batch[0].Slice(0, 0, 0, 1), labels.Slice(0, 0, 0, 1)}, rng)) // a shard's empty part
		_, err := mix(data.Sample{batch[0], tensor.Wrap([]int64{0, 1, 3})}, rng)
		expect.Error(t, err, name, "label 3")
	}
	l := data.NewLoader(expect.Must(data.FromTensors(batch...)), 3, data.WithBatchTransforms(data.OneOf(data.Mixup(3, 1), data.CutMix(3, 1))))
	if b := epochOf(t, l)[0]; !slices.Equal(b.Y.Shape(), []int{3, 3}) {
		t.Errorf("the loader gave the labels %v", b.Y)
	}
}
