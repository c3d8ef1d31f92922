//go:build !(amd64 || arm64) || purego

// Package goid tells goroutines apart. No result may depend on it, since some builds cannot.
package goid

// Distinct says whether this build can.
const Distinct = false

// Current cannot tell them apart without assembly, at a price that every
// operation could pay, so it gives them all one number.
func Current() uintptr { return 1 }
