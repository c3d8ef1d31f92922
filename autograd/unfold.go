package autograd

import (
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Windows returns the runs of size elements that start every step places along an axis. That
// axis then counts the runs, and a new last one holds each. It is PyTorch's Tensor.unfold.
func (t *Tape) Windows(x *tensor.Tensor, axis, size, step int) *tensor.Tensor {
	return t.derive("Windows", x, func() *tensor.Tensor {
		axis, shape := exec.Axis(x, axis), x.Shape()
		if size < 0 || size > shape[axis] || step < 1 {
			kernel.Failf("cannot take windows of %d, every %d, from %d places", size, step, shape[axis])
		}
		n := (shape[axis]-size)/step + 1
		places := t.Add(t.Unsqueeze(t.Scale(t.count(n), float64(step)), 1), t.count(size))
		runs := t.IndexSelect(x, axis, t.Reshape(places, -1))
		return t.toEnd(t.Reshape(runs, slices.Replace(shape, axis, axis+1, n, size)...), axis+1)
	})
}

// Unfold returns the patches of x [N, C, spatial…] that a convolution would see with a kernel
// of the given size, as columns: [N, C·∏size, patches]. Like cfg's lists, size has one value
// for every spatial axis, or one for all.
func (t *Tape) Unfold(x *tensor.Tensor, size []int, cfg ops.ConvConfig) *tensor.Tensor {
	return t.derive("Unfold", x, func() *tensor.Tensor {
		if x.Rank() < 3 {
			kernel.Failf("the input is not [batch, channels, spatial…]")
		}
		places, _, widths := t.patches(x.Shape()[2:], size, cfg)
		columns := t.IndexSelect(t.Contiguous(t.Flatten(t.Pad(x, 0, widths...), 2)), 2, t.Reshape(places, -1))
		return t.Reshape(columns, x.Dim(0), x.Dim(1)*places.Dim(0), places.Dim(1))
	})
}

// Fold is the adjoint of Unfold: it adds up the patches x [N, C·∏size, patches] into [N, C, output…].
func (t *Tape) Fold(x *tensor.Tensor, output, size []int, cfg ops.ConvConfig) *tensor.Tensor {
	return t.derive("Fold", x, func() *tensor.Tensor {
		if len(output) == 0 || slices.Min(output) < 1 {
			kernel.Failf("the output size %v is empty", output)
		}
		places, padded, widths := t.patches(output, size, cfg)
		if x.Rank() != 3 || x.Dim(1)%places.Dim(0) != 0 || x.Dim(2) != places.Dim(1) {
			kernel.Failf("the input is not [batch, channels·%d, %d]", places.Dim(0), places.Dim(1))
		}
		n, channels := x.Dim(0), x.Dim(1)/places.Dim(0)
		sums := t.IndexAdd(t.Zeros(x.DType(), n, channels, layout.Len(padded)), 2, t.Reshape(places, -1), t.Reshape(x, n, channels, places.Len()))
		for i := range widths {
			widths[i] = -widths[i]
		}
		return t.Pad(t.Reshape(sums, slices.Concat([]int{n, channels}, padded)...), 0, widths...)
	})
}

// patches returns the places [∏size, patches] of each patch's elements in a padded image, the
// size of that image, and the widths that Pad makes it with.
func (t *Tape) patches(image, size []int, cfg ops.ConvConfig) (places *tensor.Tensor, padded, widths []int) {
	if cfg.Groups > 1 || len(cfg.OutputPadding) > 0 {
		kernel.Failf("patches have no groups or output padding")
	}
	if len(size) == 0 {
		kernel.Failf("no patch size is given")
	}
	size, stride := eachAxis("patch size", size, len(image), 1), eachAxis("stride", cfg.Stride, len(image), 1)
	padding, dilation := eachAxis("padding", cfg.Padding, len(image), 0), eachAxis("dilation", cfg.Dilation, len(image), 1)
	within, starts := t.count(1), t.count(1)
	for i, n := range image {
		n += 2 * padding[i]
		slack := n - dilation[i]*(size[i]-1) - 1
		if slack < 0 {
			kernel.Failf("a patch of size %d and dilation %d does not fit into %d padded places", size[i], dilation[i], n)
		}
		extend := func(places *tensor.Tensor, count, step int) *tensor.Tensor {
			return t.Reshape(t.Add(t.Unsqueeze(t.Scale(places, float64(n)), 1), t.Scale(t.count(count), float64(step))), -1)
		}
		within, starts = extend(within, size[i], dilation[i]), extend(starts, slack/stride[i]+1, stride[i])
		padded, widths = append(padded, n), slices.Insert(widths, 0, padding[i], padding[i])
	}
	return t.Add(t.Unsqueeze(within, 1), starts), padded, widths
}

// eachAxis returns a setting for each of n axes, from as many values, from one, or from none for the least.
func eachAxis(name string, values []int, n, least int) []int {
	switch {
	case len(values) == 0:
		values = []int{least}
	case len(values) != 1 && len(values) != n:
		kernel.Failf("the %s %v has neither one value nor %d", name, values, n)
	case slices.Min(values) < least || slices.Max(values) >= 1<<30:
		kernel.Failf("the %s %v is not from %d to 2³⁰", name, values, least)
	}
	return slices.Repeat(values, n/len(values))
}
