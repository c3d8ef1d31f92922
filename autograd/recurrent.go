package autograd

import (
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Recurrent runs [ops.Recurrent], one layer over whole sequences, with gradients for
// x, the weight, the bias and the state. The layers nn.LSTM, nn.GRU and nn.RNN are a
// Linear and this, for each of their layers.
func (t *Tape) Recurrent(x, weight *tensor.Tensor, cfg ops.RecurrentConfig) (y, endH, endC *tensor.Tensor) {
	o := t.exec.Begin("Recurrent", x, weight)
	x, weight = t.narrowed(x), t.narrowed(weight)
	for _, p := range [...]**tensor.Tensor{&cfg.H, &cfg.C, &cfg.Lengths} {
		if *p != nil {
			*p = t.Input(*p)
		}
	}
	var saved *ops.RecurrentSaved
	if t.trace == nil && t.tracks(x, weight, cfg.Bias, cfg.H, cfg.C) {
		saved = new(ops.RecurrentSaved)
	}
	y, endH, endC = ops.Recurrent(t.ops, x, weight, cfg, saved)
	if t.trace != nil { // the kernel has checked the arguments
		y, endH, endC = t.stepByStep(x, weight, cfg)
		y = t.whole("Recurrent", list(x, weight, cfg.Bias, cfg.Lengths, cfg.H, cfg.C), y, cfg.Cell)
		endH, endC = t.whole("RecurrentEnd", list(y), endH, 0), t.whole("RecurrentEnd", list(y), endC, 1)
	} else if n := t.multiNode("Recurrent", list(y, endH, endC), x, weight, cfg.Bias, cfg.H, cfg.C); n != nil {
		x, weight := n.save(x), n.save(weight)
		cfg.Bias, cfg.H, cfg.C, cfg.Lengths = n.save(cfg.Bias), n.save(cfg.H), n.save(cfg.C), n.save(cfg.Lengths)
		n.free = saved.Release
		n.pull = func(s *step) {
			if t.recording {
				s.through(func(in []*tensor.Tensor) []*tensor.Tensor {
					cfg := cfg
					cfg.Bias, cfg.H, cfg.C = in[2], in[3], in[4]
					return list(t.stepByStep(in[0], in[1], cfg))
				}, x, weight, cfg.Bias, cfg.H, cfg.C)
				return
			}
			g := ops.RecurrentBackward(t.ops, s.dys[0], s.dys[1], s.dys[2], weight, cfg, saved, s.wants(1) || s.wants(2))
			s.sendAll(g.X, g.Weight, g.Bias, g.H, g.C)
		}
	}
	o.End(y, endH, endC)
	return y, endH, endC
}
