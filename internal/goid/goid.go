//go:build (amd64 || arm64) && !purego

// Package goid tells goroutines apart. No result may depend on it, since some builds cannot.
package goid

// Distinct says whether this build can.
const Distinct = true

// Current returns a number, never 0, that no other living goroutine gets. It is
// the address of the runtime's record of the goroutine.
func Current() uintptr
