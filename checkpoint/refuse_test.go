package checkpoint_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

func u64(n uint64) string { return string(binary.LittleEndian.AppendUint64(nil, n)) }

func safetensors(header string, data int) string {
	return u64(uint64(len(header))) + header + strings.Repeat("\x00", data)
}

func entry(name, shape string, begin, end int64) string {
	return fmt.Sprintf(`%q:{"dtype":"F32","shape":%s,"data_offsets":[%d,%d]}`, name, shape, begin, end)
}

func npy(descr, shape string, data int) string {
	header := fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n", descr, shape)
	return "\x93NUMPY\x01\x00" + u64(uint64(len(header)))[:2] + header + strings.Repeat("\x00", data)
}

// zipped packs names and contents, given in turn.
func zipped(members ...string) string {
	var b strings.Builder
	w := zip.NewWriter(&b)
	for pair := range slices.Chunk(members, 2) {
		expect.Must(io.WriteString(expect.Must(w.Create(pair[0])), pair[1]))
	}
	return expect.Must("", w.Close()) + b.String()
}

// legacy is an old PyTorch file up to its main pickle's instructions.
const legacy = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.\x80\x02"

// pickled returns the instructions for a vector in storage "0".
func pickled(count, offset, size, stride int64) string {
	long := func(n int64) string { return "\x8a\x08" + u64(uint64(n)) }
	return "ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpu" + long(count) + "tQ" +
		long(offset) + long(size) + "\x85" + long(stride) + "\x85tR"
}

func contents(name string) string { return string(expect.Must(os.ReadFile(fixture(name)))) }

// badFiles are small enough to seed the fuzzers.
func badFiles() map[string][2]string {
	a := entry("a", "[2]", 0, 8)
	return map[string][2]string{
		"empty":    {"", "empty"},
		"page":     {"\n<!DOCTYPE html><title>404</title>", "web page"},
		"bucket":   {`<?xml version="1.0"?><Error>AccessDenied</Error>`, "web page"},
		"pointer":  {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"},
		"gzip":     {"\x1f\x8b\x08\x00", "gzip"},
		"text":     {"Entry not found", `starts with "Entry not found"`},
		"pickle":   {"\x80\x04}.", "plain Python pickle"},
		"sparse":   {contents("sparse.pt"), "_rebuild_sparse_tensor"},
		"objects":  {contents("objects.npy"), "no numbers"},
		"program":  {zipped("m/data.pkl", "", "m/constants.pkl", ""), "TorchScript"},
		"document": {zipped("word/document.xml", ""), "neither PyTorch's nor NumPy's"},

		"huge header":     {u64(1<<40) + "{}", "limit of 134217728"},
		"short header":    {u64(1<<20) + "{}", "truncated"},
		"not JSON":        {safetensors(`{"a":}`, 0), "bad header"},
		"not UTF-8":       {safetensors("{\"\xff\":1}", 0), "UTF-8"},
		"two headers":     {safetensors("{}{}", 0), "follows its closing brace"},
		"duplicate":       {safetensors("{"+a+","+a+"}", 8), `duplicate key "a"`},
		"duplicate field": {safetensors(`{"a":{"shape":[],"shape":[]}}`, 0), `duplicate key "shape"`},
		"no shape":        {safetensors(`{"a":{"dtype":"U8","data_offsets":[0,1]}}`, 1), "needs a dtype, a shape"},
		"numeric note":    {safetensors(`{"__metadata__":{"epoch":3}}`, 0), "in place of a string"},
		"unknown type":    {safetensors("{"+strings.Replace(a, "F32", "C64", 1)+"}", 8), `"C64" is not supported`},
		"overlap":         {safetensors("{"+a+","+entry("b", "[2]", 4, 12)+"}", 12), `"a" and "b" overlap`},
		"hole":            {safetensors("{"+entry("a", "[1]", 4, 8)+"}", 8), "belong to no tensor"},
		"tail":            {safetensors("{"+a+"}", 9), "1 bytes follow"},
		"out of range":    {safetensors("{"+entry("a", "[1073741824]", 0, 1<<32)+"}", 8), "truncated"},
		"backwards":       {safetensors("{"+entry("a", "[2]", 8, 0)+"}", 8), "do not span"},
		"negative":        {safetensors("{"+entry("a", "[-2]", 0, 8)+"}", 8), "-2 is not a whole number"},
		"rank":            {safetensors("{"+entry("a", "[1,1,1,1,1,1,1,1,2]", 0, 8)+"}", 8), "limit of 8"},
		"overflow":        {safetensors("{"+entry("a", "[4294967296,4294967296]", 0, 0)+"}", 0), "above the limit"},

		"npy header":   {"\x93NUMPY\x02\x00\xff\xff\xff\xff", "limit of 1048576"},
		"npy version":  {"\x93NUMPY\x09\x00\x00\x00", "version 1, 2 or 3"},
		"npy record":   {npy("[('a', '<f4')]", "(1,)", 4), "plain descr"},
		"npy short":    {npy("'<f4'", "(1000000000,)", 4), "truncated"},
		"npy long":     {npy("'<f4'", "(1,)", 5), "1 bytes follow"},
		"npy negative": {npy("'<f4'", "(-1,)", 4), "negative"},
		"npy overflow": {npy("'<f4'", "(4294967296, 4294967296)", 0), "above the limit"},

		"huge string":   {legacy + "\x8d" + u64(1<<62), "truncated"},
		"underflow":     {legacy + "R.", "stack runs out"},
		"memo":          {legacy + "h\x07.", "nothing is remembered as 7"},
		"instruction":   {legacy + "\x82\x01.", "0x82"},
		"marks":         {legacy + strings.Repeat("(", 5000), "nested above the limit"},
		"huge storage":  {legacy + pickled(1<<32, 0, 1, 1) + ".].", "unpack to more than the limit"},
		"short storage": {legacy + pickled(1<<20, 0, 1, 1) + ".].", "truncated"},
		"past the end":  {legacy + pickled(4, 1, 4, 1) + ".].", "out of range"},
		"huge stride":   {legacy + pickled(4, 0, 5, 1<<62) + ".].", "out of range"},
		"huge offset":   {legacy + pickled(4, 1<<63-1, 1, 1) + ".].", "out of range"},
		"minus stride":  {legacy + pickled(4, 3, 4, -1) + ".].", "none negative"},
		"unlisted":      {legacy + pickled(1, 0, 1, 1) + ".]." + u64(1) + "1234", "lists 0 storages"},
		"no storage":    {zipped("m/data.pkl", pickled(1, 0, 1, 1)+"."), `lacks "m/data/0"`},
		"small storage": {zipped("m/data.pkl", pickled(2, 0, 1, 1)+".", "m/data/0", "1234"), "need 8"},
		"two members":   {zipped("a.npy", "", "a.npy", ""), "two members"},
		"flipped bit":   {strings.Replace(contents("bare.pt"), "\x00\x00\x80\x3f", "\x00\x00\x81\x3f", 1), "checksum"},
	}
}

// refused checks the message, and all that is allocated on the way to it.
func refused(t *testing.T, data, want string, limit uint64) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := checkpoint.Decode(strings.NewReader(data), int64(len(data)))
	runtime.ReadMemStats(&after)
	expect.Error(t, err, want)
	if !errors.Is(err, checkpoint.ErrFormat) {
		t.Errorf("%v is not ErrFormat", err)
	}
	if spent := after.TotalAlloc - before.TotalAlloc; spent > limit {
		t.Errorf("the refusal allocated %d bytes", spent)
	}
}

