package program

import "github.com/spoolml/spool/internal/kernel"

// alternateDirections makes each large fused kernel go through its places the other way
// from the large kernel before it. It then starts on what that one has left in the cache.
func alternateDirections(p *program) {
	const large = 4 << 20 // bytes
	reversed := false
	for _, in := range p.instructions {
		bytes := 0
		for k := range in.operands {
			bytes += in.operands[k].bytes()
		}
		if bytes < large {
			continue
		}
		k, fused := in.call.args.(*kernel.Fused)
		if reversed = fused && !reversed; reversed {
			k.Reversed = true
		}
	}
}
