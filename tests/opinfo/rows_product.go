package main

var productRows = []row{
	binary("matmul mm bmm mv dot vdot", (*Tape).MatMul),
	reflected("__rmatmul__", (*Tape).MatMul),
	binary("outer", outer),
	addProduct("addmm addmm.decomposed addmv baddbmm", (*Tape).MatMul),
	addProduct("addbmm", func(t *Tape, x, y *Tensor) *Tensor { return t.Sum(t.MatMul(x, y), 0) }),
	addProduct("addr", outer),
	unary("trace", func(t *Tape, x *Tensor) *Tensor { return t.Einsum("ii", x) }),
	{"einsum", "xs equation", func(t *Tape, a *args) any { return t.Einsum(a.str("equation", ""), a.tensors("xs")...) }},
	{"linalg.vecdot", "x y dim", func(t *Tape, a *args) any { return t.Sum(t.Mul(a.pair(t)), a.int("dim", -1)) }},
	binary("inner", func(t *Tape, x, y *Tensor) *Tensor {
		require(y.Rank() == 1 || y.Rank() == 2, "other ranks need an equation for Einsum")
		return t.MatMul(x, t.Transpose(y, 0, -1))
	}),
	binary("kron", func(t *Tape, x, y *Tensor) *Tensor {
		return t.Reshape(t.Einsum("ij,kl->ikjl", x, y), x.Dim(0)*y.Dim(0), x.Dim(1)*y.Dim(1))
	}),
	{"cross linalg.cross", "x y dim", func(t *Tape, a *args) any {
		x, y, axis := a.x, a.tensor("y"), a.int("dim", -1)
		require(x.Rank() == y.Rank() && x.Dim(axis) == 3, "the axis must be given")
		return t.Roll(t.Sub(t.Mul(x, t.Roll(y, -1, axis)), t.Mul(t.Roll(x, -1, axis), y)), -1, axis)
	}},
	{"linalg.vander", "x N", func(t *Tape, a *args) any {
		return t.Pad(t.CumProd(t.RepeatInterleave(t.Unsqueeze(a.x, -1), a.int("N", a.x.Dim(-1))-1, -1), -1), 1, 1, 0)
	}},
	{"cov", "x correction", func(t *Tape, a *args) any {
		require(a.x.Rank() == 2 && a.x.Dim(0) > 1, "the line is for several variables")
		d := t.Sub(a.x, t.Unsqueeze(t.Mean(a.x, 1), 1))
		return t.Scale(t.Linear(d, d, nil), 1/float64(max(a.x.Dim(1)-a.int("correction", 1), 0)))
	}},
	{"linalg.multi_dot", "xs", func(t *Tape, a *args) any {
		xs := a.tensors("xs")
		y := xs[0]
		for _, x := range xs[1:] {
			y = t.MatMul(y, x)
		}
		return y
	}},
	{functional("linear"), "x weight bias", func(t *Tape, a *args) any {
		return t.Linear(a.x, a.tensor("weight"), a.tensor("bias"))
	}},
	{functional("bilinear"), "x y weight bias", func(t *Tape, a *args) any {
		y := t.Einsum("...i,oij,...j->...o", a.x, a.tensor("weight"), a.tensor("y"))
		if a.has("bias") {
			return t.Add(y, a.tensor("bias"))
		}
		return y
	}},
}

func outer(t *Tape, x, y *Tensor) *Tensor { return t.Mul(t.Unsqueeze(x, 1), y) }

// addProduct is beta·x + alpha·product(y, z).
func addProduct(names string, product func(t *Tape, x, y *Tensor) *Tensor) row {
	return row{names, "x y z beta alpha", func(t *Tape, a *args) any {
		y := scaled(t, product(t, a.tensor("y"), a.tensor("z")), a.float("alpha", 1))
		if beta := a.float("beta", 1); beta != 0 { // at 0, not even a NaN in x counts
			return t.Add(scaled(t, a.x, beta), y)
		}
		return y
	}}
}
