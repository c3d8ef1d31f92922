package metrics_test

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/tensor"
)

var ofClasses = []metrics.Metric{
	metrics.Accuracy(), metrics.TopK(2), metrics.Precision(), metrics.Recall(), metrics.F1(), metrics.IoU(),
	metrics.Perplexity(), metrics.AUC(), metrics.Confusion(),
}

// measure adds batches of a size in a compiled step, with an empty one and a
// checkpoint on the way.
func measure(t *testing.T, prediction, target *tensor.Tensor, size int, all ...metrics.Metric) metrics.Results {
	t.Helper()
	var tally metrics.Tally
	defer tally.Release()
	step := autograd.Compile(testdev.Shared(t), func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		tally.Add(tp, in[0], in[1], all...)
		return nil, nil
	}, autograd.WithReplay())
	defer step.Release()
	add := func(from, to int) {
		_, err := step.Run(t.Context(), prediction.Slice(0, from, to, 1), target.Slice(0, from, to, 1))
		expect.OK(t, err)
	}
	add(0, size)
	expect.OK(t, tally.Reset())
	add(0, 0)
	for at := 0; at < target.Dim(0); at += size {
		if add(at, at+size); at == 4*size {
			state, err := tally.State()
			expect.OK(t, errors.Join(err, tally.Restore(state)))
		}
	}
	results, err := tally.Read()
	expect.OK(t, err)
	return results
}

func TestAgreeWithScikitLearnHoweverTheDataIsCut(t *testing.T) {
	var cases []struct {
		Width              int
		Prediction, Target []float64
		Want               map[string]float64
		Confusion          [][]int
	}
	text, err := os.ReadFile("testdata/sklearn.json")
	expect.OK(t, errors.Join(err, json.Unmarshal(text, &cases)))
	for i, c := range cases {
		prediction, target, all := tensor.FromSlice(c.Prediction, -1, c.Width), tensor.FromSlice(c.Target), ofClasses
		if c.Confusion == nil {
			all = []metrics.Metric{metrics.MAE(), metrics.RMSE()}
		} else if c.Width > 1 {
			target = tensor.FromSlice(tensor.ToSlice[int64](target))
		}
		for _, size := range []int{13, 1000} {
			results := measure(t, prediction, target, size, all...)
			for name, want := range c.Want {
				tolerance := 1e-12
				if name == "auc" { // one pair of 150 samples in one bin makes 1e-4
					tolerance = 2e-4
				}
				if got := results.Value(name); !(math.Abs(got-want) <= tolerance) {
					t.Errorf("case %d in batches of %d: %s is %v, want %v", i, size, name, got, want)
				}
			}
			if got := results.Matrix("confusion"); !reflect.DeepEqual(got, c.Confusion) {
				t.Errorf("case %d in batches of %d: the confusion is %v, want %v", i, size, got, c.Confusion)
			}
		}
	}
}

func TestAUCRanksScoresOfAnyScale(t *testing.T) {
	labels := tensor.FromSlice([]int64{0, 1, 0, 1})
	for _, unit := range []float64{1e-6, 1, 1e4} {
		scores := tensor.FromSlice([]float64{unit, 2 * unit, 3 * unit, 4 * unit})
		if got := measure(t, scores, labels, 3, metrics.AUC()).Value("auc"); got != 0.75 {
			t.Errorf("in units of %g the AUC is %v, want 0.75", unit, got)
		}
	}
	// A model that has hardly learnt gives the right one of 100 classes a little more.
	scores, classes := make([]float64, 100*100), make([]int64, 100)
	for i := range classes {
		scores[101*i], classes[i] = 0.01, int64(i)
	}
	if got := measure(t, tensor.FromSlice(scores, 100, 100), tensor.FromSlice(classes), 60, metrics.AUC()).Value("auc"); got != 1 {
		t.Errorf("with 100 classes the AUC is %v, want 1", got)
	}
}

