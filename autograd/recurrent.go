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
	} else if n := t.node(call("Recurrent"), y, x, weight, cfg.Bias, cfg.H, cfg.C); n != nil {
		weight, cfg.Lengths = n.save(weight), n.save(cfg.Lengths)
		cfg.Bias, cfg.H, cfg.C = n.save(cfg.Bias), nil, nil
		ends := t.sideResults(n, y, endH, endC)
		n.free = func() { saved.Release(); ends.drop() }
		n.pull = func(s *step) {
			defer ends.drop()
			g := ops.RecurrentBackward(t.ops, s.dy, ends[0], ends[1], weight, cfg, saved, s.wants(1) || s.wants(2))
			for i, grad := range [...]*tensor.Tensor{g.X, g.Weight, g.Bias, g.H, g.C} {
				s.send(i, grad)
			}
		}
	}
	o.End(y, endH, endC)
	return y, endH, endC
}

// sideGrads holds the gradients of an operation's further results, or nils, from
// their turns in Backward until that of its first result.
type sideGrads []*tensor.Tensor

func (g sideGrads) drop() {
	releaseAll(g)
	clear(g)
}

// sideResults records further results, which may be nil, of the operation whose
// node is n and whose first result is y.
func (t *Tape) sideResults(n *node, y *tensor.Tensor, results ...*tensor.Tensor) sideGrads {
	grads := make(sideGrads, len(results))
	for i, result := range results {
		if result == nil {
			continue
		}
		t.node(call(n.op), result, y).pull = func(s *step) {
			if grads[i] = s.dy.Retain(); n.grad == nil { // or n would not get its turn
				s.send(0, t.Zeros(n.dtype).Expand(n.shape...))
			}
		}
	}
	return grads
}
