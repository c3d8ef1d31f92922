// Package pretrained loads published models, by their names on the Hugging Face Hub or from
// folders, together with their tokenizers, preprocessing and labels.
//
// A loaded model is an ordinary one, in float32 and on the host: give it to nn.To, nn.Freeze
// or an optimizer. Its Save method writes a folder that loads again, here or in Python. Every
// weight comes from the file. An unknown architecture, or a setting that would change the results
// and cannot be obeyed, is an error that matches [errors.ErrUnsupported].
package pretrained

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/kernel"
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
		Timm          string         `json:"architecture"`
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
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if settings[name] {
			return unsupported("its setting of " + name + " is not supported")
		}
	}
	return nil
}

type unsupported string

func (u unsupported) Error() string { return string(u) }
func (unsupported) Unwrap() error   { return errors.ErrUnsupported }

// architecture names the model's, for an error.
func (s *source) architecture() string { return cmp.Or(s.config.Type, s.config.Timm) }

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
	renameAll(f, rename)
	return f, nil
}

// fits refuses a transformer that would have far more weights than its file, before they take
// all memory. It has that many layers, and matrices of its width by each of the other sizes.
func fits(f *checkpoint.File, width, layers, hidden int, others ...int) error {
	have, want := 0.0, float64(layers)*(float64(width)+float64(hidden))
	for _, x := range f.Tensors {
		have += float64(x.Len())
	}
	for _, size := range others {
		want += float64(size)
	}
	if want *= float64(width); want > 2*have {
		return fmt.Errorf("its config.json describes over %.0f weights, and its file has %.0f", want, have)
	}
	return nil
}

// fill gives model all its weights.
func (s *source) fill(model any, names dialect) error {
	f, err := s.weights(names.ours())
	if err != nil {
		return err
	}
	return f.Load(model)
}
