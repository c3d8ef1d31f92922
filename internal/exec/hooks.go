package exec

import "github.com/spoolml/spool/tensor"

// Hooks maps a layer, or the name of one, to a function that its result passes
// through. A map is replaced, never changed, so a copy of it stays as it was.
type Hooks map[any]func(y *tensor.Tensor) *tensor.Tensor

// Hooks returns the Context's hooks, to read or to replace.
func (c *Context) Hooks() *Hooks { return &c.hooks }

// Pass returns the result y of a layer, as its hook leaves it.
func (h Hooks) Pass(layer any, y *tensor.Tensor) *tensor.Tensor {
	if hook := h[layer]; hook != nil && y != nil {
		return hook(y)
	}
	return y
}
