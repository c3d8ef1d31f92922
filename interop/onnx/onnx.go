// Package onnx imports ONNX models as ordinary modules, and exports a model's
// evaluation pass for onnxruntime and the other engines that read ONNX.
//
// An exported pass is traced: it is run, and the tape's operations are written down.
// Whatever the model decides in Go is fixed as it was for the example, so it is
// an error to read a value that depends on the input. Axis 0 of each input is the
// batch, and may have any size in the exported model; the other sizes are the example's,
// but for [WithDynamicAxis].
//
// Files use operator set 18, hold their own weights, and so stay under 2 GiB.
package onnx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/atomicfile"
	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// Export writes the model's Forward, as autograd.Infer runs it on dev, to path.
// The example is an input with at least one sample. An operation that ONNX
// cannot express is an error that names it and matches errors.ErrUnsupported.
// On any error, path is left as it was.
func Export(ctx context.Context, dev tensor.Device, path string, model nn.Module, example *tensor.Tensor, opts ...Option) error {
	if model == nil {
		return fmt.Errorf("spool: exporting %s: the model is nil: %w", path, tensor.ErrInvalid)
	}
	for range nn.StateDict(model) { // gives the parameters and layers their names
	}
	return ExportFunc(ctx, dev, path, func(t *autograd.Tape, inputs []*tensor.Tensor) []*tensor.Tensor {
		return []*tensor.Tensor{model.Forward(t, inputs[0])}
	}, []*tensor.Tensor{example}, opts...)
}

// A Func is a forward pass. Its inputs are on the tape's device already.
type Func func(t *autograd.Tape, inputs []*tensor.Tensor) (outputs []*tensor.Tensor)

// ExportFunc is [Export] for any number of inputs and outputs. Every example
// that is not a scalar has the same batch size.
func ExportFunc(ctx context.Context, dev tensor.Device, path string, f Func, examples []*tensor.Tensor, opts ...Option) (err error) {
	defer errctx.Add(&err, "exporting "+path)
	defer kernel.Catch(&err)
	var s settings
	for _, opt := range kernel.Options(opts) {
		opt(&s)
	}
	g, err := s.graph(ctx, dev, f, examples)
	if err != nil {
		return err
	}
	data := g.encode()
	if int64(len(data)) >= 2<<30 {
		return fmt.Errorf("the model takes %d bytes, above the limit of 2 GiB for one ONNX file: %w", len(data), errors.ErrUnsupported)
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// An Option changes what is exported.
type Option func(*settings)

type settings struct {
	inputs, outputs []string
	fixed, reads    bool
	dynamic         []dynamicAxis
}

type dynamicAxis struct {
	name   string
	axis   int
	inputs []int
}

// WithInputNames names the inputs, in place of "input", "input_1" and so on.
func WithInputNames(names ...string) Option { return func(s *settings) { s.inputs = names } }

// WithOutputNames names the outputs, in place of "output", "output_1" and so on.
func WithOutputNames(names ...string) Option { return func(s *settings) { s.outputs = names } }

// WithFixedBatch exports for the examples' sizes on axis 0 only. That suits an input with
// no batch axis, and a model that loops over its samples in Go.
func WithFixedBatch() Option { return func(s *settings) { s.fixed = true } }

// WithDynamicAxis lets an axis, such as a height or a sequence's length, have any size in
// the exported model. It is for the inputs at the given places, or else for all that
// have the axis. Axes that are given the same name have the same size.
func WithDynamicAxis(name string, axis int, inputs ...int) Option {
	return func(s *settings) { s.dynamic = append(s.dynamic, dynamicAxis{name, axis, inputs}) }
}

// WithLoggedValues lets the pass read into Go values that depend on its inputs.
// It is a promise that they are only logged or checked, and decide nothing.
func WithLoggedValues() Option { return func(s *settings) { s.reads = true } }

func (s *settings) graph(ctx context.Context, dev tensor.Device, f Func, examples []*tensor.Tensor) (*graph, error) {
	for i, x := range examples {
		if x == nil {
			kernel.Failf("example %d is nil", i)
		}
	}
	sizes := s.openSizes(examples)
	if len(sizes) == 0 {
		return s.trace(ctx, dev, f, examples)
	}
	sv, err := newSurvey(sizes, examples, func(inputs []*tensor.Tensor) (*graph, error) { return s.trace(ctx, dev, f, inputs) })
	if err != nil {
		return nil, err
	}
	return sv.generalize(), nil
}

// portName claims the name of the ith of n inputs or outputs.
func (g *graph) portName(given []string, kind string, i, n int) string {
	name := kind
	switch {
	case given != nil && len(given) != n:
		kernel.Failf("there are %d %s names for %d %ss", len(given), kind, n, kind)
	case given != nil:
		name = given[i]
	case i > 0:
		name += "_" + strconv.Itoa(i)
	}
	if name == "" || g.unique(name) != name {
		kernel.Failf("the %s name %q is empty or used twice", kind, name)
	}
	return name
}
