//go:build purego || !linux || !amd64

package isa

func requestAMX() bool { return false }
