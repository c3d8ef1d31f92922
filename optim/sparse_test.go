package optim_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
)

// Under SGD and Adagrad, a sparse gradient changes nothing but the cost.
func TestSparseStepsAreDenseOnes(t *testing.T) {
	dev := testdev.Shared(t)
	var sums autograd.Accumulator
	tied := func(tp *autograd.Tape, n *net) *tensor.Tensor { return tp.Mean(tp.Square(tp.Param(n.Table.Weight))) }
	for name, gradients := range map[string]func(tp *autograd.Tape, n *net, in []*tensor.Tensor) *autograd.Grads{
		"clipped": func(tp *autograd.Tape, n *net, in []*tensor.Tensor) *autograd.Grads {
			return tp.Backward(n.loss(tp, in)).ClipNorm(0.05).ClipValue(0.002)
		},
		"tied": func(tp *autograd.Tape, n *net, in []*tensor.Tensor) *autograd.Grads {
			return tp.Backward(tp.Add(n.loss(tp, in), tied(tp, n)))
		},
		"recomputed": func(tp *autograd.Tape, n *net, in []*tensor.Tensor) *autograd.Grads {
			return tp.Backward(tp.Recompute(func(in ...*tensor.Tensor) *tensor.Tensor { return n.loss(tp, in) }, in...))
		},
		"penalised": func(tp *autograd.Tape, n *net, in []*tensor.Tensor) *autograd.Grads {
			return tp.Backward(tp.Sum(tp.Square(tp.Grad(n.loss(tp, in), tp.Param(n.Table.Weight))[0])))
		},
		"of nothing": func(tp *autograd.Tape, n *net, _ []*tensor.Tensor) *autograd.Grads {
			return tp.Backward(tp.Sum(n.Table.Forward(tp, tp.Zeros(tensor.Int64, 0))))
		},
		"of one": func(tp *autograd.Tape, n *net, in []*tensor.Tensor) *autograd.Grads {
			return tp.Backward(tp.Sum(n.Table.Forward(tp, tp.Select(in[1], 0, 2))))
		},
		"accumulated": func(tp *autograd.Tape, n *net, in []*tensor.Tensor) *autograd.Grads {
			sums.Add(tp.Backward(n.loss(tp, in)))
			sums.Add(tp.Backward(n.loss(tp, batch(7))))
			return sums.Take(tp).ClipNorm(0.05)
		},
		"accumulated and tied": func(tp *autograd.Tape, n *net, in []*tensor.Tensor) *autograd.Grads {
			sums.Add(tp.Backward(n.loss(tp, in)))
			sums.Add(tp.Backward(tied(tp, n)))
			return sums.Take(tp)
		},
	} {
		t.Run(name, func(t *testing.T) {
			nets, replay := []*net{newNet(t), newNet(t, nn.WithSparseGradient())}, autograd.WithReplay()
			if strings.HasPrefix(name, "accumulated") {
				replay = autograd.WithoutReplay()
			}
			for _, n := range nets {
				opt := optim.NewAdagrad(nn.Params(n), 0.1, optim.WithInitialSum(0.01), optim.WithUnusedParams())
				step := autograd.Compile(dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
					return nil, opt.Step(gradients(tp, n, in))
				}, replay)
				for i := range 4 {
					_, err := step.Run(t.Context(), batch(i)...)
					expect.OK(t, err)
				}
				step.Release()
			}
			within(t, "the weights", nets[1].weights(), nets[0].weights(), 1e-12)
		})
	}
}

func TestFitAccumulatesAndClipsSparseGradients(t *testing.T) {
	ids := []int{1, 5, 5, 2, 9, 1, 0, 5, 7, 7, 2}
	var ends [2][]float64
	for i, n := range []*net{newNet(t), newNet(t, nn.WithSparseGradient())} {
		opt := optim.NewSGD(nn.Params(n.Table), 0.5)
		set, err := data.FromTensors(tensor.FromSlice(ids))
		expect.OK(t, err)
		loader := data.NewLoader(set, 3)
		_, err = train.Fit(t.Context(), testdev.Shared(t), n.Table, loader, 2, func(tp *autograd.Tape, b *train.Batch) error {
			return b.Minimize(opt, tp.Mean(tp.Square(n.Table.Forward(tp, b.X))))
		}, train.WithState("optimizer", opt), train.WithAccumulation(3), train.WithClipNorm(0.4), train.WithLog(io.Discard))
		expect.OK(t, err)
		ends[i] = n.weights()
	}
	within(t, "the weights", ends[1], ends[0], 1e-12)
}

func TestASparseStepSkipsAndNeedsNoTableOfItsOwn(t *testing.T) {
	const rows, features = 50_000, 8
	dev, table := testdev.Open(t), nn.NewEmbedding(rows, features, nn.WithSparseGradient())
	nn.Constant(table.Weight, 1)
	expect.OK(t, nn.To(table, dev))
	opt := optim.NewSGD(nn.Params(table), 1)
	step := autograd.Compile(dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		g := tp.Backward(tp.Sum(tp.Mul(table.Forward(tp, in[0]), in[1])))
		return []*tensor.Tensor{g.Rows(table.Weight), tp.Select(g.Param(table.Weight), 1, 0)}, opt.Step(g)
	}, autograd.WithReplay())
	defer step.Release()
	idle := dev.Memory().Live
	for _, scale := range []float32{1, 1, float32(math.NaN()), 1} {
		out, err := step.Run(t.Context(), tensor.FromSlice([]int{7, 0, 7}), tensor.Scalar(scale))
		expect.OK(t, err)
		if got := fmt.Sprint(tensor.ToSlice[int](out[0]), tensor.ToSlice[float32](out[1])); scale == 1 && got != "[0 7 7] [1 2 0]" {
			t.Errorf("the rows and their gradients are %s", got)
		}
	}
	if more := dev.Memory().Peak - idle; more >= 4*rows*features {
		t.Errorf("the steps took %d bytes", more)
	}
	within(t, "the first rows", tensor.ToSlice[float64](table.Weight.Value().Select(1, 0))[:8], []float64{-2, 1, 1, 1, 1, 1, 1, -5}, 0)
}

