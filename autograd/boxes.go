package autograd

import (
	"cmp"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// NMS is non-maximum suppression. It goes through boxes [n, 4], each x₁, y₁, x₂, y₂, from the
// highest of the scores [n] down, and drops those whose intersection over union with one that
// it has kept is above the threshold. It returns the int64 places of the rest, in that order.
// Like NonZero, it cannot be replayed.
func (t *Tape) NMS(boxes, scores *tensor.Tensor, threshold float64) *tensor.Tensor {
	// A batch of boxes is settled at a time, and its survivors thin out all that remain.
	const batch = 128
	return t.derive("NMS", boxes, func() *tensor.Tensor {
		exec.Expect("the tensor of boxes", boxes, boxes.DType(), scores.Len(), 4)
		exec.Expect("the tensor of scores", scores, scores.DType(), scores.Len())
		t.followsData()
		corners := t.Contiguous(t.Transpose(t.precise(t.Detach(boxes)), 0, 1))
		covers := func(winners, others *tensor.Tensor) *tensor.Tensor {
			overlap := t.overlap(t.Unsqueeze(t.IndexSelect(corners, 1, winners), 2), t.IndexSelect(corners, 1, others))
			return t.Greater(overlap, t.Full(overlap.DType(), threshold))
		}
		_, waiting := t.TopK(t.Detach(scores), scores.Len(), 0)
		kept := []*tensor.Tensor{t.count(0)}
		for waiting.Len() > 0 {
			best, rest := t.Slice(waiting, 0, 0, batch, 1), t.Slice(waiting, 0, batch, math.MaxInt, 1)
			winners := t.Scope(func() *tensor.Tensor { return t.Index(best, t.survivors(t.Triu(covers(best, best), 1))) })
			kept = append(kept, winners)
			waiting = t.replace(waiting, func() *tensor.Tensor { return t.Index(rest, t.Not(t.Max(covers(winners, rest), 0))) })
		}
		return t.Concat(0, kept...)
	}, scores)
}

// overlap returns the intersection over union of boxes whose corners lie along axis 0.
func (t *Tape) overlap(a, b *tensor.Tensor) *tensor.Tensor {
	at := func(x *tensor.Tensor, i int) *tensor.Tensor { return t.Select(x, 0, i) }
	area := func(x *tensor.Tensor) *tensor.Tensor {
		return t.Mul(t.Sub(at(x, 2), at(x, 0)), t.Sub(at(x, 3), at(x, 1)))
	}
	shared := func(i int) *tensor.Tensor {
		return t.ReLU(t.Sub(t.Minimum(at(a, i+2), at(b, i+2)), t.Maximum(at(a, i), at(b, i))))
	}
	both := t.Mul(shared(0), shared(1))
	return t.Div(both, t.Sub(t.Add(area(a), area(b)), both))
}

// survivors returns which boxes no survivor beats, where beats[i][j] holds only for i < j.
// Each round settles at least one more box, and in practice a few rounds settle all.
func (t *Tape) survivors(beats *tensor.Tensor) *tensor.Tensor {
	for alive := t.Ones(tensor.Bool, beats.Dim(0)); ; {
		next := t.Not(t.Max(t.And(beats, t.Unsqueeze(alive, 1)), 0))
		if !tensor.Item[bool](t.Max(t.NotEqual(next, alive))) {
			return alive
		}
		alive = next
	}
}

// RoIAlignConfig holds the settings of [Tape.RoIAlign].
type RoIAlignConfig struct {
	// Size is the result's height and width, or one value for both.
	Size []int
	// Scale turns the boxes' coordinates into the input's. It defaults to 1.
	Scale float64
	// Samples is the number of points, along each axis, that are averaged in a bin. With 0
	// there is one for each pixel that the bin spans, and a step cannot be replayed.
	Samples int
	// Aligned puts a pixel's centre at ½, not at 0, and lets boxes be smaller than a pixel.
	Aligned bool
}

// RoIAlign resamples regions of x [N, C, H, W] to one size, as Mask R-CNN does, and returns
// [n, C, size…]. Each row of boxes [n, 5] is an image's place in the batch, and then x₁, y₁,
// x₂, y₂. No gradient flows to the boxes.
func (t *Tape) RoIAlign(x, boxes *tensor.Tensor, cfg RoIAlignConfig) *tensor.Tensor {
	return t.derive("RoIAlign", x, func() *tensor.Tensor {
		switch {
		case x.Rank() != 4 || slices.Min(kernel.Shape(x)[2:]) < 1:
			kernel.Failf("the input is not [batch, channels, height, width] with pixels")
		case len(cfg.Size) == 0:
			kernel.Failf("no size is given")
		case cfg.Samples < 0 || cfg.Samples > maxBinSamples:
			kernel.Failf("the number of samples, %d, is not from 0 to %d", cfg.Samples, maxBinSamples)
		}
		exec.Expect("the tensor of boxes", boxes, boxes.DType(), boxes.Dim(0), 5)
		pixels := t.precise(x)
		boxes := t.along(t.Transpose(t.as(t.Detach(boxes), pixels.DType()), 0, 1), 1, 4) // [5, n, 1, 1]
		corners := t.Affine(boxes, cmp.Or(cfg.Scale, 1), kernel.Choose(cfg.Aligned, -0.5, 0))
		var axes [][]tap
		for i, bins := range eachAxis("size", cfg.Size, 2, 1) {
			start := t.Select(corners, 0, 2-i)
			span := t.Sub(t.Select(corners, 0, 4-i), start)
			if !cfg.Aligned {
				span = t.Clamp(span, 1, math.Inf(1))
			}
			width := t.Div(span, t.Full(span.DType(), float64(bins)))
			axes = append(axes, t.binTaps(t.MulAdd(t.along(t.count(bins), i, 2), width, start), width, x.Dim(2+i), cfg.Samples))
		}
		images := t.Embedding(t.count(x.Dim(0)), t.Cast(t.Select(boxes, 0, 0), tensor.Int64))
		return t.as(t.interpolate(pixels, images, axes), x.DType())
	}, boxes)
}

// RoIAlign's work grows with the square of this.
const maxBinSamples = 256

// binTaps returns the taps that average evenly spaced samples in bins, along an axis of n pixels.
func (t *Tape) binTaps(start, width *tensor.Tensor, n, samples int) (taps []tap) {
	number := func(v int) *tensor.Tensor { return t.Full(width.DType(), float64(v)) }
	counts := number(samples)
	if samples == 0 {
		t.followsData()
		counts = t.Ceil(width)
		most := tensor.Item[float64](t.Max(t.Pad(t.Reshape(counts, -1), 1, 0, 1)))
		if !(most <= maxBinSamples) {
			kernel.Failf("a bin spans %g pixels, above the limit of %d: mend the box, or set Samples", most, maxBinSamples)
		}
		samples = int(most)
	}
	share := t.PowScalar(t.Clamp(counts, 1, math.Inf(1)), -1)
	for i := range samples {
		at := t.MulAdd(t.Scale(width, float64(i)+0.5), share, start)
		unused := t.Or(t.LessEqual(counts, number(i)), t.Or(t.Less(at, number(-1)), t.Greater(at, number(n))))
		for _, p := range t.taps(at, n, Linear, Replicate) {
			taps = append(taps, tap{place: p.place, weight: t.MaskedFill(t.Mul(p.weight, share), unused, 0)})
		}
	}
	return taps
}
