// Package asmgen holds the programs that write the CPU kernels' assembly, one
// command for each family of kernels. It is a module of its own, so that users
// of Spool do not depend on avo. To regenerate everything:
//
//	go -C internal/cpu/asmgen generate ./...
//
// The amd64 code is written with avo. avo has no arm64, so the same commands
// write NEON as text, with the help of package neon. avo has no AMX either, so
// that is text too.
package asmgen
