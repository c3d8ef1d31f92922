package dist

import (
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func TestReplica(t *testing.T) {
	inGroups(t, []int{0, 2}, func(t *testing.T, g *Group) {
		t.Run("accumulation", func(t *testing.T) { testAccumulation(t, g) })
		t.Run("unused", func(t *testing.T) { testUnused(t, g) })
		t.Run("overflow", func(t *testing.T) { testOverflow(t, g) })
		t.Run("refusals", func(t *testing.T) { testRefusals(t, g) })
		if g.Size() > 1 {
			t.Run("overlap", func(t *testing.T) { testOverlap(t, g) })
			t.Run("dropout", func(t *testing.T) { testDropout(t, g) })
			t.Run("scales", func(t *testing.T) { testUnequalScales(t, g) })
		}
	})
}

func newMLP() *nn.Sequential {
	return nn.NewSequential(nn.NewFlatten(), nn.NewLinear(48, 8), nn.NewTanh(), nn.NewLinear(8, 4))
}

func testAccumulation(t *testing.T, g *Group) {
	l := newLearner(t, g, newMLP(), tensor.Float64, g.Rank())
	r := l.replica(WithBucketSize(1))
	for step := range 7 {
		rest := sharing(unequally).of(batchAt(step, l.dtype), step, g)
		calls := dl.Record(func() {
			for ; rest.len() > 3; rest = rest.cut(3, batchSize) { // so ranks make unequal numbers of passes
				l.train(func(t *autograd.Tape) error { r.Accumulate(t, rest.cut(0, 3).loss(t, l.model), 3); return nil })
			}
		})
		if step > 0 && slices.ContainsFunc(calls, func(c dl.Call) bool { return strings.HasPrefix(c.Name, "MPI") }) {
			t.Errorf("step %d communicated while accumulating", step)
		}
		l.train(func(t *autograd.Tape) error { return l.opt.Step(r.Backward(t, rest.loss(t, l.model), rest.len())) })
	}
	l.matches(newLearner(t, g, newMLP(), tensor.Float64, 0).alone(7), 1e-12)
}

// params is a model whose loss is made by hand.
type params []*autograd.Param

func newParams(t *testing.T, g *Group, n int) (params, *Replica) {
	ps := make(params, n)
	for i := range ps {
		ps[i] = autograd.NewParam(tensor.Full(tensor.Float64, 1, 1))
	}
	expect.OK(t, nn.To(ps, g.dev))
	r, err := NewReplica(t.Context(), g, ps, WithBucketSize(1))
	expect.OK(t, err)
	return ps, r
}

// loss has these gradients, of which 0 stands for none.
func (ps params) loss(t *autograd.Tape, grads ...float64) *tensor.Tensor {
	loss := t.Input(tensor.Zeros(tensor.Float64, 1))
	for i, grad := range grads {
		if grad != 0 {
			loss = t.Add(loss, t.Affine(t.Param(ps[i]), grad, 0))
		}
	}
	return loss
}

// The parameters are used by both passes, the first, the last, and neither; and
// then there are more buckets than can be under way at once.
func testUnused(t *testing.T, g *Group) {
	ps, r := newParams(t, g, 2*maxErrands)
	expect.OK(t, autograd.Train(t.Context(), g.dev, func(t *autograd.Tape) error { r.Accumulate(t, ps.loss(t, 4, 8), 3); return nil }))
	expect.OK(t, autograd.Train(t.Context(), g.dev, func(tape *autograd.Tape) error {
		grads := r.Backward(tape, ps.loss(tape, 8, 0, 4), 1)
		for i, want := range []float64{5, 6, 1} {
			if got := tensor.Item[float64](grads.Param(ps[i])); got != want {
				t.Errorf("gradient %d is %g, want %g", i, got, want)
			}
		}
		if grads.Param(ps[3]) != nil {
			t.Error("an unused parameter has a gradient")
		}
		if got := tensor.Item[float64](r.Backward(tape, ps.loss(tape, 8), 0).Param(ps[0])); got != 0 {
			t.Errorf("no samples at all give the gradient %g", got)
		}
		return nil
	}))
}

// The last rank alone overflows float16, in the second of three steps.
func testOverflow(t *testing.T, g *Group) {
	l := newLearner(t, g, newMLP(), tensor.Float32, 0)
	r, scaler := l.replica(), scalerAt(t, 64)
	weight := nn.Params(l.model)[0]
	for step := range 3 {
		b, before := sharing(equally).of(batchAt(step, l.dtype), step, g), tensor.ToSlice[float32](weight.Value())
		l.train(func(t *autograd.Tape) error {
			loss := b.loss(t, l.model)
			if step == 1 && g.Rank() == g.Size()-1 {
				loss = t.Affine(loss, 1e9, 0)
			}
			return l.opt.Step(r.Backward(t, loss, b.len()))
		}, autograd.WithPrecision(tensor.Float16), autograd.WithLossScaler(scaler))
		if skipped := slices.Equal(before, tensor.ToSlice[float32](weight.Value())); skipped != (step == 1) || !sameOnAll(t, g, weight) {
			t.Errorf("step %d: skipped is %v, or the ranks' weights differ", step, skipped)
		}
	}
	state, err := scaler.State()
	if expect.OK(t, err); tensor.Item[float64](state["scale"]) != 32 {
		t.Errorf("the loss scale is %g, want 32", tensor.Item[float64](state["scale"]))
	}
}

func scalerAt(t *testing.T, scale float64) *autograd.LossScaler {
	s := autograd.NewLossScaler()
	expect.OK(t, s.Restore(map[string]*tensor.Tensor{"scale": tensor.Scalar(scale), "growth_tracker": tensor.Scalar(0)}))
	return s
}

// Synchronised BatchNorm must not add gradients that are at different loss scales.
func testUnequalScales(t *testing.T, g *Group) {
	at := func(scale float64) *learner {
		l := newLearner(t, g, nn.NewSequential(newMLP(), nn.NewBatchNorm(4, nn.WithSync(g))), tensor.Float32, 0)
		r, b := l.replica(), sharing(equally).of(batchAt(0, l.dtype), 0, g)
		l.train(func(t *autograd.Tape) error { return l.opt.Step(r.Backward(t, b.loss(t, l.model), b.len())) },
			autograd.WithPrecision(tensor.Float16), autograd.WithLossScaler(scalerAt(t, scale)))
		return l
	}
	at(float64(int(16)<<(3*g.Rank()))).matches(at(16), 1e-6)
}

// spy notes how much work had been queued when each all-reduce started.
type spy struct {
	transport
	work   func() int
	starts []int
}

func (s *spy) allReduce(c *exec.Context, label string, xs []*tensor.Tensor, r Reduction) arrival {
	s.starts = append(s.starts, s.work())
	return s.transport.allReduce(c, label, xs, r)
}

func testOverlap(t *testing.T, g *Group) {
	pulled := 0
	counting := autograd.Op{
		Forward: func(_ *autograd.Tape, in []*tensor.Tensor) (*tensor.Tensor, []*tensor.Tensor) { return in[0], nil },
		Pullback: func(_ *autograd.Tape, dy *tensor.Tensor, _ []*tensor.Tensor) []*tensor.Tensor {
			pulled++
			return []*tensor.Tensor{dy}
		},
	}
	counter := nn.Func(func(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return t.Custom(counting, x) })
	model := nn.NewSequential(nn.NewFlatten(), nn.NewLinear(48, 8), counter, nn.NewLinear(8, 8), counter, nn.NewLinear(8, 4))
	l := newLearner(t, g, model, tensor.Float64, 0)
	r := l.replica(WithBucketSize(8 * (8*4 + 4))) // the last layer
	l.together(r, 1, equally)
	s := &spy{transport: g.transport, work: func() int { return pulled }}
	g.transport, pulled = s, 0
	defer func() { g.transport = s.transport }()
	// A bucket for each layer, sent before the layer below is reached; then the tally.
	if l.together(r, 1, equally); !slices.Equal(s.starts, []int{0, 1, 2, 2}) {
		t.Errorf("all-reduces started after %v of the 2 counters", s.starts)
	}
}

func testDropout(t *testing.T, g *Group) {
	dropout := nn.NewDropout(0.5)
	l := newLearner(t, g, nn.NewSequential(newMLP(), dropout), tensor.Float64, 0)
	l.replica()
	l.train(func(tape *autograd.Tape) error {
		masks := g.AllGather(tape.Ops(), dropout.Forward(tape, tape.Input(tensor.Full(tensor.Float32, 1, 64))))
		if slices.Equal(tensor.ToSlice[float32](masks.Select(0, 0)), tensor.ToSlice[float32](masks.Select(0, 1))) {
			t.Error("two ranks have one dropout mask")
		}
		return nil
	})
}

// These fail on all ranks alike, and leave the group whole.
func testRefusals(t *testing.T, g *Group) {
	ps, r := newParams(t, g, 1)
	stranger, _ := newParams(t, g, 1)
	refusals := map[string]func(t *autograd.Tape){
		"the number of samples is -1": func(t *autograd.Tape) { r.Backward(t, ps.loss(t, 1), -1) },
		"the loss has 2 elements":     func(t *autograd.Tape) { r.Accumulate(t, t.Expand(ps.loss(t, 1), 2), 1) },
	}
	if g.Size() > 1 {
		refusals["is not in the replica's model"] = func(t *autograd.Tape) { r.Backward(t, stranger.loss(t, 1), 1) }
	}
	for text, f := range refusals {
		expect.Error(t, autograd.Train(t.Context(), g.dev, func(t *autograd.Tape) error { f(t); return nil }), text)
	}

	step := autograd.Compile(g.dev, func(t *autograd.Tape, _ []*tensor.Tensor) ([]*tensor.Tensor, error) {
		r.Backward(t, ps.loss(t, 1), 1)
		return nil, nil
	})
	defer step.Release()
	if shared := testdev.GPU() && g.Size() > 1; g.CanCompile() == shared {
		t.Errorf("CanCompile is %v", g.CanCompile())
	}
	_, err := step.Run(t.Context())
	expect.OK(t, err)
	if _, err = step.Run(t.Context()); g.CanCompile() {
		expect.OK(t, err)
	} else {
		expect.Error(t, err, "ranks that share a GPU")
	}
	expect.OK(t, g.Barrier(t.Context()))
}
