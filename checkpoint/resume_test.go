package checkpoint_test

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// A run trains with the kinds of state that live on a device.
type run struct {
	model   *nn.Sequential
	opt     *optim.Optimizer
	plateau *optim.Plateau
	states  []checkpoint.Option
	step    func() (*tensor.Tensor, error)
}

func newRun(t *testing.T, dev tensor.Device, seed uint64, precision tensor.DType, compiled bool) *run {
	r := &run{plateau: optim.NewPlateau(0.5, 1)}
	r.model = nn.NewSequential(nn.NewConv2d(1, 8, 3, nn.WithoutBias()), nn.NewBatchNorm(8), nn.NewReLU(),
		nn.NewMaxPool2d(2), nn.NewFlatten(), nn.NewDropout(0.3), nn.NewLinear(32, 3))
	nn.Init(r.model, seed)
	expect.OK(t, nn.To(r.model, dev))
	params, cosine := nn.Params(r.model), optim.Cosine(20)
	r.opt = optim.NewAdamW(params, 0.01, optim.WithSchedule(func(step int) float64 { return cosine(step) * r.plateau.Factor(step) }))
	average, scaler, noise := optim.NewMovingAverage(params, 0.9), autograd.NewLossScaler(), ops.NewGenerator(seed)
	r.states = []checkpoint.Option{
		checkpoint.WithState("optimizer", r.opt), checkpoint.WithState("plateau", r.plateau),
		checkpoint.WithState("average", average), checkpoint.WithState("scaler", scaler), checkpoint.WithState("noise", noise),
	}
	step := autograd.Compile(dev, func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		// A large loss makes the first float16 steps overflow, so the scale moves.
		loss := t.Scale(t.CrossEntropy(r.model.Forward(t, t.Normal(noise, tensor.Float32, 0, 1, 4, 1, 6, 6)), in[0]), 8)
		if err := r.opt.Step(t.Backward(loss)); err != nil {
			return nil, err
		}
		return []*tensor.Tensor{loss}, average.Update(t)
	}, autograd.WithPrecision(precision), autograd.WithLossScaler(scaler))
	t.Cleanup(step.Release)
	r.step = func() (*tensor.Tensor, error) {
		if !compiled {
			step.Release() // a first run is always an ordinary step
		}
		out, err := step.Run(t.Context(), tensor.FromSlice([]int{0, 1, 2, 1}))
		if err != nil {
			return nil, err
		}
		return out[0], nil
	}
	return r
}

func (r *run) train(t *testing.T, steps int) {
	for range steps {
		loss, err := r.step()
		expect.OK(t, err)
		r.plateau.Observe(tensor.Item[float64](loss))
	}
}

func (r *run) saveOptions() (opts []checkpoint.SaveOption) {
	for _, s := range r.states {
		opts = append(opts, s)
	}
	return opts
}

func (r *run) loadOptions() (opts []checkpoint.LoadOption) {
	for _, s := range r.states {
		opts = append(opts, s)
	}
	return opts
}

func TestResumeGivesTheSameBits(t *testing.T) {
	dev, other := testdev.Open(t, cudnn.WithDeterminism()), testdev.Open(t, cudnn.WithDeterminism())
	const steps = 12
	for name, c := range map[string]struct {
		precision tensor.DType
		compiled  bool
	}{
		"float32":          {tensor.Float32, false},
		"bfloat16":         {tensor.BFloat16, false},
		"float16":          {tensor.Float16, false},
		"compiled float16": {tensor.Float16, true},
	} {
		t.Run(name, func(t *testing.T) {
			unbroken := newRun(t, dev, 1, c.precision, c.compiled)
			unbroken.train(t, steps)
			want := snapshot(unbroken.model, unbroken.saveOptions()...)
			if end := expect.Must(decode(want)).Tensors; c.precision == tensor.Float16 {
				scale, taken := tensor.Item[float64](end["spool/scaler/scale"]), tensor.Item[int](end["spool/optimizer/step/0.weight"])
				if scale >= 65536 || taken < 2 {
					t.Fatalf("the scale is %g after %d updates: the run must both skip steps and take them", scale, taken)
				}
			}
			for _, stop := range []int{0, 2, 8} {
				path := filepath.Join(t.TempDir(), "run.safetensors")
				first := newRun(t, dev, 1, c.precision, c.compiled)
				first.train(t, stop)
				expect.OK(t, checkpoint.Save(path, first.model, first.saveOptions()...))
				first.train(t, 3) // and then it goes back, as after a bad turn
				for _, r := range []*run{newRun(t, other, 2, c.precision, c.compiled), first} {
					expect.OK(t, checkpoint.Load(path, r.model, r.loadOptions()...))
					r.train(t, steps-stop)
					if !bytes.Equal(snapshot(r.model, r.saveOptions()...), want) {
						t.Errorf("stopping after %d steps changed the result (in the same run: %v)", stop, r == first)
					}
				}
			}
		})
	}
}

