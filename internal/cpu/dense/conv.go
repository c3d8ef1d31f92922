package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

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
	Keep        Keeper // of W, for InputGrad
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
	if c.suitsWinograd(k) {
		winograd[T]{k, c.output(), c.input(), c.Axes[1].Padding, c.Axes[2].Padding}.convolve(&scratch, &w, nil, end)
		return "winograd"
	}
	p := c.product(k)
	p.a, p.b = c.patches(&scratch, k), w
	p.c = matrix[T]{data: c.Y, rows: straight(c.output().pixels(), c.Out), step: out}
	p.end, p.grouped = end, true
	if p.depthwise {
		p.b.cols = straight(c.Out, taps)
	}
	p.run(mem)
	return c.algorithm()
}

// InputGrad writes the gradient of X to X, from that of Y in Y.
//
// The inputs whose places leave the same remainders by the strides meet the
// same taps of the filter. Each such phase is a convolution of stride 1 over Y,
// so nothing is multiplied by an inserted zero and nothing is written twice.
func (c *Conv[T]) InputGrad(mem Memory) string {
	k := c.start()
	scratch := arena{mem: mem}
	defer scratch.free()
	if wide := c.mergedFor(&scratch, c.Y); wide != nil {
		return wide.InputGrad(mem)
	}
	in, out, taps := c.In/c.Groups, c.Out/c.Groups, c.taps()
	if c.suitsWinograd(k) {
		flipped := matrix[T]{data: c.W, rows: newAxis((taps-1)*in, dim{taps, -in}, dim{out, taps * in}), cols: straight(in, 1)}
		winograd[T]{k, c.input(), c.output(), 2 - c.Axes[1].Padding, 2 - c.Axes[2].Padding}.convolve(&scratch, &flipped, c.Keep, ending[T]{})
		return "winograd"
	}

	var phases [3][]phase
	var before, after [3]int
	for i, a := range c.Axes {
		phases[i] = a.phases()
		for _, ph := range phases[i] {
			if ph.taps.size > 0 {
				before[i] = max(before[i], -ph.source+(ph.taps.size-1)*ph.back)
				after[i] = max(after[i], ph.source+ph.inputs-a.Output())
			}
		}
	}
	dx, dy := c.input(), c.output().padded(&scratch, before, after, c.slack(k))
	w := image[T]{size: [3]int{c.Axes[0].Kernel, c.Axes[1].Kernel, c.Axes[2].Kernel}, channels: in}
	for n := range len(phases[0]) * len(phases[1]) * len(phases[2]) {
		var dxFirst, dyFirst, wFirst int
		dxRows, dyRows := [4]dim{{c.Batch, dx.sample()}}, [4]dim{{c.Batch, dy.sample()}}
		dyCols, wRows := [4]dim{3: {out, 1}}, [4]dim{3: {out, w.sample()}}
		for i, a := range c.Axes {
			first := n % len(phases[i])
			ph := phases[i][first]
			n /= len(phases[i])
			dxFirst += first * dx.stride(i)
			dyFirst += (ph.source + before[i]) * dy.stride(i)
			wFirst += ph.tap * w.stride(i)
			dxRows[i+1], dyRows[i+1] = dim{ph.inputs, a.Stride * dx.stride(i)}, dim{ph.inputs, dy.stride(i)}
			dyCols[i], wRows[i] = dim{ph.taps.size, -ph.back * dy.stride(i)}, dim{ph.taps.size, ph.taps.stride * w.stride(i)}
		}
		p := c.product(k)
		p.c = matrix[T]{data: c.X, rows: newAxis(dxFirst, dxRows[:]...), step: in}
		p.a = matrix[T]{dy.data, newAxis(dyFirst, dyRows[:]...), newAxis(0, dyCols[:]...), out}
		p.b = matrix[T]{c.W, newAxis(wFirst, wRows[:]...), straight(in, 1), out * w.sample()}
		p.keep = c.Keep
		if p.depthwise {
			p.b.cols = straight(c.In, taps)
		}
		p.run(mem)
	}
	return c.algorithm()
}

// A phase describes the inputs along an axis that are a stride apart.
type phase struct {
	inputs int // how many there are
	tap    int // the first tap that meets them
	taps   dim // how many do, and how far apart
	source int // the output in which the first tap meets the first input
	back   int // how many outputs earlier each next tap meets it
}

