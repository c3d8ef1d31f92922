package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// The sizes of dense's squares, and the layout of its piece.
const (
	tileRows    = 16
	tileBytes   = tileRows * line
	squareBytes = 2 * tileBytes

	pieceFrom, pieceTo, pieceLanes, pieceBytes = 0, 8, 16, 24
)

// writeSquares writes the twins of dense.plainSquareKernels.
func writeSquares(dir string) error {
	const preamble = header + "//go:build !purego\n\n"
	var f bfloatFile
	f.writeCopyRows()
	f.writePairRows()
	f.writeTurnSquares()
	f.writeMultiplyTiles()
	f.writeMultiplyPairs()
	f.writeFinishSums()
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "square_amd64.s"), []byte(preamble+"#include \"textflag.h\"\n"+f.text.String()), 0o644),
		saveGo(filepath.Join(dir, "square_amd64.go"), preamble+"package dense\n\nimport \"github.com/spoolml/spool/internal/cpu/isa\"\n\nfunc init() {\n"+
			"squareKernelsOf[isa.Tiles] = &squareKernels{copyRowsAVX512, pairRowsAVX512, turnSquaresAVX512, multiplyTiles, finishSumsAVX512}\n"+
			"squareKernelsOf[isa.Pairs] = &squareKernels{copyRowsAVX512, pairRowsAVX512, turnSquaresAVX512, multiplyPairs, finishSumsAVX512}\n}\n"+f.declarations.String()),
	)
}

// beginPacking leaves dst in DI, src in SI, and the rows and their number in R8 and R9.
func (f *bfloatFile) beginPacking(name string) {
	f.begin(name, signature{"dst []uint16", "src []uint16", "rows []int", "pieces []piece"})
	f.arg("DI", "dst_base")
	f.arg("SI", "src_base")
	f.arg("R8", "rows_base")
	f.arg("R9", "rows_len")
}

// eachPiece runs body with a piece at R10, its from in AX and its to in DX. Loads under its
// lanes as a mask touch no other memory.
func (f *bfloatFile) eachPiece(body func()) {
	f.arg("R10", "pieces_base")
	f.arg("CX", "pieces_len")
	f.repeat("piece", "CX", func() {
		f.op("MOVQ %d(R10), AX", pieceFrom)
		f.op("MOVQ %d(R10), DX", pieceTo)
		body()
		f.op("ADDQ $%d, R10", pieceBytes)
	})
}

// pointAtRow points a register at the i-th row from R8 on.
func (f *bfloatFile) pointAtRow(register string, i int) {
	f.op("MOVQ %d(R8), %s", 8*i, register)
	f.op("LEAQ (SI)(%[1]s*2), %[1]s", register)
}

func (f *bfloatFile) writeCopyRows() {
	f.beginPacking("copyRowsAVX512")
	f.repeat("row", "R9", func() {
		f.pointAtRow("R11", 0)
		f.eachPiece(func() {
			f.op("KMOVD %d(R10), K1", pieceLanes)
			f.op("VMOVDQU16.Z (R11)(AX*2), K1, Z0")
			f.op("VMOVDQU16 Z0, K1, (DI)(DX*2)")
		})
		f.op("ADDQ $8, R8")
		f.op("ADDQ $%d, DI", line)
	})
	f.end()
}

func (f *bfloatFile) writePairRows() {
	shiftBy := func(bits int) {
		f.op("MOVQ $%d, AX", bits)
		f.op("VPBROADCASTD AX, Z2")
	}
	f.beginPacking("pairRowsAVX512")
	f.label("pair")
	f.pointAtRow("R11", 0)
	f.op("MOVQ R11, R12") // an odd one out is paired with itself, shifted away
	shiftBy(32)
	f.op("CMPQ R9, $1")
	f.op("JEQ paired")
	f.pointAtRow("R12", 1)
	shiftBy(16)
	f.label("paired")
	f.eachPiece(func() {
		for tile := range 2 {
			f.op("KMOVW %d(R10), K1", pieceLanes+2*tile)
			f.op("VPMOVZXWD.Z %d(R11)(AX*2), K1, Z0", tile*line/2)
			f.op("VPMOVZXWD.Z %d(R12)(AX*2), K1, Z1", tile*line/2)
			f.op("VPSLLVD Z2, Z1, Z1")
			f.op("VPORD Z1, Z0, Z0")
			f.op("VMOVDQU32 Z0, K1, %d(DI)(DX*2)", tile*tileBytes)
		}
	})
	f.op("ADDQ $16, R8")
	f.op("ADDQ $%d, DI", line)
	f.op("SUBQ $2, R9")
	f.op("JGT pair")
	f.end()
}

