package ops

import (
	"cmp"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A Cell is one kind of recurrence. In the formulas, x is a step of the input and
// u is weight·h + bias. Each has one part for each of the cell's gates.
type Cell uint8

// The cells.
const (
	// RNNCell has one gate: h′ = tanh(x + u).
	RNNCell = Cell(kernel.RNN)
	// GRUCell has the gates r, z and n: h′ = m + σ(x_z + u_z)·(h − m), where
	// m = tanh(xₙ + σ(xᵣ + uᵣ)·uₙ).
	GRUCell = Cell(kernel.GRU)
	// LSTMCell has the gates i, f, g and o of x + u: c′ = σ(f)·c + σ(i)·tanh(g),
	// and h′ = σ(o)·tanh(c′).
	LSTMCell = Cell(kernel.LSTM)
)

// RecurrentConfig holds the settings of [Recurrent]. Any tensor may be nil.
type RecurrentConfig struct {
	Cell Cell
	Bias *tensor.Tensor // [directions, gates·hidden]
	// H and C, each [directions, batch, hidden], are the state at the start, in place
	// of zeros. Only an LSTM has C.
	H, C *tensor.Tensor
	// Lengths is int64 [batch]. Steps beyond a sequence's length give zeros, and
	// leave its state alone.
	Lengths *tensor.Tensor
}

// RecurrentSaved holds what a call of Recurrent leaves for its backward. Release it
// when that is done.
type RecurrentSaved struct{ notes, entered, carried *tensor.Tensor }

// Release frees what was saved.
func (s *RecurrentSaved) Release() {
	s.notes.Release()
	s.entered.Release()
	s.carried.Release()
}

// Recurrent runs one recurrent layer over whole sequences, with a weight of shape
// [directions, gates·hidden, hidden]. A second direction reads them backwards. x is
// [batch, length, directions·gates·hidden]: the inputs, already projected.
//
// It returns the outputs, [batch, length, directions·hidden], and the state at the
// end. They are float32 even if x and the weight are half precision. If saved is not
// nil, it is filled in for RecurrentBackward.
func Recurrent(c *Context, x, weight *tensor.Tensor, cfg RecurrentConfig, saved *RecurrentSaved) (y, endH, endC *tensor.Tensor) {
	o := c.begin("Recurrent", x, weight)
	if x.Rank() != 3 || x.Dim(1) == 0 {
		kernel.Failf("x has shape %v, want [batch, length, features] with a length of 1 or more", x.Shape())
	}
	s := cfg.check(o, weight, x.Dim(0), x.Dim(1))
	exec.Expect("x", x, weight.DType(), s.batch, s.length, s.directions*weight.Dim(1))
	r := kernel.Recurrent{
		Cell: s.cell, X: o.Contiguous(x).Reshape(s.steps(s.cell.Gates())...), W: o.Contiguous(weight), Lengths: o.Contiguous(cfg.Lengths),
		Bias: s.widened(o, cfg.Bias), StartH: s.widened(o, cfg.H), StartC: s.widened(o, cfg.C),
	}
	r.Y = o.New(s.wide, layout.RowMajor, s.steps(1)...)
	r.EndH, r.EndC = s.newState(o)
	if saved != nil {
		r.Notes, r.Entered = o.New(x.DType(), layout.RowMajor, s.steps(s.cell.Notes())...), o.Like(r.Y, x.DType())
		if s.cell != kernel.RNN {
			r.Carried = o.Like(r.Y, s.wide)
		}
	}
	if s.batch > 0 {
		o.Engine(o.Backend().Recurrent(&r))
	}
	y = o.Alias(r.Y.Reshape(s.batch, s.length, s.directions*s.hidden))
	o.End(y, r.EndH, r.EndC, r.Notes, r.Entered, r.Carried) // before saving, which a failure would leak
	if saved != nil {
		saved.Release()
		*saved = RecurrentSaved{retain(r.Notes), retain(r.Entered), retain(r.Carried)}
	}
	(&RecurrentSaved{r.Notes, r.Entered, r.Carried}).Release()
	return y, r.EndH, r.EndC
}

// RecurrentGrads holds the gradients of Recurrent's arguments.
type RecurrentGrads struct{ X, Weight, Bias, H, C *tensor.Tensor }

// RecurrentBackward returns the gradients of the call of Recurrent that filled saved,
// from those of its results, in which nil stands for zeros. Those of the weight and the
// bias are nil unless wantWeights is set.
func RecurrentBackward(c *Context, dy, dEndH, dEndC, weight *tensor.Tensor, cfg RecurrentConfig, saved *RecurrentSaved, wantWeights bool) (grads RecurrentGrads) {
	o := c.begin("RecurrentBackward", weight)
	if saved == nil || saved.notes == nil || (saved.carried == nil) != (cfg.Cell == RNNCell) {
		kernel.Failf("nothing was saved by a call of Recurrent with this cell")
	}
	o.Optional(dy, dEndH, dEndC, saved.notes, saved.entered, saved.carried)
	s, dtype := cfg.check(o, weight, saved.notes.Dim(0), saved.notes.Dim(1)), weight.DType()
	exec.Expect("what was saved", saved.notes, dtype, s.steps(s.cell.Notes())...)
	exec.Expect("dy", dy, s.wide, s.batch, s.length, s.directions*s.hidden)
	exec.Expect("the gradient of h", dEndH, s.wide, s.directions, s.batch, s.hidden)
	exec.Expect("the gradient of c", dEndC, s.wide, s.directions, s.batch, s.hidden)
	g := kernel.RecurrentGrad{
		Cell: s.cell, W: o.Contiguous(weight), Lengths: o.Contiguous(cfg.Lengths), Notes: saved.notes, Carried: saved.carried,
		DEndH: o.Contiguous(dEndH), DEndC: o.Contiguous(dEndC), DX: o.New(dtype, layout.RowMajor, s.steps(s.cell.Gates())...),
	}
	if dy != nil {
		g.DY = o.Contiguous(dy).Reshape(s.steps(1)...)
	}
	if g.DStartH, g.DStartC = s.newState(o); s.cell == kernel.GRU {
		g.DU = o.Like(g.DX, dtype)
	}
	if s.batch > 0 {
		o.Engine(o.Backend().RecurrentGrad(&g))
	}
	grads = RecurrentGrads{X: o.Alias(g.DX.Reshape(s.batch, s.length, s.directions*weight.Dim(1))), H: g.DStartH, C: g.DStartC}
	if wantWeights {
		rows := func(x *tensor.Tensor) *tensor.Tensor { return x.Reshape(s.batch*s.length, s.directions, x.Dim(3)) }
		du := rows(cmp.Or(g.DU, g.DX))
		grads.Weight = MatMul(c, du.Permute(1, 2, 0), rows(saved.entered).Transpose(0, 1))
		if cfg.Bias != nil {
			grads.Bias = o.Alias(o.Reduce(kernel.Sum, du, s.wide, 1, 1).Squeeze(0))
		}
	}
	o.End(grads.X, grads.Weight, grads.Bias, grads.H, grads.C)
	return grads
}

// A scan is the sizes of a call of Recurrent.
type scan struct {
	cell                              kernel.Cell
	wide                              tensor.DType
	batch, length, directions, hidden int
}

func (cfg RecurrentConfig) check(o exec.Op, weight *tensor.Tensor, batch, length int) scan {
	o.Optional(cfg.Bias, cfg.H, cfg.C, cfg.Lengths)
	exec.Float("the weight", weight)
	cell := kernel.Cell(cfg.Cell)
	switch {
	case cell > kernel.LSTM:
		kernel.Failf("%d is no kind of cell", cell)
	case weight.Rank() != 3 || weight.Len() == 0 || weight.Dim(0) > 2 || weight.Dim(1) != cell.Gates()*weight.Dim(2):
		kernel.Failf("the weight has shape %v, want [1 or 2, %d·hidden, hidden]", weight.Shape(), cell.Gates())
	case cfg.C != nil && cell != kernel.LSTM:
		kernel.Failf("the state has cells, but only an LSTM takes them")
	}
	s := scan{cell, kernel.Wide(weight.DType()), batch, length, weight.Dim(0), weight.Dim(2)}
	if cfg.Bias != nil {
		exec.Expect("the bias", cfg.Bias, cfg.Bias.DType(), s.directions, weight.Dim(1))
	}
	for _, state := range [...]*tensor.Tensor{cfg.H, cfg.C} {
		if state != nil {
			exec.Expect("the state", state, state.DType(), s.directions, batch, s.hidden)
		}
	}
	if cfg.Lengths != nil {
		exec.Expect("the tensor of lengths", cfg.Lengths, tensor.Int64, batch)
		o.CheckIndices("length", cfg.Lengths, length+1)
	}
	return s
}

// steps returns the shape of a tensor with n numbers for each unit and step.
func (s scan) steps(n int) []int { return []int{s.batch, s.length, s.directions, n * s.hidden} }

func (s scan) widened(o exec.Op, x *tensor.Tensor) *tensor.Tensor {
	return o.Arrange(x, s.wide, layout.RowMajor)
}

func (s scan) newState(o exec.Op) (h, c *tensor.Tensor) {
	if h = o.New(s.wide, layout.RowMajor, s.directions, s.batch, s.hidden); s.cell == kernel.LSTM {
		c = o.Like(h, s.wide)
	}
	return h, c
}
