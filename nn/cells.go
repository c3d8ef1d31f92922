package nn

import "github.com/spoolml/spool/ops"

// LSTM is long short-term memory over sequences [batch, length, in]. With i, f,
// g and o the quarters of W_ih·x + b_ih + W_hh·h + b_hh:
//
//	c′ = σ(f)·c + σ(i)·tanh(g)        h′ = σ(o)·tanh(c′)
//
// Like [GRU] and [RNN] it has the fields Weights, a map from PyTorch's names, and
// Dropout, which acts between stacked layers.
type LSTM struct{ recurrent }

// NewLSTM returns an LSTM layer.
func NewLSTM(in, hidden int, opts ...RecurrentOption) *LSTM {
	l := new(LSTM)
	l.build("LSTM", ops.LSTMCell, in, hidden, opts)
	return l
}

// GRU is a gated recurrent unit over sequences [batch, length, in]. With x and
// u for W_ih·x + b_ih and W_hh·h + b_hh, each in thirds r, z and n:
//
//	n = tanh(xₙ + σ(xᵣ + uᵣ)·uₙ)        h′ = n + σ(x_z + u_z)·(h − n)
type GRU struct{ recurrent }

// NewGRU returns a GRU layer.
func NewGRU(in, hidden int, opts ...RecurrentOption) *GRU {
	g := new(GRU)
	g.build("GRU", ops.GRUCell, in, hidden, opts)
	return g
}

// RNN is the plain recurrence h′ = tanh(W_ih·x + b_ih + W_hh·h + b_hh), over
// sequences [batch, length, in].
type RNN struct{ recurrent }

// NewRNN returns an RNN layer.
func NewRNN(in, hidden int, opts ...RecurrentOption) *RNN {
	r := new(RNN)
	r.build("RNN", ops.RNNCell, in, hidden, opts)
	return r
}
