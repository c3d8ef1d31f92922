package nn

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A RecurrentOption is [WithLayers], [WithBothDirections], [WithDropout], [WithoutBias] or,
// for an LSTM, [WithProjection].
type RecurrentOption interface{ applyRecurrent(*recurrent) }

type recurrentOption func(*recurrent)

func (f recurrentOption) applyRecurrent(r *recurrent)   { f(r) }
func (o DropoutRateOption) applyRecurrent(r *recurrent) { r.Dropout = NewDropout(float64(o)) }
func (BiasOption) applyRecurrent(r *recurrent)          { r.noBias = true }

// WithLayers stacks n recurrent layers, each reading the outputs of the last.
func WithLayers(n int) RecurrentOption { return recurrentOption(func(r *recurrent) { r.layers = n }) }

// WithBothDirections also reads each sequence backwards, with weights of its
// own, and puts those outputs after the forward ones on the last axis.
func WithBothDirections() RecurrentOption {
	return recurrentOption(func(r *recurrent) { r.directions = 2 })
}

// A RecurrentState is what a recurrent layer carries from step to step. Each
// tensor is [layers·directions, batch, hidden], and nil stands for zeros.
type RecurrentState struct {
	H *tensor.Tensor // the last outputs
	C *tensor.Tensor // an LSTM's cells
}

// recurrent is what the recurrent layers share.
type recurrent struct {
	layer
	// Weights has PyTorch's names, such as "weight_ih_l0" and "bias_hh_l1_reverse".
	Weights map[string]*autograd.Param `spool:",inline"`
	Dropout *Dropout                   // between the layers

	kind                           string
	cell                           ops.Cell
	in, hidden, layers, directions int
	projected                      int // the outputs' features, or 0 for hidden
	noBias                         bool
}

func (r *recurrent) build(kind string, cell ops.Cell, in, hidden int, opts []RecurrentOption) {
	r.kind, r.cell, r.in, r.hidden, r.layers, r.directions = kind, cell, in, hidden, 1, 1
	r.Weights, r.Dropout = map[string]*autograd.Param{}, NewDropout(0)
	for _, opt := range kernel.Options(opts) {
		opt.applyRecurrent(r)
	}
	require(in > 0 && hidden > 0 && r.layers > 0, "New"+kind, "%d inputs, %d hidden units and %d layers must all be positive", in, hidden, r.layers)
	require(r.projected == 0 || cell == ops.LSTMCell, "New"+kind, "only an LSTM has a projection")
	require(0 <= r.projected && r.projected < hidden, "New"+kind, "a projection to %d features is not narrower than %d hidden units", r.projected, hidden)
	rows := kernel.Cell(cell).Gates() * hidden
	for pass := range r.layers * r.directions {
		if pass >= r.directions {
			in = r.directions * r.outputs()
		}
		r.Weights[r.name("weight_ih", pass)] = newParam(rows, in)
		r.Weights[r.name("weight_hh", pass)] = newParam(rows, r.outputs())
		if r.projected > 0 {
			r.Weights[r.name("weight_hr", pass)] = newParam(r.projected, hidden)
		}
		if !r.noBias {
			r.Weights[r.name("bias_ih", pass)], r.Weights[r.name("bias_hh", pass)] = newParam(rows), newParam(rows)
		}
	}
	r.Init(unseeded())
}

// outputs returns the number of features that one direction gives.
func (r *recurrent) outputs() int { return cmp.Or(r.projected, r.hidden) }

// name returns the name of a weight of one pass over the sequence. The passes
// are numbered by layer, and within it by direction.
func (r *recurrent) name(weight string, pass int) string {
	return fmt.Sprint(weight, "_l", pass/r.directions, [...]string{"", "_reverse"}[pass%r.directions])
}

// Init draws every weight and bias evenly from ±1/√hidden.
func (r *recurrent) Init(rng *rand.Rand) {
	bound := 1 / math.Sqrt(float64(r.hidden))
	for _, name := range slices.Sorted(maps.Keys(r.Weights)) {
		Uniform(r.Weights[name], rng, -bound, bound)
	}
}

// Forward is Run from a state of zeros, for the outputs alone.
func (r *recurrent) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Scope(func() *tensor.Tensor {
		y, _ := r.Run(t, x, RecurrentState{}, nil)
		return y
	})
}

