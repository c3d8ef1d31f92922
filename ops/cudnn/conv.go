package cudnn

import (
	"fmt"
	"slices"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

func (b *backend) Conv(c *kernel.Conv) string {
	engine := b.convolve(dnn.Fprop, c)
	b.rectify(c.Y, c.Act)
	return engine
}

func (b *backend) ConvInputGrad(c *kernel.Conv) string { return b.convolve(dnn.Dgrad, c) }

func (b *backend) ConvWeightGrad(c *kernel.Conv) string { return b.convolve(dnn.Wgrad, c) }

func (b *backend) convolve(pass dnn.Pass, c *kernel.Conv) string {
	return b.solve(newConvProblem(pass, c), c)
}

func (b *backend) rectify(y *tensor.Tensor, act kernel.Rectifier) {
	if act.On() {
		b.Map(&kernel.Map{Op: kernel.Rectify, Out: y, A: y, P: act.Slope, Q: act.Max})
	}
}

// addAlong adds a vector, if there is one, to y along one of its axes.
func (b *backend) addAlong(axis int, y, vector *tensor.Tensor) {
	if vector == nil {
		return
	}
	var strides [layout.MaxRank]int
	strides[axis] = 1
	b.Map(&kernel.Map{Op: kernel.Add, Out: y, A: y, B: vector.Strided(0, kernel.Shape(y), strides[:y.Rank()])})
}

// A convolution's operands, as indices.
const (
	convX = iota
	convW
	convY
)

// convOutput is the operand that each pass writes.
var convOutput = [...]int{dnn.Fprop: convY, dnn.Dgrad: convX, dnn.Wgrad: convW}

// A convProblem has 2 or 3 spatial axes.
type convProblem struct {
	pass      dnn.Pass
	dtype     tensor.DType
	rank      int
	dims      [3][5]int
	alignment [3]int
	window    kernel.Window
	bias      int // its alignment, or 0 for none
}

func newConvProblem(pass dnn.Pass, c *kernel.Conv) convProblem {
	p := convProblem{pass: pass, dtype: c.X.DType(), rank: max(c.X.Rank(), 4)}
	added := p.rank - c.X.Rank() // a signal is an image of height 1
	for i, x := range [...]*tensor.Tensor{c.X, c.W, c.Y} {
		shape := kernel.Shape(x)
		p.dims[i] = [5]int{shape[0], shape[1], 1}
		copy(p.dims[i][2+added:], shape[2:])
		p.alignment[i] = alignmentOf(kernel.Addr(x), graphAlignment)
	}
	if pass == dnn.Fprop && c.Bias != nil {
		p.bias = alignmentOf(kernel.Addr(c.Bias), store.Align)
	}
	p.window.Stride[0], p.window.Dilation[0] = 1, 1
	axes := c.X.Rank() - 2
	copy(p.window.Stride[added:], c.Stride[:axes])
	copy(p.window.Padding[added:], c.Padding[:axes])
	copy(p.window.Dilation[added:], c.Dilation[:axes])
	return p
}

func (p *convProblem) shape(operand int) []int { return p.dims[operand][:p.rank] }

func (p *convProblem) bytes(operand int) int { return layout.Len(p.shape(operand)) * p.dtype.Size() }

func (p convProblem) families(b *backend, call any) (list []family) {
	if engines := p.depthwise(); len(engines) > 0 {
		return []family{ownFamily(engines)}
	}
	forms := p.fastForms()
	if b.measured || p.dims[convW][1] < p.dims[convX][1] { // an eager call with one group would rather not wait for a compiler
		list = p.ownFamilies(b, forms)
	}
	for _, form := range forms {
		list = append(list, form.family(b))
		if b.measured && p.bias >= graphAlignment && form.span <= 1 {
			form.biased, form.name = true, "biased_"+form.name
			list = append(list, form.family(b))
		}
	}
	if p.isProduct() {
		// cuDNN is slow on large patches of few channels.
		at := len(list)
		if w := p.shape(convW); w[1] < 8 && layout.Len(w[2:]) >= 16 {
			at = 0
		}
		list = slices.Insert(list, at, productFamilies(b, p.pass, call.(*kernel.Conv))...)
	}
	return append(list, p.rowMajorForm().family(b))
}

// family lists cuDNN's engines for the form.
func (f convForm) family(b *backend) family {
	return family{prefix: f.name + "eng", spare: f.rowMajor, list: func() ([]candidate, resource, error) {
		g := b.describeConv(f)
		if !g.list(nil) {
			return nil, nil, g.err
		}
		// Some engines, such as those that use FFTs, would take gigabytes. A race has many
		// to choose from, and can be stricter.
		operands := f.bytes(convX) + f.bytes(convW) + f.bytes(convY)
		maxWorkspace := max(256<<20, 2*operands)
		if b.measured && !f.rowMajor {
			maxWorkspace = max(64<<20, operands)
		}
		configs := g.configs
		if f.dims[convW][1] == f.dims[convX][1] { // with groups, the others can be fifty times slower
			configs = compiledLast(configs)
		}
		candidates := make([]candidate, len(configs))
		for i, config := range configs {
			candidates[i] = candidate{f.name + config.Name, config.Compiled, func() (engine, error) { return g.engine(config, maxWorkspace) }}
		}
		return candidates, g, nil
	}}
}

// A convGraph describes a problem in one of its forms. Its engines share it.
type convGraph struct {
	*Graph
	form    convForm
	tensors [3]*GraphTensor
	bias    *GraphTensor // nil unless the form is biased
}

// A cudnnConv is an engine.
type cudnnConv struct {
	graph *convGraph
	plan  *dnn.Plan
	name  string
}

func (g *convGraph) engine(config dnn.Config, maxWorkspace int) (engine, error) {
	plan, err := g.newPlan(config)
	if err != nil {
		return nil, err
	}
	if plan.Workspace > maxWorkspace {
		plan.Destroy()
		return nil, fmt.Errorf("%w within a modest workspace", ErrNotSupported)
	}
	return &cudnnConv{g, plan, "cudnn " + g.form.name + config.Name}, nil
}

func (e *cudnnConv) destroy() {
	if e.plan.Compiled {
		e.graph.b.drain()
	}
	e.plan.Destroy()
}

func (e *cudnnConv) run(b *backend, call any) string {
	c, g := call.(*kernel.Conv), e.graph
	g.form.through(b, c, func(formed *kernel.Conv) {
		if b.dry() {
			return
		}
		for i, x := range [...]*tensor.Tensor{formed.X, formed.W, formed.Y} {
			g.tensors[i].bind(x)
		}
		g.bias.bind(c.Bias)
		g.runPlan(b, e.plan)
	})
	return e.name
}

// compiledLast moves back the engines that take seconds to build.
func compiledLast(configs []dnn.Config) []dnn.Config {
	var quick, slow []dnn.Config
	for _, c := range configs {
		if c.Compiled {
			slow = append(slow, c)
		} else {
			quick = append(quick, c)
		}
	}
	return append(quick, slow...)
}

func (b *backend) describeConv(form convForm) *convGraph {
	g, axes := b.newGraph(GraphTypes{IO: form.dtype}), form.rank-2
	p := &convGraph{Graph: g, form: form}
	input := func(name string, operand int) *GraphTensor {
		p.tensors[operand] = g.Tensor(name, form.shape(operand), form.strides(operand))
		return p.tensors[operand]
	}
	geometry := ConvGeometry{form.window.Padding[:axes], form.window.Stride[:axes], form.window.Dilation[:axes]}
	var result *GraphTensor
	switch form.pass {
	case dnn.Fprop:
		result = g.ConvFprop(input("x", convX), input("w", convW), geometry)
		if form.biased {
			p.bias = g.Tensor("bias", []int{1, form.dims[convY][1], 1, 1, 1}[:form.rank], nil)
			result = g.Add(result, p.bias)
		}
	case dnn.Dgrad:
		result = g.ConvDgrad(input("dy", convY), input("w", convW), form.shape(convX), geometry)
	case dnn.Wgrad:
		result = g.ConvWgrad(input("dy", convY), input("x", convX), form.shape(convW), geometry)
	}
	output := convOutput[form.pass]
	p.tensors[output] = result.SetStrides(form.strides(output)...).Output()
	for i, t := range p.tensors {
		t.alignment = form.alignment[i]
	}
	return p
}
