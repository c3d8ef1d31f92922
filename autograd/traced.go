package autograd

import "github.com/spoolml/spool/tensor"

// whole shows an exporter y, which was composed in a way that holds for these sizes only, as
// the result of one operation on the inputs. The composed y is its first argument, to fall back on.
func (t *Tape) whole(name string, inputs []*tensor.Tensor, y *tensor.Tensor, args ...any) *tensor.Tensor {
	if t.trace == nil || t.recording || y == nil {
		return y
	}
	result := t.exec.Alias(y)
	t.report(call(name, append([]any{y}, args...)...), result, inputs...)
	return result
}
