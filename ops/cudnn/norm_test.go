package cudnn

import (
	"fmt"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// These are the calls that only a compiled step makes, and sizes that fill the card.
func TestRowNorm(t *testing.T) {
	for i, c := range []struct {
		shape  []int
		order  layout.Order
		groups int
	}{
		{[]int{20000, 96}, nchw, 1}, {[]int{3000, 768}, nchw, 1}, {[]int{150, kernel.MaxRow}, nchw, 1}, {[]int{9, 4099}, nchw, 1},
		{[]int{2, 320, 4096}, layout.ChannelsLast(3), 32}, {[]int{2, 6, 100_000}, nchw, 3},
	} {
		t.Run(fmt.Sprint(c.shape), func(t *testing.T) {
			t.Parallel()
			dev := openGPU(t)
			in, out := floatTypes[i%2], floatTypes[1-i%2]
			agreeWithin(t, dev, "results", 1e-4, func(b *bench) results {
				vector := func() *tensor.Tensor { return b.random(tensor.Float32, nchw, c.shape[1]) }
				n := &kernel.RowNorm{
					X: b.random(in, c.order, c.shape...), Y: b.blank(out, c.order, c.shape...), Scale: vector(), Bias: vector(),
					InvStd: b.blank(tensor.Float32, nchw, c.shape[0], c.groups), Groups: c.groups, Eps: 1e-5,
				}
				if i != 2 {
					n.Mean = b.like(n.InvStd)
				}
				b.RowNorm(n)
				g := &kernel.RowNormGrad{
					DX: b.random(in, c.order, c.shape...), DScale: vector(), DBias: vector(), DY: b.random(out, c.order, c.shape...),
					X: n.X, Scale: n.Scale, Mean: n.Mean, InvStd: n.InvStd, Groups: c.groups,
				}
				g.Addend = g.DX
				b.RowNormGrad(g)
				return results{"y": n.Y, "dx": g.DX, "dscale": g.DScale, "dbias": g.DBias}
			})
		})
	}
}
