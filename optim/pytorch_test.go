package optim_test

import (
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/testpy"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// net is the network of testdata/generate.py, whose runs have so many steps.
type net struct {
	Table  *nn.Embedding
	Hidden *nn.Linear
	Drop   *nn.Dropout // has a generator, which PyTorch's files lack
	Head   *nn.Linear
}

const steps = 6

func newNet(t *testing.T, opts ...nn.EmbeddingOption) *net {
	n := &net{nn.NewEmbedding(11, 4, append(opts, nn.WithPaddingIndex(3))...), nn.NewLinear(4, 6), nn.NewDropout(0), nn.NewLinear(6, 3)}
	nn.Init(n, 1)
	for _, p := range nn.Params(n) {
		p.Replace(tensor.FromSlice(tensor.ToSlice[float64](p.Value()), p.Value().Shape()...))
	}
	expect.OK(t, nn.To(n, testdev.Shared(t)))
	return n
}

// batch returns two sets of indices.
func batch(step int) []*tensor.Tensor {
	ids, halves := make([]int, 8), make([]int, 8)
	for i := range ids {
		ids[i] = (i*i + 2*step) % 11
		halves[i] = ids[i] / 2
	}
	return []*tensor.Tensor{tensor.FromSlice(ids, 2, 4), tensor.FromSlice(halves)}
}

func (n *net) loss(t *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
	x := t.Add(t.Reshape(n.Table.Forward(t, t.Input(in[0])), 8, 4), n.Table.Forward(t, t.Input(in[1])))
	y := n.Head.Forward(t, t.Tanh(n.Hidden.Forward(t, x)))
	return t.MSE(y, t.Reshape(t.Sin(t.Arange(tensor.Float64, 0, 24, 1)), 8, 3))
}

func (n *net) weights() (all []float64) {
	for _, p := range nn.Params(n) {
		all = append(all, tensor.ToSlice[float64](p.Value())...)
	}
	return all
}

// train takes the steps in [from, to), replayed or not.
func (n *net) train(t *testing.T, opt checkpoint.Stateful, from, to int, replay bool) (loss float64) {
	t.Helper()
	dev, calls := testdev.Shared(t), 0
	step := autograd.Compile(dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		calls++
		return nil, opt.(*optim.Optimizer).Step(tp.Backward(n.loss(tp, in)))
	}, autograd.WithReplay())
	defer step.Release()
	for i := from; i < to; i++ {
		var err error
		if l, ok := opt.(*optim.LBFGS); ok {
			loss, err = l.Step(t.Context(), dev, func(tp *autograd.Tape) (*tensor.Tensor, error) { return n.loss(tp, batch(0)), nil })
		} else if replay {
			_, err = step.Run(t.Context(), batch(i)...)
		} else {
			err = autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error {
				return opt.(*optim.Optimizer).Step(tp.Backward(n.loss(tp, batch(i))))
			})
		}
		expect.OK(t, err)
	}
	if calls > 2 {
		t.Errorf("the step was not replayed: its function ran %d times", calls)
	}
	return loss
}

func within(t *testing.T, what string, got, want []float64, tolerance float64) {
	t.Helper()
	worst := 0.0
	for i := range want {
		worst = max(worst, math.Abs(got[i]-want[i]))
	}
	if !(worst <= tolerance) || len(got) != len(want) {
		t.Errorf("%s: off by %g, want at most %g", what, worst, tolerance)
	}
}

func refused(t *testing.T, err error, words string) {
	t.Helper()
	if !errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), words) {
		t.Errorf("want an error with %q, got %v", words, err)
	}
}

type params = []*autograd.Param

var cosine = optim.WithSchedule(optim.Cosine(steps))

func searching(rate float64, opts ...optim.LBFGSOption) func(params) checkpoint.Stateful {
	return func(p params) checkpoint.Stateful {
		return optim.NewLBFGS(p, rate, append(opts, optim.WithHistory(3), optim.WithStrongWolfe())...)
	}
}

