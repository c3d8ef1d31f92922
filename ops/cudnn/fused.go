package cudnn

import (
	"cmp"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

var (
	// A row of that length fills the registers of a block. A larger convolution than that fills the
	// card by itself, and would only push its neighbours' tensors out of the cache.
	fusion = kernel.Fusion{Folds: kernel.ManyFolds, LongestRow: 8192, Repeats: true, Batches: true, Forks: 16 << 20}
	// Folds would add in another order than Reduce does.
	exactFusion = kernel.Fusion{Exact: true, Repeats: true, Batches: true}
)

func (b *backend) Fusion() kernel.Fusion {
	if b.deterministic {
		return exactFusion
	}
	all := fusion
	if b.engine == EngineAuto || b.engine == EngineSpool {
		all.Curves, all.Bands = true, true
		if b.info.Arch >= 80 {
			all.Remakes = leastRemade
		}
	}
	return all
}

// A fusedLaunch divides a fused kernel's places among threads, as kernels/fused.cuh
// describes.
type fusedLaunch struct {
	*kernel.Fused
	batch, rows, columns int
	firstColumnAxis      int
	width                width
	items, members       int
	tiles, parts         int
	long                 bool // an offset may need more than 31 bits
	streams              bool // it moves several times what L2 holds, and has no fold, which has no registers to spare for hints
}

func (l *fusedLaunch) places() int   { return l.batch * l.rows * l.columns }
func (l *fusedLaunch) accesses() int { return l.columns / int(l.width) }
func (l *fusedLaunch) teams() int    { return blockThreads / l.members }

func (l *fusedLaunch) reach(t *kernel.Term) kernel.Reach {
	return fusion.ReachOf(l.places(), t.Length, t.Spacing)
}

// finishedLater reports whether t is a Fold of which the kernel leaves parts.
func (l *fusedLaunch) finishedLater(t *kernel.Term) bool {
	return t.Kind == kernel.Fold && l.reach(t) != kernel.AlongRow
}

func (l *fusedLaunch) folds() bool {
	return slices.ContainsFunc(l.Terms, func(t kernel.Term) bool { return t.Kind == kernel.Fold })
}

func (l *fusedLaunch) leavesParts() bool {
	return slices.ContainsFunc(l.Terms, func(t kernel.Term) bool { return l.finishedLater(&t) })
}

func newFusedLaunch(k *kernel.Fused, info *driver.Device) *fusedLaunch {
	n := layout.Len(k.Shape)
	var frame kernel.Frame
	loads, moved := 0, 0
	for _, t := range k.Terms {
		if passesOnce(&t) {
			moved += n * t.DType.Size()
		}
		switch t.Kind {
		case kernel.Fold:
			frame, _ = frame.With(fusion.ReachOf(n, t.Length, t.Spacing), t.Length, t.Spacing)
		case kernel.Load:
			loads++
		}
	}
	sheet := cmp.Or(frame.Sheet, n)
	l := &fusedLaunch{Fused: k, batch: n / sheet, columns: cmp.Or(frame.Columns, sheet), items: 1}
	l.streams = !l.folds() && moved >= 4*info.L2Size
	l.rows = sheet / l.columns
	for layout.Len(k.Shape[l.firstColumnAxis:]) > l.columns {
		l.firstColumnAxis++
	}
	l.chooseWidth()

	// Each thread should have about 32 bytes on their way.
	accesses := l.accesses()
	if frame.Resident {
		l.members, l.items = residentTeam(accesses)
	} else {
		widest := max(32, blockThreads/ceilPow2(l.rows))
		l.members = ceilDiv(accesses, ceilDiv(accesses, widest))
		if l.rows == 1 && accesses >= 8*info.Multiprocessors*blockThreads {
			l.items = max(1, min(4, ceilDiv(16, max(loads, 1)*int(l.width))))
		}
	}
	l.tiles, l.parts = ceilDiv(accesses, l.members*l.items), ceilDiv(l.rows, l.teams())
	return l
}

// passesOnce reports whether t loads or stores a tensor that has an element for each place.
func passesOnce(t *kernel.Term) bool {
	return (t.Kind == kernel.Load || t.Kind == kernel.Store) && !slices.Contains(kernel.Strides(t.X), 0)
}

// residentTeam returns the team that holds a whole row with the fewest threads idle,
// and of equals the one with nearest to two accesses for each.
func residentTeam(accesses int) (members, items int) {
	if accesses > 4*blockThreads {
		return blockThreads, ceilPow2(ceilDiv(accesses, blockThreads))
	}
	room := math.MaxInt
	for _, each := range [...]int{2, 1, 3, 4} {
		if size := ceilPow2(ceilDiv(accesses, each)); size <= blockThreads && size*each < room {
			members, items, room = size, each, size*each
		}
	}
	return members, items
}

// chooseWidth takes the widest access that every tensor allows, and that suits the
// largest type among those which stream through memory.
func (l *fusedLaunch) chooseWidth() {
	inner := len(l.Shape) - 1
	l.width, l.long = width(8).dividing(l.Shape[inner]), l.places() > math.MaxInt32
	for _, t := range l.Terms {
		if t.X == nil {
			continue
		}
		h := kernel.Handle(t.X)
		strides := h.Strides()
		l.long = l.long || layout.Span(l.Shape, strides) > math.MaxInt32
		switch {
		case strides[inner] == 0:
			continue
		case strides[inner] > 1:
			l.width = 1
		case t.Kind == kernel.Draw:
			l.width = l.width.dividing(h.Offset)
		case slices.Contains(strides, 0):
			l.width = l.width.aligned(t.X)
		default:
			l.width = min(l.width.aligned(t.X), widthOf(t.X.DType()))
		}
		for _, stride := range strides[:inner] {
			l.width = l.width.dividing(stride)
		}
	}
}

// shareRows gives each block many rows, if it leaves parts of columns: as few
// blocks as fill the card, unless a thread would then add up too many terms.
func (l *fusedLaunch) shareRows(resident int) {
	share, mostTerms := resident/(l.batch*l.tiles), 512
	if share < 8 { // too coarse to fill it evenly at once, so shorter blocks take turns
		mostTerms = max(16, 128/l.teams())
	}
	l.parts = min(l.parts, max(share, ceilDiv(l.parts, mostTerms)))
}

func (l *fusedLaunch) frame() fusedFrame {
	f := fusedFrame{
		rows: l.rows, accesses: l.accesses(), teams: l.teams(), stride: l.parts * l.teams(),
		members: newDivisor(l.members), tiles: newDivisor(l.tiles), parts: newDivisor(l.parts),
	}
	if f.turns = ceilDiv(l.rows, f.stride); l.Forwards {
		f.forwards = 1
	}
	return f
}

func (b *backend) Fused(k *kernel.Fused) {
	l := newFusedLaunch(k, b.info)
	w := writeFused(l)
	f := b.function(w.program)
	if l.leavesParts() {
		var each int
		kernel.Check(b.with(func() (err error) {
			each, err = f.Occupancy(blockThreads, 0)
			return err
		}))
		l.shareRows(each * b.info.Multiprocessors)
	}
	var later []*kernel.Reduce
	for _, t := range k.Terms {
		if t.Kind == kernel.Store && l.finishedLater(&k.Terms[t.Args[0]]) {
			r := b.finishing(l, &k.Terms[t.Args[0]], t.X)
			defer r.X.Release()
			w.arguments.words[w.parts[t.Args[0]]] = uint64(kernel.Addr(r.X))
			later = append(later, r)
		}
	}
	w.arguments.frame = l.frame()
	config := blocks(l.batch * l.parts * l.tiles)
	config.Overlap = true
	launch(b, f, config, &w.arguments)
	b.reduceAll(later)
}

// finishing returns the Reduce that joins the blocks' parts of a Fold into out. The
// caller releases its X.
func (b *backend) finishing(l *fusedLaunch, fold *kernel.Term, out *tensor.Tensor) *kernel.Reduce {
	parts := l.parts * l.tiles
	switch l.reach(fold) {
	case kernel.DownColumns:
		parts = l.parts
	case kernel.OverAll:
		parts *= l.batch
	}
	// The folded axes are neighbours. The first stands for the parts, and the rest go.
	shape, result := slices.Clone(l.Shape), kernel.Handle(out).View()
	for axis, stride := range result.Strides() {
		if stride == 0 {
			shape[axis], result.Dims[axis], parts = parts, 1, 1
		}
	}
	x := kernel.New(b.alloc, kernel.Wide(fold.DType), layout.RowMajor, shape...)
	return &kernel.Reduce{Op: fold.Fold, Out: kernel.Tensor(result), X: x, Scale: fold.P}
}
