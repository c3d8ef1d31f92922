package train

import (
	"context"
	"errors"
	"iter"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/dist"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/mpi/mpitest"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/testpy"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func near(t *testing.T, what string, got []float64, want ...float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// A slope is one weight, from 0, whose loss is the mean of (1 + w)·x. So its gradient
// is the mean of x, and SGD at rate 1 subtracts that.
type slope struct {
	W   *autograd.Param
	opt *optim.Optimizer
}

func newSlope(rate float64) *slope {
	w := autograd.NewParam(tensor.Scalar(0.0))
	return &slope{w, optim.NewSGD([]*autograd.Param{w}, rate)}
}

func (s *slope) step(t *autograd.Tape, b *Batch) error {
	return b.Minimize(s.opt, t.Mean(t.Mul(t.Shift(t.Param(s.W), 1), b.X)))
}

func (s *slope) weight() []float64 { return tensor.ToSlice[float64](s.W.Value()) }

func loaderOf(batch int, x ...float64) *data.Loader {
	return data.NewLoader(data.Tensors{X: tensor.FromSlice(x)}, batch, data.WithLoneSample())
}

func (s *slope) fit(t *testing.T, loader *data.Loader, epochs int, step StepFunc, opts ...Option) (*History, error) {
	return Fit(t.Context(), testdev.Shared(t), s, loader, epochs, step, append([]Option{WithLog(nil), WithState("optimizer", s.opt)}, opts...)...)
}

func TestBatchesCountByTheirSamples(t *testing.T) {
	s := newSlope(0)
	h, err := s.fit(t, loaderOf(4, 1, 1, 1, 1, 6), 1, s.step, WithValidation("val", loaderOf(2, 2, 4, 9)))
	expect.OK(t, err)
	near(t, "the losses", []float64{h.Last("train_loss"), h.Last("val_loss")}, 2, 5)
}

func TestLogCountsAVectorByItsSamples(t *testing.T) {
	s := newSlope(0)
	h, err := s.fit(t, loaderOf(4, 1, 1, 1, 1, 6), 1, func(tp *autograd.Tape, b *Batch) error {
		b.Log("x", b.X)
		b.Log("large", tp.Less(tp.Full(tensor.Float64, 2), b.X))
		return s.step(tp, b)
	})
	expect.OK(t, err)
	near(t, "the means", []float64{h.Last("train_x"), h.Last("train_large")}, 2, 0.2)
}

func TestALookAtOneBatchChangesNothing(t *testing.T) {
	lessons, exams := loaderOf(1, 1, 2, 6), loaderOf(1, 10, 20, 60)
	for _, loader := range []*data.Loader{lessons, exams} {
		for range loader.Batches(t.Context()) {
			break
		}
	}
	var counts []float64
	s := newSlope(0)
	h, err := s.fit(t, lessons, 2, s.step, WithValidation("val", exams), AfterStep(func(_ context.Context, p Progress) error {
		counts = append(counts, float64(p.Batch))
		return nil
	}))
	expect.OK(t, err)
	near(t, "the losses", slices.Concat(h.columns...), 3, 3, 30, 30)
	near(t, "the batches", counts, 1, 2, 3, 1, 2, 3)
}

func TestEvaluateTakesAllOfALoaderThatFitHasLeftMidway(t *testing.T) {
	s, loader := newSlope(0), loaderOf(1, 1, 2, 6)
	_, err := s.fit(t, loader, 1, s.step, AfterStep(func(context.Context, Progress) error { return ErrStop }))
	expect.OK(t, err)
	results, err := Evaluate(t.Context(), testdev.Shared(t), loader, s.step)
	expect.OK(t, err)
	h, err := s.fit(t, loader, 1, s.step)
	expect.OK(t, err)
	near(t, "all, and the rest", []float64{results.Value("loss"), h.Last("train_loss")}, 3, 4)
}

func TestAMisspeltColumnDoesNotCostTheEpoch(t *testing.T) {
	s, opts := newSlope(1), []Option{WithCheckpoints(t.TempDir()), WithResume()}
	if _, err := s.fit(t, loaderOf(1, 1), 2, s.step, append(opts, WithBest("train_los"))...); !errors.Is(err, tensor.ErrInvalid) {
		t.Fatal(err)
	}
	s = newSlope(0)
	_, err := s.fit(t, loaderOf(1, 1), 1, s.step, opts...)
	expect.OK(t, err)
	near(t, "the weight", s.weight(), -1)
}

func TestAccumulationKeepsTheLoneLastBatch(t *testing.T) {
	x := []float64{1, 3, 10, 30, 100}
	stream := func(context.Context, int) iter.Seq2[data.Sample, error] {
		return func(yield func(data.Sample, error) bool) {
			for _, v := range x {
				if !yield(data.Sample{tensor.Scalar(v)}, nil) {
					return
				}
			}
		}
	}
	for _, loader := range []*data.Loader{loaderOf(1, x...), data.NewStreamLoader(stream, 1)} {
		s := newSlope(1)
		_, err := s.fit(t, loader, 2, s.step, WithAccumulation(2))
		expect.OK(t, err)
		if near(t, "the weight", s.weight(), -2*(2+20+100)); s.opt.Steps() != 6 {
			t.Errorf("%d updates, want 6", s.opt.Steps())
		}
	}
}

func TestWeighAndClip(t *testing.T) {
	// One token with the gradient 4, and then three with 0.
	set := data.Tensors{X: tensor.FromSlice([]float64{4, 0}), Y: tensor.FromSlice([]int64{1, 3})}
	for limit, want := range map[float64]float64{100: -1, 0.5: -0.5 / (1 + 1e-6)} {
		s := newSlope(1)
		_, err := s.fit(t, data.NewLoader(set, 1), 1, func(tp *autograd.Tape, b *Batch) error {
			b.Weigh(tp.Sum(b.Y))
			return s.step(tp, b)
		}, WithAccumulation(2), WithClipNorm(limit))
		expect.OK(t, err)
		near(t, "the weight", s.weight(), want)
	}
}

// tagger trains two layers, each with an optimizer, on sequences that have class weights
// and unequal padding. It returns the weights and the history.
func tagger(t *testing.T, batch int, opts ...Option) (values []float64) {
	x, y := make([]float64, 11*3*4), make([]int64, 11*4)
	for i := range x {
		x[i] = math.Sin(float64(i * i))
	}
	for i := range y {
		if y[i] = int64(i % 3); i%4 >= i/4%5 {
			y[i] = -100
		}
	}
	set := data.Tensors{X: tensor.FromSlice(x, 11, 3, 4), Y: tensor.FromSlice(y, 11, 4)}
	model := []nn.Module{nn.NewConv1d(3, 3, 1), nn.NewConv1d(3, 3, 1)}
	nn.Init(model, 1)
	expect.OK(t, nn.Cast(model, tensor.Float64))
	first, second := optim.NewSGD(nn.Params(model[0]), 0.5), optim.NewSGD(nn.Params(model[1]), 0.5)
	weights := autograd.WithClassWeights(tensor.FromSlice([]float64{1, 2, 5}))
	h, err := Fit(t.Context(), testdev.Shared(t), model, data.NewLoader(set, batch, data.WithLoneSample()), 2, func(tp *autograd.Tape, b *Batch) error {
		scores := model[0].Forward(tp, b.X)
		b.Measure(scores, b.Y, metrics.F1(), metrics.Confusion())
		return errors.Join(b.Minimize(first, tp.CrossEntropy(scores, b.Y, weights)),
			b.Minimize(second, tp.NLL(tp.LogSoftmax(model[1].Forward(tp, b.X), 1), b.Y)))
	}, append(opts, WithLog(nil), WithState("first", first), WithState("second", second), WithValidation("val", data.NewLoader(set, batch)))...)
	expect.OK(t, err)
	if want := []string{"train_first_loss", "train_second_loss", "train_f1", "val_first_loss", "val_second_loss", "val_f1"}; !slices.Equal(h.Names(), want) {
		t.Errorf("the columns are %q", h.Names())
	}
	for _, p := range nn.Params(model) {
		values = append(values, tensor.ToSlice[float64](p.Value())...)
	}
	return append(values, slices.Concat(h.columns...)...)
}

func TestTheResultDoesNotDependOnHowBatchesAreCut(t *testing.T) {
	near(t, "accumulated", tagger(t, 2, WithAccumulation(3)), tagger(t, 6)...)
}

func TestProcessesMatchOne(t *testing.T) {
	path := os.Getenv("SPOOL_TEST_FILE")
	if mpitest.InJob() {
		g, err := dist.Join(t.Context(), testdev.Shared(t))
		expect.OK(t, err)
		file, err := checkpoint.Read(path)
		expect.OK(t, err)
		want := tensor.ToSlice[float64](file.Tensors["want"])
		near(t, "shared", tagger(t, 6, WithGroup(g), WithCheckpoints(filepath.Dir(path)), WithSaveEvery(1), WithBest("val_f1")), want...)
		near(t, "shared and accumulated", tagger(t, 2, WithGroup(g), WithAccumulation(3), WithBest("val_f1")), want...)
		expect.OK(t, g.Close())
		return
	}
	path = filepath.Join(t.TempDir(), "want.safetensors")
	expect.OK(t, checkpoint.Write(path, &checkpoint.File{Tensors: state{"want": tensor.FromSlice(tagger(t, 6, WithBest("val_f1")))}}))
	if output, err := mpitest.Launch(t, 3, "SPOOL_TEST_FILE="+path); err != nil || strings.Count(output, "--- PASS") != 3 {
		t.Errorf("%v\n%s", err, output)
	}
}

// scripted trains a weight that is −n after epoch n, whose validation loss is the script's.
func scripted(t *testing.T, script []float64, opts ...Option) (weight float64, h *History) {
	s := newSlope(1)
	h, err := s.fit(t, loaderOf(1, 1), len(script), func(tp *autograd.Tape, b *Batch) error {
		if !tp.Training() {
			return b.Minimize(s.opt, tp.Full(tensor.Float64, script[s.opt.Steps()-1]))
		}
		return s.step(tp, b)
	}, append(opts, WithValidation("val", loaderOf(1, 1)))...)
	expect.OK(t, err)
	return s.weight()[0], h
}

func TestEarlyStoppingSurvivesResuming(t *testing.T) {
	opts := []Option{WithEarlyStopping(2), WithCheckpoints(t.TempDir()), WithResume()}
	for _, c := range []struct{ epochs, done int }{{2, 2}, {5, 3}, {5, 3}} {
		if weight, h := scripted(t, []float64{1, 2, 3, 0, 0}[:c.epochs], opts...); weight != -1 || h.Len() != c.done {
			t.Errorf("%+v: the weight is %v after %d epochs", c, weight, h.Len())
		}
	}
}

func TestTheBestWeightsComeBackWithNoEarlyStop(t *testing.T) {
	dir := t.TempDir()
	if weight, _ := scripted(t, []float64{math.NaN(), 2, 1, 1, 3}, WithEarlyStopping(5), WithCheckpoints(dir)); weight != -3 {
		t.Errorf("the weight is %v, want the third epoch's", weight)
	}
	for name, want := range map[string]float64{BestName: -3, CheckpointName: -5} {
		s := newSlope(0)
		expect.OK(t, checkpoint.Load(filepath.Join(dir, name), s))
		near(t, name, s.weight(), want)
	}
}

func TestAResumedRunIgnoresAnotherRunsBestWeights(t *testing.T) {
	dir := WithCheckpoints(t.TempDir())
	scripted(t, []float64{1}, dir, WithBest(""))
	scripted(t, []float64{2, 4}, dir)
	if weight, _ := scripted(t, []float64{2, 4, 3}, dir, WithBest(""), WithResume()); weight != -3 {
		t.Errorf("the weight is %v, want that of the one epoch that this run could keep", weight)
	}
}

func TestCheckpointsNeedAllThatIsTrainedInTheModel(t *testing.T) {
	s, other := newSlope(1), newSlope(1)
	_, err := s.fit(t, loaderOf(1, 1), 1, s.step, WithState("other", other.opt), WithCheckpoints(t.TempDir()))
	expect.Error(t, err, "not in the model")
}

func TestAFailedStepIsNotSkippedOnResuming(t *testing.T) {
	x, dir, broken := []float64{1, 10, 100, 1000}, t.TempDir(), errors.New("broken")
	s := newSlope(1)
	_, err := s.fit(t, loaderOf(1, x...), 1, func(tp *autograd.Tape, b *Batch) error {
		if s.opt.Steps() == 3 {
			return broken
		}
		return s.step(tp, b)
	}, WithCheckpoints(dir), WithSaveEvery(2), WithTape(autograd.WithoutReplay()))
	if !errors.Is(err, broken) {
		t.Fatal(err)
	}
	stopped := AfterStep(func(context.Context, Progress) error { return ErrStop })
	for _, opt := range []Option{stopped, WithResume()} {
		s = newSlope(0)
		h, err := s.fit(t, loaderOf(1, x...), 1, s.step, WithCheckpoints(dir), WithResume(), opt)
		if expect.OK(t, err); h.Len() == 0 {
			near(t, "stopped", s.weight(), -111)
		}
	}
	near(t, "the weight", s.weight(), -1111)
}

func TestCtrlCSaves(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot interrupt itself")
	}
	s, dir := newSlope(0), t.TempDir()
	self, err := os.FindProcess(os.Getpid())
	expect.OK(t, err)
	_, err = s.fit(t, loaderOf(1, make([]float64, 5000)...), 1, s.step, WithCheckpoints(dir), AfterStep(func(_ context.Context, p Progress) error {
		if time.Sleep(time.Millisecond); p.Batch == 1 {
			return self.Signal(os.Interrupt)
		}
		return nil
	}))
	if _, missing := os.Stat(filepath.Join(dir, CheckpointName)); !errors.Is(err, context.Canceled) || missing != nil {
		t.Errorf("got %v, and %v", err, missing)
	}
}

