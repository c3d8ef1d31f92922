package data

import (
	"cmp"
	"context"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A Meter keeps a running loss and accuracy on the device, so that no step waits
// for them. It goes on counting in a step replayed by [autograd.Compile]. The zero
// value is empty. It is for one goroutine at a time.
//
// Package metrics has a Tally that does the same for any metrics.
type Meter struct {
	// Ignore, if not nil, is a label that counts for nothing. That of the tape's
	// CrossEntropy or NLL is known without it.
	Ignore *int

	sums *tensor.Tensor // float64 {Σ loss, correct, count, Σ weight − count}
}

// Metrics are a Meter's means. They are 0 while it is empty.
type Metrics struct {
	Loss     float64
	Accuracy float64 // from 0 to 1
	Count    int     // of the labels that they are over
}

// Add counts a batch: its mean loss, and its scores [batch, classes, …] and labels
// [batch, …] as CrossEntropy takes them. A negative or ignored label counts for
// nothing. A single score in place of the classes is a logit, which is right for
// label 1 if it is positive. With nil scores and labels only the loss counts, once.
//
// If the tape's CrossEntropy or NLL of these scores or labels had class weights, the
// loss counts by them, so that the mean does not depend on how the data is cut.
func (m *Meter) Add(t *autograd.Tape, loss, scores, labels *tensor.Tensor) {
	if loss == nil || loss.Rank() != 0 {
		kernel.Failf("a Meter takes a scalar loss, not %s", describe(loss))
	}
	if (scores != nil || labels != nil) && !matched(scores, labels) {
		kernel.Failf("a Meter takes scores [batch classes …] and int64 labels [batch …], not %s and %s", describe(scores), describe(labels))
	}
	c := t.Ops()
	m.sums = (*exec.Context)(c).Move(m.current())
	if labels != nil && labels.Len() == 0 {
		return // its mean loss is NaN
	}
	add := func(slot int, x *tensor.Tensor) {
		sum := m.sums.Select(0, slot)
		ops.Copy(c, sum, ops.Add(c, sum, x))
	}
	c.Scope(func() *tensor.Tensor {
		if labels == nil {
			add(0, loss)
			add(2, ops.Full(c, tensor.Float64, 1))
			return nil
		}
		how := (*exec.Context)(c).Counting(loss, scores, labels)
		labels := c.Input(labels)
		integer := func(n int) *tensor.Tensor { return ops.Full(c, tensor.Int64, float64(n)) }
		for _, ignore := range []*int{m.Ignore, how.Ignore} {
			if ignore != nil {
				labels = ops.Where(c, ops.Equal(c, labels, integer(*ignore)), integer(-1), labels)
			}
		}
		zero := integer(0)
		counted := ops.LessEqual(c, zero, labels)
		count := ops.Sum(c, counted)
		weight := count
		if how.Weights != nil {
			each := ops.Gather(c, ops.Cast(c, how.Weights, tensor.Float64), 0, ops.Reshape(c, ops.Maximum(c, labels, zero), -1))
			weight = ops.Sum(c, ops.Mul(c, each, ops.Reshape(c, counted, -1)))
			add(3, ops.Sub(c, weight, count))
		}
		total := ops.Mul(c, ops.Cast(c, loss, tensor.Float64), weight)
		add(0, ops.Where(c, ops.Equal(c, weight, zero), zero, total)) // the mean of no terms is NaN
		add(1, ops.Sum(c, ops.Equal(c, predictions(c, scores), labels)))
		add(2, count)
		return nil
	})
}

func predictions(c *ops.Context, scores *tensor.Tensor) *tensor.Tensor {
	if scores.Dim(1) == 1 {
		return ops.Cast(c, ops.Less(c, ops.Full(c, scores.DType(), 0), scores).Select(1, 0), tensor.Int64)
	}
	return ops.ArgMax(c, scores, 1)
}

func matched(scores, labels *tensor.Tensor) bool {
	return scores != nil && labels != nil && scores.Rank() >= 2 && labels.DType() == tensor.Int64 &&
		slices.Equal(slices.Delete(scores.Shape(), 1, 2), labels.Shape())
}

func (m *Meter) current() *tensor.Tensor {
	if m.sums == nil {
		m.sums = tensor.Zeros(tensor.Float64, 4)
	}
	return m.sums
}

func (m *Meter) set(sums *tensor.Tensor) {
	m.sums.Release()
	m.sums = sums
}

// Read returns the means so far. It waits for the device.
func (m *Meter) Read() (_ Metrics, err error) {
	defer kernel.Catch(&err)
	sums := tensor.ToSlice[float64](m.current())
	return Metrics{Loss: sums[0] / cmp.Or(sums[2]+sums[3], 1), Accuracy: sums[1] / max(sums[2], 1), Count: int(sums[2])}, nil
}

// Reset empties the meter, as for a new epoch. A compiled step keeps its graphs.
func (m *Meter) Reset() error {
	return ops.Run(context.Background(), m.current().Device(), func(c *ops.Context) error {
		ops.Copy(c, m.sums, ops.Full(c, tensor.Float64, 0))
		return nil
	})
}

// Release frees the meter's memory on the device, and leaves it empty.
func (m *Meter) Release() { m.set(nil) }

// State returns a copy of "sums", for a checkpoint: the float64 totals of loss,
// right answers and labels. After class weights there is "excess_weight" too: the
// labels' total weight less their number. All add up across processes. It waits for
// the device.
func (m *Meter) State() (_ map[string]*tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	sums := tensor.ToSlice[float64](m.current())
	state := map[string]*tensor.Tensor{"sums": tensor.FromSlice(sums[:3])}
	if sums[3] != 0 {
		state["excess_weight"] = tensor.Scalar(sums[3])
	}
	return state, nil
}

// Restore returns to what State gave. On an error nothing changes.
func (m *Meter) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	sums, keys, excess := state["sums"], 1, 0.0
	if x := state["excess_weight"]; x != nil {
		keys, excess = 2, tensor.Item[float64](x)
	}
	if len(state) != keys || sums == nil || !slices.Equal(sums.Shape(), []int{3}) {
		return invalid(`a meter's state is "sums", of three numbers, and at most an "excess_weight"`)
	}
	m.set(tensor.FromSlice(append(tensor.ToSlice[float64](sums), excess)))
	return nil
}
