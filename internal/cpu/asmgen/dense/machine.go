package main

import "strings"

// A gpr is one of 14 integer registers, a vec one of 16 or 32 vector registers.
type (
	gpr int
	vec int
)

const noIndex gpr = -1

// An address is base + index·(the size of an element) + bytes.
type address struct {
	base, index gpr
	bytes       int
}

func at(base gpr, bytes int) address             { return address{base, noIndex, bytes} }
func indexed(base, index gpr, bytes int) address { return address{base, index, bytes} }

// A target is an instruction set and an element type.
type target struct {
	set     string // its name in package isa
	size    int    // bytes in an element
	bytes   int    // bytes in a vector
	vectors int    // vectors in a row of the widest tile
}

func (t target) shape() target { return t }
func (t target) lanes() int    { return t.bytes / t.size }

// pick returns the choice for the element type.
func pick[T any](t target, single, double T) T {
	if t.size == 4 {
		return single
	}
	return double
}

// A machine is what the kernels are written for: the few operations that AVX2,
// AVX-512 and NEON share. Destinations come first.
type machine interface {
	shape() target

	begin(name string, params signature)
	end()
	label(name string)
	jump(label string)
	jumpIfLess(r gpr, n int, label string)
	jumpIfBefore(a, b gpr, label string)
	jumpIfBits(r gpr, mask int, label string)
	jumpUnlessBits(r gpr, mask int, label string)

	// arg loads an int parameter, or a slice's name_base or name_len.
	arg(d gpr, name string)
	set(d gpr, n int)
	addInt(d gpr, n int)
	addReg(d, s gpr)
	loadInt(d gpr, a address)
	point(d gpr, a address)
	prefetch(a address)

	load(d vec, a address)
	broadcast(d vec, a address)
	store(a address, s vec)
	constant(d vec, x float32, tmp gpr)
	zero(d vec)
	move(d, s vec)
	add(d, a, b vec)
	sub(d, a, b vec)
	mul(d, a, b vec)
	mulAdd(d, a, b vec)  // d += a·b
	mulSub(d, a, b vec)  // d -= a·b
	rectify(d, zero vec) // keeps a NaN
	// storeSum stores the sum of the lanes of s. It overwrites s and tmp, which are below 16.
	storeSum(a address, s, tmp vec)

	// The transposition works on 16-byte quads, of which its vectors hold quads().
	quads() int
	loadQuads(d vec, from []address)
	storeQuads(a address, s vec)
	zip(lo, hi, a, b vec)
}

// A signature lists parameters as "name type", where a type is int or a slice,
// and T stands for the element type.
type signature []string

func (s signature) source(t target) string {
	return "(" + strings.ReplaceAll(strings.Join(s, ", "), "T", pick(t, "float32", "float64")) + ")"
}

// frame returns the offset of each word of the arguments, and their size.
func (s signature) frame() (offsets map[string]int, size int) {
	offsets = map[string]int{}
	for _, param := range s {
		name, kind, _ := strings.Cut(param, " ")
		words := []string{"_base", "_len", "_cap"}
		if kind == "int" {
			words = []string{""}
		}
		for _, word := range words {
			offsets[name+word] = size
			size += 8
		}
	}
	return offsets, size
}

// repeat runs body as many times as count says, which is at least once, and
// leaves count at zero.
func repeat(m machine, name string, count gpr, body func()) {
	m.label(name)
	body()
	m.addInt(count, -1)
	m.jumpIfBits(count, -1, name)
}