func TestBadBatchesAreReportedAndDivergenceStops(t *testing.T) {
	var log strings.Builder
	s, nan := newSlope(0), math.NaN()
	h, err := s.fit(t, loaderOf(1, 1, nan, 3, math.Inf(1)), 1, s.step, WithLog(&log))
	if expect.OK(t, err); h.Last("train_loss") != 2 || !strings.Contains(log.String(), "not finite: 2\n") {
		t.Errorf("the loss is %v, after:\n%s", h.Last("train_loss"), &log)
	}
	s = newSlope(0)
	if _, err = s.fit(t, loaderOf(1, slices.Repeat([]float64{nan}, 1000)...), 1, s.step); !errors.Is(err, ErrDiverged) || s.opt.Steps() != checkEvery {
		t.Errorf("got %v after %d steps", err, s.opt.Steps())
	}
}

func TestABadBatchIsReportedBesideALossScaler(t *testing.T) {
	var log strings.Builder
	s := newSlope(0)
	_, err := s.fit(t, loaderOf(1, 1, math.NaN(), 3, 4), 1, s.step, WithLog(&log), WithPrecision(tensor.Float16))
	if expect.OK(t, err); !strings.Contains(log.String(), "not finite: 1\n") {
		t.Errorf("it printed:\n%s", &log)
	}
}

