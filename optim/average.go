package optim

import (
	"maps"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// An Average keeps a running mean of parameters, which often evaluates better
// than their last values. Its BatchNorm statistics will differ too: see
// nn.EstimateStats.
type Average struct {
	params  []*autograd.Param `spool:"-"`
	means   []*tensor.Tensor
	ticks   []*tensor.Tensor // the kernel's step counters
	weight  func(updates int) float64
	updates int
	// swapped says that the parameters hold the means, and resumed that a checkpoint left them so.
	swapped, resumed bool
}

// NewAverage returns a plain mean over all updates: stochastic weight averaging.
func NewAverage(params []*autograd.Param) *Average {
	return newAverage(params, func(updates int) float64 { return 1 / float64(updates+1) })
}

// NewMovingAverage returns an exponential one, which starts from the first
// update: mean = decay·mean + (1−decay)·value.
func NewMovingAverage(params []*autograd.Param, decay float64) *Average {
	return newAverage(params, func(updates int) float64 {
		if updates == 0 {
			return 1
		}
		return 1 - decay
	})
}

func newAverage(params []*autograd.Param, weight func(int) float64) *Average {
	n := len(params)
	return &Average{params: slices.Clone(params), means: make([]*tensor.Tensor, n), ticks: make([]*tensor.Tensor, n), weight: weight}
}

// Update adds the parameters' present values, in one kernel. Call it after Step.
func (a *Average) Update(t *autograd.Tape) error {
	c := (*exec.Context)(t.Ops())
	return c.Try(func() {
		op := c.Begin("Average.Update")
		if a.weight == nil {
			kernel.Failf("the Average is not from NewAverage or NewMovingAverage")
		}
		if w := a.weight(1); !(0 <= w && w <= 1) {
			kernel.Failf("decay %g is not between 0 and 1", 1-w)
		}
		if t.Ops().DependOn(&a.resumed); a.resumed {
			kernel.Failf("the checkpoint was saved while the model held the averaged weights: after loading it, call Swap to train on from the live ones, or twice to train on from the average")
		}
		// mean −= weight·(mean − value) is SGD with full decay, climbing the value.
		u := kernel.Update{Rule: kernel.Rule{Method: kernel.SGD, WeightDecay: 1, Maximize: true}}
		byType := map[tensor.DType][]kernel.ParamUpdate{}
		for i, p := range a.params {
			exec.Require("a parameter", p != nil && p.Value() != nil)
			value := p.Value()
			if op.Optional(value); value.DType() < tensor.Float32 {
				kernel.Failf("%s is %v, want float32 or float64", describe(p), value.DType())
			}
			fit(op, &a.means[i], 0, value.DType(), kernel.Order(value), kernel.Shape(value))
			fit(op, &a.ticks[i], 0, tensor.Int64, layout.RowMajor, nil)
			if op.Optional(a.means[i], a.ticks[i]); value.Len() > 0 {
				op.Writes(a.means[i])
				byType[value.DType()] = append(byType[value.DType()], kernel.ParamUpdate{Value: a.means[i], Grad: value, Step: a.ticks[i]})
			}
		}
		c.Tick(&a.updates, func() float64 { return a.weight(a.updates) }, func(rate *tensor.Tensor) {
			for _, dtype := range slices.Sorted(maps.Keys(byType)) {
				u.Params, u.Rate = byType[dtype], rate
				op.Backend().Update(&u)
			}
		})
		if a.swapped {
			a.swapped = false
			op.Undo(func() { a.swapped = true })
		}
		op.End()
	})
}

// Swap exchanges the parameters' values with the means. Call it to evaluate or
// save the averaged model, and again to go on training. After a single Swap,
// training goes on from the means, and the average from the last values.
//
// A checkpoint saved between the two resumes with the means in the model. Nothing tells
// whether training is to go on from them, so Update refuses until Swap is called; see [Average.Swapped].
func (a *Average) Swap() error {
	if a.updates == 0 {
		return &tensor.Error{Op: "Average.Swap", Err: store.Invalid("nothing has been averaged yet")}
	}
	values, err := a.copies(func(i int) *tensor.Tensor { return a.params[i].Value() })
	if err != nil {
		return err
	}
	for i, p := range a.params {
		if err := p.Set(a.means[i]); err != nil {
			return err
		}
		a.means[i].Release()
		a.means[i] = values[i]
	}
	a.swapped, a.resumed = !a.swapped, false
	return nil
}

// Swapped reports whether the parameters hold the means: whether there has been an odd
// number of swaps since the last Update. A checkpoint holds this too.
func (a *Average) Swapped() bool { return a.swapped }

func (a *Average) copies(of func(i int) *tensor.Tensor) (xs []*tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	for i := range a.params {
		xs = append(xs, exec.HostCopy(of(i)))
	}
	return xs, nil
}

// Params returns the parameters, in the order in which State numbers them.
func (a *Average) Params() []*autograd.Param { return slices.Clone(a.params) }

// State returns a copy, on the host, of "updates", of each "i.mean" and, if it is
// so, of "swapped", for a checkpoint. It waits for the device.
func (a *Average) State() (map[string]*tensor.Tensor, error) {
	state := map[string]*tensor.Tensor{"updates": tensor.Scalar(a.updates)}
	if a.updates == 0 {
		return state, nil
	}
	if a.swapped {
		state["swapped"] = tensor.Scalar(1)
	}
	means, err := a.copies(func(i int) *tensor.Tensor { return a.means[i] })
	for i, mean := range means {
		state[key(i, "mean")] = mean
	}
	return state, err
}

// Restore returns to what State gave. On an error nothing changes.
func (a *Average) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	r := reader(maps.Clone(state))
	updates, means := r.count("updates"), make([]*tensor.Tensor, len(a.params))
	for i, p := range a.params {
		if updates > 0 {
			means[i] = r.take(key(i, "mean"), p.Value().Shape()...)
		}
	}
	swapped := r.optionalCount("swapped") > 0
	r.finish()
	a.Release()
	a.updates, a.means, a.swapped, a.resumed = updates, means, swapped, swapped
	return nil
}

// Release frees the means, and starts again.
func (a *Average) Release() {
	for i := range a.params {
		a.means[i].Release()
		a.ticks[i].Release()
	}
	*a = *newAverage(a.params, a.weight)
}
