package dist

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Backward is t.Backward for the whole batch. loss is the mean over this rank's
// samples, of which there may be any number, or none. Every rank gets the same
// gradients: those of the mean over all ranks' samples, the ones given to
// [Replica.Accumulate] included. So a step that one rank must skip, all skip.
//
// Gradients are sent in buckets while earlier layers' are still being computed.
// Each parameter must get one on every rank or on none, and nothing outside the
// model may. Those of watched tensors are this rank's alone, and have no
// particular scale. Failure panics, as on the tape.
func (r *Replica) Backward(t *autograd.Tape, loss *tensor.Tensor, samples int, opts ...autograd.BackwardOption) *autograd.Grads {
	weight := r.weight(t, loss, samples)
	t.Ops().DependOn(&r.passes)
	if r.passes > 0 && (*exec.Context)(t.Ops()).Capturing() {
		kernel.Failf("a compiled step cannot finish what Accumulate began: use autograd.Train for that step")
	}
	if r.group.transport == nil && r.passes == 0 && samples > 0 {
		return t.Backward(loss, opts...)
	}
	e := r.newExchange(t, samples)
	if slices.ContainsFunc(e.params, func(p *autograd.Param) bool { return e.earlier.Rows(p) != nil }) {
		return e.sparse(t, t.Backward(loss, append(slices.Clip(opts), weighted(t, loss, weight))...))
	}
	defer e.abort()
	grads := t.Backward(loss, append(slices.Clip(opts), weighted(t, loss, weight), autograd.WithExchange(e))...)
	return e.withLeftovers(t, grads)
}

// Accumulate is Backward for a part of the batch that is not the last. It keeps the
// gradients on this rank, for the next Backward to add and send. Ranks may call it
// different numbers of times, unless the model has synchronised BatchNorm.
//
// It exchanges nothing, but for one number in a Replica's very first pass.
func (r *Replica) Accumulate(t *autograd.Tape, loss *tensor.Tensor, samples int, opts ...autograd.BackwardOption) {
	weight := r.weight(t, loss, samples)
	r.accumulated.Add(t.Backward(loss, append(slices.Clip(opts), weighted(t, loss, weight))...))
	r.passes++
	r.samples += samples
	(*exec.Context)(t.Ops()).Undo(func() { r.passes, r.samples = max(r.passes-1, 0), max(r.samples-samples, 0) })
}

// Release frees and forgets what Accumulate has kept.
func (r *Replica) Release() {
	r.accumulated.Release()
	r.passes, r.samples = 0, 0
}

// weight checks a pass's arguments and returns what its loss counts for. That must
// be applied before the pass, in which synchronised BatchNorm mixes the ranks'
// gradients; the division by the whole batch's size comes after.
func (r *Replica) weight(t *autograd.Tape, loss *tensor.Tensor, samples int) float64 {
	g := r.group
	o := g.begin(t.Ops(), "Replica.Backward", loss)
	switch {
	case loss.Len() != 1:
		kernel.Failf("the loss has %d elements: reduce it to their mean", loss.Len())
	case samples < 0:
		kernel.Failf("the number of samples is %d", samples)
	case r.unit == 0:
		most := samples
		if g.size > 1 {
			most = tensor.Item[int](g.AllReduce(t.Ops(), t.Ops().Input(tensor.Scalar(samples)), Max))
		}
		r.unit = float64(uint64(1) << bits.Len(uint(most/2))) // a power of two rounds nothing
	}
	o.End()
	return float64(samples) / r.unit
}

func weighted(t *autograd.Tape, loss *tensor.Tensor, weight float64) autograd.BackwardOption {
	return autograd.WithOutputGrad(ops.Full(t.Ops(), loss.DType(), weight, loss.Shape()...))
}

// An exchange averages the gradients of one backward pass.
type exchange struct {
	*Replica
	total   int               // of this rank's samples
	earlier *autograd.Grads   // from Accumulate
	params  []*autograd.Param // trainable, in the order in which gradients are likely to come
	grads   map[*autograd.Param]*tensor.Tensor
	unsent  [][]*autograd.Param
	filled  int // the first unsent bucket has gradients up to here
	sent    []arrival
	midway  bool // the other ranks count on the rest
}

func (r *Replica) newExchange(t *autograd.Tape, samples int) *exchange {
	e := &exchange{Replica: r, total: r.samples + samples, earlier: new(autograd.Grads)}
	if r.passes > 0 {
		e.earlier = r.accumulated.Take(t)
		r.Release()
	}
	e.grads = make(map[*autograd.Param]*tensor.Tensor, len(r.state))
	for _, p := range slices.Backward(r.state) {
		if p.Trainable() {
			e.params, e.grads[p] = append(e.params, p), nil
		}
	}
	e.unsent = r.buckets(e.params)
	return e
}

// Ready sends the buckets that p completes. They go in one order on all ranks,
// whatever that of the gradients.
func (e *exchange) Ready(t *autograd.Tape, p *autograd.Param, grad *tensor.Tensor) {
	o := e.group.begin(t.Ops(), "Exchange", grad)
	if _, ok := e.grads[p]; !ok {
		kernel.Failf("the parameter %q has a gradient, but is not in the replica's model: keep it in a field of the model, or leave it out with autograd.WithParams", p.Name())
	}
	o.Writes(grad)
	if sum := e.earlier.Param(p); sum != nil {
		o.Map(kernel.Map{Op: kernel.Add, Out: grad, A: grad, B: sum})
	}
	e.grads[p] = grad
	for len(e.unsent) > 0 && !e.lacks(e.unsent[0][e.filled]) {
		if e.filled++; e.filled == len(e.unsent[0]) {
			e.sendBucket(o)
		}
	}
	o.End()
}

