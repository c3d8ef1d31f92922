package gorgonia_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	G "gorgonia.org/gorgonia"
	T "gorgonia.org/tensor"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/interop/gorgonia"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func noise(shape ...int) *tensor.Tensor {
	rng, values := rand.New(rand.NewPCG(1, 2)), make([]float64, T.Shape(shape).TotalSize())
	for i := range values {
		values[i] = rng.NormFloat64()
	}
	return tensor.FromSlice(values, shape...)
}

func input(g *G.ExprGraph, x *tensor.Tensor) *G.Node {
	return G.NodeFromAny(g, expect.Must(gorgonia.ToDense(x)).Clone(), G.WithName("x"))
}

func near(t *testing.T, what string, got, want []float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= 1e-9 }) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// gain has a scalar parameter, and counts its passes.
type gain struct {
	Gain               *autograd.Param
	forwards, backward int
}

func (m *gain) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	m.forwards++
	return t.Custom(autograd.Op{
		Name:    "Count",
		Forward: func(_ *autograd.Tape, in []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) { return in[0], nil },
		Pullback: func(_ *autograd.Tape, dy *tensor.Tensor, _ []*tensor.Tensor) []*tensor.Tensor {
			m.backward++
			return []*tensor.Tensor{dy}
		},
	}, t.Mul(x, t.Param(m.Gain)))
}

func newBlock(t *testing.T, seed uint64) (*nn.Sequential, *gain) {
	counter := &gain{Gain: autograd.NewParam(tensor.Scalar(1.5))}
	block := nn.NewSequential(nn.NewConv2d(2, 2, 3, nn.WithPadding(1)), nn.NewBatchNorm(2), nn.NewReLU(), nn.NewDropout(0.25), counter)
	nn.Init(block, seed)
	expect.OK(t, nn.Cast(block, tensor.Float64))
	return block, counter
}

// The graph has two layers alike, uses one of them twice, and puts operations
// that work in place around them. Spool alone must take the same steps.
func TestTrainingMatchesSpool(t *testing.T) {
	for _, machine := range []string{"tape", "lisp"} {
		t.Run(machine, func(t *testing.T) {
			const steps, rate = 3, 0.1
			dev, x0 := testdev.Open(t), noise(3, 2, 4, 4)
			a, counter := newBlock(t, 1)
			b, _ := newBlock(t, 2)
			g := G.NewGraph()
			la, lb, x := expect.Must(gorgonia.NewLayer(g, dev, a)), expect.Must(gorgonia.NewLayer(g, dev, b)), input(g, x0)
			defer la.Close()
			defer lb.Close()
			h := G.Must(G.Tanh(x))
			h = G.Must(G.Add(G.Must(la.Apply(h)), G.Must(lb.Apply(h))))
			cost := G.Must(G.Mean(G.Must(G.Square(G.Must(la.Apply(G.Must(G.Sin(h))))))))
			learnables := slices.Concat(la.Learnables(), lb.Learnables())
			var vm G.VM
			if machine == "tape" {
				expect.Must(G.Grad(cost, append(learnables, x)...))
				vm = G.NewTapeMachine(g, G.BindDualValues(append(learnables, x)...))
			}
			counter.forwards = 0
			var dx []float64
			for range steps {
				if machine == "lisp" {
					vm = G.NewLispMachine(g)
				}
				expect.OK(t, vm.RunAll())
				if dx == nil {
					dx = slices.Clone(expect.Must(x.Grad()).Data().([]float64))
				}
				expect.OK(t, G.NewVanillaSolver(G.WithLearnRate(rate)).Step(G.NodesToValueGrads(learnables)))
				vm.Reset()
				if machine == "lisp" {
					g.UnbindAllNonInputs()
				}
			}
			expect.OK(t, la.Sync())
			expect.OK(t, lb.Sync())
			if counter.forwards != 2*steps || counter.backward != 2*steps {
				t.Errorf("two nodes ran %d forward and %d backward passes in %d steps", counter.forwards, counter.backward, steps)
			}

			refA, _ := newBlock(t, 1)
			refB, _ := newBlock(t, 2)
			ref := nn.NewSequential(refA, refB)
			expect.OK(t, nn.To(ref, dev))
			opt := optim.NewSGD(nn.Params(ref), rate)
			for step := range steps {
				expect.OK(t, autograd.Train(t.Context(), dev, func(tape *autograd.Tape) error {
					x := tape.Watch(x0)
					h := tape.Tanh(x)
					h = tape.Add(refA.Forward(tape, h), refB.Forward(tape, h))
					grads := tape.Backward(tape.Mean(tape.Square(refA.Forward(tape, tape.Sin(h)))))
					if step == 0 {
						near(t, "the input's gradient", dx, tensor.ToSlice[float64](grads.Input(x)))
					}
					return opt.Step(grads)
				}))
			}
			want := map[string][]float64{}
			for name, p := range nn.StateDict(ref) {
				want[name] = tensor.ToSlice[float64](p.Value())
			}
			for name, p := range nn.StateDict(nn.NewSequential(a, b)) {
				near(t, name, tensor.ToSlice[float64](p.Value()), want[name])
			}
		})
	}
}

