//go:build unix && !linux

package store

// ExceedsMemory leaves it to the system to refuse a mapping.
func ExceedsMemory(int) bool { return false }
