package main

import (
	"fmt"
	"math/bits"

	"github.com/spoolml/spool/internal/cpu/asmgen/neon"
)

// arm64 is NEON. A vector is a pair of registers, so that it has the 8 lanes of
// a mask's byte and gives the core two chains to overlap.
type arm64 struct {
	program
	file      *neon.File
	constants []uint32 // of this function, each four times over
	table     *register
	name      string
}

// A pair is one register twice if all its lanes are known to be alike.
type pair [2]*register

func newARM64() *arm64 { return &arm64{file: neon.NewFile("vec")} }

func (m *arm64) lanes() int { return 8 }

func (m *arm64) begin(name string, s signature) {
	_, size := s.frame()
	m.file.Func(name, size)
	m.program, m.constants, m.name = program{}, nil, name
	m.table = &register{}
	m.text("MOVD $%s<>(SB), R%d", name, m.table)
}

func (m *arm64) end() {
	if m.constants == nil {
		m.steps[0] = func(*neon.File) {} // there is no table to point at
	}
	m.text("RET")
	m.writeTo(m.file)
	for i := 0; i < len(m.constants); i += 2 {
		m.file.Op("DATA %s<>+%d(SB)/8, $0x%08x%08x", m.name, 4*i, m.constants[i+1], m.constants[i])
	}
	if m.constants != nil {
		m.file.Op("GLOBL %s<>(SB), RODATA|NOPTR, $%d", m.name, 4*len(m.constants))
	}
}

func (m *arm64) save(path string) error { return m.file.Save(path) }

// make writes an instruction whose last operand is the given new register.
func (m *arm64) make(r *register, format string, args ...any) *register {
	m.text(format, append(args, r)...)
	return r
}

func newVector() *register { return &register{vector: true} }

// one writes an encoded instruction on one or two sources into a new register.
func (m *arm64) one(in instruction, sources ...*register) *register {
	r := newVector()
	m.encoded(in, r, sources...)
	return r
}

// halves makes a vector from the first registers of its operands, and from their second.
func halves(f func(r ...*register) *register, operands ...vector) vector {
	var first, second []*register
	alike := true
	for _, v := range operands {
		p := v.(pair)
		first, second, alike = append(first, p[0]), append(second, p[1]), alike && p[0] == p[1]
	}
	r := f(first...)
	if alike {
		return pair{r, r}
	}
	return pair{r, f(second...)}
}

func (m *arm64) both(in instruction, operands ...vector) vector {
	return halves(func(r ...*register) *register { return m.one(in, r...) }, operands...)
}

// onto writes an instruction that also reads its destination, a copy of start.
func (m *arm64) onto(in instruction, start, a, b vector) vector {
	return halves(func(r ...*register) *register {
		dst := m.copyOf(r[0])
		m.encoded(in, dst, r[1], r[2])
		return dst
	}, start, a, b)
}

func (m *arm64) copyOf(r *register) *register { return m.make(newVector(), "VMOV V%d.B16, V%d.B16", r) }

func (m *arm64) wordArg(name string, offset int) word {
	return m.make(&register{}, "MOVD %s+%d(FP), R%d", name, offset)
}

func (m *arm64) floatArg(name string, offset int) vector {
	r := m.make(newVector(), "VDUP V%d.S[0], V%d.S4", m.make(newVector(), "FMOVS %s+%d(FP), F%d", name, offset))
	return pair{r, r}
}

func (m *arm64) setResult(offset int, v vector) { m.text("FMOVS F%d, ret+%d(FP)", v.(pair)[0], offset) }

func (m *arm64) number(n int) word { return m.make(&register{}, "MOVD $%d, R%d", n) }

func (m *arm64) toWord(v vector) word {
	return m.make(&register{}, "VMOV V%d.S[0], R%d", v.(pair)[0])
}

// prefetch leaves it to the processor, as nothing here has been timed on one.
func (m *arm64) prefetch(element, word, position) {}

func (m *arm64) loadWord(p word, offset int) word {
	return m.make(&register{}, "MOVD %d(R%d), R%d", offset, p)
}

func (m *arm64) offset(a, b word, scale, n int) word {
	r := &register{}
	m.sum(r, a, b, scale, n)
	return r
}

func (m *arm64) advance(a, b word, scale, n int) { m.sum(a, a, b, scale, n) }

func (m *arm64) sum(dst, a, b word, scale, n int) {
	if b != nil {
		m.text("ADD R%d<<%d, R%d, R%d", b, bits.TrailingZeros(uint(scale)), a, dst)
		a = dst
	}
	if n != 0 || a != dst {
		m.text("ADD $%d, R%d, R%d", n, a, dst)
	}
}

func (m *arm64) jump(label string) { m.branch("B", label) }

func (m *arm64) jumpIfLess(a, b word, label string) {
	m.text("CMP R%d, R%d", b, a)
	m.branch("BLT", label)
}

