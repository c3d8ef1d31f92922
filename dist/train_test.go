package dist

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/mpi/mpitest"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// A net has BatchNorm in each of its forms.
type net struct {
	Input         *nn.BatchNorm // needs no dx
	Stem, Head    *nn.Sequential
	Conv          *nn.Conv2d
	Join, Passive *nn.BatchNorm
}

func newNet() *net {
	return &net{
		Input:   nn.NewBatchNorm(3, nn.WithCumulativeAverage()),
		Stem:    nn.NewSequential(nn.NewConv2d(3, 8, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(8), nn.NewReLU()),
		Conv:    nn.NewConv2d(8, 8, 1, nn.WithoutBias()),
		Join:    nn.NewBatchNorm(8, nn.WithActivation(nn.NewReLU()), nn.WithMomentum(0.3)),
		Passive: nn.NewBatchNorm(8, nn.WithoutAffine(), nn.WithoutRunningStats()),
		Head: nn.NewSequential(nn.NewMaxPool2d(2), nn.NewFlatten(), nn.NewLinear(32, 6),
			nn.NewBatchNorm(6, nn.WithActivation(nn.NewLeakyReLU(0.1))), nn.NewLinear(6, 4)),
	}
}

func (n *net) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	x = n.Stem.Forward(t, n.Input.Forward(t, x))
	x = n.Join.ForwardAdd(t, n.Conv.Forward(t, x), x)
	return n.Head.Forward(t, t.Add(x, n.Passive.Forward(t, x)))
}

const batchSize = 12

// A batch is the images and labels of one step, or a share of them.
type batch struct{ x, y *tensor.Tensor }

func batchAt(step int, dtype tensor.DType) batch {
	rng := rand.New(rand.NewPCG(uint64(step), 0))
	x, y := make([]float64, batchSize*48), make([]int64, batchSize)
	for i := range x {
		x[i] = rng.NormFloat64() + float64(i/48) // so each share has a mean of its own
	}
	for i := range y {
		y[i] = rng.Int64N(4)
	}
	b := batch{tensor.FromSlice(x, batchSize, 3, 4, 4), tensor.FromSlice(y)}
	if dtype == tensor.Float32 {
		b.x = tensor.FromSlice(tensor.ToSlice[float32](b.x), b.x.Shape()...)
	}
	return b
}

func (b batch) len() int { return b.y.Len() }

func (b batch) cut(lo, hi int) batch { return batch{b.x.Slice(0, lo, hi, 1), b.y.Slice(0, lo, hi, 1)} }

func (b batch) loss(t *autograd.Tape, model nn.Module) *tensor.Tensor {
	return t.CrossEntropy(model.Forward(t, t.Input(b.x)), t.Input(b.y))
}

// A sharing gives the first sample of a rank's share at a step.
type sharing func(step, rank, size int) int

func equally(_, rank, size int) int { return batchSize * rank / size }

// unequally gives each rank in turn none of a batch, one sample and most of it.
func unequally(step, rank, size int) int {
	cuts := [][2]int{{0, 5}, {1, 1}, {12, 12}, {11, 12}, {2, 11}, {0, 0}, {7, 9}}[step%7]
	if rank == size {
		return batchSize
	}
	return []int{0, cuts[0], cuts[1]}[rank]
}

func (s sharing) of(b batch, step int, g *Group) batch {
	return b.cut(s(step, g.Rank(), g.Size()), s(step, g.Rank()+1, g.Size()))
}

// A learner is a model in training.
type learner struct {
	*testing.T
	g     *Group
	model nn.Module
	dtype tensor.DType
	opt   *optim.Optimizer
}

func newLearner(t *testing.T, g *Group, model nn.Module, dtype tensor.DType, seed int, opts ...optim.SGDOption) *learner {
	nn.Init(model, uint64(seed))
	expect.OK(t, nn.Cast(model, dtype))
	expect.OK(t, nn.To(model, g.dev))
	return &learner{t, g, model, dtype, optim.NewSGD(nn.Params(model), 0.05, append(opts, optim.WithMomentum(0.9))...)}
}

func (l *learner) replica(opts ...ReplicaOption) *Replica {
	r, err := NewReplica(l.Context(), l.g, l.model, opts...)
	expect.Must(l, err)
	return r
}

func (l *learner) train(f func(*autograd.Tape) error, opts ...autograd.Option) {
	l.Helper()
	expect.Must(l, autograd.Train(l.Context(), l.g.dev, f, opts...))
}

// alone takes steps on whole batches, with nothing of this package.
func (l *learner) alone(steps int) *learner {
	for range steps {
		b := batchAt(l.opt.Steps(), l.dtype)
		l.train(func(t *autograd.Tape) error { return l.opt.Step(t.Backward(b.loss(t, l.model))) })
	}
	return l
}

