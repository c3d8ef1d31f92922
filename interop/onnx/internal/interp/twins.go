package interp

import (
	"slices"

	"github.com/spoolml/spool/tensor"
)

// An exporter sees only the tape, and would take what the host makes of shapes for constants.
// So while one watches, each such value has a twin that the tape made, which stands for it as an operand.

// fromData has the operators whose shapes depend on the data. They do not export, so their results stay constants.
var fromData = []string{"NonZero", "Unique", "Compress", "NonMaxSuppression"}

// withTwins gives a node's known outputs their twins, if they need any.
func (f *frame) withTwins(n *node, inputs, outputs []value) []value {
	var twins []*tensor.Tensor
	switch t, x := f.tape, outputs[0].x; {
	case !f.traced || slices.Contains(fromData, n.op):
	case measures(n.op):
		if x.Len() > 0 { // each size becomes a number in a call, which an exporter can follow
			sizes := mapped(tensor.ToSlice[float64](x), func(size float64) *tensor.Tensor { return t.Full(tensor.Int64, size) })
			twins = append(twins, t.Reshape(t.Stack(0, sizes...), x.Shape()...))
		}
	case slices.ContainsFunc(inputs, func(v value) bool { return v.twin != nil }):
		twins = f.apply(t, n, inputs)
	}
	if twins == nil {
		return outputs
	}
	return mapped(upTo(len(outputs)), func(i int) value { return value{x: outputs[i].x, known: true, twin: twins[i]} })
}
