package cudnn

import (
	"fmt"
	"math"
	"slices"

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

// A normProblem is all of a call that the choice of its engine depends on.
type normProblem struct {
	DType                  tensor.DType
	Batch                  int // a factor of Outer
	Outer, Channels, Inner int
	Act                    activation
	Backward, Training     bool
	Residual               bool // is added, or its gradient wanted
	Mask                   bool
	// Unusual marks what cuDNN has no call for: statistics or sums alone, a second
	// gradient, sums over a larger batch, or memory that is not aligned.
	Unusual bool
}

func newNormProblem(n *kernel.Norm, data ...*tensor.Tensor) normProblem {
	p := normProblem{
		DType: n.X.DType(), Batch: n.Outer, Outer: n.Outer, Channels: n.Channels, Inner: n.Inner,
		Act: activationOf(n.Act), Training: n.Training,
	}
	if batch := n.X.Dim(0); n.Inner == 1 && n.Outer%batch == 0 {
		p.Batch = batch
	}
	addrs := kernel.Addr(n.X) | kernel.Addr(n.Scale) | kernel.Addr(n.Bias) | kernel.Addr(n.Mean) | kernel.Addr(n.InvStd)
	for _, x := range data {
		addrs |= kernel.Addr(x)
	}
	p.Unusual = addrs%graphAlignment != 0
	return p
}

// A normEngine runs the calls of one normProblem, under the lock.
type normEngine interface {
	resource
	forward(b *backend, f *kernel.BatchNorm)
	backward(b *backend, g *kernel.BatchNormGrad)
}

// A normPlan is the engine chosen for a problem.
type normPlan struct {
	normEngine
	name Engine
}

// engines lists those that may accept p, in order of preference.
func (b *backend) engines(p normProblem) []Engine {
	list := slices.DeleteFunc([]Engine{EngineGraph, EngineClassic}, func(e Engine) bool {
		fits := e == EngineGraph && p.fitsGraph() || e == EngineClassic && p.fitsClassic()
		return !fits || b.engine == EngineSpool
	})
	if b.engine == EngineClassic {
		// It cannot fuse, and standing in with the other of cuDNN's engines would hide that.
		list = slices.DeleteFunc(list, func(e Engine) bool { return e != EngineClassic })
	}
	if b.tuning > 0 && b.engine == EngineAuto && len(list) > 1 {
		return slices.Insert(list, 1, EngineSpool) // before the budget is spent
	}
	return append(list, EngineSpool)
}

// normPlanFor returns p's plan. If there is none yet, trial must run the call on an
// engine, changing nothing but its results.
func (b *backend) normPlanFor(p normProblem, trial func(normEngine)) normPlan {
	return planFor(b, p, func() normPlan {
		names := b.engines(p)
		made := make([]normEngine, len(names))
		defer func() {
			for _, e := range made {
				if e != nil {
					e.destroy()
				}
			}
		}()
		candidates := make([]candidate, len(names))
		for i, name := range names {
			candidates[i] = candidate{name: string(name), run: func() { trial(made[i]) }, prepare: func() bool {
				if made[i] == nil {
					made[i] = b.newNormEngine(name, p, trial)
				}
				return made[i] != nil
			}}
		}
		var i int
		if b.engine == EngineAuto {
			i = b.choose(fmt.Sprintf("BatchNorm %+v", p), candidates)
		} else {
			i = slices.IndexFunc(candidates, candidate.ready)
		}
		plan := normPlan{made[i], names[i]}
		made[i] = nil
		return plan
	})
}

// newNormEngine returns nil if the engine refuses p.
func (b *backend) newNormEngine(name Engine, p normProblem, trial func(normEngine)) normEngine {
	switch name {
	case EngineGraph:
		return b.newGraphNorm(p)
	case EngineClassic:
		return b.newClassicNorm(p, trial)
	default:
		return ownNorm{}
	}
}

func (b *backend) BatchNorm(f *kernel.BatchNorm) string {
	p := newNormProblem(&f.Norm, f.Residual, f.Y, f.Mask)
	p.Residual, p.Mask = f.Residual != nil, f.Mask != nil
	p.Unusual = p.Unusual || f.Y == nil || f.Training && (f.Mean == nil || f.InvStd == nil)

	b.lock()
	defer b.unlock()
	plan := b.normPlanFor(p, func(e normEngine) {
		dry := *f
		if dry.Training {
			dry.RunningMean, dry.RunningVar, dry.Count = nil, nil, nil
		}
		e.forward(b, &dry)
	})
	plan.forward(b, f)
	return string(plan.name)
}

func (b *backend) BatchNormGrad(g *kernel.BatchNormGrad) string {
	p := newNormProblem(&g.Norm, g.DY, g.DX, g.DResidual, g.DScale, g.DBias, g.Mask)
	p.Backward, p.Residual, p.Mask = true, g.DResidual != nil, g.Mask != nil
	p.Unusual = p.Unusual || g.DX == nil || g.DY2 != nil || g.Total != nil

	b.lock()
	defer b.unlock()
	plan := b.normPlanFor(p, func(e normEngine) { e.backward(b, g) })
	plan.backward(b, g)
	return string(plan.name)
}
