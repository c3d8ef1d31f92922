package pretrained

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spoolml/spool/models"
)

// A family is BERT or one of its relatives, as transformers has it.
type family struct {
	class string  // starts the names of its architectures
	body  string  // starts those of its body's tensors, in a file that has a head
	names dialect // for all but a classifier of whole texts
	// classifier has the names of a classifier's head, unless that is BERT's, with its pooler.
	classifier dialect
	configure  func(*source, *models.BERTConfig) error
}

const textArchitectures = "bert, distilbert, roberta, xlm-roberta, camembert or mpnet"

var families = map[string]family{
	"bert":        {class: "Bert", body: "bert.", configure: func(s *source, c *models.BERTConfig) error { return s.decode("config.json", c) }},
	"roberta":     roberta("Roberta", "roberta.", nil),
	"xlm-roberta": roberta("XLMRoberta", "roberta.", nil),
	"camembert":   roberta("Camembert", "roberta.", nil),
	"mpnet": roberta("MPNet", "mpnet.", dialect{
		{".attention.attn.q.", ".attention.self.query."},
		{".attention.attn.k.", ".attention.self.key."},
		{".attention.attn.v.", ".attention.self.value."},
		{".attention.attn.o.", ".attention.output.dense."},
		{".attention.LayerNorm.", ".attention.output.LayerNorm."},
	}),
	"distilbert": {class: "DistilBert", body: "distilbert.", configure: configureDistilBERT, classifier: dialect{{"pre_classifier.", poolerPrefix}}, names: dialect{
		{"distilbert.", "bert."},
		{"transformer.layer.", "encoder.layer."},
		{".attention.q_lin.", ".attention.self.query."},
		{".attention.k_lin.", ".attention.self.key."},
		{".attention.v_lin.", ".attention.self.value."},
		{".attention.out_lin.", ".attention.output.dense."},
		{".sa_layer_norm.", ".attention.output.LayerNorm."},
		{".ffn.lin1.", ".intermediate.dense."},
		{".ffn.lin2.", ".output.dense."},
		{".output_layer_norm.", ".output.LayerNorm."},
		{"vocab_transform.", "cls.predictions.transform.dense."},
		{"vocab_layer_norm.", "cls.predictions.transform.LayerNorm."},
		{"vocab_projector.bias", "cls.predictions.bias"},
		{"vocab_projector.weight", "cls.predictions.decoder.weight"},
	}},
}

const poolerPrefix = "bert.pooler.dense."

func roberta(class, body string, blocks dialect) family {
	return family{
		class: class, body: body, configure: configureRoBERTa,
		classifier: dialect{{"classifier.dense.", poolerPrefix}, {"classifier.out_proj.", "classifier."}},
		names: append(blocks, dialect{
			{body, "bert."},
			{"lm_head.dense.", "cls.predictions.transform.dense."},
			{"lm_head.layer_norm.", "cls.predictions.transform.LayerNorm."},
			{"lm_head.", "cls.predictions."},
		}...),
	}
}

// configureRoBERTa also serves MPNet. Positions count from after the number of the padding token.
func configureRoBERTa(s *source, c *models.BERTConfig) error {
	other := struct {
		Padding int `json:"pad_token_id"`
		Classes int `json:"relative_attention_num_buckets"`
	}{1, 32}
	err := s.decode("config.json", c, &other)
	if c.FirstPosition = other.Padding + 1; s.config.Type == "mpnet" {
		c.FirstPosition, c.Types, c.Distances = 2, 0, true
	}
	return cmp.Or(err, refuse(map[string]bool{"relative_attention_num_buckets": other.Classes != 32}))
}

func configureDistilBERT(s *source, c *models.BERTConfig) error {
	c.Layers = 6
	defer func() { c.Types, c.Eps = 0, 1e-12 }()
	return s.decode("config.json", c, &struct {
		Width            *int     `json:"dim"`
		Layers           *int     `json:"n_layers"`
		Heads            *int     `json:"n_heads"`
		Hidden           *int     `json:"hidden_dim"`
		Activation       *string  `json:"activation"`
		Dropout          *float64 `json:"dropout"`
		AttentionDropout *float64 `json:"attention_dropout"`
	}{&c.Width, &c.Layers, &c.Heads, &c.Hidden, &c.Activation, &c.Dropout, &c.AttentionDropout})
}

// withClassifier returns all the names in the file of a classifier of whole texts.
func (f family) withClassifier() dialect { return slices.Concat(f.classifier, f.names) }

// ours gives a tensor the name that it would have in BERT with a head, or "" if it is of no use.
func (f family) ours() func(string) string {
	older := strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")
	translate := f.withClassifier().ours()
	return func(name string) string {
		if first, _, _ := strings.Cut(name, "."); slices.Contains([]string{"embeddings", "encoder", "transformer", "pooler"}, first) {
			name = f.body + name
		}
		idlePooler := f.classifier != nil && strings.HasPrefix(name, f.body+"pooler.")
		if idlePooler || constants.MatchString(name) || strings.HasPrefix(name, "cls.seq_relationship.") {
			return ""
		}
		return translate(older.Replace(name))
	}
}
