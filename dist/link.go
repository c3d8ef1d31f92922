package dist

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/mpi"
)

// A link makes all of the process's MPI calls, in order, on a thread of its own.
// So they overlap the caller's work, and the caller can give up on one. They must
// therefore touch no memory but Go's heap.
type link struct {
	work    chan func()
	size    int
	failure error // the thread's own
}

// maxErrands bounds the errands that are under way, so that queueing one never blocks.
const maxErrands = 64

// An errand is one turn of the link's.
type errand struct {
	what string
	done chan struct{}
	err  error
}

var joined atomic.Bool

// connect starts MPI.
func (g *Group) connect(ctx context.Context) {
	if joined.Swap(true) {
		kernel.Failf("this process has joined its job before, and MPI allows that once")
	}
	kernel.Check(mpi.Load())
	l := &link{work: make(chan func(), maxErrands)}
	go func() {
		runtime.LockOSThread()
		for f := range l.work {
			f()
		}
	}()
	var rank int
	g.await(ctx, l.run("Join", func() (err error) {
		rank, l.size, err = mpi.Init()
		return err
	}))
	g.link, g.rank, g.size = l, rank, l.size
}

// run queues f. After a failure the ranks are out of step, so nothing more is run.
func (l *link) run(what string, f func() error) *errand {
	e := &errand{what: what, done: make(chan struct{})}
	l.work <- func() {
		if l.failure == nil {
			l.failure = attempt(f)
		}
		e.err = l.failure
		close(e.done)
	}
	return e
}

// attempt turns a panic into an error, since nobody could recover it on the link's thread.
func attempt(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	defer kernel.Catch(&err)
	return f()
}

// labelSize bounds the description of a collective that ranks compare.
const labelSize = 128

// start queues a collective, which may be nil. It runs only if all ranks give it
// the same label: MPI itself would hang, or pair unrelated data.
func (l *link) start(label string, collective func() error) *errand {
	return l.run(label, func() error {
		mine, all := make([]byte, labelSize), make([]byte, l.size*labelSize)
		copy(mine, label)
		if err := mpi.AllGather(all, mine); err != nil {
			return err
		}
		for rank := range l.size {
			if its := all[rank*labelSize:][:labelSize]; !bytes.Equal(its, mine) {
				return fmt.Errorf("this rank is in %s, but rank %d is in %s", label, rank, bytes.TrimRight(its, "\x00"))
			}
		}
		if collective == nil {
			return nil
		}
		return collective()
	})
}

// leave ends MPI, and then the link's thread.
func (l *link) leave() *errand {
	defer close(l.work)
	return l.run("Close", mpi.Finalize)
}

// await waits for an errand, and breaks the group if it fails or takes too long.
func (g *Group) await(ctx context.Context, e *errand) {
	timer := time.NewTimer(g.timeout)
	defer timer.Stop()
	select {
	case <-e.done:
		g.breakOn(e.err)
	case <-timer.C:
		g.breakOn(g.stalled(e.what))
	case <-ctx.Done():
		g.breakOn(ctx.Err())
	}
}

// meet waits for all ranks to arrive with the same label, and runs the collective
// of host memory, unless the process is by itself.
func (g *Group) meet(ctx context.Context, label string, collective func() error) {
	g.check()
	kernel.Check(ctx.Err())
	if g.link != nil {
		g.await(ctx, g.link.start(label, collective))
	}
}

// gatherText returns each rank's text.
func (g *Group) gatherText(ctx context.Context, label, text string) []string {
	texts := slices.Repeat([]string{text}, g.size)
	g.meet(ctx, label, func() error {
		sizes := make([]byte, 4*len(texts))
		if err := mpi.AllGather(sizes, binary.LittleEndian.AppendUint32(nil, uint32(len(text)))); err != nil {
			return err
		}
		sizeOf := func(rank int) int { return int(binary.LittleEndian.Uint32(sizes[4*rank:])) }
		longest := 0
		for rank := range texts {
			longest = max(longest, sizeOf(rank))
		}
		mine, all := make([]byte, longest), make([]byte, longest*len(texts))
		copy(mine, text)
		err := mpi.AllGather(all, mine)
		for rank := range texts {
			texts[rank] = string(all[rank*longest:][:sizeOf(rank)])
		}
		return err
	})
	return texts
}
