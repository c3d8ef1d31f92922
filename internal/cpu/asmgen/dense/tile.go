package main

// The bits of a tile kernel's mode, as in package dense.
const (
	overwrite = 1 << iota
	withGain
	withBias
	withAddend
	withReLU
	unrounded
)

const (
	line   = 64 // bytes in a cache line
	unroll = 4
)

var tileParams = signature{
	"c []T", "a []T", "b []T", "gain []T", "bias []T", "addend []T",
	"cRows []int", "aRows []int", "aCols []int", "width int", "ahead int", "mode int",
}

// A tile writes the kernel that dense.plainTile documents.
type tile struct {
	machine
	rows, vectors int
	lanewise      bool
}

// Registers 0 to 5 point at the tile's rows: of a in the loop, then of c.
const (
	tileRow    gpr = 6 + iota // the byte offset of the tile in aRows and cRows
	tileColumn                // the index of its first column
	tileB
	tileCols // walks aCols
	tileLeft // steps left
	tileAhead
	tileT0
	tileT1
)

func (t tile) sum(row, v int) vec { return vec(row*t.vectors + v) }
func (t tile) b(v int) vec        { return vec(t.rows*t.vectors + v) }
func (t tile) spare(i int) vec    { return t.b(t.vectors + i%2) }

// each visits the accumulators, with their byte offsets in a row.
func (t tile) each(visit func(sum vec, row gpr, bytes int)) {
	for row := range t.rows {
		for v := range t.vectors {
			visit(t.sum(row, v), gpr(row), v*t.shape().bytes)
		}
	}
}

func (t tile) write(name string) {
	t.begin(name, tileParams)
	t.set(tileRow, 0)
	t.label("rows")
	t.arg(tileB, "b_base")
	t.set(tileColumn, 0)

	t.label("panel")
	t.each(func(sum vec, _ gpr, _ int) { t.zero(sum) })
	t.fetch("c")
	t.ifMode(withAddend, "fetchedAddend", func() { t.fetch("addend") })
	t.pointAtRows("a", "aRows", t.lanewise)
	t.accumulate()
	t.finish()

	t.addInt(tileColumn, t.vectors*t.shape().lanes())
	t.arg(tileT0, "width")
	t.jumpIfBefore(tileColumn, tileT0, "panel")
	t.addInt(tileRow, 8*t.rows)
	t.arg(tileT0, "aRows_len")
	for range 3 {
		t.addReg(tileT0, tileT0)
	}
	t.jumpIfBefore(tileRow, tileT0, "rows")
	t.end()
}

// ifMode runs body if the mode has a bit. The label marks its end.
func (t tile) ifMode(bit int, label string, body func()) {
	t.arg(tileT0, "mode")
	t.jumpUnlessBits(tileT0, bit, label)
	body()
	t.label(label)
}

// fetch prefetches the tile's place in a matrix that is laid out like c.
func (t tile) fetch(matrix string) {
	t.pointAtRows(matrix, "cRows", true)
	t.each(func(_ vec, row gpr, bytes int) {
		if bytes%line == 0 {
			t.prefetch(at(row, bytes))
		}
	})
}

func (t tile) pointAtRows(matrix, rows string, atColumn bool) {
	t.arg(tileT0, matrix+"_base")
	if atColumn {
		t.point(tileT0, indexed(tileT0, tileColumn, 0))
	}
	t.arg(tileT1, rows+"_base")
	t.addReg(tileT1, tileRow)
	for row := range gpr(t.rows) {
		t.loadInt(row, at(tileT1, 8*int(row)))
		t.point(row, indexed(tileT0, row, 0))
	}
}