var runs = map[string]func(p params) checkpoint.Stateful{
	"sgd": func(p params) checkpoint.Stateful {
		return optim.NewSGD(p, 0.1, optim.WithMomentum(0.9), optim.WithDampening(0.3))
	},
	"sgd_cosine": func(p params) checkpoint.Stateful {
		return optim.NewSGD(p, 0.1, optim.WithMomentum(0.9), optim.WithNesterov(), cosine)
	},
	"adam": func(p params) checkpoint.Stateful {
		return optim.NewAdam(p, 0.05, optim.WithBetas(0.8, 0.9), optim.WithWeightDecay(0.1), optim.WithAMSGrad())
	},
	"adamw_cosine": func(p params) checkpoint.Stateful {
		return optim.NewAdamW(p, 0.05, optim.WithWeightDecay(0.2), optim.WithoutDecayOnVectors(), optim.WithGroup(p[:1], optim.WithRateFactor(0.1)), cosine)
	},
	"rmsprop": func(p params) checkpoint.Stateful {
		return optim.NewRMSprop(p, 0.01, optim.WithMomentum(0.5), optim.WithCentering())
	},
	"adagrad": func(p params) checkpoint.Stateful { return optim.NewAdagrad(p, 0.1, optim.WithRateDecay(0.1)) },
	"lion":    func(p params) checkpoint.Stateful { return optim.New(p, 0.01, lion, optim.WithWeightDecay(0.1)) },
	"muon":    func(p params) checkpoint.Stateful { return optim.NewMuon(p, 0.02) },
	"muon_tuned": func(p params) checkpoint.Stateful {
		return optim.NewMuon(p, 0.02, optim.WithWeightDecay(0), optim.WithMomentum(0.8), optim.WithoutNesterov(),
			optim.WithNewtonSchulz(3, 3, -3.2, 1.2), optim.WithMatchedRMS(), optim.WithAdamW(p[:1]), optim.WithBetas(0.8, 0.9))
	},
	"lbfgs": func(p params) checkpoint.Stateful {
		return optim.NewLBFGS(p, 0.5, optim.WithIterations(4), optim.WithHistory(3))
	},
	"sparse_sgd":     func(p params) checkpoint.Stateful { return optim.NewSGD(p, 0.1) },
	"sparse_adagrad": func(p params) checkpoint.Stateful { return optim.NewAdagrad(p, 0.1, optim.WithRateDecay(0.1)) },
	"sparse_adam":    func(p params) checkpoint.Stateful { return optim.NewAdam(p, 0.05, optim.WithEps(1e-3)) },
	"lbfgs_wolfe":    searching(1, optim.WithIterations(5)),
	"lbfgs_long":     searching(40, optim.WithIterations(3), optim.WithEvaluations(12)),
	"lbfgs_short":    searching(0.001, optim.WithIterations(3), optim.WithEvaluations(8)),
}

func TestRunsEndWherePyTorchsDo(t *testing.T) { followRuns(t, "testdata") }

func TestRunsEndWhereTheInstalledPyTorchsDo(t *testing.T) {
	dir := t.TempDir()
	testpy.Run(t, filepath.Join("testdata", "generate.py"), dir)
	followRuns(t, dir)
}

