package checkpoint

import (
	"encoding/binary"
	"io"
	"strings"

	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// legacyMagic is the integer that PyTorch's files began with before version 1.6.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

// A storage is the flat array that PyTorch's tensors are views of.
type storage struct {
	stated  *element // as the file describes it
	length  int64    // in those
	element *element // as its tensors do, or nil while there is none to read it for

	data *tensor.Tensor
	err  error // why there is no data
}

func (s *storage) bytes() int64 { return s.length * int64(s.stated.size) }
func (s *storage) count() int   { return int(s.bytes() / int64(s.element.size)) }

// claim notes that a tensor uses s, with a type of its own unless that is "".
func (s *storage) claim(dtype global) error {
	e, name := s.stated, s.stated.storage
	if dtype != "" {
		name = string(dtype)
		e = findElement(strings.TrimPrefix(name, "torch."), func(e *element) string { return e.torch })
	}
	switch {
	case e == nil || e.dtype == 0:
		return unsupportedf("type %.200q is not supported", name)
	case s.element != nil && s.element != e:
		return unsupportedf("it shares its memory with a tensor of another type")
	}
	s.element = e
	return nil
}

// read reads the storage, if any tensor uses it.
func (s *storage) read(r io.Reader, bigEndian bool) (err error) {
	if s.element == nil {
		return nil
	}
	if s.data, err = s.element.read(r, bigEndian, s.count()); isUnsupported(err) {
		s.err, err = err, nil
	}
	return err
}

// storage resolves ("storage", type, key, device, count), after which an old file
// may have (key, offset, count) for a part of it. It returns that part's offset.
func (t *flattener) storage(v any) (_ *storage, offset int64, _ error) {
	r, _ := v.(reference)
	id := sequence(r.id)
	if len(id) < 5 || id[0] != "storage" {
		return nil, 0, badf("a tensor has no storage")
	}
	class, _ := id[1].(global)
	key, keyOK := id[2].(string)
	count, countOK := id[4].(int64)
	if !keyOK || len(key) > 64 || !countOK || count < 0 || count > layout.MaxElements {
		return nil, 0, badf("a storage has a bad key, or a size outside 0 to %d elements", int64(layout.MaxElements))
	}
	e := findElement(string(class[strings.LastIndexByte(string(class), '.')+1:]), func(e *element) string { return e.storage })
	if e == nil {
		return nil, 0, unsupportedf("storage type %.200q is not supported", class)
	}
	if len(id) > 5 && len(sequence(id[5])) == 3 {
		var ok bool
		if offset, ok = sequence(id[5])[1].(int64); !ok || offset < 0 || offset > count {
			return nil, 0, badf("a view of storage %q is out of range", key)
		}
	}
	s := t.storages[key]
	if s == nil {
		s = &storage{stated: e, length: count}
		t.storages[key] = s
		return s, offset, t.budget.spend(uint64(s.bytes()))
	}
	if s.stated != e || s.length != count {
		return nil, 0, badf("storage %q is described in two ways", key)
	}
	return s, offset, nil
}

// affordStorages fails unless all that tensors use fit in memory.
func (t *flattener) affordStorages() error {
	var total uint64
	for _, s := range t.storages {
		if s.element != nil {
			total += uint64(s.bytes()) / uint64(s.element.size) * uint64(s.element.dtype.Size())
		}
	}
	return afford(total)
}

// decodeTorchZip reads what torch.save or torch.jit.save wrote under dir.
func decodeTorchZip(a archive, dir string) (*File, error) {
	t := newFlattener(a.budget)
	var root any
	err := a.read(dir+"data.pkl", func(r io.Reader, size int64) (err error) {
		root, err = newUnpickler(r, size, a.budget).load()
		return err
	})
	if err == nil {
		err = t.flatten(place{}, root)
	}
	if a.members[dir+"constants.pkl"] != nil && len(t.views) == 0 {
		return nil, badf("this is a TorchScript program whose weights are frozen into it: save the model's state_dict()")
	}
	if err != nil {
		return nil, err
	}
	var order []byte
	if a.members[dir+"byteorder"] != nil {
		if err := a.read(dir+"byteorder", func(r io.Reader, _ int64) (err error) {
			order, err = io.ReadAll(io.LimitReader(r, 8))
			return err
		}); err != nil {
			return nil, err
		}
	}
	if err := t.affordStorages(); err != nil {
		return nil, err
	}
	for key, s := range t.storages {
		err := a.read(dir+"data/"+key, func(r io.Reader, size int64) error {
			if size != s.bytes() {
				return badf("it has %d bytes, and its tensors need %d", size, s.bytes())
			}
			return s.read(r, string(order) == "big")
		})
		if err != nil {
			return nil, err
		}
	}
	return t.finish()
}

// decodeTorchLegacy reads five pickles (magic, version, machine, contents and the
// storages' keys), and then each storage after its count.
func decodeTorchLegacy(r *io.SectionReader) (*File, error) {
	t := newFlattener(newBudget(r.Size()))
	u := newUnpickler(r, r.Size(), t.budget)
	var pickles [5]any
	for i := range pickles {
		var err error
		if pickles[i], err = u.load(); err != nil {
			return nil, err
		}
	}
	if err := t.flatten(place{}, pickles[3]); err != nil {
		return nil, err
	}
	// Storages of what was skipped still take their place.
	for _, r := range u.references {
		if id := sequence(r.id); len(id) > 0 && id[0] == "storage" {
			if _, _, err := t.storage(r); err != nil {
				return nil, err
			}
		}
	}
	at := r.Size() - u.left
	end := at
	for _, s := range t.storages {
		end += 8 + s.bytes()
	}
	if end > r.Size() {
		return nil, badf("the file is truncated: it has %d bytes, and needs %d", r.Size(), end)
	}
	keys := sequence(pickles[4])
	if len(keys) != len(t.storages) {
		return nil, badf("the file lists %d storages, and uses %d", len(keys), len(t.storages))
	}
	if err := t.affordStorages(); err != nil {
		return nil, err
	}
	for _, v := range keys {
		key, _ := v.(string)
		s := t.storages[key]
		if s == nil {
			return nil, badf("storage %.200q is unknown, or listed twice", key)
		}
		delete(t.storages, key)
		part := io.NewSectionReader(r, at, 8+s.bytes())
		at += part.Size()
		var count int64
		if err := binary.Read(part, binary.LittleEndian, &count); err != nil {
			return nil, truncated(err)
		}
		if count != s.length {
			return nil, badf("storage %q has %d elements, and its tensors need %d", key, count, s.length)
		}
		if err := s.read(part, false); err != nil {
			return nil, err
		}
	}
	return t.finish()
}

// decodePickle reads a plain pickle of NumPy's arrays.
func decodePickle(r *io.SectionReader) (*File, error) {
	t := newFlattener(newBudget(r.Size()))
	if err := t.pickle(place{}, r, r.Size()); err != nil {
		return nil, err
	}
	if len(t.views) == 0 {
		return nil, badf("this is a plain Python pickle with no NumPy array: save its tensors with torch.save")
	}
	return t.finish()
}

// pickle flattens one that has nothing stored outside it.
func (t *flattener) pickle(at place, r io.Reader, size int64) error {
	u := newUnpickler(r, size, t.budget)
	root, err := u.load()
	if err != nil {
		return err
	}
	if len(u.references) > 0 {
		return badf("this is only the pickle out of a PyTorch file: read the file without unpacking it")
	}
	return t.flatten(at, root)
}
