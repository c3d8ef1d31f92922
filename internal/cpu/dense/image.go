package dense

import "github.com/spoolml/spool/internal/cpu/parallel"

// An image is a dense channels-last batch.
type image[T Element] struct {
	data     []T
	batch    int
	size     [3]int
	channels int
}

func (c *ConvData[T]) input() image[T] {
	return image[T]{c.X, c.Batch, [3]int{c.Axes[0].Input, c.Axes[1].Input, c.Axes[2].Input}, c.In}
}

func (c *ConvData[T]) output() image[T] {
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

// padded returns m with zeros before and after it on each axis. It copies only if there are any.
func (m image[T]) padded(scratch *arena, before, after [3]int) image[T] {
	p := m
	for i := range p.size {
		p.size[i] += before[i] + after[i]
	}
	if p.size == m.size {
		return m
	}
	p.data = borrow[T](scratch, p.batch*p.sample())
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
