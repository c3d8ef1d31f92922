package cpu

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// The vector loop makes a batch of uniforms in the time that a few take one by one.
const batchOfUniforms, fewUniforms = 64, 16

// A streamWindow holds the uniforms that were last made, for places that lie close to them.
type streamWindow struct {
	stream
	room, made []float32
	start      int
	crowded    bool // each run of places is close to the next
}

// from returns at least n uniforms, at most a strip, the first of which is at.
func (w *streamWindow) from(at, n int) []float32 {
	if at < w.start || at+n > w.start+len(w.made) {
		size := at%4 + n
		if w.crowded || size >= fewUniforms {
			size = ceilDiv(size, batchOfUniforms) * batchOfUniforms
		}
		w.start = at - at%4
		w.made = w.uniforms(w.room, w.start, w.start+size)
	}
	return w.made[at-w.start:]
}

func drawing(x *tensor.Tensor, term, slot int) func(*hand, int, int) {
	s, w, first := streamOf(x), newWalk(x), kernel.Handle(x).Offset
	crowded, atOnce := w.loop.Rank > 1 && w.loop.Strides[1][w.loop.Rank-2] <= fewUniforms, 1
	if w.step <= fewUniforms {
		atOnce = strip / max(w.step, 1)
	}
	return func(h *hand, lo, n int) {
		dst, window := slotOf[float32](h, slot, n), streamWindow{stream: s, room: as[float32](h.room[0][:]), crowded: crowded}
		w.runs(lo, n, func(done, at, count int) {
			for i := 0; i < count; i += atOnce {
				part := dst[done+i:][:min(atOnce, count-i)]
				if uniforms := window.from(first+at+i*w.step, (len(part)-1)*w.step+1); w.step == 1 {
					copy(part, uniforms)
				} else {
					convert(part, 1, uniforms, w.step, len(part))
				}
			}
		})
		h.values[term] = as[byte](dst)
	}
}
