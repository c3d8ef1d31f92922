package dense

// A block holds the arguments of a tile kernel; see [plainTile]. Its width is
// whole vectors, and its rows have been through [fillTile].
type block[T Float] struct {
	c, a, b []T
	ending[T]
	cRows, aRows, aCols []int
	width               int
	lanewise            bool // for [plainLanewise]
}

// maxRepeats is the most rows that fillTile adds.
const maxRepeats = 3

// fillTile repeats the last of the rows, in place, until tiles of 6 and of 4
// rows can cover them.
func fillTile(rows []int) []int {
	for n := len(rows); n%2 == 1 || n == 2; n++ {
		rows = rows[:n+1]
		rows[n] = rows[n-1]
	}
	return rows
}

// from returns the part of the block from a column on at which a panel starts.
func (b *block[T]) from(col int) block[T] {
	rest := *b
	rest.c, rest.b, rest.width = b.c[col:], b.b[col*len(b.aCols):], b.width-col
	rest.ending = b.ending.from(col)
	if b.lanewise {
		rest.a = b.a[col:]
	}
	return rest
}

// cover is multiply for any width and any rows, which have room for [fillTile]. The kernels
// write whole vectors, so a ragged last panel takes a detour through edge and edgeRows.
func (k *kernels[T]) cover(b block[T], cRows, aRows []int, edge []T, edgeRows []int) {
	b.cRows, b.aRows = fillTile(cRows), fillTile(aRows)
	if b.width%k.lanes == 0 {
		k.multiply(&b)
		return
	}
	ragged := b.width % k.panel
	b.width -= ragged
	k.multiply(&b)
	last, rows := b.from(b.width), straight(len(cRows), k.panel)
	last.c, last.cRows = edge, fillTile(rows.offsets(edgeRows, 0, len(cRows), 0))
	last.width, last.mode = roundUp(ragged, k.lanes), overwrite
	k.multiply(&last)
	b.finishEdge(b.c, edge, cRows, b.width, ragged, k.panel)
}

// multiply covers a block with the widest and tallest tiles that fit.
func (k *kernels[T]) multiply(b *block[T]) {
	table := &k.tile
	if b.lanewise {
		table = &k.lanewise
	}
	narrow := b.width & (k.panel - 1)
	if wide := b.width - narrow; wide > 0 {
		b.run(table, k.panel/k.lanes, wide)
	}
	if narrow > 0 {
		rest := b.from(b.width - narrow)
		rest.run(table, narrow/k.lanes, narrow)
	}
}

func (b *block[T]) run(table *tileTable[T], vectors, width int) {
	rows := len(b.aRows)
	tall := rows - [6]int{2: 8, 4: 4}[rows%6]
	ahead := 0
	if rows > 6 {
		ahead = b.aRows[6] - b.aRows[0]
	}
	if tall > 0 {
		table[0][vectors-1](b.c, b.a, b.b, b.gain, b.bias, b.addend, b.cRows[:tall], b.aRows[:tall], b.aCols, width, ahead, b.mode)
	}
	if tall < rows {
		table[1][vectors-1](b.c, b.a, b.b, b.gain, b.bias, b.addend, b.cRows[tall:], b.aRows[tall:], b.aCols, width, ahead, b.mode)
	}
}
