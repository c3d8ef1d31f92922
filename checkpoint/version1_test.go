package checkpoint_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// everyLayer has each kind of layer that stores something.
type everyLayer struct {
	Image, Sequence *nn.Sequential
	Decoder         *nn.TransformerDecoderLayer
	Attention       *nn.MultiheadAttention
	Embedding       *nn.Embedding
	Head, Frozen    *nn.Linear
}

func newEveryLayer() *everyLayer {
	m := &everyLayer{
		Image: nn.NewSequential(nn.NewConv2d(1, 2, 2), nn.NewBatchNorm(2), nn.NewPReLU(2), nn.NewDropout2d(0.2), nn.NewConvTranspose2d(2, 2, 2),
			nn.NewGroupNorm(1, 2), nn.NewInstanceNorm(2, nn.WithAffine()), nn.NewFlatten(), nn.NewUnflatten(-1, 4)),
		Sequence: nn.NewSequential(nn.NewLSTM(4, 1, nn.WithLayers(2), nn.WithBothDirections(), nn.WithDropout(0.2)), nn.NewGRU(2, 2), nn.NewRNN(2, 4),
			nn.NewTransformerEncoderLayer(4, 2, 2), nn.NewRMSNorm(4), nn.NewDropout(0.2)),
		Decoder:   nn.NewTransformerDecoderLayer(4, 2, 2),
		Attention: nn.NewMultiheadAttention(4, 2, nn.WithKeyValueSizes(2, 2)),
		Embedding: nn.NewEmbedding(3, 4), Head: nn.NewLinear(4, 3), Frozen: nn.NewLinear(4, 2),
	}
	m.Head.Weight = m.Embedding.Weight
	nn.Freeze(m.Frozen)
	return m
}

func (m *everyLayer) scores(t *autograd.Tape, images, hints *tensor.Tensor) *tensor.Tensor {
	memory := m.Image.Forward(t, images)
	x := m.Decoder.Decode(t, m.Sequence.Forward(t, memory), memory, nn.Mask{}, nn.Mask{})
	keys := m.Frozen.Forward(t, memory)
	x = t.Mean(t.Add(x, m.Attention.Attend(t, x, keys, keys, nn.Mask{})), 1)
	return m.Head.Forward(t, t.Add(x, m.Embedding.Forward(t, hints)))
}

// everyState is the run in version1.safetensors, which was saved after its third step.
type everyState struct {
	model      *everyLayer
	outside    *autograd.Param
	optimizers map[string]*optim.Optimizer
	averages   map[string]*optim.Average
	plateau    *optim.Plateau
	noise      *ops.Generator
	loader     *data.Loader
	meter      data.Meter
	parts      map[string]checkpoint.Stateful
}

func newEveryState(t *testing.T) *everyState {
	r := &everyState{model: newEveryLayer(), outside: autograd.NewParam(tensor.Scalar(1.0)), plateau: optim.NewPlateau(0.5, 1), noise: ops.NewGenerator(0)}
	m := r.model
	expect.OK(t, nn.Cast(m, tensor.Float64))
	eps := optim.WithEps(1e-3) // so that a gradient of 0 is not at the mercy of rounding
	r.optimizers = map[string]*optim.Optimizer{
		"sgd":      optim.NewSGD(nn.Params(m.Attention), 0.1, optim.WithSchedule(optim.Cosine(10))),
		"momentum": optim.NewSGD(nn.Params(m.Decoder), 0.1, optim.WithMomentum(0.9), optim.WithSchedule(r.plateau.Factor)),
		"amsgrad":  optim.NewAdam(nn.Params(m.Image), 0.05, eps, optim.WithAMSGrad(), optim.WithBetas(0.9, 0.5)),
		"adamw":    optim.NewAdamW(append(nn.Params(m.Frozen), r.outside, m.Head.Weight), 0.05, eps),
		"rmsprop":  optim.NewRMSprop(nn.Params(m.Head.Bias), 0.01, eps, optim.WithMomentum(0.9), optim.WithCentering()),
		"adagrad":  optim.NewAdagrad(nn.Params(m.Sequence), 0.05, eps),
	}
	r.averages = map[string]*optim.Average{"mean": optim.NewAverage(nn.Params(m.Head)), "moving": optim.NewMovingAverage(nn.Params(m.Image), 0.7)}
	pixels, labels := make([]float32, 20*16), make([]int, 20)
	for i := range pixels {
		pixels[i], labels[i/16] = float32(i*i%23)/23, i/16%3
	}
	r.loader = data.NewLoader(data.Tensors{X: tensor.FromSlice(pixels, 20, 1, 4, 4), Y: tensor.FromSlice(labels)}, 4,
		data.WithShuffle(), data.WithTransforms(data.RandomCrop(4, 4, 1), data.RandomFlip()))
	r.parts = map[string]checkpoint.Stateful{
		"plateau": r.plateau, "noise": r.noise, "loader": r.loader, "meter": &r.meter,
		"scaler": autograd.NewLossScaler(), "idle": optim.NewAverage(nn.Params(m.Head)),
	}
	for name, opt := range r.optimizers {
		r.parts[name] = opt
	}
	for name, average := range r.averages {
		r.parts[name] = average
	}
	return r
}

