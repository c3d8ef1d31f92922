package onnx

import (
	"slices"
	"sync/atomic"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/tensor"
)

// A flow watches a pass for the ways in which a value can go round the tape, and
// so be fixed in the graph as it was for the example.
type flow struct {
	context  *exec.Context
	varying  map[*store.Buffer]bool // with the inputs, or by chance
	versions map[*tensor.Tensor]uint64
	// overwritten are the tensors that were used after a write in place.
	overwritten map[*tensor.Tensor]bool
	read        atomic.Pointer[string] // the first varying value that Go was given
}

func newFlow() *flow {
	return &flow{varying: map[*store.Buffer]bool{}, versions: map[*tensor.Tensor]uint64{}, overwritten: map[*tensor.Tensor]bool{}}
}

func buffer(x *tensor.Tensor) *store.Buffer {
	if x == nil {
		return nil
	}
	return kernel.Handle(x).Buffer
}

func (f *flow) watch(c *exec.Context) {
	f.context = c
	c.Inspect(exec.Inspection{Flow: func(inputs, results []*tensor.Tensor) {
		if len(results) == 0 && slices.ContainsFunc(inputs, f.varies) {
			f.vary(inputs[0], "a tensor that was written in place")
		}
		f.pass(inputs, results...)
	}})
}

func (f *flow) stop() {
	for b := range f.varying {
		b.OnRead.Store(nil)
	}
}

func (f *flow) varies(x *tensor.Tensor) bool { return f.varying[buffer(x)] }

func (f *flow) vary(x *tensor.Tensor, what string) {
	if x == nil || f.varies(x) {
		return
	}
	if layer := f.context.Place().Layer; layer != "" {
		what += " in layer " + layer
	}
	f.varying[buffer(x)] = true
	buffer(x).OnRead.Store(new(func() { f.read.CompareAndSwap(nil, &what) }))
}

// pass makes an operation's new results vary if any of its inputs does.
func (f *flow) pass(inputs []*tensor.Tensor, results ...*tensor.Tensor) {
	for _, y := range results {
		isInput := slices.ContainsFunc(inputs, func(x *tensor.Tensor) bool { return buffer(x) == buffer(y) })
		if !isInput && slices.ContainsFunc(inputs, f.varies) {
			f.vary(y, "a value computed from the input")
		}
	}
}

func (f *flow) call(c trace.Call) {
	if c.Op == "Uniform" || c.Op == "Normal" || c.Op == "Dropout" && buffer(c.Output) != buffer(c.Inputs[0]) {
		f.vary(c.Output, "a random value")
	}
	f.pass(c.Inputs, c.Output)
	f.use(c.Inputs...)
	f.use(c.Output)
}

// use notes the version of tensors that are new, and checks that of the others.
func (f *flow) use(xs ...*tensor.Tensor) {
	for _, x := range xs {
		if x == nil {
			continue
		}
		if version, known := f.versions[x]; !known {
			f.versions[x] = buffer(x).Version()
		} else if version != buffer(x).Version() {
			f.overwritten[x] = true
		}
	}
}