func TestModesAndClose(t *testing.T) {
	dev, g := testdev.Open(t), G.NewGraph()
	bn := nn.NewBatchNorm(1, nn.WithEps(0), nn.WithMomentum(0))
	l := expect.Must(gorgonia.NewLayer(g, dev, bn))
	y := G.Must(l.Apply(input(g, tensor.FromSlice([]float32{1, 5}, 2, 1))))
	idle := dev.Memory().Live
	run := func(vm G.VM, want string) {
		t.Helper()
		vm.Reset()
		expect.OK(t, vm.RunAll())
		if got := fmt.Sprintf("%.3f", y.Value().Data()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	vm := G.NewTapeMachine(g)
	run(vm, "[-1.000 1.000]")
	l.SetTraining(false)
	run(vm, "[1.000 5.000]")
	l.SetTraining(true)
	run(vm, "[-1.000 1.000]")
	run(G.NewTapeMachine(g, G.EvalMode()), "[1.000 5.000]")

	if l.Close(); dev.Memory().Live != idle {
		t.Errorf("%d bytes are live after Close, want %d", dev.Memory().Live, idle)
	}
	vm.Reset()
	if err := vm.RunAll(); err == nil || !strings.Contains(err.Error(), "closed") {
		t.Errorf("got error %v", err)
	}
}

func TestIntegerInputAndScalarOutput(t *testing.T) {
	g := G.NewGraph()
	table := autograd.NewParam(tensor.FromSlice([]float64{1, 2, 3}, 3, 1))
	l := expect.Must(gorgonia.NewLayer(g, testdev.Shared(t), &lookup{table}))
	defer l.Close()
	cost := G.Must(G.Square(G.Must(l.Apply(G.NodeFromAny(g, T.New(T.WithBacking([]int{2, 0, 2})))))))
	grads := expect.Must(G.Grad(cost, l.Learnables()...))
	expect.OK(t, G.NewTapeMachine(g).RunAll())
	near(t, "the gradient", grads[0].Value().Data().([]float64), []float64{14, 0, 28})
}

type lookup struct{ Table *autograd.Param }

func (m *lookup) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	return t.Sum(t.Embedding(t.Param(m.Table), x))
}

func TestFailuresAreErrors(t *testing.T) {
	dev, g := testdev.Shared(t), G.NewGraph()
	x := input(g, noise(2, 3))
	if _, err := expect.Must(gorgonia.NewLayer(g, dev, nn.NewBatchNorm(4))).Apply(x); err == nil || !strings.Contains(err.Error(), "3 channels") {
		t.Errorf("a wrong shape gave %v", err)
	}
	if _, err := expect.Must(gorgonia.NewLayer(G.NewGraph(), dev, nn.NewReLU())).Apply(x); err == nil || !strings.Contains(err.Error(), "another graph") {
		t.Errorf("a foreign node gave %v", err)
	}
	l := expect.Must(gorgonia.NewLayer(g, dev, nn.Func(func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		if t.Training() {
			panic("boom")
		}
		return x
	})))
	defer l.Close()
	expect.Must(l.Apply(x))
	if err := G.NewTapeMachine(g).RunAll(); err == nil || !strings.Contains(err.Error(), "boom") {
		t.Errorf("a panic gave %v", err)
	}
}