func (e *exchange) lacks(p *autograd.Param) bool { return e.grads[p] == nil }

func (e *exchange) gradsOf(params []*autograd.Param) []*tensor.Tensor {
	grads := make([]*tensor.Tensor, len(params))
	for i, p := range params {
		grads[i] = e.grads[p]
	}
	return grads
}

func (e *exchange) sendBucket(o exec.Op) {
	params := e.unsent[0]
	e.unsent, e.filled = e.unsent[1:], 0
	if dtype := params[0].Value().DType(); dtype != kernel.Wide(dtype) {
		kernel.Failf("%s is %v: keep parameters in float32, and use autograd.WithPrecision", params[0].Name(), dtype)
	}
	e.send(o, e.label("gradients", params), e.gradsOf(params))
}

func (e *exchange) send(o exec.Op, label string, xs []*tensor.Tensor) {
	if e.group.transport == nil {
		return
	}
	if len(e.sent) == maxErrands {
		e.receive()
	}
	e.sent, e.midway = append(e.sent, e.group.transport.allReduce(o.Context, label, xs, Sum)), true
}

func (e *exchange) receive() {
	for len(e.sent) > 0 {
		arrive := e.sent[0]
		e.sent = e.sent[1:]
		arrive()
	}
}

// Wait sends what is left, and turns the sums into means.
func (e *exchange) Wait(t *autograd.Tape) {
	c := t.Ops()
	o := e.group.begin(c, "Exchange")
	// The tally counts the ranks that have each gradient, and then the samples.
	counts := make([]float64, len(e.params), len(e.params)+1)
	for i, p := range e.params {
		if e.lacks(p) {
			e.grads[p] = e.earlier.Param(p)
		}
		if e.lacks(p) {
			e.grads[p] = o.Fill(o.Like(p.Value(), p.Value().DType()), 0)
		} else {
			counts[i] = 1
		}
	}
	for len(e.unsent) > 0 {
		e.sendBucket(o)
	}
	tally := o.Import(tensor.FromSlice(append(counts, float64(e.total))))
	e.send(o, fmt.Sprintf("the tally of %d gradients", len(counts)), []*tensor.Tensor{tally})
	e.receive()

	// Only a rank that lacks a gradient waits for its device here. A captured
	// step has been checked when it first ran.
	if slices.Contains(counts, 0) && !o.Capturing() {
		all := tensor.ToSlice[float64](tally)
		for i, p := range e.params {
			if counts[i] == 0 && all[i] > 0 {
				e.group.breakOn(store.Invalid("%s has a gradient on %g of the ranks, but none on this one: the loss must depend on the same parameters on all", p.Name(), all[i]))
			}
		}
	}
	e.midway = false

	samples := ops.Clamp(c, tally.Select(0, -1), 1, math.Inf(1)) // no samples at all give zeros
	grads := slices.DeleteFunc(e.gradsOf(e.params), func(x *tensor.Tensor) bool { return x.Len() == 0 })
	if len(grads) > 0 {
		o.Writes(grads...)
		o.Backend().ScaleAll(grads, ops.Div(c, ops.Full(c, tensor.Float64, e.unit), samples))
	}
	o.End()
}

// withLeftovers adds to the last pass's gradients those that only earlier ones made.
func (e *exchange) withLeftovers(t *autograd.Tape, last *autograd.Grads) *autograd.Grads {
	if !slices.ContainsFunc(e.params, func(p *autograd.Param) bool { return last.Param(p) == nil && e.earlier.Param(p) != nil }) {
		return last
	}
	for p, sum := range e.earlier.All() {
		if last.Param(p) != nil {
			ops.Copy(t.Ops(), sum, ops.Full(t.Ops(), sum.DType(), 0)) // last has it
		}
	}
	var both autograd.Accumulator
	defer both.Release()
	both.Add(e.earlier)
	both.Add(last)
	return both.Take(t)
}

// sparse takes the exchange's place when Accumulate has kept a sparse gradient.
func (e *exchange) sparse(t *autograd.Tape, last *autograd.Grads) *autograd.Grads {
	if e.group.transport != nil {
		kernel.Failf("processes cannot exchange a sparse gradient: use an ordinary embedding")
	}
	var both autograd.Accumulator
	defer both.Release()
	both.Add(e.earlier)
	both.Add(last)
	return both.Take(t).Scale(e.unit / float64(max(e.total, 1)))
}

// abort breaks the group if the pass has failed with gradients on their way.
func (e *exchange) abort() {
	if !e.midway {
		return
	}
	if _, writesLater := e.group.transport.(*direct); writesLater {
		func() {
			defer kernel.Catch(new(error)) // the first failure is the one to tell
			e.receive()                    // before the gradients' memory is lent again
		}()
	}
	e.group.abandon(errors.New("a backward pass failed while its gradients were being exchanged"))
}
