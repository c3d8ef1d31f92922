package onnx

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

// Each of these helpers returns fields of a GraphProto, which join by concatenation.

// op makes a node of a text such as "y = Add a b", in which "_" is an input that is left out.
// The more are further fields of the node.
func op(text string, a attrs, more ...message) message {
	left, right, _ := strings.Cut(text, "=")
	words := strings.Fields(right)
	for i, word := range words {
		words[i] = strings.TrimPrefix(word, "_")
	}
	n := node{op: words[0], inputs: words[1:], outputs: strings.Fields(left), attrs: a}
	return message{}.bytes(1, append(n.encode(), slices.Concat(more...)...))
}

func given(name string, x ten) message { return message{}.bytes(5, weight{name, x}.encode()) }

func untyped(field int, names string) (m message) {
	for name := range strings.FieldsSeq(names) {
		m = m.bytes(field, message{}.strings(1, name))
	}
	return m
}

func takes(names string) message { return untyped(11, names) }
func gives(names string) message { return untyped(12, names) }

// subgraph returns an attribute, as a field of a node.
func subgraph(name string, parts ...message) message {
	return message{}.bytes(5, message{}.strings(1, name).bytes(6, slices.Concat(parts...)))
}

// external makes an initializer "w" of two floats, from keys and their values.
func external(entries ...string) message {
	m := message{}.ints(1, 2).ints(2, 1).strings(8, "w").ints(14, 1)
	for pair := range slices.Chunk(entries, 2) {
		m = m.bytes(13, message{}.strings(1, pair[0]).strings(2, pair[1]))
	}
	return message{}.bytes(5, m)
}

func modelOf(opset int, parts ...message) message {
	return message{}.ints(1, irVersion).bytes(7, slices.Concat(parts...)).bytes(8, message{}.ints(2, opset))
}

// function returns a field of a model: a function of x that gives y.
func function(name string, nodes ...message) message {
	m := message{}.strings(1, name).strings(4, "x").strings(5, "y")
	for _, n := range nodes {
		m = append(m.tag(7, 2), n[1:]...)
	}
	return message{}.bytes(25, m)
}

func saved(t testing.TB, data []byte) string {
	path := filepath.Join(t.TempDir(), "model.onnx")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func imported(t *testing.T, data []byte) *Model {
	t.Helper()
	m, err := Import(saved(t, data))
	expect.OK(t, err)
	return m
}

func floats(values ...float32) ten { return tensor.FromSlice(values) }
func longs(values ...int) ten      { return tensor.FromSlice(values) }
