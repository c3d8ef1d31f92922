package main

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// amd64 is AVX2 with 8 lanes, whose masks are vectors, or AVX-512 with 16.
// Operands come in Go's order, which is the reverse of Intel's.
type amd64 struct {
	c     *build.Context
	width int
	data  map[string]operand.Mem
}

func newAMD64(lanes int) *amd64 {
	m := &amd64{c: build.NewContext(), width: lanes, data: map[string]operand.Mem{}}
	m.c.ConstraintExpr("!purego")
	return m
}

func (m *amd64) lanes() int   { return m.width }
func (m *amd64) avx512() bool { return m.width == 16 }

// namedTypes matches the types of package vec, which avo cannot see.
var namedTypes = regexp.MustCompile(`\b(Tap|Step)\[float32\]|\bRun\b`)

func (m *amd64) begin(name string, s signature) {
	m.c.Function(name)
	m.c.Attributes(attr.NOSPLIT)
	m.c.SignatureExpr("func" + namedTypes.ReplaceAllString(string(s), "byte"))
}

func (m *amd64) end() {
	m.c.VZEROUPPER()
	m.c.RET()
}

// evexOnly matches the registers that avo falls back on when AVX2's run out.
var evexOnly = regexp.MustCompile(`\b[XY](1[6-9]|[23]\d)\b`)

func (m *amd64) save(path string) error {
	file, err := m.c.Result()
	if err != nil {
		return err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return err
	}
	for _, f := range file.Functions() {
		f.Nodes = slices.DeleteFunc(f.Nodes, idle)
	}
	text, err := printer.NewGoAsm(printer.Config{Name: "asmgen/vec"}).Print(file)
	if err != nil {
		return err
	}
	if at := evexOnly.FindIndex(text); at != nil && !m.avx512() {
		function, _, _ := bytes.Cut(text[bytes.LastIndex(text[:at[0]], []byte("TEXT")):], []byte("("))
		return fmt.Errorf("%s needs more than 16 registers", function)
	}
	return os.WriteFile(path, text, 0o644)
}

// idle reports a copy of a register to itself, as fma and assign often leave.
func idle(n ir.Node) bool {
	in, ok := n.(*ir.Instruction)
	return ok && in.Opcode == "VMOVAPS" && len(in.Operands) == 2 && in.Operands[0].Asm() == in.Operands[1].Asm()
}

func gp(w word) reg.GPVirtual    { return w.(reg.GPVirtual) }
func vr(v vector) reg.VecVirtual { return v.(reg.VecVirtual) }

func (m *amd64) fresh() reg.VecVirtual {
	if m.avx512() {
		return m.c.ZMM()
	}
	return m.c.YMM()
}

// make writes an instruction whose last operand is a new vector, and returns that.
func (m *amd64) make(instruction func(...operand.Op), operands ...operand.Op) reg.VecVirtual {
	v := m.fresh()
	instruction(append(operands, v)...)
	return v
}

func (m *amd64) makeWord(instruction func(src, dst operand.Op), src operand.Op) word {
	r := m.c.GP64()
	instruction(src, r)
	return r
}

// table returns read-only memory that holds so many values.
func (m *amd64) table(name string, n int, value func(i int) uint32) operand.Mem {
	if _, ok := m.data[name]; !ok {
		m.data[name] = m.c.StaticGlobal(name)
		m.c.DataAttributes(attr.RODATA | attr.NOPTR)
		for i := range n {
			m.c.AppendDatum(operand.U32(value(i)))
		}
	}
	return m.data[name]
}

func (m *amd64) wordArg(name string, offset int) word {
	return m.makeWord(m.c.MOVQ, operand.NewParamAddr(name, offset))
}

func (m *amd64) floatArg(name string, offset int) vector {
	return m.make(m.c.VBROADCASTSS, operand.NewParamAddr(name, offset))
}

func (m *amd64) setResult(offset int, v vector) {
	m.c.VMOVSS(vr(v).AsX(), operand.NewParamAddr("ret", offset))
}

