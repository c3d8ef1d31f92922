package autograd

import (
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Einsum multiplies float tensors whose axes an equation names by letters, and
// sums over the letters that the result lacks: "bik,bkj->bij" is a batched matrix
// product. "..." stands for any further axes, sizes of 1 broadcast, and a letter
// given twice to one operand takes a diagonal. With no "->", the result has the
// further axes, and then the letters that appear once, in alphabetical order.
//
// The operands are contracted from left to right, each by one MatMul.
func (t *Tape) Einsum(equation string, xs ...*tensor.Tensor) *tensor.Tensor {
	o := t.exec.Begin("Einsum", xs...)
	inputs, result := parseEinsum(equation, xs)
	sizes, terms := map[rune]int{}, make([]term, len(xs))
	for i, x := range xs {
		for axis, name := range inputs[i] {
			if size, known := sizes[name]; !known || size == 1 {
				sizes[name] = x.Dim(axis)
			} else if x.Dim(axis) != size && x.Dim(axis) != 1 {
				kernel.Failf("axis %d of operand %d has size %d, but an earlier one of that name has %d", axis, i, x.Dim(axis), size)
			}
		}
		terms[i] = t.diagonals(term{x, inputs[i]})
	}
	needed := func(from int) []rune { return slices.Concat(result, slices.Concat(inputs[from:]...)) }
	y := t.sumOut(terms[0], needed(1))
	for i := 1; i < len(terms); i++ {
		y = t.contract(y, t.sumOut(terms[i], append(needed(i+1), y.axes...)), needed(i+1), sizes)
	}
	return o.End(t.ordered(y, result))
}

// A term is a tensor with a name for each axis.
type term struct {
	x    *tensor.Tensor
	axes []rune
}

// innermostIn reports whether a's neighbours in memory lie along one of the axes.
func (a term) innermostIn(names []rune) bool {
	for axis, stride := range kernel.Strides(a.x) {
		if stride == 1 && a.x.Dim(axis) > 1 {
			return slices.Contains(names, a.axes[axis])
		}
	}
	return false
}

// parseEinsum names the axes of the operands and of the result. Those that "..."
// stands for are digits, counting down to '0', so that they line up on the right.
func parseEinsum(equation string, xs []*tensor.Tensor) (inputs [][]rune, result []rune) {
	left, right, explicit := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	names := func(text string, further int) []rune {
		before, after, _ := strings.Cut(text, "...")
		if strings.Trim(strings.ToLower(before+after), "abcdefghijklmnopqrstuvwxyz") != "" {
			kernel.Failf("%q in the equation is not letters, with at most one ...", text)
		}
		return []rune(strings.Replace(text, "...", "76543210"[8-further:], 1))
	}
	parts, most := strings.Split(left, ","), 0
	if len(parts) != len(xs) {
		kernel.Failf("%q has %d operands, but %d are given", equation, len(parts), len(xs))
	}
	for i, part := range parts {
		further := max(xs[i].Rank()-len(names(part, 0)), 0)
		if inputs, most = append(inputs, names(part, further)), max(most, further); len(inputs[i]) != xs[i].Rank() {
			kernel.Failf("%q does not name the %d axes of operand %d", part, xs[i].Rank(), i)
		}
	}
	all := slices.Concat(inputs...)
	if !explicit {
		once := slices.DeleteFunc(slices.Clone(all), func(r rune) bool { return strings.Count(left, string(r)) != 1 })
		slices.Sort(once)
		right = "..." + string(once)
	}
	result = names(right, most)
	for i, name := range result {
		if !slices.Contains(all, name) || slices.Contains(result[:i], name) {
			kernel.Failf("the result's axis %q is in no operand, or is named twice", name)
		}
	}
	return inputs, result
}

// diagonals merges the axes of a that share a name.
func (t *Tape) diagonals(a term) term {
	for second := len(a.axes) - 1; second > 0; second-- {
		first := slices.Index(a.axes, a.axes[second])
		if first == second {
			continue
		}
		n, rank := a.x.Dim(first), a.x.Rank()
		if a.x.Dim(second) != n {
			kernel.Failf("a diagonal needs equal sizes, not %d and %d", n, a.x.Dim(second))
		}
		places := t.Arange(tensor.Int64, 0, float64(n), 1)
		off := t.NotEqual(t.along(places, first, rank), t.along(places, second, rank))
		a = term{t.Sum(t.MaskedFill(a.x, off, 0), second), slices.Delete(slices.Clone(a.axes), second, second+1)}
	}
	return a
}

// sumOut sums a over the axes that are not needed.
func (t *Tape) sumOut(a term, needed []rune) term {
	var summed []int
	rest := term{x: a.x}
	for axis, name := range a.axes {
		if slices.Contains(needed, name) {
			rest.axes = append(rest.axes, name)
		} else {
			summed = append(summed, axis)
		}
	}
	if summed != nil {
		rest.x = t.Sum(a.x, summed...)
	}
	return rest
}

// contract multiplies a and b, summing over the axes that they share unless
// those are needed later.
func (t *Tape) contract(a, b term, needed []rune, sizes map[rune]int) term {
	var batch, rows, inner, columns []rune
	for _, name := range a.axes {
		switch {
		case !slices.Contains(b.axes, name):
			rows = append(rows, name)
		case slices.Contains(needed, name):
			batch = append(batch, name)
		default:
			inner = append(inner, name)
		}
	}
	for _, name := range b.axes {
		if !slices.Contains(a.axes, name) {
			columns = append(columns, name)
		}
	}
	// shapes returns the sizes of the groups' axes, and those of whole groups.
	shapes := func(groups ...[]rune) (full, merged []int) {
		for _, group := range groups {
			n := 1
			for _, name := range group {
				full, n = append(full, sizes[name]), n*sizes[name]
			}
			merged = append(merged, n)
		}
		return full, merged
	}
	merge := func(a term, groups ...[]rune) *tensor.Tensor {
		full, merged := shapes(groups...)
		return t.Reshape(t.Expand(t.ordered(a, slices.Concat(groups...)), full...), merged...)
	}
	matrices := func(a term, down, across []rune) *tensor.Tensor {
		if a.innermostIn(down) { // a copy need not turn them
			return t.turned(merge(a, batch, across, down))
		}
		return merge(a, batch, down, across)
	}
	full, _ := shapes(batch, rows, columns)
	product := t.MatMul(matrices(a, rows, inner), matrices(b, inner, columns))
	return term{t.Reshape(product, full...), slices.Concat(batch, rows, columns)}
}

// ordered returns a's tensor with its axes in the given order.
func (t *Tape) ordered(a term, names []rune) *tensor.Tensor {
	axes := make([]int, len(names))
	for i, name := range names {
		axes[i] = slices.Index(a.axes, name)
	}
	return t.Permute(a.x, axes...)
}
