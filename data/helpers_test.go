package data_test

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"go.uber.org/goleak"

	"github.com/spoolml/spool/internal/expect"
)

// The CPU kernels have workers of their own, which outlast a call.
var ignorePool = goleak.IgnoreAnyFunction("github.com/spoolml/spool/internal/cpu/parallel.(*pool).help")

const (
	htmlPage   = "\n<!DOCTYPE html><html><title>403 Forbidden</title></html>"
	lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 9912422\n"
)

func gzipped(content []byte) []byte {
	var b bytes.Buffer
	z := expect.Must(gzip.NewWriterLevel(&b, gzip.BestSpeed))
	expect.Must(z.Write(content))
	expect.Must(0, z.Close())
	return b.Bytes()
}

// folder returns a new folder, with an awkward name, that holds the files.
func folder(t *testing.T, files map[string][]byte) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "mes données")
	expect.OK(t, os.Mkdir(dir, 0o777))
	for name, content := range files {
		path := filepath.Join(dir, name)
		expect.OK(t, os.MkdirAll(filepath.Dir(path), 0o777))
		expect.OK(t, os.WriteFile(path, content, 0o666))
	}
	return dir
}

// allocated returns the bytes that f takes from the heap.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
