// Package pretrained loads published models, by their names on the Hugging Face Hub or from
// folders, together with their tokenizers, preprocessing and labels.
//
// A loaded model is an ordinary one, in float32 and on the host: give it to nn.To, nn.Freeze
// or an optimizer. Its parameters have the published names, and its Save method writes a folder
// that loads again, here or in Python. Every weight comes from the file, and a setting that
// would change the results is obeyed or refused.
package pretrained

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/internal/atomicfile"
	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// A source is a model's files, while it is being loaded.
type source struct {
	ctx  context.Context
	repo *hub.Repo
	fs.FS
	read companions

	// The fields of config.json that every kind of model may have.
	config struct {
		Type          string `json:"model_type"`
		Architectures []string
		Labels        map[int]string `json:"id2label"`
		PrunedHeads   map[string]any `json:"pruned_heads"`
		Quantization  any            `json:"quantization_config"`
		Cross         bool           `json:"add_cross_attention"`
	}
}

// load opens a model and calls build, which may panic as a constructor does.
func load[M any](ctx context.Context, name string, opts []hub.Option, build func(*source) (*M, error)) (_ *M, err error) {
	repo, err := hub.Open(name, opts...)
	if err != nil {
		return nil, err
	}
	defer errctx.Add(&err, "loading "+name)
	defer kernel.Catch(&err)
	s := &source{ctx: ctx, repo: repo, FS: repo.FS(ctx), read: companions{}}
	if err := s.decode("config.json", &s.config); err != nil {
		return nil, err
	}
	if err := refuse(map[string]bool{
		"quantization_config": s.config.Quantization != nil, "pruned_heads": len(s.config.PrunedHeads) > 0, "add_cross_attention": s.config.Cross,
	}); err != nil {
		return nil, err
	}
	m, err := build(s)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// refuse names a setting that is asked for, if there is one.
func refuse(settings map[string]bool) error {
	for name, asked := range settings {
		if asked {
			return unsupported("its setting of " + name + " is not supported")
		}
	}
	return nil
}

type unsupported string

func (u unsupported) Error() string { return string(u) }
func (unsupported) Unwrap() error   { return errors.ErrUnsupported }

func unknownArchitecture(name, kind, known string) error {
	return unsupported(fmt.Sprintf("the architecture %q is unknown: %s can be %s", name, kind, known))
}

// ReadFile notes each file that is read, so that Save can write it again.
func (s *source) ReadFile(name string) ([]byte, error) {
	text, err := fs.ReadFile(s.FS, name)
	if err == nil {
		s.read[name] = bytes.TrimPrefix(text, []byte("\uFEFF"))
	}
	return s.read[name], err
}

// decode reads a JSON file into each of values, whose fields keep their defaults where it has none.
func (s *source) decode(name string, values ...any) error {
	text, err := s.ReadFile(name)
	if err != nil {
		return err
	}
	for _, v := range values {
		if err := json.Unmarshal(text, v); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// labels returns the names of the classes, of which transformers assumes two.
func (s *source) labels() []string {
	if s.config.Labels == nil {
		return []string{"LABEL_0", "LABEL_1"}
	}
	labels := make([]string, len(s.config.Labels))
	for i := range labels {
		labels[i] = s.config.Labels[i]
	}
	return labels
}

// weights reads the tensors under the names that rename gives them, and drops those for which it gives "".
func (s *source) weights(rename func(string) string) (*checkpoint.File, error) {
	path, err := s.repo.Weights(s.ctx)
	if err != nil {
		return nil, err
	}
	f, err := checkpoint.Read(path)
	if err != nil {
		return nil, err
	}
	renamed := map[string]*tensor.Tensor{}
	for name, x := range f.Tensors {
		if name = rename(name); name != "" {
			renamed[name] = x
		}
	}
	f.Tensors = renamed
	return f, nil
}

// fill gives model all its weights.
func (s *source) fill(model any) error {
	f, err := s.weights(strings.Clone)
	if err != nil {
		return err
	}
	return f.Load(model)
}

// dropCopy removes a tensor if it only repeats another, and reports whether it is absent now.
func dropCopy(f *checkpoint.File, name, original string) bool {
	if x, y := f.Tensors[name], f.Tensors[original]; x != nil && y != nil && bytes.Equal(tensor.ToBytes(x), tensor.ToBytes(y)) {
		delete(f.Tensors, name)
	}
	return f.Tensors[name] == nil
}

// companions are the small files that go with a model's weights.
type companions map[string][]byte

// save writes a model's folder, with changes to the fields of config.json, in which nil removes one.
func (c companions) save(dir string, model any, changes map[string]any) (err error) {
	defer errctx.Add(&err, "saving a model in "+dir)
	for range nn.Find[*nn.LoRA](model) {
		return errors.New("call nn.MergeLoRA first, or keep it unmerged with checkpoint.Save")
	}
	var config map[string]any
	decoder := json.NewDecoder(bytes.NewReader(c["config.json"]))
	decoder.UseNumber() // Python tells 1.0 from 1
	if err := decoder.Decode(&config); err != nil {
		return errors.New("it was not loaded by this package: use checkpoint.Save")
	}
	maps.Copy(config, changes)
	for key, value := range config {
		if _, changed := changes[key]; changed && value == nil || key == "dtype" || key == "torch_dtype" {
			delete(config, key)
		}
	}
	files := maps.Clone(c)
	if files["config.json"], err = json.MarshalIndent(config, "", "  "); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if err := checkpoint.Save(filepath.Join(dir, "model.safetensors"), model); err != nil {
		return err
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := atomicfile.Write(path, func(w io.Writer) error {
			_, err := w.Write(text)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// labelFields returns config.json's fields for the names of the classes.
func labelFields(labels []string) map[string]any {
	names, numbers := map[string]string{}, map[string]int{}
	for i, label := range labels {
		names[strconv.Itoa(i)], numbers[label] = label, i
	}
	return map[string]any{"id2label": names, "label2id": numbers, "_num_labels": nil, "num_labels": nil}
}
