package cudnn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// ownNorm is Spool's own BatchNorm, which kernels/batchnorm_walk.cuh describes.
type ownNorm struct {
	rowBytes int // 0 for normRowBytes' guess
}

func (ownNorm) destroy() {}

func (e ownNorm) run(b *backend, call any) string {
	switch call := call.(type) {
	case *kernel.BatchNorm:
		e.forward(b, call)
	case *kernel.BatchNormGrad:
		e.backward(b, call)
	}
	return string(EngineSpool)
}

// ownCandidates lists the guess, and then the other widths that would make a difference.
func (p normProblem) ownCandidates() []candidate {
	list := []candidate{ready(string(EngineSpool), ownNorm{})}
	row := ceilPow2(p.Channels * p.DType.Size())
	guess := min(normRowBytes(p.Outer*p.Channels*p.DType.Size()), row)
	for rowBytes := 64; rowBytes <= min(row, 512) && p.Inner == 1; rowBytes *= 2 {
		if rowBytes != guess {
			list = append(list, ready(fmt.Sprint(EngineSpool, rowBytes), ownNorm{rowBytes}))
		}
	}
	return list
}

// How the kernel divides its work. Each multiprocessor runs one block.
const (
	normThreads  = 512
	normInFlight = 8         // a thread's accesses, over all tensors
	normMinSteps = 2         // for each thread, below which more blocks do not pay
	normShared   = 196 << 10 // the rest is L1, which holds the loads in flight
)

// normRowBytes is how much of each row a block takes. Narrow blocks have fewer sums to
// exchange; wide ones suit the memory better, which counts for more in a large tensor.
func normRowBytes(tensorBytes int) int {
	if tensorBytes > 64<<20 {
		return 512
	}
	return 128
}

// A normFormula is what kernels/batchnorm.cuh computes.
type normFormula struct {
	dtype                  tensor.DType
	act                    activation
	curve                  string // its source
	residual, mask, second bool
}

func newNormFormula(n *kernel.Norm, second *tensor.Tensor) normFormula {
	return normFormula{n.X.DType(), activationOf(n.Act), curveSource(n.Curve), n.Residual != nil, n.Mask != nil, second != nil}
}

// program adds the formula to a kernel's own macros.
func (f normFormula) program(file, entry string, m macros) program {
	maps.Copy(m, macros{"T": f.dtype, "ACT": f.act, "CURVE": f.curve != "", "RESIDUAL": f.residual, "MASK": f.mask, "SECOND": f.second})
	if f.curve != "" && f.dtype.Size() == 2 {
		m["ROUGH"] = 1
	}
	p := newProgram(file, entry, m)
	if f.curve != "" {
		p.text = kernelText(file) + "INLINE W curve(W t0, [[maybe_unused]] W t1) {\n" + f.curve + "}\n"
	}
	return p
}

type normKernel struct {
	normFormula
	entry                        string
	width                        width
	lanes, unroll                int
	planar, relay, bands, addend bool
	stashBytes                   int
}

func (k normKernel) program() program {
	p := k.normFormula.program(k.entry+".cu", k.entry, macros{
		"V": k.width, "THREADS": normThreads, "LANES": k.lanes, "UNROLL": k.unroll,
		"PLANAR": k.planar, "RELAY": k.relay, "BANDS": k.bands, "ADDEND": k.addend,
	})
	p.shared = k.stashBytes
	return p
}

type normArgs struct {
	x, residual, scale, bias, mean, invStd, mask, parts uintptr

	channels, rows    int
	share, slope, top float64
	training          bool
}

func newNormArgs(n *kernel.Norm) normArgs {
	return normArgs{
		x: kernel.Addr(n.X), residual: kernel.Addr(n.Residual), scale: kernel.Addr(n.Scale), bias: kernel.Addr(n.Bias),
		mean: kernel.Addr(n.Mean), invStd: kernel.Addr(n.InvStd), mask: kernel.Addr(n.Mask), channels: n.Channels, rows: n.Outer,
		share: 1 / float64(n.Outer*n.Inner), slope: n.Act.Slope, top: n.Act.Max, training: n.Training,
	}
}

type walkedNormArgs struct {
	normArgs
	barriers             uintptr
	inner, sweep         divisor
	leap, pitch, stashed int
}

// pitchOf returns the distance between the rows of one of a call's tensors.
func pitchOf(n *kernel.Norm, x *tensor.Tensor) int {
	if x == nil || n.Inner > 1 || n.Outer == 1 || x.Rank() != 2 || x.Len() != n.Outer*n.Channels {
		return n.Channels
	}
	return kernel.Strides(x)[0]
}

func hasBands(n *kernel.Norm, xs ...*tensor.Tensor) bool {
	return slices.ContainsFunc(xs, func(x *tensor.Tensor) bool { return pitchOf(n, x) != n.Channels })
}

// newNormKernel returns one whose accesses suit the call's tensors.
func newNormKernel(entry string, f normFormula, n *kernel.Norm, xs ...*tensor.Tensor) normKernel {
	k := normKernel{normFormula: f, entry: entry, width: widthOf(f.dtype).aligned(xs...), bands: hasBands(n, xs...)}
	if k.planar = n.Inner > 1; k.planar {
		k.width = k.width.dividing(n.Inner)
		return k
	}
	for _, x := range xs {
		k.width = k.width.dividing(pitchOf(n, x))
	}
	k.width = k.width.dividing(n.Channels) // bands may all be further apart
	return k
}

// A normLaunch is one call's kernel, grid and scratch memory.
type normLaunch struct {
	kernel normKernel
	config driver.Config
	args   walkedNormArgs
	parts  *store.Buffer
}

