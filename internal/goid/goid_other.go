//go:build !(amd64 || arm64) || purego

// Package goid tells goroutines apart, only in order to report misuse.
package goid

// Current cannot tell them apart without assembly, at a price that every
// operation could pay, so it gives them all one number.
func Current() uintptr { return 1 }
