package optim

import (
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
)

type settings struct {
	rule          kernel.Rule
	custom        *Rule // takes the place of rule, except in groups that are plain
	muon          *muon
	initialState  float64
	schedule      Schedule
	base          group
	groups        []groupSpec
	noVectorDecay bool
	allowUnused   bool
}

// group is the settings that can differ between parameters.
type group struct {
	decay, rateFactor float64
	plain             bool
}

type groupSpec struct {
	params []*autograd.Param
	opts   []GroupOption
}

func defaults(rule kernel.Rule) settings { return settings{rule: rule, base: group{rateFactor: 1}} }

type (
	// An SGDOption is a setting of [NewSGD].
	SGDOption interface{ applySGD(*settings) }
	// An AdamOption is a setting of [NewAdam] and [NewAdamW], and of the AdamW within [NewMuon].
	AdamOption interface {
		applyAdam(*settings)
		MuonOption
	}
	// A MuonOption is a setting of [NewMuon].
	MuonOption interface{ applyMuon(*settings) }
	// An RMSpropOption is a setting of [NewRMSprop].
	RMSpropOption interface{ applyRMSprop(*settings) }
	// An AdagradOption is a setting of [NewAdagrad].
	AdagradOption interface{ applyAdagrad(*settings) }
	// A GroupOption is a setting of [WithGroup].
	GroupOption interface{ applyGroup(*group) }

	// An Option fits every [Optimizer].
	Option interface {
		SGDOption
		EpsOption
	}
	// A DecayOption fits every optimizer, and a group.
	DecayOption interface {
		Option
		GroupOption
	}
	// A MomentumOption fits SGD, RMSprop and Muon.
	MomentumOption interface {
		MuonOption
		SGDOption
		RMSpropOption
	}
	// An EpsOption fits every optimizer but SGD.
	EpsOption interface {
		AdamOption
		RMSpropOption
		AdagradOption
	}
)

// option implements all of the above; each function's result type says which
// of them the compiler will accept.
type option func(*settings)

func (f option) applySGD(s *settings)     { f(s) }
func (f option) applyAdam(s *settings)    { f(s) }
func (f option) applyMuon(s *settings)    { f(s) }
func (f option) applyRMSprop(s *settings) { f(s) }
func (f option) applyAdagrad(s *settings) { f(s) }

func (f option) applyGroup(g *group) {
	s := settings{base: *g}
	f(&s)
	*g = s.base
}

// WithSchedule multiplies the learning rate by the schedule's factor for each step.
func WithSchedule(schedule Schedule) Option {
	return option(func(s *settings) { s.schedule = schedule })
}

// WithWeightDecay sets the strength of weight decay.
func WithWeightDecay(decay float64) DecayOption {
	return option(func(s *settings) { s.base.decay = decay })
}

// WithoutDecayOnVectors spares biases and the scales and shifts of normalising
// layers, that is every parameter of rank 0 or 1, from weight decay.
func WithoutDecayOnVectors() Option { return option(func(s *settings) { s.noVectorDecay = true }) }

// WithGroup gives some of the optimizer's parameters settings of their own:
//
//	optim.WithGroup(nn.Params(model.Backbone), optim.WithRateFactor(0.1))
func WithGroup(params []*autograd.Param, opts ...GroupOption) Option {
	return option(func(s *settings) { s.groups = append(s.groups, groupSpec{slices.Clone(params), kernel.Options(opts)}) })
}

// WithRateFactor multiplies a group's learning rate.
func WithRateFactor(factor float64) GroupOption {
	return option(func(s *settings) { s.base.rateFactor = factor })
}

// WithUnusedParams lets a step pass over parameters that have no gradient.
func WithUnusedParams() Option { return option(func(s *settings) { s.allowUnused = true }) }

// WithMaximize climbs the gradient.
func WithMaximize() Option { return option(func(s *settings) { s.rule.Maximize = true }) }

// WithMomentum sets the share of the last update that carries over.
func WithMomentum(momentum float64) MomentumOption {
	return option(func(s *settings) { s.rule.Momentum = momentum })
}

// WithNesterov looks ahead along the momentum.
func WithNesterov() SGDOption { return option(func(s *settings) { s.rule.Nesterov = true }) }

// WithDampening lets only 1 − dampening of each gradient into the momentum.
func WithDampening(dampening float64) SGDOption {
	return option(func(s *settings) { s.rule.Dampening = dampening })
}

// WithEps sets what is added to the denominator.
func WithEps(eps float64) EpsOption { return option(func(s *settings) { s.rule.Eps = eps }) }

// WithBetas sets how slowly Adam's two averages move.
func WithBetas(beta1, beta2 float64) AdamOption {
	return option(func(s *settings) { s.rule.Beta1, s.rule.Beta2 = beta1, beta2 })
}

// WithAMSGrad divides by the largest second moment so far.
func WithAMSGrad() AdamOption { return option(func(s *settings) { s.rule.AMSGrad = true }) }

// WithAlpha sets how slowly RMSprop's average moves.
func WithAlpha(alpha float64) RMSpropOption {
	return option(func(s *settings) { s.rule.Beta2 = alpha })
}

// WithCentering divides by the gradient's variance, not its second moment.
func WithCentering() RMSpropOption { return option(func(s *settings) { s.rule.Centered = true }) }

// WithRateDecay divides Adagrad's rate by 1 + step·decay.
func WithRateDecay(decay float64) AdagradOption {
	return option(func(s *settings) { s.rule.RateDecay = decay })
}

// WithInitialSum starts Adagrad's sum of squares from a value other than 0.
func WithInitialSum(sum float64) AdagradOption {
	return option(func(s *settings) { s.initialState = sum })
}