// phases lists the phases by their first input.
func (a Axis) phases() []phase {
	shared := gcd(a.Stride, a.Dilation)
	phases := make([]phase, min(a.Stride, a.Input))
	for first := range phases {
		ph := phase{inputs: ceilDiv(a.Input-first, a.Stride), back: a.Dilation / shared}
		for tap := range min(a.Kernel, a.Stride) {
			if place := first + a.Padding - tap*a.Dilation; place%a.Stride == 0 {
				ph.tap, ph.source = tap, place/a.Stride
				ph.taps = dim{ceilDiv(a.Kernel-tap, a.Stride/shared), a.Stride / shared}
				break
			}
		}
		phases[first] = ph
	}
	return phases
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
	if c.suitsWinograd(k) {
		winograd[T]{k, c.output(), c.input(), c.Axes[1].Padding, c.Axes[2].Padding}.filterGrad(&scratch, c.W)
		return "winograd"
	}
	out, row := c.Out/c.Groups, c.taps()*c.In/c.Groups
	x := c.patches(&scratch, k)
	dy := matrix[T]{c.Y, straight(x.rows.len(), c.Out), straight(out, 1), out}
	p := c.product(k)
	if !p.depthwise && row >= k.panel && x.cols.runsOf(k.panel) {
		p.a, p.b = matrix[T]{dy.data, dy.cols, dy.rows, dy.step}, x
		p.c = matrix[T]{data: c.W, rows: straight(out, row), step: out * row}
		p.run(mem)
		return c.algorithm()
	}

	// With few input channels, only the output channels can fill a vector.
	if p.depthwise {
		out, dy.cols = c.Out, straight(c.Out, 1)
	}
	p.a, p.b = matrix[T]{x.data, x.cols, x.rows, x.step}, dy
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
	switch {
	case c.depthwise():
		return "depthwise"
	case c.taps() == 1:
		return "pointwise"
	}
	return "direct"
}

// product starts one that has a matrix for each group, or a lane for each.
func (c *Conv[T]) product(k *kernels[T]) *product[T] {
	if c.depthwise() {
		return &product[T]{kernels: k, batch: 1, depthwise: true}
	}
	return &product[T]{kernels: k, batch: c.Groups}
}

// slack returns how far past its end the kernels may read an image.
func (c *Conv[T]) slack(k *kernels[T]) int {
	if c.depthwise() {
		return roundUp(c.In, k.lanes) - c.In
	}
	return 0
}

// patches returns X as the matrix, for each group, with a row for each output
// pixel and a column for each tap and input channel.
func (c *Conv[T]) patches(scratch *arena, k *kernels[T]) matrix[T] {
	padding := [3]int{c.Axes[0].Padding, c.Axes[1].Padding, c.Axes[2].Padding}
	x, in := c.input().padded(scratch, padding, padding, c.slack(k)), c.In/c.Groups
	rows, cols := [4]dim{{c.Batch, x.sample()}}, [4]dim{3: {in, 1}}
	for i, a := range c.Axes {
		rows[i+1], cols[i] = dim{a.Output(), a.Stride * x.stride(i)}, dim{a.Kernel, a.Dilation * x.stride(i)}
	}
	return matrix[T]{x.data, newAxis(0, rows[:]...), newAxis(0, cols[:]...), in}
}

// An image is a dense channels-last batch.
type image[T Float] struct {
	data     []T
	batch    int
	size     [3]int
	channels int
}

func (c *Conv[T]) input() image[T] {
	return image[T]{c.X, c.Batch, [3]int{c.Axes[0].Input, c.Axes[1].Input, c.Axes[2].Input}, c.In}
}

func (c *Conv[T]) output() image[T] {
	return image[T]{c.Y, c.Batch, [3]int{c.Axes[0].Output(), c.Axes[1].Output(), c.Axes[2].Output()}, c.Out}
}

func (m image[T]) pixels() int { return m.batch * m.size[0] * m.size[1] * m.size[2] }

func (m image[T]) sample() int { return m.size[0] * m.stride(0) }

func (m image[T]) stride(axis int) int {
	stride := m.channels
	for _, size := range m.size[axis+1:] {
		stride *= size
	}
	return stride
}

// padded returns m with zeros before and after it on each axis, and slack more
// at the very end. It copies only if there are any.
func (m image[T]) padded(scratch *arena, before, after [3]int, slack int) image[T] {
	p := m
	for i := range p.size {
		p.size[i] += before[i] + after[i]
	}
	if p.size == m.size && slack == 0 {
		return m
	}
	p.data = borrow[T](scratch, p.batch*p.sample()+slack)
	clear(p.data[p.batch*p.sample():])
	width, inner, left := p.stride(1), m.stride(1), before[2]*m.channels
	parallel.For(p.batch*p.size[0]*p.size[1], copyGrain/width, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			row, plane := p.data[i*width:][:width], i/p.size[1]
			n, d, h := plane/p.size[0], plane%p.size[0]-before[0], i%p.size[1]-before[1]
			if d < 0 || d >= m.size[0] || h < 0 || h >= m.size[1] {
				clear(row)
				continue
			}
			clear(row[:left])
			copy(row[left:], m.data[((n*m.size[0]+d)*m.size[1]+h)*inner:][:inner])
			clear(row[left+inner:])
		}
	})
	return p
}