func (f *bfloatFile) writeTurnSquares() {
	f.begin("turnSquaresAVX512", signature{"squares []uint16", "count int", "stride int"})
	f.arg("SI", "squares_base")
	f.arg("CX", "count")
	f.arg("DX", "stride")
	f.repeat("square", "CX", func() {
		f.op("MOVQ SI, DI")
		f.op("MOVQ $2, AX")
		f.repeat("tile", "AX", func() {
			for i := range tileRows {
				f.op("VMOVDQU32 %d(DI), Z%d", i*line, i)
			}
			// Each round mixes the rows that differ in one bit, from one half of the registers into the other.
			for round, mix := range [][2]string{
				{"VPUNPCKLDQ", "VPUNPCKHDQ"}, {"VPUNPCKLQDQ", "VPUNPCKHQDQ"},
				{"VSHUFI32X4 $0x88,", "VSHUFI32X4 $0xdd,"}, {"VSHUFI32X4 $0x88,", "VSHUFI32X4 $0xdd,"},
			} {
				bit, in := 1<<round, round%2*tileRows
				for i := range tileRows {
					f.op("%s Z%d, Z%d, Z%d", mix[i>>round&1], in+(i|bit), in+(i&^bit), tileRows-in+i)
				}
			}
			for i := range tileRows { // the first two rounds leave the middle two of each four swapped
				f.op("VMOVDQU32 Z%d, %d(DI)", i, (i&^3+[4]int{0, 2, 1, 3}[i&3])*line)
			}
			f.op("ADDQ $%d, DI", tileBytes)
		})
		f.op("LEAQ (SI)(DX*2), SI")
	})
	f.end()
}

var multiplying = signature{"sums []float32", "a []uint16", "b []uint16", "rows int", "across int", "deep int", "stride int", "mode int"}

// The tiles belong to a thread, which a goroutine may leave between calls but not within
// assembly. So each call configures and releases them.
func (f *bfloatFile) writeMultiplyTiles() {
	const (
		a, b, packed, upper, lower, stride = si, di, ax, bx, cx, dx
		aTile, bTile                       = 4, 6 // and the next of each; the sums are in 0 to 3
	)
	// Palette 1, with eight tiles of 16 rows of 64 bytes.
	f.text.WriteString("\n")
	for i, word := range [8]uint64{0: 1, 2: line * 0x0001000100010001, 3: line * 0x0001000100010001, 6: tileRows * 0x0101010101010101} {
		fmt.Fprintf(&f.text, "DATA tileConfig<>+%d(SB)/8, $%#016x\n", 8*i, word)
	}
	f.text.WriteString("GLOBL tileConfig<>(SB), RODATA|NOPTR, $64\n")
	moveSums := func(m tileMove) {
		for t := range byte(4) {
			f.moveTile(m, t, [2]x86Register{upper, lower}[t/2], stride, uint16(t%2)*line)
		}
	}

	f.begin("multiplyTiles", multiplying)
	f.op("LEAQ tileConfig<>(SB), %v", packed)
	f.configureTiles(packed)
	f.op("MOVQ $%d, %v", line, packed)
	f.arg(stride, "stride")
	f.op("SHLQ $2, %v", stride)
	f.op("IMUL3Q $%d, %v, R13", tileRows, stride)
	f.arg("R8", "sums_base")
	f.arg("R9", "a_base")
	f.arg("R10", "rows")
	f.op("ADDQ $31, R10")
	f.op("SHRQ $5, R10")
	f.repeat("down", "R10", func() {
		f.op("MOVQ R8, %v", upper)
		f.arg(b, "b_base")
		f.arg("R11", "across")
		f.repeat("across", "R11", func() {
			f.op("LEAQ (%v)(R13*1), %v", upper, lower)
			f.arg("R12", "mode")
			f.ifBit("R12", overwrite, func() {
				for t := range byte(4) {
					f.zeroTile(t)
				}
				f.op("JMP begun")
			})
			moveSums(loadTile)
			f.label("begun")
			f.op("MOVQ R9, %v", a)
			f.arg("R12", "deep")
			f.op("TESTQ R12, R12")
			f.op("JEQ summed")
			f.repeat("deep", "R12", func() {
				f.moveTile(streamTile, bTile, b, packed, 0)
				f.moveTile(loadTile, aTile, a, packed, 0)
				f.multiplyTiles(0, aTile, bTile)
				f.moveTile(loadTile, aTile+1, a, packed, tileBytes)
				f.multiplyTiles(2, aTile+1, bTile)
				f.moveTile(streamTile, bTile+1, b, packed, tileBytes)
				f.multiplyTiles(1, aTile, bTile+1)
				f.multiplyTiles(3, aTile+1, bTile+1)
				f.op("ADDQ $%d, %v", squareBytes, a)
				f.op("ADDQ $%d, %v", squareBytes, b)
			})
			f.label("summed")
			moveSums(storeTile)
			f.op("ADDQ $%d, %v", 2*line, upper)
		})
		f.op("MOVQ %v, R9", a)
		f.op("LEAQ (R8)(R13*2), R8")
	})
	f.releaseTiles()
	f.op("RET")
}

