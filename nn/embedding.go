package nn

import (
	"math/rand/v2"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Embedding maps int64 indices […] to rows of a table, […, features].
type Embedding struct {
	layer
	Weight  *autograd.Param // [rows, features]
	padding *int
	sparse  bool
}

// An EmbeddingOption is [WithPaddingIndex] or [WithSparseGradient].
type EmbeddingOption func(*Embedding)

// WithPaddingIndex names a row that starts as zeros and gets no gradient. A
// negative index counts from the end.
func WithPaddingIndex(index int) EmbeddingOption {
	return func(e *Embedding) {
		rows := e.Weight.Value().Dim(0)
		require(-rows <= index && index < rows, "NewEmbedding", "padding index %d is out of range for %d rows", index, rows)
		e.padding = new((index + rows) % rows)
	}
}

// WithSparseGradient makes a step cost what its batch touches, however large the table is.
// The gradient then has only the rows that were picked, and plain SGD, Adagrad and Adam, which
// becomes PyTorch's SparseAdam, pass over the others. See [autograd.Tape.SparseEmbedding].
func WithSparseGradient() EmbeddingOption { return func(e *Embedding) { e.sparse = true } }

// NewEmbedding returns an Embedding layer.
func NewEmbedding(rows, features int, opts ...EmbeddingOption) *Embedding {
	require(rows > 0 && features > 0, "NewEmbedding", "the sizes, %d and %d, must be positive", rows, features)
	e := &Embedding{Weight: newParam(rows, features)}
	for _, opt := range kernel.Options(opts) {
		opt(e)
	}
	e.Init(unseeded())
	return e
}

// Init draws the table from the standard normal distribution.
func (e *Embedding) Init(rng *rand.Rand) {
	at, features := -1, e.Weight.Value().Dim(1)
	Fill(e.Weight, func() float64 {
		if at++; e.padding != nil && at/features == *e.padding {
			return 0
		}
		return rng.NormFloat64()
	})
}

// Forward applies the layer. An index out of range is an error.
func (e *Embedding) Forward(t *autograd.Tape, indices *tensor.Tensor) *tensor.Tensor {
	return e.run(t, "Embedding", func() *tensor.Tensor {
		pick := t.Embedding
		if e.sparse {
			pick = t.SparseEmbedding
		}
		y := pick(t.Param(e.Weight), indices)
		if e.padding == nil || !t.Recording() {
			return y
		}
		padded := t.Equal(indices, t.Full(tensor.Int64, float64(*e.padding)))
		return t.Where(t.Unsqueeze(padded, -1), t.Detach(y), y)
	})
}
