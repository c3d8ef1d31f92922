package exec

import "github.com/spoolml/spool/tensor"

// A Counting says what a mean loss over labels was divided by, so that the means
// of batches can be joined.
type Counting struct {
	Weights *tensor.Tensor // of the classes, or nil for 1 each
	Labels  *tensor.Tensor // of a mean; only borrowed, so they may have been released
	Ignore  *int           // the label that counts for nothing
}

// NoteCounting files how under a loss and under its arguments, by which a loss that
// has had a penalty added is still known.
func (c *Context) NoteCounting(how Counting, keys ...*tensor.Tensor) {
	if c.countings == nil {
		if how == (Counting{}) {
			return
		}
		c.countings = map[*tensor.Tensor]Counting{}
	}
	for _, x := range keys {
		c.countings[x] = how
	}
}

// Counting returns the latest note under the first of keys that has one.
func (c *Context) Counting(keys ...*tensor.Tensor) Counting {
	for _, x := range keys {
		if how, ok := c.countings[x]; ok {
			return how
		}
	}
	return Counting{}
}
