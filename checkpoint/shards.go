package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/spoolml/spool/internal/shards"
)

// weightsIn returns the file that holds or lists the weights in a folder, as
// Hugging Face's libraries name them.
func weightsIn(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	var names, indexes []string
	for _, e := range entries {
		if names = append(names, e.Name()); strings.HasSuffix(e.Name(), ".index.json") && e.Name()[0] != '.' {
			indexes = append(indexes, e.Name())
		}
	}
	for _, base := range []string{"model", "diffusion_pytorch_model", "pytorch_model", "adapter_model"} {
		for _, suffix := range []string{".safetensors", ".safetensors.index.json", ".bin", ".bin.index.json"} {
			if slices.Contains(names, base+suffix) {
				return filepath.Join(dir, base+suffix), nil
			}
		}
	}
	if len(indexes) == 1 {
		return filepath.Join(dir, indexes[0]), nil
	}
	return "", errors.New("it is not a regular file, nor a folder with a model.safetensors, a pytorch_model.bin or one index of shards")
}

// errIndex is what decode makes of JSON, which can only be followed from a path.
var errIndex = badf("this is JSON: if it is an index of shards, give its path to Read or Load")

func asText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// readShards joins the files in dir that an index names.
func readShards(dir string, r *io.SectionReader) (*File, error) {
	if r.Size() > maxHeader {
		return nil, badf("the index of shards is above the limit of %d bytes", maxHeader)
	}
	text, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	homes, files, err := shards.Parse(text)
	if err != nil {
		return nil, badf("%v", err)
	}
	var total uint64
	for _, name := range files {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil { // not fs.ErrNotExist, which callers take for a first run
			return nil, badf("the shard %.200q: %v", name, errors.Unwrap(err))
		}
		total += uint64(info.Size())
	}
	if err := afford(total); err != nil {
		return nil, err
	}
	f, found := newFile(), map[string]bool{}
	for _, name := range files {
		shard, err := readFile(filepath.Join(dir, name), decode)
		if err != nil {
			return nil, fmt.Errorf("the shard %.200q: %w", name, err)
		}
		for key, x := range shard.Tensors {
			if cmp.Or(homes[key], name) == name {
				if f.Tensors[key] != nil {
					return nil, badf("two shards hold %.200q, and the index names neither", key)
				}
				f.Tensors[key], found[key] = x, true
			}
		}
		for key, reason := range shard.Skipped {
			f.Skipped[key], found[key] = reason, true
		}
		maps.Copy(f.Metadata, shard.Metadata)
	}
	for _, key := range slices.Sorted(maps.Keys(homes)) {
		if _, isNote := f.Metadata[key]; !found[key] && !isNote {
			return nil, badf("the index puts %.200q in %.200q, which lacks it", key, homes[key])
		}
	}
	return f, nil
}
