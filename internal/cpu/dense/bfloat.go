package dense

import "github.com/spoolml/spool/internal/cpu/isa"

// A BFloatEpilogue is an [Epilogue] in float32, after which the result is rounded.
type BFloatEpilogue struct {
	Gain, Bias []float32
	Addend     []BFloat
	ReLU       bool
}

// ending checks e against a result of so many columns and elements.
func (e BFloatEpilogue) ending(columns, elements int) bfloatEnding {
	end := bfloatEnding{e.Gain, e.Bias, e.Addend, Epilogue[float32]{Gain: e.Gain, Bias: e.Bias, ReLU: e.ReLU}.ending(columns, 0).mode}
	if e.Addend != nil {
		need("the addend", e.Addend, elements)
		end.mode |= withAddend
	}
	return end
}

// A bfloatEnding is a BFloatEpilogue as the kernels take it.
type bfloatEnding struct {
	gain, bias []float32
	addend     []BFloat
	mode       int
}

// BFloatMatMul is [MatMul] on an [isa.BFloatUnit], with sums in float32. It takes subnormal numbers for zeros.
type BFloatMatMul struct {
	Batch, M, N, K int
	C              []BFloat
	Unrounded      []float32 // if not nil, the result in place of C
	A, B           Operand[BFloat]
	BFloatEpilogue
}

// Pays reports whether m can run here, and sooner than a [MatMul] of widened copies.
func (m *BFloatMatMul) Pays() bool {
	rows := m.M
	if m.B.Batch == 0 {
		rows *= m.Batch
	}
	return squaresPay(activeUnit(), extents{rows, m.N, m.K}, 1)
}

// Run writes the result.
func (m *BFloatMatMul) Run(mem Memory) {
	size := m.Batch * m.M * m.N
	p := squareProduct{factors: matMulFactors(m.C, m.A, m.B, m.Batch, m.M, m.N, m.K), end: m.ending(m.N, size)}
	if m.Unrounded != nil {
		need("C", m.Unrounded, size)
		p.unrounded = m.Unrounded
		p.end.mode |= unrounded
	} else {
		need("C", m.C, size)
	}
	p.run(mem)
}

// BFloatConv is to [Conv] what [BFloatMatMul] is to MatMul.
type BFloatConv struct {
	ConvData[BFloat]
	BFloatEpilogue // for Forward
}

// Pays reports whether c can run here, and sooner than a [Conv] of widened copies.
func (c *BFloatConv) Pays() bool {
	return !c.depthwise() && c.groupsToMerge() == 1 && !c.scattersForward() &&
		squaresPay(activeUnit(), extents{c.output().pixels(), c.Out / c.Groups, c.taps() * c.In / c.Groups}, min(c.winogradShare(), 1))
}

// Forward writes Y.
func (c *BFloatConv) Forward(mem Memory) string {
	return c.pass(mem, func(scratch *arena) {
		p := squareProduct{factors: c.forwardFactors(scratch), end: c.ending(c.Out, c.output().pixels()*c.Out), grouped: true}
		p.run(mem)
	})
}

// InputGrad writes the gradient of X to X, from that of Y in Y.
func (c *BFloatConv) InputGrad(mem Memory) string {
	return c.pass(mem, func(scratch *arena) {
		for _, f := range c.inputGradFactors(scratch) {
			p := squareProduct{factors: f}
			p.run(mem)
		}
	})
}

// WeightGrad writes the gradient of W to W, from that of Y in Y.
func (c *BFloatConv) WeightGrad(mem Memory) string {
	return c.pass(mem, func(scratch *arena) {
		p := squareProduct{factors: c.weightGradFactors(scratch)}
		p.run(mem)
	})
}

// pass checks c and lends run its scratch memory. It returns the algorithm's name.
func (c *BFloatConv) pass(mem Memory, run func(scratch *arena)) string {
	c.check()
	scratch := arena{mem: mem}
	defer scratch.free()
	run(&scratch)
	return Squares
}

// Squares names the algorithm of [BFloatMatMul] and [BFloatConv].
const Squares = "bfloat16"

// squaresPay compares rough counts of cycles. Squares multiply what they are padded with too,
// while vectors need every element widened or rounded in a pass of its own. The vectors
// may have a route that takes only a share of the product's time.
func squaresPay(unit isa.BFloatUnit, size extents, share float64) bool {
	if unit == isa.NoUnit {
		return false
	}
	const (
		start, pack, finish        = 500, 100, 200 // for a product, and for a square
		vectorRate, conversionRate = 32, 8         // multiply-adds, and elements, in a cycle
	)
	// The cycles for all the rows of a square of b.
	multiply := float64([isa.Units]int{isa.Pairs: ceilDiv(size.m, 8) * 128, isa.Tiles: ceilDiv(size.m, side) * 64}[unit])
	m, n, k := float64(size.m), float64(size.n), float64(size.k)
	vectors := share*m*float64(roundUp(size.n, line))*k/vectorRate + (m*k+k*n+m*n)/conversionRate
	m, n, k = float64(ceilDiv(size.m, side)), float64(ceilDiv(size.n, side)), float64(ceilDiv(size.k, side))
	return start+n*k*multiply+(m+n)*k*pack+m*n*finish < vectors
}
