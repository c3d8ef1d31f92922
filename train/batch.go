package train

import (
	"context"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/dist"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// A StepFunc is the work for one batch. It serves for validation too, on a tape whose
// Training is false. For training it is compiled, and the rules of [autograd.Compile]
// hold: on a GPU it is replayed, and what it decides in Go is fixed.
type StepFunc func(t *autograd.Tape, b *Batch) error

// A Batch is a step's tensors, on its device, and its way to learn and to report.
type Batch struct {
	X, Y   *tensor.Tensor   // Y is nil if the samples have no target
	Fields []*tensor.Tensor // all of them: X, Y, and any others

	run    *run
	tape   *autograd.Tape
	tally  *metrics.Tally
	role   role
	kinds  map[string]string // of what has been counted under each name
	weight *tensor.Tensor    // from Weigh
	losses *tensor.Tensor    // the sum of those minimized so far
}

// A role is what a step does with its losses.
type role uint8

const (
	measure role = iota
	accumulate
	update
)

// call runs the user's step.
func (r *run) call(t *autograd.Tape, fields []*tensor.Tensor, tally *metrics.Tally, role role) error {
	b := &Batch{run: r, tape: t, tally: tally, role: role, kinds: map[string]string{}}
	for _, x := range fields {
		b.Fields = append(b.Fields, t.Input(x))
	}
	if b.X = b.Fields[0]; r.hasTarget {
		b.Y = b.Fields[1]
	}
	if err := r.step(t, b); err != nil || role == measure {
		return err
	}
	if b.losses != nil {
		r.health.note(t.Ops(), b.losses)
	} else if r.Group.Size() > 1 || r.accumulate > 1 || r.clip > 0 {
		return invalid("the step called neither Minimize nor Gradients, which several processes, accumulation and clipping go through")
	}
	return nil
}

// Measure counts the batch towards the metrics, whose names become columns of the history.
func (b *Batch) Measure(prediction, target *tensor.Tensor, all ...metrics.Metric) {
	b.count("a metric", prediction, target, all...)
}

// count adds to the tally, unless that would mix two kinds of value in one column.
func (b *Batch) count(kind string, prediction, target *tensor.Tensor, all ...metrics.Metric) {
	for _, m := range all {
		if first := b.kinds[m.Name]; first != "" && first != kind {
			kernel.Failf("%q names both %s and %s: give one another name", m.Name, first, kind)
		}
		b.kinds[m.Name] = kind
	}
	b.tally.Add(b.tape, prediction, target, all...)
}

// Log makes a column of the history from the mean of value, such as one part of a
// loss. Batches count by their samples, or as [Batch.Weigh] says.
func (b *Batch) Log(name string, value *tensor.Tensor) {
	exec.Require("the value", value != nil)
	c := b.tape.Ops()
	b.count("a logged value", ops.Mean(c, ops.Cast(c, c.Input(value), tensor.Float64)), b.weightOf(value), metrics.Mean(name))
}

// Weigh says what the batch's losses are means over, such as its number of tokens.
// They count by that scalar when batches are joined: in the history, in accumulation
// and across processes. Without it they count by the batch's samples, or, if a loss is
// the very result of CrossEntropy or NLL, by the weights of the labels that count.
func (b *Batch) Weigh(count *tensor.Tensor) {
	if count == nil || count.Len() != 1 {
		kernel.Failf("Weigh takes a tensor of one element")
	}
	c := b.tape.Ops()
	b.weight = b.tape.Hold(b.tape.Detach(ops.Reshape(c, ops.Cast(c, c.Input(count), tensor.Float64))))
}

// weightOf returns a float64 scalar.
func (b *Batch) weightOf(loss *tensor.Tensor) *tensor.Tensor {
	if b.weight != nil {
		return b.weight
	}
	c := b.tape.Ops()
	how := (*exec.Context)(c).Counting(loss)
	if how.Labels == nil || kernel.Handle(how.Labels).Err() != nil {
		return ops.Full(c, tensor.Float64, float64(b.X.Dim(0)))
	}
	ignored := -100
	if how.Ignore != nil {
		ignored = *how.Ignore
	}
	labels := ops.Reshape(c, how.Labels, how.Labels.Len())
	each := ops.NotEqual(c, labels, ops.Full(c, tensor.Int64, float64(ignored)))
	if how.Weights != nil {
		each = ops.Mul(c, each, ops.Gather(c, ops.Cast(c, how.Weights, tensor.Float64), 0, ops.Mul(c, labels, each)))
	}
	return ops.Cast(c, ops.Sum(c, each), tensor.Float64)
}

// Minimize logs a scalar loss, and takes a step of opt down its gradient, as
// [Batch.Gradients] gives it. In validation it only logs.
func (b *Batch) Minimize(opt *optim.Optimizer, loss *tensor.Tensor, opts ...autograd.BackwardOption) error {
	if grads := b.Gradients(opt, loss, opts...); grads != nil {
		return opt.Step(grads)
	}
	return nil
}

// Gradients is Minimize up to the optimizer's step. It returns nil if none is due: in
// validation, and until a group of accumulated batches is complete. Otherwise the
// gradients are those of the mean over that group and over all processes, clipped.
//
// opt must have been given to [WithState]. The loss is logged as "loss" or, if there
// are several optimizers, under opt's name there: "generator_loss". Each of several
// gets the gradients of its own parameters only.
func (b *Batch) Gradients(opt *optim.Optimizer, loss *tensor.Tensor, opts ...autograd.BackwardOption) *autograd.Grads {
	r, t, c := b.run, b.tape, b.tape.Ops()
	if loss == nil || loss.Len() != 1 {
		kernel.Failf("the loss must be a tensor of one element: reduce it to a mean")
	}
	l := &learner{loss: lossName}
	if i := slices.IndexFunc(r.learners, func(l *learner) bool { return l.opt == opt }); i >= 0 {
		l = r.learners[i]
	} else if b.role != measure {
		kernel.Failf(`the optimizer is unknown to Fit, which must save it: add train.WithState("optimizer", opt)`)
	}
	weight, value := b.weightOf(loss), ops.Reshape(c, ops.Cast(c, loss, tensor.Float64))
	if b.role == measure {
		b.count(minimized, value, weight, metrics.Mean(l.loss))
		return nil
	}
	zero := ops.Full(c, tensor.Float64, 0)
	value = ops.Where(c, ops.Equal(c, weight, zero), zero, value) // the mean of nothing is NaN
	// A bad batch is counted by itself, and spoils no mean.
	b.count(minimized, value, ops.Where(c, isFinite(c, value), weight, zero), metrics.Mean(l.loss))
	if b.losses != nil {
		value = ops.Add(c, value, b.losses)
	}
	b.losses = t.Hold(t.Detach(value))

	if len(r.learners) > 1 {
		opts = append([]autograd.BackwardOption{autograd.WithParams(opt.Params())}, opts...)
	}
	var grads *autograd.Grads
	if r.Group.Size() == 1 && r.accumulate == 1 {
		grads = t.Backward(loss, opts...)
	} else {
		grads = l.join(b, loss, weight, opts)
	}
	if grads != nil && r.clip > 0 {
		grads.ClipNorm(r.clip)
	}
	return grads
}

func isFinite(c *ops.Context, x *tensor.Tensor) *tensor.Tensor {
	x = ops.Sub(c, x, x)
	return ops.Equal(c, x, x)
}

const (
	lossName  = "loss"
	minimized = "the loss that Minimize logs"
)

// lossesFirst puts results in the order of a report.
func lossesFirst(results metrics.Results) metrics.Results {
	rank := func(r metrics.Result) int {
		if r.Name == lossName || strings.HasSuffix(r.Name, "_"+lossName) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(results, func(a, b metrics.Result) int { return rank(a) - rank(b) })
	return results
}

// A learner is an optimizer, with the gradients that are on their way to it.
type learner struct {
	opt     *optim.Optimizer
	loss    string // its name
	replica *dist.Replica
	counts  *tensor.Tensor // float64 {number, weight} of the accumulated batches, or nil
}

func learnersOf(parts map[string]checkpoint.Stateful) (learners []*learner) {
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		if opt, ok := parts[name].(*optim.Optimizer); ok {
			learners = append(learners, &learner{opt: opt, loss: name + "_" + lossName})
		}
	}
	if len(learners) == 1 {
		learners[0].loss = lossName
	}
	return learners
}

// replicate gives all processes the first's weights. It comes after resuming.
func (r *run) replicate(ctx context.Context) (err error) {
	if r.replica, err = dist.NewReplica(ctx, r.Group, r.model); err != nil {
		return err
	}
	for _, l := range r.learners {
		if len(r.learners) == 1 && len(l.outside(r.model)) == 0 {
			l.replica = r.replica
		} else if l.replica, err = dist.NewReplica(ctx, r.Group, l.opt.Params()); err != nil {
			return err
		}
	}
	return nil
}

// outside returns the optimizer's parameters that the model does not hold.
func (l *learner) outside(model any) []*autograd.Param {
	held := map[*autograd.Param]bool{}
	for _, p := range nn.Params(model) {
		held[p] = true
	}
	return slices.DeleteFunc(l.opt.Params(), func(p *autograd.Param) bool { return held[p] })
}

// join adds a batch's gradients to those of earlier batches and other processes.
//
// Their weights are on the device, so the replica counts each batch once: its loss is
// scaled by its weight, and the result by the inverse of the mean weight. Both are in
// units of a full batch, which keeps float16 in range, and the same in a resumed run.
func (l *learner) join(b *Batch, loss, weight *tensor.Tensor, opts []autograd.BackwardOption) *autograd.Grads {
	t, c, count := b.tape, b.tape.Ops(), min(b.X.Dim(0), 1)
	unit := 1 << bits.Len(uint(b.run.loader.BatchSize()/b.run.Group.Size()/2)) // a power of two rounds nothing
	weight = t.Scale(t.Detach(weight), 1/float64(unit))
	loss = t.Mul(loss, t.Cast(weight, kernel.Wide(loss.DType())))
	counts := t.Stack(0, t.Full(tensor.Float64, float64(count)), weight)
	if l.counts != nil {
		counts = ops.Add(c, counts, l.counts)
	}
	l.counts.Release()
	if l.counts = nil; b.role == accumulate {
		l.counts = c.Keep(counts)
		l.replica.Accumulate(t, loss, count, opts...)
		return nil
	}
	grads := l.replica.Backward(t, loss, count, opts...)
	counts = b.run.Group.AllReduce(c, counts, dist.Sum)
	total, zero := counts.Select(0, 1), ops.Full(c, tensor.Float64, 0)
	scale(grads, ops.Where(c, ops.Equal(c, total, zero), zero, ops.Div(c, counts.Select(0, 0), total)))
	return grads
}

// scale multiplies the gradients by a float64 scalar on the device.
func scale(grads *autograd.Grads, factor *tensor.Tensor) {
	var all []*tensor.Tensor
	for _, g := range grads.All() {
		if g.Len() > 0 {
			all = append(all, g)
		}
	}
	o := (*exec.Context)(grads.Tape().Ops()).Begin("ScaleAll", append(all, factor)...)
	if len(all) > 0 {
		o.Writes(all...)
		o.Backend().ScaleAll(all, factor)
	}
	o.End()
}

func (l *learner) release() {
	if l.counts.Release(); l.replica != nil {
		l.replica.Release()
	}
}

// skipped returns the steps that all optimizers have skipped so far.
func (r *run) skipped() (total int, err error) {
	for _, l := range r.learners {
		n, err := l.opt.Skipped()
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}
