package dense

// Each pass of a convolution is a product for each group, or several.

func (c *ConvData[T]) forwardFactors(scratch *arena) factors[T] {
	y := matrix[T]{data: c.Y, rows: straight(c.output().pixels(), c.Out), step: c.Out / c.Groups}
	return factors[T]{c.Groups, y, c.patches(scratch), c.filters()}
}

// inputGradFactors returns those of each of the [ConvData.backwardSweeps].
func (c *ConvData[T]) inputGradFactors(scratch *arena) (all []factors[T]) {
	in, out, taps := c.In/c.Groups, c.Out/c.Groups, c.taps()
	sweeps := c.backwardSweeps(in)
	before, after := overhang(sweeps, func(sw *sweep, i int) int { return sw.size[i] - c.Axes[i].Output() })
	dx, dy := c.input(), c.output().padded(scratch, before, after)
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
		all = append(all, factors[T]{
			batch: c.Groups,
			c:     matrix[T]{data: c.X, rows: newAxis(dxFirst, dxRows[:]...), step: in},
			a:     matrix[T]{dy.data, newAxis(dyFirst, dyRows[:]...), newAxis(0, dyCols[:]...), out},
			b:     matrix[T]{c.W, newAxis(sw.weights.first, w[2], w[1], w[0], dim{out, taps * in}), straight(in, 1), out * taps * in},
		})
	}
	return all
}

func (c *ConvData[T]) weightGradFactors(scratch *arena) factors[T] {
	out, w := c.Out/c.Groups, c.filters()
	dy := matrix[T]{c.Y, straight(out, 1), straight(c.output().pixels(), c.Out), out}
	return factors[T]{c.Groups, w.flipped(), dy, c.patches(scratch)}
}

// filters returns W as the matrix, for each group, with a column for each output channel.
func (c *ConvData[T]) filters() matrix[T] {
	out, filter := c.Out/c.Groups, c.taps()*c.In/c.Groups
	return matrix[T]{c.W, straight(filter, 1), straight(out, filter), out * filter}
}

// patches returns X as the matrix, for each group, with a row for each output
// pixel and a column for each tap and input channel.
func (c *ConvData[T]) patches(scratch *arena) matrix[T] {
	padding := [3]int{c.Axes[0].Padding, c.Axes[1].Padding, c.Axes[2].Padding}
	x, in := c.input().padded(scratch, padding, padding), c.In/c.Groups
	rows, cols := [4]dim{{c.Batch, x.sample()}}, [4]dim{3: {in, 1}}
	for i, a := range c.Axes {
		rows[i+1], cols[i] = dim{a.Output(), a.Stride * x.stride(i)}, dim{a.Kernel, a.Dilation * x.stride(i)}
	}
	return matrix[T]{x.data, newAxis(0, rows[:]...), newAxis(0, cols[:]...), in}
}
