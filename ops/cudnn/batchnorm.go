package cudnn

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// This file chooses among BatchNorm's engines.

// An activation is what engines need to know of a kernel.Rectifier; it names a
// constant of kernels/batchnorm.cuh.
type activation string

const (
	noActivation activation = "NONE"
	relu         activation = "RELU"
	rectifier    activation = "RECTIFIER"
)

func activationOf(r kernel.Rectifier) activation {
	switch {
	case !r.On():
		return noActivation
	case r.Slope == 0 && math.IsInf(r.Max, 1):
		return relu
	default:
		return rectifier
	}
}

// A normProblem is the problem of a BatchNorm call, in either direction.
type normProblem struct {
	DType                  tensor.DType
	Batch                  int // a factor of Outer
	Outer, Channels, Inner int
	Act                    activation
	Curve                  string // its source
	Backward, Training     bool
	Residual               bool // is added, or its gradient wanted
	Mask, Second           bool
	Bands, Addend          bool
	// Unusual marks what cuDNN has no call for: statistics or sums alone, sums over a
	// larger batch, a curve, bands, an addend, or memory that is not aligned.
	Unusual bool
}

func newNormProblem(n *kernel.Norm, data ...*tensor.Tensor) normProblem {
	p := normProblem{
		DType: n.X.DType(), Batch: n.Outer, Outer: n.Outer, Channels: n.Channels, Inner: n.Inner,
		Act: activationOf(n.Act), Training: n.Training, Mask: n.Mask != nil, Curve: curveSource(n.Curve),
	}
	if batch := n.X.Dim(0); n.Inner == 1 && n.Outer%batch == 0 {
		p.Batch = batch
	}
	addrs := kernel.Addr(n.X) | kernel.Addr(n.Scale) | kernel.Addr(n.Bias) | kernel.Addr(n.Mean) | kernel.Addr(n.InvStd) | kernel.Addr(n.Mask)
	for _, x := range data {
		addrs |= kernel.Addr(x)
	}
	p.Bands = hasBands(n, n.X) || hasBands(n, data...)
	p.Unusual = addrs%graphAlignment != 0 || p.Curve != "" || p.Bands
	return p
}

func (p normProblem) families(b *backend, call any) []family {
	graph := family{prefix: string(EngineGraph), list: listed(candidate{string(EngineGraph), true, func() (engine, error) { return b.newGraphNorm(p) }})}
	classic := family{prefix: string(EngineClassic), list: listed(candidate{name: string(EngineClassic), build: func() (engine, error) { return b.newClassicNorm(p) }})}
	own := family{prefix: string(EngineSpool), list: listed(p.ownCandidates()...)}

	// Classic cannot fuse, and standing in with the other of cuDNN's engines would hide that.
	var list []family
	if p.fitsGraph() && b.engine != EngineSpool && b.engine != EngineClassic {
		list = append(list, graph)
	}
	if p.fitsClassic() && b.engine != EngineSpool {
		list = append(list, classic)
	}
	if b.measured && b.engine == EngineAuto {
		return append([]family{own}, list...) // it serves if there is no time for a race
	}
	list = append(list, own)
	for i := 1; i < len(list); i++ {
		list[i].spare = true
	}
	if b.engine != EngineAuto || b.deterministic || list[0].prefix == classic.prefix || !p.fitsStopgap() {
		return list
	}
	stopgap := candidate{build: func() (engine, error) { return b.newStopgapNorm(p, list, call) }}
	return append([]family{{list: listed(stopgap)}}, list...)
}

func (b *backend) BatchNorm(f *kernel.BatchNorm) string {
	if f.Filter != nil {
		return b.normalizeProduct(f)
	}
	p := newNormProblem(&f.Norm, f.Residual, f.Y)
	p.Residual = f.Residual != nil
	p.Unusual = p.Unusual || f.Y == nil || f.Training && (f.Mean == nil || f.InvStd == nil)
	return b.solve(p, f)
}

func (b *backend) BatchNormGrad(g *kernel.BatchNormGrad) string {
	if g.Filter != nil || g.DYFilter != nil {
		return b.normalizeProductGrad(g)
	}
	p := newNormProblem(&g.Norm, g.DY, g.DY2, g.Addend, g.DX, g.DResidual, g.DScale, g.DBias)
	p.Backward, p.Residual, p.Second, p.Addend = true, g.DResidual != nil, g.DY2 != nil, g.Addend != nil
	p.Unusual = p.Unusual || g.DX == nil || g.Total != nil || p.Addend
	return b.solve(p, g)
}
