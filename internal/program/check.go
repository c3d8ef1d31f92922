package program

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spoolml/spool/internal/layout"
)

// check returns the first way in which the program is not well formed.
func (p *program) check() error {
	written := make([]bool, len(p.values))
	for i, in := range p.instructions {
		if err := p.checkInstruction(in, written); err != nil {
			return fmt.Errorf("instruction %d, %s: %w", i, p.text(in), err)
		}
	}
	return cmp.Or(p.checkAside(), p.checkArena())
}

// checkAside looks for a value that both sides use before a join, and one of them changes.
func (p *program) checkAside() error {
	var open run
	for i, in := range p.instructions {
		if in.joins() {
			open = run{}
		} else if in.aside {
			open.add(in)
		} else if open.clashes(in) {
			return fmt.Errorf("instruction %d, %s, must wait for work that is set aside", i, p.text(in))
		}
	}
	if len(open.members) > 0 {
		return errors.New("work that is set aside is never joined")
	}
	return nil
}

func (p *program) checkInstruction(in *instruction, written []bool) error {
	var axes grid
	for k := range in.operands {
		o := &in.operands[k]
		switch {
		case !o.random && o.len() > 0 && o.offset+layout.Span(o.shape(), o.strides()) > p.elements(&o.view):
			return fmt.Errorf("operand %d lies beyond its value", k)
		case !o.writes() && !written[o.value] && p.values[o.value].kind == temporary && o.len() > 0:
			return fmt.Errorf("operand %d is read before anything writes it", k)
		case in.call != nil && o.slot == nil:
			return fmt.Errorf("operand %d has no field", k)
		case in.call == nil && (o.len() != in.places() || o.writes() != (k == 0) || o.view != o.flat(layout.RowMajor) || !axes.fit(&o.view)):
			return fmt.Errorf("operand %d does not fit the loop", k)
		}
	}
	for _, o := range in.operands {
		written[o.value] = written[o.value] || o.writes()
	}
	return nil
}

// checkArena looks for temporaries that share memory while both are in use.
func (p *program) checkArena() error {
	var inUse, all []*value
	for v := range p.values {
		if p.arena > 0 && p.values[v].room() > 0 {
			all = append(all, &p.values[v])
		}
	}
	slices.SortFunc(all, func(a, b *value) int { return a.first - b.first })
	for _, v := range all {
		inUse = slices.DeleteFunc(inUse, func(other *value) bool { return other.last < v.first })
		if v.end() > p.arena || slices.ContainsFunc(inUse, func(other *value) bool { return v.offset < other.end() && other.offset < v.end() }) {
			return fmt.Errorf("the %d bytes at %d are not free at instruction %d", v.size, v.offset, v.first)
		}
		inUse = append(inUse, v)
	}
	return nil
}
