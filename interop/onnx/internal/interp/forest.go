package interp

import (
	"math"
	"slices"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/interop/onnx/internal/proto"
	"github.com/spoolml/spool/tensor"
)

// A forest is an ensemble of decision trees, which the host walks.
type forest struct {
	roots            []*fork
	size             int  // the number of forks and votes
	features, scores int  // for each sample
	signed           bool // a vote is negative
}

// A fork is a node of a tree.
type fork struct {
	test             func(x, threshold float64) bool // nil in a leaf
	feature          int
	threshold        float64
	yes, no, unknown *fork // the last is for NaN
	votes            []vote
}

type vote struct {
	score  int
	weight float64
}

var forkTests = map[string]func(x, threshold float64) bool{
	"BRANCH_LEQ": func(x, t float64) bool { return x <= t }, "BRANCH_LT": func(x, t float64) bool { return x < t },
	"BRANCH_GTE": func(x, t float64) bool { return x >= t }, "BRANCH_GT": func(x, t float64) bool { return x > t },
	"BRANCH_EQ": func(x, t float64) bool { return x == t }, "BRANCH_NEQ": func(x, t float64) bool { return x != t },
	"LEAF": nil,
}

// maxScores bounds a forest's scores for one sample.
const maxScores = 1 << 20

// newForest links the nodes that n's attributes list. The prefix starts the names of those with the votes.
func newForest(n *node, prefix string, scores int) *forest {
	modes, thresholds, weights := n.attrs["nodes_modes"].Strings, n.attrs["nodes_values"].Floats, n.attrs[prefix+"weights"].Floats
	if len(thresholds) != len(modes) || scores < 1 || scores > maxScores {
		kernel.Failf("node %s has %d thresholds for %d forks, and %d scores", n.label, len(thresholds), len(modes), scores)
	}
	column := func(name string) []int { return n.ints("nodes_"+name, len(modes), 0) }
	trees, ids, features := column("treeids"), column("nodeids"), column("featureids")
	yes, no, unknownIsYes := column("truenodeids"), column("falsenodeids"), column("missing_value_tracks_true")
	f, forks, byID := &forest{size: len(modes) + len(weights), scores: scores}, make([]fork, len(modes)), map[[2]int]*fork{}
	for i := range forks {
		if byID[[2]int{trees[i], ids[i]}] = &forks[i]; i == 0 || trees[i] != trees[i-1] {
			f.roots = append(f.roots, &forks[i])
		}
	}
	find := func(tree, id int) *fork {
		if byID[[2]int{tree, id}] == nil {
			kernel.Failf("tree %d of node %s has no fork %d", tree, n.label, id)
		}
		return byID[[2]int{tree, id}]
	}
	for i, mode := range modes {
		test, ok := forkTests[mode]
		if !ok {
			proto.Unsupported("the test %q in a tree", mode)
		}
		if test != nil {
			k := fork{test: test, feature: features[i], threshold: thresholds[i], yes: find(trees[i], yes[i]), no: find(trees[i], no[i])}
			k.unknown = either(unknownIsYes[i] != 0 || test(math.NaN(), 0), k.yes, k.no)
			forks[i], f.features = k, max(f.features, k.feature+1)
		}
	}
	column = func(name string) []int { return n.ints(prefix+name, len(weights), 0) }
	trees, ids, targets := column("treeids"), column("nodeids"), column("ids")
	if prefix == "class_" && scores == 2 && len(targets) > 0 && slices.Min(targets) == slices.Max(targets) {
		f.scores = 1 // that of the second class, whatever its number
		clear(targets)
	}
	for i, weight := range weights {
		leaf := find(trees[i], ids[i])
		leaf.votes, f.signed = append(leaf.votes, vote{targets[i], weight}), f.signed || weight < 0
	}
	return f
}

func (f *forest) leaf(k *fork, sample []float64) *fork {
	for range f.size {
		if k.test == nil {
			return k
		}
		x := sample[k.feature]
		k = either(math.IsNaN(x), k.unknown, either(k.test(x, k.threshold), k.yes, k.no))
	}
	kernel.Failf("a tree has a cycle")
	return nil
}

func (c *call) forestScores() *tensor.Tensor {
	f, x := c.forest, c.samples()
	if x.Rank() != 2 || x.Dim(1) < f.features {
		kernel.Failf("the trees take rows of %d features, not %v", f.features, x.Shape())
	}
	count := choice(c, "aggregate_function", "SUM", map[string]int{"SUM": 1, "AVERAGE": len(f.roots)})
	values, sums := tensor.ToSlice[float64](x), make([]float64, x.Dim(0)*f.scores)
	for row := range x.Dim(0) {
		kernel.Check(c.frame.exec.Context().Err())
		sample, scores := values[row*x.Dim(1):][:x.Dim(1)], sums[row*f.scores:][:f.scores]
		for _, root := range f.roots {
			for _, v := range f.leaf(root, sample).votes {
				scores[v.score] += v.weight / float64(count)
			}
		}
	}
	base := c.table("base_values", 0)
	y := c.Add(c.Input(tensor.FromSlice(sums, x.Dim(0), f.scores)), c.Slice(base, 0, -f.scores, base.Len(), 1))
	return c.Cast(y, tensor.Float32)
}
