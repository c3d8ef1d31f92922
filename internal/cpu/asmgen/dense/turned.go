package main

var turnBackParams = signature{
	"c []T", "sums []T", "gain []T", "bias []T", "addend []T", "cRows []int", "stride int", "width int", "ahead int", "mode int",
}

// writeTurnBack writes the kernel that dense.plainTurnBack documents.
func writeTurnBack(m machine, name string) {
	// Registers 0 to 3 point at the rows of c, and 4 to 7 at those of the addend.
	const (
		addends, sums, stride, col, mode, t, u gpr = 4, 8, 9, 10, 11, 12, 13
		operand                                vec = 8
	)
	size := m.shape().size
	n := 16 / size
	loadStrip := func(base gpr) {
		m.loadQuads(operand, []address{indexed(base, col, 0), indexed(base, col, 16)}[:m.quads()])
	}
	m.begin(name, turnBackParams)
	m.arg(t, "cRows_base")
	m.arg(u, "addend_base")
	m.arg(sums, "c_base")
	for row := range gpr(n) {
		m.loadInt(row, at(t, 8*int(row)))
		m.point(addends+row, indexed(u, row, 0))
		m.point(row, indexed(sums, row, 0))
	}
	m.arg(sums, "sums_base")
	m.arg(stride, "stride")
	m.arg(mode, "mode")
	m.set(col, 0)

	m.label("strip")
	m.arg(t, "ahead")
	m.addReg(t, col)
	for row := range gpr(n) {
		m.prefetch(indexed(row, t, 0))
	}
	m.point(t, at(sums, 0))
	for range n * (m.quads() - 1) {
		m.point(t, indexed(t, stride, 0))
	}
	for i := range vec(n) {
		m.loadQuads(i, []address{at(sums, 0), at(t, 0)}[:m.quads()])
		m.point(sums, indexed(sums, stride, 0))
		m.point(t, indexed(t, stride, 0))
	}
	m.point(sums, at(t, 0))
	first := transposeQuads(m)
	ifMode := func(bit int, label string, before func(), each func(sum vec, row gpr)) {
		m.jumpUnlessBits(mode, bit, label)
		before()
		for row := range n {
			each(first+vec(row), gpr(row))
		}
		m.label(label)
	}
	loading := func(vector string) func() {
		return func() {
			m.arg(u, vector+"_base")
			loadStrip(u)
		}
	}
	ifMode(withGain, "scaled", loading("gain"), func(sum vec, _ gpr) { m.mul(sum, sum, operand) })
	ifMode(withBias, "biased", loading("bias"), func(sum vec, _ gpr) { m.add(sum, sum, operand) })
	ifMode(withAddend, "added", func() {
		m.arg(t, "ahead")
		m.addReg(t, col)
	}, func(sum vec, row gpr) {
		m.prefetch(indexed(addends+row, t, 0))
		loadStrip(addends + row)
		m.add(sum, sum, operand)
	})
	ifMode(withReLU, "rectified", func() { m.zero(operand) }, func(sum vec, _ gpr) { m.rectify(sum, operand) })
	for row := range n {
		m.storeQuads(indexed(gpr(row), col, 0), first+vec(row))
	}
	m.addInt(col, stripWidth(m))
	m.arg(u, "width")
	m.jumpIfBefore(col, u, "strip")
	m.end()
}
