package exec

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

type operation struct {
	name   string
	inputs []*tensor.Tensor
	engine string
	start  kernel.Moment
	// lineage is what an operation of package ops hands from its inputs to its results.
	lineage *store.Lineage
}

// An Op is an operation in progress. Operations nest, and errors and profiles
// speak of the outermost. A failed one needs no End: Try cleans up after it.
type Op struct {
	*Context
	mark, writes int // the lengths of owned and written at its start
}

// Begin starts an operation, and checks that each input is alive and on the device.
func (c *Context) Begin(name string, inputs ...*tensor.Tensor) Op {
	c.Claim()
	if c.ended {
		c.Yield()
		panic(&tensor.Error{Op: name, Err: errEnded})
	}
	if c.depth++; c.depth == 1 {
		c.current = operation{name: name, inputs: c.current.inputs[:0]}
		kernel.Check(c.ctx.Err())
		if c.homes[0].Closed.Load() {
			kernel.Fail(tensor.ErrClosed)
		}
		if c.inspection.Event != nil {
			c.current.start = c.backend.Now()
		}
	}
	o := Op{c, len(c.owned), len(c.written)}
	o.Optional(inputs...)
	for i, x := range inputs {
		if x == nil {
			kernel.Failf("tensor argument %d is nil", i+1)
		}
	}
	return o
}

// Optional checks more inputs, which may be nil.
func (o Op) Optional(inputs ...*tensor.Tensor) {
	for _, x := range inputs {
		if x != nil && o.depth == 1 {
			o.current.inputs = append(o.current.inputs, x)
		}
	}
	for _, x := range inputs {
		if x == nil {
			continue
		}
		Alive(x)
		if !o.Holds(x) {
			kernel.Failf("a tensor of shape %v is on %v, but the work runs on %v: pass data through the tape's Input, and move a model with nn.To",
				x.Shape(), x.Device(), o.backend.Device())
		}
		o.visit(kernel.Handle(x).Buffer.Home)
		o.settle(x, store.Read)
		o.noteRead(x)
	}
}

// Alive fails unless x can still be used.
func Alive(x *tensor.Tensor) {
	if x == nil || kernel.Handle(x).Buffer == nil {
		kernel.Failf("the tensor is nil")
	}
	kernel.Check(kernel.Handle(x).Err())
}

// Writes notes that the operation changes the given tensors in place.
func (o Op) Writes(outputs ...*tensor.Tensor) {
	for _, x := range outputs {
		if x == nil {
			continue
		}
		for i, size := range kernel.Shape(x) {
			if size > 1 && kernel.Strides(x)[i] == 0 {
				kernel.Failf("cannot write to a broadcast tensor, of shape %v and strides %v", x.Shape(), x.Strides())
			}
		}
		if node := kernel.Handle(x).Node; node != nil && !isLeaf(node) {
			kernel.Failf("cannot write to a recorded result or to a view of a recorded tensor, since its gradient would not follow: use the tape's Where, Scatter or Concat, or write to its Detach")
		}
		o.Preserve(x)
		o.settle(x, store.Write)
		kernel.Handle(x).Buffer.Touch()
		o.written = append(o.written, kernel.Handle(x).Buffer)
	}
}

// endWrites notes that the writes from the given one on are over. A back end that
// defers its kernels does so again as each of them ends.
func (c *Context) endWrites(from int) {
	from = min(from, len(c.written))
	for _, buf := range c.written[from:] {
		buf.Written()
	}
	c.written = slices.Delete(c.written, from, len(c.written))
}

func isLeaf(node any) bool {
	n, ok := node.(interface{ Leaf() bool })
	return ok && n.Leaf()
}

// Unrecorded notes that no tape sees the operation, so that its results have no
// gradient even if an input has.
func (o Op) Unrecorded() Op {
	if o.depth > 1 {
		return o
	}
	for _, x := range o.current.inputs {
		if from := kernel.Handle(x).Lineage; from != nil && !from.Over.Load() {
			o.current.lineage = &store.Lineage{Over: from.Over, Via: "through ops." + o.current.name}
		}
	}
	return o
}

// Engine notes which engine ran.
func (o Op) Engine(name string) { o.current.engine = name }

// End frees all that the operation made except its results, of which it returns
// the first.
func (o Op) End(results ...*tensor.Tensor) *tensor.Tensor {
	if o.depth == 1 {
		o.report(results)
		for _, y := range results {
			if o.current.lineage != nil && y != nil && kernel.Handle(y).Node == nil {
				kernel.Handle(y).Lineage = o.current.lineage
			}
		}
	}
	o.endWrites(o.writes)
	o.ReleaseSince(o.mark, results...)
	o.depth--
	o.Yield()
	if len(results) == 0 {
		return nil
	}
	return results[0]
}

// Disown returns x, which may be nil, as a tensor for the caller to release. It is Retain for
// one that the operation has finished with, and needs no new handle if the operation made it.
func (o Op) Disown(x *tensor.Tensor) *tensor.Tensor {
	if i := slices.Index(o.owned[o.mark:], x); i >= 0 {
		o.owned = slices.Delete(o.owned, o.mark+i, o.mark+i+1)
	} else if x != nil {
		x = x.Retain()
	}
	return x
}

// Fresh is End for one result that may be an input, or a view of one: the
// caller gets a tensor of its own all the same.
func (o Op) Fresh(y *tensor.Tensor) *tensor.Tensor {
	if n := len(o.owned); n == o.mark || o.owned[n-1] != y {
		y = o.Alias(y)
	}
	return o.End(y)
}
