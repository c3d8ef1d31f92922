package exec

import (
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Spread returns a view of the given shape, in which each row repeats an element of the vector v.
func Spread(v *tensor.Tensor, shape []int) *tensor.Tensor {
	return v.Reshape((^Axes(1)).Kept(shape)...).Expand(shape...)
}

// AddRows adds each values[i] to table[rows[i]], in place. The table is dense, and the rows have been checked.
func (c *Context) AddRows(table, rows, values *tensor.Tensor) {
	if values.Len() > 0 {
		c.backend.ScatterAdd(table, values, Spread(rows, kernel.Shape(values)), 0)
	}
}
