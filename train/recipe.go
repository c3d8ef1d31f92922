package train

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spoolml/spool/tensor"
)

// A Recipe is the settings that a resumed run cannot change, each under its key in
// the checkpoint's metadata; a flag's key is its name. Values are stored and compared
// as fmt.Sprint gives them. A key that only one side has is passed over.
type Recipe map[string]any

// DataKey is the key of a Recipe's digest of the training set. The path would not do:
// data may move, and MNIST and Fashion-MNIST have the same shapes.
const DataKey = "data-sha256"

// Digest identifies the values of a dataset's tensors, for [DataKey].
func Digest(tensors ...*tensor.Tensor) string {
	h := sha256.New()
	for _, x := range tensors {
		h.Write(tensor.ToBytes(x))
	}
	return hex.EncodeToString(h.Sum(nil))
}

// differences describes each setting that has another value in a checkpoint's metadata.
// One that the file lacks is passed over, so that files outlive the addition of a flag.
func (s *settings) differences(now Recipe, saved map[string]string) string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(now)) {
		was, ok := saved[key]
		is := fmt.Sprint(now[key])
		if !ok || was == is {
			continue
		}
		if s.flags != nil && s.flags.Lookup(key) != nil {
			key = "-" + key
		}
		list = append(list, fmt.Sprintf("%s %s, not %s", key, excerpt(was, is), excerpt(is, was)))
	}
	return strings.Join(list, "; ")
}

// excerpt cuts a long value, such as a thousand class names, to where it first
// differs from other.
func excerpt(value, other string) string {
	const margin = 80
	a, b, at := []rune(value), []rune(other), 0
	for at < min(len(a), len(b)) && a[at] == b[at] {
		at++
	}
	if at+margin < len(a) {
		a = append(a[:at+margin], '…')
	}
	if at > margin {
		return "…" + string(a[at-margin:])
	}
	return string(a)
}