func TestOtherFormsOfTheSameBatch(t *testing.T) {
	want := measure(t, tensor.FromSlice([]float32{0, 2, 0, -1, 0, 3}, 3, 2), tensor.FromSlice([]int64{1, 1, 0}), 3, ofClasses...)
	var ignoring []metrics.Metric
	for _, m := range ofClasses {
		ignoring = append(ignoring, m.Ignoring(255))
	}
	nan := float32(math.NaN())
	pixels := tensor.FromSlice([]float32{0, 0, nan, 0, 2, -1, nan, 3}, 1, 2, 2, 2)
	for name, got := range map[string]metrics.Results{
		"a mask":        measure(t, pixels, tensor.FromSlice([]uint8{1, 1, 255, 0}, 1, 2, 2), 1, ignoring...),
		"padding":       measure(t, pixels, tensor.FromSlice([]int64{1, 1, -100, 0}, 1, 2, 2), 1, ofClasses...),
		"probabilities": measure(t, tensor.FromSlice([]float32{0, 2, 0, -1, 0, 3}, 3, 2), tensor.FromSlice([]float32{0.2, 0.8, 0, 1, 1, 0}, 3, 2), 3, ofClasses...),
	} {
		for _, r := range want {
			if a, b := got.Value(r.Name), want.Value(r.Name); r.Value != nil && !(math.Abs(a-b) < 1e-6) {
				t.Errorf("%s: %s is %v, want %v", name, r.Name, a, b)
			}
		}
	}
}

func TestMeanCountsByWeight(t *testing.T) {
	results := measure(t, tensor.FromSlice([]float64{1, 6, math.NaN()}), tensor.FromSlice([]int64{4, 1, 0}), 1, metrics.Mean("loss"))
	if got := results.Value("loss"); got != 2 || !math.IsNaN(results.Value("other")) {
		t.Errorf("got %v, want 2", got)
	}
}

func TestANaNScoreIsNeverRight(t *testing.T) {
	results := measure(t, tensor.Full(tensor.Float32, math.NaN(), 2, 3), tensor.FromSlice([]int64{2, 1}), 2, metrics.TopK(2), metrics.AUC())
	if results.Value("top2") != 0 || !math.IsNaN(results.Value("auc")) {
		t.Errorf("got %v and %v", results.Value("top2"), results.Value("auc"))
	}
}

func TestMisuseIsNamed(t *testing.T) {
	scores := tensor.Zeros(tensor.Float32, 2, 3)
	for want, c := range map[string]struct {
		metric metrics.Metric
		target *tensor.Tensor
	}{
		"out of range":           {metrics.Accuracy(), tensor.FromSlice([]int64{0, 3})},
		"shape [3], want [2]":    {metrics.F1(), tensor.Zeros(tensor.Int64, 3)},
		"2 is out of range":      {metrics.F1(), tensor.FromSlice([]float32{0, 1, 0, 1, 0, 1}, 2, 3)},
		"want integer labels":    {metrics.AUC(), tensor.Zeros(tensor.Float32, 2)},
		"metric mae: the target": {metrics.MAE(), tensor.Zeros(tensor.Float32, 3, 2)},
		"for metrics of classes": {metrics.MAE().Ignoring(0), scores},
		"the target is nil":      {metrics.RMSE(), nil},
		"two metrics share":      {metrics.F1().Named("first"), tensor.Zeros(tensor.Int64, 2)},
		"k, 0, must be positive": {metrics.TopK(0), tensor.Zeros(tensor.Int64, 2)},
	} {
		var tally metrics.Tally
		dev := testdev.Shared(t)
		err := errors.Join(autograd.Infer(t.Context(), dev, func(tp *autograd.Tape) error {
			tally.Add(tp, scores, nil, metrics.Mean("first"))
			tally.Add(tp, scores, c.target, c.metric)
			return nil
		}), dev.Synchronize())
		if tally.Release(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSumsAreNeverTakenForAnotherMetrics(t *testing.T) {
	var tally metrics.Tally
	defer tally.Release()
	add := func(all ...metrics.Metric) error {
		return autograd.Infer(t.Context(), testdev.Shared(t), func(tp *autograd.Tape) error {
			tally.Add(tp, tensor.Zeros(tensor.Float32, 2, 3), tensor.Zeros(tensor.Int64, 2), all...)
			return nil
		})
	}
	expect.Error(t, add(metrics.Accuracy(), metrics.Accuracy().Ignoring(1)), `share the name "accuracy"`)
	expect.Error(t, add(metrics.Accuracy().Named("")), "no name")
	expect.OK(t, add(metrics.Accuracy(), metrics.F1()))
	if matrix := expect.Must(tally.Read()).Matrix("f1"); matrix != nil {
		t.Errorf("the sums of F1 passed for the matrix %v", matrix)
	}
	expect.OK(t, tally.Restore(map[string]*tensor.Tensor{"accuracy": tensor.Scalar(1.0)}))
	if got := expect.Must(tally.Read()).Value("accuracy"); !math.IsNaN(got) {
		t.Errorf("one sum gave an accuracy of %v", got)
	}
}
