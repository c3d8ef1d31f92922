package program

import "github.com/spoolml/spool/internal/kernel"

// alternate makes each fused kernel begin where the last large kernel ended, which is what that one
// has left in the cache. Other kernels end at the last places, so a fused one mostly begins there.
func alternate(p *program) {
	const large = 8 << 20 // bytes
	atFirst := false
	for _, in := range p.instructions {
		k, fused := callOf[kernel.Fused](in)
		if fused {
			k.Forwards = atFirst
		}
		if (fused || atFirst) && in.bytes() >= large {
			atFirst = fused && !k.Forwards
		}
	}
}
