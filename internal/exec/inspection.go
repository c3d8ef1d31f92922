package exec

import (
	"errors"
	"fmt"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

var (
	errEnded = fmt.Errorf("the tape or context has ended: %w", tensor.ErrReleased)
	// ErrNaN is the failure that Inspection.NaN asks for.
	ErrNaN = errors.New("the result holds a NaN")
)

// An Inspection is what to do after each outermost operation.
type Inspection struct {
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
	Start, End kernel.Moment
}

// Inspect starts an inspection.
func (c *Context) Inspect(w Inspection) { c.inspection = w }

func (o Op) report(results []*tensor.Tensor) {
	if o.inspection.Event != nil {
		op := &o.current
		o.inspection.Event(Event{op.name, op.engine, o.place, size(op.inputs) + size(results), op.start, o.backend.Now()})
	}
	if o.inspection.Flow != nil {
		o.inspection.Flow(o.current.inputs, results)
	}
	if !o.inspection.NaN {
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
