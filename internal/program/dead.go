package program

import "slices"

// dropDeadWork removes the instructions whose results nothing reads and nobody holds.
func dropDeadWork(p *program) {
	wanted := make([]bool, len(p.values))
	for v := range p.values {
		wanted[v] = p.values[v].kind != temporary
	}
	for i, in := range slices.Backward(p.instructions) {
		needed := in.barrier
		for k := range in.operands {
			needed = needed || in.operands[k].writes() && wanted[in.operands[k].value]
		}
		if !needed {
			p.instructions[i] = nil
			continue
		}
		for k := range in.operands {
			if o := &in.operands[k]; o.reads() {
				wanted[o.value] = true
			}
		}
	}
	p.dropNil()
}
