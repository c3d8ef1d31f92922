package onnx

import (
	"fmt"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/interop/onnx/internal/interp"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/tensor"
)

// A Model is an imported graph, and an ordinary module: it can be moved, compiled,
// trained and saved. Its parameters are the file's float initializers, under their names,
// but for scalars and settings. Its BatchNormalization nodes are [nn.BatchNorm] layers.
type Model struct {
	state   map[string]any  `spool:",inline"`
	program *interp.Program `spool:"-"`
}

// A Port describes an input or an output of a [Model].
type Port struct {
	Name string
	// DType is int64 for the narrower integers that Spool lacks, and 0 if the file gives no type.
	DType tensor.DType
	// Shape has -1 for a size that may vary. It is nil if the file gives no rank.
	Shape []int
}

// Import reads the model at path, with any external data in its folder, onto the host.
// If the model needs operators or types that Spool lacks, the error lists them all
// and matches errors.ErrUnsupported.
func Import(path string) (_ *Model, err error) {
	defer errctx.Add(&err, "importing "+path)
	defer kernel.Catch(&err)
	p := interp.Build(proto.Open(path))
	return &Model{p.State, p}, nil
}

// Inputs lists what [Model.Run] takes.
func (m *Model) Inputs() []Port { return ports(m.program.Inputs) }

// Outputs lists what [Model.Run] returns.
func (m *Model) Outputs() []Port { return ports(m.program.Outputs) }

func ports(list []proto.Port) (out []Port) {
	for _, p := range list {
		out = append(out, Port{p.Name, p.Type.DType(), slices.Clone(p.Shape)})
	}
	return out
}

// Forward runs a model of one input, and returns its first output.
func (m *Model) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor { return m.Run(t, []*tensor.Tensor{x})[0] })
}

// Run computes the outputs from the inputs, which may be on any device. A float input
// may have any float type, as for a model that has been cast.
func (m *Model) Run(t *autograd.Tape, inputs []*tensor.Tensor) []*tensor.Tensor {
	if len(inputs) != len(m.program.Inputs) {
		var names []string
		for _, p := range m.program.Inputs {
			names = append(names, p.Name)
		}
		kernel.Failf("the model takes the inputs %q, but is given %d", names, len(inputs))
	}
	return t.MultiScope(func() []*tensor.Tensor {
		placed := make([]*tensor.Tensor, len(inputs))
		for i, x := range inputs {
			checkInput(m.program.Inputs[i], x)
			placed[i] = t.Input(x)
		}
		return m.program.Run(t, placed)
	})
}

func checkInput(p proto.Port, x *tensor.Tensor) {
	want := p.Type.DType()
	var problem string
	switch {
	case x == nil:
		problem = "nil"
	case want != 0 && x.DType() != want && (!x.DType().IsFloat() || !want.IsFloat()):
		problem = fmt.Sprintf("%v, but the model takes %v", x.DType(), want)
	case p.Shape != nil && !slices.EqualFunc(p.Shape, x.Shape(), func(want, got int) bool { return want < 0 || want == got }):
		problem = fmt.Sprintf("of shape %v, but the model takes %v", x.Shape(), p.Shape)
	default:
		return
	}
	kernel.Failf("the input %q is %s", p.Name, problem)
}
