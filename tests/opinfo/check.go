package main

// This file runs one sample and gives the verdict.

import (
	"context"
	"fmt"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/tensor"
)

type verdict int

const (
	pass verdict = iota
	wrongValue
	wrongGradient
	documented
	refused
	panicked
	notExpressible
	secondPass
	secondWrong
	secondDocumented
	secondAbsent
	verdicts // their number
)

func (v verdict) String() string {
	return [verdicts]string{
		"pass", "wrong_value", "wrong_gradient", "documented", "refused", "panic", "not_expressible",
		"second_pass", "second_wrong", "second_documented", "second_absent",
	}[v]
}

// An outcome is a verdict and, unless that is a pass, the reason for it.
type outcome struct {
	verdict verdict
	detail  string
}

// check compares a sample's results, and then its gradients.
func check(dev tensor.Device, r row, s *sample) outcome {
	return onTape(dev, func(t *Tape) outcome {
		a, watched, ys := forward(t, r, s)
		if diff := compareOutputs(ys, s.Outputs, a.leeway); diff != "" {
			return a.mismatch(wrongValue, diff)
		}
		if s.Grads != nil {
			grads := backward(t, dot(t, ys, upload(t, s.Cotangents)), watched)
			if diff := compareGrads(grads, s.Grads); diff != "" {
				return a.mismatch(wrongGradient, diff)
			}
		}
		return outcome{verdict: pass}
	})
}

// checkSecond compares the gradients of a sample's gradients.
func checkSecond(dev tensor.Device, r row, s *sample) outcome {
	o := onTape(dev, func(t *Tape) outcome {
		a, watched, ys := forward(t, r, s)
		if len(ys) != len(s.Outputs) {
			return outcome{secondWrong, "the number of results differs"}
		}
		cotangents, all := upload(t, s.Cotangents), slices.Clone(watched)
		for i, c := range cotangents {
			if c != nil {
				cotangents[i] = t.Watch(c)
				all = append(all, cotangents[i])
			}
		}
		grads := t.Grad(dot(t, ys, cotangents), watched...)
		if diff := compareGrads(grads, s.Grads); diff != "" {
			return a.mismatch(secondWrong, "from Grad, "+diff)
		}
		if diff := compareGrads(backward(t, dot(t, grads, upload(t, s.Directions)), all), s.Second); diff != "" {
			return a.mismatch(secondWrong, diff)
		}
		return outcome{verdict: secondPass}
	})
	switch o.verdict {
	case refused, notExpressible:
		return outcome{secondAbsent, o.detail}
	case panicked:
		return outcome{secondWrong, "panic: " + o.detail}
	}
	return o
}

// onTape returns f's outcome, or that of the error or the panic that ended it.
func onTape(dev tensor.Device, f func(t *Tape) outcome) (o outcome) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case inexpressible:
			o = outcome{notExpressible, string(p)}
		default:
			o = outcome{panicked, fmt.Sprint(p)}
		}
	}()
	if err := autograd.Train(context.Background(), dev, func(t *Tape) error { o = f(t); return nil }); err != nil {
		return outcome{refused, err.Error()}
	}
	return o
}

// forward calls a row on a sample's arguments.
func forward(t *Tape, r row, s *sample) (a *args, watched, ys []*Tensor) {
	for _, y := range s.Outputs {
		parseDType(y.DType)
	}
	inputs := upload(t, s.Inputs)
	for _, i := range s.Watched {
		inputs[i] = t.Watch(inputs[i])
		watched = append(watched, inputs[i])
	}
	a = bind(r.params, s, inputs)
	result := r.call(t, a)
	if y, ok := result.(*Tensor); ok {
		return a, watched, []*Tensor{y}
	}
	return a, watched, result.([]*Tensor)
}

func upload(t *Tape, arrays []*array) []*Tensor {
	xs := make([]*Tensor, len(arrays))
	for i, a := range arrays {
		if a != nil {
			xs[i] = a.on(t.Input)
		}
	}
	return xs
}

// dot returns Σ x·weight over the pairs that have no nil. It starts from a watched
// zero, so that a lost gradient shows as a wrong one and not as Backward's error.
func dot(t *Tape, xs, weights []*Tensor) *Tensor {
	sum := t.Watch(t.Zeros(tensor.Float64))
	for i, w := range weights {
		if w != nil && xs[i] != nil {
			sum = t.Add(sum, t.Sum(t.Mul(xs[i], w)))
		}
	}
	return sum
}

// backward returns y's gradient for each of xs, or nil where it has none.
func backward(t *Tape, y *Tensor, xs []*Tensor) []*Tensor {
	all := t.Backward(y)
	grads := make([]*Tensor, len(xs))
	for i, x := range xs {
		grads[i] = all.Input(x)
	}
	return grads
}
