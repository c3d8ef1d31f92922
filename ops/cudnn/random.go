package cudnn

import (
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

type randomArgs struct {
	y, x, stream, before, ticket uintptr
	n, advance                   int
	p, q                         float64
	normal                       bool
}

func (b *backend) draw(entry string, dtype tensor.DType, args *randomArgs) {
	args.ticket = b.tickets
	n := min(ceilDiv(kernel.Blocks(args.n), blockThreads), 8*b.info.Multiprocessors)
	enqueue(b, typedKernel{"random.cu", entry, dtype}, blocks(max(n, 1)), args)
}

func (b *backend) Random(r *kernel.Random) {
	n := r.Out.Len()
	b.draw("random_fill", r.Out.DType(), &randomArgs{
		y: kernel.Addr(r.Out), stream: kernel.Addr(r.State), n: n, advance: kernel.Blocks(n), p: r.P, q: r.Q, normal: r.Normal,
	})
}

// Dropout's reserve is cuDNN's bytes, or else the stream as it was, from which
// the backward draws the mask again.
func (b *backend) Dropout(d *kernel.Dropout) *tensor.Tensor {
	if reserve := b.classicDropout(d); reserve != nil {
		return reserve
	}
	reserve := kernel.New(b.alloc, tensor.Int64, layout.RowMajor, 2)
	defer reserve.Release()
	args := ownDropout(d, d.State)
	args.before, args.advance = kernel.Addr(reserve), kernel.Blocks(args.n)
	b.draw("dropout", d.X.DType(), &args)
	return reserve.Retain()
}

func (b *backend) DropoutGrad(d *kernel.Dropout, reserve *tensor.Tensor) {
	if reserve.DType() == tensor.Int64 {
		args := ownDropout(d, reserve)
		b.draw("dropout", d.X.DType(), &args)
		return
	}
	b.lock()
	defer b.unlock()
	p := b.dropoutPlan(d)
	b.check(p.dropout.Backward(b.dnn, p.layout, kernel.Addr(d.X), kernel.Addr(d.Y), kernel.Addr(reserve), p.reserve))
}

func ownDropout(d *kernel.Dropout, stream *tensor.Tensor) randomArgs {
	return randomArgs{y: kernel.Addr(d.Y), x: kernel.Addr(d.X), stream: kernel.Addr(stream), n: d.X.Len(), p: d.Threshold(), q: 1 / (1 - d.P)}
}

type dropoutKey struct {
	dtype tensor.DType
	n     int
	rate  float32
}

// A dropoutPlan holds cuDNN's descriptors for a dropoutKey.
type dropoutPlan struct {
	dropout dnn.Dropout
	layout  dnn.Layout
	reserve int // bytes
	refused bool
}

func (p *dropoutPlan) destroy() {
	if p.dropout != 0 {
		_ = p.dropout.Destroy()
	}
	if p.layout != 0 {
		_ = p.layout.Destroy()
	}
}

func (b *backend) dropoutPlan(d *kernel.Dropout) *dropoutPlan {
	key := dropoutKey{d.X.DType(), d.X.Len(), float32(d.P)}
	return planFor(b, key, func() *dropoutPlan {
		p := new(dropoutPlan)
		if err := p.describe(b.dnn, key); err != nil {
			p.destroy()
			return &dropoutPlan{refused: !b.accepted(err)}
		}
		return p
	})
}

func (p *dropoutPlan) describe(h dnn.Handle, key dropoutKey) (err error) {
	if p.layout, err = dnn.NewLayout(dnnTypes[key.dtype], []int{key.n, 1, 1, 1}, []int{1, 1, 1, 1}); err != nil {
		return err
	}
	if p.reserve, err = p.layout.DropoutReserveSize(); err != nil {
		return err
	}
	if p.dropout, err = dnn.NewDropout(); err != nil {
		return err
	}
	return p.dropout.Seed(h, key.rate, 0, 0, 0) // with no states, this only sets the rate
}

// accepted reports whether cuDNN took a call. Any error but a refusal fails the operation.
func (b *backend) accepted(err error) bool {
	if !dnn.Refused(err) {
		b.check(err)
	}
	return err == nil
}

// classicDropout returns nil unless cuDNN was asked for, since its generator cannot
// be saved with a checkpoint or fused. Its rate is too coarse for float64.
func (b *backend) classicDropout(d *kernel.Dropout) *tensor.Tensor {
	if b.deterministic || d.Repeatable || b.engine == EngineAuto || b.engine == EngineSpool || d.X.DType() == tensor.Float64 || float32(d.P) == 1 {
		return nil
	}
	b.lock()
	defer b.unlock()
	p := b.dropoutPlan(d)
	if p.refused {
		return nil
	}
	states := b.dropoutStates(p, d)
	reserve := kernel.New(b.alloc, tensor.Uint8, layout.RowMajor, p.reserve)
	defer reserve.Release()
	b.check(p.dropout.Restore(b.dnn, float32(d.P), states.Addr, states.Size, 0))
	if p.refused = !b.accepted(p.dropout.Forward(b.dnn, p.layout, kernel.Addr(d.X), kernel.Addr(d.Y), kernel.Addr(reserve), p.reserve)); p.refused {
		return nil
	}
	// The stream moves on as it would have, so that a resumed run gets new masks.
	b.draw("dropout", d.X.DType(), &randomArgs{stream: kernel.Addr(d.State), advance: kernel.Blocks(d.X.Len())})
	return reserve.Retain()
}

// dropoutStates returns cuDNN's generator for a stream. It is seeded from the
// stream, and lasts until that is seeded again or freed.
func (b *backend) dropoutStates(p *dropoutPlan, d *kernel.Dropout) *store.Buffer {
	type statesAt uintptr
	states := kernel.Handle(d.State).Buffer.Derive(statesAt(kernel.Addr(d.State)), func() (any, func()) {
		if b.capture != nil {
			kernel.Failf("dropout's generator was seeded while its step was being captured")
		}
		stream := tensor.ToSlice[int64](d.State)
		size, err := b.dnn.DropoutStatesSize()
		b.check(err)
		states := b.scratch(size)
		defer states.Release()
		const golden = 0x9e3779b97f4a7c15 // spreads the offsets, so that nearby seeds do not meet
		b.check(p.dropout.Seed(b.dnn, float32(d.P), states.Addr, size, uint64(stream[0])+golden*uint64(stream[1])))
		states.Retain()
		return states, states.Release
	}).(*store.Buffer)
	if b.capture != nil {
		states.Retain()
		b.capture.buffers = append(b.capture.buffers, states)
	}
	return states
}
