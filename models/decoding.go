package models

import (
	"context"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A decoding is the state of one call of Generate. Prompts are padded on the left, so that
// every row's next token has the same slot in the cache.
type decoding struct {
	dev     tensor.Device
	model   LanguageModel
	cfg     GenerateConfig
	options []autograd.Option

	pads []int   // for each row
	next []int64 // the tokens that the model has yet to read, [rows, any]

	cache                 map[int]*[2]*tensor.Tensor // a layer's keys and values, [rows, heads, capacity, features]
	used, capacity, limit int                        // in slots

	params []*autograd.Param // the matrices and their biases, under half precision
	halves []*tensor.Tensor  // their values in that precision

	// A GPU would spend its time launching kernels, so it replays one step for every token.
	// That step's shapes are fixed: it attends to the whole cache, through a mask.
	replays bool
	step    *autograd.Inference
}

// firstCapacity is small enough to cost little, and large enough for most answers.
const firstCapacity = 256

// advance has the model read the next tokens, and returns each row's choice of the one after.
func (d *decoding) advance(ctx context.Context) (_ []choice, err error) {
	defer kernel.Catch(&err)
	n := len(d.next) / len(d.pads)
	if d.used+n > d.capacity {
		d.capacity = min(max(2*(d.used+n), firstCapacity), d.limit)
		if err := autograd.Infer(ctx, d.dev, d.grow); err != nil {
			return nil, err
		}
	}
	var results []*tensor.Tensor
	if d.replays && d.used > 0 {
		if d.step == nil {
			d.step = autograd.CompileInfer(d.dev, d.replayed, append(d.options, autograd.WithReplay())...)
		}
		results, err = d.step.Run(ctx, d.inputs(n))
	} else {
		err = autograd.Infer(ctx, d.dev, func(t *autograd.Tape) error {
			for _, x := range d.eager(t, t.Input(d.inputs(n))) {
				results = append(results, t.Keep(x))
			}
			return nil
		}, d.options...)
	}
	defer releaseAll(results)
	if err != nil {
		return nil, err
	}
	d.used += n

	choices, width := make([]choice, len(d.pads)), results[0].Dim(1)
	scores := tensor.ToSlice[float32](results[0])
	for row := range choices {
		choices[row].scores = scores[row*width:][:width]
	}
	if len(results) > 1 {
		ids := tensor.ToSlice[int64](results[1])
		for row := range choices {
			choices[row].ids = ids[row*width:][:width]
		}
	}
	return choices, nil
}

// inputs returns [4, rows, n]: the next tokens, their positions, their slots, and their rows' padding.
func (d *decoding) inputs(n int) *tensor.Tensor {
	size := len(d.next)
	all := append(slices.Clone(d.next), make([]int64, 3*size)...)
	for i := range size {
		slot, pad := int64(d.used+i%n), int64(d.pads[i/n])
		all[size+i], all[2*size+i], all[3*size+i] = max(slot-pad, 0), slot, pad
	}
	return tensor.FromSlice(all, 4, len(d.pads), n)
}

// column returns the last column of one of the inputs, as [rows, 1, 1, 1].
func column(t *autograd.Tape, inputs *tensor.Tensor, which int) *tensor.Tensor {
	return t.Reshape(t.Select(t.Select(inputs, 0, which), 1, inputs.Dim(2)-1), -1, 1, 1, 1)
}

// eager writes the new keys and values into their slots, and attends to the slots in use.
func (d *decoding) eager(t *autograd.Tape, inputs *tensor.Tensor) []*tensor.Tensor {
	end := d.used + inputs.Dim(2)
	var padding *tensor.Tensor
	if slices.Max(d.pads) > 0 {
		padding = t.Less(t.Arange(tensor.Int64, 0, float64(end), 1), column(t, inputs, 3))
	}
	return d.forward(t, inputs, func(layer int, q, k, v *tensor.Tensor, cfg autograd.AttentionConfig) *tensor.Tensor {
		if d.cache[layer] == nil {
			d.cache[layer] = &[2]*tensor.Tensor{d.newCache(t, k), d.newCache(t, v)}
		}
		extend := func(cache, x *tensor.Tensor) *tensor.Tensor {
			ops.Copy(t.Ops(), cache.Slice(2, d.used, end, 1), x)
			return cache.Slice(2, 0, end, 1)
		}
		cfg.Causal, cfg.CausalOffset, cfg.Blocked = true, d.used, padding
		return t.Attention(q, extend(d.cache[layer][0], k), extend(d.cache[layer][1], v), cfg)
	})
}

// replayed is eager for one token a row, with nothing in it that depends on the slot but its input.
func (d *decoding) replayed(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
	slots, slot := t.Arange(tensor.Int64, 0, float64(d.capacity), 1), column(t, in[0], 2)
	blocked := t.Or(t.Less(slots, column(t, in[0], 3)), t.Greater(slots, slot))
	here := t.Transpose(t.Equal(slots, slot), 2, 3)
	return d.forward(t, in[0], func(layer int, q, k, v *tensor.Tensor, cfg autograd.AttentionConfig) *tensor.Tensor {
		extend := func(cache, x *tensor.Tensor) *tensor.Tensor {
			ops.Copy(t.Ops(), cache, t.Where(here, x, cache))
			return cache
		}
		cfg.Blocked = blocked
		return t.Attention(q, extend(d.cache[layer][0], k), extend(d.cache[layer][1], v), cfg)
	}), nil
}

// forward returns the scores [rows, any] of the tokens to choose from and, unless those are all, the tokens.
func (d *decoding) forward(t *autograd.Tape, inputs *tensor.Tensor, attend Attend) []*tensor.Tensor {
	scores := t.Substitute(d.params, d.halves, func() *tensor.Tensor {
		states := d.model.States(t, t.Select(inputs, 0, 0), t.Select(inputs, 0, 1), attend)
		return t.Cast(d.model.Scores(t, t.Select(states, 1, inputs.Dim(2)-1)), tensor.Float32)
	})
	switch k := d.cfg.TopK; {
	case d.cfg.Temperature == 0:
		return []*tensor.Tensor{t.Reshape(t.Max(scores, 1), -1, 1), t.ArgMax(scores, 1)}
	case 0 < k && k < scores.Dim(1):
		best, ids := t.TopK(scores, k, 1)
		return []*tensor.Tensor{best, ids}
	}
	return []*tensor.Tensor{scores}
}

// newCache holds zeros, since a mask does not hide a value that is NaN.
func (d *decoding) newCache(t *autograd.Tape, like *tensor.Tensor) *tensor.Tensor {
	return t.Keep(t.Zeros(like.DType(), like.Dim(0), like.Dim(1), d.capacity, like.Dim(3)))
}

// grow gives the cache its new capacity. The first call also makes the copies of the weights.
func (d *decoding) grow(t *autograd.Tape) error {
	if d.cache == nil {
		d.cache = map[int]*[2]*tensor.Tensor{}
		if len(d.options) > 0 {
			d.narrow(t)
		}
	}
	if d.step != nil {
		d.step.Release()
	}
	for _, pair := range d.cache {
		for i, old := range pair {
			t.Scope(func() *tensor.Tensor {
				pair[i] = d.newCache(t, old)
				defer old.Release()
				ops.Copy(t.Ops(), pair[i].Slice(2, 0, old.Dim(2), 1), old)
				return nil
			})
		}
	}
	return nil
}

// narrow casts once what each token would otherwise cast again.
func (d *decoding) narrow(t *autograd.Tape) {
	biases := map[*autograd.Param]bool{}
	for _, l := range nn.Find[*nn.Linear](d.model) {
		biases[l.Bias] = true
	}
	for _, p := range nn.Params(d.model) {
		if p.Value().Rank() == 2 || biases[p] {
			d.params, d.halves = append(d.params, p), append(d.halves, t.Keep(t.Cast(t.Param(p), d.cfg.Precision)))
		}
	}
}

func (d *decoding) release() {
	if d.step != nil {
		d.step.Release()
	}
	for _, pair := range d.cache {
		releaseAll(pair[:])
	}
	releaseAll(d.halves)
}

func releaseAll(xs []*tensor.Tensor) {
	for _, x := range xs {
		x.Release()
	}
}
