package teststep

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// Fusing returns a CPU that claims another back end's fused kernels, and runs each term
// of one as a kernel by itself. So the programs that a GPU gets are tested without one.
// see is given each fused kernel.
func Fusing(cpu tensor.Device, fusion kernel.Fusion, see func(*kernel.Fused)) tensor.Device {
	return &device{store.NewSeal(&unfusing{exec.Backend(cpu), fusion, see}), methods{cpu}}
}

type methods struct{ tensor.Device }

type device struct {
	store.Seal
	methods
}

type unfusing struct {
	kernel.Backend
	fusion kernel.Fusion
	see    func(*kernel.Fused)
}

func (b *unfusing) Fusion() kernel.Fusion { return b.fusion }

func (b *unfusing) Fused(k *kernel.Fused) {
	b.see(k)
	var made []*tensor.Tensor
	defer func() {
		for _, x := range made {
			x.Release()
		}
	}()
	fresh := func(dtype tensor.DType, shape ...int) *tensor.Tensor {
		made = append(made, kernel.New(b.Allocator(), dtype, layout.RowMajor, shape...))
		return made[len(made)-1]
	}
	cast := func(x *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
		y := fresh(dtype, k.Shape...)
		b.Map(&kernel.Map{Op: kernel.Copy, Out: y, A: x})
		return y
	}
	terms := make([]*tensor.Tensor, len(k.Terms)) // half-precision ones as float32
	arg := func(t *kernel.Term, i int) *tensor.Tensor {
		if t.Args[i] < 0 {
			return nil
		}
		return terms[t.Args[i]]
	}
	for i := range k.Terms {
		t, held := &k.Terms[i], k.Terms[i].DType
		if held.Size() == 2 {
			held = tensor.Float32
		}
		switch t.Kind {
		case kernel.Load:
			terms[i] = cast(t.X, held)
		case kernel.Draw:
			h := kernel.Handle(t.X)
			state, uniforms := fresh(tensor.Int64, 2), fresh(tensor.Float32, h.Offset+layout.Span(k.Shape, h.Strides()))
			b.Map(&kernel.Map{Op: kernel.Copy, Out: state, A: kernel.Over(h.Buffer, tensor.Int64, layout.RowMajor, 2)})
			b.Random(&kernel.Random{Out: uniforms, State: state, Q: 1})
			terms[i] = uniforms.Strided(h.Offset, k.Shape, h.Strides())
		case kernel.Apply:
			terms[i] = fresh(held, k.Shape...)
			b.Map(&kernel.Map{Op: t.Op, Out: terms[i], A: arg(t, 0), B: arg(t, 1), C: arg(t, 2), P: t.P, Q: t.Q})
		case kernel.Fold:
			shape := []int{layout.Len(k.Shape) / t.Length / t.Spacing, t.Length, t.Spacing}
			out := fresh(held, shape[0], 1, shape[2])
			b.Reduce(&kernel.Reduce{Op: t.Fold, Out: out, X: arg(t, 0).Reshape(shape...), Scale: t.P})
			terms[i] = fresh(held, k.Shape...)
			b.Map(&kernel.Map{Op: kernel.Copy, Out: terms[i].Reshape(shape...), A: out.Expand(shape...)})
		case kernel.Store:
			out, from := t.X, arg(t, 0)
			for axis, stride := range kernel.Strides(t.X) {
				if stride == 0 {
					out, from = out.Slice(axis, 0, 1, 1), from.Slice(axis, 0, 1, 1)
				}
			}
			b.Map(&kernel.Map{Op: kernel.Copy, Out: out, A: from})
		}
		if t.Round {
			terms[i] = cast(cast(terms[i], t.DType), held)
		}
	}
}
