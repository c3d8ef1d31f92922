package main

import (
	"fmt"
	"strings"
)

// A bfloatFile is assembly as text. Neither avo nor Go's assembler knows AMX or AVX-512 BF16, so
// their instructions are bytes, each with a comment that says how GNU objdump shows it.
type bfloatFile struct {
	text, declarations strings.Builder
	args               map[string]int
}

// An x86Register is one of the first eight integer registers, which need no prefix, by its number.
type x86Register byte

const (
	ax x86Register = iota
	cx
	dx
	bx
	_
	_
	si
	di
)

func (r x86Register) String() string {
	return [...]string{"AX", "CX", "DX", "BX", "SP", "BP", "SI", "DI"}[r]
}

func (r x86Register) gnu() string { return "%r" + strings.ToLower(r.String()) }

func (f *bfloatFile) op(format string, args ...any) { fmt.Fprintf(&f.text, "\t"+format+"\n", args...) }

func (f *bfloatFile) label(name string) { fmt.Fprintf(&f.text, "\n%s:\n", name) }

func (f *bfloatFile) begin(name string, params signature) {
	var size int
	f.args, size = params.frame()
	fmt.Fprintf(&f.declarations, "\n//go:noescape\nfunc %s(%s)\n", name, strings.Join(params, ", "))
	fmt.Fprintf(&f.text, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, size)
}

func (f *bfloatFile) end() {
	f.op("VZEROUPPER")
	f.op("RET")
}

// arg loads an int parameter, or a slice's name_base or name_len.
func (f *bfloatFile) arg(register any, name string) {
	f.op("MOVQ %s+%d(FP), %v", name, f.args[name], register)
}

// repeat runs body as many times as the register count says, which is at least once.
func (f *bfloatFile) repeat(name string, count any, body func()) {
	f.label(name)
	body()
	f.op("DECQ %v", count)
	f.op("JNE %s", name)
}

// ifBit runs body if the register mode has the bit.
func (f *bfloatFile) ifBit(mode string, bit int, body func()) {
	skip := fmt.Sprint("without", bit)
	f.op("TESTQ $%d, %s", bit, mode)
	f.op("JEQ %s", skip)
	body()
	f.label(skip)
}

func (f *bfloatFile) raw(gnu string, code ...byte) {
	var bytes []string
	for _, b := range code {
		bytes = append(bytes, fmt.Sprintf("BYTE $0x%02x", b))
	}
	f.op("%s // %s", strings.Join(bytes, "; "), gnu)
}

// The prefixes that a VEX or EVEX prefix implies.
const (
	noPrefix = iota
	prefix66
	prefixF3
	prefixF2
)

// vex emits an instruction of the form VEX.128.0F38.W0, as all of AMX's are. An unused third register is 0.
func (f *bfloatFile) vex(gnu string, prefix, third, opcode byte, operands ...byte) {
	f.raw(gnu, append([]byte{0xc4, 0xe2, ^third&15<<3 | prefix, opcode}, operands...)...)
}

func modRM(mod, reg, rm byte) byte { return mod<<6 | reg<<3 | rm }

func (f *bfloatFile) configureTiles(config x86Register) {
	f.vex(fmt.Sprintf("ldtilecfg (%s)", config.gnu()), noPrefix, 0, 0x49, modRM(0, 0, byte(config)))
}

func (f *bfloatFile) releaseTiles() { f.vex("tilerelease", noPrefix, 0, 0x49, modRM(3, 0, 0)) }

func (f *bfloatFile) zeroTile(t byte) {
	f.vex(fmt.Sprintf("tilezero %%tmm%d", t), prefixF2, 0, 0x49, modRM(3, t, 0))
}

// multiplyTiles adds a·b to sums.
func (f *bfloatFile) multiplyTiles(sums, a, b byte) {
	f.vex(fmt.Sprintf("tdpbf16ps %%tmm%d,%%tmm%d,%%tmm%d", b, a, sums), prefixF3, b, 0x5c, modRM(3, sums, a))
}

// A tileMove is an instruction that takes a tile and its rows in memory.
type tileMove struct {
	format string // of the tile and the address
	prefix byte
}

var (
	loadTile   = tileMove{"tileloadd %[2]s,%%tmm%[1]d", prefixF2}
	streamTile = tileMove{"tileloaddt1 %[2]s,%%tmm%[1]d", prefix66} // which spares the first-level cache
	storeTile  = tileMove{"tilestored %%tmm%[1]d,%[2]s", prefixF3}
)

// moveTile moves the rows that start offset bytes after base, and are stride bytes apart.
func (f *bfloatFile) moveTile(m tileMove, t byte, base, stride x86Register, offset uint16) {
	const withIndex = 4
	gnu := fmt.Sprintf(m.format, t, fmt.Sprintf("%#x(%s,%s,1)", offset, base.gnu(), stride.gnu()))
	f.vex(gnu, m.prefix, 0, 0x4b, modRM(2, t, withIndex), modRM(0, byte(stride), byte(base)), byte(offset), byte(offset>>8), 0, 0)
}

// evex emits an instruction of the form EVEX.512.0F38.W0, on three vector registers.
func (f *bfloatFile) evex(name string, prefix, opcode, d, first, second byte) {
	high := d&8<<4 | second&16<<2 | second&8<<2 | d&16 // the bits that modRM has no room for
	f.raw(fmt.Sprintf("%s %%zmm%d,%%zmm%d,%%zmm%d", name, second, first, d),
		0x62, ^high&0xf0|2, ^first&15<<3|4|prefix, 0x40|^first&16>>1, opcode, modRM(3, d&7, second&7))
}

// roundVectors sets d to the bfloat16 of lo, then those of hi.
func (f *bfloatFile) roundVectors(d, lo, hi byte) {
	f.evex("vcvtne2ps2bf16", prefixF2, 0x72, d, hi, lo)
}

// multiplyVectors adds to each lane of sums the two products of a's and b's pairs there.
func (f *bfloatFile) multiplyVectors(sums, a, b byte) {
	f.evex("vdpbf16ps", prefixF3, 0x52, sums, a, b)
}
