package checkpoint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spoolml/spool/internal/atomicfile"
	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// ErrFormat is the cause of every refusal of a file's contents: damaged, of an
// unknown kind or a newer version, or past a limit.
var ErrFormat = errors.New("bad file format")

type formatError string

func (e formatError) Error() string { return string(e) }
func (formatError) Unwrap() error   { return ErrFormat }

func badf(format string, args ...any) error { return formatError(fmt.Sprintf(format, args...)) }

// An unsupported is why Spool cannot represent an entry of a sound file.
type unsupported struct{ formatError }

func unsupportedf(format string, args ...any) error {
	return unsupported{formatError(fmt.Sprintf(format, args...))}
}

func isUnsupported(err error) bool { return errors.As(err, new(unsupported)) }

// A File is named tensors, and notes on them.
type File struct {
	Tensors  map[string]*tensor.Tensor
	Metadata map[string]string
	// Skipped gives the name of each entry that was read as neither of those, such as
	// a complex tensor or a Python object, and the reason. It is not written.
	Skipped map[string]string

	nested map[string]bool // the prefixes that were dictionaries or objects in a pickle
	// loose are the tensors that a pickle had in objects, or as NumPy's arrays. A
	// state dict may have some beside its weights.
	loose    map[*tensor.Tensor]bool
	unusable error // why the first tensor was skipped
}

func newFile() *File {
	return &File{
		Tensors: map[string]*tensor.Tensor{}, Metadata: map[string]string{}, Skipped: map[string]string{},
		nested: map[string]bool{}, loose: map[*tensor.Tensor]bool{},
	}
}

func (f *File) skip(name, reason string) { f.Skipped[name] = reason }

// skipTensor lists a tensor that is unsupported, and returns any other error.
func (f *File) skipTensor(name string, err error) error {
	named := fmt.Errorf("tensor %.200q: %w", name, err)
	if !isUnsupported(err) {
		return named
	}
	f.skip(name, err.Error())
	f.unusable = cmp.Or(f.unusable, named)
	return nil
}

// Read returns the contents of a safetensors, PyTorch or NumPy file, on the host.
// The path may also be that of a model's folder as Hugging Face's libraries save
// it, or of an index of shards. Integers of a type that Spool lacks become int64,
// and 8-bit floats become 16-bit ones.
//
// In a PyTorch file, nested dictionaries, lists and objects give dotted names such as
// "state_dict.fc.weight", and the numbers and strings among them are metadata.
// Tensors that shared memory there still do. A file that holds one tensor
// with no name, as .npy does, has it under "".
//
// What Spool cannot represent is listed in Skipped, and is an error only if the file
// has no other tensor. A file that memory cannot hold is [tensor.ErrOutOfMemory].
func Read(path string) (_ *File, err error) {
	defer errctx.Add(&err, "reading "+path)
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if path, err = weightsIn(path); err != nil {
			return nil, err
		}
	}
	return usable(readFile(path, func(r *io.SectionReader) (*File, error) {
		f, err := decode(r)
		if errors.Is(err, errIndex) {
			return readShards(filepath.Dir(path), r)
		}
		return f, err
	}))
}

func readFile(path string, decode func(*io.SectionReader) (*File, error)) (*File, error) {
	info, err := os.Stat(path) // first, since opening a pipe would wait
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	if info, err = f.Stat(); err != nil { // again, since a save may have replaced it
		return nil, err
	}
	return decode(io.NewSectionReader(f, 0, info.Size()))
}

// Decode is [Read] for the size bytes of r, such as a bytes.Reader over an
// embedded file.
func Decode(r io.ReaderAt, size int64) (_ *File, err error) {
	defer errctx.Add(&err, "reading a checkpoint")
	return usable(decode(io.NewSectionReader(r, 0, max(size, 0))))
}

// usable refuses a file all of whose tensors were skipped.
func usable(f *File, err error) (*File, error) {
	if err == nil && len(f.Tensors) == 0 && f.unusable != nil {
		return nil, f.unusable
	}
	return f, err
}

func decode(r *io.SectionReader) (_ *File, err error) {
	defer kernel.Catch(&err)
	head := make([]byte, min(r.Size(), 512))
	if _, err := r.ReadAt(head, 0); err != nil && err != io.EOF {
		return nil, err
	}
	switch {
	// Safetensors has no magic number, and its length can look like another's.
	case len(head) > 8 && head[7] == 0 && head[8] == '{':
		return decodeSafetensors(r)
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return decodeZip(r)
	case bytes.HasPrefix(head, []byte(npyMagic)):
		return decodeNPY(r)
	case bytes.HasPrefix(head, []byte{0x80}) && bytes.Contains(head[:min(len(head), 32)], []byte(legacyMagic)):
		return decodeTorchLegacy(r)
	case len(head) > 1 && head[0] == 0x80 && 2 <= head[1] && head[1] <= 5:
		return decodePickle(r)
	}
	return nil, unknown(head)
}

// unknown says what a file that starts with head is instead of a checkpoint.
func unknown(head []byte) error {
	text, _ := io.ReadAll(asText(bytes.NewReader(head)))
	text = bytes.ToLower(bytes.TrimSpace(text))
	switch {
	case len(head) == 0:
		return badf("the file is empty")
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return badf("this is a Git LFS pointer, not the file that it stands for: run `git lfs pull`")
	case bytes.HasPrefix(text, []byte("<")) && (bytes.Contains(text, []byte("html")) || bytes.HasPrefix(text, []byte("<?xml"))):
		return badf("this is a web page (HTML or XML), not weights: the download failed, or its address was not the raw file's")
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return badf("this is a gzip file: unpack it first")
	case bytes.HasPrefix(text, []byte("{")):
		return errIndex
	case bytes.HasPrefix(head, []byte("GGUF")):
		return badf("this is a GGUF file: use the model's safetensors")
	case len(head) > 262 && string(head[257:262]) == "ustar":
		return badf("this is a tar file: unpack it or, if the first PyTorch wrote it, load and save it again in Python")
	case bytes.HasPrefix(head, []byte("\x89HDF")):
		return badf("this is an HDF5 file, such as Keras writes: convert it to safetensors")
	}
	return badf("this is not a safetensors, PyTorch or .npy file: it starts with %q", head[:min(len(head), 16)])
}

// Write saves f as safetensors. Its tensors may be any views, on any device.
// Whenever it fails or the process dies, path holds what it did before, or all of f.
func Write(path string, f *File) (err error) {
	defer errctx.Add(&err, "writing "+path)
	return atomicfile.Write(path, func(w io.Writer) error { return encodeSafetensors(w, f) })
}

// Encode is [Write] to a stream. Equal files give equal bytes.
func Encode(w io.Writer, f *File) (err error) {
	defer errctx.Add(&err, "writing a checkpoint")
	return encodeSafetensors(w, f)
}
