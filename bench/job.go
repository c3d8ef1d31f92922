package main

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A job is a trial made ready on a device. A workload's setup fills in step and check.
type job struct {
	trial
	dev tensor.Device
	rng *ops.Generator

	// step does the timed work. As in torch_bench.py its inputs stay in place.
	step  func(t *autograd.Tape) ([]*tensor.Tensor, error)
	infer bool
	// check judges the results, once the timing is over.
	check func() error

	opts     []autograd.Option
	compiled *autograd.Step
	results  []*tensor.Tensor // of the last step
	losses   []float64        // what observe saw, if the first result is a scalar
	first    []float64        // the first step's results, if so
	cleanups []func()
}

func newJob(dev tensor.Device, t trial) (*job, error) {
	j := &job{trial: t, dev: dev, rng: ops.NewGenerator(1)}
	j.opts = []autograd.Option{autograd.WithPrecision(t.dtype), autograd.WithLossScaler(autograd.NewLossScaler())}
	err := ops.Run(context.Background(), dev, func(c *ops.Context) error { return workloads[t.name].setup(j, c) })
	if err != nil {
		j.release()
		return nil, err
	}
	if j.infer {
		j.opts = append(j.opts, autograd.WithEvalMode())
	}
	j.compiled = j.compile()
	return j, nil
}

func (j *job) compile(extra ...autograd.Option) *autograd.Step {
	f := func(t *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) { return j.step(t) }
	step := autograd.Compile(j.dev, f, slices.Concat(j.opts, extra)...)
	j.cleanups = append(j.cleanups, step.Release)
	return step
}

// profile takes one step in the trial's mode.
func (j *job) profile() (*autograd.Profile, error) {
	p := new(autograd.Profile)
	if j.mode != "graph" {
		return p, j.eager(autograd.WithProfile(p))
	}
	step := j.compile(autograd.WithProfile(p))
	defer step.Release()
	_, err := step.Run(context.Background())
	return p, err
}

// keep makes x last as long as the job.
func (j *job) keep(c *ops.Context, x *tensor.Tensor) *tensor.Tensor {
	x = c.Keep(x)
	j.cleanups = append(j.cleanups, x.Release)
	return x
}

// random returns normal values in the job's layout.
func (j *job) random(c *ops.Context, dtype tensor.DType, shape ...int) *tensor.Tensor {
	x := ops.Normal(c, j.rng, dtype, 0, 1, shape...)
	if j.layout == "nhwc" && len(shape) == 4 {
		x = ops.ChannelsLast(c, x)
	}
	return j.keep(c, x)
}

// place moves a model to the device for as long as the job lasts.
func (j *job) place(model nn.Module) error {
	nn.Init(model, 1)
	// If the device has failed, a step has said so already.
	j.cleanups = append(j.cleanups, func() { _ = nn.To(model, tensor.Host()) })
	return nn.To(model, j.dev)
}

func (j *job) dropResults() {
	for _, x := range j.results {
		x.Release()
	}
	j.results = nil
}

func (j *job) eager(extra ...autograd.Option) error {
	j.dropResults()
	run := autograd.Train
	if j.infer {
		run = autograd.Infer
	}
	return run(context.Background(), j.dev, func(t *autograd.Tape) error {
		results, err := j.step(t)
		for _, x := range results {
			j.results = append(j.results, t.Keep(x))
		}
		return err
	}, slices.Concat(j.opts, extra)...)
}

// take takes one step in the trial's mode.
func (j *job) take() (err error) {
	if j.mode != "graph" {
		return j.eager()
	}
	j.dropResults()
	j.results, err = j.compiled.Run(context.Background())
	return err
}

// read returns a scalar computed from the results.
func (j *job) read(f func(c *ops.Context) *tensor.Tensor) (value float64, err error) {
	err = ops.Run(context.Background(), j.dev, func(c *ops.Context) error {
		value = tensor.Item[float64](f(c))
		return nil
	})
	return value, err
}

// observe notes the last step's loss, if it has one.
func (j *job) observe() error {
	if j.results[0].Rank() > 0 {
		return nil
	}
	for _, y := range j.results {
		if len(j.losses) == 0 && y.Rank() == 0 {
			value, err := j.read(func(*ops.Context) *tensor.Tensor { return y })
			if j.first = append(j.first, value); err != nil {
				return err
			}
		}
	}
	loss, err := j.read(func(*ops.Context) *tensor.Tensor { return j.results[0] })
	if j.losses = append(j.losses, loss); math.IsNaN(loss) || math.IsInf(loss, 0) {
		return fmt.Errorf("the loss is not finite: %.4g", j.losses)
	}
	return err
}

// expect fails unless a scalar computed from the results is near the value wanted.
func (j *job) expect(what string, want, tolerance float64, f func(c *ops.Context) *tensor.Tensor) error {
	got, err := j.read(f)
	if err == nil && !(math.Abs(got-want) <= tolerance) {
		return fmt.Errorf("%s is %.4g, want %.4g ± %.2g", what, got, want, tolerance)
	}
	return err
}

// agree fails unless got is want, to within the rounding of the job's precision.
func (j *job) agree(what string, pair func(c *ops.Context) (got, want *tensor.Tensor)) error {
	tolerance := 5e-2
	if j.dtype == tensor.Float32 {
		tolerance = 5e-3 // TF32 may be on
	}
	return j.expect("the relative error of "+what, 0, tolerance, func(c *ops.Context) *tensor.Tensor {
		got, want := pair(c)
		return ops.Sqrt(c, ops.Div(c, meanSquare(c, ops.Sub(c, got, want)), ops.Clamp(c, meanSquare(c, want), 1e-37, math.Inf(1))))
	})
}

func meanSquare(c *ops.Context, x *tensor.Tensor) *tensor.Tensor {
	x = ops.Cast(c, x, tensor.Float32)
	return ops.Mean(c, ops.Mul(c, x, x))
}

func (j *job) release() {
	j.dropResults()
	for _, f := range slices.Backward(j.cleanups) {
		f()
	}
}
