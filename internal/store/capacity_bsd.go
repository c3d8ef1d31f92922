//go:build unix && !linux

package store

// exceedsMemory leaves the answer to a trial mapping.
func exceedsMemory(int) bool { return false }
