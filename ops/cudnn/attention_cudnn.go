package cudnn

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// fitsCuDNN reports whether cuDNN's attention computes what a call asks for.
func (b *backend) fitsCuDNN(g *kernel.AttentionGrad) bool {
	queries, keys := g.Q.Dim(2), g.K.Dim(2)
	switch {
	case b.deterministic, b.info.Arch < 80, dnn.Version() < 91000:
		return false
	case g.Q.DType().Size() != 2, !rowsAligned(g), g.Scale <= 0, queries == 1:
		return false
	case g.Dropout != 0: // it would draw other numbers
		return false
	case g.Bias != nil: // it keeps no Residue
		return false
	case g.Causal() && g.Reach != 0 && (g.Reach != keys-queries || g.Reach < 0 || g.Blocked != nil):
		return false
	}
	for _, x := range operandsOf(g) {
		for axis := 0; x != nil && axis < 3; axis++ {
			if x.Dim(axis) > 1 && kernel.Strides(x)[axis] == 0 {
				return false
			}
		}
	}
	return true
}

// An attentionProblem is one that fits cuDNN.
type attentionProblem dnn.Attention

func newAttentionProblem(g *kernel.AttentionGrad) attentionProblem {
	p := attentionProblem{Type: dnnTypes[g.Q.DType()], Causal: g.Causal(), FromEnd: g.Causal() && g.Reach != 0}
	// Up to 9.15.0, the gradient needs lengths to mask a ragged last tile.
	p.Padded = g.DY != nil && (g.Q.Dim(2)%128 != 0 || g.K.Dim(2)%128 != 0) && dnn.Version() <= 91500
	for i, x := range operandsOf(g) {
		if x != nil {
			p.Layouts[dnn.Queries+i] = headLayout(x)
		}
	}
	if g.Blocked != nil {
		p.Layouts[dnn.Bias], _ = maskLayout(g.Blocked)
	}
	return p
}

// headLayout gives the axes of size 1, whose strides mean nothing, ones that cuDNN accepts.
func headLayout(x *tensor.Tensor) dnn.Heads {
	h := dnn.Heads{Dims: [4]int(kernel.Shape(x)), Strides: [4]int(kernel.Strides(x))}
	span := 0
	for axis, size := range h.Dims {
		if size > 1 {
			span = max(span, size*h.Strides[axis])
		}
	}
	for axis, size := range h.Dims {
		if size == 1 {
			h.Strides[axis] = span
		}
	}
	return h
}

// maskLayout is that of a mask as cuDNN takes it: a bias with aligned rows, which
// repeats along the axes that the mask does.
func maskLayout(blocked *tensor.Tensor) (h dnn.Heads, size int) {
	h.Dims, h.Strides[3], size = [4]int(kernel.Shape(blocked)), 1, roundUp(blocked.Dim(3), 16)
	for axis := 2; axis >= 0; axis-- {
		switch {
		case kernel.Strides(blocked)[axis] != 0:
			h.Strides[axis], size = size, size*h.Dims[axis]
		case axis < 2:
			h.Dims[axis], h.Strides[axis] = 1, size
		}
	}
	return h, size
}

type lengthArgs struct {
	queries, keys               uintptr
	batch, queryCount, keyCount int
}

type maskArgs struct {
	bias, blocked uintptr
	loop          loop[[2]int]
}

// An attentionGraph is a problem as cuDNN has it, which its engines share.
type attentionGraph struct {
	attentionProblem
	arena dnn.Arena
	ids   []int
}

func (g *attentionGraph) destroy() { g.arena.Destroy() }

// cudnnFamily lists cuDNN's engines for p.
func (p attentionProblem) cudnnFamily(b *backend) family {
	const prefix = "cudnn "
	return family{prefix: prefix, list: func() ([]candidate, resource, error) {
		g := &attentionGraph{attentionProblem: p}
		desc, ids := g.arena.Attention(b.dnn, (*dnn.Attention)(&p))
		configs, err := g.arena.Configs(desc, dnn.HeuristicA)
		if g.ids = ids; err != nil {
			g.destroy()
			return nil, nil, b.declined(err)
		}
		candidates := make([]candidate, len(configs))
		for i, c := range configs {
			candidates[i] = candidate{name: prefix + c.Name, slow: true, build: func() (engine, error) {
				plan, err := g.newPlan(b, c)
				return &cudnnAttention{attentionGraph: g, plan: plan}, b.declined(err)
			}}
		}
		return candidates, g, nil
	}}
}

