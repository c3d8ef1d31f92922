package kernel

import (
	"math"

	"github.com/spoolml/spool/tensor"
)

// Random fills the dense float Out, in memory order, from a stream that is the
// same on every back end, and advances the stream on the device.
//
// State is int64 {seed, offset}. Element i takes word i%4 of the Philox4x32-10
// block whose key is the seed (low word first) and whose counter is offset + i/4
// (low word, high word, 0, 0); offset then grows by ⌈n/4⌉. A word w gives the
// uniform u = (w>>8)·2⁻²⁴. Words 0 and 1, and 2 and 3, give a normal pair
// √(−2·ln(1−u₀))·(cos, sin)(2π·u₁). Out is P + Q·value.
type Random struct {
	Out, State *tensor.Tensor
	Normal     bool
	P, Q       float64
}

// Dropout sets each element of Y to 0 with probability P, which is strictly
// between 0 and 1, and otherwise to X/(1−P). X and Y are dense floats in one
// layout. Spool's own kernels drop an element whose uniform, drawn as Random
// does, is below P. An engine with a generator of its own seeds it from State,
// and keeps it with store.Buffer.Derive: State's version changes only when the
// user seeds or restores it.
//
// Every back end's DropoutGrad also takes, as its reserve, a copy of State from
// before the draw.
type Dropout struct {
	Y, X, State *tensor.Tensor
	P           float64
	// Repeatable rules out such an engine: State alone must decide the mask.
	Repeatable bool
}

// Threshold returns the least uniform that is kept, which a float32 holds exactly.
func (d *Dropout) Threshold() float64 { return math.Ceil(d.P*0x1p24) * 0x1p-24 }

// Blocks returns how far drawing n numbers advances a stream.
func Blocks(n int) int { return (n + 3) / 4 }
