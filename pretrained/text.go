package pretrained

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
)

// A TextModel is BERT or a relative, with the head that it was published with. Its parameters
// have BERT's names in any case.
type TextModel struct {
	// Net is a *models.BERTClassifier, BERTTagger, BERTAnswerer or BERTMaskedLM, or the *models.BERT alone.
	Net models.TextModel `spool:",inline"`
	Encoder
	Labels []string // of a classifier's or a tagger's scores

	body    *models.BERT `spool:"-"`
	pooler  *nn.Linear   `spool:"-"` // which a file may have, though only a classifier uses it
	dropout *float64     // of a classifier, unless it is the body's
	family  family
	files   companions
}

// LoadTextModel loads a model whose type is bert, distilbert, roberta, xlm-roberta, camembert or mpnet.
func LoadTextModel(ctx context.Context, nameOrFolder string, opts ...hub.Option) (*TextModel, error) {
	return load(ctx, nameOrFolder, opts, func(s *source) (*TextModel, error) {
		m, f, err := s.bert()
		if err != nil {
			return nil, err
		}
		architecture := cmp.Or(append(s.config.Architectures, "Model")...)
		head := architecture[max(strings.Index(architecture, "For"), 0):]
		if head == "ForMaskedLM" && f.Tensors["cls.predictions.transform.dense.weight"] == nil || strings.HasSuffix(head, "Model") {
			// Embedders keep the configuration of a masked model, and drop its head.
			return m, take(f, "bert.").Load(m.body)
		}
		switch head {
		case "ForSequenceClassification":
			if m.pooler == nil {
				return nil, errors.New("its file lacks the first layer of the classifier")
			}
			m.ReplaceHead(s.labels())
			f.Tensors[poolerPrefix+"weight"], f.Tensors[poolerPrefix+"bias"] = m.pooler.Weight.Value(), m.pooler.Bias.Value()
		case "ForTokenClassification":
			tagger := models.NewBERTTagger(m.body, len(s.labels()))
			if m.Net, m.Labels = tagger, s.labels(); m.dropout != nil && s.config.Type != "distilbert" {
				tagger.Dropout.P = *m.dropout
			}
		case "ForQuestionAnswering":
			m.Net = models.NewBERTAnswerer(m.body)
		case "ForMaskedLM", "ForPreTraining":
			masked := models.NewBERTMaskedLM(m.body)
			if m.Net = masked; s.config.Type != "bert" && s.config.Type != "distilbert" {
				masked.Activation = nn.NewGELU() // whatever the body has
			}
			dropCopy(f, "cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight")
			dropCopy(f, "cls.predictions.decoder.bias", "cls.predictions.bias")
		default:
			return nil, unknownArchitecture(architecture, "a text model's head", "none, or for SequenceClassification, TokenClassification, QuestionAnswering or MaskedLM")
		}
		return m, f.Load(m.Net)
	})
}

// bert returns a model that has a blank body and no head, and the weights for all but the pooler.
func (s *source) bert() (*TextModel, *checkpoint.File, error) {
	family, ok := families[s.config.Type]
	if !ok {
		return nil, nil, unknownArchitecture(s.architecture(), "a text model", textArchitectures)
	}
	c := models.BERTBase()
	c.Blank = true
	other := struct {
		Positions     string   `json:"position_embedding_type"`
		Decoder       bool     `json:"is_decoder"`
		Tied          bool     `json:"tie_word_embeddings"`
		Dropout       *float64 `json:"classifier_dropout"`
		DistilDropout *float64 `json:"seq_classif_dropout"`
	}{Positions: "absolute", Tied: true}
	if err := cmp.Or(family.configure(s, &c), s.decode("config.json", &other)); err != nil {
		return nil, nil, err
	}
	if err := refuse(map[string]bool{
		"position_embedding_type": other.Positions != "absolute", "is_decoder": other.Decoder,
		"tie_word_embeddings": !other.Tied && slices.Contains(s.config.Architectures, family.class+"ForMaskedLM"),
	}); err != nil {
		return nil, nil, err
	}
	tok, limit, err := s.tokenizer()
	if err != nil {
		return nil, nil, err
	}
	f, err := s.weights(family.ours())
	if err != nil {
		return nil, nil, err
	}
	if err := fits(f, c.Width, c.Layers, c.Hidden, c.Vocabulary, c.Positions, c.Types); err != nil {
		return nil, nil, err
	}
	body := models.NewBERT(c)
	m := &TextModel{
		Net: body, Encoder: Encoder{tok, min(limit, body.MaxLength())},
		body: body, dropout: cmp.Or(other.Dropout, other.DistilDropout), family: family, files: s.read,
	}
	if pooler := take(f, poolerPrefix); len(pooler.Tensors) > 0 {
		m.pooler = nn.NewLinear(c.Width, c.Width)
		err = pooler.Load(m.pooler)
	}
	return m, f, err
}

// ReplaceHead makes Net a classifier of whole texts, and returns its last layer, which is new
// and on the host. So is the layer before it, unless the file had a pooler or a classifier.
func (m *TextModel) ReplaceHead(labels []string) *nn.Linear {
	head := models.NewBERTClassifier(m.body, len(labels))
	head.Pooler, head.Dropout.P = cmp.Or(m.pooler, head.Pooler), *cmp.Or(m.dropout, &head.Dropout.P)
	if m.family.class == "DistilBert" {
		head.Activation = nn.NewReLU()
	}
	m.Net, m.Labels, m.pooler = head, slices.Clone(labels), head.Pooler
	return head.Classifier
}

// Save writes the model, its tokenizer and its labels into a folder.
func (m *TextModel) Save(dir string) error {
	fields, head, names := map[string]any{}, "Model", m.family.names
	switch m.Net.(type) {
	case *models.BERTClassifier:
		head, fields, names = "ForSequenceClassification", labelFields(m.Labels), m.family.withClassifier()
	case *models.BERTTagger:
		head, fields = "ForTokenClassification", labelFields(m.Labels)
	case *models.BERTAnswerer:
		head, fields = "ForQuestionAnswering", labelFields([]string{"start", "end"})
	case *models.BERTMaskedLM:
		head = "ForMaskedLM"
	}
	fields["architectures"] = []string{m.family.class + head}
	return m.files.save(dir, m.Net, fields, names.publish)
}
