package table

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// An Encoder turns rows into tensors, in the way that [Fit] found. It is plain data, and
// fits checkpoint.WithState and encoding/json.
type Encoder struct {
	Numbers    []Column
	Categories []Column
	Target     Column // with no Name if there is none
}

// A Column says how one of a table's columns is encoded. For the target it also says how to
// read a prediction: a number y stands for y·Std + Mean, and a class i for Values[i].
type Column struct {
	Name string
	// A number x becomes (x − Mean)/Std, and a missing one 0.
	Mean, Std float64 `json:",omitempty"`
	// Gaps says that some were missing, so the column has a second input: 1 where one is.
	Gaps bool `json:",omitempty"`
	// Dates says that the numbers are dates, as days since 1970.
	Dates bool `json:",omitempty"`
	// A category becomes its place in Values, and a missing or unknown one len(Values).
	Values []string `json:",omitempty"`
}

// Width returns the number of float32 inputs.
func (e *Encoder) Width() (n int) {
	for _, c := range e.Numbers {
		if n++; c.Gaps {
			n++
		}
	}
	return n
}

// Inputs returns t's numbers, float32 [rows, Width], and the codes of its categories,
// int64 [rows, len(Categories)]. Other columns, the target among them, are not looked at.
func (e *Encoder) Inputs(t *Table) (numbers, categories *tensor.Tensor, err error) {
	width, at := e.Width(), 0
	if width == 0 && len(e.Categories) == 0 {
		return nil, nil, invalid("the encoder has no columns: take one from Fit, or load it from a checkpoint")
	}
	floats, codes := make([]float32, t.Len()*width), make([]int64, t.Len()*len(e.Categories))
	for _, c := range e.Numbers {
		values, err := c.scaled(t)
		if err != nil {
			return nil, nil, err
		}
		for i, v := range values {
			if !math.IsNaN(float64(v)) {
				floats[i*width+at] = v
			} else if c.Gaps {
				floats[i*width+at+1] = 1
			}
		}
		if at++; c.Gaps {
			at++
		}
	}
	for at, c := range e.Categories {
		values, err := c.coded(t)
		if err != nil {
			return nil, nil, err
		}
		for i, v := range values {
			codes[i*len(e.Categories)+at] = v
		}
	}
	return tensor.Wrap(floats, t.Len(), width), tensor.Wrap(codes, t.Len(), len(e.Categories)), nil
}

// Targets returns t's classes, int64 [rows], or its scaled numbers, float32 [rows, 1]. A
// missing value or an unknown class is an error.
func (e *Encoder) Targets(t *Table) (*tensor.Tensor, error) {
	if e.Target.Name == "" {
		return nil, invalid("the encoder has no target: name one in Fit, or use Inputs")
	}
	source, err := t.column(e.Target.Name)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(t.rows, func(row int) bool { return source.value(row) == "" }); i >= 0 {
		advice := "remove the row, or leave it out with Filter"
		if cell := source.cell(t.rows[i]); cell != "" {
			advice += fmt.Sprintf("; if %q is a value, see WithMissing", cell)
		}
		return nil, invalid("%s: the target is missing: %s", t.where(t.rows[i], source), advice)
	}
	if e.Target.Values == nil {
		values, err := e.Target.scaled(t)
		if err != nil {
			return nil, err
		}
		return tensor.Wrap(values, t.Len(), 1), nil
	}
	classes, err := e.Target.coded(t)
	if err != nil {
		return nil, err
	}
	if i := slices.Index(classes, int64(len(e.Target.Values))); i >= 0 {
		return nil, invalid("%s: %.60q is not one of the classes that were fitted", t.where(t.rows[i], source), source.cell(t.rows[i]))
	}
	return tensor.Wrap(classes), nil
}

// Dataset returns t's rows with three fields: the numbers, the target and the categories.
func (e *Encoder) Dataset(t *Table) (data.Dataset, error) {
	numbers, categories, err := e.Inputs(t)
	if err != nil {
		return nil, err
	}
	targets, err := e.Targets(t)
	if err != nil {
		return nil, err
	}
	return data.FromTensors(numbers, targets, categories)
}

func (c Column) scaled(t *Table) ([]float32, error) {
	values, err := t.finite(c.Name)
	if err != nil {
		return nil, err
	}
	source, _ := t.column(c.Name)
	scaled := make([]float32, len(values))
	for i, v := range values {
		switch scaled[i] = float32((v - c.Mean) / c.Std); {
		case source.isDates != c.Dates && !math.IsNaN(v):
			return nil, invalid("%s: %q is a date where numbers were fitted, or a number where dates were", t.where(t.rows[i], source), source.cell(t.rows[i]))
		case math.IsInf(float64(scaled[i]), 0):
			return nil, invalid("%s: %g is too far from the mean, %g, for a float32", t.where(t.rows[i], source), v, c.Mean)
		}
	}
	return scaled, nil
}

// coded takes any spelling of a category, and a short code in the other case unless Values has both.
func (c Column) coded(t *Table) ([]int64, error) {
	source, err := t.column(c.Name)
	if err != nil {
		return nil, err
	}
	exact, folded := map[string]int{}, map[string]int{}
	for i, v := range slices.Backward(c.Values) {
		exact[v], exact[categoryKey(v)], folded[strings.ToLower(v)] = i, i, i
	}
	codes := make([]int64, t.Len())
	for i, row := range t.rows {
		code, ok := exact[source.category(row)]
		if !ok && source.value(row) != "" {
			code, ok = exact[categoryKey(source.category(row))]
		}
		if !ok { // the training column may have had text beside its numbers
			code, ok = folded[strings.ToLower(source.cell(row))]
		}
		if !ok {
			code = len(c.Values)
		}
		codes[i] = int64(code)
	}
	return codes, nil
}

// State returns, for a checkpoint, "json": the Encoder as uint8 text.
func (e *Encoder) State() (map[string]*tensor.Tensor, error) {
	text, err := json.Marshal(e)
	return map[string]*tensor.Tensor{"json": tensor.Wrap(text)}, err
}

// Restore makes e what State gave, whatever it was. On an error nothing changes.
func (e *Encoder) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	var saved Encoder
	if text := state["json"]; len(state) != 1 || text == nil || json.Unmarshal(tensor.ToBytes(text), &saved) != nil {
		return invalid(`an encoder's state is "json", and nothing else`)
	}
	*e = saved
	return nil
}
