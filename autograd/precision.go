package autograd

import (
	"fmt"
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// narrow returns the type in which a product of x is computed.
func (t *Tape) narrow(x *tensor.Tensor) tensor.DType {
	if t.precision != 0 && x.DType().IsFloat() && x.DType() != tensor.Float64 {
		return t.precision
	}
	return x.DType()
}

// narrowed returns x, which may be nil, in that type.
func (t *Tape) narrowed(x *tensor.Tensor) *tensor.Tensor {
	if x == nil || t.narrow(x) == x.DType() {
		return x
	}
	return t.Cast(x, t.narrow(x))
}

// widened returns x as float32 under mixed precision, for an operation that
// needs the range.
func (t *Tape) widened(x *tensor.Tensor) *tensor.Tensor {
	if t.precision == 0 || x == nil || x.DType().Size() != 2 {
		return x
	}
	return t.Cast(x, tensor.Float32)
}

// matched returns a and b in one type if mixed precision has made them differ, for an
// operation that puts the elements of one among those of the other.
func (t *Tape) matched(a, b *tensor.Tensor) (_, _ *tensor.Tensor) {
	if a == nil || b == nil || a.DType() == b.DType() {
		return a, b
	}
	return t.widened(a), t.widened(b)
}

// arranged returns x dense in the given type and order, in one pass or none.
// Saving the result spares the backward from converting again.
func (t *Tape) arranged(x *tensor.Tensor, dtype tensor.DType, order layout.Order) *tensor.Tensor {
	if x.DType() == dtype && order.Matches(kernel.Shape(x), kernel.Strides(x)) {
		return x
	}
	o := t.exec.Begin("Convert", x)
	return t.record(call("Cast", dtype), o.End(o.Arrange(x, dtype, order)), grad(x, identity))
}

// laidOutLike returns y in x's layout. A result's layout never changes between releases,
// since dropout draws its mask in the order of memory.
func (t *Tape) laidOutLike(y, x *tensor.Tensor) *tensor.Tensor {
	return t.arranged(y, y.DType(), kernel.Order(x))
}

// PyTorch's schedule for the loss scale, and bounds that keep it a number.
const (
	initialScale   = 1 << 16
	growthInterval = 2000
	minScale       = 0x1p-24
	maxScale       = 0x1p64
)

// A LossScaler multiplies the loss so that small float16 gradients survive, and
// divides the gradients again before Backward returns them. The scale starts at
// 65536, halves whenever a gradient is not finite, and doubles after 2000 passes
// in which all were. All of that happens on the device. Use one for a whole run.
type LossScaler struct {
	state *tensor.Tensor // float64 {scale, finite passes in a row}
}

// NewLossScaler returns a scaler for [WithLossScaler].
func NewLossScaler() *LossScaler { return new(LossScaler) }

func (s *LossScaler) current() *tensor.Tensor {
	if s.state == nil {
		s.state = tensor.FromSlice([]float64{initialScale, 0})
	}
	return s.state
}

func (s *LossScaler) set(state *tensor.Tensor) {
	s.state.Release()
	s.state = state
}

// State returns a copy of "scale" and "growth_tracker", the count of finite
// passes, for a checkpoint. It waits for the device.
func (s *LossScaler) State() (_ map[string]*tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	now := tensor.ToSlice[float64](s.current())
	return map[string]*tensor.Tensor{"scale": tensor.Scalar(now[0]), "growth_tracker": tensor.Scalar(int64(now[1]))}, nil
}

// Restore returns to what State gave.
func (s *LossScaler) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	if len(state) != 2 || state["scale"] == nil || state["growth_tracker"] == nil {
		return fmt.Errorf(`spool: a loss scaler's state is "scale" and "growth_tracker", and nothing else: %w`, tensor.ErrInvalid)
	}
	scale := tensor.Item[float64](state["scale"])
	if !(minScale <= scale && scale <= maxScale) {
		return fmt.Errorf("spool: loss scale %g is out of range: %w", scale, tensor.ErrInvalid)
	}
	s.set(tensor.FromSlice([]float64{scale, tensor.Item[float64](state["growth_tracker"])}))
	return nil
}

// apply sets t's loss scale, and returns the scaled seed and the factor that undoes it.
func (s *LossScaler) apply(t *Tape, seed *tensor.Tensor) (scaled, unscale *tensor.Tensor) {
	if !t.exec.Holds(s.current()) {
		s.set(t.ops.Input(s.state).Retain())
	}
	t.lossScale = s.state.Select(0, 0)
	return ops.Mul(t.ops, seed, t.lossScale), ops.PowScalar(t.ops, t.lossScale, -1)
}

// adapt updates the scale from the gradients' sum of squares.
func (s *LossScaler) adapt(t *Tape, guard *tensor.Tensor) {
	c := t.ops
	o := t.exec.Begin("LossScaler", guard, s.state)
	scale, streak := s.state.Select(0, 0), s.state.Select(0, 1)
	finite := ops.Cast(c, ops.Less(c, guard, ops.Full(c, tensor.Float64, math.Inf(1))), tensor.Float64)
	next := ops.MulAdd(c, streak, finite, finite)
	grow := ops.Clamp(c, ops.Affine(c, next, 1, 1-growthInterval), 0, 1)
	factor := ops.Add(c, ops.Affine(c, finite, 0.5, 0.5), grow) // ½, 1 or 2
	newScale, keep := ops.Mul(c, scale, factor), ops.Affine(c, grow, -1, 1)
	o.Writes(s.state)
	o.Map(kernel.Map{Op: kernel.Clamp, Out: scale, A: newScale, P: minScale, Q: maxScale})
	o.Map(kernel.Map{Op: kernel.Mul, Out: streak, A: next, B: keep})
	o.End()
}
