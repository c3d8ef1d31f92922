// Package isa chooses the instruction set of the CPU kernels at run time.
//
// The default is the best one that the processor has. The environment variable
// SPOOL_ISA ("go", "avx2", "avx512" or "neon") names another. Under the build
// tag purego there is only [Go].
//
// AMX adds to AVX-512, and only for products of bfloat16, so it is not a [Set].
// SPOOL_ISA=amx insists on it, and any other name turns it off.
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

var (
	active atomic.Int32
	hasAMX bool
	errEnv error
)

func init() {
	name := os.Getenv("SPOOL_ISA")
	if (name == "" || strings.EqualFold(name, "amx")) && slices.Contains(Available(), AVX512) && requestAMX() {
		name, hasAMX = "", true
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

// Available returns the sets that can run here, from [Go] to the best.
func Available() []Set { return append([]Set{Go}, detect()...) }

// Active returns the set that kernels should use. An operation reads it once.
func Active() Set { return Set(active.Load()) }

// AMX reports whether kernels should use AMX's tiles, and AVX-512's conversion to bfloat16.
func AMX() bool { return hasAMX && Active() == AVX512 }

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