func (m *amd64) number(n int) word { return m.makeWord(m.c.MOVQ, operand.I32(n)) }

func (m *amd64) toWord(v vector) word {
	r := m.c.GP64()
	m.c.VMOVQ(vr(v).AsX(), r)
	m.c.SHRQ(operand.U8(32), r)
	return r
}

func (m *amd64) prefetch(e element, base word, at position) {
	m.c.PREFETCHT0(memory(base, at.index, e.size(), e.size()*at.offset))
}

func (m *amd64) loadWord(p word, offset int) word {
	return m.makeWord(m.c.MOVQ, memory(p, nil, 1, offset))
}

func memory(base, index word, scale, offset int) operand.Mem {
	mem := operand.Mem{Base: gp(base), Disp: offset}
	if index != nil {
		mem.Index, mem.Scale = gp(index), uint8(scale)
	}
	return mem
}

func (m *amd64) offset(a, b word, scale, n int) word {
	return m.makeWord(m.c.LEAQ, memory(a, b, scale, n))
}

func (m *amd64) advance(a, b word, scale, n int) { m.c.LEAQ(memory(a, b, scale, n), gp(a)) }
func (m *amd64) label(name string)               { m.c.Label(name) }
func (m *amd64) jump(label string)               { m.c.JMP(operand.LabelRef(label)) }

func (m *amd64) jumpIfLess(a, b word, label string) {
	m.c.CMPQ(gp(a), gp(b))
	m.c.JLT(operand.LabelRef(label))
}

func (m *amd64) constant(bits uint32) vector {
	return m.make(m.c.VBROADCASTSS, m.table(fmt.Sprintf("x%08x", bits), 1, func(int) uint32 { return bits }))
}

func (m *amd64) load(e element, base word, at position) vector {
	var src operand.Op = memory(base, at.index, e.size(), at.offset*e.size())
	if at.single {
		if e == f32 {
			return m.make(m.c.VBROADCASTSS, src)
		}
		repeated := m.narrow(e)
		if e == u8 {
			m.c.VPBROADCASTB(src, repeated)
		} else {
			m.c.VPBROADCASTW(src, repeated)
		}
		src = repeated
	}
	return m.make([...]func(...operand.Op){f32: m.c.VMOVUPS, f16: m.c.VCVTPH2PS, u16: m.c.VPMOVZXWD, u8: m.c.VPMOVZXBD}[e], src)
}

// narrow returns a register for a vector's worth of 8- or 16-bit elements.
func (m *amd64) narrow(e element) reg.VecVirtual {
	if m.width*e.size() > 16 {
		return m.c.YMM()
	}
	return m.c.XMM()
}

func (m *amd64) store(e element, base word, at position, value vector) {
	const nearest, first = operand.U8(0), operand.U8(0)
	dst, v := memory(base, at.index, e.size(), at.offset*e.size()), vr(value)
	switch {
	case e == f32 && at.single:
		m.c.VMOVSS(v.AsX(), dst)
	case e == f32:
		m.c.VMOVUPS(v, dst)
	case e == f16 && at.single:
		halves := m.narrow(e)
		m.c.VCVTPS2PH(nearest, v, halves)
		m.c.VPEXTRW(first, halves.AsX(), dst)
	case e == f16:
		m.c.VCVTPS2PH(nearest, v, dst)
	case e == u16 && at.single:
		m.c.VPEXTRW(first, v.AsX(), dst)
	case at.single:
		m.c.VPEXTRB(first, v.AsX(), dst)
	case e == u16 && m.avx512():
		m.c.VPMOVDW(v, dst)
	case m.avx512():
		m.c.VPMOVDB(v, dst)
	default:
		packed := m.c.XMM()
		m.c.VEXTRACTI128(operand.U8(1), v, packed)
		m.c.VPACKUSDW(packed, v.AsX(), packed)
		if e == u16 {
			m.c.VMOVDQU(packed, dst)
			return
		}
		m.c.VPACKUSWB(packed, packed, packed)
		m.c.VMOVQ(packed, dst)
	}
}