// writeMultiplyPairs keeps the sums of a strip, eight rows of a square, in Z0 to Z15. That is
// enough of them to hide the instruction's latency.
func (f *bfloatFile) writeMultiplyPairs() {
	const (
		a, b, stride, row           = "SI", "DI", "DX", "AX"
		sums, aStrip, bColumn, here = "R8", "R9", "R13", "BX"
		stripRows, pairBytes        = 8, 4
		bVector, aVector            = 2 * stripRows, 2*stripRows + 2 // and those after each
	)
	moveSums := func(format string) {
		f.op("MOVQ %s, %s", here, row)
		for i := range stripRows {
			f.op(format, 2*i, 0)
			f.op(format, 2*i+1, line)
			f.op("ADDQ %s, %s", stride, row)
		}
	}
	strip := func() {
		f.arg("R12", "mode")
		f.ifBit("R12", overwrite, func() {
			for i := range 2 * stripRows {
				f.op("VPXORD Z%[1]d, Z%[1]d, Z%[1]d", i)
			}
			f.op("JMP begun")
		})
		moveSums("VMOVUPS %[2]d(" + row + "), Z%[1]d")
		f.label("begun")
		f.op("MOVQ %s, %s", aStrip, a)
		f.op("MOVQ %s, %s", bColumn, b)
		f.arg("R12", "deep")
		f.op("TESTQ R12, R12")
		f.op("JEQ summed")
		f.repeat("deep", "R12", func() {
			for pair := range tileRows {
				f.op("VMOVDQU32 %d(%s), Z%d", pair*line, b, bVector)
				f.op("VMOVDQU32 %d(%s), Z%d", pair*line+tileBytes, b, bVector+1)
				for i := range byte(stripRows) {
					f.op("VPBROADCASTD %d(%s), Z%d", int(i)*line+pair*pairBytes, a, aVector+i)
					f.multiplyVectors(2*i, aVector+i, bVector)
					f.multiplyVectors(2*i+1, aVector+i, bVector+1)
				}
			}
			f.op("ADDQ $%d, %s", squareBytes, a)
			f.op("ADDQ $%d, %s", squareBytes, b)
		})
		f.label("summed")
		moveSums("VMOVUPS Z%d, %d(" + row + ")")
	}

	f.begin("multiplyPairs", multiplying)
	f.arg(stride, "stride")
	f.op("SHLQ $2, %s", stride)
	f.arg(sums, "sums_base")
	f.arg(aStrip, "a_base")
	f.arg("R10", "rows")
	f.label("down")
	f.op("MOVQ $%d, CX", 2*tileRows/stripRows)
	f.repeat("strip", "CX", func() {
		f.op("MOVQ %s, %s", sums, here)
		f.arg(bColumn, "b_base")
		f.arg("R11", "across")
		f.repeat("across", "R11", func() {
			strip()
			f.op("MOVQ %s, %s", b, bColumn)
			f.op("ADDQ $%d, %s", 2*line, here)
		})
		f.op("SUBQ $%d, R10", stripRows)
		f.op("JLE done")
		f.op("LEAQ (%[1]s)(%s*%d), %[1]s", sums, stride, stripRows)
		f.op("ADDQ $%d, %s", stripRows*line, aStrip)
	})
	f.op("LEAQ -%d(%s), %s", squareBytes-stripRows*line, a, aStrip) // the last strip ended that far into the next rows
	f.op("JMP down")
	f.label("done")
	f.end()
}

