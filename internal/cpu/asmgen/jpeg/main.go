// Command jpeg writes the AVX2 twins of the loops in package jpeg, which describe them.
package main

//go:generate go run . -out ../../jpeg/loops_amd64.s

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"   //nolint:revive // so that it reads as assembly
	. "github.com/mmcloughlin/avo/operand" //nolint:revive
	"github.com/mmcloughlin/avo/reg"
)

func main() {
	ConstraintExpr("!purego")
	inverse()
	blend()
	double()
	toRGB()
	Generate()
}

type vector = reg.VecVirtual

// of returns the result of an instruction, whose operands are in Intel's order.
func of(instruction func(...Op), a, b Op) vector {
	y := YMM()
	instruction(b, a, y)
	return y
}

// plain adapts an instruction that has only one form.
func plain(instruction func(a, b, c Op)) func(...Op) {
	return func(ops ...Op) { instruction(ops[0], ops[1], ops[2]) }
}

func add(a, b Op) vector           { return of(VPADDD, a, b) }
func sub(a, b Op) vector           { return of(VPSUBD, a, b) }
func times(a Op, k int32) vector   { return of(VPMULLD, a, eightOf(k)) }
func shiftLeft(a Op, n U8) vector  { return of(VPSLLD, a, n) }
func shiftRight(a Op, n U8) vector { return of(VPSRAD, a, n) }

var constants = map[string]Mem{}

func constant(name string, words [8]int32) Mem {
	if _, ok := constants[name]; !ok {
		constants[name] = GLOBL(name, RODATA|NOPTR)
		for i, w := range words {
			DATA(4*i, I32(w))
		}
	}
	return constants[name]
}

func eightOf(k int32) Mem {
	return constant(fmt.Sprintf("all%08x", uint32(k)), [8]int32{k, k, k, k, k, k, k, k})
}

func load(widen func(...Op), m Mem) vector {
	y := YMM()
	widen(m, y)
	return y
}

func base(slice string) Mem { return Mem{Base: Load(Param(slice).Base(), GP64())} }

// toBytes saturates four vectors of 32-bit integers into one, in order.
func toBytes(a, b, c, d vector) vector {
	order := load(VMOVUPS, constant("order", [8]int32{0, 4, 1, 5, 2, 6, 3, 7}))
	return of(VPERMD, order, of(VPACKUSWB, of(VPACKSSDW, a, b), of(VPACKSSDW, c, d)))
}

// each runs body for every step of n elements, and returns from the function.
func each(step int, body func(i reg.Register)) {
	i, n := GP64(), Load(Param("n"), GP64())
	XORQ(i, i)
	Label("next")
	body(i)
	ADDQ(U8(step), i)
	CMPQ(i, n)
	JLT(LabelRef("next"))
	VZEROUPPER()
	RET()
}

func inverse() {
	TEXT("inverseAVX2", NOSPLIT, "func(dst []byte, stride int, b *[64]int16, steps *[64]int32)")
	b, steps := Mem{Base: Load(Param("b"), GP64())}, Mem{Base: Load(Param("steps"), GP64())}
	var v [8]vector
	for y := range v {
		v[y] = of(VPMULLD, load(VPMOVSXWD, b.Offset(16*y)), steps.Offset(32*y))
	}
	v = transpose(cosines(transpose(cosines(v, 11, 0)), 18, 128))
	dst, stride := base("dst"), Load(Param("stride"), GP64())
	for y := 0; y < 8; y += 4 {
		rows, upper := toBytes(v[y], v[y+1], v[y+2], v[y+3]), XMM()
		VEXTRACTI128(U8(1), rows, upper)
		for _, pair := range []reg.Register{rows.AsX(), upper} {
			VMOVQ(pair, dst)
			VPEXTRQ(U8(1), pair, dst.Idx(stride, 1))
			LEAQ(dst.Idx(stride, 2), dst.Base)
		}
	}
	VZEROUPPER()
	RET()
}