func (r *everyState) train(t *testing.T, steps int) {
	for steps > 0 {
		for batch, err := range r.loader.Batches(t.Context()) {
			expect.OK(t, err)
			expect.OK(t, autograd.Train(t.Context(), tensor.Host(), func(t *autograd.Tape) error { return r.step(t, batch) }))
			if steps--; steps == 0 {
				return
			}
		}
	}
}

func (r *everyState) step(t *autograd.Tape, batch data.Batch) (err error) {
	hints := t.RandInt(r.noise, 0, 3, batch.X.Dim(0))
	scores := t.Mul(r.model.scores(t, t.Cast(batch.X, tensor.Float64), hints), t.Param(r.outside))
	loss := t.CrossEntropy(scores, batch.Y)
	r.meter.Add(t, loss, scores, batch.Y)
	r.plateau.Observe(tensor.Item[float64](loss))
	grads := t.Backward(loss)
	for _, opt := range r.optimizers {
		err = errors.Join(err, opt.Step(grads))
	}
	for _, average := range r.averages {
		err = errors.Join(err, average.Update(t))
	}
	return err
}

// sketch sums up a model in one number, whatever the order of its fields.
func sketch(model any) (sum float64) {
	for _, p := range nn.StateDict(model) {
		for i, v := range tensor.ToSlice[float64](p.Value()) {
			sum += math.Sin(v + float64(i))
		}
	}
	return sum
}

// The file must load for ever, and mean the same. Never make it, or these numbers, again.
func TestVersion1(t *testing.T) {
	path := fixture("version1.safetensors")
	if sum := fmt.Sprintf("%x", sha256.Sum256(expect.Must(os.ReadFile(path)))); sum != "733da7a04f7801be102c278ddb4e13bd1b50c79cc2cc41e3b1dbf12481c5e72f" {
		t.Fatalf("the file has changed: its SHA-256 is %s", sum)
	}
	r := newEveryState(t)
	var loads []checkpoint.LoadOption
	var saves []checkpoint.SaveOption
	for name, part := range r.parts {
		loads, saves = append(loads, checkpoint.WithState(name, part)), append(saves, checkpoint.WithState(name, part))
	}
	expect.OK(t, checkpoint.Load(path, r.model, loads...))
	again := saved(r.model, saves...)
	for key, x := range expect.Must(checkpoint.Read(path)).Tensors {
		array{x.DType(), x.Shape(), tensor.ToSlice[float64](x)}.check(t, key, again.Tensors[key])
	}

	r.train(t, 5)
	metrics := expect.Must(r.meter.Read())
	got := map[string]float64{
		"loss": metrics.Loss, "accuracy": metrics.Accuracy, "count": float64(metrics.Count),
		"epoch": float64(r.loader.Epoch()), "plateau": r.plateau.Factor(0), "weights": sketch(r.model),
	}
	for _, name := range slices.Sorted(maps.Keys(r.averages)) {
		expect.OK(t, r.averages[name].Swap())
		got[name] = sketch(r.model)
	}
	want := map[string]float64{
		"loss": 1.2726323121, "accuracy": 0.375, "count": 32, "epoch": 2, "plateau": 1,
		"weights": 90.8676584692, "mean": 90.1545574598, "moving": 90.1530550696,
	}
	if !maps.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-8 }) {
		t.Errorf("five steps later the run is at\n%v, want\n%v", got, want)
	}
}
