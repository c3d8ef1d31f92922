package kernel

import "github.com/spoolml/spool/tensor"

// A Cell is one kind of recurrence. Package ops gives the formulas.
type Cell uint8

// The cells.
const (
	RNN Cell = iota
	GRU
	LSTM
)

// Gates returns how many rows of the weights each unit has.
func (c Cell) Gates() int { return [...]int{RNN: 1, GRU: 3, LSTM: 4}[c] }

// Notes returns how many numbers a step saves of each unit: an LSTM's gates, a GRU's
// gates and then the last third of W·h + Bias, or an RNN's output.
func (c Cell) Notes() int { return [...]int{RNN: 1, GRU: 4, LSTM: 4}[c] }

// Recurrent runs one layer over whole sequences. The second direction, if there is
// one, goes from the last step to the first. All tensors are contiguous. X, W, Notes
// and Entered have one float type, and the other floats its Wide type.
//
// The kernel writes Y, EndH, EndC, Notes, Entered and Carried, and reads the rest.
type Recurrent struct {
	Cell Cell
	X    *tensor.Tensor // [batch, length, directions, gates·hidden]: the inputs' share of the gates
	W    *tensor.Tensor // [directions, gates·hidden, hidden]
	Bias *tensor.Tensor // [directions, gates·hidden], or nil
	// Order, unless it is nil, says which of W's blocks of rows belongs to each gate.
	Order []int
	// Lengths is int64 [batch], or nil. A step beyond a sequence's length gives
	// zeros, and leaves its state alone.
	Lengths *tensor.Tensor

	Y *tensor.Tensor // [batch, length, directions, hidden]
	// The states are [directions, batch, hidden]. Only an LSTM has C, and a nil start is zeros.
	StartH, StartC, EndH, EndC *tensor.Tensor

	// These are nil if no gradient will be wanted. Notes is [batch, length, directions,
	// notes·hidden]. The others are like Y, and hold what entered each step: Entered h,
	// and Carried an LSTM's c or a GRU's h. An RNN has no Carried.
	Notes, Entered, Carried *tensor.Tensor
}

// RecurrentGrad is Recurrent's adjoint, short of the sums that give the gradients of
// W and Bias. Each tensor is like its namesake there.
//
// The kernel writes DX, DU, DStartH and DStartC, and reads the rest.
type RecurrentGrad struct {
	Cell                       Cell
	W, Lengths, Notes, Carried *tensor.Tensor
	DY, DEndH, DEndC           *tensor.Tensor // nil stands for zeros
	DStartH, DStartC           *tensor.Tensor
	// DU, like DX, is the gradient of W·h + Bias. It is nil but for a GRU, since otherwise it equals DX.
	DX, DU *tensor.Tensor
}
