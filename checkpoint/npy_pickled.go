package checkpoint

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/spoolml/spool/tensor"
)

// numpyFunction returns the name of the one in NumPy that makes o, or "".
func numpyFunction(o *object) string {
	if class := string(o.class); strings.HasPrefix(class, "numpy.") {
		return class[strings.LastIndexByte(class, '.')+1:]
	}
	return ""
}

func isScalar(o *object) bool { return numpyFunction(o) == "scalar" }

func isArray(o *object) bool {
	return isScalar(o) || numpyFunction(o) == "_reconstruct" || numpyFunction(o) == "_frombuffer"
}

// describeArray returns a pickled array's or scalar's header, and its bytes or objects.
func describeArray(o *object) (h arrayHeader, content any, err error) {
	var dtype, shape any
	switch state := sequence(o.state); {
	case isScalar(o) && len(o.args) == 2:
		dtype, content = o.args[0], o.args[1]
	case numpyFunction(o) == "_frombuffer" && len(o.args) == 4:
		content, dtype, shape = o.args[0], o.args[1], o.args[2]
		order, _ := o.args[3].(string)
		h.fortran = order == "F"
	case len(state) == 5:
		shape, dtype, content = state[1], state[2], state[4]
		h.fortran, _ = state[3].(bool)
	}
	d, _ := dtype.(*object)
	sizes, ok := naturals(sequence(shape))
	if d == nil || len(d.args) == 0 || len(sequence(d.state)) < 2 || !ok {
		return h, nil, unsupportedf("it is a kind of NumPy array that is not supported")
	}
	h.kind, _ = d.args[0].(string)
	h.order, _ = sequence(d.state)[1].(string)
	if text, ok := content.(string); ok { // Python 2's bytes
		content = []byte(text)
	}
	h.shape, err = toShape(sizes)
	return h, content, err
}

func (t *flattener) arrayTensor(o *object) (*tensor.Tensor, error) {
	h, content, err := describeArray(o)
	if err != nil {
		return nil, err
	}
	data, _ := content.([]byte)
	return h.tensor(bytes.NewReader(data), int64(len(data)), t.budget)
}

// pickledArray files numbers as a tensor, and a scalar or strings as notes.
func (t *flattener) pickledArray(at place, o *object) error {
	h, content, err := describeArray(o)
	if err != nil {
		return t.file.skipTensor(at.name, err)
	}
	if objects, ok := content.(*list); ok {
		if len(h.shape) == 0 && len(objects.items) == 1 { // how numpy.save wraps a dictionary
			if inner, ok := objects.items[0].(*object); !ok || !isArray(inner) {
				return t.flatten(at, objects.items[0])
			}
		}
		return t.flatten(at, objects)
	}
	if data, _ := content.([]byte); h.isText() {
		return t.strings(at, h, bytes.NewReader(data), int64(len(data)))
	}
	x, err := t.arrayTensor(o)
	switch {
	case err != nil:
		return t.file.skipTensor(at.name, err)
	case !isScalar(o):
		return t.add(at.name, whole(x), nil)
	case x.DType() == tensor.Bool:
		t.note(at.name, fmt.Sprint(tensor.Item[bool](x)))
	case x.DType() == tensor.Float64:
		t.note(at.name, fmt.Sprint(tensor.Item[float64](x)))
	case x.DType().IsFloat():
		t.note(at.name, fmt.Sprint(tensor.Item[float32](x)))
	default:
		t.note(at.name, fmt.Sprint(tensor.Item[int64](x)))
	}
	return nil
}
