package cudnn

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A convForm is a problem as cuDNN is given it: as it stands, or with its
// operands rearranged so that the result is the same.
type convForm struct {
	convProblem
	name     string // the start of its engines' names
	biased   bool   // cuDNN adds the bias
	rowMajor bool   // all operands are copied out of channels-last
	packing         // or X and W are packed, unless this is zero
	merged   int    // or so many groups count as one, unless this is zero
	plain    [2][5]int
	padding  [2]int // of the plain X, if packing takes it over
}

// A packing suits the tensor cores to an image of few channels, in three steps.
//
// With a fold of 2, each 2×2 square of pixels moves into the channels, which turns
// a stride of 2 into 1: a ResNet's 7×7×3 filter becomes 4×4×12. Zeros then fill
// the channels up to the depth. Last, each span of neighbours along a row counts
// as one pixel, in X and in Y, which moves nothing; the filter is repeated at each
// shift within the span. That adds products with zero, but gives cuDNN the wide
// pixels that its fast kernels are for. An Inf or NaN spreads along those zeros.
type packing struct{ fold, channels, depth, span int }

// fastForms lists the forms that may be fastest. The first serves unless they are timed.
func (p convProblem) fastForms() []convForm {
	plain := convForm{convProblem: p}
	channels, fold := p.dims[convX][1], p.window.Stride[0]
	if p.dtype.Size() == 2 && p.dims[convW][1] < channels {
		return p.groupedForms()
	}
	if p.dtype.Size() != 2 || p.rank != 4 || channels >= 8 {
		return []convForm{plain}
	}
	var forms []convForm
	add := func(k packing) {
		f := p.packedForm(k)
		fits := max(p.bytes(convX), f.bytes(convX)) <= math.MaxInt32 // the kernels count pixels in 32 bits
		if fits && p.dims[convY][3]%k.span == 0 && !slices.ContainsFunc(forms, func(seen convForm) bool { return seen.packing == k }) {
			forms = append(forms, f)
		}
	}
	if fold <= 2 && p.window.Stride[1] == fold && p.window.Dilation == [3]int{1, 1} && channels <= 4 {
		depth := (fold*fold*channels + 7) / 8 * 8
		for _, span := range []int{1, 4, 8, 2} {
			add(packing{fold, channels, depth, span})
			if fold*fold*channels <= 4 && span >= 4 {
				add(packing{fold, channels, 4, span})
			}
		}
	}
	add(packing{1, channels, 8, 1})
	return append(forms, plain)
}

// groupedForms merges narrow groups into ones that suit the tensor cores. The filter is
// then zero between the channels of different groups, and an Inf or NaN spreads along
// those zeros.
func (p convProblem) groupedForms() []convForm {
	const widest = 256
	narrow := p.dims[convW][1]
	groups, forms := p.dims[convX][1]/narrow, []convForm{{convProblem: p}}
	for n := 2; n <= groups && n*narrow <= widest; n++ {
		if width := n * narrow; groups%n == 0 && (width == 16 || width == 32 || width == 64 || n == groups) {
			f := convForm{convProblem: p, name: fmt.Sprintf("merge%d_", n), merged: n}
			f.dims[convW][1], f.alignment[convW] = width, graphAlignment
			forms = append(forms, f)
		}
	}
	if narrow < 8 || ceilPow2(narrow) != narrow { // cuDNN has no quick kernel for those
		return append(forms[1:], forms[0])
	}
	return forms
}

// diagonal views the places of the plain filter w in its merged copy, and w likewise.
func (f *convForm) diagonal(w, merged *tensor.Tensor) (inW, inMerged *tensor.Tensor) {
	narrow, wide := w.Dim(1), merged.Dim(1)
	outputs, taps := w.Dim(0)/(f.dims[convX][1]/narrow), w.Len()/w.Dim(0)/narrow
	shape := []int{w.Dim(0) / outputs / f.merged, f.merged, outputs * taps, narrow}
	group := outputs * taps * wide
	return w.Strided(0, shape, denseStrides(layout.RowMajor, shape)), merged.Strided(0, shape, []int{f.merged * group, group + narrow, wide, 1})
}

