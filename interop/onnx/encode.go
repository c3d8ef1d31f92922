package onnx

import (
	"context"
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

const (
	irVersion = 8
	opset     = 18
)

var elementTypes = map[tensor.DType]int{
	tensor.Float32: 1, tensor.Uint8: 2, tensor.Int64: 7, tensor.Bool: 9,
	tensor.Float16: 10, tensor.Float64: 11, tensor.BFloat16: 16,
}

// A message is an encoded protocol buffer. Field numbers are onnx.proto's.
type message []byte

func (m message) tag(field, wireType int) message {
	return binary.AppendUvarint(m, uint64(field<<3|wireType))
}

func (m message) ints(field int, values ...int) message {
	for _, v := range values {
		m = binary.AppendUvarint(m.tag(field, 0), uint64(v))
	}
	return m
}

func (m message) float(field int, v float64) message {
	return binary.LittleEndian.AppendUint32(m.tag(field, 5), math.Float32bits(float32(v)))
}

func (m message) bytes(field int, data []byte) message {
	return append(binary.AppendUvarint(m.tag(field, 2), uint64(len(data))), data...)
}

func (m message) strings(field int, values ...string) message {
	for _, v := range values {
		m = m.bytes(field, []byte(v))
	}
	return m
}

// encode returns a ModelProto.
func (g *graph) encode() message {
	var m message
	for _, n := range g.nodes {
		m = m.bytes(1, n.encode())
	}
	m = m.strings(2, "model")
	for _, w := range g.weights {
		m = m.bytes(5, w.encode())
	}
	for _, l := range g.literals {
		m = m.bytes(5, l.encode())
	}
	for _, p := range g.inputs {
		m = m.bytes(11, p.encode(g.sizes))
	}
	for _, p := range g.outputs {
		m = m.bytes(12, p.encode(g.sizes))
	}
	return message{}.ints(1, irVersion).strings(2, "spool").bytes(8, message{}.ints(2, opset)).bytes(7, m)
}

// encode returns a NodeProto.
func (n node) encode() message {
	m := message{}.strings(1, n.inputs...).strings(2, n.outputs...).strings(3, n.outputs[0]).strings(4, n.op)
	for _, name := range slices.Sorted(maps.Keys(n.attrs)) {
		a := message{}.strings(1, name)
		switch v := n.attrs[name].(type) {
		case float64:
			a = a.float(2, v).ints(20, 1)
		case int:
			a = a.ints(3, v).ints(20, 2)
		case string:
			a = a.strings(4, v).ints(20, 3)
		case []int:
			a = a.ints(8, v...).ints(20, 7)
		}
		m = m.bytes(5, a)
	}
	return m
}

// encode returns a TensorProto.
func (w weight) encode() message {
	x := w.value
	return message{}.ints(1, x.Shape()...).ints(2, elementTypes[x.DType()]).strings(8, w.name).bytes(9, tensor.ToBytes(x))
}

func (l literal) encode() (m message) {
	x := tensor.FromSlice(l.values)
	if l.scalar {
		x = x.Reshape()
	}
	kernel.Check(ops.Run(context.Background(), tensor.Host(), func(c *ops.Context) error {
		m = weight{l.name, ops.Cast(c, x, l.dtype)}.encode()
		return nil
	}))
	return m
}

// encode returns a ValueInfoProto.
func (p port) encode(sizes []string) message {
	var shape message
	for _, size := range p.shape {
		var dim message
		if size >= 0 {
			dim = dim.ints(1, size)
		} else if size != anySize {
			dim = dim.strings(2, sizes[firstNamedSize-size])
		}
		shape = shape.bytes(1, dim)
	}
	tensorType := message{}.ints(1, elementTypes[p.dtype]).bytes(2, shape)
	return message{}.strings(1, p.name).bytes(2, message{}.bytes(1, tensorType))
}