func (m *amd64) loadBits(p word) mask {
	if m.avx512() {
		k := m.c.K()
		m.c.KMOVW(memory(p, nil, 1, 0), k)
		return k
	}
	bits := m.table("laneBits", 8, func(i int) uint32 { return 1 << i })
	return m.make(m.c.VPCMPEQD, bits, m.make(m.c.VANDPS, bits, m.make(m.c.VPBROADCASTB, memory(p, nil, 1, 0))))
}

func (m *amd64) storeBits(p word, k mask) {
	if m.avx512() {
		m.c.KMOVW(k.(operand.Op), memory(p, nil, 1, 0))
		return
	}
	bits := m.c.GP32()
	m.c.VMOVMSKPS(vr(k), bits)
	m.c.MOVB(bits.As8(), memory(p, nil, 1, 0))
}

func (m *amd64) variable(v vector) vector { return m.make(m.c.VMOVAPS, vr(v)) }
func (m *amd64) assign(dst, v vector)     { m.c.VMOVAPS(vr(v), vr(dst)) }

func (m *amd64) do(op operation, a, b vector) vector {
	if op == atLeast || op == atMost {
		a, b = b, a // on a NaN these give Intel's second source
	}
	return m.make([...]func(...operand.Op){
		add: m.c.VADDPS, sub: m.c.VSUBPS, mul: m.c.VMULPS, div: m.c.VDIVPS, atLeast: m.c.VMAXPS, atMost: m.c.VMINPS,
		and: m.c.VANDPS, or: m.c.VORPS, xor: m.c.VXORPS, addInt: m.c.VPADDD, subInt: m.c.VPSUBD, mulInt: m.c.VPMULLD,
		addDoubles: m.c.VADDPD, subDoubles: m.c.VSUBPD, mulDoubles: m.c.VMULPD, divDoubles: m.c.VDIVPD,
	}[op], vr(b), vr(a))
}

func (m *amd64) fma(a, b, c vector) vector {
	sum := m.variable(c)
	m.c.VFMADD231PS(vr(a), vr(b), vr(sum))
	return sum
}

func (m *amd64) mulHigh(a, b vector) vector {
	const lane = operand.U8(32)
	even := m.make(m.c.VPMULUDQ, vr(b), vr(a))
	odd := m.make(m.c.VPMULUDQ, vr(b), m.make(m.c.VPSRLQ, lane, vr(a)))
	return m.do(or, m.make(m.c.VPSRLQ, lane, even), m.make(m.c.VPSLLQ, lane, m.make(m.c.VPSRLQ, lane, odd)))
}

func (m *amd64) sqrt(v vector) vector       { return m.make(m.c.VSQRTPS, vr(v)) }
func (m *amd64) intToFloat(v vector) vector { return m.make(m.c.VCVTDQ2PS, vr(v)) }

func (m *amd64) toDoubles(v vector) (lo, hi vector) {
	first, second := vr(v).AsX(), m.narrow(u16)
	if m.avx512() {
		first = vr(v).AsY()
		m.c.VEXTRACTF64X4(operand.U8(1), vr(v), second)
	} else {
		m.c.VEXTRACTF128(operand.U8(1), vr(v), second)
	}
	return m.make(m.c.VCVTPS2PD, first), m.make(m.c.VCVTPS2PD, second)
}

func (m *amd64) fromDoubles(lo, hi vector) vector {
	v, second := m.fresh(), m.narrow(u16)
	if m.avx512() {
		m.c.VCVTPD2PS(vr(lo), v.AsY())
		m.c.VCVTPD2PS(vr(hi), second)
		m.c.VINSERTF64X4(operand.U8(1), second, v, v)
		return v
	}
	m.c.VCVTPD2PSY(vr(lo), v.AsX())
	m.c.VCVTPD2PSY(vr(hi), second)
	m.c.VINSERTF128(operand.U8(1), second, v, v)
	return v
}

