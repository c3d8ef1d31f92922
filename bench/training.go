package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// A training is a step of a classifier on one batch.
type training struct {
	model     func() nn.Module
	classes   int
	labels    labelling
	optimizer optimizer
}

// An optimizer should bring the loss below a share of the first within a benchmark's few steps.
type optimizer struct {
	make  func([]*autograd.Param) *optim.Optimizer
	share float64
}

var (
	sgd   = optimizer{func(p []*autograd.Param) *optim.Optimizer { return optim.NewSGD(p, 0.01, optim.WithMomentum(0.9)) }, 0.95}
	adamW = optimizer{func(p []*autograd.Param) *optim.Optimizer { return optim.NewAdamW(p, 3e-4) }, 1}
)

// A labelling says what has a label.
type labelling uint8

const (
	bySample labelling = iota
	byPixel
	byToken    // the input is classes too
	unlabelled // the model returns its loss
)

// on returns the workload for samples of one shape, in a CPU's batches and a GPU's.
func (w training) on(cpuBatch, gpuBatch int, sample ...int) workload {
	return workload{
		cpu: [][]int{append([]int{cpuBatch}, sample...)}, gpu: [][]int{append([]int{gpuBatch}, sample...)},
		anyLayout: len(sample) != 3, setup: w.setup,
	}
}

func (w training) setup(j *job, c *ops.Context) error {
	model := w.model()
	if err := j.place(model); err != nil {
		return err
	}
	opt := w.optimizer.make(nn.Params(model))
	j.cleanups = append(j.cleanups, opt.Release)
	classes := func(shape ...int) *tensor.Tensor {
		return j.keep(c, ops.Cast(c, ops.Uniform(c, j.rng, tensor.Float64, 0, float64(w.classes), shape...), tensor.Int64))
	}
	var x, y *tensor.Tensor
	switch w.labels {
	case bySample:
		x, y = j.random(c, tensor.Float32, j.shape...), classes(j.shape[0])
	case byPixel:
		x, y = j.random(c, tensor.Float32, j.shape...), classes(slices.Delete(slices.Clone(j.shape), 1, 2)...)
	case byToken:
		x, y = classes(j.shape...), classes(j.shape[0]*j.shape[1])
	case unlabelled:
		x = j.random(c, tensor.Float32, j.shape...)
	}
	j.step = func(t *autograd.Tape) ([]*tensor.Tensor, error) {
		loss := lossOf(t, model, x, y)
		grads := t.Backward(loss)
		if guard := grads.Guard(); guard != nil { // the gradients' sum of squares
			return []*tensor.Tensor{loss, guard}, opt.Step(grads)
		}
		return []*tensor.Tensor{loss}, opt.Step(grads)
	}
	j.check = func() error {
		// The loss on one small batch can swing back up.
		if slices.Min(j.losses[1:]) >= w.optimizer.share*j.losses[0] {
			return fmt.Errorf("the loss did not fall: %.4g", j.losses)
		}
		return w.compareFirstStep(j, x, y)
	}
	return nil
}

func lossOf(t *autograd.Tape, model nn.Module, x, y *tensor.Tensor) *tensor.Tensor {
	if y == nil {
		return model.Forward(t, x)
	}
	return t.CrossEntropy(model.Forward(t, x), y)
}

// compareFirstStep takes it again, with no compiling and in float32.
func (w training) compareFirstStep(j *job, x, y *tensor.Tensor) error {
	j.compiled.Release() // to make room
	model := w.model()
	if err := j.place(model); err != nil {
		return err
	}
	return autograd.Train(context.Background(), j.dev, func(t *autograd.Tape) (err error) {
		loss := lossOf(t, model, x, y)
		near := func(what string, got, want, share float64) {
			if !(math.Abs(got-want) <= share*math.Abs(want)) {
				err = errors.Join(err, fmt.Errorf("the first step's %s is %.5g, but %.5g in float32", what, got, want))
			}
		}
		near("loss", j.first[0], tensor.Item[float64](loss), 0.01)
		// A loss scaler skips the first steps.
		if len(j.first) > 1 && j.dtype == tensor.BFloat16 {
			near("gradient norm", math.Sqrt(j.first[1]), tensor.Item[float64](t.Backward(loss).Norm()), 0.1)
		}
		return err
	})
}
