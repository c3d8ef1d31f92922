package cudnn

import (
	"fmt"
	"math"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

type poolKernel struct {
	entry         string
	dtype, place  tensor.DType
	width         width
	max, adaptive bool
	long          bool      // 32 bits cannot index it
	window        [3][4]int // each axis's size, stride, padding and dilation
}

func (k poolKernel) program() program {
	index := "int"
	if k.long {
		index = "i64"
	}
	return newProgram("pool.cu", k.entry, macros{
		"T": k.dtype, "V": k.width, "INDEX": index, "MAX": k.max, "PLACE": k.place, "ADAPTIVE": k.adaptive,
		"WINDOW": strings.NewReplacer("[", "{", "]", "}", " ", ",").Replace(fmt.Sprint(k.window)),
	})
}

type poolArgs struct {
	y, x, places uintptr
	threads      int
	vectors      divisor
	in, out      [3]divisor
	countPadding bool
}

func (b *backend) Pool(p *kernel.Pool) {
	if share, ok := globalMean(p); ok {
		b.Reduce(&kernel.Reduce{Op: kernel.Sum, Out: p.Y, X: p.X, Scale: share})
	} else {
		b.pool("pool", p, p.Y)
	}
}

func (b *backend) PoolGrad(p *kernel.Pool) {
	if share, ok := globalMean(p); ok {
		b.Map(&kernel.Map{Op: kernel.Affine, Out: p.X, A: p.Y.Expand(kernel.Shape(p.X)...), P: share})
	} else {
		b.pool("pool_grad", p, p.X)
	}
}

// globalMean reports whether p is the mean of each whole image, and each place's share in it.
// A window is part of its kernel, which each new size of image would have to compile again.
func globalMean(p *kernel.Pool) (share float64, ok bool) {
	ok = !p.Max
	for i, size := range kernel.Shape(p.X)[2:] {
		ok = ok && p.Y.Dim(2+i) == 1 && (p.Adaptive || p.Size[i] == size && p.Padding[i] == 0 && p.Dilation[i] <= 1)
	}
	return 1 / float64(p.X.Len()/p.Y.Len()), ok
}

func (b *backend) pool(entry string, p *kernel.Pool, result *tensor.Tensor) {
	k := poolKernel{entry: entry, dtype: p.X.DType(), place: tensor.Uint8, max: p.Max, adaptive: p.Adaptive}
	if p.Indices != nil {
		k.place = p.Indices.DType()
	}
	k.width = widthOf(k.dtype).aligned(p.X, p.Y, p.Indices).dividing(p.X.Dim(1))
	k.long = max(p.X.Len(), p.Y.Len()) > math.MaxInt32/2
	args := poolArgs{
		y: kernel.Addr(p.Y), x: kernel.Addr(p.X), places: kernel.Addr(p.Indices), countPadding: p.CountPadding,
		threads: result.Len() / int(k.width), vectors: newDivisor(p.X.Dim(1) / int(k.width)),
	}
	missing := 5 - p.X.Rank() // the kernel's leading axes, of size 1
	for a := range k.window {
		in, out := 1, 1
		k.window[a] = [4]int{1, 1, 0, 1}
		if i := a - missing; i >= 0 {
			in, out = p.X.Dim(2+i), p.Y.Dim(2+i)
			if !p.Adaptive {
				k.window[a] = [4]int{p.Size[i], p.Stride[i], p.Padding[i], max(p.Dilation[i], 1)}
			}
		}
		args.in[a], args.out[a] = newDivisor(in), newDivisor(out)
	}
	enqueue(b, k, threads(args.threads), &args)
}
