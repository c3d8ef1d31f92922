package cudnn

import (
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// normOperands is the start of the arguments in row_norm.cu and in group_norm.cu.
type normOperands struct{ x, addend, y, dx, scale, bias, mean, invStd, parts uintptr }

func (b *backend) RowNorm(n *kernel.RowNorm) {
	operands := normOperands{
		x: kernel.Addr(n.X), y: kernel.Addr(n.Y), scale: kernel.Addr(n.Scale), bias: kernel.Addr(n.Bias),
		mean: kernel.Addr(n.Mean), invStd: kernel.Addr(n.InvStd),
	}
	w := min(widthOf(n.X.DType()), widthOf(n.Y.DType())).aligned(n.X, n.Y, n.Scale, n.Bias)
	if n.X.Rank() == 2 {
		k := newRowNormKernel("row_norm", n.X, n.Y, w, n.Mean != nil, 32)
		enqueue(b, k, k.blocks(k.turns(n.X)), &rowNormArgs{operands, n.X.Dim(0), n.Eps, int32(n.X.Dim(1))})
		return
	}
	l := b.planGroupNorm(n.X, n.Y, w, n.Groups, operands)
	parts := l.newParts(b, 3)
	defer parts.Release()
	l.args.eps = n.Eps
	l.byLine(b, "group_moments")
	l.byGroup(b, "group_statistics")
	l.byLine(b, "group_norm")
}

func (b *backend) RowNormGrad(g *kernel.RowNormGrad) {
	operands := normOperands{
		x: kernel.Addr(g.X), addend: kernel.Addr(g.Addend), y: kernel.Addr(g.DY), dx: kernel.Addr(g.DX), scale: kernel.Addr(g.Scale),
		mean: kernel.Addr(g.Mean), invStd: kernel.Addr(g.InvStd),
	}
	w := min(widthOf(g.X.DType()), widthOf(g.DY.DType())).aligned(g.X, g.DY, g.DX, g.Addend, g.Scale)
	var parts *tensor.Tensor
	defer func() { parts.Release() }()
	if g.X.Rank() == 2 {
		k := newRowNormKernel("row_norm_grad", g.X, g.DY, w, g.Mean != nil, 8+32/g.X.DType().Size())
		resident := b.info.Multiprocessors * maxRowThreads / k.threads()
		n := ceilDiv(k.turns(g.X), ceilDiv(k.turns(g.X), resident))
		if g.DScale != nil || g.DBias != nil {
			parts = kernel.New(b.alloc, g.InvStd.DType(), layout.RowMajor, 2, n, g.X.Dim(1))
			operands.parts = kernel.Addr(parts)
		}
		enqueue(b, k, k.blocks(n), &rowNormArgs{operands, g.X.Dim(0), 0, int32(g.X.Dim(1))})
	} else {
		l := b.planGroupNorm(g.X, g.DY, w, g.Groups, operands)
		parts = l.newParts(b, 2)
		if l.byLine(b, "group_sums"); g.DX != nil {
			b.withScratch(2*g.InvStd.Len()*g.InvStd.DType().Size(), func(slopes uintptr) {
				l.args.slopes = slopes
				l.byGroup(b, "group_slopes")
				l.byLine(b, "group_norm_grad")
			})
		}
	}
	if g.DScale != nil || g.DBias != nil {
		args := normSumsArgs{kernel.Addr(parts), [2]uintptr{kernel.Addr(g.DBias), kernel.Addr(g.DScale)}, parts.Dim(1), parts.Dim(2), teams{32, 8}}
		config := blocks(args.teams.blocks(args.channels))
		config.Grid[1] = len(args.sums)
		enqueue(b, typedKernel{"norm_sums.cu", "norm_sums", parts.DType()}, config, &args)
	}
}

type normSumsArgs struct {
	parts           uintptr
	sums            [2]uintptr
	count, channels int
	teams           teams
}

type rowNormKernel struct {
	entry        string
	in, out      tensor.DType
	width        width
	lanes, items int
	centred      bool
}

// maxRowThreads is the most in a team, and what a multiprocessor holds of the backward's.
const maxRowThreads = 512

// newRowNormKernel gives each thread up to share elements, unless the row is too long for that.
func newRowNormKernel(entry string, x, y *tensor.Tensor, w width, centred bool, share int) rowNormKernel {
	w = w.dividing(x.Dim(1))
	accesses := x.Dim(1) / int(w)
	lanes := min(ceilPow2(ceilDiv(accesses, min(max(share/int(w), 3), 8))), maxRowThreads)
	lanes = max(lanes, min(ceilPow2(accesses), 4)) // whole sectors of memory
	return rowNormKernel{entry, x.DType(), y.DType(), w, lanes, ceilDiv(accesses, lanes), centred}
}

func (k rowNormKernel) program() program {
	return newProgram("row_norm.cu", k.entry, macros{
		"T": k.in, "OUT": k.out, "V": k.width, "THREADS": k.threads(), "LANES": k.lanes, "ITEMS": k.items, "CENTRED": k.centred,
	})
}

func (k rowNormKernel) threads() int { return max(k.lanes, blockThreads) }

// turns returns how many blocks have a team for each row of x.
func (k rowNormKernel) turns(x *tensor.Tensor) int { return ceilDiv(x.Dim(0), k.threads()/k.lanes) }

func (k rowNormKernel) blocks(n int) driver.Config {
	return driver.Config{Grid: driver.Dim{n}, Block: driver.Dim{k.threads()}}
}

type rowNormArgs struct {
	normOperands
	rows     int
	eps      float64
	channels int32
}

type groupNormKernel struct {
	entry   string
	in, out tensor.DType
	width   width
	planar  bool
}

func (k groupNormKernel) program() program {
	return newProgram("group_norm.cu", k.entry, macros{"T": k.in, "OUT": k.out, "V": k.width, "PLANAR": k.planar})
}

type groupNormArgs struct {
	normOperands
	slopes                                    uintptr
	samples, channels, places, groups, splits int
	lines, size                               divisor
	eps                                       float64
	teams                                     teams
}

// A groupNormLaunch is what the three launches of one call share.
type groupNormLaunch struct {
	kernel groupNormKernel
	args   groupNormArgs
}

func (b *backend) planGroupNorm(x, y *tensor.Tensor, w width, groups int, operands normOperands) *groupNormLaunch {
	// A thread's accesses: enough to pay for its team's sums, and few enough to be accurate.
	const fewest, most = 16, 256
	samples, channels, places, planar := x.Dim(0), x.Dim(1), x.Dim(2), kernel.Planar(x)
	lines, accesses := channels, places
	if planar {
		w = w.dividing(places)
		accesses /= int(w)
	} else {
		w = w.dividing(channels)
		lines /= int(w)
	}
	t := newTeams(min(lines, 16), accesses, fewest, planar)
	splits := min(ceilDiv(16*b.info.Multiprocessors, t.blocks(samples*lines)), ceilDiv(accesses, fewest*int(t.size)))
	splits = min(max(splits, ceilDiv(accesses, most*int(t.size))), 1<<16-1)
	return &groupNormLaunch{groupNormKernel{"", x.DType(), y.DType(), w, planar}, groupNormArgs{
		normOperands: operands, samples: samples, channels: channels, places: places, groups: groups, splits: splits,
		lines: newDivisor(lines), size: newDivisor(channels / groups), teams: t,
	}}
}

// newParts returns room for n kinds of partial sums, which the caller releases.
func (l *groupNormLaunch) newParts(b *backend, n int) *tensor.Tensor {
	parts := kernel.New(b.alloc, kernel.Wide(l.kernel.in), layout.RowMajor, n, l.args.samples*l.args.splits, l.args.channels)
	l.args.parts = kernel.Addr(parts)
	return parts
}

func (l *groupNormLaunch) byLine(b *backend, entry string) {
	k, config := l.kernel, blocks(l.args.teams.blocks(l.args.samples*l.args.lines.value))
	k.entry, config.Grid[1] = entry, l.args.splits
	enqueue(b, k, config, &l.args)
}

func (l *groupNormLaunch) byGroup(b *backend, entry string) {
	k, args := l.kernel, l.args
	k.entry, args.teams = entry, newTeams(args.samples*args.groups, args.splits*args.size.value, 2, true)
	enqueue(b, k, blocks(args.teams.blocks(args.samples*args.groups)), &args)
}
