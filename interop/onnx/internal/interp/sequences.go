package interp

import (
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// sequences has the operators on lists of tensors, which exporters use inside a graph.
var sequences = map[string]func(c *call) value{
	"SequenceEmpty":     func(*call) value { return listOf(nil) },
	"SequenceConstruct": func(c *call) value { return listOf(c.args) },
	"SequenceLength":    func(c *call) value { return known(tensor.Scalar(len(c.items()))) },
	"SequenceAt":        func(c *call) value { return c.items()[c.position(1, 0)] },
	"SequenceInsert": func(c *call) value {
		return listOf(slices.Insert(slices.Clone(c.items()), c.position(2, len(c.items())), c.args[1]))
	},
	"SequenceErase": func(c *call) value {
		at := c.position(1, -1)
		return listOf(slices.Delete(slices.Clone(c.items()), at, at+1))
	},
	"ConcatFromSequence": func(c *call) value { return c.frame.compute(c.worker(concatenate), c.items())[0] },
	"SplitToSequence": func(c *call) value {
		if c.peek(0).Dim(c.axis(0)) == 0 && !c.has(1) {
			return listOf(nil)
		}
		return listOf(c.frame.compute(c.worker(splitEvenly), c.args))
	},
}

func listOf(items []value) value { return value{items: &items} }

func (c *call) items() []value {
	if len(c.args) == 0 || c.args[0].items == nil {
		kernel.Failf("input 0 is not a sequence")
	}
	return *c.args[0].items
}

// position returns a place in the sequence, counted from its front.
func (c *call) position(i, otherwise int) int {
	at, n := first(c.list(i, ""), otherwise), len(c.items())
	if at < -n || at > n {
		kernel.Failf("position %d is out of range for a sequence of %d", at, n)
	}
	return bound(at, n, 0, n)
}

// worker returns a node with n's attributes and an ordinary operator, which the host can work out.
func (n *node) worker(run operator) *node { return &node{attrs: n.attrs, run: run} }

func concatenate(c *call) *tensor.Tensor {
	if c.is("new_axis") {
		return c.Stack(c.int("axis", 0), c.all()...)
	}
	return c.Concat(c.int("axis", 0), c.all()...)
}

func splitEvenly(c *call) *tensor.Tensor {
	x, axis, sizes := c.in(0), c.axis(0), c.list(1, "")
	if !c.has(1) || c.peek(1).Rank() == 0 {
		size := first(sizes, 1)
		if sizes = nil; size < 1 {
			kernel.Failf("cannot split into parts of %d", size)
		}
		for left := x.Dim(axis); left > 0; left -= size {
			sizes = append(sizes, min(size, left))
		}
	}
	parts := c.Split(x, axis, sizes...)
	if !c.has(1) && c.int("keepdims", 1) == 0 {
		parts = mapped(parts, func(part *tensor.Tensor) *tensor.Tensor { return c.Squeeze(part, axis) })
	}
	return c.outputs(parts...)
}
