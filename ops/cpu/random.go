package cpu

import (
	"math"

	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// randomGrain is grain for work that draws a number for each element.
const randomGrain = tile

// A stream is the part of a random stream that one kernel draws.
type stream struct{ seed, offset uint64 }

// draw takes n words from the stream whose state is given.
func draw(state *tensor.Tensor, n int) stream {
	s := kernel.Data[uint64](state)
	taken := stream{s[0], s[1]}
	s[1] += uint64(kernel.Blocks(n))
	return taken
}

// streamOf returns the stream whose state is in x's buffer.
func streamOf(x *tensor.Tensor) stream { return as[stream](kernel.Handle(x).Buffer.Bytes())[0] }

// uniforms returns, in buf, those from lo, which starts a block, to hi, and the
// rest of their last block.
func (s stream) uniforms(buf []float32, lo, hi int) []float32 {
	all := buf[:kernel.Blocks(hi-lo)*4]
	for left, count := all, s.offset+uint64(lo/4); len(left) > 0; {
		blocks := min(uint64(len(left)/4), 1<<32-count%(1<<32)) // before the low word carries
		vec.For[float32]().Uniforms(left[:4*blocks], uint32(s.seed), uint32(s.seed>>32), uint32(count), uint32(count>>32))
		left, count = left[4*blocks:], count+blocks
	}
	return all
}

func (*backend) Random(r *kernel.Random) {
	out, s := arrayOf[float64](r.Out), draw(r.State, r.Out.Len())
	eachTile(r.Out.Len(), randomGrain, func(w *workspace, lo, hi int) {
		uniforms, values := s.uniforms(tileOf[float32](w, 0), lo, hi), tileOf[float64](w, 1)
		for i := 0; i < len(uniforms); i += 2 {
			u, v := float64(uniforms[i]), float64(uniforms[i+1])
			if r.Normal {
				radius := math.Sqrt(-2 * math.Log(1-u))
				sin, cos := math.Sincos(2 * math.Pi * v)
				u, v = radius*cos, radius*sin
			}
			values[i], values[i+1] = r.P+r.Q*u, r.P+r.Q*v
		}
		out.store(values[:hi-lo], lo, 1)
	})
}

// Dropout's reserve has a bit for each element, set if it is kept.
func (b *backend) Dropout(d *kernel.Dropout) *tensor.Tensor {
	reserve := b.newMask(d.X.Len())
	drawMask(kernel.Data[byte](reserve), d, draw(d.State, d.X.Len()))
	b.DropoutGrad(d, reserve)
	return reserve
}

func drawMask(mask []byte, d *kernel.Dropout, s stream) {
	k, highest := vec.For[float32](), float32(d.Threshold()-0x1p-24) // of the uniforms that drop
	eachTile(d.X.Len(), randomGrain, func(w *workspace, lo, hi int) {
		u := s.uniforms(tileOf[float32](w, 0), lo, hi)[:hi-lo]
		k.Map[kernel.Affine](u, u, nil, nil, 1, -highest)
		k.RectifyMask(u, mask[lo/8:], 0, float32(math.Inf(1)))
	})
}

func (b *backend) DropoutGrad(d *kernel.Dropout, reserve *tensor.Tensor) {
	if reserve.DType() == tensor.Int64 {
		s := streamOf(reserve)
		reserve = b.newMask(d.X.Len())
		defer reserve.Release()
		drawMask(kernel.Data[byte](reserve), d, s)
	}
	computing(d.X.DType(), drop[float32], drop[float64], nil)(d, kernel.Data[byte](reserve))
}

func drop[T number](d *kernel.Dropout, mask []byte) {
	k, x, y := vec.For[T](), arrayOf[T](d.X), arrayOf[T](d.Y)
	eachTile(d.X.Len(), grain, func(w *workspace, lo, hi int) {
		dst := y.target(tileOf[T](w, 0), lo, 1, hi-lo)
		k.ApplyMask(dst, x.read(tileOf[T](w, 1), lo, 1, hi-lo), nil, mask[lo/8:], T(1/(1-d.P)), 0)
		y.write(dst, lo, 1)
	})
}