// together takes steps on shares of the same batches.
func (l *learner) together(r *Replica, steps int, share sharing) {
	for range steps {
		b := share.of(batchAt(l.opt.Steps(), l.dtype), l.opt.Steps(), l.g)
		l.train(func(t *autograd.Tape) error { return l.opt.Step(r.Backward(t, b.loss(t, l.model), b.len())) })
	}
}

// distance returns the largest difference between two models' parameters and
// buffers, which is NaN if any is.
func distance(a, b any) (most float64) {
	others := map[string]*autograd.Param{}
	for name, p := range nn.StateDict(b) {
		others[name] = p
	}
	for name, p := range nn.StateDict(a) {
		want := tensor.ToSlice[float64](others[name].Value())
		for i, v := range tensor.ToSlice[float64](p.Value()) {
			most = max(most, math.Abs(v-want[i]))
		}
	}
	return most
}

func (l *learner) matches(want *learner, tolerance float64) {
	l.Helper()
	d := distance(l.model, want.model)
	if l.Logf("%v: %s: differs by %.2g", l.g, l.Name(), d); !(d <= tolerance) {
		l.Errorf("the model is %g from one process's, want at most %g", d, tolerance)
	}
}

func TestMatchesOneProcess(t *testing.T) {
	inGroups(t, []int{2, 3}, func(t *testing.T, g *Group) {
		want := newLearner(t, g, newNet(), tensor.Float64, 0).alone(10)
		for _, c := range []struct {
			name   string
			share  sharing
			bucket int
		}{{"equal", equally, 25 << 20}, {"unequal", unequally, 500}} {
			t.Run(c.name, func(t *testing.T) {
				l := newLearner(t, g, newNet(), tensor.Float64, g.Rank()) // only rank 0 starts right
				nn.SyncBatchNorm(l.model, g)
				l.together(l.replica(WithBucketSize(c.bucket)), 10, c.share)
				l.matches(want, 1e-9)
			})
		}
		t.Run("float32", func(t *testing.T) {
			l := newLearner(t, g, newNet(), tensor.Float32, g.Rank())
			nn.SyncBatchNorm(l.model, g)
			l.together(l.replica(), 3, unequally)
			l.matches(newLearner(t, g, newNet(), tensor.Float32, 0).alone(3), 1e-4)
		})
		t.Run("unsynchronised", func(t *testing.T) {
			l := newLearner(t, g, newNet(), tensor.Float64, 0)
			r := l.replica()
			l.together(r, 10, equally)
			if d := distance(l.model, want.model); !(d > 1e-2) {
				t.Errorf("each rank's own statistics changed the model by only %g", d)
			}
			stats := l.model.(*net).Join.RunningMean
			if !sameOnAll(t, g, l.model.(*net).Conv.Weight) || sameOnAll(t, g, stats) {
				t.Error("want the ranks' weights equal to the bit, and their running statistics apart")
			}
			if expect.OK(t, r.Broadcast(t.Context())); !sameOnAll(t, g, stats) {
				t.Error("Broadcast left the running statistics apart")
			}
		})
	})
}

func sameOnAll(t *testing.T, g *Group, p *autograd.Param) (same bool) {
	expect.OK(t, autograd.Infer(t.Context(), g.dev, func(tape *autograd.Tape) error {
		all := tensor.ToSlice[float64](g.AllGather(tape.Ops(), p.Value()))
		same = slices.Equal(all, slices.Repeat(tensor.ToSlice[float64](p.Value()), g.Size()))
		return nil
	}))
	return same
}

// Each job resumes the last one's checkpoint, with another number of ranks.
func TestResumeWithOtherSizes(t *testing.T) {
	if !mpitest.InJob() {
		mpitest.Need(t)
		t.Setenv("SPOOL_TEST_DIR", t.TempDir())
	}
	path := filepath.Join(os.Getenv("SPOOL_TEST_DIR"), "model.safetensors")
	inGroups(t, []int{2, 3, 0}, func(t *testing.T, g *Group) {
		l := newLearner(t, g, newNet(), tensor.Float64, 0)
		state := checkpoint.WithState("optimizer", l.opt)
		if g.Size() != 2 {
			expect.OK(t, checkpoint.Load(path, l.model, state))
		}
		nn.SyncBatchNorm(l.model, g)
		l.together(l.replica(), 3, unequally)
		expect.OK(t, g.Once(t.Context(), func() error { return checkpoint.Save(path, l.model, state) }))
		steps := map[int]int{2: 3, 3: 6, 1: 9}[g.Size()]
		l.matches(newLearner(t, g, newNet(), tensor.Float64, 0).alone(steps), 1e-9)
	})
}
