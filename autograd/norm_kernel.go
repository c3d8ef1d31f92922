package autograd

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// composes reports whether an operation on x that has a kernel must be made of simpler
// ones all the same: for an exporter to see them, or since there is nothing to compute.
func (t *Tape) composes(x *tensor.Tensor) bool { return t.trace != nil || x.Len() == 0 }

// A rowNorm says how the kernel sees a normalisation's input.
type rowNorm struct {
	order  layout.Order // row-major or channels-last
	shape  []int        // [rows, channels], or [N, channels, places]
	groups int
	rms    bool
	eps    float64
	dtype  tensor.DType // of the result
}

func (r *rowNorm) view(x *tensor.Tensor) *tensor.Tensor {
	if x == nil {
		return nil
	}
	var strides [3]int
	if r.order == layout.RowMajor {
		layout.RowMajor.Strides(strides[:len(r.shape)], r.shape)
	} else {
		layout.ChannelsLast(3).Strides(strides[:], r.shape)
	}
	return x.Strided(0, r.shape, strides[:len(r.shape)])
}

// rowNorm runs the kernel. The weight and the bias are nil, or have the given shape.
func (t *Tape) rowNorm(name string, r rowNorm, x, weight, bias *tensor.Tensor, shape []int) *tensor.Tensor {
	o := t.exec.Begin(name, x)
	o.Optional(weight, bias)
	wide := kernel.Wide(x.DType())
	fit := func(name string, p *tensor.Tensor) *tensor.Tensor {
		if p == nil {
			return nil
		}
		exec.Expect(name, p, p.DType(), shape...)
		return t.arranged(p, wide, layout.RowMajor)
	}
	vector := func(p *tensor.Tensor) *tensor.Tensor {
		if p == nil {
			return nil
		}
		return p.Reshape(r.shape[1])
	}
	x, weight, bias = t.arranged(x, x.DType(), r.order), fit("the weight", weight), fit("the bias", bias)
	y := o.New(r.dtype, r.order, kernel.Shape(x)...)
	k := kernel.RowNorm{Y: r.view(y), X: r.view(x), Scale: vector(weight), Bias: vector(bias), Groups: r.groups, Eps: r.eps}
	if k.InvStd = o.New(wide, layout.RowMajor, r.shape[0], r.groups); !r.rms {
		k.Mean = o.Like(k.InvStd, wide)
	}
	o.Backend().RowNorm(&k)

	n := t.node(call(name), y, x, weight, bias)
	if n == nil {
		return o.End(y)
	}
	x, weight = n.save(x), n.save(weight)
	saved := kernel.RowNormGrad{X: r.view(x), Scale: vector(weight), Mean: n.save(k.Mean), InvStd: n.save(k.InvStd), Groups: r.groups}
	n.pull = func(s *step) {
		if t.recording {
			s.through(func(in []*tensor.Tensor) []*tensor.Tensor { return list(r.compose(t, in[0], in[1], in[2])) }, x, weight, nil)
			return
		}
		o := t.exec.Begin(name+"Backward", s.dy, saved.X)
		o.Optional(saved.Scale, saved.Mean, saved.InvStd)
		var grads [3]*tensor.Tensor
		for i := range grads {
			if from := s.inputs[i]; s.wants(i) {
				grads[i] = o.New(from.dtype, [...]layout.Order{r.order, layout.RowMajor, layout.RowMajor}[i], from.shape...)
			}
		}
		g := saved
		g.DY, g.DX, g.DScale, g.DBias = r.view(o.Arrange(s.dy, r.dtype, r.order)), r.view(grads[0]), vector(grads[1]), vector(grads[2])
		o.Backend().RowNormGrad(&g)
		o.End(grads[:]...)
		s.sendAll(grads[:]...)
	}
	return o.End(y)
}

// compose is the kernel, from simpler operations.
func (r *rowNorm) compose(t *Tape, x, weight, bias *tensor.Tensor) *tensor.Tensor {
	y := t.normalized(t.Reshape(t.precise(x), r.shape[0], r.groups, -1), t.rowMeans, r.eps, !r.rms)
	vector := func(p *tensor.Tensor) *tensor.Tensor {
		if p == nil {
			return nil
		}
		return t.Reshape(p, -1)
	}
	return t.Reshape(t.rescale(t.Reshape(y, r.shape...), r.shape[1:2], 1, vector(weight), vector(bias)), x.Shape()...)
}
