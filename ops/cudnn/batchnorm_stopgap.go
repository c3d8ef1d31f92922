package cudnn

import (
	"sync"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A stopgapNorm spares eager calls the wait for a compiler. They run on cuDNN's
// BatchNormalization calls, with the rest in a pass of its own, until a better engine has
// been built in the background.
type stopgapNorm struct {
	classic *classicNorm
	build   func() solution
	calls   int

	mu        sync.Mutex
	better    solution
	destroyed bool
}

const (
	// stopgapCalls is how often a problem must come before it is worth compiling for.
	stopgapCalls = 3
	// backgroundBuilds is how many may run at once, beside the program's own work.
	backgroundBuilds = 4
)

func (b *backend) newStopgapNorm(p normProblem, better []family, call any) (engine, error) {
	classic, err := b.newClassicNorm(p)
	if err != nil {
		return nil, err
	}
	dry, call := b.main.dried(), recast(call, ghostOf)
	return &stopgapNorm{classic: classic, build: func() solution {
		s, err := firstOf(better, "")
		kernel.Check(err)
		_ = try(func() { s.run(dry, call) })
		return s
	}}, nil
}

func (s *stopgapNorm) destroy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.classic.destroy()
	if s.destroyed = true; s.better.engine != nil {
		s.better.destroy()
	}
}

func (s *stopgapNorm) improve(b *backend) {
	b.building <- struct{}{}
	defer func() { <-b.building }()
	_ = b.pinned(func() { // after a failure the stopgap stays
		better := s.build()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.destroyed {
			better.destroy()
		} else {
			s.better = better
		}
	})
}

func (s *stopgapNorm) run(b *backend, call any) string {
	s.mu.Lock()
	better := s.better.engine
	s.mu.Unlock()
	if better != nil {
		return better.run(b, call)
	}
	if s.calls++; s.calls == stopgapCalls {
		main := b.main
		b.background.Go(func() { s.improve(main) })
	}
	if f, ok := call.(*kernel.BatchNorm); ok {
		plain := *f
		plain.Act, plain.Mask = kernel.Rectifier{}, nil
		name := s.classic.run(b, &plain)
		b.gate("gate", f.Y, f.Y, nil, &f.Norm)
		return name
	}
	g := call.(*kernel.BatchNormGrad)
	plain := *g
	plain.Residual, plain.Act, plain.Mask, plain.DY2, plain.DResidual = nil, kernel.Rectifier{}, nil, nil, nil
	if g.Act.On() || g.DY2 != nil || g.DResidual != nil {
		if plain.DY = g.DResidual; plain.DY == nil {
			plain.DY = kernel.New(b.alloc, g.DY.DType(), kernel.Order(g.DY), kernel.Shape(g.DY)...)
			defer plain.DY.Release()
		}
		b.gate("gate_grad", plain.DY, g.DY, g.DY2, &g.Norm)
	}
	return s.classic.run(b, &plain)
}

type gateArgs struct {
	out, in, addend, mask uintptr
	n                     int
	rectify               bool
}

// gate adds addend, if any, to in, and applies n's ReLU or its gradient.
func (b *backend) gate(entry string, out, in, addend *tensor.Tensor, n *kernel.Norm) {
	if out != in || addend != nil || n.Act.On() {
		args := gateArgs{kernel.Addr(out), kernel.Addr(in), kernel.Addr(addend), kernel.Addr(n.Mask), out.Len(), n.Act.On()}
		enqueue(b, typedKernel{"batchnorm_gate.cu", entry, out.DType()}, threads(ceilDiv(args.n, 8)), &args)
	}
}
