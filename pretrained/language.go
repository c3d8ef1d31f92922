package pretrained

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/tokenizer"
)

// A LanguageModel continues text.
type LanguageModel struct {
	Net       models.LanguageModel `spool:",inline"` // a *models.GPT2 or a *models.Llama
	Tokenizer *tokenizer.Tokenizer
	Stop      []int // the tokens with which it ends a text

	start []int // stands for an empty prompt
	files companions
}

// LoadLanguageModel loads a model whose type is gpt2, llama, mistral, qwen2 or qwen3.
func LoadLanguageModel(ctx context.Context, nameOrFolder string, opts ...hub.Option) (*LanguageModel, error) {
	return load(ctx, nameOrFolder, opts, func(s *source) (_ *LanguageModel, err error) {
		build := map[string]func() (models.LanguageModel, error){
			"gpt2": s.gpt2, "llama": s.llama, "mistral": s.llama, "qwen2": s.llama, "qwen3": s.llama,
		}[s.config.Type]
		if build == nil {
			return nil, unknownArchitecture(s.architecture(), "a language model", "gpt2, llama, mistral, qwen2 or qwen3")
		}
		var ends struct {
			Start tokenList `json:"bos_token_id"`
			Stop  tokenList `json:"eos_token_id"`
		}
		if err := cmp.Or(s.decode("config.json", &ends), optional(s.decode("generation_config.json", &ends))); err != nil {
			return nil, err
		}
		m := &LanguageModel{Stop: ends.Stop, start: ends.Start, files: s.read}
		if m.Tokenizer, _, err = s.tokenizer(); err != nil {
			return nil, err
		}
		m.Net, err = build()
		return m, err
	})
}

// A tokenList is one token or a list of them.
type tokenList []int

func (l *tokenList) UnmarshalJSON(text []byte) error {
	if text[0] == 'n' { // null
		return nil
	}
	return json.Unmarshal([]byte("["+strings.Trim(string(text), "[]")+"]"), (*[]int)(l))
}

// decoder builds a language model from a file that may lack the prefix of its body. The scores are
// tied to the embedding if the configuration says so, unless the file has other weights for them.
func (s *source) decoder(body, embedding string, tied *bool, build func(*checkpoint.File) (models.LanguageModel, error)) (models.LanguageModel, error) {
	const head = "lm_head.weight"
	f, err := s.weights(func(name string) string {
		switch {
		case constants.MatchString(name):
			return ""
		case name == head:
			return name
		}
		return body + strings.TrimPrefix(name, body)
	})
	if err != nil {
		return nil, err
	}
	if *tied && f.Tensors[body+embedding] == nil && f.Tensors[head] != nil {
		f.Tensors[body+embedding] = f.Tensors[head]
	}
	*tied = *tied && dropCopy(f, head, body+embedding)
	net, err := build(f)
	if err != nil {
		return nil, err
	}
	return net, f.Load(net)
}

func (s *source) gpt2() (models.LanguageModel, error) {
	c := models.GPT2Small()
	c.Blank = true
	other := struct {
		Scaled  bool `json:"scale_attn_weights"`
		ByLayer bool `json:"scale_attn_by_inverse_layer_idx"`
	}{Scaled: true}
	if err := s.decode("config.json", &c, &other); err != nil {
		return nil, err
	}
	if err := refuse(map[string]bool{"scale_attn_weights": !other.Scaled, "scale_attn_by_inverse_layer_idx": other.ByLayer}); err != nil {
		return nil, err
	}
	return s.decoder("transformer.", "wte.weight", &c.Tied, func(f *checkpoint.File) (models.LanguageModel, error) {
		if err := fits(f, c.Width, c.Layers, c.Hidden, c.Vocabulary, c.Positions); err != nil {
			return nil, err
		}
		return models.NewGPT2(c), nil
	})
}