func TestStateFollowsItsParameterByName(t *testing.T) {
	type saved struct {
		Q, K *autograd.Param
		Drop *nn.Dropout
	}
	type reordered struct {
		Extra *nn.Dropout
		Body  struct {
			K, Q *autograd.Param
			Drop *nn.Dropout
		}
	}
	param := func(value float64) *autograd.Param { return autograd.NewParam(tensor.FromSlice([]float64{value})) }
	old := &saved{param(1), param(2), nn.NewDropout(0.5)}
	old.Drop.Generator.Seed(7)
	opt, average := optim.NewSGD(nn.Params(old), 0, optim.WithMomentum(0.5)), optim.NewAverage(nn.Params(old))
	expect.OK(t, autograd.Train(t.Context(), tensor.Host(), func(t *autograd.Tape) error {
		loss := t.Sum(t.Add(t.Scale(t.Param(old.Q), 10), t.Scale(t.Param(old.K), 20)))
		return errors.Join(opt.Step(t.Backward(loss)), average.Update(t))
	}))
	f := expect.Must(checkpoint.NewFile(old, checkpoint.WithState("opt", opt), checkpoint.WithState("average", average)))

	m := &reordered{Extra: nn.NewDropout(0)}
	m.Body.K, m.Body.Q, m.Body.Drop = param(0), param(0), nn.NewDropout(0.5)
	opt, average = optim.NewSGD(nn.Params(m), 0, optim.WithMomentum(0.5)), optim.NewAverage(nn.Params(m))
	load := func(opt *optim.Optimizer, more ...checkpoint.LoadOption) error {
		return f.Load(m, append(more, checkpoint.WithRenamedPrefix("", "body."), checkpoint.WithState("opt", opt), checkpoint.WithState("average", average))...)
	}
	expect.Error(t, load(opt), `"extra.generator"`, "WithPartial")
	expect.Error(t, load(optim.NewSGD(nn.Params(m.Body.K), 0, optim.WithMomentum(0.5))), `"opt"`, `"body.q"`)
	expect.OK(t, load(opt, checkpoint.WithPartial(nil)))
	moments, means, stream := expect.Must(opt.State()), expect.Must(average.State()), expect.Must(m.Body.Drop.Generator.State())
	var got []float64
	for _, x := range []*tensor.Tensor{moments["0.momentum_buffer"], moments["1.momentum_buffer"], means["0.mean"], means["1.mean"], stream["seed"]} {
		got = append(got, tensor.Item[float64](x))
	}
	if want := []float64{20, 10, 2, 1, 7}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestStateOfAParameterOutsideTheModel(t *testing.T) {
	type model struct{ A, B *autograd.Param }
	param := func() *autograd.Param { return autograd.NewParam(tensor.Scalar(0.0)) }
	m, outside := &model{param(), param()}, param()
	outside.SetName("outside")
	sgd := func(params ...*autograd.Param) *optim.Optimizer {
		return optim.NewSGD(params, 0, optim.WithMomentum(0.5))
	}
	wrapped, opt := struct{ Module *model }{m}, sgd(m.A, outside)
	expect.OK(t, autograd.Train(t.Context(), tensor.Host(), func(t *autograd.Tape) error {
		return opt.Step(t.Backward(t.Add(t.Scale(t.Param(m.A), 10), t.Scale(t.Param(outside), 20))))
	}))
	f := expect.Must(checkpoint.NewFile(wrapped, checkpoint.WithState("opt", opt)))

	opt = sgd(outside, m.B, m.A)
	expect.OK(t, f.Load(m, checkpoint.WithState("opt", opt)))
	state := expect.Must(opt.State())
	if tensor.Item[float64](state["0.momentum_buffer"]) != 20 || state["1.step"] != nil || tensor.Item[float64](state["2.momentum_buffer"]) != 10 {
		t.Errorf("the state is %v", state)
	}
	expect.Error(t, f.Load(m, checkpoint.WithState("opt", sgd(m.B, m.A))), "outside the model")
}
