package main

import (
	"fmt"
	"math"

	"github.com/spoolml/spool/internal/cpu/asmgen/neon"
)

// arm is the machine for NEON.
type arm struct {
	target
	*neon.File
	args map[string]int
}

// armAddress holds an address that no instruction can express.
const armAddress gpr = 14

// base returns a register that holds a, apart from a.bytes.
func (m *arm) base(a address) gpr {
	if a.index == noIndex {
		return a.base
	}
	m.Op("ADD R%d<<%d, R%d, R%d", a.index, pick(m.target, 2, 3), a.base, armAddress)
	return armAddress
}

func (m *arm) mem(a address) string { return fmt.Sprintf("%d(R%d)", a.bytes, m.base(a)) }

// exact returns a register that holds a.
func (m *arm) exact(a address) gpr {
	if a.bytes == 0 {
		return m.base(a)
	}
	m.point(armAddress, a)
	return armAddress
}

func (m *arm) v(v vec) string { return fmt.Sprintf("V%d.%s", v, pick(m.target, "S4", "D2")) }

func (m *arm) begin(name string, params signature) {
	var size int
	m.args, size = params.frame()
	m.Func(name, size)
}

func (m *arm) end()              { m.Op("RET") }
func (m *arm) label(name string) { m.Label(name) }
func (m *arm) jump(label string) { m.Op("B %s", label) }

func (m *arm) jumpIfLess(r gpr, n int, label string) {
	m.Op("CMP $%d, R%d", n, r)
	m.Op("BLT %s", label)
}

func (m *arm) jumpIfBefore(a, b gpr, label string) {
	m.Op("CMP R%d, R%d", b, a)
	m.Op("BLT %s", label)
}

func (m *arm) jumpIfBits(r gpr, mask int, label string) {
	if mask == -1 {
		m.Op("CBNZ R%d, %s", r, label)
		return
	}
	m.Op("TST $%d, R%d", mask, r)
	m.Op("BNE %s", label)
}

func (m *arm) jumpUnlessBits(r gpr, mask int, label string) {
	m.Op("TST $%d, R%d", mask, r)
	m.Op("BEQ %s", label)
}

func (m *arm) arg(d gpr, name string)   { m.Op("MOVD %s+%d(FP), R%d", name, m.args[name], d) }
func (m *arm) set(d gpr, n int)         { m.Op("MOVD $%d, R%d", n, d) }
func (m *arm) addInt(d gpr, n int)      { m.point(d, at(d, n)) }
func (m *arm) addReg(d, s gpr)          { m.Op("ADD R%d, R%d", s, d) }
func (m *arm) loadInt(d gpr, a address) { m.Op("MOVD %s, R%d", m.mem(a), d) }
func (m *arm) prefetch(a address)       { m.Op("PRFM (R%d), PLDL1KEEP", m.exact(a)) }

func (m *arm) point(d gpr, a address) {
	if a.bytes < 0 {
		m.Op("SUB $%d, R%d, R%d", -a.bytes, m.base(a), d)
		return
	}
	m.Op("ADD $%d, R%d, R%d", a.bytes, m.base(a), d)
}

func (m *arm) load(d vec, a address)      { m.Op("FMOVQ %s, F%d", m.mem(a), d) }
func (m *arm) store(a address, s vec)     { m.Op("FMOVQ F%d, %s", s, m.mem(a)) }
func (m *arm) broadcast(d vec, a address) { m.Op("VLD1R (R%d), [%s]", m.exact(a), m.v(d)) }
func (m *arm) zero(d vec)                 { m.Op("VEOR V%[1]d.B16, V%[1]d.B16, V%[1]d.B16", d) }
func (m *arm) move(d, s vec)              { m.Op("VMOV V%d.B16, V%d.B16", s, d) }

func (m *arm) constant(d vec, x float32, tmp gpr) {
	m.set(tmp, int(math.Float32bits(x)))
	m.Op("VDUP R%d, %s", tmp, m.v(d))
}

// arithmetic takes the opcode of the float32 form; bit 22 selects float64.
func (m *arm) arithmetic(name string, opcode uint32, d, a, b vec) {
	m.Vector(name, opcode|pick[uint32](m.target, 0, 1<<22), int(d), int(a), int(b))
}

func (m *arm) add(d, a, b vec)     { m.arithmetic("FADD", 0x4e20d400, d, a, b) }
func (m *arm) sub(d, a, b vec)     { m.arithmetic("FSUB", 0x4ea0d400, d, a, b) }
func (m *arm) mul(d, a, b vec)     { m.arithmetic("FMUL", 0x6e20dc00, d, a, b) }
func (m *arm) rectify(d, zero vec) { m.arithmetic("FMAX", 0x4e20f400, d, d, zero) }
func (m *arm) mulAdd(d, a, b vec)  { m.Op("VFMLA %s, %s, %s", m.v(b), m.v(a), m.v(d)) }
func (m *arm) mulSub(d, a, b vec)  { m.Op("VFMLS %s, %s, %s", m.v(b), m.v(a), m.v(d)) }

func (m *arm) storeSum(a address, s, _ vec) {
	for n := m.lanes(); n > 1; n /= 2 {
		m.arithmetic("FADDP", 0x6e20d400, s, s, s)
	}
	m.Op("%s F%d, %s", pick(m.target, "FMOVS", "FMOVD"), s, m.mem(a))
}

func (m *arm) quads() int                      { return 1 }
func (m *arm) loadQuads(d vec, from []address) { m.load(d, from[0]) }
func (m *arm) storeQuads(a address, s vec)     { m.store(a, s) }

func (m *arm) zip(lo, hi, a, b vec) {
	m.Op("VZIP1 %s, %s, %s", m.v(b), m.v(a), m.v(lo))
	m.Op("VZIP2 %s, %s, %s", m.v(b), m.v(a), m.v(hi))
}