// declined leaves a call to another engine after any failure of cuDNN's but the device's own.
func (b *backend) declined(err error) error {
	if err = b.explain(err); err == nil || errors.Is(err, store.ErrOutOfMemory) || errors.Is(err, store.ErrDeviceLost) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrNotSupported, err)
}

// newPlan compiles an engine, unless it is on disk.
func (g *attentionGraph) newPlan(b *backend, c dnn.Config) (*dnn.Plan, error) {
	key := fmt.Sprintf("%s with %d multiprocessors, cuDNN %d for CUDA %d, NVRTC %d, %s of attention %v",
		b.info.Name, b.info.Multiprocessors, dnn.Version(), dnn.CUDAVersion(), nvrtc.Version(), c.Name, g.attentionProblem)
	if serialized, ok := b.cubins.Get(key); ok {
		if plan, err := b.dnn.RestorePlan(c, g.ids, serialized); err == nil {
			return plan, nil
		}
	}
	plan, err := b.dnn.NewPlan(c, g.ids)
	if err == nil {
		if serialized, err := plan.Serialize(); err == nil {
			b.cubins.Put(key, serialized)
		}
	}
	return plan, err
}

type cudnnAttention struct {
	*attentionGraph
	plan    *dnn.Plan
	scalars [dnn.AttentionOperands - dnn.Scale]uint32 // where cuDNN reads them
}

func (e *cudnnAttention) destroy() { e.plan.Destroy() }

func (e *cudnnAttention) run(b *backend, call any) string {
	g := call.(*kernel.AttentionGrad)
	dtype, batch, queries, keys, rows := g.Q.DType(), g.Q.Dim(0), g.Q.Dim(2), g.K.Dim(2), g.Q.Len()/g.Q.Dim(3)
	addrs := [dnn.AttentionOperands]uintptr{dnn.LogSumExp: kernel.Addr(g.LogSumExp)}
	for i, x := range operandsOf(g) {
		addrs[dnn.Queries+i] = kernel.Addr(x)
	}
	scratch := [dnn.Scale]int{dnn.Means: 4 * rows, dnn.QuerySums: 4 * g.Q.Len(), dnn.QueryLengths: 4 * batch, dnn.KeyLengths: 4 * batch}
	if g.LogSumExp == nil {
		scratch[dnn.LogSumExp] = 4 * rows
	}
	if g.Blocked != nil {
		_, size := maskLayout(g.Blocked)
		scratch[dnn.Bias] = size * dtype.Size()
	}
	bits := func(v float64) uint32 { return math.Float32bits(float32(v)) }
	e.scalars = [...]uint32{bits(g.Scale), bits(1), bits(math.Inf(-1)), uint32(queries), uint32(keys)}
	pointers := make([]uintptr, len(e.ids))
	for i, id := range e.ids {
		switch {
		case id >= dnn.Scale:
			addrs[id] = uintptr(unsafe.Pointer(&e.scalars[id-dnn.Scale]))
		case scratch[id] > 0:
			buf := b.scratch(scratch[id])
			defer buf.Release()
			addrs[id] = buf.Addr
		}
		pointers[i] = addrs[id]
	}
	if e.Padded {
		args := lengthArgs{addrs[dnn.QueryLengths], addrs[dnn.KeyLengths], batch, queries, keys}
		enqueue(b, typedKernel{"attention_chores.cu", "full_lengths", dtype}, threads(batch), &args)
	}
	if g.Blocked != nil {
		b.maskAsBias(addrs[dnn.Bias], e.Layouts[dnn.Bias], g.Blocked, dtype)
	}
	if !b.dry() {
		b.withScratch(e.plan.Workspace, func(workspace uintptr) { b.check(e.plan.Execute(pointers, workspace)) })
	}
	return "cudnn " + e.plan.Name
}

func (b *backend) maskAsBias(bias uintptr, h dnn.Heads, blocked *tensor.Tensor, dtype tensor.DType) {
	if h.Strides[2] == 0 {
		h.Dims[2] = 1
	}
	l := layout.NewLoop(h.Dims[:], h.Strides[:], kernel.Strides(blocked))
	args := maskArgs{bias, kernel.Addr(blocked), newLoop[[2]int](&l)}
	enqueue(b, typedKernel{"attention_chores.cu", "mask_as_bias", dtype}, threads(args.loop.size), &args)
}