func TestResumingBeforeABadLastBatch(t *testing.T) {
	opts := []Option{WithCheckpoints(t.TempDir()), WithResume(), AfterStep(func(_ context.Context, p Progress) error {
		if p.Batch == 3 {
			return ErrStop
		}
		return nil
	})}
	for epochs := range 2 {
		s := newSlope(1)
		if h, err := s.fit(t, loaderOf(1, 1, 2, 3, math.NaN()), 1, s.step, opts...); err != nil || h.Len() != epochs {
			t.Fatalf("got %v after %d epochs", err, h.Len())
		}
	}
}

// Float16 rounds small gradients by their scale, which so must not depend on a run's first batch.
func TestResumingBeforeAShortBatchInFloat16(t *testing.T) {
	x := make([]float32, 34*4)
	for i := range x {
		x[i] = float32(math.Sin(float64(i * i)))
	}
	weights := func(dir string, stopAt int) []float64 {
		model := nn.NewLinear(4, 1)
		nn.Init(model, 1)
		opt := optim.NewAdam(nn.Params(model), 0.1, optim.WithEps(1e-20))
		_, err := Fit(t.Context(), testdev.Shared(t), model, data.NewLoader(data.Tensors{X: tensor.FromSlice(x, 34, 4)}, 16), 2, func(tp *autograd.Tape, b *Batch) error {
			return b.Minimize(opt, tp.Scale(tp.Sum(tp.Square(model.Forward(tp, b.X))), 1e-10))
		}, WithLog(nil), WithState("optimizer", opt), WithPrecision(tensor.Float16), WithAccumulation(2), WithCheckpoints(dir), WithResume(),
			AfterStep(func(_ context.Context, p Progress) error {
				if p.Batch == stopAt {
					return ErrStop
				}
				return nil
			}))
		expect.OK(t, err)
		return tensor.ToSlice[float64](model.Weight.Value())
	}
	dir := t.TempDir()
	weights(dir, 2)
	if got, want := weights(dir, 0), weights(t.TempDir(), 0); !slices.Equal(got, want) {
		t.Errorf("the resumed run has %v, and the unbroken one %v", got, want)
	}
}