func (p convProblem) packedForm(k packing) convForm {
	f := convForm{convProblem: p, name: fmt.Sprintf("fold%d_depth%d_span%d_", k.fold, k.depth, k.span), packing: k, plain: [2][5]int(p.dims[:2])}
	x, w, y := &f.dims[convX], &f.dims[convW], &f.dims[convY]
	x[1], w[1] = k.span*k.depth, k.span*k.depth
	f.alignment[convX], f.alignment[convW] = graphAlignment, graphAlignment
	if k.fold == 1 && k.span == 1 {
		return f
	}
	w[0], y[1], y[3] = k.span*w[0], k.span*y[1], y[3]/k.span
	for i, span := range []int{1, k.span} {
		taps := (w[2+i] + k.fold - 1) / k.fold
		w[2+i] = (taps + 2*(span-1)) / span
		x[2+i] = y[2+i] + w[2+i] - 1
		f.padding[i], f.window.Padding[i], f.window.Stride[i] = p.window.Padding[i], 0, 1
	}
	return f
}

// rowMajorForm is the last resort: cuDNN's most general engines are for it.
func (p convProblem) rowMajorForm() convForm {
	p.alignment = [3]int{graphAlignment, graphAlignment, graphAlignment}
	return convForm{convProblem: p, name: "rowmajor_", rowMajor: true}
}

func (f *convForm) strides(operand int) []int {
	if f.rowMajor {
		return denseStrides(layout.RowMajor, f.shape(operand))
	}
	return denseStrides(layout.ChannelsLast(f.rank), f.shape(operand))
}

// newCopy returns room for the rearranged operand x, or nil if x serves as it is.
func (f *convForm) newCopy(b *backend, operand int, x *tensor.Tensor) *tensor.Tensor {
	switch {
	case f.rowMajor:
		return kernel.New(b.alloc, f.dtype, layout.RowMajor, kernel.Shape(x)...)
	case f.fold > 0 && operand != convY, f.merged > 0 && operand == convW:
		return kernel.New(b.alloc, f.dtype, layout.ChannelsLast(f.rank), f.shape(operand)...)
	default:
		return nil
	}
}

// through gives convolve each operand itself or, if the form rearranges it, a copy. It adds
// the bias afterwards, unless the form is biased.
func (f *convForm) through(b *backend, c *kernel.Conv, convolve func(*kernel.Conv)) {
	tensors, output := [3]*tensor.Tensor{c.X, c.W, c.Y}, convOutput[f.pass]
	var copies [3]*tensor.Tensor
	defer func() {
		for _, x := range copies {
			x.Release()
		}
	}()
	for i, x := range tensors {
		if copies[i] = f.newCopy(b, i, x); copies[i] != nil && i != output {
			f.convert(b, i, x, copies[i], true)
		}
	}
	convolve(&kernel.Conv{X: cmp.Or(copies[convX], c.X), W: cmp.Or(copies[convW], c.W), Y: cmp.Or(copies[convY], c.Y)})
	if copies[output] != nil {
		f.convert(b, output, tensors[output], copies[output], false)
	}
	if output == convY && !f.biased {
		b.addAlong(1, c.Y, c.Bias)
	}
}

// packArguments is pack.cu's Args.
type packArguments struct {
	plain, packed                                                       uintptr
	images, copies, height, width, packedHeight, packedWidth, top, left int32
}

type packKernel struct {
	packing
	entry string
	dtype tensor.DType
}

func (k packKernel) program() program {
	return newProgram("pack.cu", k.entry, macros{"T": k.dtype, "FOLD": k.fold, "CHANNELS": k.channels, "DEPTH": k.depth})
}

// convert copies x to its rearranged copy, or back.
func (f *convForm) convert(b *backend, operand int, x, rearranged *tensor.Tensor, forward bool) {
	if f.merged > 0 {
		if forward {
			b.Map(&kernel.Map{Op: kernel.Fill, Out: rearranged})
		}
		x, rearranged = f.diagonal(x, rearranged)
	}
	if f.fold == 0 {
		if !forward {
			x, rearranged = rearranged, x
		}
		b.Map(&kernel.Map{Op: kernel.Copy, Out: rearranged, A: x})
		return
	}
	plain, packed := f.plain[operand], f.dims[operand]
	packed[3] *= f.span
	args := packArguments{
		plain: kernel.Addr(x), packed: kernel.Addr(rearranged), images: int32(plain[0]), copies: int32(packed[0] / plain[0]),
		height: int32(plain[2]), width: int32(plain[3]), packedHeight: int32(packed[2]), packedWidth: int32(packed[3]),
	}
	if operand == convX {
		args.top, args.left = int32(f.padding[0]), int32(f.padding[1])
	}
	k, written := packKernel{f.packing, "pack_images", f.dtype}, packed
	if !forward {
		k.entry, written = "unpack_images", plain
	}
	enqueue(b, k, threads(written[0]*written[2]*written[3]), &args)
}
