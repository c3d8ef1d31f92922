package exec

import (
	"errors"
	"fmt"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

var (
	errEnded = fmt.Errorf("the tape or context has ended: %w", tensor.ErrReleased)
	// ErrNaN is the failure that Watch.NaN asks for.
	ErrNaN = errors.New("the result holds a NaN")
)

// Watch is what to do after each outermost operation.
type Watch struct {
	Event func(Event)
	NaN   bool // fail at the first result that holds one
	// Flow is told what each operation took and gave, package ops' own too.
	Flow func(inputs, results []*tensor.Tensor)
}

// An Event is one operation's run. Its receiver releases the marks.
type Event struct {
	Op, Engine string
	Place
	Bytes      int64 // of the inputs and results
	Start, End kernel.Mark
}

// SetWatch starts watching.
func (c *Context) SetWatch(w Watch) { c.watch = w }

func (o Op) report(results []*tensor.Tensor) {
	if o.watch.Event != nil {
		op := &o.current
		o.watch.Event(Event{op.name, op.engine, o.place, size(op.inputs) + size(results), op.start, o.backend.Mark()})
	}
	if o.watch.Flow != nil {
		o.watch.Flow(o.current.inputs, results)
	}
	if !o.watch.NaN {
		return
	}
	for _, y := range results {
		if y == nil || !y.DType().IsFloat() || y.Len() == 0 {
			continue
		}
		isNaN := o.Map(kernel.Map{Op: kernel.NotEqual, Out: o.Like(y, tensor.Bool), A: y, B: y})
		if tensor.Item[bool](o.Reduce(kernel.Largest, isNaN, tensor.Bool, All, 1)) {
			kernel.Fail(ErrNaN)
		}
	}
}

func size(xs []*tensor.Tensor) (n int64) {
	for _, x := range xs {
		if x != nil {
			n += int64(min(x.Len()*x.DType().Size(), kernel.Region(x).Size))
		}
	}
	return n
}
