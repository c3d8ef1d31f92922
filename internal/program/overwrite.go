package program

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
)

// overwrite lets a kernel put a temporary where one lies that it is the last to read,
// if it reads each element only for the same element of the result. That lowers the
// peak, and the memory is in the cache already.
func overwrite(p *program) {
	u, to := p.usages(), slices.Repeat([]int{-1}, len(p.values))
	taken := make([]bool, len(p.values))
	for i, in := range p.instructions {
		for k := range in.operands {
			out := &in.operands[k]
			if out.reads() || p.values[out.value].kind != temporary || u[out.value].writes[0] != i || !p.covers(&out.view) {
				continue
			}
			for j := range in.operands {
				old := &in.operands[j]
				if !taken[old.value] && p.values[old.value].kind == temporary && u[old.value].last() == i &&
					p.values[old.value].size == p.values[out.value].size && mayOverwrite(in, out, old) {
					to[out.value], taken[old.value] = old.value, true
					break
				}
			}
		}
	}
	p.replaceValues(to)
}

func mayOverwrite(in *instruction, out, old *operand) bool {
	switch k := in.call.args.(type) {
	case *kernel.Map, *kernel.Fused:
	case *crossEntropyGrad:
		if old.slot != &k.X {
			return false
		}
	default:
		return false
	}
	for k := range in.operands {
		o := &in.operands[k]
		if o.value == old.value && (o.writes() || o.random || o.dtype != out.dtype || o.offset != out.offset || o.steps != out.steps || o.dims != out.dims) {
			return false
		}
	}
	return true
}
