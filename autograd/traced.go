package autograd

import "github.com/spoolml/spool/tensor"

// whole shows an exporter y, which was composed from x with indices made in Go, as the
// result of one operation. The composed y is its first argument, to fall back on.
func (t *Tape) whole(name string, x, y *tensor.Tensor, args ...any) *tensor.Tensor {
	if t.trace == nil || t.recording {
		return y
	}
	result := t.exec.Alias(y)
	t.report(call(name, append([]any{y}, args...)...), result, x)
	return result
}
