package checkpoint

import (
	"archive/zip"
	"compress/flate"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
)

// An archive is a zip file.
type archive struct {
	members map[string]*zip.File
	size    int64
	budget  *budget
}

// A meter fails once too much has been read through it.
type meter struct {
	io.ReaderAt
	left int64
}

func (m *meter) ReadAt(p []byte, offset int64) (int, error) {
	if m.left -= int64(len(p)); m.left < 0 {
		return 0, badf("its directory is above the limit of %d bytes", maxHeader)
	}
	return m.ReaderAt.ReadAt(p, offset)
}

func decodeZip(r *io.SectionReader) (*File, error) {
	m := &meter{r, maxHeader}
	z, err := zip.NewReader(m, r.Size())
	if err != nil {
		return nil, badf("the zip file is truncated or damaged: %v", err)
	}
	m.left = 1 << 62
	a := archive{map[string]*zip.File{}, r.Size(), newBudget(r.Size())}
	for _, member := range z.File {
		if a.members[member.Name] != nil {
			return nil, badf("the zip file has two members named %.200q", member.Name)
		}
		a.members[member.Name] = member
	}
	for _, member := range z.File {
		if dir, name := path.Split(member.Name); name == "data.pkl" && strings.Count(dir, "/") <= 1 {
			return decodeTorchZip(a, dir)
		}
	}
	t, total, arrays := newFlattener(a.budget), uint64(0), 0
	for _, member := range z.File {
		if isNPY(member.Name) {
			total, arrays = total+min(member.UncompressedSize64, a.budget.limit), arrays+1
		}
	}
	if arrays == 0 && len(z.File) > 0 {
		return nil, badf("the zip file is neither PyTorch's nor NumPy's: it holds %.200q, and no data.pkl; unpack it first", z.File[0].Name)
	}
	if err := afford(total); err != nil {
		return nil, err
	}
	for _, member := range z.File {
		if !isNPY(member.Name) {
			t.file.skip(member.Name, "it is no .npy file")
			continue
		}
		at := place{}.child(strings.TrimSuffix(member.Name, ".npy"))
		if err := a.read(member.Name, func(r io.Reader, size int64) error { return t.npy(at, r, size) }); err != nil {
			return nil, err
		}
	}
	return t.finish()
}

func isNPY(name string) bool {
	return strings.HasSuffix(name, ".npy") && !strings.HasPrefix(name, "__MACOSX/")
}

// read calls f, and then checks the member's CRC.
func (a archive) read(name string, f func(r io.Reader, size int64) error) error {
	member := a.members[name]
	if member == nil {
		return badf("the zip file lacks %.200q", name)
	}
	packed, size := member.CompressedSize64, member.UncompressedSize64
	if packed > uint64(a.size) || member.Method == zip.Store && size != packed || size > a.budget.limit {
		return badf("%.200q claims %d bytes in a file of %d", name, size, a.size)
	}
	r, err := member.Open()
	if err != nil {
		return badf("%.200q: %v", name, err)
	}
	defer r.Close()
	if err = f(r, int64(size)); err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	switch {
	case err == nil, errors.Is(err, zip.ErrChecksum) && member.CRC32 == 0: // PyTorch can leave the CRC out
		return nil
	case corrupt || errors.Is(err, zip.ErrChecksum) || errors.Is(err, zip.ErrFormat):
		return badf("%.200q is damaged: %v", name, err)
	}
	return fmt.Errorf("%.200q: %w", name, truncated(err))
}
