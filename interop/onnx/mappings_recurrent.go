package onnx

import (
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

func recurrences() map[string]mapping {
	return map[string]mapping{"Recurrent": recurrent, "RecurrentEnd": recurrentEnd}
}

// The places of a Recurrent call's inputs.
const (
	stepsAt = iota
	weightAt
	biasAt
	lengthsAt
	startAt // of h, and then of c
)

var cells = map[ops.Cell]struct {
	op    string
	gates []int // the tape's, in ONNX's order
}{ops.RNNCell: {"RNN", []int{0}}, ops.GRUCell: {"GRU", []int{1, 0, 2}}, ops.LSTMCell: {"LSTM", []int{0, 3, 1, 2}}}

func recurrent(s *site) string {
	x, weight := s.Inputs[stepsAt], s.Inputs[weightAt]
	if x.DType() != tensor.Float32 { // which is all that onnxruntime can run
		return s.composed()
	}
	cell, directions, rows, hidden := cells[s.Args[1].(ops.Cell)], weight.Dim(0), weight.Dim(1), weight.Dim(2)
	// reordered gives v the shape [directions, rows, rest…], with its gates in ONNX's order.
	reordered := func(v string, rest ...int) string {
		gates := s.with("Gather", attrs{"axis": 1}, s.reshape(v, directions, len(cell.gates), -1), s.ints(cell.gates...))
		return s.reshape(gates, append([]int{directions, rows}, rest...)...)
	}
	bias := func(b *tensor.Tensor) string {
		if b == nil {
			return s.op("Expand", s.number(0), s.ints(directions, rows))
		}
		return reordered(s.of(b))
	}

	// The operator projects its input, which for the tape a Linear has done already.
	var projection string
	var projectionBias *tensor.Tensor
	if c := s.tr.calls[x]; c.Op == "Linear" {
		x, projection, projectionBias = c.Inputs[0], s.of(c.Inputs[1]), c.Inputs[2]
	} else {
		projection = s.op("EyeLike", s.op("Expand", s.number(0), s.ints(x.Dim(2), x.Dim(2))))
	}
	inputs := []string{
		s.with("Transpose", attrs{"perm": []int{1, 0, 2}}, s.of(x)), reordered(projection, x.Dim(2)), reordered(s.of(weight), hidden),
		s.with("Concat", attrs{"axis": 1}, bias(projectionBias), bias(s.Inputs[biasAt])), "", "", "",
	}
	if s.Inputs[lengthsAt] != nil {
		const int32Type = 6
		inputs[4] = s.with("Cast", attrs{"to": int32Type}, s.raw(lengthsAt))
	}
	for i, start := range s.Inputs[startAt:] {
		if start != nil {
			inputs[5+i] = s.of(start)
		}
	}
	a := attrs{"hidden_size": hidden, "direction": [...]string{"forward", "bidirectional"}[directions-1]}
	states := 1
	switch cell.op {
	case "GRU":
		a["linear_before_reset"] = 1
	case "LSTM":
		states = 2
	}
	y := s.with(cell.op, a, inputs[:5+states]...)
	for range states {
		s.tr.ends[s.Output] = append(s.tr.ends[s.Output], s.further("state"))
	}
	return s.op("Reshape", s.with("Transpose", attrs{"perm": []int{2, 0, 1, 3}}, y), s.ints(0, 0, directions*hidden))
}

// recurrentEnd gives one part of the last state of the Recurrent call that made its input.
func recurrentEnd(s *site) string {
	layer, part := s.tr.calls[s.Inputs[0]], s.int(1)
	if layer.Inputs[stepsAt].DType() != tensor.Float32 {
		return s.composed()
	}
	s.raw(0)
	end, lengths, start := s.tr.ends[s.Inputs[0]][part], layer.Inputs[lengthsAt], layer.Inputs[startAt+part]
	if lengths == nil || start == nil {
		return end
	}
	// For an empty sequence onnxruntime gives zeros, in place of the state that it started with.
	empty := s.op("Equal", s.op("Unsqueeze", s.tr.value(lengths, s.origin), s.ints(1)), s.scalar(tensor.Int64, 0))
	return s.op("Where", empty, s.of(start), end)
}