func (m *amd64) shiftLeft(v vector, bits int) vector {
	return m.make(m.c.VPSLLD, operand.U8(bits), vr(v))
}

func (m *amd64) shiftRight(v vector, bits int) vector {
	return m.make(m.c.VPSRAD, operand.U8(bits), vr(v))
}

// pick fills each lane from that of a, or from 16 on of b, which from names. It needs AVX-512.
func (m *amd64) pick(name string, a, b vector, from func(lane int) int) vector {
	v := m.make(m.c.VMOVUPS, m.table(name, 16, func(i int) uint32 { return uint32(from(i)) }))
	m.c.VPERMI2PS(vr(b), vr(a), v) // the result replaces the indices
	return v
}

func (m *amd64) evens(a, b vector) vector {
	if m.avx512() {
		return m.pick("evens", a, b, func(i int) int { return 2 * i })
	}
	// The shuffle stays within each half, so the middle quarters then change places.
	return m.make(m.c.VPERMPD, operand.U8(0b11_01_10_00), m.make(m.c.VSHUFPS, operand.U8(0b10_00_10_00), vr(b), vr(a)))
}

func (m *amd64) upperHalves(a, b vector) vector {
	// The pack takes 64 bits from each in turn.
	packed := m.make(m.c.VPACKSSDW, vr(m.shiftRight(b, 16)), vr(m.shiftRight(a, 16)))
	if m.avx512() {
		return m.pick("unpacked", packed, packed, func(i int) int { return i%8/2*4 + i/8*2 + i%2 })
	}
	return m.make(m.c.VPERMPD, operand.U8(0b11_01_10_00), packed)
}

func (m *amd64) reverse(v vector) vector {
	from := m.table("reversed", m.width, func(i int) uint32 { return uint32(m.width - 1 - i) })
	return m.make(m.c.VPERMPS, vr(v), m.make(m.c.VMOVUPS, from))
}

func (m *amd64) zip(a, b vector) (lo, hi vector) {
	if m.avx512() {
		half := func(name string, start int) vector {
			return m.pick(name, a, b, func(i int) int { return start + i/2 + i%2*16 })
		}
		return half("zipLow", 0), half("zipHigh", 8)
	}
	even, odd := m.make(m.c.VUNPCKLPS, vr(b), vr(a)), m.make(m.c.VUNPCKHPS, vr(b), vr(a))
	first, second := m.fresh(), m.fresh()
	m.c.VINSERTF128(operand.U8(1), odd.AsX(), even, first)
	m.c.VPERM2F128(operand.U8(0x31), odd, even, second)
	return first, second
}

func (m *amd64) compare(c comparison, a, b vector) mask {
	var result operand.Op = m.fresh()
	if m.avx512() {
		result = m.c.K()
	}
	if c == equalInt {
		m.c.VPCMPEQD(vr(b), vr(a), result)
	} else {
		m.c.VCMPPS([...]operand.U8{equal: 0x00, notEqual: 0x04, less: 0x11, lessEqual: 0x12}[c], vr(b), vr(a), result)
	}
	return result
}

func (m *amd64) choose(k mask, a, b vector) vector {
	if m.avx512() {
		v := m.variable(b)
		m.c.VMOVAPS(vr(a), k.(operand.Op), vr(v))
		return v
	}
	v := m.fresh()
	m.c.VBLENDVPS(vr(k), vr(a), vr(b), v)
	return v
}

func (m *amd64) keep(k mask, v vector) vector {
	if m.avx512() {
		return m.choose(k, v, m.constant(0))
	}
	return m.make(m.c.VANDPS, vr(v), vr(k))
}

func (m *amd64) drop(k mask, v vector) vector {
	if m.avx512() {
		return m.choose(k, m.constant(0), v)
	}
	return m.make(m.c.VANDNPS, vr(v), vr(k))
}
