//go:build purego || !amd64

package isa

func hasPairs() bool { return false }

func hasQuickPairs() bool { return false }
