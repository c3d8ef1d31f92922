package table

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
)

// A FitOption says what some columns are, in place of what their values suggest.
type FitOption func(*roles)

type role int

const (
	guessed role = iota
	number
	category
	unused
)

type roles struct {
	names []string
	roles []role
}

func assign(r role, names []string) FitOption {
	return func(all *roles) {
		all.names, all.roles = append(all.names, names...), append(all.roles, slices.Repeat([]role{r}, len(names))...)
	}
}

// AsNumbers takes columns as quantities, such as a target that is a whole number of stars.
func AsNumbers(names ...string) FitOption { return assign(number, names) }

// AsCategories takes columns as names of things, such as postal codes.
func AsCategories(names ...string) FitOption { return assign(category, names) }

// Without leaves columns out, such as an ID.
func Without(names ...string) FitOption { return assign(unused, names) }

// Fit returns an Encoder with the means, deviations and categories of t's rows. The
// target is the column to predict, or "" for none.
//
// A column of numbers or dates is a quantity, and any other holds categories. A target
// holds classes also if it has at most 20 whole numbers, or counts up from 0 or 1 with ten
// rows for each. Its classes are those of the whole file, so that a Split loses none. A
// first column with no name is taken for the rows' labels, and left out.
func Fit(t *Table, target string, opts ...FitOption) (_ *Encoder, err error) {
	defer kernel.Catch(&err)
	var given roles
	for _, opt := range kernel.Options(opts) {
		opt(&given)
	}
	if t == nil || t.Len() == 0 {
		return nil, invalid("there are no rows to fit")
	}
	roleOf := map[*column]role{}
	for i, name := range given.names {
		c, err := t.column(name)
		if c == nil {
			return nil, err
		}
		roleOf[c] = given.roles[i]
	}
	e := new(Encoder)
	if target != "" {
		c, err := t.column(target)
		if err != nil {
			return nil, err
		}
		if e.Target, err = t.fitTarget(c, roleOf[c]); err != nil {
			return nil, err
		}
		roleOf[c] = unused
	}
	// In the order of their names, so that the file's does not matter.
	var inputs []*column
	for _, key := range slices.Sorted(maps.Keys(t.byName)) {
		inputs = append(inputs, t.byName[key]...)
	}
	for _, c := range inputs {
		r := roleOf[c]
		if r == unused || r == guessed && t.isIndex(c) {
			continue
		}
		if _, err := t.column(c.name); err != nil {
			return nil, err
		}
		if r == category || r == guessed && c.numbers == nil && !c.inDoubt {
			e.Categories = append(e.Categories, Column{Name: c.name, Values: c.categories(t.rows, true)})
			continue
		}
		fitted, err := t.fitNumbers(c)
		if err != nil {
			return nil, err
		}
		e.Numbers = append(e.Numbers, fitted)
	}
	if len(e.Numbers)+len(e.Categories) == 0 {
		return nil, invalid("no column is left to be an input, of %.40q", t.Names())
	}
	return e, nil
}

// isIndex reports whether a column is a data frame's labels of its rows. Pandas names
// them "Unnamed: 0" once it has read them back.
func (t *Table) isIndex(c *column) bool {
	return c.unnamed && (c == t.columns[0] || t.lines == nil) || strings.HasPrefix(c.name, "Unnamed: 0")
}

func (t *Table) fitTarget(c *column, r role) (Column, error) {
	all := make([]int, len(c.ends))
	for i := range all {
		all[i] = i
	}
	if r == number || r != category && (c.inDoubt || c.numbers != nil && !c.holdsClasses()) {
		fitted, err := t.fitNumbers(c)
		fitted.Gaps = false
		return fitted, err
	}
	classes := c.categories(all, false)
	if len(classes) == 0 {
		return Column{}, invalid("the target %q has no values", c.name)
	}
	return Column{Name: c.name, Values: classes}, nil
}

func (c *column) holdsClasses() bool {
	seen, low, high := map[float64]bool{}, math.Inf(1), math.Inf(-1)
	for _, v := range c.numbers {
		if math.IsNaN(v) {
			continue
		}
		if v != math.Trunc(v) || c.isDates {
			return false
		}
		seen[v], low, high = true, min(low, v), max(high, v)
	}
	return len(seen) <= 20 || (low == 0 || low == 1) && high-low+1 == float64(len(seen)) && len(c.numbers) >= 10*len(seen)
}

// categories returns those of some rows, in order, each in its commonest spelling. With
// dropRare, a column of many, such as people's names, keeps those that occur twice: a
// network would only memorise the rest.
func (c *column) categories(rows []int, dropRare bool) []string {
	counts, place := map[string]int{}, map[string]float64{}
	for _, row := range rows {
		if value := c.category(row); value != "" {
			if counts[value]++; c.numbers != nil {
				place[value] = c.numbers[row]
			}
		}
	}
	totals, spelling := map[string]int{}, map[string]string{}
	for value, n := range counts {
		key := categoryKey(value)
		if totals[key] += n; cmp.Or(n-counts[spelling[key]], strings.Compare(spelling[key], value)) > 0 {
			spelling[key] = value
		}
	}
	if dropRare && len(totals) > 100 {
		maps.DeleteFunc(totals, func(_ string, n int) bool { return n == 1 })
	}
	values := slices.SortedFunc(maps.Keys(totals), func(a, b string) int {
		return cmp.Or(cmp.Compare(place[spelling[a]], place[spelling[b]]), strings.Compare(strings.ToLower(a), strings.ToLower(b)), strings.Compare(a, b))
	})
	for i, key := range values {
		values[i] = strings.Clone(spelling[key]) // so that the file's text can be freed
	}
	return values
}

func (t *Table) fitNumbers(c *column) (Column, error) {
	values, err := t.finite(c.name)
	if err != nil {
		return Column{}, err
	}
	var n, mean, squares float64
	for _, v := range values {
		if !math.IsNaN(v) { // Welford's sums, which do not cancel
			n++
			step := v - mean
			mean += step / n
			squares += step * (v - mean)
		}
	}
	if math.IsInf(squares, 0) || math.IsNaN(squares) {
		return Column{}, invalid("the column %q has numbers too large to scale", c.name)
	}
	return Column{Name: c.name, Mean: mean, Std: cmp.Or(math.Sqrt(squares/max(n, 1)), 1), Gaps: int(n) < len(values), Dates: c.isDates}, nil
}

// finite is Numbers with no infinity.
func (t *Table) finite(name string) ([]float64, error) {
	values, err := t.Numbers(name)
	if i := slices.IndexFunc(values, func(v float64) bool { return math.IsInf(v, 0) }); i >= 0 {
		c, _ := t.column(name)
		return nil, invalid("%s: %q is infinite: mend it, or name it in WithMissing", t.where(t.rows[i], c), c.cell(t.rows[i]))
	}
	return values, err
}