func (s *source) llama() (models.LanguageModel, error) {
	kind := s.config.Type
	c := models.LlamaConfig{Positions: 2048, Activation: "silu", Eps: 1e-6, QKVBias: kind == "qwen2", QKNorm: kind == "qwen3", Blank: true}
	if kind == "qwen3" {
		c.HeadSize = 128
	}
	// Before version 5 of transformers, RoPE's settings had other places.
	type scaling struct {
		*models.RoPEConfig
		Kind string `json:"type"`
	}
	older := scaling{RoPEConfig: &c.RoPE}
	other := struct {
		Theta       float64  `json:"rope_theta"`
		Scaling     *scaling `json:"rope_scaling"`
		Interleaved bool     `json:"rope_interleaved"`
		Share       float64  `json:"partial_rotary_factor"`
		Window      *int     `json:"sliding_window"`
		UseWindow   bool     `json:"use_sliding_window"`
		RoPE        struct {
			Share float64 `json:"partial_rotary_factor"`
		} `json:"rope_parameters"`
	}{Scaling: &older, Window: new(4096)}
	if err := s.decode("config.json", &c, &other); err != nil {
		return nil, err
	}
	c.RoPE.Theta, c.RoPE.Type = cmp.Or(c.RoPE.Theta, other.Theta, 10000), cmp.Or(c.RoPE.Type, older.Kind)
	if err := refuse(map[string]bool{
		"rope_interleaved": other.Interleaved, "partial_rotary_factor": cmp.Or(other.RoPE.Share, other.Share, 1) != 1,
		"rope_scaling to " + c.RoPE.Type: !slices.Contains([]string{"", "default", "linear", "llama3"}, c.RoPE.Type),
	}); err != nil {
		return nil, err
	}
	if other.Window != nil && (kind == "mistral" || other.UseWindow) {
		c.Positions = min(c.Positions, *other.Window) // up to which a sliding window hides nothing
	}
	return s.decoder("model.", "embed_tokens.weight", &c.Tied, func(f *checkpoint.File) (models.LanguageModel, error) {
		if err := fits(f, c.Width, c.Layers, c.Hidden, c.Vocabulary, c.Heads*c.HeadSize); err != nil {
			return nil, err
		}
		return models.NewLlama(c), nil
	})
}

// Continue yields the text that follows a prompt, a piece at a time and in whole characters.
// The model is on dev. If cfg.Stop is nil, it is m.Stop; such a token is left out.
// For a batch, see [models.Generate].
func (m *LanguageModel) Continue(ctx context.Context, dev tensor.Device, prompt string, cfg models.GenerateConfig) iter.Seq2[string, error] {
	if cfg.Stop == nil {
		cfg.Stop = m.Stop
	}
	return func(yield func(string, error) bool) {
		ids, stream := m.Tokenizer.Encode(prompt), m.Tokenizer.NewStream()
		if len(ids) == 0 {
			ids = m.start
		}
		for _, id := range ids {
			stream.Next(id) // how a token is spelled depends on whether it is the first
		}
		for token, err := range models.Generate(ctx, dev, m.Net, [][]int{ids}, cfg) {
			if err != nil {
				yield("", err)
				return
			}
			if slices.Contains(cfg.Stop, token.ID) {
				break
			}
			if text := stream.Next(token.ID); text != "" && !yield(text, nil) {
				return
			}
		}
		if rest := stream.Flush(); rest != "" {
			yield(rest, nil)
		}
	}
}

// Save writes the model and its tokenizer into a folder.
func (m *LanguageModel) Save(dir string) error {
	return m.files.save(dir, m.Net, nil, dialect{}.publish)
}

// tokenizer also returns the most tokens that it is meant to give, which may be beyond any model's.
func (s *source) tokenizer() (_ *tokenizer.Tokenizer, limit int, err error) {
	config := struct {
		Limit float64 `json:"model_max_length"`
	}{Limit: 1 << 30}
	if err := optional(s.decode("tokenizer_config.json", &config)); err != nil {
		return nil, 0, fmt.Errorf("reading a tokenizer: %w", err)
	}
	tok, err := tokenizer.Load(s)
	return tok, int(min(config.Limit, 1<<30)), err
}
