package pretrained

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/tokenizer"
)

// An Encoder makes batches for a model of BERT's kind.
type Encoder struct {
	Tokenizer *tokenizer.Tokenizer
	MaxTokens int // a longer text loses its end
}

// Encode returns a batch on the host, padded to its longest text.
func (e Encoder) Encode(texts ...string) models.Text {
	rows := make([][]int, len(texts))
	for i, text := range texts {
		rows[i] = e.Tokenizer.EncodeWithin(e.MaxTokens, text)
	}
	return padded(rows, make([][]int, len(rows)))
}

// EncodePairs is Encode for pairs, such as a question and a passage.
func (e Encoder) EncodePairs(pairs ...[2]string) models.Text {
	rows, types := make([][]int, len(pairs)), make([][]int, len(pairs))
	for i, pair := range pairs {
		rows[i], types[i] = e.Tokenizer.EncodePair(e.MaxTokens, pair[0], pair[1])
	}
	return padded(rows, types)
}

// padded fills with token 0. The mask hides it, so any would do.
func padded(rows, types [][]int) models.Text {
	length, ones := 1, make([][]int, len(rows))
	for i, row := range rows {
		length, ones[i] = max(length, len(row)), slices.Repeat([]int{1}, len(row))
	}
	stack := func(rows [][]int) *tensor.Tensor {
		all := make([]int64, len(rows)*length)
		for i, row := range rows {
			for j, v := range row {
				all[i*length+j] = int64(v)
			}
		}
		return tensor.FromSlice(all, len(rows), length)
	}
	return models.Text{IDs: stack(rows), Types: stack(types), Mask: stack(ones)}
}

// A TextModel is BERT with the head that it was published with.
type TextModel struct {
	// Net is a *models.BERTClassifier, BERTTagger, BERTAnswerer or BERTMaskedLM, or the *models.BERT alone.
	Net models.TextModel `spool:",inline"`
	Encoder
	Labels []string // of a classifier's or a tagger's scores

	body   *models.BERT `spool:"-"`
	pooler *nn.Linear   `spool:"-"` // which a file may have, though only a classifier uses it
	files  companions
}

// LoadTextModel loads a model whose type is bert.
func LoadTextModel(ctx context.Context, nameOrFolder string, opts ...hub.Option) (*TextModel, error) {
	return load(ctx, nameOrFolder, opts, func(s *source) (*TextModel, error) {
		m, f, err := s.bert()
		if err != nil {
			return nil, err
		}
		var settings struct {
			Dropout *float64 `json:"classifier_dropout"`
		}
		if err := s.decode("config.json", &settings); err != nil {
			return nil, err
		}
		switch head := cmp.Or(append(s.config.Architectures, "BertModel")...); head {
		case "BertModel":
			return m, f.Load(m.body, checkpoint.WithRenamedPrefix("bert.", ""))
		case "BertForSequenceClassification":
			if m.pooler == nil {
				return nil, fmt.Errorf("its file lacks %sweight", poolerPrefix)
			}
			m.ReplaceHead(s.labels())
			f.Tensors[poolerPrefix+"weight"], f.Tensors[poolerPrefix+"bias"] = m.pooler.Weight.Value(), m.pooler.Bias.Value()
			head := m.Net.(*models.BERTClassifier)
			head.Dropout.P = *cmp.Or(settings.Dropout, &head.Dropout.P)
		case "BertForTokenClassification":
			head := models.NewBERTTagger(m.body, len(s.labels()))
			m.Net, m.Labels, head.Dropout.P = head, s.labels(), *cmp.Or(settings.Dropout, &head.Dropout.P)
		case "BertForQuestionAnswering":
			m.Net = models.NewBERTAnswerer(m.body)
		case "BertForMaskedLM", "BertForPreTraining":
			m.Net = models.NewBERTMaskedLM(m.body)
			dropCopy(f, "cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight")
			dropCopy(f, "cls.predictions.decoder.bias", "cls.predictions.bias")
		default:
			return nil, unknownArchitecture(head, "BERT", "BertModel, or BertFor SequenceClassification, TokenClassification, QuestionAnswering or MaskedLM")
		}
		return m, f.Load(m.Net)
	})
}

const poolerPrefix = "bert.pooler.dense."

// bertName undoes the habits of older files, and gives the body its prefix.
func bertName(name string) string {
	if constants.MatchString(name) || strings.HasPrefix(name, "cls.seq_relationship.") {
		return ""
	}
	if first, _, _ := strings.Cut(name, "."); first == "embeddings" || first == "encoder" || first == "pooler" {
		name = "bert." + name
	}
	return strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias").Replace(name)
}

// bert returns a model that has a blank body and no head, and the weights for all but the pooler.
func (s *source) bert() (*TextModel, *checkpoint.File, error) {
	if s.config.Type != "bert" {
		return nil, nil, unknownArchitecture(s.config.Type, "a text model", "bert")
	}
	c := models.BERTBase()
	c.Blank = true
	other := struct {
		Positions string `json:"position_embedding_type"`
		Decoder   bool   `json:"is_decoder"`
		Tied      bool   `json:"tie_word_embeddings"`
	}{Positions: "absolute", Tied: true}
	if err := s.decode("config.json", &c, &other); err != nil {
		return nil, nil, err
	}
	if err := refuse(map[string]bool{
		"position_embedding_type": other.Positions != "absolute", "is_decoder": other.Decoder,
		"tie_word_embeddings": !other.Tied && slices.Contains(s.config.Architectures, "BertForMaskedLM"),
	}); err != nil {
		return nil, nil, err
	}
	tok, limit, err := s.tokenizer()
	if err != nil {
		return nil, nil, err
	}
	f, err := s.weights(bertName)
	if err != nil {
		return nil, nil, err
	}
	body := models.NewBERT(c)
	m := &TextModel{Net: body, Encoder: Encoder{tok, min(limit, c.Positions)}, body: body, files: s.read}
	if pooler := take(f, poolerPrefix); len(pooler.Tensors) > 0 {
		m.pooler = nn.NewLinear(c.Width, c.Width)
		err = pooler.Load(m.pooler)
	}
	return m, f, err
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

// ReplaceHead makes Net a classifier of whole texts, whose last layer is new and on the host.
func (m *TextModel) ReplaceHead(labels []string) {
	head := models.NewBERTClassifier(m.body, len(labels))
	head.Pooler = cmp.Or(m.pooler, head.Pooler)
	m.Net, m.Labels, m.pooler = head, slices.Clone(labels), head.Pooler
}

// Save writes the model, its tokenizer and its labels into a folder.
func (m *TextModel) Save(dir string) error {
	fields, name := labelFields(m.Labels), "BertModel"
	switch m.Net.(type) {
	case *models.BERTClassifier:
		name = "BertForSequenceClassification"
	case *models.BERTTagger:
		name = "BertForTokenClassification"
	case *models.BERTAnswerer:
		name, fields = "BertForQuestionAnswering", labelFields([]string{"start", "end"})
	case *models.BERTMaskedLM:
		name = "BertForMaskedLM"
	}
	if m.Labels == nil && name != "BertForQuestionAnswering" {
		clear(fields)
	}
	fields["architectures"] = []string{name}
	return m.files.save(dir, m.Net, fields)
}