// accumulate is the loop over the shared axis.
func (t tile) accumulate() {
	t.arg(tileCols, "aCols_base")
	t.arg(tileLeft, "aCols_len")
	if !t.lanewise {
		t.chooseAhead()
		t.jumpIfLess(tileLeft, unroll, "rest")
		t.label("unrolled")
		// Once in a line's worth of steps, fetch the same place in the next tile's rows.
		t.jumpIfBits(tileLeft, line/t.shape().size-unroll, "fetched")
		t.loadInt(tileT0, at(tileCols, 0))
		t.addReg(tileT0, tileAhead)
		for row := range gpr(t.rows) {
			t.prefetch(indexed(row, tileT0, 0))
		}
		t.label("fetched")
		t.steps(unroll)
		t.jumpIfBits(tileLeft, -unroll, "unrolled")
	}
	t.label("rest")
	t.jumpIfLess(tileLeft, 1, "summed")
	t.steps(1)
	t.jump("rest")
	t.label("summed")
}

// chooseAhead leaves the next tile's rows alone until the last panel. Fetched
// sooner, they would evict this tile's whenever the rows share cache sets.
func (t tile) chooseAhead() {
	t.set(tileAhead, 0)
	t.point(tileT0, at(tileColumn, t.vectors*t.shape().lanes()))
	t.arg(tileT1, "width")
	t.jumpIfBefore(tileT0, tileT1, "chosen")
	t.arg(tileAhead, "ahead")
	t.label("chosen")
}

func (t tile) steps(n int) {
	bytes := t.shape().bytes
	for k := range n {
		t.loadInt(tileT0, at(tileCols, 8*k))
		for v := range t.vectors {
			offset := (k*t.vectors + v) * bytes
			t.load(t.b(v), at(tileB, offset))
			if offset%line == 0 && !t.lanewise {
				t.prefetch(at(tileB, offset+16*line))
			}
		}
		t.each(func(sum vec, row gpr, offset int) {
			a := t.spare(int(row))
			switch {
			case t.lanewise:
				t.load(a, indexed(row, tileT0, offset))
			case offset == 0:
				t.broadcast(a, indexed(row, tileT0, 0))
			}
			t.mulAdd(sum, a, t.b(offset/bytes))
		})
	}
	t.addInt(tileCols, 8*n)
	t.addInt(tileB, n*t.vectors*bytes)
	t.addInt(tileLeft, -n)
}

// finish applies the mode and stores the tile. It reads all of c before it
// writes any, so a row may be listed twice.
func (t tile) finish() {
	byRow := func(matrix string) {
		t.pointAtRows(matrix, "cRows", true)
		t.each(func(sum vec, row gpr, bytes int) {
			t.load(t.spare(0), at(row, bytes))
			t.add(sum, sum, t.spare(0))
		})
	}
	byColumn := func(vector string, op func(d, a, b vec)) {
		t.arg(tileT1, vector+"_base")
		for v := range t.vectors {
			t.load(t.b(v), indexed(tileT1, tileColumn, v*t.shape().bytes))
		}
		t.each(func(sum vec, _ gpr, bytes int) { op(sum, sum, t.b(bytes/t.shape().bytes)) })
	}
	t.arg(tileT0, "mode")
	t.jumpIfBits(tileT0, overwrite, "accumulated")
	byRow("c")
	t.label("accumulated")
	t.ifMode(withGain, "scaled", func() { byColumn("gain", t.mul) })
	t.ifMode(withBias, "biased", func() { byColumn("bias", t.add) })
	t.ifMode(withAddend, "added", func() { byRow("addend") })
	t.ifMode(withReLU, "rectified", func() {
		t.zero(t.spare(0))
		t.each(func(sum vec, _ gpr, _ int) { t.rectify(sum, t.spare(0)) })
	})
	t.pointAtRows("c", "cRows", true)
	t.each(func(sum vec, row gpr, bytes int) { t.store(at(row, bytes), sum) })
}

var peakParams = signature{"rounds int"}

// writePeak writes a loop of nothing but independent multiply-adds, twelve a round.
func writePeak(m machine, name string) {
	const sums = 12
	m.begin(name, peakParams)
	for v := range vec(sums + 1) {
		m.zero(v)
	}
	m.arg(0, "rounds")
	repeat(m, "round", 0, func() {
		for v := range vec(sums) {
			m.mulAdd(v, sums, sums)
		}
	})
	m.end()
}