func (m *arm64) quad(values [4]uint32) *register {
	i := 0
	for i < len(m.constants) && [4]uint32(m.constants[i:]) != values {
		i += 4
	}
	if i == len(m.constants) {
		m.constants = append(m.constants, values[:]...)
	}
	return m.make(newVector(), "FMOVQ %d(R%d), F%d", 4*i, m.table)
}

func (m *arm64) constant(bits uint32) vector {
	r := m.quad([4]uint32{bits, bits, bits, bits})
	return pair{r, r}
}

func (m *arm64) address(e element, base word, at position) word {
	if at.index == nil && at.offset == 0 {
		return base
	}
	return m.offset(base, at.index, e.size(), at.offset*e.size())
}

// suffixes returns the letter of an element's size, and the move of 8 of them.
func suffixes(e element) (letter, move string) {
	return [...]string{"S", "H", "H", "B"}[e], [...]string{"", "FMOVQ", "FMOVQ", "FMOVD"}[e]
}

func (m *arm64) load(e element, base word, at position) vector {
	p, r := m.address(e, base, at), newVector()
	switch letter, move := suffixes(e); {
	case at.single:
		m.text("VLD1R (R%d), [V%d.%s]", p, r, fmt.Sprint(letter, 16/e.size()))
	case e == f32:
		return pair{r, m.loadPair(p, r)}
	default:
		m.text("%s (R%d), F%d", move, p, r)
	}
	low, high := uxtl, uxtl2
	switch e {
	case f32:
		return pair{r, r}
	case f16:
		low, high = fcvtl, fcvtl2
	case u8:
		r = m.one(uxtlBytes, r)
	case u16:
	}
	first := m.one(low, r)
	if at.single {
		return pair{first, first}
	}
	return pair{first, m.one(high, r)}
}

func (m *arm64) loadPair(p word, first *register) (second *register) {
	return m.make(newVector(), "FLDPQ (R%d), (F%d, F%d)", p, first)
}

func (m *arm64) store(e element, base word, at position, value vector) {
	p, v := m.address(e, base, at), value.(pair)
	r := v[0]
	switch e {
	case f16:
		r = m.one(fcvtn, v[0])
		m.encoded(fcvtn2, r, v[1])
	case u16:
		r = m.one(uzp1, v[0], v[1])
	case u8:
		r = m.one(xtn, m.one(uzp1, v[0], v[1]))
	case f32:
	}
	switch letter, move := suffixes(e); {
	case at.single:
		m.text("VST1 V%d.%s[0], (R%d)", r, letter, p)
	case e == f32:
		m.text("FSTPQ (F%d, F%d), (R%d)", v[0], v[1], p)
	default:
		m.text("%s F%d, (R%d)", move, r, p)
	}
}

func (m *arm64) laneBits() vector {
	return pair{m.quad([4]uint32{1, 2, 4, 8}), m.quad([4]uint32{16, 32, 64, 128})}
}

func (m *arm64) loadBits(p word) mask {
	return m.both(cmtst, m.load(u8, p, position{single: true}), m.laneBits())
}

func (m *arm64) storeBits(p word, k mask) {
	set := m.do(and, k, m.laneBits()).(pair)
	m.text("VST1 V%d.B[0], (R%d)", m.one(addv, m.one(operations[or], set[0], set[1])), p)
}

func (m *arm64) variable(v vector) vector {
	return pair{m.copyOf(v.(pair)[0]), m.copyOf(v.(pair)[1])}
}

func (m *arm64) assign(dst, v vector) {
	for i, r := range dst.(pair) {
		m.text("VMOV V%d.B16, V%d.B16", v.(pair)[i], r)
	}
}

func (m *arm64) do(op operation, a, b vector) vector { return m.both(operations[op], a, b) }
func (m *arm64) fma(a, b, c vector) vector           { return m.onto(fmla, c, a, b) }
func (m *arm64) sqrt(v vector) vector                { return m.both(fsqrt, v) }
func (m *arm64) intToFloat(v vector) vector          { return m.both(scvtf, v) }
func (m *arm64) choose(k mask, a, b vector) vector   { return m.onto(bsl, k, a, b) }
func (m *arm64) keep(k mask, v vector) vector        { return m.do(and, v, k) }
func (m *arm64) drop(k mask, v vector) vector        { return m.both(bic, v, k) }

func (m *arm64) toDoubles(v vector) (lo, hi vector) {
	half := func(r *register) vector { return pair{m.one(fcvtlDoubles, r), m.one(fcvtl2Doubles, r)} }
	return half(v.(pair)[0]), half(v.(pair)[1])
}

func (m *arm64) fromDoubles(lo, hi vector) vector {
	half := func(v vector) *register {
		r := m.one(fcvtnDoubles, v.(pair)[0])
		m.encoded(fcvtn2Doubles, r, v.(pair)[1])
		return r
	}
	return pair{half(lo), half(hi)}
}

func (m *arm64) mulHigh(a, b vector) vector {
	return m.both(uzp2, m.both(umull, a, b), m.both(umull2, a, b))
}

func (m *arm64) shiftLeft(v vector, bits int) vector {
	return m.both(instruction{fmt.Sprint("SHL $", bits), 0x4f205400 | uint32(bits)<<16}, v)
}

