package pretrained

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/tensor"
)

// An Embedder gives each text a vector, as sentence-transformers does.
type Embedder struct {
	Net *models.SentenceEncoder `spool:",inline"`
	Encoder

	files  companions
	family family
}

// LoadEmbedder loads the body of any model that [LoadTextModel] takes, with the pooling that
// its modules.json asks for. Without that file, a text's vector is the mean of its
// tokens' features.
func LoadEmbedder(ctx context.Context, nameOrFolder string, opts ...hub.Option) (*Embedder, error) {
	return load(ctx, nameOrFolder, opts, func(s *source) (*Embedder, error) {
		var modules []struct{ Path, Type string }
		var config struct {
			MaxTokens int  `json:"max_seq_length"`
			Lowercase bool `json:"do_lower_case"`
		}
		if err := cmp.Or(optional(s.decode("modules.json", &modules)), optional(s.decode("sentence_bert_config.json", &config))); err != nil {
			return nil, err
		}
		net := new(models.SentenceEncoder)
		for _, module := range modules {
			var err error
			switch path.Ext(module.Type) {
			case ".Transformer":
			case ".Normalize":
				net.Normalize = true
			case ".Pooling":
				net.Pooling, err = s.pooling(path.Join(module.Path, "config.json"))
			default:
				err = unsupported(fmt.Sprintf("its module %s is not supported", module.Type))
			}
			if err != nil {
				return nil, err
			}
		}
		m, f, err := s.bert()
		if err != nil {
			return nil, err
		}
		if config.Lowercase && !slices.Equal(m.Tokenizer.Encode("The"), m.Tokenizer.Encode("the")) {
			return nil, refuse(map[string]bool{"do_lower_case": true})
		}
		if net.BERT = m.body; config.MaxTokens > 0 {
			m.MaxTokens = min(config.MaxTokens, m.body.MaxLength())
		}
		return &Embedder{net, m.Encoder, s.read, m.family}, take(f, "bert.").Load(net)
	})
}

func (s *source) pooling(file string) (models.Pooling, error) {
	var config map[string]any
	if err := s.decode(file, &config); err != nil {
		return 0, err
	}
	var modes []string
	for key, value := range config {
		if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && value == true {
			modes = append(modes, mode)
		} else if key == "pooling_mode" {
			modes = append(modes, fmt.Sprint(value))
		}
	}
	switch mode := strings.Join(modes, " and "); mode {
	case "mean", "mean_tokens":
		return models.PoolMean, nil
	case "cls", "cls_token":
		return models.PoolFirst, nil
	case "max", "max_tokens":
		return models.PoolMax, nil
	default:
		return 0, unsupported(fmt.Sprintf("pooling by %q is not supported", mode))
	}
}

// embedBatch is the number of texts that Embed runs at once.
const embedBatch = 32

// Embed returns the vectors of any number of texts, with a model that is on dev.
// It is safe for concurrent use.
func (e *Embedder) Embed(ctx context.Context, dev tensor.Device, texts ...string) ([][]float32, error) {
	order, vectors := make([]int, len(texts)), make([][]float32, len(texts))
	for i := range order {
		order[i] = i
	}
	// Texts of like lengths need little padding.
	slices.SortStableFunc(order, func(a, b int) int { return len(texts[b]) - len(texts[a]) })
	for batch := range slices.Chunk(order, embedBatch) {
		var chosen []string
		for _, i := range batch {
			chosen = append(chosen, texts[i])
		}
		if err := autograd.Infer(ctx, dev, func(t *autograd.Tape) error {
			y := e.Net.Forward(t, e.Encode(chosen...).On(t))
			for row, vector := range slices.Collect(slices.Chunk(tensor.ToSlice[float32](y), y.Dim(1))) {
				vectors[batch[row]] = vector
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return vectors, nil
}

// Save writes the model, its tokenizer and the pooling that it was loaded with into a folder.
func (e *Embedder) Save(dir string) error {
	return e.files.save(dir, e.Net, map[string]any{"architectures": []string{e.family.class + "Model"}}, e.family.names.publish)
}
