package dist

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/cuda/nccl"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/mpi"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/tensor"
)

// A gpu is the back end of a GPU, or of a capture on one.
type gpu interface {
	// Enqueue calls f with the context current, and the back end's stream.
	Enqueue(f func(stream uintptr) error)
	Card() *driver.Device
}

// direct is the transport from card to card, by NCCL. Collectives run in order on
// a stream of their own, beside the device's, and the host waits for none.
type direct struct {
	group    *Group
	card     gpu
	comm     nccl.Comm
	stream   driver.Stream
	fence    driver.Event
	captured bool
	begun    int // collectives
	watchdog *watchdog
}

func newDirect(ctx context.Context, g *Group, card gpu) *direct {
	d := &direct{group: g, card: card}
	var id nccl.ID
	err := nccl.Library.Load()
	if err == nil && g.rank == 0 {
		err = try(card, func(driver.Stream) (err error) {
			id, err = nccl.NewID()
			return err
		})
	}
	kernel.Check(g.agree(ctx, "the start of NCCL", err))
	g.meet(ctx, "the sharing of NCCL's id", func() error { return mpi.Broadcast(id.Bytes(), 0) })

	defer g.alarm("the start of NCCL").Stop()
	kernel.Check(try(card, func(driver.Stream) (err error) {
		if d.stream, err = driver.NewStream(); err != nil {
			return err
		}
		if d.fence, err = driver.NewEvent(false); err != nil {
			return err
		}
		d.comm, err = nccl.NewComm(id, g.rank, g.size)
		return err
	}))
	d.watchdog = newWatchdog(g, card, d.comm.Err)
	return d
}

// try is Enqueue with the failure as its result.
func try(card gpu, f func(driver.Stream) error) (err error) {
	defer func() {
		if e, ok := errors.AsType[*tensor.Error](err); ok {
			err = e.Err
		}
	}()
	defer kernel.Catch(&err)
	card.Enqueue(func(stream uintptr) error { return f(driver.Stream(stream)) })
	return nil
}

func (*direct) String() string { return "NCCL" }

func (d *direct) allReduce(c *exec.Context, label string, xs []*tensor.Tensor, r Reduction) arrival {
	return d.start(c, label, nil, xs, func(_, x *tensor.Tensor) error {
		return d.comm.AllReduce(d.stream, kernel.Addr(x), x.Len(), reducible[x.DType()].nccl, reductions[r].nccl)
	})
}

func (d *direct) broadcast(c *exec.Context, label string, xs []*tensor.Tensor, root int) arrival {
	return d.start(c, label, nil, xs, func(_, x *tensor.Tensor) error {
		return d.comm.Broadcast(d.stream, kernel.Addr(x), kernel.Region(x).Size, root)
	})
}

func (d *direct) allGather(c *exec.Context, label string, all, mine *tensor.Tensor) arrival {
	return d.start(c, label, mine, []*tensor.Tensor{all}, func(mine, all *tensor.Tensor) error {
		return d.comm.AllGather(d.stream, kernel.Addr(all), kernel.Addr(mine), kernel.Region(mine).Size)
	})
}

// start queues a collective for each of xs, from source if that is not nil. NCCL fuses
// them into one launch, so they need not be copied into one buffer.
func (d *direct) start(c *exec.Context, label string, source *tensor.Tensor, xs []*tensor.Tensor, collective func(source, x *tensor.Tensor) error) arrival {
	d.captured = d.captured || c.Capturing()
	begun := d.begun
	queue := func(what string, f func(e *program.External, main driver.Stream) error) {
		c.External(&program.External{
			Label: fmt.Sprintf("%s %s in %p", what, label, d), Reads: []*tensor.Tensor{source}, Updates: xs,
			Run: func(b kernel.Backend, e *program.External) {
				d.group.breakOn(try(b.(gpu), func(main driver.Stream) error { return f(e, main) }))
			},
		})
		c.Undo(func() {
			if d.begun != begun {
				_ = try(d.card, func(main driver.Stream) error { return d.order(d.stream, main) }) // the step has its error
				d.group.abandon(errors.New("a compiled step failed between its collectives"))
			}
		})
	}
	queue("the start of", func(e *program.External, main driver.Stream) error {
		defer d.group.alarm(label).Stop() // NCCL connects to its peers at first need
		d.begun++
		if err := d.order(main, d.stream); err != nil {
			return err
		}
		return nccl.Together(func() error {
			for _, x := range e.Updates {
				if x.Len() == 0 {
					continue
				}
				if err := collective(e.Reads[0], x); err != nil {
					return err
				}
			}
			return nil
		})
	})
	return func() {
		queue("the end of", func(_ *program.External, main driver.Stream) error { return d.order(d.stream, main) })
	}
}

// order makes one stream wait for what another has queued. Under capture this is
// also how the collectives' stream enters the graph, and leaves it.
func (d *direct) order(first, then driver.Stream) error {
	if err := d.fence.Record(first); err != nil {
		return err
	}
	return then.Wait(d.fence)
}

// close frees what can be freed without waiting for ever.
func (d *direct) close() {
	if d.group.failure != nil {
		return // the watchdog stays, as the device may be stuck in a collective
	}
	_ = try(d.card, driver.Stream.Synchronize) // the device's Close reports its failure
	d.watchdog.stop()
	if d.captured {
		return // NCCL would wait for the graphs' release, which may be yet to come
	}
	defer d.group.alarm("the end of NCCL").Stop()
	_ = try(d.card, func(driver.Stream) error {
		return errors.Join(d.comm.Destroy(), d.fence.Destroy(), d.stream.Destroy())
	})
}
