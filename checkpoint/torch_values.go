package checkpoint

import (
	"strings"

	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func isTensor(o *object) bool {
	return strings.HasPrefix(string(o.class), "torch._utils._rebuild_") || o.class == "torch._tensor._rebuild_from_type_v2"
}

// A view is a tensor that has been checked to lie within its storage.
type view struct {
	storage        *storage
	offset         int
	shape, strides []int
	loose          bool
}

// whole returns the view of a loose tensor that has been read already.
func whole(x *tensor.Tensor) view {
	return view{storage: &storage{data: x}, shape: x.Shape(), strides: x.Strides(), loose: true}
}

func (v view) tensor() *tensor.Tensor {
	if layout.Len(v.shape) == 0 {
		return tensor.Zeros(v.storage.data.DType(), v.shape...)
	}
	return v.storage.data.Strided(v.offset, v.shape, v.strides).Retain()
}

// view reads the call that PyTorch would rebuild a tensor with.
func (t *flattener) view(o *object) (view, error) {
	for range maxNesting {
		switch function := strings.TrimPrefix(string(o.class), "torch._utils._rebuild_"); {
		case (function == "tensor" || function == "tensor_v2") && len(o.args) >= 4:
			return t.strided(o.args, "")
		case function == "tensor_v3" && len(o.args) > 6:
			dtype, _ := o.args[6].(global)
			return t.strided(o.args, dtype)
		case isArray(o):
			x, err := t.arrayTensor(o)
			if err != nil {
				return view{}, err
			}
			v := whole(x)
			v.loose = false
			return v, nil
		case (strings.HasPrefix(function, "parameter") || strings.HasPrefix(function, "device_tensor_from") || function == "xla_tensor") && len(o.args) > 0:
			inner, ok := o.args[0].(*object)
			if !ok {
				return view{}, badf("a parameter holds no tensor")
			}
			o = inner
		case function == "torch._tensor._rebuild_from_type_v2" && len(o.args) > 2:
			class, _ := o.args[0].(global)
			o = &object{class: class, args: sequence(o.args[2])}
		case function == "sparse_tensor":
			return view{}, unsupportedf("it is sparse (made by %q): call to_dense() before saving", o.class)
		case function == "qtensor":
			return view{}, unsupportedf("it is quantized: call dequantize() before saving")
		default:
			return view{}, unsupportedf("only dense tensors with values are supported, and this one is made by %.200q", o.class)
		}
	}
	return view{}, badf("the pickle is nested above the limit of %d", maxNesting)
}

// strided reads (storage, offset, shape, strides, requires_grad, hooks, …, flags).
// A dtype is given if the storage has none.
func (t *flattener) strided(args tuple, dtype global) (view, error) {
	if o, ok := args[0].(*object); ok && o.class == "torch.storage._load_from_bytes" {
		return view{}, unsupportedf("it was saved with pickle.dump: save it with torch.save")
	}
	s, base, err := t.storage(args[0])
	if err != nil {
		return view{}, err
	}
	if err := s.claim(dtype); err != nil {
		return view{}, err
	}
	if flags, ok := args[len(args)-1].(*dict); ok && len(args) > 6 && len(flags.pairs) > 0 {
		return view{}, unsupportedf("it is lazily negated: call resolve_neg() before saving")
	}
	if rank := len(sequence(args[2])); rank > layout.MaxRank {
		return view{}, tooManyAxes(rank)
	}
	sizes, sizesOK := naturals(sequence(args[2]))
	steps, stepsOK := naturals(sequence(args[3]))
	offset, offsetOK := args[1].(int64)
	if !sizesOK || !stepsOK || !offsetOK || offset < 0 || len(sizes) != len(steps) {
		return view{}, badf("it needs an offset, and as many strides as sizes, none negative")
	}
	v := view{storage: s, strides: make([]int, len(sizes))}
	if v.shape, err = toShape(sizes); err != nil || layout.Len(v.shape) == 0 {
		return v, err
	}
	if uint64(layout.Len(v.shape))*uint64(s.element.size) > t.budget.limit { // a stride of 0 repeats elements
		return v, unsupportedf("its repeats unpack to more than the limit of %d bytes for a file of this size", t.budget.limit)
	}
	count := int64(s.count())
	room := count - base - min(offset, count) - 1 // past the first element
	for i, size := range sizes {
		switch {
		case size == 1:
			v.strides[i] = 1
		case room < 0 || steps[i] > room/(size-1):
			room = -1
		default:
			room -= steps[i] * (size - 1)
			v.strides[i] = int(steps[i])
		}
	}
	if room < 0 {
		return v, badf("shape %v with strides %v at offset %d is out of range of a storage of %d elements", sizes, steps, offset, count)
	}
	v.offset = int(base + offset)
	return v, nil
}

// naturals returns items as sizes or strides, if they can be.
func naturals(items []any) ([]int64, bool) {
	if len(items) > maxAxes {
		return nil, false
	}
	list := make([]int64, len(items))
	for i, item := range items {
		var ok bool
		if list[i], ok = item.(int64); !ok || list[i] < 0 {
			return nil, false
		}
	}
	return list, true
}
