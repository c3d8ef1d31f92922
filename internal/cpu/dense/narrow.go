package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

// A product has a result's channels in the lanes of its vectors, so one that makes an image of
// three channels would leave most of them empty. Here a filter's taps fill them too: each pixel
// of Y is multiplied by the whole filter, and the products are added to the pixels of its window.

const scattered = "scattered"

// plane returns an image's axes. A sequence is a column, so that it can be cut into rows.
func (c *ConvData[T]) plane() (down, across Axis) {
	if c.Axes[1] == Unit {
		return c.Axes[2], Unit
	}
	return c.Axes[1], c.Axes[2]
}

// scatterShare estimates the time of [Conv.scatter] as a share of the direct InputGrad's.
func (c *ConvData[T]) scatterShare(lanes int) float64 {
	if c.Groups > 1 || c.Axes[0] != Unit || c.In > lanes/2 {
		return 1
	}
	const stepCost, runCost = 0.6, 4 // cycles to multiply a vector, and to start on a row of a window
	n, step := c.taps()*c.In, stepCost*float64(c.Out)
	down, _ := c.plane()
	return (step*float64(ceilDiv(n, lanes)) + float64(n+runCost*down.Kernel)) / (step * float64(c.taps()))
}

// ScattersInputGrad reports whether X has so few channels that its gradient takes this route.
func (c *ConvData[T]) ScattersInputGrad() bool { return c.scatterShare(vectorLanes[T]()) < 0.8 }

// scattersForward is the same for Y, whose route is that of the mirror's InputGrad.
func (c *ConvData[T]) scattersForward() bool {
	m, ok := c.mirror()
	return ok && m.scatterShare(vectorLanes[T]()) < 0.8*min(1, float64(c.output().pixels())/float64(c.input().pixels()))
}

func vectorLanes[T Element]() int {
	if sizeOf[T]() == 8 {
		return activeKernels[float64]().lanes
	}
	return activeKernels[float32]().lanes
}

// mirror returns the convolution, without its filter, in which X and Y have changed places.
func (c *ConvData[T]) mirror() (m ConvData[T], ok bool) {
	m, ok = ConvData[T]{Batch: c.Batch, In: c.Out, Out: c.In, Groups: c.Groups, X: c.Y, Y: c.X}, true
	for i, a := range c.Axes {
		m.Axes[i] = Axis{a.Output(), a.Kernel, 1, a.Dilation*(a.Kernel-1) - a.Padding, a.Dilation}
		ok = ok && a.Stride == 1 && m.Axes[i].Padding >= 0
	}
	return m, ok
}

func (c *Conv[T]) mirrored(scratch *arena) *Conv[T] {
	m, _ := c.mirror()
	m.W = borrow[T](scratch, c.Out*c.taps()*c.In)
	return &Conv[T]{ConvData: m}
}

// reflectFilter makes c's filter from its mirror's.
func (c *Conv[T]) reflectFilter(mirror []T) {
	taps := c.taps()
	for o := range c.Out {
		for tap := range taps {
			from, row := mirror[(taps-1-tap)*c.Out+o:], c.W[(o*taps+tap)*c.In:][:c.In]
			for i := range row {
				row[i] = from[i*taps*c.Out]
			}
		}
	}
}

// scatter writes X from Y, as InputGrad does, and gives it an ending. A task has some rows of one
// sample. Each element's terms come in the order of Y's pixels, however those rows are cut.
func (c *Conv[T]) scatter(scratch *arena, end ending[T]) {
	down, across := c.plane()
	n, channels := c.taps()*c.In, Offsets(c.Out, 1)
	stride, span := Padded(n), down.Dilation*(down.Kernel-1)+1
	filter := Pack(borrow[T](scratch, c.Out*stride), c.W, Offsets(c.Out, n), Offsets(n, 1))

	workers := int(min(float64(parallel.Workers()), 1+float64(c.output().pixels())*float64(c.Out*stride)/taskWork))
	bands := 1
	if workers > 1 { // neighbours both multiply the rows of Y whose windows they share
		bands = max(1, min(ceilDiv(2*workers, c.Batch), down.Input/(2*span)))
	}
	room := newBank[T](scratch, workers, chunkRows*stride)
	height, width, pitch := down.Output(), across.Output(), across.Input*c.In
	parallel.Do(c.Batch*bands, workers, func(task, worker int) {
		sample, products := task/bands, room.of(worker)
		top, bottom := parallel.Span(down.Input, bands, task%bands)
		at := (sample*down.Input + top) * pitch
		x := c.X[at:][:(bottom-top)*pitch]
		clear(x)
		first := ceilDiv(max(top+down.Padding-span+1, 0), down.Stride) * width
		last := min(ceilDiv(bottom+down.Padding, down.Stride), height) * width
		for ; first < last; first += chunkRows {
			count := min(chunkRows, last-first)
			filter.Multiply(products, stride, Left[T]{c.Y[(sample*height*width+first)*c.Out:], count, c.Out, channels}, n)
			for i, row, col := 0, first/width, first%width; i < count; i++ {
				addWindow(x, products[i*stride:][:n], row*down.Stride-down.Padding-top, col*across.Stride-across.Padding, down.Dilation, &across, c.In)
				if col++; col == width {
					row, col = row+1, 0
				}
			}
		}
		if end := end; end.mode != 0 {
			end.mode |= overwrite
			for i := 0; i < len(x); i += c.In {
				end.finish(c.X, x[i:][:c.In], at+i, 0)
			}
		}
	})
}

// addWindow adds terms, for each tap and channel, to those pixels of x that lie under a window whose corner
// is at row and col. The window's rows are step apart.
func addWindow[T Float](x, terms []T, row, col, step int, across *Axis, channels int) {
	pitch, run := across.Input*channels, across.Kernel*channels
	whole := across.Dilation == 1 && col >= 0 && col+across.Kernel <= across.Input
	for at := row * pitch; len(terms) > 0 && at < len(x); at, terms = at+step*pitch, terms[run:] {
		switch {
		case at < 0:
		case whole:
			addFew(x[at+col*channels:], terms[:run])
		default:
			for tap := range across.Kernel {
				if j := col + tap*across.Dilation; j >= 0 && j < across.Input {
					addFew(x[at+j*channels:], terms[tap*channels:][:channels])
				}
			}
		}
	}
}

// addFew is addTo for runs that are not worth a call.
func addFew[T Float](dst, src []T) {
	dst = dst[:len(src)]
	for i, v := range src {
		dst[i] += v
	}
}
