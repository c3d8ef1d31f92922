package dense

// An Axis is one spatial axis of a convolution.
type Axis struct{ Input, Kernel, Stride, Padding, Dilation int }

// Unit stands for a spatial axis that a convolution does not have.
var Unit = Axis{Input: 1, Kernel: 1, Stride: 1, Dilation: 1}

// Output returns the axis's size in the result.
func (a Axis) Output() int { return (a.Input+2*a.Padding-a.span())/a.Stride + 1 }

// span returns how many inputs a window reaches over.
func (a Axis) span() int { return a.Dilation*(a.Kernel-1) + 1 }

// source returns the input that a tap of an output reads, which may be outside.
func (a Axis) source(output, tap int) int { return output*a.Stride - a.Padding + tap*a.Dilation }

// ConvData is the shape and the arrays of the cross-correlation Y = X ⋆ W. No size is zero.
type ConvData[T Element] struct {
	Batch, In, Out, Groups int
	Axes                   [3]Axis // with any [Unit] axes first

	X []T // [Batch, input…, In]
	W []T // [Out, kernel…, In/Groups]
	Y []T // [Batch, output…, Out]
}

// Conv is a cross-correlation and its epilogue. Its methods return the name of the algorithm that ran.
type Conv[T Float] struct {
	ConvData[T]
	Epilogue[T]        // for Forward
	Keep        Keeper // of W, unless the convolution is depthwise
	Alone       bool   // as in [MatMul]
}

// Forward writes Y.
func (c *Conv[T]) Forward(mem Memory) string {
	k := c.start()
	scratch := arena{mem: mem}
	defer scratch.free()
	if n := c.pixelsAbreast(k.lanes); n > 1 {
		c.forwardAbreast(&scratch, k, n)
		return "depthwise"
	}
	if wide := c.mergedFor(&scratch, c.X); wide != nil {
		return wide.Forward(mem)
	}
	end := c.ending(c.Out, c.output().pixels()*c.Out)
	if c.depthwise() {
		c.forwardStencil(k).convolve(&scratch, c.W, c.output(), end)
		return "depthwise"
	}
	if c.scattersForward() {
		m := c.mirrored(&scratch)
		m.reflectFilter(c.W)
		m.scatter(&scratch, end)
		return scattered
	}
	if c.suitsWinograd(k) {
		w := c.filters()
		winograd[T]{k, c.output(), c.input(), c.Axes[1].Padding, c.Axes[2].Padding, c.Groups}.convolve(&scratch, &w, c.Keep, end)
		return "winograd"
	}
	p := product[T]{kernels: k, factors: c.forwardFactors(&scratch), end: end, keep: c.Keep, grouped: true, alone: c.Alone}
	p.run(mem)
	return c.algorithm()
}

// InputGrad writes the gradient of X to X, from that of Y in Y.
func (c *Conv[T]) InputGrad(mem Memory) string {
	k := c.start()
	scratch := arena{mem: mem}
	defer scratch.free()
	if c.pixelsAbreast(k.lanes) > 1 {
		if back, ok := c.turnedRound(); ok {
			return back.Forward(mem)
		}
	}
	if wide := c.mergedFor(&scratch, c.Y); wide != nil {
		return wide.InputGrad(mem)
	}
	in, out, taps := c.In/c.Groups, c.Out/c.Groups, c.taps()
	if c.depthwise() {
		c.backwardStencil(k).convolve(&scratch, c.W, c.input(), ending[T]{})
		return "depthwise"
	}
	if c.ScattersInputGrad() {
		c.scatter(&scratch, ending[T]{})
		return scattered
	}
	if c.suitsWinograd(k) {
		flipped := matrix[T]{data: c.W, rows: newAxis((taps-1)*in, dim{taps, -in}, dim{out, taps * in}), cols: straight(in, 1), step: out * taps * in}
		winograd[T]{k, c.input(), c.output(), 2 - c.Axes[1].Padding, 2 - c.Axes[2].Padding, c.Groups}.convolve(&scratch, &flipped, c.Keep, ending[T]{})
		return "winograd"
	}
	for _, f := range c.inputGradFactors(&scratch) {
		p := product[T]{kernels: k, factors: f, keep: c.Keep, alone: c.Alone}
		p.run(mem)
	}
	return c.algorithm()
}

// WeightGrad writes the gradient of W to W, from that of Y in Y.
func (c *Conv[T]) WeightGrad(mem Memory) string {
	k := c.start()
	scratch := arena{mem: mem}
	defer scratch.free()
	if n := c.pixelsAbreast(k.lanes); n > 1 {
		c.weightGradAbreast(&scratch, k, n)
		return "depthwise"
	}
	if n := c.groupsToMerge(); n > 1 {
		wide := c.merged(&scratch, n)
		algorithm := wide.WeightGrad(mem)
		c.eachTap(wide, func(own, there []T) { copy(own, there) })
		return algorithm
	}
	if c.depthwise() {
		c.forwardStencil(k).filterGrad(&scratch, c.W, c.output())
		return "depthwise"
	}
	if c.suitsWinograd(k) {
		winograd[T]{k, c.output(), c.input(), c.Axes[1].Padding, c.Axes[2].Padding, c.Groups}.filterGrad(&scratch, c.W)
		return "winograd"
	}
	if c.scattersForward() && c.Out < c.In { // the mirror's patches are the smaller
		m := c.mirrored(&scratch)
		algorithm := m.WeightGrad(mem)
		c.reflectFilter(m.W)
		return algorithm
	}
	out, row := c.Out/c.Groups, c.taps()*c.In/c.Groups
	p := product[T]{kernels: k, factors: c.weightGradFactors(&scratch), alone: c.Alone}
	if row >= k.panel && p.b.cols.runsOf(k.panel) {
		p.run(mem)
		return c.algorithm()
	}

	// With few input channels, only the output channels can fill a vector.
	p.a, p.b = p.b.flipped(), p.a.flipped()
	p.c = matrix[T]{data: borrow[T](&scratch, c.Out*row), rows: straight(row, out), step: out * row}
	p.run(mem)
	k.transposeAll(c.W, p.c.data, p.batch, row, out)
	return c.algorithm()
}

func (c *Conv[T]) start() *kernels[T] {
	c.check()
	return activeKernels[T]()
}

func (c *ConvData[T]) check() {
	need("X", c.X, c.input().pixels()*c.In)
	need("Y", c.Y, c.output().pixels()*c.Out)
	need("W", c.W, c.Out*c.taps()*c.In/c.Groups)
}

func (c *ConvData[T]) taps() int { return c.Axes[0].Kernel * c.Axes[1].Kernel * c.Axes[2].Kernel }

func (c *ConvData[T]) depthwise() bool { return c.Groups > 1 && c.In == c.Groups && c.Out == c.Groups }

func (c *ConvData[T]) algorithm() string {
	if c.taps() == 1 {
		return "pointwise"
	}
	return "direct"
}
