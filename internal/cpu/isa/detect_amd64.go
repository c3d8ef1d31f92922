//go:build !purego

package isa

import "golang.org/x/sys/cpu"

func detect() []Set {
	switch x := &cpu.X86; {
	case !x.HasAVX2 || !x.HasFMA || !x.HasF16C: // a virtual machine may hide any one
		return nil
	case x.HasAVX512F && x.HasAVX512DQ && x.HasAVX512BW && x.HasAVX512VL:
		return []Set{AVX2, AVX512}
	default:
		return []Set{AVX2}
	}
}

func hasPairs() bool { return cpu.X86.HasAVX512BF16 }

// hasQuickPairs leaves out the Xeons that have AMX, which multiply pairs more slowly than float32.
func hasQuickPairs() bool { return hasPairs() && !cpu.X86.HasAMXBF16 }
