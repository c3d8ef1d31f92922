package dnn

import "slices"

// The operands of attention, as the IDs of its graphs' tensors.
const (
	Queries = iota + 1
	Keys
	Values
	Output
	OutputGrad
	QueryGrad
	KeyGrad
	ValueGrad
	Bias
	LogSumExp    // float32 [batch, heads, queries]
	Means        // scratch like LogSumExp
	QuerySums    // float32 scratch, as large as Queries
	QueryLengths // int32 [batch]
	KeyLengths
	Scale // this and the rest are in host memory: float32
	One
	NegativeInfinity
	QueryCount // int32
	KeyCount
	AttentionOperands
)

// Heads is the layout of a tensor [batch, heads, rows, columns].
type Heads struct{ Dims, Strides [4]int }

func packed(dims [4]int) Heads {
	return Heads{dims, [4]int{dims[1] * dims[2] * dims[3], dims[2] * dims[3], dims[3], 1}}
}

func (h Heads) transposed() Heads {
	h.Dims[2], h.Dims[3], h.Strides[2], h.Strides[3] = h.Dims[3], h.Dims[2], h.Strides[3], h.Strides[2]
	return h
}

// An Attention describes fused attention, or its gradient. cuDNN has no single
// operation for training. It recognises the products, masks and softmax written
// out in one particular order, and compiles a kernel for the whole.
type Attention struct {
	Type DataType
	// Layouts has those of the operands up to Bias, by ID. An absent one is zero,
	// and the graph is the gradient's if OutputGrad is present.
	Layouts [Bias + 1]Heads
	// Causal hides the keys after each query's place, which with FromEnd is
	// counted so that the last query meets the last key.
	Causal, FromEnd bool
	// Padded gives each sequence of the gradient's graph its lengths.
	Padded bool
}

// A node is a tensor of the graph that is being described.
type node struct {
	Heads
	desc Descriptor
}

type attentionGraph struct {
	*Attention
	arena    *Arena
	ops      []Descriptor
	operands map[int]node
	ids      []int
	virtuals int
}

// Attention makes the operation graph, and lists the IDs of the operands that it uses.
func (a *Arena) Attention(h Handle, p *Attention) (graph Descriptor, ids []int) {
	g := &attentionGraph{Attention: p, arena: a, operands: map[int]node{}}
	if p.Layouts[OutputGrad] == (Heads{}) {
		g.forward()
	} else {
		g.backward()
	}
	return a.Graph(h, g.ops), g.ids
}

func (g *attentionGraph) forward() {
	scores := g.hideLater(g.scores())
	rows := g.operand(LogSumExp).Heads
	top := g.reduce(reduceMax, scores, g.virtual(Float32, rows))
	weights := g.apply(exponential, Float32, g.apply(subtract, Float32, scores, top))
	sum := g.reduce(reduceAdd, weights, g.virtual(Float32, rows))
	g.pointwise(Add, Float32, g.operand(LogSumExp), top, g.apply(logarithm, Float32, sum))
	weights = g.pointwise(divide, Float32, g.virtual(g.Type, scores.Heads), weights, sum)
	g.multiply(g.operand(Output), weights, g.operand(Values), node{}, node{}, node{})
}

func (g *attentionGraph) backward() {
	q, kT, dy, none := g.operand(Queries), g.operand(Keys), g.operand(OutputGrad), node{}
	queries, keys := g.lengths()
	dot := g.reduce(reduceAdd, g.apply(Mul, Float32, dy, g.operand(Output)), g.virtual(Float32, g.operand(LogSumExp).Heads))
	means := g.pointwise(Mul, Float32, g.operand(Means), dot, g.operand(One))

	scores := g.scores()
	if g.Padded {
		inside := g.apply(both, Boolean, g.apply(less, Boolean, g.index(scores, 2, Int32), queries), g.apply(less, Boolean, g.index(scores, 3, Int32), keys))
		scores = g.apply(choose, Float32, scores, g.operand(NegativeInfinity), inside)
	}
	weights := g.apply(exponential, Float32, g.hideLater(g.apply(subtract, Float32, scores, g.operand(LogSumExp))))
	g.gather(ValueGrad, weights, dy)

	slopes := g.multiply(g.virtual(Float32, scores.Heads), dy, g.operand(Values), queries, keys, none)
	slopes = g.apply(Mul, Float32, g.apply(Mul, Float32, g.apply(subtract, Float32, slopes, means), weights), g.operand(Scale))
	g.gather(KeyGrad, slopes, q)
	sums := g.multiply(g.operand(QuerySums), slopes, g.transpose(Float32, kT), queries, none, keys)
	g.pointwise(identity, Float32, g.operand(QueryGrad), sums)
}

// lengths returns those of the queries and of the keys, or nothing.
func (g *attentionGraph) lengths() (queries, keys node) {
	if !g.Padded {
		return node{}, node{}
	}
	return g.operand(QueryLengths), g.operand(KeyLengths)
}

func (g *attentionGraph) scores() node {
	q, kT := g.operand(Queries), g.operand(Keys)
	queries, keys := g.lengths()
	products := g.virtual(Float32, packed([4]int{q.Dims[0], q.Dims[1], q.Dims[2], kT.Dims[3]}))
	scores := g.apply(Mul, Float32, g.multiply(products, q, kT, queries, keys, node{}), g.operand(Scale))
	if g.Layouts[Bias] != (Heads{}) {
		scores = g.apply(Add, Float32, scores, g.operand(Bias))
	}
	return scores
}

