package teststep

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// runs are enough for an ordinary step, a capture and a replay.
const runs = 3

// Compare takes a few steps with autograd.Train and a few compiled ones, each from a new
// Step, and returns the first result that differs by more than a share of the tensor's
// typical size. A tolerance of 0 asks for the same bits.
//
// Where large terms cancel, the order of a sum matters more than the result's size
// shows. So the tolerance is on top of twice the distance that the eager result moves
// when the inputs move by a few units in float32's last place.
func Compare(dev tensor.Device, newStep func() *Step, tolerance float64, opts ...autograd.Option) error {
	want, err := newStep().history(dev, nil)
	if err != nil {
		return fmt.Errorf("not compiled: %w", err)
	}
	got, err := newStep().compiledHistory(dev, opts)
	if err != nil {
		return err
	}
	near := want
	if tolerance != 0 {
		nudged := newStep()
		nudged.nudge = 0x1p-21
		if near, err = nudged.history(dev, nil); err != nil {
			return err
		}
	}
	for i := range want {
		if at := differs(got[i], want[i], near[i], tolerance); at >= 0 {
			each := len(want) / runs
			return fmt.Errorf("run %d, result %d, element %d of %d: got %v, want %v", i/each, i%each, at, len(want[i]), got[i][at], want[i][at])
		}
	}
	return nil
}

// Run takes a few compiled steps.
func Run(dev tensor.Device, s *Step) error {
	_, err := s.compiledHistory(dev, nil)
	return err
}

func (s *Step) compiledHistory(dev tensor.Device, opts []autograd.Option) ([][]float64, error) {
	compiled := autograd.Compile(dev, s.Func, opts...)
	defer compiled.Release()
	return s.history(dev, compiled)
}

// history returns the outputs and the state after each run.
func (s *Step) history(dev tensor.Device, compiled *autograd.Step) (all [][]float64, err error) {
	if err := nn.To(s, dev); err != nil {
		return nil, err
	}
	defer func() {
		err = errors.Join(err, nn.To(s, tensor.Host()))
		s.Generator.Seed(0) // which frees its state
	}()
	note := func(outputs []*tensor.Tensor, err error) error {
		if err == nil {
			for _, y := range append(outputs, s.Buffer.Value()) {
				all = append(all, tensor.ToSlice[float64](y))
			}
		}
		return err
	}
	for run := 0; run < runs && err == nil; run++ {
		in := s.Inputs(run)
		if compiled != nil {
			err = note(compiled.Run(context.Background(), in...))
			continue
		}
		err = autograd.Train(context.Background(), dev, func(t *autograd.Tape) error {
			return note(s.Func(t, []*tensor.Tensor{t.Input(in[0]), t.Input(in[1])}))
		})
	}
	return all, err
}

func differs(got, want, near []float64, tolerance float64) int {
	size, noise := 1.0, 0.0
	for i, v := range want {
		if !math.IsNaN(v) {
			size, noise = max(size, math.Abs(v)), max(noise, math.Abs(v-near[i]))
		}
	}
	i := -1
	return slices.IndexFunc(got, func(v float64) bool {
		i++
		same := math.Float64bits(v) == math.Float64bits(want[i]) || math.IsNaN(v) && math.IsNaN(want[i])
		return !same && (tolerance == 0 || !(math.Abs(v-want[i]) <= tolerance*size+2*noise))
	})
}