func (f *bfloatFile) writeFinishSums() {
	const (
		c, sums, gain, bias, addend, cRows, rows = "DI", "SI", "R8", "R9", "R10", "R11", "R12"
		mode, column, place, last                = "R13", "AX", "DX", "BX"
	)
	// both emits an instruction for each of two vectors, of size bytes in memory, given its number, its mask and its offset.
	both := func(size int, format string) {
		for v := range 2 {
			f.op(format, v, v+1, v*size)
		}
	}
	f.begin("finishSumsAVX512", signature{
		"c []uint16", "wide []float32", "sums []float32", "gain []float32", "bias []float32", "addend []uint16",
		"cRows []int", "stride int", "width int", "mode int",
	})
	// K3 has the lanes of the last 32 columns, which start at last.
	f.arg("CX", "width")
	f.op("LEAQ -1(CX), %s", last)
	f.op("ANDQ $-32, %s", last)
	f.op("SUBQ %s, CX", last)
	f.op("MOVQ $1, AX")
	f.op("SHLQ CX, AX")
	f.op("DECQ AX")
	f.op("KMOVD AX, K3")
	f.op("VPXORD Z3, Z3, Z3")
	f.arg(c, "c_base")
	f.arg("CX", "wide_base")
	f.arg(sums, "sums_base")
	f.arg(gain, "gain_base")
	f.arg(bias, "bias_base")
	f.arg(addend, "addend_base")
	f.arg(cRows, "cRows_base")
	f.arg(rows, "cRows_len")
	f.arg(mode, "mode")
	f.repeat("row", rows, func() {
		f.op("MOVQ (%s), %s", cRows, place)
		f.op("MOVQ $0, %s", column)
		f.op("KXNORD K1, K1, K1")
		f.op("KXNORD K2, K2, K2")
		f.label("columns")
		f.op("CMPQ %s, %s", column, last)
		f.op("JLT masked")
		f.op("KMOVD K3, K1")
		f.op("KSHIFTRD $16, K3, K2")
		f.label("masked")
		both(line, "VMOVUPS.Z %[3]d("+sums+")("+column+"*4), K%[2]d, Z%[1]d")
		f.ifBit(mode, withGain, func() { both(line, "VMULPS %[3]d("+gain+")("+column+"*4), Z%[1]d, K%[2]d, Z%[1]d") })
		f.ifBit(mode, withBias, func() { both(line, "VADDPS %[3]d("+bias+")("+column+"*4), Z%[1]d, K%[2]d, Z%[1]d") })
		f.ifBit(mode, withAddend, func() {
			both(line/2, "VPMOVZXWD.Z %[3]d("+addend+")("+place+"*2), K%[2]d, Z2\n\tVPSLLD $16, Z2, Z2\n\tVADDPS Z2, Z%[1]d, Z%[1]d")
		})
		f.ifBit(mode, withReLU, func() { both(0, "VMAXPS Z%[1]d, Z3, Z%[1]d") }) // which keeps a NaN
		f.ifBit(mode, unrounded, func() {
			both(line, "VMOVUPS Z%[1]d, K%[2]d, %[3]d(CX)("+place+"*4)")
			f.op("JMP stored")
		})
		f.roundVectors(0, 0, 1)
		f.op("VMOVDQU16 Z0, K1, (%s)(%s*2)", c, place)
		f.label("stored")
		f.op("ADDQ $32, %s", place)
		f.op("ADDQ $32, %s", column)
		f.op("CMPQ %s, %s", column, last)
		f.op("JLE columns")
		f.arg(column, "stride")
		f.op("LEAQ (%[1]s)(%s*4), %[1]s", sums, column)
		f.op("ADDQ $8, %s", cRows)
	})
	f.end()
}