// Run reads x [batch, length, in] from a state. It returns the last layer's
// outputs, [batch, length, directions·hidden], and the state at the end.
//
// lengths, int64 [batch] or nil, does the work of PyTorch's packed sequences:
// steps beyond a sequence's length give zeros and leave its state alone.
func (r *recurrent) Run(t *autograd.Tape, x *tensor.Tensor, start RecurrentState, lengths *tensor.Tensor) (y *tensor.Tensor, end RecurrentState) {
	c := (*exec.Context)(t.Ops())
	place, mark := c.Place(), c.Mark()
	outer := place.Layer
	place.Layer = r.label(r.kind) // as run does, but that keeps one result only
	r.check(c, x, start, lengths)
	if y = x; lengths != nil { // a NaN in the padding would reach the gradients
		lengths = t.Input(lengths)
		padding := t.LessEqual(t.Unsqueeze(lengths, 1), t.Arange(tensor.Int64, 0, float64(x.Dim(1)), 1))
		y = t.MaskedFill(x, t.Unsqueeze(padding, 2), 0)
	}
	hs, cs := make([]*tensor.Tensor, r.layers), make([]*tensor.Tensor, r.layers)
	for layer := range r.layers {
		mark, last := c.Mark(), y
		if layer > 0 && r.Dropout.active(t) {
			y = r.Dropout.Forward(t, stepsOutermost(t, y))
		}
		y, hs[layer], cs[layer] = r.runLayer(t, y, layer, start, lengths)
		if c.ReleaseSince(mark, y, hs[layer], cs[layer]); layer > 0 {
			last.Release()
		}
	}
	end = RecurrentState{H: joined(t, hs), C: joined(t, cs)}
	y = stepsOutermost(t, y) // last, since Summary takes a layer's last result for its output
	c.ReleaseSince(mark, y, end.H, end.C)
	place.Layer = outer
	return observed(t, &r.layer, y), end
}

func (r *recurrent) check(c *exec.Context, x *tensor.Tensor, start RecurrentState, lengths *tensor.Tensor) {
	if exec.Alive(x); x.Rank() != 3 || x.Dim(1) == 0 || x.Dim(2) != r.in {
		kernel.Failf("the input has shape %v, want [batch, length, %d] with a length of 1 or more", x.Shape(), r.in)
	}
	if start.C != nil && r.cell != ops.LSTMCell {
		kernel.Failf("the state has cells, but only an LSTM takes them")
	}
	for i, s := range [...]*tensor.Tensor{start.H, start.C} {
		if s != nil {
			exec.Expect("the state", s, s.DType(), r.layers*r.directions, x.Dim(0), [...]int{r.outputs(), r.hidden}[i])
		}
	}
	if lengths != nil {
		exec.Expect("the tensor of lengths", lengths, tensor.Int64, x.Dim(0))
		c.CheckIndices("length", lengths, x.Dim(1)+1)
	}
}

// runLayer projects all the steps of x in one product, and then makes the recurrence.
func (r *recurrent) runLayer(t *autograd.Tape, x *tensor.Tensor, layer int, start RecurrentState, lengths *tensor.Tensor) (y, h, c *tensor.Tensor) {
	first := layer * r.directions
	param := func(name string) *tensor.Tensor {
		each := make([]*tensor.Tensor, r.directions)
		for d := range each {
			each[d] = t.Param(r.Weights[r.name(name, first+d)])
		}
		return joined(t, each)
	}
	own := func(all *tensor.Tensor) *tensor.Tensor {
		if all == nil {
			return nil
		}
		return t.Slice(t.Input(all), 0, first, first+r.directions, 1)
	}
	weight, cfg := param("weight_hh"), ops.RecurrentConfig{Cell: r.cell, H: own(start.H), C: own(start.C), Lengths: lengths}
	if bias := param("bias_hh"); bias != nil {
		cfg.Bias = t.Reshape(bias, r.directions, -1)
	}
	x, weight = t.Linear(x, param("weight_ih"), param("bias_ih")), t.Reshape(weight, r.directions, -1, r.outputs())
	if r.projected > 0 {
		return r.project(t, x, weight, t.Reshape(param("weight_hr"), r.directions, -1, r.hidden), cfg)
	}
	y, h, c = t.Recurrent(x, weight, cfg)
	if r.cell == ops.RNNCell && lengths == nil { // no state is carried past the products
		y, h = t.Cast(y, x.DType()), t.Cast(h, x.DType())
	}
	return y, h, c
}

// stepsOutermost lays y out step by step. Dropout draws its mask in the order of memory,
// and runs that were stored with this layout must resume with the same masks.
func stepsOutermost(t *autograd.Tape, y *tensor.Tensor) *tensor.Tensor {
	return t.Transpose(t.Contiguous(t.Transpose(y, 0, 1)), 0, 1)
}

// joined is Concat along the first axis, with no copy of a lone tensor, or nil for nils.
func joined(t *autograd.Tape, xs []*tensor.Tensor) *tensor.Tensor {
	if len(xs) == 1 || xs[0] == nil {
		return xs[0]
	}
	return t.Concat(0, xs...)
}