func TestSparseGradientsAreUnscaled(t *testing.T) {
	dev, table := testdev.Shared(t), nn.NewEmbedding(3, 2, nn.WithSparseGradient())
	nn.Constant(table.Weight, 1)
	expect.OK(t, nn.To(table, dev))
	opt := optim.NewSGD(nn.Params(table), 1)
	expect.OK(t, autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error {
		y := tp.MatMul(table.Forward(tp, tp.Input(tensor.FromSlice([]int{2, 2}))), tp.Ones(tensor.Float32, 2, 1))
		return opt.Step(tp.Backward(tp.Scale(tp.Sum(y), 0.125)))
	}, autograd.WithPrecision(tensor.Float16), autograd.WithLossScaler(autograd.NewLossScaler())))
	within(t, "the table", tensor.ToSlice[float64](table.Weight.Value()), []float64{1, 1, 1, 1, 0.75, 0.75}, 0)
}

// A GPU finds an index that it has computed to be bad only after the step has been queued.
func TestABadIndexChangesNothing(t *testing.T) {
	dev, table := testdev.Open(t), nn.NewEmbedding(3, 2, nn.WithSparseGradient())
	nn.Constant(table.Weight, 1)
	expect.OK(t, nn.To(table, dev))
	opt := optim.NewSGD(nn.Params(table), 1)
	err := autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error {
		return opt.Step(tp.Backward(tp.Sum(table.Forward(tp, tp.Arange(tensor.Int64, 0, 4, 1)))))
	})
	refused(t, errors.Join(err, dev.Synchronize()), "out of range")
	within(t, "the table", tensor.ToSlice[float64](table.Weight.Value()), []float64{1, 1, 1, 1, 1, 1}, 0)
}

func TestWhatWouldMoveEveryRowIsRefused(t *testing.T) {
	n := newNet(t, nn.WithSparseGradient())
	p, before := nn.Params(n), n.weights()
	for words, opt := range map[string]checkpoint.Stateful{
		"weight decay": optim.NewAdamW(p, 1), "momentum": optim.NewSGD(p, 1, optim.WithMomentum(0.9)),
		"AMSGrad": optim.NewAdam(p, 1, optim.WithAMSGrad()), "RMSprop": optim.NewRMSprop(p, 1),
		"WithAdamW": optim.NewMuon(p, 1), "a Rule": optim.New(p, 1, lion), "L-BFGS": optim.NewLBFGS(p, 1),
	} {
		loss := func(tp *autograd.Tape) (*tensor.Tensor, error) { return n.loss(tp, batch(0)), nil }
		if l, ok := opt.(*optim.LBFGS); ok {
			_, err := l.Step(t.Context(), testdev.Shared(t), loss)
			refused(t, err, words)
			continue
		}
		refused(t, autograd.Train(t.Context(), testdev.Shared(t), func(tp *autograd.Tape) error {
			return opt.(*optim.Optimizer).Step(tp.Backward(n.loss(tp, batch(0))))
		}), words)
	}
	refused(t, autograd.Train(t.Context(), testdev.Shared(t), func(tp *autograd.Tape) error {
		tp.Backward(n.loss(tp, batch(0)), autograd.WithExchange(idleExchange{}))
		return nil
	}), "cannot exchange")
	within(t, "the weights", n.weights(), before, 0)
}

type idleExchange struct{}

func (idleExchange) Ready(*autograd.Tape, *autograd.Param, *tensor.Tensor) {}
func (idleExchange) Wait(*autograd.Tape)                                   {}

// BenchmarkEmbeddingStep takes compiled steps of Adam on 4,096 rows of 64 features.
func BenchmarkEmbeddingStep(b *testing.B) {
	for _, rows := range []int{1 << 14, 1 << 20} {
		for _, sparse := range []bool{false, true} {
			b.Run(fmt.Sprintf("rows=%d/sparse=%t", rows, sparse), func(b *testing.B) {
				dev, table := testdev.Open(b), autograd.NewParam(tensor.Full(tensor.Float32, 1, rows, 64))
				if err := nn.To(table, dev); err != nil {
					b.Fatal(err)
				}
				ids, opt, pick := make([]int, 4096), optim.NewAdam(params{table}, 1e-3), (*autograd.Tape).Embedding
				for i := range ids {
					ids[i] = i * i * 7919 % rows
				}
				if sparse {
					pick = (*autograd.Tape).SparseEmbedding
				}
				step := autograd.Compile(dev, func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
					return nil, opt.Step(t.Backward(t.Sum(t.Square(pick(t, t.Param(table), in[0])))).ClipNorm(1))
				})
				defer step.Release()
				run := func() {
					_, err := step.Run(b.Context(), tensor.FromSlice(ids))
					if err = errors.Join(err, dev.Synchronize()); err != nil {
						b.Fatal(err)
					}
				}
				run()
				run()
				for b.Loop() {
					run()
				}
			})
		}
	}
}
