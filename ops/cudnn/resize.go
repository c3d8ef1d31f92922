package cudnn

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

type resizeKernel struct {
	entry  string
	dtype  tensor.DType
	width  width
	axes   int
	linear bool
}

func (k resizeKernel) program() program {
	return newProgram("resize.cu", k.entry, macros{"T": k.dtype, "V": k.width, "AXES": k.axes, "LINEAR": k.linear})
}

type resizeAxis struct {
	in, out, unit divisor
	step, start   int64
	perUnit       float64
	scale, spread float32
}

type resizeArgs struct {
	x, y              uintptr
	threads, channels int
	vectors           divisor
	axes              [3]resizeAxis
}

func (b *backend) Resize(r *kernel.Resize) { b.resize("resize", r, r.Y) }

func (b *backend) ResizeGrad(r *kernel.Resize) { b.resize("resize_grad", r, r.X) }

func (b *backend) resize(entry string, r *kernel.Resize, written *tensor.Tensor) {
	dtype, channels := r.X.DType(), r.X.Dim(1)
	k := resizeKernel{entry, dtype, widthOf(dtype).aligned(r.X, r.Y).dividing(channels), r.X.Rank() - 2, r.How != kernel.Nearest}
	args := resizeArgs{
		x: kernel.Addr(r.X), y: kernel.Addr(r.Y), threads: written.Len() / int(k.width), channels: channels, vectors: newDivisor(channels / int(k.width)),
	}
	for i := range k.axes {
		in, out := r.X.Dim(2+i), r.Y.Dim(2+i)
		step, start, unit := r.How.Line(in, out)
		args.axes[i] = resizeAxis{
			newDivisor(in), newDivisor(out), newDivisor(int(unit)), step, start, 1 / float64(unit),
			float32(in) / float32(out), float32(unit) / float32(max(step, 1)),
		}
	}
	enqueue(b, k, threads(args.threads), &args)
}
