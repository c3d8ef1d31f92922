package data

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// WithPadding lets a field's first axis differ between samples, as a sequence's does.
// Each is filled up with value to the longest of its batch. The batch's Fields then
// end with a bool [batch, length] for each padded field, in their order, which is true
// where the sample has data.
func WithPadding(field int, value float64) Option {
	return func(l *Loader) {
		if field < 0 {
			l.mistake = invalid("the field %d to pad is negative", field)
		}
		l.padding[field] = value
	}
}

// WithPaddingMultiple rounds padded lengths up to a multiple of n, so that a compiled
// step meets few shapes.
func WithPaddingMultiple(n int) Option { return func(l *Loader) { l.multiple = n } }

// A stack is one field of a batch.
type stack struct {
	name   string
	values *tensor.Tensor
	mask   *tensor.Tensor // if it is padded
	first  *tensor.Tensor // that the others must be like
}

func fieldName(i int) string {
	if i < 2 {
		return [...]string{"input", "target"}[i]
	}
	return fmt.Sprint("field ", i)
}

// newStacks returns room for n samples like those given, which if any field is padded
// are all of them.
func (e *epoch) newStacks(samples []Sample, n int) ([]stack, error) {
	for field := range e.padding {
		if x := samples[0].field(field); x == nil || x.Rank() == 0 {
			return nil, invalid("its %s is %s, which has no axis to pad", fieldName(field), describe(x))
		}
	}
	var spares Sample
	select {
	case spares = <-e.spares:
	default:
	}
	stacks := make([]stack, len(samples[0]))
	for field, x := range samples[0] {
		s, shape := stack{name: fieldName(field), first: x}, append([]int{n}, x.Shape()...)
		value, padded := e.padding[field]
		switch spare := spares.field(field); {
		case padded:
			for _, sample := range samples {
				if x := sample.field(field); x != nil && x.Rank() > 0 {
					shape[1] = max(shape[1], x.Dim(0))
				}
			}
			shape[1] = (shape[1] + e.multiple - 1) / e.multiple * e.multiple
			s.values, s.mask = tensor.Full(x.DType(), value, shape...), tensor.Zeros(tensor.Bool, shape[:2]...)
			if held := tensor.Item[float64](tensor.Full(x.DType(), value)); !x.DType().IsFloat() && held != value {
				return nil, invalid("its %s is %v, which cannot hold the padding %g", s.name, x.DType(), value)
			}
		case spare != nil && spare.DType() == x.DType() && slices.Equal(kernel.Shape(spare), shape):
			s.values = spare
			kernel.Handle(spare).Buffer.Touch()
		default:
			s.values = tensor.Zeros(x.DType(), shape...)
		}
		stacks[field] = s
	}
	return stacks, nil
}

// put copies a sample into a row of each stack.
func put(stacks []stack, row int, sample Sample) error {
	if len(sample) > len(stacks) {
		return invalid("it has a %s, and the first of its batch has none", fieldName(len(stacks)))
	}
	for field, s := range stacks {
		if err := s.put(row, sample.field(field)); err != nil {
			return err
		}
	}
	return nil
}

func (s stack) put(row int, x *tensor.Tensor) error {
	free := 0 // leading axes that may differ
	if s.mask != nil {
		free = 1
	}
	if x == nil || x.DType() != s.first.DType() || x.Rank() != s.first.Rank() || !slices.Equal(kernel.Shape(x)[free:], kernel.Shape(s.first)[free:]) {
		return invalid("its %s is %s, and the first of its batch has %s: WithPadding, or a transform such as Resize, can make them alike",
			s.name, describe(x), describe(s.first))
	}
	if s.mask != nil && x.Dim(0) > 0 {
		mask := rowBytes(s.mask, row)
		for i := range x.Dim(0) {
			mask[i] = 1
		}
	}
	switch {
	case x.Len() == 0:
	case inPlace(x):
		copy(rowBytes(s.values, row), kernel.Region(x).Bytes())
		runtime.KeepAlive(x)
	default:
		copy(rowBytes(s.values, row), tensor.ToBytes(x))
	}
	return nil
}

// rowBytes returns the memory of one index along a contiguous tensor's first axis.
func rowBytes(x *tensor.Tensor, row int) []byte {
	size := x.Len() / x.Dim(0) * x.DType().Size()
	return kernel.Region(x).Bytes()[row*size:][:size]
}
