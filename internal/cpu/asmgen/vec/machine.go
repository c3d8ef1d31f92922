package main

import "strings"

// The kinds of register. Each machine has its own types for them.
type (
	word   any // an integer or a pointer
	vector any // of 32-bit lanes
	mask   any // a truth for each lane
)

// An element is a type in memory. In a vector, each takes a whole lane.
type element int

const (
	f32 element = iota
	f16         // converted to and from float32
	u16
	u8
)

func (e element) size() int { return [...]int{4, 2, 2, 1}[e] }

// A position is where a loop has got to, in elements.
type position struct {
	index  word // may be nil
	offset int
	// single means that a load puts one element in every lane, and that a store
	// takes the first lane. That is how loops finish odd lengths.
	single bool
}

// An operation takes two vectors.
type operation int

const (
	add operation = iota
	sub
	mul
	div
	atLeast // max(a, b), with a NaN passed on only from a
	atMost  // min(a, b), likewise
	and
	or
	xor
	addInt
	subInt
	mulInt // the low half of the product
	// These take each two lanes for a float64.
	addDoubles
	subDoubles
	mulDoubles
	divDoubles
)

// A comparison takes two vectors. Only notEqual holds for a NaN.
type comparison int

const (
	equal comparison = iota
	notEqual
	less
	lessEqual
	equalInt
)

// A machine writes the functions of one assembly file.
type machine interface {
	lanes() int
	begin(name string, s signature)
	end()
	save(path string) error

	// The frame, by the names and offsets of a signature.
	wordArg(name string, offset int) word
	floatArg(name string, offset int) vector
	setResult(offset int, v vector)

	number(n int) word
	loadWord(p word, offset int) word
	// offset returns a + b·scale + n, where scale is 1 or 4 and b may be nil.
	offset(a, b word, scale, n int) word
	// advance is offset in place.
	advance(a, b word, scale, n int)
	toWord(v vector) word // the unsigned bits of lanes that are all alike
	label(name string)
	jump(label string)
	jumpIfLess(a, b word, label string)

	constant(bits uint32) vector
	load(e element, base word, at position) vector
	store(e element, base word, at position, v vector)
	prefetch(e element, base word, at position)
	loadBits(p word) mask
	storeBits(p word, m mask)
	// variable returns a copy of v that assign can change.
	variable(v vector) vector
	assign(dst, v vector)

	do(op operation, a, b vector) vector
	fma(a, b, c vector) vector  // a·b + c
	mulHigh(a, b vector) vector // of the unsigned product; b is alike in all lanes
	sqrt(v vector) vector
	intToFloat(v vector) vector
	// toDoubles converts the first and the second half of v to float64s, and fromDoubles rounds them back.
	toDoubles(v vector) (lo, hi vector)
	fromDoubles(lo, hi vector) vector
	shiftLeft(v vector, bits int) vector
	shiftRight(v vector, bits int) vector // copies the sign
	// zip interleaves a and b, and returns the first and the second half.
	zip(a, b vector) (lo, hi vector)
	evens(a, b vector) vector // lanes 0, 2 and so on of a, and then of b
	// upperHalves packs the upper 16 bits of each lane of a, and then of b.
	upperHalves(a, b vector) vector
	reverse(v vector) vector

	compare(c comparison, a, b vector) mask
	choose(m mask, a, b vector) vector // a where m, else b
	keep(m mask, v vector) vector      // v where m, else 0
	drop(m mask, v vector) vector      // 0 where m, else v
}

// A signature is a Go function's, from its opening parenthesis. Parameters are
// slices, 32 bits or one word wide, and the result, if any, is a float32.
type signature string

// frame returns the offset of each parameter and of "ret", and the total size.
func (s signature) frame() (offsets map[string]int, size int) {
	params, result, _ := strings.Cut(string(s[1:]), ")")
	offsets = map[string]int{}
	place := func(name string, bytes, align int) {
		offsets[name] = (size + align - 1) / align * align
		size = offsets[name] + bytes
	}
	var names []string
	for param := range strings.SplitSeq(params, ", ") {
		name, kind, typed := strings.Cut(param, " ")
		if names = append(names, name); !typed {
			continue
		}
		for _, name := range names {
			switch {
			case strings.HasPrefix(kind, "[]"):
				place(name, 24, 8)
			case strings.HasSuffix(kind, "32"):
				place(name, 4, 4)
			default:
				place(name, 8, 8)
			}
		}
		names = nil
	}
	if result != "" {
		place("ret", 4, 8)
	}
	return offsets, size
}
