package cpu

import (
	"slices"
	"unsafe"

	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// holding returns the type in which a chain keeps values of a dtype. Bytes are
// float32s, so that a condition needs no conversion on its way to Where.
func holding(dtype tensor.DType) tensor.DType {
	if dtype.Size() == 8 {
		return dtype
	}
	return tensor.Float32
}

func slotOf[T number](h *hand, i, n int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&h.room[i])), n)
}

// spareArray returns room for a strip of elements of another type than T.
func spareArray[T number](h *hand, dtype tensor.DType) array[T] {
	return array[T]{bytes: as[byte](h.room[0][:]), dtype: dtype}
}

// add appends the link that computes term i into a slot.
func (c *chain) add(i, slot int, lastUse []int) {
	t := &c.Terms[i]
	c.held[i] = holding(t.DType)
	var link func(h *hand, lo, n int)
	switch t.Kind {
	case kernel.Load:
		// A Fold reads its operand after the Stores, one of which may overwrite it.
		link = computing(c.held[i], loading[float32], loading[float64], loading[int64])(t.X, i, slot, lastUse[i] < len(c.Terms))
	case kernel.Draw:
		link = drawing(t.X, i, slot)
	case kernel.Apply:
		dtype := t.DType
		if a := t.Args[0]; a >= 0 {
			dtype = workingType(t.Op, t.DType, c.Terms[a].DType)
		}
		link = computing(dtype, applying[float32], applying[float64], applying[int64])(c, i, slot, c.destination(i, lastUse))
	case kernel.Store:
		if a := t.Args[0]; c.Terms[a].Kind != kernel.Fold {
			link = computing(c.held[a], storing[float32], storing[float64], storing[int64])(t.X, a)
		}
	}
	if repeats, compute := c.cycle(t), link; repeats != (cycle{}) {
		link = func(h *hand, lo, n int) {
			if now := repeats.extent(lo, n); now != h.last[i] {
				h.last[i] = now
				compute(h, lo, n)
			}
		}
	}
	if link != nil {
		c.links = append(c.links, link)
	}
}

// destination returns the tensor that term i can be computed straight into: one
// that it is stored in, and whose old values are no longer needed.
func (c *chain) destination(i int, lastUse []int) *tensor.Tensor {
	at := slices.IndexFunc(c.Terms, func(t kernel.Term) bool { return t.Kind == kernel.Store && t.Args[0] == i })
	if at < 0 || c.cycles(&c.Terms[i]) {
		return nil
	}
	out := c.Terms[at].X
	for k, t := range c.Terms {
		if t.Kind == kernel.Load && lastUse[k] > i && kernel.Region(t.X).Host == kernel.Region(out).Host {
			return nil
		}
	}
	return out
}

func loading[T number](x *tensor.Tensor, term, slot int, inPlace bool) func(*hand, int, int) {
	a, w := arrayOf[T](x), newWalk(x).tabulated()
	return func(h *hand, lo, n int) {
		if at, ok := w.within(lo, n); ok && inPlace && a.own != nil {
			h.values[term] = as[byte](a.own[at : at+n])
			return
		}
		dst := slotOf[T](h, slot, n)
		switch {
		case w.offsets == nil:
			w.runs(lo, n, func(done, at, count int) { a.load(dst[done:done+count], at, w.step) })
		case a.own != nil:
			w.gather(as[byte](dst), a.bytes, a.dtype.Size(), lo, n)
		default:
			packed := spareArray[T](h, a.dtype)
			w.gather(packed.bytes, a.bytes, a.dtype.Size(), lo, n)
			packed.load(dst, 0, 1)
		}
		h.values[term] = as[byte](dst)
	}
}

func storing[T number](x *tensor.Tensor, term int) func(*hand, int, int) {
	a, w := arrayOf[T](x), newWalk(x).tabulated()
	return func(h *hand, lo, n int) {
		src := as[T](h.values[term])
		switch {
		case w.offsets == nil:
			w.runs(lo, n, func(done, at, count int) { a.write(src[done:done+count], at, w.step) })
		case a.own != nil:
			w.scatter(a.bytes, as[byte](src), a.dtype.Size(), lo, n)
		default:
			packed := spareArray[T](h, a.dtype)
			packed.store(src, 0, 1)
			w.scatter(a.bytes, packed.bytes, a.dtype.Size(), lo, n)
		}
	}
}

// applying computes in T, as Map would. out, if not nil, is where the result is going.
func applying[T number](c *chain, term, slot int, out *tensor.Tensor) func(*hand, int, int) {
	t := c.Terms[term]
	own, f, p, q := dtypeOf[T](), vec.For[T]().Map[t.Op], saturate[T](t.P), saturate[T](t.Q)
	compute := func(h *hand, dst []T) {
		var in [3][]T
		for k, arg := range t.Args {
			switch {
			case arg < 0:
			case c.held[arg] == own:
				in[k] = as[T](h.values[arg])
			default:
				in[k] = slotOf[T](h, k, len(dst))
				(&array[T]{bytes: h.values[arg], dtype: c.held[arg]}).load(in[k], 0, 1)
			}
		}
		f(dst, in[0], in[1], in[2], p, q)
	}

	if unrounded := own == tensor.Float32 && t.DType.Size() == 2 && !t.Round; t.DType != own && !givesTruths(t.Op, t.DType) && !unrounded {
		// The result goes through its type, as it would through memory.
		round := computing(c.held[term], roundToSlot[float32, T], roundToSlot[float64, T], roundToSlot[int64, T])
		return func(h *hand, _, n int) {
			result := slotOf[T](h, 3, n)
			compute(h, result)
			h.values[term] = round(h, slot, result, t.DType)
		}
	}
	c.held[term] = own
	var target array[T]
	var w *walk
	if out != nil && out.DType() == own {
		target, w = arrayOf[T](out), newWalk(out)
	}
	return func(h *hand, lo, n int) {
		dst := slotOf[T](h, slot, n)
		if w != nil {
			if at, ok := w.within(lo, n); ok {
				dst = target.own[at : at+n]
			}
		}
		compute(h, dst)
		h.values[term] = as[byte](dst)
	}
}

// roundToSlot fills a slot with what src becomes if it is stored as a dtype, and returns it.
func roundToSlot[To, From number](h *hand, slot int, src []From, dtype tensor.DType) []byte {
	dst := slotOf[To](h, slot, len(src))
	roundThrough(dst, src, dtype, as[byte](h.room[0][:]))
	return as[byte](dst)
}
