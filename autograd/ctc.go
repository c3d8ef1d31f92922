package autograd

import (
	"math"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A CTCOption is [WithBlank], [WithZeroInfinity], [WithSum] or [WithoutReduction].
type CTCOption interface{ applyCTC(*ctcLoss) }

type ctcLoss struct {
	reduction  ops.Reduction
	blank      int
	impossible float64 // the loss of a target that no alignment gives
}

type ctcOption func(*ctcLoss)

func (f ctcOption) applyCTC(l *ctcLoss)  { f(l) }
func (o LossOption) applyCTC(l *ctcLoss) { l.reduction = o.reduction }

// WithBlank names the class that stands for no label, in place of 0.
func WithBlank(class int) CTCOption { return ctcOption(func(l *ctcLoss) { l.blank = class }) }

// WithZeroInfinity gives a loss of 0, not +∞, to a target that is too long for its input.
func WithZeroInfinity() CTCOption { return ctcOption(func(l *ctcLoss) { l.impossible = 0 }) }

// never stands for log 0. Unlike −∞, it leaves every gradient finite.
const never = -1e30

// CTC returns the connectionist temporal classification loss: minus the log-probability that
// logProbs [batch, length, classes], with runs merged and blanks dropped, spell the int64
// targets [batch, labels]. lengths and targetLengths, int64 [batch], say how much of each row
// counts. Each loss is divided by its target's length before the mean is taken.
func (t *Tape) CTC(logProbs, targets, lengths, targetLengths *tensor.Tensor, opts ...CTCOption) *tensor.Tensor {
	return t.derive("CTC", logProbs, func() *tensor.Tensor {
		l := ctcLoss{impossible: math.Inf(1)}
		for _, opt := range kernel.Options(opts) {
			opt.applyCTC(&l)
		}
		x := t.precise(logProbs)
		if x.Rank() != 3 || targets.Rank() != 2 {
			kernel.Failf("the input and the targets are not [batch, length, classes] and [batch, labels]")
		}
		batch, length, labels := x.Dim(0), x.Dim(1), targets.Dim(1)
		if l.blank < 0 || l.blank >= x.Dim(2) {
			kernel.Failf("the blank, %d, is not one of %d classes", l.blank, x.Dim(2))
		}
		exec.Expect("the tensor of targets", targets, tensor.Int64, batch, labels)
		within := func(what string, lengths *tensor.Tensor, n int) *tensor.Tensor {
			exec.Expect("the tensor of "+what+"s", lengths, tensor.Int64, batch)
			t.exec.CheckIndices(what, lengths, n+1)
			return t.Less(t.count(n), t.Unsqueeze(t.Embedding(t.count(n+1), lengths), 1)) // which checks on the device
		}
		heard, spelt := within("length", lengths, length), within("target length", targetLengths, labels)

		// The states are the labels, with a blank before, between and after them.
		blank := float64(l.blank)
		targets := t.MaskedFill(targets, t.Not(spelt), blank)
		t.exec.CheckIndices("label", targets, x.Dim(2))
		states := t.Pad(t.Flatten(t.Pad(t.Unsqueeze(targets, 2), blank, 0, 1), 1), blank, 1, 0)
		emitted := t.Gather(x, 2, t.Expand(t.Unsqueeze(states, 1), -1, length, -1))
		emitted = t.Clamp(t.MaskedFill(emitted, t.Not(t.Unsqueeze(heard, 2)), 0), never, math.Inf(1))

		// A path ends in the last label, or in the blank after it.
		reached := t.Pad(t.Index(t.alignments(states, emitted), lengths, t.count(batch)), never, 1, 0)
		ends := t.Add(t.Unsqueeze(t.Scale(targetLengths, 2), 1), t.count(2))
		losses := t.Neg(t.LogSumExp(t.Gather(reached, 1, ends), 1))
		losses = t.MaskedFill(losses, t.Greater(losses, t.Full(x.DType(), -never/2)), l.impossible)
		if l.reduction == ops.MeanReduction {
			losses = t.Div(losses, t.Clamp(targetLengths, 1, math.Inf(1)))
		}
		return t.reduce(losses, l.reduction)
	}, targets, lengths, targetLengths)
}

// alignments returns the log-probability of being in each state after each number of steps,
// [length+1, batch, states], given that of each state's class at each step.
func (t *Tape) alignments(states, emitted *tensor.Tensor) *tensor.Tensor {
	dtype, n := emitted.DType(), states.Dim(1)
	// A path stays, moves on by one state, or skips the blank between two labels that differ.
	skip := t.Where(t.NotEqual(states, t.Slice(t.Pad(states, -1, 2, 0), 1, 0, n, 1)), t.Zeros(dtype), t.Full(dtype, never))
	reached := []*tensor.Tensor{t.Pad(t.Zeros(dtype, states.Dim(0), 1), never, 0, n-1)}
	for step := range emitted.Dim(1) {
		reached = append(reached, t.Scope(func() *tensor.Tensor {
			stay := reached[step]
			padded := t.Pad(stay, never, 2, 0)
			move, jump := t.Slice(padded, 1, 1, n+1, 1), t.Add(t.Slice(padded, 1, 0, n, 1), skip)
			top := t.NoGrad(func() *tensor.Tensor { return t.Maximum(stay, t.Maximum(move, jump)) })
			share := func(x *tensor.Tensor) *tensor.Tensor { return t.Exp(t.Sub(x, top)) }
			sum := t.Add(share(stay), t.Add(share(move), share(jump)))
			return t.Add(t.Add(t.Log(sum), top), t.Select(emitted, 1, step))
		}))
	}
	return t.Stack(0, reached...)
}