// cosines adds level to its results too.
func cosines(v [8]vector, shift U8, level int32) [8]vector {
	half := eightOf(level<<shift + 1<<(shift-1))
	sum, difference := add(shiftLeft(add(v[0], v[4]), 13), half), add(shiftLeft(sub(v[0], v[4]), 13), half)
	shared := times(add(v[2], v[6]), 4433)
	outer, inner := add(shared, times(v[2], 6270)), sub(shared, times(v[6], 15137))
	even := [4]vector{add(sum, outer), add(difference, inner), sub(difference, inner), sub(sum, outer)}

	s37, s15 := add(v[3], v[7]), add(v[1], v[5])
	shared = times(add(s37, s15), 9633)
	p37, p15 := sub(shared, times(s37, 16069)), sub(shared, times(s15, 3196))
	p17, p35 := times(add(v[1], v[7]), -7373), times(add(v[3], v[5]), -20995)
	odd := [4]vector{
		add(add(times(v[1], 12299), p17), p15), add(add(times(v[3], 25172), p35), p37),
		add(add(times(v[5], 16819), p35), p15), add(add(times(v[7], 2446), p17), p37),
	}
	for i := range odd {
		v[i], v[7-i] = shiftRight(add(even[i], odd[i]), shift), shiftRight(sub(even[i], odd[i]), shift)
	}
	return v
}

func transpose(v [8]vector) (out [8]vector) {
	for i := 0; i < 8; i += 4 {
		a, b := of(VPUNPCKLDQ, v[i], v[i+1]), of(VPUNPCKHDQ, v[i], v[i+1])
		c, d := of(VPUNPCKLDQ, v[i+2], v[i+3]), of(VPUNPCKHDQ, v[i+2], v[i+3])
		v[i], v[i+1], v[i+2], v[i+3] = of(VPUNPCKLQDQ, a, c), of(VPUNPCKHQDQ, a, c), of(VPUNPCKLQDQ, b, d), of(VPUNPCKHQDQ, b, d)
	}
	for i := range 4 {
		out[i], out[i+4] = YMM(), YMM()
		VPERM2I128(U8(0x20), v[i+4], v[i], out[i])
		VPERM2I128(U8(0x31), v[i+4], v[i], out[i+4])
	}
	return out
}

func triple(a vector) vector { return of(VPADDW, of(VPADDW, a, a), a) }

func blend() {
	TEXT("blendAVX2", NOSPLIT, "func(sums []uint16, near, far []byte, n int)")
	sums, near, far := base("sums"), base("near"), base("far")
	each(16, func(i reg.Register) {
		VMOVDQU(of(VPADDW, triple(load(VPMOVZXBW, near.Idx(i, 1))), load(VPMOVZXBW, far.Idx(i, 1))), sums.Idx(i, 2))
	})
}

func double() {
	TEXT("doubleAVX2", NOSPLIT, "func(dst []byte, sums []uint16, n int, even, odd uint16)")
	dst, sums := base("dst"), base("sums")
	bias := func(name string) vector {
		r, y := GP32(), YMM()
		Load(Param(name), r)
		VMOVD(r, y.AsX())
		VPBROADCASTW(y.AsX(), y)
		return y
	}
	even, odd := bias("even"), bias("odd")
	each(16, func(i reg.Register) {
		here := triple(load(VMOVUPS, sums.Idx(i, 2).Offset(2)))
		towards := func(neighbour int, bias vector) vector {
			return of(VPSRLW, of(VPADDW, of(VPADDW, here, bias), sums.Idx(i, 2).Offset(2*neighbour)), U8(4))
		}
		VMOVDQU(of(plain(VPOR), towards(0, even), of(VPSLLW, towards(2, odd), U8(8))), dst.Idx(i, 2))
	})
}

func toRGB() {
	TEXT("toRGBAVX2", NOSPLIT, "func(red, green, blue, luma, cb, cr []byte, n int)")
	red, green, blue, luma, cb, cr := base("red"), base("green"), base("blue"), base("luma"), base("cb"), base("cr")
	each(8, func(i reg.Register) {
		y := add(shiftLeft(load(VPMOVZXBD, luma.Idx(i, 1)), 16), eightOf(1<<15))
		b, r := sub(load(VPMOVZXBD, cb.Idx(i, 1)), eightOf(128)), sub(load(VPMOVZXBD, cr.Idx(i, 1)), eightOf(128))
		plus := func(chroma vector) vector { return shiftRight(add(y, chroma), 16) }
		all, upper := toBytes(plus(times(r, 91881)), plus(add(times(b, -22554), times(r, -46802))), plus(times(b, 116130)), y), XMM()
		VEXTRACTI128(U8(1), all, upper)
		VMOVQ(all.AsX(), red.Idx(i, 1))
		VPEXTRQ(U8(1), all.AsX(), green.Idx(i, 1))
		VMOVQ(upper, blue.Idx(i, 1))
	})
}
