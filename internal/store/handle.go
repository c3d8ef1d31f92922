package store

import (
	"sync/atomic"

	"github.com/spoolml/spool/internal/layout"
)

// A Handle is the inside of a tensor.Tensor. An owning handle holds one
// reference to its buffer; a view holds none, and lives as long as its owner.
type Handle struct {
	Buffer *Buffer
	Owner  *Handle // nil unless this is a view
	// Node is the tape's note of where this tensor came from.
	Node any
	// Lineage is set only for a tape that checks for cut gradients.
	Lineage *Lineage

	Offset int // in elements
	Dims   [layout.MaxRank]int
	Steps  [layout.MaxRank]int
	Rank   uint8
	DType  uint8
	state  atomic.Int32 // released, plus pinned for each pin
}

const (
	released = 1 << iota
	pinned
)

// A Lineage says that a value derives from one that a tape has recorded. Unlike a
// Node, it follows the value where no gradient does.
type Lineage struct {
	Over *atomic.Bool // the tape has ended
	Via  string       // how the value came to lose its gradient, if it has
}

// OffTape is the Node of a view that was taken of a recorded tensor without
// the tape's knowledge. No gradient could flow through it, so tapes refuse it.
type OffTape struct{}

// An Untracked is the Node of a tensor, and of its views, that has no gradient where
// its user may expect one: the value of a parameter, or a result that was kept.
// From is that parameter, or identifies the tape that it was kept from.
type Untracked struct{ From any }

// Leaf reports that no gradient depends on the tensor, which may be overwritten.
func (Untracked) Leaf() bool { return true }

// Shape returns the handle's own sizes, not a copy.
func (h *Handle) Shape() []int { return h.Dims[:h.Rank:h.Rank] }

// Strides returns the handle's own strides, not a copy.
func (h *Handle) Strides() []int { return h.Steps[:h.Rank:h.Rank] }

// Root returns the handle that holds the reference.
func (h *Handle) Root() *Handle {
	if h.Owner != nil {
		return h.Owner
	}
	return h
}

// Err reports why the handle's memory can no longer be used.
func (h *Handle) Err() error {
	switch {
	case h.state.Load() == released || h.Root().state.Load() == released:
		return ErrReleased
	case h.Buffer.Home.Closed.Load():
		return ErrClosed
	case h.Buffer.promise.broken.Load():
		return errBroken
	}
	return nil
}

// View returns a view of the same elements.
func (h *Handle) View() *Handle {
	v := &Handle{Buffer: h.Buffer, Owner: h.Root(), Lineage: h.Lineage, Offset: h.Offset, Dims: h.Dims, Steps: h.Steps, Rank: h.Rank, DType: h.DType}
	switch h.Node.(type) {
	case nil, Untracked:
		v.Node = h.Node
	default:
		v.Node = OffTape{}
	}
	return v
}

// Retain returns an owning handle to the same elements, unknown to any tape.
func (h *Handle) Retain() *Handle {
	v := h.View()
	v.Owner, v.Node = nil, nil
	h.Buffer.Retain()
	return v
}

// Release ends the handle's use; a second call does nothing.
func (h *Handle) Release() {
	if h.state.Or(released) == 0 && h.Owner == nil {
		h.Buffer.Release()
	}
}

// Pin puts off a Release of h until Unpin. It reports false if h is released already.
func (h *Handle) Pin() bool {
	for {
		switch state := h.state.Load(); {
		case state == released:
			return false
		case h.state.CompareAndSwap(state, state+pinned):
			return true
		}
	}
}

// Unpin undoes a Pin that succeeded.
func (h *Handle) Unpin() {
	if h.state.Add(-pinned) == released && h.Owner == nil {
		h.Buffer.Release()
	}
}

// Seal is embedded in every tensor.Device, which keeps other modules from
// implementing that interface and keeps the kernels out of its method set.
type Seal struct{ backend any }

// NewSeal hides a kernel.Backend.
func NewSeal(backend any) Seal { return Seal{backend} }

func (s Seal) seal() any { return s.backend }

// Sealed is implemented by embedding a Seal.
type Sealed interface{ seal() any }

// Unseal returns what NewSeal hid.
func Unseal(s Sealed) any { return s.seal() }
