package store

import "sync/atomic"

// A gate counts the users of a device, so that its end can wait for them
// without making anybody wait: the last to leave does the freeing.
type gate struct {
	state atomic.Int64 // the number of users, plus shut
	end   func() error
}

const shut = 1 << 62

// Enter keeps the memory and its device in being until Leave, even if the device
// is closed meanwhile. It fails with ErrClosed once it has been.
func (h *Home) Enter() error {
	for g := h.gate; g != nil; {
		state := g.state.Load()
		if state&shut != 0 {
			return ErrClosed
		}
		if g.state.CompareAndSwap(state, state+1) {
			break
		}
	}
	return nil
}

// Leave undoes an Enter that succeeded. It may free the device, so the caller
// holds none of the device's locks.
func (h *Home) Leave() {
	if g := h.gate; g != nil && g.state.Add(-1) == shut {
		_ = g.end() // Close has returned, and the work has had its own error
	}
}

// Close makes all further use of the device fail with ErrClosed. It calls end,
// which includes FreeAll, now or when the last user leaves. A second call does nothing.
func (l *ledger) Close(end func() error) error {
	l.mu.Lock()
	first := l.gate.end == nil
	if first {
		l.gate.end = end
		for _, a := range l.members {
			a.home.Closed.Store(true)
		}
	}
	l.mu.Unlock()
	if first && l.gate.state.Or(shut) == 0 {
		return end()
	}
	return nil
}