func followRuns(t *testing.T, dir string) {
	for name, build := range runs {
		t.Run(name, func(t *testing.T) {
			file, err := checkpoint.Read(filepath.Join(dir, name+".pt"))
			expect.OK(t, err)
			start := func(which string) (*net, checkpoint.Stateful) {
				n := newNet(t)
				if strings.HasPrefix(name, "sparse") {
					nn.WithSparseGradient()(n.Table)
				}
				for key, p := range nn.StateDict(n) {
					expect.OK(t, p.Set(file.Tensors[which+"."+key]))
				}
				return n, build(nn.Params(n))
			}
			end, _ := start("end")
			const tolerance = 1e-9

			n, opt := start("start")
			loss := n.train(t, opt, 0, steps, false)
			within(t, "from the start", n.weights(), end.weights(), tolerance)
			if text, ok := file.Metadata["loss"]; ok {
				want, err := strconv.ParseFloat(text, 64)
				expect.OK(t, err)
				within(t, "the loss", []float64{loss}, []float64{want}, tolerance)
			}

			n, opt = start("start")
			n.train(t, opt, 0, 4, true)
			saved, err := checkpoint.NewFile(n, checkpoint.WithState("optimizer", opt))
			expect.OK(t, err)
			n, opt = start("start")
			expect.OK(t, saved.Load(n, checkpoint.WithState("optimizer", opt)))
			n.train(t, opt, 4, steps, true)
			within(t, "replayed, saved and resumed", n.weights(), end.weights(), tolerance)

			n, opt = start("start")
			if name == "sgd_cosine" {
				refused(t, file.Load(n, checkpoint.WithState("optimizer", opt)), "SetSteps")
				opt.(*optim.Optimizer).SetSteps(steps / 2)
			}
			expect.OK(t, file.Load(n, checkpoint.WithState("optimizer", opt)))
			n.train(t, opt, steps/2, steps, true)
			within(t, "from PyTorch's checkpoint", n.weights(), end.weights(), tolerance)
		})
	}
}

func TestPyTorchsStateMustFit(t *testing.T) {
	n := newNet(t)
	p, before := nn.Params(n), n.weights()
	adam := []optim.AdamOption{optim.WithBetas(0.8, 0.9), optim.WithWeightDecay(0.1), optim.WithAMSGrad()}
	reversed := slices.Clone(p)
	slices.Reverse(reversed)
	for words, opt := range map[string]checkpoint.Stateful{
		"state of Adam, not of SGD":   optim.NewSGD(p, 1),
		"state of Adam, not of LBFGS": optim.NewLBFGS(p, 1),
		"betas.0 is 0.8 in the file":  optim.NewAdam(p, 1, adam[1:]...),
		"decoupled_weight_decay":      optim.NewAdamW(p, 1, adam...),
		"state.0.exp_avg_sq":          optim.New(p, 1, lion, optim.WithWeightDecay(0.1)),
		"has 4 parameters":            optim.NewAdam(p[1:], 1, adam...),
		"PyTorch's order":             optim.NewAdam(reversed, 1, adam...),
		"WithRateFactor":              optim.NewAdam(p, 1, append(adam, optim.WithGroup(p[4:], optim.WithRateFactor(0.5)))...),
	} {
		refused(t, checkpoint.Load("testdata/adam.pt", n, checkpoint.WithState("optimizer", opt)), words)
	}
	within(t, "the weights after refusals", n.weights(), before, 0)

	// The rate is the file's, and a frozen parameter need not be in it.
	frozen := ones(t, []int{2})
	frozen[0].SetFrozen(true)
	opt := optim.NewAdam(append(frozen, p...), 1, adam...)
	if expect.OK(t, checkpoint.Load("testdata/adam.pt", n, checkpoint.WithState("optimizer", opt))); opt.Rate() != 0.05 || opt.Steps() != steps/2 {
		t.Errorf("the rate is %g after %d steps", opt.Rate(), opt.Steps())
	}

	// A file may hold an optimizer alone.
	opt = optim.NewAdam(p, 1, adam...)
	if expect.OK(t, checkpoint.Load("testdata/alone.pt", nil, checkpoint.WithState("optimizer", opt))); opt.Steps() != steps/2 {
		t.Errorf("the optimizer has taken %d steps", opt.Steps())
	}

	// Two optimizers go by their names in the file.
	vectors := optim.NewAdamW(params{p[2], p[4]}, 1, optim.WithWeightDecay(0.1))
	matrices := checkpoint.WithState("optimizer_state_dict", optim.NewMuon(params{p[0], p[1], p[3]}, 1))
	refused(t, checkpoint.Load("testdata/muon.pt", n, matrices, checkpoint.WithState("other", vectors)), `"second."`)
	expect.OK(t, checkpoint.Load("testdata/muon.pt", n, matrices, checkpoint.WithState("second", vectors)))
}