// hideLater applies the causal mask, if there is one.
func (g *attentionGraph) hideLater(scores node) node {
	if !g.Causal {
		return scores
	}
	query, key := g.index(scores, 2, Float32), g.index(scores, 3, Float32)
	if g.FromEnd {
		queries, keys := g.lengths()
		if !g.Padded {
			queries, keys = g.operand(QueryCount), g.operand(KeyCount)
		}
		query = g.apply(subtract, Int32, g.apply(Add, Int32, query, keys), queries)
	}
	return g.apply(choose, Float32, scores, g.operand(NegativeInfinity), g.apply(atLeast, Boolean, query, key))
}

// gather sets the gradient of the keys or the values to weightsᵀ·x, summed over each group's heads.
func (g *attentionGraph) gather(id int, weights, x node) {
	queries, keys := g.lengths()
	byKey, out := g.transpose(g.Type, weights), g.operand(id)
	if out.Dims[1] == x.Dims[1] {
		g.multiply(out, byKey, x, keys, node{}, queries)
		return
	}
	byHead := g.virtual(g.Type, packed([4]int{x.Dims[0], x.Dims[1], out.Dims[2], out.Dims[3]}))
	g.reduce(reduceAdd, g.multiply(byHead, byKey, x, keys, node{}, queries), out)
}

// operand returns the tensor with an ID, in the form in which cuDNN wants it.
func (g *attentionGraph) operand(id int) node {
	if n, ok := g.operands[id]; ok {
		return n
	}
	q, t := g.Layouts[Queries].Dims, Tensor{ID: id, Type: Float32, ByValue: id >= Scale}
	shape := packed([4]int{1, 1, 1, 1})
	switch {
	case id == Keys, id == Values && g.Layouts[OutputGrad] != (Heads{}):
		shape, t.Type = g.Layouts[id].transposed(), g.Type
	case id <= Bias:
		shape, t.Type = g.Layouts[id], g.Type
	case id == LogSumExp, id == Means:
		shape = packed([4]int{q[0], q[1], q[2], 1})
	case id == QuerySums:
		shape = packed(q)
	case id == QueryLengths, id == KeyLengths:
		shape.Dims[0], t.Type = q[0], Int32
	case id == QueryCount, id == KeyCount:
		t.Type = Int32
	}
	g.operands[id], g.ids = g.tensor(t, shape), append(g.ids, id)
	return g.operands[id]
}

func (g *attentionGraph) virtual(t DataType, shape Heads) node {
	g.virtuals++
	return g.tensor(Tensor{ID: AttentionOperands + g.virtuals, Type: t, Virtual: true}, shape)
}

func (g *attentionGraph) tensor(t Tensor, shape Heads) node {
	t.Dims, t.Strides, t.Alignment = shape.Dims[:], shape.Strides[:], 16
	return node{shape, g.arena.Tensor(t)}
}

func (g *attentionGraph) add(t descriptorType, settings ...setting) {
	g.ops = append(g.ops, g.arena.build(t, settings...))
}

// apply is pointwise into a virtual tensor of the compute type, shaped like the first argument.
func (g *attentionGraph) apply(mode PointwiseMode, compute DataType, args ...node) node {
	return g.pointwise(mode, compute, g.virtual(compute, packed(args[0].Dims)), args...)
}

func (g *attentionGraph) pointwise(mode PointwiseMode, compute DataType, y node, args ...node) node {
	args = append(slices.Clip(args), node{}, node{})
	op := g.arena.build(descPointwise, attr(pointwiseMode, typePointwiseMode, mode), attr(pointwiseCompute, typeDataType, compute))
	g.add(descOpPointwise, ref(opPointwiseDesc, op),
		ref(opPointwiseX, args[0].desc), ref(opPointwiseB, args[1].desc), ref(opPointwiseT, args[2].desc), ref(opPointwiseY, y.desc))
	return y
}

// index returns each element's place along an axis.
func (g *attentionGraph) index(x node, axis int, compute DataType) node {
	y := g.virtual(Int32, x.Heads)
	op := g.arena.build(descPointwise, attr(pointwiseMode, typePointwiseMode, indexAlong), attr(pointwiseCompute, typeDataType, compute), ints(pointwiseAxis, axis))
	g.add(descOpPointwise, ref(opPointwiseDesc, op), ref(opPointwiseX, x.desc), ref(opPointwiseY, y.desc))
	return y
}

func (g *attentionGraph) reduce(operator int32, x, y node) node {
	op := g.arena.build(descReduction, attr(reductionOperator, typeReduction, operator), attr(reductionCompute, typeDataType, Float32))
	g.add(descOpReduction, ref(opReductionDesc, op), ref(opReductionX, x.desc), ref(opReductionY, y.desc))
	return y
}

// multiply sets c to a·b. m, n and k, where present, give each item's extents.
func (g *attentionGraph) multiply(c, a, b, m, n, k node) node {
	op := g.arena.build(descMatMul, attr(matMulCompute, typeDataType, Float32))
	g.add(descOpMatMul, ref(opMatMulDesc, op), ref(opMatMulA, a.desc), ref(opMatMulB, b.desc), ref(opMatMulC, c.desc),
		ref(opMatMulM, m.desc), ref(opMatMulN, n.desc), ref(opMatMulK, k.desc))
	return c
}

func (g *attentionGraph) transpose(t DataType, x node) node {
	y := g.virtual(t, x.transposed())
	g.add(descOpReshape, ref(opReshapeX, x.desc), ref(opReshapeY, y.desc))
	return y
}