// normPasses says what a call's two passes do.
type normPasses struct {
	sums, writes bool
	reads        int // the tensors that the busier pass reads
	stashes      int // the tensors that the first can keep for the second
}

func (e ownNorm) plan(b *backend, k normKernel, n *kernel.Norm, passes normPasses) normLaunch {
	size, wide := n.X.DType().Size(), kernel.Wide(n.X.DType()).Size()
	k.unroll = ceilDiv(normInFlight, passes.reads)

	rows, inner, group := n.Outer, 1, 1 // group is a block's channels
	if k.planar {
		k.lanes, inner = 1, n.Inner/int(k.width)
		rows *= inner
	} else {
		k.lanes = min(ceilPow2(n.Channels/int(k.width)), cmp.Or(e.rowBytes, normRowBytes(n.X.Len()*size))/size/int(k.width), 32)
		group = k.lanes * int(k.width)
	}
	groups, step := ceilDiv(n.Channels, group), normThreads/k.lanes
	splits := max(min(b.info.Multiprocessors/groups, rows/(step*normMinSteps)), 1)
	if !b.info.Cooperative { // blocks that share channels wait for one another
		splits = 1
	}
	tables := (2*normThreads/32+3)*group*wide + 2<<10 // with what the driver reserves
	k.stashBytes = max(min(normShared, b.info.MaxShared)-tables, 0)

	l := normLaunch{kernel: k, config: driver.Config{Grid: driver.Dim{groups, splits}, Block: driver.Dim{normThreads}}}
	l.args = walkedNormArgs{
		normArgs: newNormArgs(n), barriers: b.barriers(), inner: newDivisor(inner),
		sweep: newDivisor(splits * step), leap: splits * step * n.Channels, pitch: pitchOf(n, n.X),
	}
	l.args.rows = rows
	if passes.sums && passes.writes {
		stepBytes := passes.stashes * normThreads * int(k.width) * size
		stashed := min(k.stashBytes/stepBytes, ceilDiv(rows, splits*step))
		l.args.stashed, l.config.Shared = stashed, stashed*stepBytes
	}
	if passes.sums && splits > 1 {
		l.parts = b.scratch(groups * splits * 2 * group * wide)
		l.args.parts, l.config.Cooperative = l.parts.Addr, true
	}
	return l
}

func (l *normLaunch) release() {
	if l.parts != nil {
		l.parts.Release()
	}
}

type runningArgs struct {
	mean, variance, count, ticket uintptr
	momentum, unbias              float64
	cumulative                    bool
}

func (b *backend) running(f *kernel.BatchNorm) runningArgs {
	n := float64(f.Outer * f.Inner)
	return runningArgs{
		kernel.Addr(f.RunningMean), kernel.Addr(f.RunningVar), kernel.Addr(f.Count), b.tickets,
		f.Momentum, n / (n - 1), f.Cumulative,
	}
}

type normForwardArgs struct {
	norm     walkedNormArgs
	y        uintptr
	yPitch   int
	variance uintptr
	eps      float64
	running  runningArgs
}

func (e ownNorm) forward(b *backend, f *kernel.BatchNorm) {
	k := newNormKernel("batchnorm_forward", newNormFormula(&f.Norm, nil), &f.Norm, f.X, f.Residual, f.Y)
	l := e.plan(b, k, &f.Norm, normPasses{sums: f.Training, writes: f.Y != nil, reads: given(f.X, f.Residual), stashes: 1})
	defer l.release()
	if f.Mask != nil && l.kernel.width < 8 {
		b.Map(&kernel.Map{Op: kernel.Fill, Out: f.Mask}) // threads share its bytes
	}
	enqueue(b, l.kernel, l.config, &normForwardArgs{l.args, kernel.Addr(f.Y), pitchOf(&f.Norm, f.Y), kernel.Addr(f.Variance), f.Eps, b.running(f)})
}

type normBackwardArgs struct {
	norm                                walkedNormArgs
	dy, dy2, addend                     uintptr
	dyPitch, addendPitch                int
	dx, dResidual, dScale, dBias, total uintptr
}

// backwardNorm returns g's Norm, with a residual only if the activation must be computed again.
func backwardNorm(g *kernel.BatchNormGrad) kernel.Norm {
	n := g.Norm
	if n.Mask != nil || !n.Act.On() {
		n.Residual = nil
	}
	return n
}

func (e ownNorm) backward(b *backend, g *kernel.BatchNormGrad) {
	n, sums := backwardNorm(g), g.Total == nil
	k := newNormKernel("batchnorm_backward", newNormFormula(&n, g.DY2), &n, n.X, n.Residual, g.DY, g.DY2, g.Addend, g.DX, g.DResidual)
	k.relay, k.addend = sums && g.DResidual != nil, g.Addend != nil
	l := e.plan(b, k, &n, normPasses{sums: sums, writes: g.DX != nil, reads: given(n.X, n.Residual, g.DY, g.DY2, g.Addend), stashes: 2})
	defer l.release()
	enqueue(b, l.kernel, l.config, &normBackwardArgs{
		l.args, kernel.Addr(g.DY), kernel.Addr(g.DY2), kernel.Addr(g.Addend), pitchOf(&n, g.DY), pitchOf(&n, g.Addend),
		kernel.Addr(g.DX), kernel.Addr(g.DResidual), kernel.Addr(g.DScale), kernel.Addr(g.DBias), kernel.Addr(g.Total),
	})
}

// given counts the tensors that are not nil.
func given(xs ...*tensor.Tensor) (n int) {
	for _, x := range xs {
		if x != nil {
			n++
		}
	}
	return n
}
