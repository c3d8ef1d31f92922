package pretrained

import (
	"slices"

	"github.com/spoolml/spool/models"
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
