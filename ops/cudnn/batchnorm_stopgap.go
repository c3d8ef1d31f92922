package cudnn

import (
	"cmp"
	"sync"
	"time"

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
	// backgroundQuiet is how long the program must have waited for no build before a background one starts.
	// They would slow its own builds, and shapes that keep changing are not worth them.
	backgroundQuiet = 150 * time.Millisecond
)

func (b *backend) newStopgapNorm(p normProblem, better []family, call any) (engine, error) {
	classic, err := b.newClassicNorm(p)
	if err != nil {
		return nil, err
	}
	if p.Training {
		b.foreseen.Do(func() { b.foresee(p.DType) })
	}
	dry, call := b.main.dried(), recast(call, ghostOf)
	return &stopgapNorm{classic: classic, build: func() solution {
		s, err := firstOf(better, "")
		kernel.Check(err)
		_ = try(func() { s.run(dry, call) })
		return s
	}}, nil
}

// foresee starts on the kernels with which nearly every training step ends. An eager step
// would otherwise wait for each in turn, and they are among the slowest to compile.
func (c *card) foresee(dtype tensor.DType) {
	wide := kernel.Wide(dtype)
	for _, k := range []interface{ program() program }{
		typedKernel{file: "gradients.cu"}, rowKernel{dtype: dtype, width: widthOf(dtype)}, updateKernel{wide, kernel.SGD}, updateKernel{wide, kernel.Adam},
		reduceKernel{kernel.Sum, dtype, dtype, widthOf(dtype), false}, reduceKernel{kernel.Sum, dtype, wide, widthOf(dtype), false},
	} {
		c.background.Go(func() { _ = try(func() { c.module(k.program()) }) })
	}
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
	for b.failure.Load() == nil && time.Since(*b.lastBuild.Load()) < backgroundQuiet {
		time.Sleep(backgroundQuiet / 10)
	}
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
		plain.DY = cmp.Or(g.DResidual, g.DX) // cuDNN has read each element of dy when it writes that of dx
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
