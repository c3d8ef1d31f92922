package autograd

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// An Inference is a StepFunc compiled for evaluation. It is safe for concurrent use.
type Inference struct {
	model Step // what each caller's Step starts as

	// A GPU runs one thing at a time anyway, so its callers take turns with one Step, and
	// share its memory. So do those of a CPU's replays, which would race for a generator.
	turn sync.Mutex

	mu       sync.Mutex
	idle     []*Step
	releases int // a Step that was busy at one is released when it is done
}

// CompileInfer is [Compile] for what [Infer] does with f. A BatchNorm that follows a
// convolution or a linear layer is also folded into it, which changes the last bits.
//
// All callers use the model's own weights, and no folded copy is kept, so a Run sees
// whatever was loaded or trained before it.
func CompileInfer(dev tensor.Device, f StepFunc, opts ...Option) *Inference {
	return &Inference{model: Step{dev: dev, f: f, opts: slices.Clone(opts), infer: true, copies: true}}
}

// Run evaluates the function on inputs from any device. The tensors that it returns are
// the caller's to release. It does not wait for the device.
func (n *Inference) Run(ctx context.Context, inputs ...*tensor.Tensor) (_ []*tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	var set settings
	set.apply(n.model.opts)
	backend := exec.Backend(n.model.dev)
	if _, gpu := backend.(kernel.Capturer); gpu || set.replays(backend) {
		n.turn.Lock()
		defer n.turn.Unlock()
	}
	s, releases := n.borrow()
	defer n.giveBack(s, releases)
	outputs, err := s.Run(ctx, inputs...)
	s.outputs = nil
	return outputs, err
}

func (n *Inference) borrow() (_ *Step, releases int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.idle) == 0 {
		return new(n.model), n.releases
	}
	s := n.idle[len(n.idle)-1]
	n.idle = slices.Delete(n.idle, len(n.idle)-1, len(n.idle))
	return s, n.releases
}

func (n *Inference) giveBack(s *Step, releases int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if releases != n.releases || len(n.idle) >= 4*runtime.GOMAXPROCS(0) {
		s.Release()
		return
	}
	n.idle = append(n.idle, s)
}

// Release frees the graphs and the planned memory. A later Run starts afresh.
func (n *Inference) Release() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.idle {
		s.Release()
	}
	n.idle = nil
	n.releases++
}
