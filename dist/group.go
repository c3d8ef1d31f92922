// Package dist trains one model in many processes, on many GPUs and machines.
//
//	dev, err := spool.Open(dist.LocalDevice("auto"))
//	group, err := dist.Join(ctx, dev)
//	defer group.Close()
//	…
//	replica, err := dist.NewReplica(ctx, group, model)
//	err = autograd.Train(ctx, dev, func(t *autograd.Tape) error {
//		loss := t.CrossEntropy(model.Forward(t, t.Input(x)), t.Input(y))
//		return opt.Step(replica.Backward(t, loss, x.Dim(0)))
//	})
//
// Start the program with Open MPI's mpirun. Each process is a rank. Run by itself
// it is a group of one, which loads no library. Tensors travel by NCCL when each
// rank has a GPU of its own, and otherwise by MPI, through the host.
//
// Whatever communicates is collective: all ranks make the same calls in the same
// order. When one does not, the group breaks with [ErrBroken].
package dist

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/mpi"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// ErrBroken says that the ranks can no longer work together: one has stalled, left
// or made a different call. All later calls fail, and the process should exit,
// which ends the job.
var ErrBroken = errors.New("the group is broken")

// A Group is this process's end of a job. It is for one goroutine at a time.
type Group struct {
	settings
	rank, size int
	dev        tensor.Device
	link       *link     // nil for a process by itself
	transport  transport // nil when tensors have nowhere to go
	failure    error
	closed     bool
}

type settings struct {
	timeout time.Duration
	nccl    bool // even for a process by itself
}

// An Option changes how a Group works.
type Option func(*settings)

// WithTimeout sets how long a rank waits for the others, in place of five
// minutes. It must outlast whatever one rank does alone, such as saving a checkpoint.
func WithTimeout(d time.Duration) Option { return func(s *settings) { s.timeout = d } }

// LocalDevice turns "auto" and "cuda" into the name of this process's own GPU, for
// spool.Open. A machine's ranks take its cards in turn, and share them if there
// are too few. Any other name, or no card, leaves the name as it is.
func LocalDevice(name string) string {
	if launched, _ := mpi.Launched(); !launched || name != "auto" && name != "cuda" || driver.Load() != nil {
		return name
	}
	cards, err := driver.Count()
	if err != nil || cards == 0 {
		return name
	}
	return fmt.Sprint("cuda:", mpi.LocalRank()%cards)
}

// Join waits for the job's other processes and returns their group, whose tensors
// are on dev. Close it before the device. Under mpirun a process can join only once.
func Join(ctx context.Context, dev tensor.Device, opts ...Option) (_ *Group, err error) {
	defer kernel.Catch(&err)
	g := &Group{settings: settings{timeout: 5 * time.Minute}, size: 1, dev: dev}
	for _, opt := range kernel.Options(opts) {
		opt(&g.settings)
	}
	if g.timeout <= 0 {
		kernel.Failf("the time-out, %v, must be positive", g.timeout)
	}
	card, _ := exec.Backend(dev).(gpu)
	launched, err := mpi.Launched()
	kernel.Check(err)
	if launched {
		g.connect(ctx)
	}

	place := "a CPU"
	if card != nil {
		place = placeOf(card.Card())
	}
	places := g.gatherText(ctx, "Join", place)
	for rank, other := range places {
		if strings.HasPrefix(other, "GPU") != (card != nil) {
			kernel.Failf("rank %d is on %s, and rank %d on %s: their weights would drift apart", g.rank, place, rank, other)
		}
	}
	switch ownCards := card != nil && len(slices.Compact(slices.Sorted(slices.Values(places)))) == g.size; {
	case ownCards && (launched || g.nccl):
		kernel.Check(refuseSlices(places))
		g.transport = newDirect(ctx, g, card)
	case launched:
		g.transport = staged{g}
	}
	return g, nil
}

// sliceMark ends the place of a part of a card, which the driver names as in "A100 MIG 3g.20gb".
const sliceMark = " (MIG)"

func placeOf(card *driver.Device) string {
	place := fmt.Sprintf("GPU %x", card.UUID)
	if strings.Contains(card.Name, " MIG ") {
		place += sliceMark
	}
	return place
}

// refuseSlices spares all ranks the wait for NCCL to fail.
func refuseSlices(places []string) error {
	rank := slices.IndexFunc(places, func(place string) bool { return strings.HasSuffix(place, sliceMark) })
	if rank < 0 || len(places) == 1 {
		return nil
	}
	return store.Invalid("rank %d is on a MIG slice, and NCCL cannot join those: give each rank a whole card, or run one process", rank)
}

// Rank returns this process's place in the group, from 0.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of processes.
func (g *Group) Size() int { return g.size }

// CanCompile reports whether autograd.Compile can run steps that communicate. It
// cannot when ranks share a GPU, as a graph cannot wait for the host.
func (g *Group) CanCompile() bool {
	_, throughHost := g.transport.(staged)
	_, captures := exec.Backend(g.dev).(kernel.Capturer)
	return !throughHost || !captures
}

// String describes the group, for people: "rank 0 of 8 over NCCL".
func (g *Group) String() string {
	if g.transport == nil {
		return "one process"
	}
	return fmt.Sprintf("rank %d of %d over %v", g.rank, g.size, g.transport)
}

// Close waits for the other ranks to close too, and leaves the job. If they are
// doing something else, or the group is broken, it returns an error, and the job
// fails when the process exits. A second call does nothing.
func (g *Group) Close() (err error) {
	if g.closed {
		return nil
	}
	defer func() { g.closed = true }()
	defer kernel.Catch(&err)
	if d, ok := g.transport.(*direct); ok {
		defer d.close()
	}
	ctx := context.Background()
	g.meet(ctx, "Close", nil)
	if g.link != nil {
		g.await(ctx, g.link.leave())
	}
	return nil
}

// check fails unless the group can still communicate.
func (g *Group) check() {
	kernel.Check(g.failure)
	if g.closed {
		kernel.Fail(store.Invalid("the group is closed"))
	}
}

// breakOn breaks the group for good, and fails the operation, unless err is nil.
func (g *Group) breakOn(err error) {
	if err != nil {
		g.abandon(err)
		kernel.Fail(g.failure)
	}
}

// abandon breaks the group, unless it is broken already.
func (g *Group) abandon(cause error) {
	if g.failure == nil {
		g.failure = fmt.Errorf("rank %d of %d: %w: %w", g.rank, g.size, ErrBroken, cause)
	}
}

func (g *Group) stalled(what string) error {
	return fmt.Errorf("%s has waited %v for a rank that is stalled or dead; if it is only slow, see dist.WithTimeout", what, g.timeout)
}
