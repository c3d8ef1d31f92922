package proto

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spoolml/spool/internal/kernel"
)

// A Folder is where a model lies, with its external data.
type Folder struct {
	model string
	taken map[string]int64 // bytes read from each file
}

// maxReadings is how many times over the tensors may read an external file.
const maxReadings = 4

// Open reads the model at path.
func Open(path string) (*Model, *Folder) {
	size := sizeOf(path)
	if size >= 2<<30 {
		kernel.Failf("the file has %d bytes, but an ONNX file is under 2 GiB, with any more as external data", size)
	}
	data := readAt(path, 0, size)
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		kernel.Failf("the file is a Git LFS pointer, not the model: run git lfs pull")
	}
	return Decode(data), &Folder{path, map[string]int64{}}
}

// sizeOf refuses a pipe or a device, which might never end.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	kernel.Check(err)
	if !info.Mode().IsRegular() {
		kernel.Failf("%s is not a regular file", path)
	}
	return info.Size()
}

func readAt(path string, offset, size int64) []byte {
	f, err := os.Open(path)
	kernel.Check(err)
	defer f.Close()
	data := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(f, offset, size), data)
	kernel.Check(err)
	return data
}

// read returns a tensor's external data, which must have the given size.
func (d *Folder) read(t *Tensor, size int64) []byte {
	if d == nil {
		kernel.Failf("tensor %q has external data, but no folder", t.Name)
	}
	var location string
	offset, length := int64(0), size
	for f := range fields(t.message) {
		if f.number != 13 {
			continue
		}
		var err error
		switch value := string(last(f.bytes(), 2).data); string(last(f.bytes(), 1).data) {
		case "location":
			location = value
		case "offset":
			offset, err = strconv.ParseInt(value, 10, 64)
		case "length":
			length, err = strconv.ParseInt(value, 10, 64)
		}
		if err != nil {
			damaged("the external data of tensor %q: %v", t.Name, err)
		}
	}
	path := d.locate(t.Name, location)
	whole := sizeOf(path)
	if length != size || offset < 0 || offset > whole-size {
		damaged("tensor %q needs %d bytes, and names %d at offset %d of %s, which has %d", t.Name, size, length, offset, location, whole)
	}
	if d.taken[path] += size; d.taken[path] > maxReadings*whole {
		kernel.Failf("the tensors read %s more than %d times over", location, maxReadings)
	}
	return readAt(path, offset, size)
}

// locate returns the real path of external data. A link may lead to the model's folder or,
// if the model is a link too, as in a cache of downloads, to the folder of its target.
func (d *Folder) locate(name, location string) string {
	resolve := func(path string) string {
		path, err := filepath.Abs(path)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil {
			kernel.Fail(fmt.Errorf("the external data of tensor %q: %w", name, err))
		}
		return path
	}
	if filepath.IsLocal(location) {
		dir := filepath.Dir(d.model)
		path := resolve(filepath.Join(dir, location))
		if within, err := filepath.Rel(resolve(dir), path); err == nil && filepath.IsLocal(within) || filepath.Dir(path) == filepath.Dir(resolve(d.model)) {
			return path
		}
	}
	kernel.Failf("the external data of tensor %q, %q, is outside the model's folder", name, location)
	return ""
}
