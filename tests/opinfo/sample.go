package main

// This file reads what dump.py wrote.

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/tensor"
)

// A sample is one call of an operation, and what PyTorch made of it.
type sample struct {
	Args            []any
	Kwargs          map[string]any
	Inputs, Outputs []*array

	// For gradients. A NaN among Grads or Second is an unspecified value.
	Watched    []int    // the inputs that have one
	Cotangents []*array // for each output, or nil
	Grads      []*array // of Σ output·cotangent, for each watched input
	Directions []*array // for each of Grads
	Second     []*array // of Σ grad·direction, for each watched input and then each cotangent
}

// An array is a tensor in the file, perhaps of a type that Spool lacks.
type array struct {
	DType          string
	Shape, Strides []int // no strides means row-major
	At, Size       int   // in bytes
	data           []byte
}

// listEntries returns the path of each entry in dir, by name.
func listEntries(dir string) (map[string]string, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	paths := map[string]string{}
	for _, f := range files {
		if stem, ok := strings.CutSuffix(f.Name(), ".safetensors"); ok {
			paths[strings.TrimSuffix(stem, "+")] = filepath.Join(dir, f.Name())
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no entries: run dump.py first", dir)
	}
	return paths, nil
}

func readSamples(path string) ([]*sample, error) {
	f, err := checkpoint.Read(path)
	if err != nil {
		return nil, err
	}
	var samples []*sample
	decoder := json.NewDecoder(strings.NewReader(f.Metadata["samples"]))
	decoder.UseNumber()
	if err := decoder.Decode(&samples); err != nil || f.Tensors["data"] == nil {
		return nil, fmt.Errorf("%s is not a file of dump.py's", path)
	}
	data := tensor.ToBytes(f.Tensors["data"])
	for _, s := range samples {
		for _, a := range slices.Concat(s.Inputs, s.Outputs, s.Cotangents, s.Grads, s.Directions, s.Second) {
			if a == nil {
				continue
			}
			if a.At < 0 || a.Size < 0 || a.At+a.Size > len(data) {
				return nil, fmt.Errorf("%s has an array outside its data", path)
			}
			a.data = data[a.At : a.At+a.Size]
		}
	}
	return samples, nil
}

// wholeAxis is the index ":".
type wholeAxis struct{}

// decode turns an argument's JSON into nil, a bool, an int, a float64, a string,
// wholeAxis, what input gives for a tensor, or a list of those. Anything else stays a map.
func decode(v any, input func(i int) any) any {
	switch v := v.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return int(n)
		}
	case []any:
		list := make([]any, len(v))
		for i := range v {
			list[i] = decode(v[i], input)
		}
		return list
	case map[string]any:
		if i, ok := decode(v["input"], input).(int); ok {
			return input(i)
		}
		if bounds, ok := v["slice"].([]any); ok && slices.Equal(bounds, []any{nil, nil, nil}) {
			return wholeAxis{}
		}
		if text, ok := v["float"].(string); ok {
			if f, err := strconv.ParseFloat(text, 64); err == nil {
				return f
			}
		}
	}
	return v
}

// parseDType ends the sample as not expressible if Spool lacks the type.
func parseDType(name string) tensor.DType {
	var dtype tensor.DType
	require(dtype.UnmarshalText([]byte(name)) == nil, "Spool has no "+name)
	return dtype
}

// host returns a copy of a on the host.
func (a *array) host() *Tensor { return a.on(func(x *Tensor) *Tensor { return x }) }

// on returns a copy of a, with PyTorch's strides, wherever move puts its memory.
func (a *array) on(move func(*Tensor) *Tensor) *Tensor {
	dtype := parseDType(a.DType)
	if a.Strides == nil {
		return move(tensor.FromBytes(dtype, a.data, a.Shape...))
	}
	return move(tensor.FromBytes(dtype, a.data, a.Size/dtype.Size())).Strided(0, a.Shape, a.Strides)
}

func (a *array) String() string { return fmt.Sprint(a.DType, a.Shape) }

// size orders examples: the fewer bytes the better, but none is the least telling.
func (s *sample) size() int {
	size := 0
	for _, a := range s.Inputs {
		size += a.Size
		if a.Size == 0 {
			size += 1 << 20
		}
	}
	return size
}

// String returns the arguments, as in "(float32[2 3], 1, keepdim=true)".
func (s *sample) String() string {
	input := func(i int) any { return s.Inputs[i] }
	var parts []string
	for _, v := range s.Args {
		parts = append(parts, fmt.Sprint(decode(v, input)))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Kwargs)) {
		parts = append(parts, fmt.Sprintf("%s=%v", name, decode(s.Kwargs[name], input)))
	}
	return "(" + strings.Join(parts, ", ") + ")"
}
