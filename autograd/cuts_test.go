package autograd_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

func TestCutCheckNamesEachCut(t *testing.T) {
	type cut func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor
	for _, c := range []struct {
		want string
		cut  cut
	}{
		{"through Retain", func(_ *autograd.Tape, y *tensor.Tensor) *tensor.Tensor { return y.Retain().Unsqueeze(0) }},
		{"through ops.Exp", func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor { return ops.Exp(tp.Ops(), y) }},
		{"through ops.Reshape", func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor {
			return ops.Reshape(tp.Ops(), ops.Exp(tp.Ops(), y), 1)
		}},
		{"through ops.Copy", func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor {
			dst := tp.Zeros(tensor.Float32)
			ops.Copy(tp.Ops(), dst, y)
			return dst
		}},
		{"through ops.Sqrt", func(tp *autograd.Tape, y *tensor.Tensor) (kept *tensor.Tensor) {
			if err := ops.Run(t.Context(), tp.Device(), func(c *ops.Context) error { kept = c.Keep(ops.Sqrt(c, y)); return nil }); err != nil {
				t.Error(err)
			}
			return kept
		}},
		{"from Backward", func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor {
			y = tp.Watch(y)
			return tp.Backward(tp.Square(y), autograd.WithRetainedGraph()).Input(y)
		}},
		{"from Backward", func(tp *autograd.Tape, y *tensor.Tensor) *tensor.Tensor {
			return tp.Backward(y, autograd.WithRetainedGraph()).Norm()
		}},
	} {
		run := func(mend cut, opts ...autograd.Option) error {
			return onTape(t, func(tp *autograd.Tape) {
				y := tp.Exp(tp.Watch(tensor.Scalar[float32](1)))
				tp.Backward(tp.Sum(tp.Mul(y, mend(tp, c.cut(tp, y)))))
			}, opts...)
		}
		leave := func(_ *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return x }
		if err := run(leave, autograd.WithCutCheck()); !errors.Is(err, autograd.ErrCut) || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "Mul") {
			t.Errorf("%s: got %v", c.want, err)
		}
		if err := errors.Join(run(leave), run((*autograd.Tape).Detach, autograd.WithCutCheck())); err != nil {
			t.Errorf("%s, unchecked or detached: %v", c.want, err)
		}
	}
}

func TestCutCheckTellsARunningTapeFromAnEndedOne(t *testing.T) {
	var kept *tensor.Tensor
	use := func(x *tensor.Tensor) error {
		return onTape(t, func(inner *autograd.Tape) { inner.Square(x) }, autograd.WithCutCheck())
	}
	for _, opts := range [][]autograd.Option{nil, {autograd.WithCutCheck()}} {
		err := onTape(t, func(outer *autograd.Tape) {
			y := outer.Exp(outer.Watch(tensor.Scalar[float32](1)))
			if err := use(y); !errors.Is(err, autograd.ErrCut) || !strings.Contains(err.Error(), "Exp on another tape") {
				t.Errorf("got %v", err)
			}
			if err := use(outer.NoGrad(func() *tensor.Tensor { return ops.Exp(outer.Ops(), y) })); err != nil {
				t.Error(err)
			}
			kept = outer.Keep(y)
		}, opts...)
		if err = errors.Join(err, use(kept)); err != nil {
			t.Error(err)
		}
		kept.Release()
	}
}