func TestProgressWithNoTerminal(t *testing.T) {
	defer func(was time.Duration) { lineInterval = was }(lineInterval)
	lineInterval = 0
	var log strings.Builder
	s := newSlope(0)
	_, err := s.fit(t, loaderOf(1, 1, 2), 1, s.step, WithLog(&log), WithValidation("val", loaderOf(1, 7)))
	if want := "left\nepoch 1/1: step 2 of 2, 0s left\nepoch 1/1: loss 1.5000; val loss 7.0000; "; err != nil || !strings.Contains(log.String(), want) {
		t.Errorf("%v:\n%s", err, &log)
	}
}

func TestMisuseIsNamed(t *testing.T) {
	s := newSlope(0)
	for want, c := range map[string]struct {
		step StepFunc
		opt  Option
	}{
		"need WithCheckpoints":                    {s.step, WithResume()},
		`named "loader" already`:                  {s.step, WithState("loader", s.opt)},
		"accumulate, 0, is not":                   {s.step, WithAccumulation(0)},
		`no column "f1" to pick`:                  {s.step, WithBest("f1")},
		`cannot be named ""`:                      {s.step, WithValidation("", loaderOf(1, 1))},
		`cannot be named "a/b"`:                   {s.step, WithState("a/b", s.opt)},
		"validation loader: the dataset is empty": {s.step, WithValidation("val", loaderOf(1))},
		"the state is nil":                        {s.step, WithState("other", (*optim.Optimizer)(nil))},
		`"loss" names both a logged value and the loss`: {func(tp *autograd.Tape, b *Batch) error {
			b.Log("loss", b.X)
			return s.step(tp, b)
		}, WithLog(nil)},
		"option 3 is nil":           {s.step, nil},
		"the step is nil":           {nil, WithLog(nil)},
		"optimizer is unknown":      {(&slope{s.W, newSlope(0).opt}).step, WithLog(nil)},
		"neither Minimize nor Grad": {func(*autograd.Tape, *Batch) error { return nil }, WithClipNorm(1)},
	} {
		if _, err := s.fit(t, loaderOf(1, 1), 1, c.step, c.opt); !errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMemoryStaysFlat(t *testing.T) {
	steps := 20000
	if testing.Short() {
		steps = 2000
	}
	var heap, live []int64
	s := newSlope(0)
	_, err := s.fit(t, loaderOf(1, make([]float64, steps/10)...), 10, s.step, AfterEpoch(func(context.Context, Progress) error {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		heap, live = append(heap, int64(stats.HeapAlloc)), append(live, testdev.Shared(t).Memory().Live)
		return nil
	}))
	if expect.OK(t, err); heap[9] > heap[1]+256<<10 || live[9] > live[1] {
		t.Errorf("Go's heap held %v, and the device %v", heap, live)
	}
}

func TestHistoryAsCSV(t *testing.T) {
	var h, restored History
	h.add(metrics.Results{{Metric: metrics.Mean("=a,b"), Sums: []float64{1, 3}}})
	h.add(metrics.Results{{Metric: metrics.Mean("late"), Sums: []float64{-1, 1}}})
	saved, err := h.State()
	var text strings.Builder
	expect.OK(t, errors.Join(err, restored.Restore(saved), restored.WriteCSV(&text)))
	if want := "epoch,\"'=a,b\",late\n1,0.333333,NaN\n2,NaN,-1\n"; text.String() != want {
		t.Errorf("got\n%s", &text)
	}
}

func TestTensorBoardReadsTheLastRun(t *testing.T) {
	testpy.Need(t)
	dir := t.TempDir()
	scripted(t, []float64{9, 9, 9, 9}, WithTensorBoard(dir))
	opts := []Option{WithTensorBoard(dir), WithCheckpoints(dir), WithResume()}
	scripted(t, []float64{0.5}, opts...)
	scripted(t, []float64{0.5, 2, 0.25}, opts...)
	testpy.Run(t, "testdata/events.py", dir)
}
