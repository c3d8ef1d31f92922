//go:build !linux || !(amd64 || arm64) || android || nocuda

package dl

// Supported reports whether this build can load libraries.
const Supported = false

func open(string, bool) (uintptr, error)      { return 0, ErrUnsupported }
func symbol(uintptr, string) (uintptr, error) { return 0, ErrUnsupported }
func call(uintptr, []uintptr) uintptr         { panic(ErrUnsupported) }
func bind(any, uintptr)                       { panic(ErrUnsupported) }

// Callback returns a C function pointer that calls fn; this build has none.
func Callback(any) uintptr { panic(ErrUnsupported) }

// MendSignals has nothing to do, since no library is loaded.
func MendSignals() {}
