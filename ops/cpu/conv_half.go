package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

// A halfConv is a convolution in half precision. Each core widens, convolves and rounds a
// portion of the batch at a time, in a room of its own, so that the float32 copies never
// leave its cache. It serves one pass.
type halfConv struct {
	loan
	c                 *kernel.Conv
	whole             dense.Conv[float32] // without the images
	x, y, addend      array[float32]
	portions, workers int
}

func newHalfConv(b *backend, c *kernel.Conv) *halfConv {
	const (
		cached = 1 << 16 // elements
		reuse  = 16      // times as many as the weights, which each portion packs anew
	)
	h := &halfConv{
		loan: loan{b: b}, c: c, whole: dense.Conv[float32]{ConvData: convShape[float32](c)},
		x: arrayOf[float32](c.X), y: arrayOf[float32](c.Y), addend: arrayOf[float32](c.Addend),
	}
	// Along a leading axis that no filter crosses, each place is a sample. So the portions of a
	// pointwise convolution can be smaller than an image.
	for i, a := range h.whole.Axes {
		if a.Kernel > 1 || a.Stride > 1 || a.Padding > 0 {
			break
		}
		h.whole.Batch, h.whole.Axes[i] = h.whole.Batch*a.Input, dense.Unit
	}
	h.portions = min(ceilDiv(c.X.Len()+c.Y.Len(), max(cached, reuse*c.W.Len())), h.whole.Batch)
	h.workers = min(parallel.Workers(), h.portions)
	h.portions -= h.portions % h.workers
	h.whole.Alone = h.portions >= 2*parallel.Workers()
	if h.portions == 1 {
		h.whole.Keep = b.filterKeeper(c)
	}
	return h
}

func (h *halfConv) Forward(mem dense.Memory) string {
	defer h.release()
	h.whole.W, h.whole.Bias = widened[float32](&h.loan, h.c.W), widened[float32](&h.loan, h.c.Bias)
	h.whole.Gain = kernel.Data[float32](h.c.Gain)
	return h.each(h.portions, 0, func(p *portion) string {
		p.load(&h.x, p.X, p.xAt)
		p.load(&h.addend, p.Addend, p.yAt)
		engine := withRectifier(&p.Conv, h.c.Act).Forward(mem)
		p.store(&h.y, p.Y, p.yAt)
		return engine
	})
}

func (h *halfConv) InputGrad(mem dense.Memory) string {
	defer h.release()
	h.whole.W = widened[float32](&h.loan, h.c.W)
	return h.each(h.portions, 0, func(p *portion) string {
		p.load(&h.y, p.Y, p.yAt)
		engine := p.InputGrad(mem)
		p.store(&h.x, p.X, p.xAt)
		return engine
	})
}

// WeightGrad keeps a sum for each run of portions, and adds those in a fixed order.
func (h *halfConv) WeightGrad(mem dense.Memory) string {
	defer h.release()
	size, runs, add := h.c.W.Len(), parallel.Chunks(h.portions, 1), vec.For[float32]().Map[kernel.Add]
	sums := rooms[float32](&h.loan, runs, size)
	spare := 0
	if runs < h.portions {
		spare = size
	}
	engine := h.each(runs, spare, func(p *portion) string {
		p.load(&h.x, p.X, p.xAt)
		p.load(&h.y, p.Y, p.yAt)
		sum := sums[p.run][0]
		if p.first {
			p.W = sum
			return p.WeightGrad(mem)
		}
		p.W = p.spare
		engine := p.WeightGrad(mem)
		add(sum, sum, p.W, nil, 0, 0)
		return engine
	})
	w := arrayOf[float32](h.c.W)
	parallel.For(size, grain/runs, func(lo, hi int) {
		total := sums[0][0][lo:hi]
		for _, sum := range sums[1:] {
			add(total, total, sum[0][lo:], nil, 0, 0)
		}
		w.store(total, lo, 1)
	})
	return engine
}

// A portion is the convolution of some samples, on images that are yet to be filled.
type portion struct {
	dense.Conv[float32]
	xAt, yAt int // where they start in the batch's images
	run      int
	first    bool // of its run
	spare    []float32
}

func (p *portion) load(from *array[float32], dst []float32, at int) {
	if p.Alone && !from.absent() {
		from.load(dst, at, 1)
	} else {
		from.loadAll(dst, at)
	}
}

func (p *portion) store(to *array[float32], src []float32, at int) {
	if p.Alone {
		to.store(src, at, 1)
	} else {
		to.storeAll(src, at)
	}
}

// each calls pass on every portion, in so many runs, and returns the engine that ran the first.
func (h *halfConv) each(runs, spare int, pass func(*portion) (engine string)) (engine string) {
	batch := h.whole.Batch
	most, xSample, ySample, addends := ceilDiv(batch, h.portions), h.c.X.Len()/batch, h.c.Y.Len()/batch, 0
	if !h.addend.absent() {
		addends = most * ySample
	}
	all := rooms[float32](&h.loan, h.workers, most*xSample, most*ySample, addends, spare)
	parallel.Do(runs, h.workers, func(run, worker int) {
		room := all[worker]
		p := portion{Conv: h.whole, run: run, spare: room[3]}
		first, end := parallel.Span(h.portions, runs, run)
		for i := first; i < end; i++ {
			lo, hi := parallel.Span(batch, h.portions, i)
			p.Batch, p.xAt, p.yAt, p.first = hi-lo, lo*xSample, lo*ySample, i == first
			p.X, p.Y = room[0][:p.Batch*xSample], room[1][:p.Batch*ySample]
			if addends > 0 {
				p.Addend = room[2][:len(p.Y)]
			}
			if ran := pass(&p); i == 0 {
				engine = ran
			}
		}
	})
	return engine
}
