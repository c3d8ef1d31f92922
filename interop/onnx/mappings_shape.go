package onnx

import (
	"slices"

	"github.com/spoolml/spool/tensor"
)

func shaping() map[string]mapping {
	return map[string]mapping{
		"Reshape":   func(s *site) string { return s.reshape(s.in(0), s.Output.Shape()...) },
		"Expand":    func(s *site) string { return s.op("Expand", s.in(0), s.ints(s.Output.Shape()...)) },
		"Squeeze":   func(s *site) string { return s.op("Squeeze", s.in(0), s.ints(s.int(0))) },
		"Unsqueeze": func(s *site) string { return s.op("Unsqueeze", s.in(0), s.ints(s.int(0))) },
		"Permute": func(s *site) string {
			axes := slices.Clone(s.Args[0].([]int))
			for i, axis := range axes {
				axes[i] = s.axis(axis)
			}
			return s.transpose(axes)
		},
		"Transpose": func(s *site) string {
			axes, a, b := upTo(s.Output.Rank()), s.axis(s.int(0)), s.axis(s.int(1))
			axes[a], axes[b] = b, a
			return s.transpose(axes)
		},
		"Slice": func(s *site) string { return s.slice(s.in(0), s.int(0), s.int(1), s.int(2), s.int(3)) },
		"Select": func(s *site) string {
			return s.along("Gather", s.in(0), s.scalar(tensor.Int64, float64(s.int(1))))
		},
		"IndexSelect": func(s *site) string { return s.along("Gather", s.in(0), s.raw(1)) },
		"Gather":      func(s *site) string { return s.along("GatherElements", s.in(0), s.raw(1)) },
		"ScatterAdd": func(s *site) string {
			return s.with("ScatterElements", attrs{"axis": s.int(0), "reduction": "add"}, s.in(0), s.raw(1), s.in(2))
		},
		"Concat": func(s *site) string { return s.along("Concat", s.all()...) },
		"Pad": func(s *site) string {
			return s.pad(s.arithmetic().in(0), s.Args[0].([]int), s.Args[1].([]int), s.float(2))
		},
	}
}

func reductions() map[string]mapping {
	return map[string]mapping{
		"Sum": reduce("ReduceSum"), "Mean": reduce("ReduceMean"), "Max": reduceExtreme("Max"), "Min": reduceExtreme("Min"),
		"ArgMax": place("ArgMax"), "ArgMin": place("ArgMin"), "TopK": ranked(1), "BottomK": ranked(0),
		"Softmax":    func(s *site) string { return s.along("Softmax", s.in(0)) },
		"LogSoftmax": func(s *site) string { return s.along("LogSoftmax", s.in(0)) },
		"CumSum": func(s *site) string {
			return s.op("CumSum", s.arithmetic().in(0), s.scalar(tensor.Int64, float64(s.int(0))))
		},
	}
}

// along adds an operator whose axis is the call's first argument.
func (s *site) along(op string, inputs ...string) string {
	return s.with(op, attrs{"axis": s.int(0)}, inputs...)
}

// axis counts an axis of the first input from the front.
func (s *site) axis(axis int) int {
	if axis < 0 {
		return axis + s.Inputs[0].Rank()
	}
	return axis
}

func upTo(n int) []int {
	list := make([]int, n)
	for i := range list {
		list[i] = i
	}
	return list
}

func (s *site) transpose(axes []int) string {
	if slices.IsSorted(axes) {
		return s.in(0)
	}
	return s.with("Transpose", attrs{"perm": axes}, s.in(0))
}

func (s *site) slice(x string, axis, start, stop, step int) string {
	bound := func(at int) string {
		l := intList([]int{at})
		l.bound = true
		return s.literal(l)
	}
	return s.op("Slice", x, bound(start), bound(stop), s.ints(axis), s.ints(step))
}

func (s *site) pad(x string, before, after []int, value float64) string {
	rank := s.Output.Rank()
	return s.op("Pad", x, s.ints(slices.Concat(before[:rank], after[:rank])...), s.number(value))
}

func reduce(op string) mapping {
	return func(s *site) string {
		inputs := []string{s.arithmetic().in(0)}
		if axes := s.Args[0].([]int); len(axes) > 0 {
			inputs = append(inputs, s.ints(axes...))
		}
		return s.with(op, attrs{"keepdims": 0}, inputs...)
	}
}

// reduceExtreme picks integers by their places; see extreme.
func reduceExtreme(op string) mapping {
	return func(s *site) string {
		if s.arithmetic().work.IsFloat() {
			return reduce("Reduce" + op)(s)
		}
		x, axes := s.in(0), s.Args[0].([]int)
		if len(axes) == 0 {
			axes = upTo(s.Inputs[0].Rank())
		}
		for _, axis := range axes {
			x = s.with("GatherElements", attrs{"axis": axis}, x, s.with("Arg"+op, attrs{"axis": axis}, x))
		}
		return s.reshape(x, s.Output.Shape()...)
	}
}

func place(op string) mapping {
	return func(s *site) string {
		s.work = max(s.Inputs[0].DType(), tensor.Uint8)
		return s.with(op, attrs{"axis": s.int(0), "keepdims": 0}, s.in(0))
	}
}

// ranked gives only the places: the tape gathers the values by them.
func ranked(largest int) mapping {
	return func(s *site) string {
		s.work = max(s.Inputs[0].DType(), tensor.Int64)
		s.with("TopK", attrs{"axis": s.int(1), "largest": largest}, s.in(0), s.ints(s.int(0)))
		return s.further("places")
	}
}
