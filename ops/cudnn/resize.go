package cudnn

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

type resizeKernel struct {
	entry        string
	dtype        tensor.DType
	width        width
	axes         int
	linear, long bool
}

func (k resizeKernel) program() program {
	index := "int"
	if k.long {
		index = "i64"
	}
	return newProgram("resize.cu", k.entry, macros{"INDEX": index, "T": k.dtype, "V": k.width, "AXES": k.axes, "LINEAR": k.linear})
}

type resizeAxis struct {
	in, out, unit divisor
	step, start   int64
	perUnit       float64
	roughPerUnit  float32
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
	k := resizeKernel{entry, dtype, widthOf(dtype).aligned(r.X, r.Y).dividing(channels), r.X.Rank() - 2, r.How != kernel.Nearest, false}
	k.long = max(r.X.Len(), r.Y.Len()) > math.MaxInt32/2
	args := resizeArgs{
		x: kernel.Addr(r.X), y: kernel.Addr(r.Y), threads: written.Len() / int(k.width), channels: channels, vectors: newDivisor(channels / int(k.width)),
	}
	for i := range k.axes {
		in, out := r.X.Dim(2+i), r.Y.Dim(2+i)
		step, start, unit := r.How.Line(in, out)
		k.long = k.long || (step+1)*int64(out+1) > math.MaxInt32/2
		args.axes[i] = resizeAxis{
			newDivisor(in), newDivisor(out), newDivisor(int(unit)), step, start, 1 / float64(unit),
			1 / float32(unit), float32(in) / float32(out), float32(unit) / float32(max(step, 1)),
		}
	}
	enqueue(b, k, threads(args.threads), &args)
}