func TestBadFiles(t *testing.T) {
	for name, c := range badFiles() {
		t.Run(name, func(t *testing.T) { refused(t, c[0], c[1], 1<<20) })
	}
}

func TestLimits(t *testing.T) {
	refused(t, zipped("m/data.pkl", strings.Repeat("N0", 1<<20)), "instructions", 64<<20)
	refused(t, zipped("m/data.pkl", pickled(1, 0, 1<<38, 0)+".", "m/data/0", "1234"), "unpack to more than", 1<<20)
	doubling := pickled(1, 0, 1, 1) + strings.Repeat("2\x86", 30) // each level holds the one before it twice
	refused(t, legacy+doubling+".].", "unfolds to more than the limit", 256<<20)
}

func TestEveryTruncationIsRefused(t *testing.T) {
	for _, name := range []string{"assorted.safetensors", "bare.pt", "run_legacy.th", "fortran_big_endian.npy"} {
		data := []byte(contents(name))
		for n := range data {
			if _, err := decode(data[:n]); !errors.Is(err, checkpoint.ErrFormat) {
				t.Fatalf("%d of the %d bytes of %s: %v", n, len(data), name, err)
			}
		}
	}
}

// fuzz starts from each file with the given prefix, and keeps that prefix, so
// that one parser gets all the work. What is accepted must survive a round trip.
func fuzz(f *testing.F, prefix string, fits func(string) bool) {
	var seeds []string
	for _, path := range expect.Must(filepath.Glob(fixture("*.*"))) {
		seeds = append(seeds, contents(filepath.Base(path)))
	}
	seeds = append(seeds, contents("wild/extras_legacy.pt"), contents("wild/dictionary.npy"))
	for _, c := range badFiles() {
		seeds = append(seeds, c[0])
	}
	for _, seed := range seeds {
		if rest, ok := strings.CutPrefix(seed, prefix); ok && (fits == nil || fits(seed)) {
			f.Add([]byte(rest))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := decode(append([]byte(prefix), data...))
		if err != nil {
			if !errors.Is(err, checkpoint.ErrFormat) {
				t.Fatalf("%v is not ErrFormat", err)
			}
			return
		}
		var first bytes.Buffer
		if err := checkpoint.Encode(&first, file); errors.Is(err, tensor.ErrInvalid) {
			return // a name that safetensors forbids
		}
		if !bytes.Equal(encode(expect.Must(decode(first.Bytes()))), first.Bytes()) {
			t.Fatal("a round trip changed the file")
		}
	})
}

func FuzzSafetensors(f *testing.F) {
	fuzz(f, "", func(seed string) bool { return len(seed) > 8 && seed[8] == '{' })
}
func FuzzPickle(f *testing.F) { fuzz(f, legacy[:15], nil) }
func FuzzZip(f *testing.F)    { fuzz(f, "PK\x03\x04", nil) }
func FuzzNPY(f *testing.F)    { fuzz(f, "\x93NUMPY", nil) }
