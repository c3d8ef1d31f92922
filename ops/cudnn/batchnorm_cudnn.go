package cudnn

import (
	"cmp"
	"math"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// This file holds cuDNN's two BatchNorm engines. Neither is shown the running
// statistics in training: track updates those.

// fitsCuDNN holds for what either engine may take. Both count elements in 32 bits,
// and have no backward for evaluation.
func (p normProblem) fitsCuDNN() bool {
	return !p.Unusual && p.Outer*p.Channels*p.Inner <= math.MaxInt32 && (p.Training || !p.Backward)
}

func (p normProblem) fitsGraph() bool {
	fused := p.Act == relu && (p.Mask || !p.Backward) || p.Act == noActivation && !p.Residual
	packed := p.Inner == 1 && p.Channels%int(widthOf(p.DType)) == 0 && (!p.Mask || p.Channels%8 == 0)
	return p.fitsCuDNN() && !p.Second && fused && packed && p.Training && p.DType != tensor.Float64
}

func (p normProblem) fitsClassic() bool {
	return p.fitsStopgap() && p.Act == noActivation && !p.Residual && !p.Second
}

// fitsStopgap holds where the classic calls and a gate can do the work.
func (p normProblem) fitsStopgap() bool {
	batch := 65535 // larger ones are refused, or give wrong results
	if p.Training {
		batch = 880801
	}
	return p.fitsCuDNN() && (p.Act == noActivation || p.Act == relu && (p.Mask || !p.Backward)) && p.Batch <= batch
}

// describe gives the problem the four axes that cuDNN wants.
func (p normProblem) describe() (dims, strides []int) {
	if p.Inner > 1 {
		return []int{p.Outer, p.Channels, p.Inner, 1}, []int{p.Channels * p.Inner, p.Inner, 1, 1}
	}
	height := p.Outer / p.Batch
	return []int{p.Batch, p.Channels, height, 1}, []int{height * p.Channels, 1, p.Channels, p.Channels}
}

// standIn makes up for a parameter x that is missing, since cuDNN has no optional ones. It returns
// one with the same value in each channel, which the caller releases, or nil if x is there.
func (b *backend) standIn(x *tensor.Tensor, value float64, n *kernel.Norm) *tensor.Tensor {
	if x != nil {
		return nil
	}
	return b.filled(kernel.Wide(n.X.DType()), value, n.Channels)
}

type trackArgs struct {
	mean, invStd, variance, rectified uintptr
	rows, channels                    int
	eps                               float64
	running                           runningArgs
}

// track derives the variance and the running statistics from those that cuDNN saved.
func (b *backend) track(f *kernel.BatchNorm) {
	if given(f.Variance, f.RunningMean, f.RunningVar, f.Count) == 0 && !f.Act.On() {
		return
	}
	args := trackArgs{kernel.Addr(f.Mean), kernel.Addr(f.InvStd), kernel.Addr(f.Variance), 0, f.Outer, f.Channels, f.Eps, b.running(f)}
	if f.Act.On() {
		args.rectified = kernel.Addr(f.Y)
	}
	enqueue(b, typedKernel{"batchnorm_track.cu", "batchnorm_track", f.X.DType()}, threads(f.Channels), &args)
}

// A graphNorm is a fused graph for one direction. Its tensors are nil where it has none.
type graphNorm struct {
	*Graph
	x, scale, mean, invStd, mask     *GraphTensor
	bias, eps, residual, y, zero     *GraphTensor
	dy, dx, dResidual, dScale, dBias *GraphTensor
}

func (b *backend) newGraphNorm(p normProblem) (engine, error) {
	g := &graphNorm{Graph: b.newGraph(GraphTypes{IO: p.DType})}
	dims, strides := p.describe()
	data := func(name string) *GraphTensor { return g.Tensor(name, dims, strides) }
	perChannel := func(name string) *GraphTensor {
		return g.Tensor(name, []int{1, p.Channels, 1, 1}, nil).SetType(tensor.Float32)
	}
	g.x, g.scale = data("x"), perChannel("scale")

	if p.Backward {
		g.dy, g.mean, g.invStd = data("dy"), perChannel("mean"), perChannel("invstd")
		dy := g.dy
		if p.Mask {
			g.mask = data("mask").SetType(tensor.Bool)
			dy = g.Mul(dy, g.mask).SetType(p.DType)
		}
		if p.Residual {
			g.dResidual = dy.Output()
		}
		g.dx, g.dScale, g.dBias = g.BatchNormBackward(dy, g.x, g.scale, g.mean, g.invStd)
		g.dx.Output()
	} else {
		g.bias, g.eps = perChannel("bias"), g.Scalar("epsilon", 0)
		out := g.BatchNorm(BatchNormInputs{X: g.x, Scale: g.scale, Bias: g.bias, Epsilon: g.eps})
		g.y, g.mean, g.invStd = out.Y, out.Mean, out.InvStd
		if p.Residual {
			g.residual = data("residual")
			g.y = g.Add(g.y, g.residual)
		}
		if p.Act == relu {
			g.y = g.ReLU(g.y)
		}
		if g.y.Output(); p.Mask {
			g.zero = data("zero")
			g.mask = g.Greater(g.y, g.zero).Output()
		}
	}
	if !g.build() {
		return nil, g.err
	}
	return g, nil
}

func (g *graphNorm) run(b *backend, call any) string {
	switch call := call.(type) {
	case *kernel.BatchNorm:
		g.forward(b, call)
	case *kernel.BatchNormGrad:
		g.backward(b, call)
	}
	return string(EngineGraph)
}

// runOn binds what both directions share, and runs the graph.
func (g *graphNorm) runOn(b *backend, n *kernel.Norm) {
	ones := b.standIn(n.Scale, 1, n)
	defer ones.Release()
	g.x.bind(n.X)
	g.scale.bind(cmp.Or(n.Scale, ones))
	g.mean.bind(n.Mean)
	g.invStd.bind(n.InvStd)
	g.mask.bind(n.Mask)
	if !b.dry() {
		g.Graph.run(b)
	}
}

func (g *graphNorm) forward(b *backend, f *kernel.BatchNorm) {
	zeros := b.standIn(f.Bias, 0, &f.Norm)
	defer zeros.Release()
	g.bias.bind(cmp.Or(f.Bias, zeros))
	g.eps.set(f.Eps)
	g.residual.bind(f.Residual)
	g.y.bind(f.Y)
	g.zero.bind(f.X) // the engines match this operand, but compare with 0 and never read it
	g.runOn(b, &f.Norm)
	b.track(f)
}

func (g *graphNorm) backward(b *backend, grad *kernel.BatchNormGrad) {
	g.dy.bind(grad.DY)
	g.dx.bind(grad.DX)
	g.dResidual.bind(grad.DResidual)
	g.dScale.bind(grad.DScale)
	g.dBias.bind(grad.DBias)
	g.runOn(b, &grad.Norm)
}

// A classicNorm makes cuDNN's BatchNormalization calls.
type classicNorm struct {
	calls     *dnn.BatchNorm
	workspace int // bytes
	// These calls tell whether they accept a problem only when they are made.
	refused bool
}

func (b *backend) newClassicNorm(p normProblem) (*classicNorm, error) {
	dims, strides := p.describe()
	// Only the channels-last kernels ask for a workspace. The mode's others can overflow.
	if p.Training && p.Inner == 1 && p.DType != tensor.Float64 {
		if calls, err := dnn.NewBatchNorm(dnn.SpatialPersistent, dnnTypes[p.DType], dims, strides); err == nil {
			if workspace, err := calls.Workspace(b.dnn, p.Backward); err == nil && workspace > 0 {
				return &classicNorm{calls: calls, workspace: workspace}, nil
			}
			calls.Destroy()
		}
	}
	calls, err := dnn.NewBatchNorm(dnn.Spatial, dnnTypes[p.DType], dims, strides)
	return &classicNorm{calls: calls}, refusal(err)
}

func (c *classicNorm) destroy() { c.calls.Destroy() }

func (c *classicNorm) run(b *backend, call any) string {
	switch call := call.(type) {
	case *kernel.BatchNorm:
		c.forward(b, call)
	case *kernel.BatchNormGrad:
		c.backward(b, call)
	}
	if c.refused {
		return ownNorm{}.run(b, call)
	}
	return string(EngineClassic)
}

// ask makes one of cuDNN's calls, with a workspace, and reports whether it was accepted.
func (c *classicNorm) ask(b *backend, workspace *dnn.Workspace, call func() error) bool {
	if !c.refused && !b.dry() {
		b.withScratch(c.workspace, func(addr uintptr) {
			*workspace = dnn.Workspace{Addr: addr, Bytes: c.workspace}
			c.refused = !b.accepted(call())
		})
	}
	return !c.refused
}

var overwrite = dnn.Blend{Alpha: 1}

func (c *classicNorm) forward(b *backend, f *kernel.BatchNorm) {
	ones := b.standIn(f.Scale, 1, &f.Norm)
	defer ones.Release()
	zeros := b.standIn(f.Bias, 0, &f.Norm)
	defer zeros.Release()
	scale, bias := cmp.Or(f.Scale, ones), cmp.Or(f.Bias, zeros)
	args := dnn.BatchNormForward{
		X: kernel.Addr(f.X), Y: kernel.Addr(f.Y), Scale: kernel.Addr(scale), Bias: kernel.Addr(bias), Epsilon: f.Eps, Blend: overwrite,
	}
	if f.Residual != nil { // blending adds it before the result is rounded
		b.Map(&kernel.Map{Op: kernel.Copy, Out: f.Y, A: f.Residual})
		args.Blend.Beta = 1
	}
	if f.Training {
		args.Mean, args.InvStd = kernel.Addr(f.Mean), kernel.Addr(f.InvStd)
		if c.ask(b, &args.Workspace, func() error { return c.calls.Training(b.dnn, args) }) {
			b.track(f)
		}
		return
	}
	args.RunningMean, args.RunningVar = kernel.Addr(f.RunningMean), kernel.Addr(f.RunningVar)
	if c.ask(b, &args.Workspace, func() error { return c.calls.Inference(b.dnn, args) }) && given(f.Mean, f.InvStd, f.Variance) > 0 {
		statistics := *f
		statistics.Y = nil
		ownNorm{}.forward(b, &statistics)
	}
}

func (c *classicNorm) backward(b *backend, g *kernel.BatchNormGrad) {
	ones := b.standIn(g.Scale, 1, &g.Norm)
	defer ones.Release()
	args := dnn.BatchNormBackward{
		X: kernel.Addr(g.X), DY: kernel.Addr(g.DY), DX: kernel.Addr(g.DX),
		Scale: kernel.Addr(cmp.Or(g.Scale, ones)), DScale: kernel.Addr(g.DScale), DBias: kernel.Addr(g.DBias),
		Mean: kernel.Addr(g.Mean), InvStd: kernel.Addr(g.InvStd), Epsilon: g.Eps, DataBlend: overwrite, ParamBlend: overwrite,
	}
	c.ask(b, &args.Workspace, func() error { return c.calls.Backward(b.dnn, args) })
}
