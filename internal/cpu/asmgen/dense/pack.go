package main

var gatherParams = signature{"dst []T", "src []T", "rows []int", "first int", "panels int", "depth int"}

// writeGather writes the kernel that dense.plainGather documents.
func writeGather(m machine, name string, vectors int) {
	const dst, src, rows, left, panelSize, from, to, panels, next gpr = 0, 1, 2, 3, 4, 5, 6, 7, 8
	const rowsAhead = 8
	bytes := m.shape().bytes
	m.begin(name, gatherParams)
	m.arg(dst, "dst_base")
	m.arg(src, "src_base")
	m.arg(from, "first")
	m.point(src, indexed(src, from, 0))
	m.arg(rows, "rows_base")
	m.arg(left, "depth")
	m.set(panelSize, 0)
	for range vectors * m.shape().lanes() {
		m.addReg(panelSize, left)
	}
	m.arg(left, "rows_len")
	repeat(m, "row", left, func() {
		m.loadInt(from, at(rows, 0))
		m.point(from, indexed(src, from, 0))
		m.point(next, at(from, 0))
		m.jumpIfLess(left, rowsAhead+1, "last")
		m.loadInt(next, at(rows, 8*rowsAhead))
		m.point(next, indexed(src, next, 0))
		m.label("last")
		m.point(to, at(dst, 0))
		m.arg(panels, "panels")
		repeat(m, "panel", panels, func() {
			for v := range vectors {
				if v*bytes%line == 0 {
					m.prefetch(at(next, v*bytes))
				}
				m.load(vec(v), at(from, v*bytes))
				m.store(at(to, v*bytes), vec(v))
			}
			m.addInt(from, vectors*bytes)
			m.addInt(next, vectors*bytes)
			m.point(to, indexed(to, panelSize, 0))
		})
		m.addInt(rows, 8)
		m.addInt(dst, vectors*bytes)
	})
	m.end()
}

var transposeParams = signature{"dst []T", "src []T", "cols []int", "first int", "stride int", "quads int", "ahead int"}

// stripWidth returns how many columns the transposition takes at once.
func stripWidth(m machine) int { return m.quads() * 16 / m.shape().size }

// writeTranspose writes the kernel that dense.plainTranspose documents.
func writeTranspose(m machine, name string) {
	// Registers 0 to 7 point at the columns.
	const dst, index, stride, left, ahead gpr = 8, 9, 10, 11, 12
	n := 16 / m.shape().size
	m.begin(name, transposeParams)
	m.arg(dst, "src_base")
	m.arg(index, "cols_base")
	for col := range gpr(stripWidth(m)) {
		m.loadInt(col, at(index, 8*int(col)))
		m.point(col, indexed(dst, col, 0))
	}
	m.arg(dst, "dst_base")
	m.arg(index, "first")
	m.arg(stride, "stride")
	m.arg(left, "quads")
	repeat(m, "quad", left, func() {
		m.jumpIfBits(left, line/16-1, "fetched")
		m.arg(ahead, "ahead")
		m.addReg(ahead, index)
		for col := range gpr(stripWidth(m)) {
			m.prefetch(indexed(col, ahead, 0))
		}
		m.label("fetched")
		for i := range n {
			var from []address
			for q := range m.quads() {
				from = append(from, indexed(gpr(q*n+i), index, 0))
			}
			m.loadQuads(vec(i), from)
		}
		in := transposeQuads(m)
		for i := range vec(n) {
			m.storeQuads(at(dst, 0), in+i)
			m.point(dst, indexed(dst, stride, 0))
		}
		m.addInt(index, n)
	})
	m.end()
}

// transposeQuads transposes the square that each quad of the first vectors makes. It
// overwrites as many more, and returns the first vector of the result.
func transposeQuads(m machine) vec {
	// log₂ n perfect shuffles transpose n vectors of n elements.
	n := vec(16 / m.shape().size)
	in, out := vec(0), n
	for done := vec(1); done < n; done *= 2 {
		for i := range n / 2 {
			m.zip(out+2*i, out+2*i+1, in+i, in+n/2+i)
		}
		in, out = out, in
	}
	return in
}
