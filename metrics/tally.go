// Package metrics measures predictions on the device that made them.
//
// Each metric is a function of sums over samples. So no step waits for it, it goes
// on counting in a compiled step, it adds up across processes, and it does not
// depend on how the data is cut into batches. The values are scikit-learn's.
//
//	var tally metrics.Tally
//	tally.Add(t, scores, labels, metrics.Accuracy(), metrics.F1()) // in each step
//	results, err := tally.Read()
//	fmt.Println(results.Value("f1"))
package metrics

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A Metric says what to add up for each batch, and what the totals mean.
type Metric struct {
	Name string
	// HigherIsBetter is true of a score such as accuracy, and false of an error or a loss.
	HigherIsBetter bool
	// Sum returns a batch's sums: a tensor of any type, with as many elements for
	// every batch, an empty one included. The tape records nothing meanwhile.
	Sum func(t *autograd.Tape, prediction, target *tensor.Tensor) *tensor.Tensor
	// Value returns the metric from the totals. It is nil if they are the result
	// themselves, as a confusion matrix is.
	Value func(sums []float64) float64

	ofNumbers bool // so its target holds no labels
}

// Named returns m under another name, so that a Tally can hold it twice.
func (m Metric) Named(name string) Metric {
	m.Name = name
	return m
}

// A Tally keeps the totals of some metrics, by name. The zero value is empty. It is
// for one goroutine at a time.
type Tally struct {
	metrics []Metric                  // in the order of their first Add
	sums    map[string]*tensor.Tensor // float64 vectors
}

// Add counts a batch towards each of the metrics. It does not wait for the device.
func (y *Tally) Add(t *autograd.Tape, prediction, target *tensor.Tensor, metrics ...Metric) {
	c := t.Ops()
	for i, m := range metrics {
		exec.Require("a metric's Sum", m.Sum != nil)
		if m.Name == "" {
			kernel.Failf("a metric has no name")
		}
		if slices.ContainsFunc(metrics[:i], func(other Metric) bool { return other.Name == m.Name }) {
			kernel.Failf("two metrics share the name %q, so their sums would mix: give one another with Named", m.Name)
		}
		exec.Require("the prediction", prediction != nil)
		t.Layer("metric "+m.Name, func() *tensor.Tensor {
			return t.NoGrad(func() *tensor.Tensor {
				target := target
				if target != nil {
					target = c.Input(target)
				}
				batch := ops.Reshape(c, m.Sum(t, c.Input(prediction), target), -1)
				total := y.totals(c, m, batch.Len())
				ops.Copy(c, total, ops.Add(c, total, batch))
				return nil
			})
		})
	}
}

// totals returns m's, on c's device.
func (y *Tally) totals(c *ops.Context, m Metric, n int) *tensor.Tensor {
	if !slices.ContainsFunc(y.metrics, func(known Metric) bool { return known.Name == m.Name }) {
		y.metrics = append(y.metrics, m)
	}
	if y.sums == nil {
		y.sums = map[string]*tensor.Tensor{}
	}
	sums := y.sums[m.Name]
	if sums == nil {
		sums = tensor.Zeros(tensor.Float64, n)
	}
	if sums.Len() != n {
		kernel.Failf("this batch has %d sums, and earlier ones had %d: has the number of classes changed, or do two metrics share the name?", n, sums.Len())
	}
	sums = (*exec.Context)(c).Move(sums)
	y.sums[m.Name] = sums
	return sums
}

// Read returns the totals so far. It waits for the device.
func (y *Tally) Read() (results Results, err error) {
	defer kernel.Catch(&err)
	for _, m := range y.metrics {
		if sums := y.sums[m.Name]; sums != nil {
			results = append(results, Result{m, tensor.ToSlice[float64](sums)})
		}
	}
	return results, nil
}

// Reset sets the totals to 0, as for a new epoch. A compiled step keeps its graphs.
func (y *Tally) Reset() error {
	for _, sums := range y.sums {
		if err := ops.Run(context.Background(), sums.Device(), func(c *ops.Context) error {
			ops.Copy(c, sums, ops.Full(c, tensor.Float64, 0))
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// Release frees the totals, and leaves y empty.
func (y *Tally) Release() {
	for _, sums := range y.sums {
		sums.Release()
	}
	*y = Tally{}
}

// State returns a copy of the totals by name, for a checkpoint. It waits for the device.
func (y *Tally) State() (map[string]*tensor.Tensor, error) { return copies(y.sums) }

// Restore returns to what State gave. A state holds sums and no formulas, so Read has
// a metric only once Add has been given it. On an error nothing changes.
func (y *Tally) Restore(state map[string]*tensor.Tensor) error {
	sums, err := copies(state)
	if err != nil {
		return err
	}
	known := slices.DeleteFunc(y.metrics, func(m Metric) bool {
		// Its Value could not take sums of another length.
		return sums[m.Name] == nil || y.sums[m.Name] == nil || sums[m.Name].Len() != y.sums[m.Name].Len()
	})
	y.Release()
	y.metrics, y.sums = known, sums
	return nil
}

func copies(all map[string]*tensor.Tensor) (_ map[string]*tensor.Tensor, err error) {
	defer kernel.Catch(&err)
	all = maps.Clone(all)
	for name, sums := range all {
		all[name] = tensor.FromSlice(tensor.ToSlice[float64](sums))
	}
	return all, nil
}

// A Result is a metric with its totals.
type Result struct {
	Metric
	Sums []float64
}

// Results are what a Tally holds.
type Results []Result

func (r Results) find(name string) Result {
	if i := slices.IndexFunc(r, func(r Result) bool { return r.Name == name }); i >= 0 {
		return r[i]
	}
	return Result{}
}

// Value returns the metric of that name. It is NaN if there is none, or if the
// samples do not define it.
func (r Results) Value(name string) float64 {
	if found := r.find(name); found.Value != nil {
		return found.Value(found.Sums)
	}
	return math.NaN()
}

// Matrix returns the counts of the [Confusion] of that name, or nil if there is
// none. Element [i][j] counts the samples of class i that were taken for class j.
func (r Results) Matrix(name string) (matrix [][]int) {
	found := r.find(name)
	classes := int(math.Sqrt(float64(len(found.Sums))))
	if found.Value != nil || classes == 0 || classes*classes != len(found.Sums) {
		return nil
	}
	for row := range slices.Chunk(found.Sums, classes) {
		counts := make([]int, len(row))
		for i, count := range row {
			counts[i] = int(count)
		}
		matrix = append(matrix, counts)
	}
	return matrix
}

// A Group is the processes of a job, as a *dist.Group is.
type Group interface {
	Total(ctx context.Context, values ...*float64) error
}

// Total makes r the totals of all processes, which have added the same metrics in
// the same order, and all call it.
func (r Results) Total(ctx context.Context, g Group) error {
	var all []*float64
	for _, result := range r {
		for i := range result.Sums {
			all = append(all, &result.Sums[i])
		}
	}
	return g.Total(ctx, all...)
}
