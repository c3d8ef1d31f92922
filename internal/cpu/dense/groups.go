package dense

import (
	"sync/atomic"

	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
)

// A group of fewer channels than a tile has columns leaves most of each vector idle. So
// neighbouring groups run as one, whose filters have zeros for one another's channels.

// groupsToMerge returns how many groups make one that fills its vectors, or 1.
func (c *ConvData[T]) groupsToMerge() int {
	const widest = 48
	in, out := c.In/c.Groups, c.Out/c.Groups
	if c.depthwise() || in%line == 0 && out%line == 0 {
		return 1
	}
	for n := 2; n*max(in, out) <= widest; n++ {
		if c.Groups%n == 0 && n*in%line == 0 && n*out%line == 0 {
			return n
		}
	}
	return 1
}

// merged returns c with n groups for each one, and room for its weights.
func (c *Conv[T]) merged(scratch *arena, n int) *Conv[T] {
	wide := *c
	wide.Groups, wide.W, wide.Keep = c.Groups/n, borrow[T](scratch, n*c.Out*c.taps()*c.In/c.Groups), nil
	return &wide
}

// eachTap calls f with each tap of each filter, and its place in wide's weights.
func (c *Conv[T]) eachTap(wide *Conv[T], f func(own, there []T)) {
	in, out, n := c.In/c.Groups, c.Out/c.Groups, c.Groups/wide.Groups
	for i := range c.Out * c.taps() {
		f(c.W[i*in:][:in], wide.W[(i*n+i/c.taps()/out%n)*in:][:in])
	}
}

// mergedFor returns the merged form of c for a pass that reads the given image, or nil.
// The image must be finite, or the zeros would spread a NaN to other groups.
func (c *Conv[T]) mergedFor(scratch *arena, image []T) *Conv[T] {
	n := c.groupsToMerge()
	if n == 1 || !finite(image) {
		return nil
	}
	wide := c.merged(scratch, n)
	clear(wide.W)
	c.eachTap(wide, func(own, there []T) { copy(there, own) })
	return wide
}

// finite reports whether x surely holds no NaN or infinity.
func finite[T Float](x []T) bool {
	var doubt atomic.Bool
	parallel.For(len(x), 4*copyGrain, func(lo, hi int) {
		if vec.IsNaN(0 * vec.For[T]().Sum(x[lo:hi])) {
			doubt.Store(true)
		}
	})
	return !doubt.Load()
}
