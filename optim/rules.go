package optim

import (
	"math"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

// NewSGD returns stochastic gradient descent. With momentum μ:
//
//	v = μ·v + g        p −= rate·v
//
// As with every constructor here, a bad setting is an error at the first Step.
func NewSGD(params []*autograd.Param, rate float64, opts ...SGDOption) *Optimizer {
	s := defaults(kernel.Rule{Method: kernel.SGD})
	for _, opt := range kernel.Options(opts) {
		opt.applySGD(&s)
	}
	return newOptimizer(params, rate, s)
}

// NewAdam returns Adam, with β₁ 0.9, β₂ 0.999 and ε 1e-8. Weight decay, if any,
// is added to the gradient.
//
//	m = β₁·m + (1−β₁)·g        v = β₂·v + (1−β₂)·g²
//	p −= rate·m̂/(√v̂ + ε)      where the hats undo the bias of starting from 0
func NewAdam(params []*autograd.Param, rate float64, opts ...AdamOption) *Optimizer {
	s := defaults(kernel.Rule{Method: kernel.Adam, Beta1: 0.9, Beta2: 0.999, Eps: 1e-8})
	for _, opt := range kernel.Options(opts) {
		opt.applyAdam(&s)
	}
	return newOptimizer(params, rate, s)
}

// NewAdamW returns Adam with decoupled weight decay, 0.01 by default: each step
// first multiplies p by 1 − rate·decay.
func NewAdamW(params []*autograd.Param, rate float64, opts ...AdamOption) *Optimizer {
	decoupled := option(func(s *settings) { s.rule.Decoupled, s.base.decay = true, 0.01 })
	return NewAdam(params, rate, append([]AdamOption{decoupled}, opts...)...)
}

// NewRMSprop returns RMSprop, with α 0.99 and ε 1e-8:
//
//	v = α·v + (1−α)·g²        p −= rate·g/(√v + ε)
func NewRMSprop(params []*autograd.Param, rate float64, opts ...RMSpropOption) *Optimizer {
	s := defaults(kernel.Rule{Method: kernel.RMSprop, Beta2: 0.99, Eps: 1e-8})
	for _, opt := range kernel.Options(opts) {
		opt.applyRMSprop(&s)
	}
	return newOptimizer(params, rate, s)
}

// NewAdagrad returns Adagrad, with ε 1e-10:
//
//	s += g²        p −= rate·g/(√s + ε)
func NewAdagrad(params []*autograd.Param, rate float64, opts ...AdagradOption) *Optimizer {
	s := defaults(kernel.Rule{Method: kernel.Adagrad, Eps: 1e-10})
	for _, opt := range kernel.Options(opts) {
		opt.applyAdagrad(&s)
	}
	return newOptimizer(params, rate, s)
}

// stateNames returns PyTorch's name for each slot of state that the rule uses.
func (s *settings) stateNames() [3]string {
	when := func(used bool, name string) string {
		if used {
			return name
		}
		return ""
	}
	r := &s.rule
	switch r.Method {
	case kernel.SGD:
		return [3]string{when(r.Momentum != 0, "momentum_buffer")}
	case kernel.Adam:
		return [3]string{"exp_avg", "exp_avg_sq", when(r.AMSGrad, "max_exp_avg_sq")}
	case kernel.RMSprop:
		return [3]string{"square_avg", when(r.Momentum != 0, "momentum_buffer"), when(r.Centered, "grad_avg")}
	}
	return [3]string{"sum"}
}

// check returns the first setting that is out of range.
func (o *Optimizer) check() error {
	type setting struct {
		name         string
		value, below float64
	}
	r, inf := &o.rule, math.Inf(1)
	all := []setting{
		{"momentum", r.Momentum, inf}, {"dampening", r.Dampening, inf}, {"eps", r.Eps, inf},
		{"beta1", r.Beta1, 1}, {"beta2 or alpha", r.Beta2, 1},
		{"rate decay", r.RateDecay, inf}, {"the initial sum", o.initialState, inf},
	}
	if o.muon != nil {
		all = append(all, setting{"the number of Newton–Schulz iterations", float64(o.muon.iterations), 100})
	}
	for _, m := range o.members {
		all = append(all, setting{"weight decay", m.decay, inf}, setting{"the rate factor", m.rateFactor, inf})
	}
	for _, s := range all {
		if !(0 <= s.value && s.value < s.below) {
			return store.Invalid("%s is %g, want at least 0 and less than %g", s.name, s.value, s.below)
		}
	}
	if r.Nesterov && (r.Momentum == 0 || r.Dampening != 0) {
		return store.Invalid("Nesterov's method needs momentum, and no dampening")
	}
	return nil
}
