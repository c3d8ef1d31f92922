package dist

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/mpi/mpitest"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// joinByNCCL returns a group of one that uses NCCL all the same.
func joinByNCCL(t testing.TB) *Group {
	testdev.NeedGPU(t)
	for _, setting := range mpitest.Loopback {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	g := join(t, func(s *settings) { s.nccl = true })
	if want := "rank 0 of 1 over NCCL"; g.String() != want {
		t.Fatalf("joined as %q, want %q", g, want)
	}
	return g
}

// crowd makes BatchNorm exchange its statistics even in a group of one.
type crowd struct{ *Group }

func (crowd) Size() int { return 2 }

func count(calls []dl.Call, name string) int {
	return len(slices.DeleteFunc(slices.Clone(calls), func(c dl.Call) bool { return c.Name != name }))
}

func TestNCCLCollectives(t *testing.T) { testCollectives(t, joinByNCCL(t)) }

// Under mpirun, a GPU of one's own selects NCCL, and its id goes over MPI.
func TestNCCLUnderMPI(t *testing.T) {
	testdev.NeedGPU(t)
	inGroups(t, []int{1}, func(t *testing.T, g *Group) {
		if name := LocalDevice("auto"); g.String() != "rank 0 of 1 over NCCL" || name != "cuda:0" {
			t.Errorf("joined as %v, and the local device is %q", g, name)
		}
		testCollectives(t, g)
	})
}

func TestNCCLTraining(t *testing.T) {
	g := joinByNCCL(t)
	want := newLearner(t, g, newNet(), tensor.Float64, 0).alone(10)
	start := func(t *testing.T) (*learner, *Replica) {
		l := newLearner(t, g, newNet(), tensor.Float64, 0)
		nn.SyncBatchNorm(l.model, crowd{g})
		return l, l.replica(WithBucketSize(500))
	}
	t.Run("eager", func(t *testing.T) {
		l, r := start(t)
		calls := dl.Record(func() { l.together(r, 10, equally) })
		l.matches(want, 1e-9)
		// Each step sends every gradient and the tally; five layers gather forward, and four backward.
		reduces, gathers := count(calls, "ncclAllReduce"), count(calls, "ncclAllGather")
		if reduces != 10*(len(nn.Params(l.model))+1) || gathers != 10*9 {
			t.Errorf("10 steps made %d all-reduces and %d all-gathers", reduces, gathers)
		}
	})
	t.Run("captured", func(t *testing.T) {
		l, r := start(t)
		step := autograd.Compile(g.dev, func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
			return nil, l.opt.Step(r.Backward(t, batch{in[0], in[1]}.loss(t, l.model), batchSize))
		})
		defer step.Release()
		for i := range 10 {
			b := batchAt(i, l.dtype)
			calls := dl.Record(func() {
				_, err := step.Run(t.Context(), b.x, b.y)
				expect.OK(t, err)
			})
			if reduces, replays := count(calls, "ncclAllReduce"), count(calls, "cuGraphLaunch"); (reduces > 0) != (i < 2) || replays != min(i, 1) {
				t.Errorf("step %d made %d all-reduces and %d replays", i, reduces, replays)
			}
		}
		l.matches(want, 1e-9)
		l.together(r, 1, equally) // NCCL's stream has left the capture
		l.matches(want.alone(1), 1e-9)

		b := batchAt(0, l.dtype)
		l.train(func(t *autograd.Tape) error {
			r.Accumulate(t, b.loss(t, l.model), batchSize)
			return nil
		})
		defer r.Release()
		_, err := step.Run(t.Context(), b.x, b.y)
		if expect.OK(t, err); r.passes != 0 {
			t.Error("the step was replayed, and left out what had been accumulated")
		}
	})
}

// BenchmarkNCCLShare reports what a Replica over NCCL adds to a bfloat16 ResNet-50
// step at batch 256, in a group of one. Plain and replicated steps take turns, so
// that both see the same clocks. Run it with -benchtime=1x.
func BenchmarkNCCLShare(b *testing.B) {
	const samples, rounds, stepsPerRound = 256, 5, 4
	g, ctx := joinByNCCL(b), b.Context()
	model := models.NewResNet50(1000)
	expect.OK(b, nn.To(model, g.dev))
	r, err := NewReplica(ctx, g, model)
	expect.OK(b, err)
	opt := optim.NewSGD(nn.Params(model), 1e-3, optim.WithMomentum(0.9))
	defer opt.Release()
	var x, y *tensor.Tensor
	expect.OK(b, ops.Run(ctx, g.dev, func(c *ops.Context) error {
		x = c.Keep(ops.ChannelsLast(c, ops.Normal(c, ops.NewGenerator(1), tensor.Float32, 0, 1, samples, 3, 224, 224)))
		y = c.Keep(ops.Arange(c, tensor.Int64, 0, samples, 1))
		return nil
	}))
	defer x.Release()
	defer y.Release()

	stepOf := func(backward func(*autograd.Tape, *tensor.Tensor) *autograd.Grads) autograd.StepFunc {
		return func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
			return nil, opt.Step(backward(t, batch{in[0], in[1]}.loss(t, model)))
		}
	}
	steps := [2]autograd.StepFunc{
		stepOf(func(t *autograd.Tape, loss *tensor.Tensor) *autograd.Grads { return t.Backward(loss) }),
		stepOf(func(t *autograd.Tape, loss *tensor.Tensor) *autograd.Grads { return r.Backward(t, loss, samples) }),
	}
	half := autograd.WithPrecision(tensor.BFloat16)
	for _, mode := range []string{"eager", "captured"} {
		b.Run(mode, func(b *testing.B) {
			var times [2][]float64
			var compiled [2]*autograd.Step
			for i, f := range steps {
				compiled[i] = autograd.Compile(g.dev, f, half)
				defer compiled[i].Release()
			}
			for round := range 1 + rounds*b.N {
				for i, f := range steps {
					start := time.Now()
					for range stepsPerRound {
						if mode == "captured" {
							_, err = compiled[i].Run(ctx, x, y)
						} else {
							err = autograd.Train(ctx, g.dev, func(t *autograd.Tape) error {
								_, err := f(t, []*tensor.Tensor{x, y})
								return err
							}, half)
						}
						expect.OK(b, err)
					}
					if expect.OK(b, g.dev.Synchronize()); round > 0 { // the first builds plans and graphs
						times[i] = append(times[i], time.Since(start).Seconds()*1000/stepsPerRound)
					}
				}
			}
			plain, replicated := median(times[0]), median(times[1])
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(plain, "ms/plain")
			b.ReportMetric(replicated, "ms/nccl")
			b.ReportMetric(100*(replicated-plain)/plain, "%cost")
		})
	}
}

func median(xs []float64) float64 { return slices.Sorted(slices.Values(xs))[len(xs)/2] }
