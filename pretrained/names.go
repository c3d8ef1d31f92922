package pretrained

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/tensor"
)

// A dialect is how a library's files name what package models names otherwise: pieces of
// names in pairs, theirs and ours. Where two fit at one place, the earlier is taken.
type dialect [][2]string

func (d dialect) replacer(from, to int) func(string) string {
	var pairs []string
	for _, p := range d {
		pairs = append(pairs, p[from], p[to])
	}
	return strings.NewReplacer(pairs...).Replace
}

func (d dialect) ours() func(theirs string) string { return d.replacer(0, 1) }

// publish gives a model's tensors their names.
func (d dialect) publish(f *checkpoint.File) { renameAll(f, d.replacer(1, 0)) }

// renameAll drops the tensors for which rename gives "".
func renameAll(f *checkpoint.File, rename func(string) string) {
	renamed := map[string]*tensor.Tensor{}
	for name, x := range f.Tensors {
		if name = rename(name); name != "" {
			renamed[name] = x
		}
	}
	f.Tensors = renamed
}

// constants are buffers that older versions of transformers saved, and that follow from the configuration.
var constants = regexp.MustCompile(`\.attn\.(masked_)?bias$|\.rotary_emb\.inv_freq$|embeddings\.position_ids$`)

// dropCopy removes a tensor if it only repeats another, and reports whether it is absent now.
func dropCopy(f *checkpoint.File, name, original string) bool {
	if x, y := f.Tensors[name], f.Tensors[original]; x != nil && y != nil && bytes.Equal(tensor.ToBytes(x), tensor.ToBytes(y)) {
		delete(f.Tensors, name)
	}
	return f.Tensors[name] == nil
}

// take moves the tensors under a prefix into a file of their own.
func take(f *checkpoint.File, prefix string) *checkpoint.File {
	part := &checkpoint.File{Tensors: map[string]*tensor.Tensor{}}
	for name, x := range f.Tensors {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			part.Tensors[rest] = x
			delete(f.Tensors, name)
		}
	}
	return part
}
