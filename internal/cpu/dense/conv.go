package dense

// An Axis is one spatial axis of a convolution.
type Axis struct{ Input, Kernel, Stride, Padding, Dilation int }

// Unit stands for a spatial axis that a convolution does not have.
var Unit = Axis{Input: 1, Kernel: 1, Stride: 1, Dilation: 1}

// Output returns the axis's size in the result.
func (a Axis) Output() int { return (a.Input+2*a.Padding-a.Dilation*(a.Kernel-1)-1)/a.Stride + 1 }

// Conv is the cross-correlation Y = X ⋆ W, and its epilogue. No size is
// zero. Its methods return the name of the algorithm that ran.
type Conv[T Float] struct {
	Batch, In, Out, Groups int
	Axes                   [3]Axis // with any [Unit] axes first

	X           []T    // [Batch, input…, In]
	W           []T    // [Out, kernel…, In/Groups]
	Y           []T    // [Batch, output…, Out]
	Epilogue[T]        // for Forward
	Keep        Keeper // of W, for an InputGrad that is not depthwise
}

// Forward writes Y.
func (c *Conv[T]) Forward(mem Memory) string {
	k := c.start()
	scratch := arena{mem: mem}
	defer scratch.free()
	if wide := c.mergedFor(&scratch, c.X); wide != nil {
		return wide.Forward(mem)
	}
	in, out, taps := c.In/c.Groups, c.Out/c.Groups, c.taps()
	w := matrix[T]{c.W, straight(taps*in, 1), straight(out, taps*in), out * taps * in}
	end := c.ending(c.Out, c.output().pixels()*c.Out)
	if c.depthwise() {
		c.forwardStencil(k).convolve(&scratch, c.W, c.output(), end)
		return "depthwise"
	}
	if c.suitsWinograd(k) {
		winograd[T]{k, c.output(), c.input(), c.Axes[1].Padding, c.Axes[2].Padding}.convolve(&scratch, &w, nil, end)
		return "winograd"
	}
	p := product[T]{kernels: k, batch: c.Groups, a: c.patches(&scratch), b: w, end: end, grouped: true}
	p.c = matrix[T]{data: c.Y, rows: straight(c.output().pixels(), c.Out), step: out}
	p.run(mem)
	return c.algorithm()
}

// InputGrad writes the gradient of X to X, from that of Y in Y.
func (c *Conv[T]) InputGrad(mem Memory) string {
	k := c.start()
	scratch := arena{mem: mem}
	defer scratch.free()
	if wide := c.mergedFor(&scratch, c.Y); wide != nil {
		return wide.InputGrad(mem)
	}
	in, out, taps := c.In/c.Groups, c.Out/c.Groups, c.taps()
	if c.depthwise() {
		c.backwardStencil(k).convolve(&scratch, c.W, c.input(), ending[T]{})
		return "depthwise"
	}
	if c.suitsWinograd(k) {
		flipped := matrix[T]{data: c.W, rows: newAxis((taps-1)*in, dim{taps, -in}, dim{out, taps * in}), cols: straight(in, 1)}
		winograd[T]{k, c.input(), c.output(), 2 - c.Axes[1].Padding, 2 - c.Axes[2].Padding}.convolve(&scratch, &flipped, c.Keep, ending[T]{})
		return "winograd"
	}

	sweeps := c.backwardSweeps(in)
	before, after := overhang(sweeps, func(sw *sweep, i int) int { return sw.size[i] - c.Axes[i].Output() })
	dx, dy := c.input(), c.output().padded(&scratch, before, after)
	for _, sw := range sweeps {
		var dxFirst, dyFirst int
		dxRows, dyRows, dyCols := [4]dim{{c.Batch, dx.sample()}}, [4]dim{{c.Batch, dy.sample()}}, [4]dim{3: {out, 1}}
		for i, a := range c.Axes {
			dxFirst += sw.first[i] * dx.stride(i)
			dyFirst += (sw.start[i] + before[i]) * dy.stride(i)
			dxRows[i+1], dyRows[i+1] = dim{sw.size[i], a.Stride * dx.stride(i)}, dim{sw.size[i], dy.stride(i)}
			dyCols[i] = dim{sw.taps[i].size, sw.taps[i].stride * dy.stride(i)}
		}
		w := sw.weights.dims
		p := product[T]{kernels: k, batch: c.Groups, keep: c.Keep}
		p.c = matrix[T]{data: c.X, rows: newAxis(dxFirst, dxRows[:]...), step: in}
		p.a = matrix[T]{dy.data, newAxis(dyFirst, dyRows[:]...), newAxis(0, dyCols[:]...), out}
		p.b = matrix[T]{c.W, newAxis(sw.weights.first, w[2], w[1], w[0], dim{out, taps * in}), straight(in, 1), out * taps * in}
		p.run(mem)
	}
	return c.algorithm()
}

// WeightGrad writes the gradient of W to W, from that of Y in Y.
func (c *Conv[T]) WeightGrad(mem Memory) string {
	k := c.start()
	scratch := arena{mem: mem}
	defer scratch.free()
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
		winograd[T]{k, c.output(), c.input(), c.Axes[1].Padding, c.Axes[2].Padding}.filterGrad(&scratch, c.W)
		return "winograd"
	}
	out, row := c.Out/c.Groups, c.taps()*c.In/c.Groups
	x := c.patches(&scratch)
	dy := matrix[T]{c.Y, straight(x.rows.len(), c.Out), straight(out, 1), out}
	p := product[T]{kernels: k, batch: c.Groups}
	if row >= k.panel && x.cols.runsOf(k.panel) {
		p.a, p.b = dy.flipped(), x
		p.c = matrix[T]{data: c.W, rows: straight(out, row), step: out * row}
		p.run(mem)
		return c.algorithm()
	}

	// With few input channels, only the output channels can fill a vector.
	p.a, p.b = x.flipped(), dy
	p.c = matrix[T]{data: borrow[T](&scratch, c.Out*row), rows: straight(row, out), step: out * row}
	p.run(mem)
	k.transposeAll(c.W, p.c.data, p.batch, row, out)
	return c.algorithm()
}

func (c *Conv[T]) start() *kernels[T] {
	need("X", c.X, c.input().pixels()*c.In)
	need("Y", c.Y, c.output().pixels()*c.Out)
	need("W", c.W, c.Out*c.taps()*c.In/c.Groups)
	return activeKernels[T]()
}

func (c *Conv[T]) taps() int { return c.Axes[0].Kernel * c.Axes[1].Kernel * c.Axes[2].Kernel }

func (c *Conv[T]) depthwise() bool { return c.Groups > 1 && c.In == c.Groups && c.Out == c.Groups }

func (c *Conv[T]) algorithm() string {
	if c.taps() == 1 {
		return "pointwise"
	}
	return "direct"
}

// patches returns X as the matrix, for each group, with a row for each output
// pixel and a column for each tap and input channel.
func (c *Conv[T]) patches(scratch *arena) matrix[T] {
	padding := [3]int{c.Axes[0].Padding, c.Axes[1].Padding, c.Axes[2].Padding}
	x, in := c.input().padded(scratch, padding, padding), c.In/c.Groups
	rows, cols := [4]dim{{c.Batch, x.sample()}}, [4]dim{3: {in, 1}}
	for i, a := range c.Axes {
		rows[i+1], cols[i] = dim{a.Output(), a.Stride * x.stride(i)}, dim{a.Kernel, a.Dilation * x.stride(i)}
	}
	return matrix[T]{x.data, newAxis(0, rows[:]...), newAxis(0, cols[:]...), in}
}
