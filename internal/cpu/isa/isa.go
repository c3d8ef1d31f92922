// Package isa chooses the instruction set of the CPU kernels at run time.
//
// The default is the best one that the processor has. The environment variable
// SPOOL_ISA ("go", "avx2", "avx512" or "neon") names another. Under the build
// tag purego there is only [Go].
//
// A [BFloatUnit] adds to AVX-512, and only for products of bfloat16, so it is not a [Set].
// SPOOL_ISA=amx or avx512bf16 insists on one, and any other name turns them off.
package isa

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
)

// A Set is a family of kernels.
type Set int32

// The instruction sets.
const (
	Go     Set = iota // plain Go: the fallback, and the oracle of the others
	AVX2              // AVX2 with FMA
	AVX512            // AVX-512 F, DQ, BW and VL; implies AVX2
	NEON              // arm64 Advanced SIMD
	Count             // the length of a table indexed by Set
)

// String returns the name by which SPOOL_ISA selects s.
func (s Set) String() string {
	return [Count]string{"go", "avx2", "avx512", "neon"}[s]
}

// A BFloatUnit is a processor's way to multiply bfloat16 without widening it.
type BFloatUnit int

// The units.
const (
	NoUnit BFloatUnit = iota
	Pairs             // AVX-512 BF16, in which each lane takes two steps of a sum at once
	Tiles             // AMX
	Units             // the length of a table indexed by BFloatUnit
)

// String returns the name by which SPOOL_ISA selects u.
func (u BFloatUnit) String() string { return [Units]string{"", "avx512bf16", "amx"}[u] }

var (
	active atomic.Int32
	unit   BFloatUnit
	errEnv error
)

func init() {
	name := os.Getenv("SPOOL_ISA")
	if slices.Contains(Available(), AVX512) {
		if unit = chooseUnit(name); unit != NoUnit {
			name = ""
		}
	}
	var s Set
	s, errEnv = choose(name, Available())
	active.Store(int32(s))
}

// choose returns the set called name. For an empty name, and along with an
// error, it returns the best one.
func choose(name string, available []Set) (Set, error) {
	best := available[len(available)-1]
	if name == "" {
		return best, nil
	}
	for _, s := range available {
		if strings.EqualFold(name, s.String()) {
			return s, nil
		}
	}
	return best, fmt.Errorf("SPOOL_ISA is %q, but this processor and build offer only %v", name, available)
}

// chooseUnit returns the unit called name, or for an empty name the best one, if it can run.
func chooseUnit(name string) BFloatUnit {
	switch {
	case (name == "" || strings.EqualFold(name, Tiles.String())) && requestAMX():
		return Tiles
	case strings.EqualFold(name, Pairs.String()) && hasPairs(), name == "" && hasQuickPairs():
		return Pairs
	}
	return NoUnit
}

// Available returns the sets that can run here, from [Go] to the best.
func Available() []Set { return append([]Set{Go}, detect()...) }

// Active returns the set that kernels should use. An operation reads it once.
func Active() Set { return Set(active.Load()) }

// ActiveUnit returns the unit that products of bfloat16 should use.
func ActiveUnit() BFloatUnit {
	if Active() != AVX512 {
		return NoUnit
	}
	return unit
}

// Err reports a value of SPOOL_ISA that could not be followed.
func Err() error { return errEnv }

// Use makes s the active set of the whole process until restore is called. It
// is for tests, and panics if s is not available.
func Use(s Set) (restore func()) {
	if !slices.Contains(Available(), s) {
		panic(fmt.Sprintf("isa: %v is not available", s))
	}
	previous := active.Swap(int32(s))
	return func() { active.Store(previous) }
}
