package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

const (
	maxHeader   = 128 << 20
	maxAxes     = 64 // NumPy's limit, and PyTorch's
	metadataKey = "__metadata__"
)

// An entry describes one tensor in a safetensors header.
type entry struct {
	DType   string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`

	name    string
	element *element
	skip    error // why Spool cannot have it
}

func decodeSafetensors(r *io.SectionReader) (*File, error) {
	var length int64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return nil, truncated(err)
	}
	switch {
	case length > maxHeader:
		return nil, badf("the header takes %d bytes, above the limit of %d", length, maxHeader)
	case length > r.Size()-8:
		return nil, badf("the file is truncated: it has %d bytes, and its header alone takes %d", r.Size(), 8+length)
	}
	header := make([]byte, length)
	if _, err := io.ReadFull(r, header); err != nil {
		return nil, truncated(err)
	}
	f := newFile()
	entries, err := parseHeader(header, f.Metadata)
	if err != nil {
		return nil, badf("bad header: %v", err)
	}
	if err := arrange(entries, r.Size()-8-length); err != nil {
		return nil, err
	}
	var total uint64
	for _, e := range entries {
		if e.skip == nil {
			total += uint64(layout.Len(e.Shape)) * uint64(e.element.dtype.Size())
		}
	}
	if err := afford(total); err != nil {
		return nil, err
	}
	for _, e := range entries {
		x, err := (*tensor.Tensor)(nil), e.skip
		if err == nil {
			x, err = e.element.read(io.NewSectionReader(r, 8+length+e.Offsets[0], e.Offsets[1]-e.Offsets[0]), false, e.Shape...)
		}
		if err == nil {
			f.Tensors[e.name] = x
		} else if err := f.skipTensor(e.name, err); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// arrange sorts the entries by offset, and checks that they tile size bytes.
func arrange(entries []entry, size int64) error {
	slices.SortStableFunc(entries, func(a, b entry) int { return slices.Compare(a.Offsets[:], b.Offsets[:]) })
	var end int64
	for i, e := range entries {
		switch begin := e.Offsets[0]; {
		case e.Offsets[1] > size:
			return badf("tensor %q ends at byte %d of the data, which has only %d: the file is truncated, or the offset out of range", e.name, e.Offsets[1], size)
		case begin < end:
			return badf("tensors %q and %q overlap at byte %d of the data", entries[i-1].name, e.name, begin)
		case begin > end:
			return badf("bytes %d to %d of the data, before tensor %q, belong to no tensor", end, begin, e.name)
		}
		end = e.Offsets[1]
	}
	if end < size {
		return badf("%d bytes follow the last tensor", size-end)
	}
	return nil
}

// A headerParser reads JSON token by token, which finds repeated keys and stops
// at the first thing out of place.
type headerParser struct{ *json.Decoder }

func parseHeader(header []byte, metadata map[string]string) (entries []entry, err error) {
	if !utf8.Valid(header) {
		return nil, badf("it is not UTF-8")
	}
	p := headerParser{json.NewDecoder(bytes.NewReader(header))}
	p.UseNumber()
	err = p.object(func(name string) error {
		if name == metadataKey {
			return p.object(func(key string) (err error) {
				metadata[key], err = next[string](p, "a string")
				return err
			})
		}
		e, err := p.entry(name)
		entries = append(entries, e)
		return err
	})
	if err != nil {
		return nil, err
	}
	if _, err := p.Token(); !errors.Is(err, io.EOF) {
		return nil, badf("something follows its closing brace")
	}
	return entries, nil
}

func (p headerParser) entry(name string) (entry, error) {
	e := entry{name: name}
	var shape, offsets []int64
	err := p.object(func(key string) (err error) {
		switch key {
		case "dtype":
			e.DType, err = next[string](p, "a string")
		case "shape":
			shape, err = p.sizes(maxAxes)
		case "data_offsets":
			offsets, err = p.sizes(2)
		default:
			err = p.Decode(new(json.RawMessage))
		}
		return err
	})
	if err != nil {
		return e, err
	}
	if e.DType == "" || shape == nil || len(offsets) != 2 {
		return e, badf("a tensor needs a dtype, a shape and two data_offsets")
	}
	e.Offsets = [2]int64(offsets)
	e.element = findElement(e.DType, func(k *element) string { return k.safetensors })
	switch e.Shape, err = toShape(shape); {
	case offsets[1] < offsets[0]:
		return e, badf("data_offsets %v do not span any bytes", offsets)
	case e.element == nil:
		e.skip = unsupportedf("type %.40q is not supported", e.DType)
		return e, nil
	case isUnsupported(err):
		e.skip = err
		return e, nil
	case err != nil:
		return e, err
	}
	if size := int64(layout.Len(e.Shape)) * int64(e.element.size); offsets[1]-offsets[0] != size {
		return e, badf("%s of shape %v takes %d bytes, which data_offsets %v do not span", e.DType, shape, size, offsets)
	}
	return e, nil
}

func tooManyAxes(rank int) error {
	return unsupportedf("it has %d axes, above the limit of %d", rank, layout.MaxRank)
}

// toShape checks that a tensor can have these sizes.
func toShape(sizes []int64) ([]int, error) {
	if len(sizes) > layout.MaxRank {
		return nil, tooManyAxes(len(sizes))
	}
	shape := make([]int, len(sizes))
	for i, size := range sizes {
		if shape[i] = int(size); int64(shape[i]) != size {
			return nil, badf("size %d is too large for this machine", size)
		}
	}
	if err := layout.Check(shape); err != nil {
		return nil, badf("%v", err)
	}
	return shape, nil
}

// object calls value to read the value of each key. Null is an empty object.
func (p headerParser) object(value func(key string) error) error {
	switch open, err := p.Token(); {
	case err != nil || open == nil:
		return err
	case open != json.Delim('{'):
		return badf("found %.40q in place of an object", fmt.Sprint(open))
	}
	seen := map[string]bool{}
	for p.More() {
		key, err := next[string](p, "a key")
		if err != nil {
			return err
		}
		if seen[key] {
			return badf("duplicate key %.200q", key)
		}
		seen[key] = true
		if err := value(key); err != nil {
			return fmt.Errorf("%.200q: %w", key, err)
		}
	}
	_, err := p.Token()
	return err
}

// sizes reads a list of at most limit whole numbers.
func (p headerParser) sizes(limit int) ([]int64, error) {
	if open, err := next[json.Delim](p, "a list"); err != nil || open != '[' {
		return nil, cmp.Or(err, badf("found an object in place of a list"))
	}
	list := []int64{}
	for p.More() {
		number, err := next[json.Number](p, "a number")
		if err != nil {
			return nil, err
		}
		n, err := number.Int64()
		if err != nil || n < 0 {
			return nil, badf("%.40s is not a whole number from 0 to 2⁶³−1", number)
		}
		if list = append(list, n); len(list) > limit {
			return nil, badf("the list is longer than the limit of %d", limit)
		}
	}
	_, err := p.Token()
	return list, err
}

func next[T any](p headerParser, want string) (T, error) {
	token, err := p.Token()
	v, ok := token.(T)
	if err == nil && !ok {
		err = badf("found %.40q in place of %s", fmt.Sprint(token), want)
	}
	return v, err
}

func encodeSafetensors(w io.Writer, f *File) (err error) {
	defer kernel.Catch(&err)
	for name, x := range f.Tensors {
		if x == nil || name == metadataKey || !utf8.ValidString(name) {
			return fmt.Errorf("tensor %q is nil, or has a name that safetensors forbids: %w", name, tensor.ErrInvalid)
		}
		exec.Alive(x)
	}
	for key, value := range f.Metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("metadata %q is not UTF-8: %w", key, tensor.ErrInvalid)
		}
	}
	// With the widest types first, every tensor is aligned for those who map the file.
	names := slices.SortedFunc(maps.Keys(f.Tensors), func(a, b string) int {
		return cmp.Or(f.Tensors[b].DType().Size()-f.Tensors[a].DType().Size(), strings.Compare(a, b))
	})
	header, err := makeHeader(f, names)
	if err != nil {
		return err
	}
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	for _, name := range names {
		if _, err := w.Write(tensor.ToBytes(f.Tensors[name])); err != nil {
			return err
		}
	}
	return nil
}

func makeHeader(f *File, names []string) ([]byte, error) {
	fields := map[string]any{}
	if len(f.Metadata) > 0 {
		fields[metadataKey] = f.Metadata
	}
	var at int64
	for _, name := range names {
		x := f.Tensors[name]
		e := elements[slices.IndexFunc(elements, func(e *element) bool { return e.dtype == x.DType() })]
		end := at + int64(x.Len()*e.size)
		fields[name] = entry{DType: e.safetensors, Shape: append([]int{}, x.Shape()...), Offsets: [2]int64{at, end}}
		at = end
	}
	header, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	if header = append(header, "       "[:-len(header)&7]...); len(header) > maxHeader {
		return nil, fmt.Errorf("the header would take %d bytes, above the limit of %d: %w", len(header), maxHeader, tensor.ErrInvalid)
	}
	return header, nil
}