func (m *arm64) shiftRight(v vector, bits int) vector {
	return m.both(instruction{fmt.Sprint("SSHR $", bits), 0x4f000400 | uint32(64-bits)<<16}, v)
}

func (m *arm64) zip(a, b vector) (lo, hi vector) {
	half := func(i int) vector {
		x, y := a.(pair)[i], b.(pair)[i]
		return pair{m.one(zip1, x, y), m.one(zip2, x, y)}
	}
	return half(0), half(1)
}

func (m *arm64) evens(a, b vector) vector {
	x, y := a.(pair), b.(pair)
	return pair{m.one(uzp1Words, x[0], x[1]), m.one(uzp1Words, y[0], y[1])}
}

func (m *arm64) upperHalves(a, b vector) vector {
	x, y := a.(pair), b.(pair)
	return pair{m.one(uzp2Halves, x[0], x[1]), m.one(uzp2Halves, y[0], y[1])}
}

func (m *arm64) reverse(v vector) vector {
	from := m.quad([4]uint32{0x0f0e0d0c, 0x0b0a0908, 0x07060504, 0x03020100})
	return pair{m.one(tbl, v.(pair)[1], from), m.one(tbl, v.(pair)[0], from)}
}

func (m *arm64) compare(c comparison, a, b vector) mask {
	switch c {
	case equal:
		return m.both(fcmeq, a, b)
	case notEqual:
		return m.both(not, m.both(fcmeq, a, b))
	case less:
		return m.both(fcmgt, b, a)
	case lessEqual:
		return m.both(fcmge, b, a)
	default:
		return m.both(cmeq, a, b)
	}
}

// An instruction is given by its encoding, as Go's assembler lacks most of these.
type instruction struct {
	name   string
	opcode uint32
}

var (
	operations = [...]instruction{
		add: {"FADD", 0x4e20d400}, sub: {"FSUB", 0x4ea0d400}, mul: {"FMUL", 0x6e20dc00}, div: {"FDIV", 0x6e20fc00},
		atLeast: {"FMAX", 0x4e20f400}, atMost: {"FMIN", 0x4ea0f400},
		and: {"AND", 0x4e201c00}, or: {"ORR", 0x4ea01c00}, xor: {"EOR", 0x6e201c00},
		mulInt: {"MUL", 0x4ea09c00}, addInt: {"ADD", 0x4ea08400}, subInt: {"SUB", 0x6ea08400},
		addDoubles: {"FADD.2D", 0x4e60d400}, subDoubles: {"FSUB.2D", 0x4ee0d400},
		mulDoubles: {"FMUL.2D", 0x6e60dc00}, divDoubles: {"FDIV.2D", 0x6e60fc00},
	}

	fcvtlDoubles, fcvtl2Doubles = instruction{"FCVTL.2D", 0x0e617800}, instruction{"FCVTL2.2D", 0x4e617800}
	fcvtnDoubles, fcvtn2Doubles = instruction{"FCVTN.2S", 0x0e616800}, instruction{"FCVTN2.4S", 0x4e616800}

	fmla, fsqrt, scvtf  = instruction{"FMLA", 0x4e20cc00}, instruction{"FSQRT", 0x6ea1f800}, instruction{"SCVTF", 0x4e21d800}
	fcmeq, fcmge, fcmgt = instruction{"FCMEQ", 0x4e20e400}, instruction{"FCMGE", 0x6e20e400}, instruction{"FCMGT", 0x6ea0e400}
	cmeq, cmtst, addv   = instruction{"CMEQ", 0x6ea08c00}, instruction{"CMTST", 0x4ea08c00}, instruction{"ADDV", 0x4eb1b800}
	bsl, bic, not       = instruction{"BSL", 0x6e601c00}, instruction{"BIC", 0x4e601c00}, instruction{"NOT", 0x6e205800}
	zip1, zip2          = instruction{"ZIP1", 0x4e803800}, instruction{"ZIP2", 0x4e807800}
	fcvtl, fcvtl2       = instruction{"FCVTL", 0x0e217800}, instruction{"FCVTL2", 0x4e217800}
	fcvtn, fcvtn2       = instruction{"FCVTN", 0x0e216800}, instruction{"FCVTN2", 0x4e216800}
	uxtl, uxtl2         = instruction{"UXTL.4S", 0x2f10a400}, instruction{"UXTL2.4S", 0x6f10a400}
	uxtlBytes           = instruction{"UXTL.8H", 0x2f08a400}
	umull, umull2, uzp2 = instruction{"UMULL", 0x2ea0c000}, instruction{"UMULL2", 0x6ea0c000}, instruction{"UZP2", 0x4e805800}
	uzp1Words, tbl      = instruction{"UZP1", 0x4e801800}, instruction{"TBL", 0x4e000000}
	uzp2Halves          = instruction{"UZP2.8H", 0x4e405800}
	uzp1, xtn           = instruction{"UZP1.8H", 0x4e401800}, instruction{"XTN.8B", 0x0e212800}
)
