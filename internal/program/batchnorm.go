package program

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// foldBatchNorms folds each BatchNorm that uses its running statistics into the convolution
// or product that it alone reads, in a program for inference. The folding is part of the
// program, so no copy of the weights outlasts it, and none can go stale.
func foldBatchNorms(p *program) {
	if !p.Inference {
		return
	}
	u := p.usages()
	before, instead := make([][]*instruction, len(p.instructions)), map[int][]*instruction{}
	for j, in := range p.instructions {
		if k, ok := callOf[kernel.BatchNorm](in); ok {
			if f, i := p.folding(u, j, k); f != nil {
				before[i], instead[j] = f.scale(), f.finish()
			}
		}
	}
	var out []*instruction
	for i, in := range p.instructions {
		if rest, folded := instead[i]; folded {
			out = append(out, rest...)
		} else {
			out = append(append(out, before[i]...), in)
		}
	}
	p.instructions = out
}

// A folding is a BatchNorm, and the call that it goes into.
type folding struct {
	builder // of the call
	k       *kernel.BatchNorm
	norm    *instruction
	// The call's fields. gain is nil unless its kernel scales the sums itself.
	result, weight, bias, gain **tensor.Tensor
	act                        *kernel.Rectifier
	channelAxis                int // of the weight
}

// folding returns that of the BatchNorm at j and the place of its call, or nil.
func (p *program) folding(u []usage, j int, k *kernel.BatchNorm) (_ *folding, at int) {
	f := &folding{builder: builder{program: p}, k: k, norm: p.instructions[j]}
	x := f.norm.field(&k.X)
	if k.Training || k.Inner != 1 || p.values[x.value].kind != temporary || !p.covers(&x.view) || len(u[x.value].reads) != 1 || len(u[x.value].writes) != 1 {
		return nil, 0
	}
	at = u[x.value].writes[0]
	for _, o := range f.norm.operands {
		other := o.slot != &k.X && o.slot != &k.Residual && o.slot != &k.Y
		if other && (o.writes() || u[o.value].writtenIn(at, j)) {
			return nil, 0
		}
		if o.value == x.value && o.slot != &k.X { // a residual wants the result as it is
			return nil, 0
		}
	}
	if y := f.norm.field(&k.Y); p.values[y.value].kind == outside || !p.covers(&y.view) || u[y.value].writes[0] != j {
		return nil, 0
	}
	if f.of = p.instructions[at]; f.of.call == nil {
		return nil, 0
	}
	switch c := f.of.call.args.(type) {
	case *kernel.Conv:
		if f.result, f.weight, f.bias, f.act = &c.Y, &c.W, &c.Bias, &c.Act; p.fusion.Finishes {
			f.gain = &c.Gain
		}
	case *kernel.MatMul:
		f.result, f.weight, f.bias, f.act, f.channelAxis = &c.Out, &c.B, &c.Bias, &c.Act, 2
	default:
		return nil, 0
	}
	// Scaling the weights must move fewer bytes than the BatchNorm did.
	w := f.of.field(f.weight)
	if !f.of.field(f.result).writes() || f.act.On() || w.dims[f.channelAxis] != k.Channels || !w.dense() || f.gain == nil && 2*w.len() > x.len() {
		return nil, 0
	}
	return f, at
}

// setVector puts a flat view of one value for each channel into a field of the call.
func (f *folding) setVector(field **tensor.Tensor, v view) {
	v.rank, v.dims[0], v.steps[0] = 1, f.k.Channels, 1
	if o := f.of.field(field); o != nil {
		o.view = v
	} else {
		f.of.operands = append(f.of.operands, operand{field, store.Read, v})
	}
}

// scale returns the maps that give the call its new weights and bias:
//
//	gain = Scale/√(RunningVar + Eps)      bias = gain·(old bias − RunningMean) + Bias
func (f *folding) scale() []*instruction {
	variance, _ := flatField(f.norm, &f.k.RunningVar)
	mean, _ := flatField(f.norm, &f.k.RunningMean)
	wide, dtype := mean.dtype, f.of.field(f.weight).dtype
	gain := f.apply(kernel.Rsqrt, f.affine(variance, 1, f.k.Eps))
	if scale, given := flatField(f.norm, &f.k.Scale); given {
		gain = f.apply(kernel.Mul, gain, scale)
	}
	bias := f.affine(mean, -1, 0)
	if old, given := flatField(f.of, f.bias); given {
		bias = f.apply(kernel.Add, bias, f.cast(old, wide))
	}
	bias = f.apply(kernel.Mul, bias, gain)
	if shift, given := flatField(f.norm, &f.k.Bias); given {
		bias = f.apply(kernel.Add, bias, shift)
	}
	f.setVector(f.bias, f.cast(bias, dtype))
	if f.gain != nil {
		f.setVector(f.gain, gain)
		return f.take()
	}

	w := f.of.field(f.weight)
	order, each := layout.OrderOf(w.shape(), w.strides()), gain.emptied()
	each.rank, each.dims, each.steps[f.channelAxis] = w.rank, w.dims, 1
	scaled := f.apply(kernel.Mul, f.cast(w.flat(order), wide), each.flat(order))
	w.value, w.offset = f.cast(scaled, dtype).value, 0
	return f.take()
}

// finish returns what is left of the BatchNorm: its residual, and an activation that follows it.
func (f *folding) finish() []*instruction {
	x, _ := flatField(f.norm, &f.k.X)
	y, _ := flatField(f.norm, &f.k.Y)
	residual, given := flatField(f.norm, &f.k.Residual)
	switch act := f.k.Act; {
	case !given:
		f.of.field(f.result).value, *f.act = y.value, act
	case act.On():
		f.into(y, loop{op: kernel.Rectify, p: act.Slope, q: act.Max}, f.apply(kernel.Add, x, residual))
	default:
		f.into(y, loop{op: kernel.Add}, x, residual)
	}
	return f.take()
}
