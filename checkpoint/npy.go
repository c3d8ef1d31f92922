package checkpoint

import (
	"bytes"
	"encoding/binary"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

const (
	npyMagic     = "\x93NUMPY"
	maxNPYHeader = 1 << 20
)

// The three entries of the Python dictionary that is an .npy header.
var (
	npyType  = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]*)['"]`)
	npyOrder = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

// An arrayHeader describes one of NumPy's arrays.
type arrayHeader struct {
	order, kind string // such as "<" and "f4"
	fortran     bool
	shape       []int
}

func (h arrayHeader) isText() bool {
	return strings.HasPrefix(h.kind, "U") || strings.HasPrefix(h.kind, "S")
}

func decodeNPY(r *io.SectionReader) (*File, error) {
	t := newFlattener(newBudget(r.Size()))
	if err := t.npy(place{}, r, r.Size()); err != nil {
		return nil, err
	}
	if len(t.views) == 0 && t.file.unusable == nil {
		return nil, badf("the array holds strings or Python objects, and no numbers")
	}
	return t.finish()
}

// npy files an array that takes exactly size bytes, with its header.
func (t *flattener) npy(at place, r io.Reader, size int64) error {
	rest := &io.LimitedReader{R: r, N: size}
	text, err := readNPYHeader(rest)
	if err != nil {
		return truncated(err)
	}
	h, err := parseNPYHeader(text)
	switch {
	case err != nil:
		return t.file.skipTensor(at.name, err)
	case h.isText():
		return t.strings(at, h, rest, rest.N)
	case h.kind == "O":
		return t.pickle(at, rest, rest.N)
	}
	x, err := h.tensor(rest, rest.N, t.budget)
	if err != nil {
		return t.file.skipTensor(at.name, err)
	}
	v := whole(x)
	v.loose = false
	return t.add(at.name, v, nil)
}

func parseNPYHeader(text string) (h arrayHeader, err error) {
	descr, order, dims := npyType.FindStringSubmatch(text), npyOrder.FindStringSubmatch(text), npyShape.FindStringSubmatch(text)
	switch {
	case order == nil || dims == nil:
		return h, badf("the .npy header %.200q needs a fortran_order and a shape", strings.TrimSpace(text))
	case descr == nil:
		return h, unsupportedf("it holds records: its header %.200q has no plain descr", strings.TrimSpace(text))
	}
	var sizes []int64
	for field := range strings.FieldsSeq(strings.ReplaceAll(dims[1], ",", " ")) {
		n, err := strconv.ParseInt(strings.TrimSuffix(field, "L"), 10, 64) // Python 2 wrote 3L
		if err != nil {
			return h, badf("%.40q is not a size", field)
		}
		sizes = append(sizes, n)
	}
	shape, err := toShape(sizes)
	return arrayHeader{descr[1], descr[2], order[1] == "True", shape}, err
}

// claim checks that size bytes are what the array takes, and may be read.
func (h arrayHeader) claim(size int64, each int, b *budget) error {
	switch need := int64(layout.Len(h.shape)) * int64(each); {
	case need > size:
		return badf("the file is truncated: shape %v needs %d bytes of data, and there are %d", h.shape, need, size)
	case need < size:
		return badf("%d bytes follow the array", size-need)
	}
	return b.spend(uint64(size))
}

// tensor reads the size bytes of an array of numbers.
func (h arrayHeader) tensor(r io.Reader, size int64, b *budget) (*tensor.Tensor, error) {
	e := findElement(h.kind, func(e *element) string { return e.npy })
	if e == nil {
		return nil, unsupportedf("NumPy type %.40q is not supported", h.order+h.kind)
	}
	if err := h.claim(size, e.size, b); err != nil {
		return nil, err
	}
	if err := afford(uint64(layout.Len(h.shape)) * uint64(e.dtype.Size())); err != nil {
		return nil, err
	}
	if !h.fortran {
		return e.read(r, h.order == ">", h.shape...)
	}
	slices.Reverse(h.shape)
	x, err := e.read(r, h.order == ">", h.shape...)
	if err != nil {
		return nil, err
	}
	axes := make([]int, len(h.shape))
	for i := range axes {
		axes[i] = len(axes) - 1 - i
	}
	return x.Permute(axes...), nil
}

// strings files a string, or a vector of them, as notes.
func (t *flattener) strings(at place, h arrayHeader, r io.Reader, size int64) error {
	width, err := strconv.ParseUint(h.kind[1:], 10, 24)
	n := layout.Len(h.shape)
	if err != nil || len(h.shape) > 1 || t.notes+n > maxNotes || size > maxHeader {
		t.file.skip(at.name, "it is an array of strings, and no vector that fits in the metadata")
		return nil
	}
	decoder := encoding.Nop
	if h.kind[0] == 'U' {
		width, decoder = 4*width, utf32.UTF32(h.order != ">", utf32.IgnoreBOM)
	}
	if err := h.claim(size, int(width), t.budget); err != nil {
		return err
	}
	t.notes += n
	field := make([]byte, min(int64(width), size))
	for i := range n {
		if _, err := io.ReadFull(r, field); err != nil {
			return truncated(err)
		}
		name := at.name
		if len(h.shape) == 1 {
			name = at.child(strconv.Itoa(i)).name
		}
		text, _ := decoder.NewDecoder().Bytes(field) // it replaces what is no character
		t.note(name, string(bytes.TrimRight(text, "\x00")))
	}
	return nil
}

func readNPYHeader(r io.Reader) (string, error) {
	var start [8]byte
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return "", err
	}
	major := start[6]
	if string(start[:6]) != npyMagic || major < 1 || major > 3 {
		return "", badf("%q does not start an .npy file of version 1, 2 or 3", start)
	}
	var field [4]byte // of which version 1 has two
	if _, err := io.ReadFull(r, field[:2*min(major, 2)]); err != nil {
		return "", err
	}
	length := binary.LittleEndian.Uint32(field[:])
	if length > maxNPYHeader {
		return "", badf("the header takes %d bytes, above the limit of %d", length, maxNPYHeader)
	}
	header := make([]byte, length)
	_, err := io.ReadFull(r, header)
	return string(header), err
}
