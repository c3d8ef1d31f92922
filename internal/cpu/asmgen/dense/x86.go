package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// x86 is the machine for AVX2 and AVX-512, which differ only in their vectors.
type x86 struct {
	target
	args map[string]int
}

var x86Integers = [...]reg.GPPhysical{
	reg.RAX, reg.RBX, reg.RCX, reg.RDX, reg.RSI, reg.RDI, reg.R8,
	reg.R9, reg.R10, reg.R11, reg.R12, reg.R13, reg.R14, reg.R15,
}

func x86Vector(v vec, spec reg.Spec) reg.Register { return reg.Vector.Lookup(reg.Index(v), spec) }

func (m *x86) v(v vec) reg.Register {
	if m.bytes == 64 {
		return x86Vector(v, reg.S512)
	}
	return x86Vector(v, reg.S256)
}

func (m *x86) mem(a address) operand.Mem {
	mem := operand.Mem{Base: x86Integers[a.base], Disp: a.bytes}
	if a.index != noIndex {
		mem = mem.Idx(x86Integers[a.index], uint8(m.size))
	}
	return mem
}

func (m *x86) begin(name string, params signature) {
	m.args, _ = params.frame()
	build.TEXT(name, build.NOSPLIT, "func"+params.source(m.target))
}

func (m *x86) end() {
	build.VZEROUPPER()
	build.RET()
}

func (m *x86) label(name string) { build.Label(name) }
func (m *x86) jump(label string) { build.JMP(operand.LabelRef(label)) }

func (m *x86) jumpIfLess(r gpr, n int, label string) {
	build.CMPQ(x86Integers[r], operand.I32(n))
	build.JLT(operand.LabelRef(label))
}

func (m *x86) jumpIfBefore(a, b gpr, label string) {
	build.CMPQ(x86Integers[a], x86Integers[b])
	build.JLT(operand.LabelRef(label))
}

func (m *x86) jumpIfBits(r gpr, mask int, label string) {
	build.TESTQ(operand.I32(mask), x86Integers[r])
	build.JNE(operand.LabelRef(label))
}

func (m *x86) jumpUnlessBits(r gpr, mask int, label string) {
	build.TESTQ(operand.I32(mask), x86Integers[r])
	build.JEQ(operand.LabelRef(label))
}

func (m *x86) arg(d gpr, name string) {
	build.MOVQ(operand.NewParamAddr(name, m.args[name]), x86Integers[d])
}

func (m *x86) set(d gpr, n int)         { build.MOVQ(operand.I32(n), x86Integers[d]) }
func (m *x86) addInt(d gpr, n int)      { build.ADDQ(operand.I32(n), x86Integers[d]) }
func (m *x86) addReg(d, s gpr)          { build.ADDQ(x86Integers[s], x86Integers[d]) }
func (m *x86) loadInt(d gpr, a address) { build.MOVQ(m.mem(a), x86Integers[d]) }
func (m *x86) point(d gpr, a address)   { build.LEAQ(m.mem(a), x86Integers[d]) }
func (m *x86) prefetch(a address)       { build.PREFETCHT0(m.mem(a)) }

func (m *x86) load(d vec, a address)  { build.VMOVUPS(m.mem(a), m.v(d)) }
func (m *x86) store(a address, s vec) { build.VMOVUPS(m.v(s), m.mem(a)) }
func (m *x86) zero(d vec)             { build.VXORPS(m.v(d), m.v(d), m.v(d)) }
func (m *x86) move(d, s vec)          { build.VMOVAPS(m.v(s), m.v(d)) }

func (m *x86) broadcast(d vec, a address) {
	pick(m.target, build.VBROADCASTSS, build.VBROADCASTSD)(m.mem(a), m.v(d))
}

func (m *x86) constant(d vec, x float32, tmp gpr) {
	low := x86Vector(d, reg.S128)
	build.MOVQ(operand.U64(math.Float32bits(x)), x86Integers[tmp])
	build.VMOVQ(x86Integers[tmp], low)
	build.VBROADCASTSS(low, m.v(d))
}

func (m *x86) arithmetic(single, double func(...operand.Op), d, a, b vec) {
	pick(m.target, single, double)(m.v(b), m.v(a), m.v(d))
}

func (m *x86) add(d, a, b vec)    { m.arithmetic(build.VADDPS, build.VADDPD, d, a, b) }
func (m *x86) sub(d, a, b vec)    { m.arithmetic(build.VSUBPS, build.VSUBPD, d, a, b) }
func (m *x86) mul(d, a, b vec)    { m.arithmetic(build.VMULPS, build.VMULPD, d, a, b) }
func (m *x86) mulAdd(d, a, b vec) { m.arithmetic(build.VFMADD231PS, build.VFMADD231PD, d, a, b) }
func (m *x86) mulSub(d, a, b vec) { m.arithmetic(build.VFNMADD231PS, build.VFNMADD231PD, d, a, b) }

// VMAX returns its second source when either is a NaN.
func (m *x86) rectify(d, zero vec) { m.arithmetic(build.VMAXPS, build.VMAXPD, d, zero, d) }

func (m *x86) storeSum(a address, s, tmp vec) {
	add := pick(m.target, build.VADDPS, build.VADDPD)
	if m.bytes == 64 {
		sum, half := x86Vector(s, reg.S256), x86Vector(tmp, reg.S256)
		build.VEXTRACTF64X4(operand.U8(1), m.v(s), half)
		add(half, sum, sum)
	}
	sum, half := x86Vector(s, reg.S128), x86Vector(tmp, reg.S128)
	build.VEXTRACTF128(operand.U8(1), x86Vector(s, reg.S256), half)
	add(half, sum, sum)
	build.VMOVHLPS(sum, sum, half)
	add(half, sum, sum)
	if m.size == 4 {
		build.VMOVSHDUP(sum, half)
		add(half, sum, sum)
	}
	pick(m.target, build.VMOVSS, build.VMOVSD)(sum, m.mem(a))
}

func (m *x86) quads() int { return 2 }

func (m *x86) loadQuads(d vec, from []address) {
	y := x86Vector(d, reg.S256)
	build.VMOVUPS(m.mem(from[0]), x86Vector(d, reg.S128))
	build.VINSERTF128(operand.U8(1), m.mem(from[1]), y, y)
}

func (m *x86) storeQuads(a address, s vec) { build.VMOVUPS(x86Vector(s, reg.S256), m.mem(a)) }

func (m *x86) zip(lo, hi, a, b vec) {
	y := func(v vec) reg.Register { return x86Vector(v, reg.S256) }
	pick(m.target, build.VUNPCKLPS, build.VUNPCKLPD)(y(b), y(a), y(lo))
	pick(m.target, build.VUNPCKHPS, build.VUNPCKHPD)(y(b), y(a), y(hi))
}
