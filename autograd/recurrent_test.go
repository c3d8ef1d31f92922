package autograd_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

type recurrentCase struct {
	cell                              ops.Cell
	batch, length, directions, hidden int
	lengths                           []int
	uses                              string // which of the results y, h and c
}

func (c recurrentCase) build() (tapeFunc, []*tensor.Tensor) {
	rng, rows := rand.New(rand.NewPCG(5, 6)), kernel.Cell(c.cell).Gates()*c.hidden
	inputs := []*tensor.Tensor{
		normals(rng, c.batch, c.length, c.directions*rows), normals(rng, c.directions, rows, c.hidden),
		normals(rng, c.directions, rows), normals(rng, c.directions, c.batch, c.hidden),
	}
	if c.cell == ops.LSTMCell {
		inputs = append(inputs, normals(rng, c.directions, c.batch, c.hidden))
	}
	return func(tp *autograd.Tape, in []*tensor.Tensor) *tensor.Tensor {
		cfg := ops.RecurrentConfig{Cell: c.cell, Bias: in[2], H: in[3]}
		if c.cell == ops.LSTMCell {
			cfg.C = in[4]
		}
		if c.lengths != nil {
			cfg.Lengths = tensor.FromSlice(c.lengths)
		}
		y, h, cells := tp.Recurrent(in[0], tp.Scale(in[1], math.Exp2(-math.Ceil(math.Log2(float64(c.hidden))/2))), cfg)
		var used []*tensor.Tensor
		for _, name := range c.uses {
			used = append(used, tp.Flatten(map[rune]*tensor.Tensor{'y': y, 'h': h, 'c': cells}[name], 0))
		}
		return tp.Concat(0, used...)
	}, inputs
}

func TestRecurrentMatchesItsComposedForm(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4)) // so that the large cases are cut both ways
	for _, c := range []recurrentCase{
		{ops.LSTMCell, 3, 5, 2, 7, []int{5, 0, 2}, "yhc"},
		{ops.LSTMCell, 1, 1, 1, 1, nil, "c"},
		{ops.LSTMCell, 5, 4, 1, 200, nil, "y"},
		{ops.GRUCell, 9, 6, 2, 19, []int{1, 2, 3, 4, 5, 6, 6, 0, 3}, "yh"},
		{ops.GRUCell, 41, 9, 1, 40, nil, "h"},
		{ops.RNNCell, 2, 20, 2, 33, []int{11, 20}, "yh"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			f, inputs := c.build()
			matchesComposed(t, f, inputs, tensor.Float64, tensor.Float32, tensor.Float16)
			if c.hidden < 100 {
				if err := autograd.CheckGrad(t.Context(), testdev.Shared(t), f, inputs, autograd.WithSamples(6), autograd.WithOrder(2)); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

// Each pass must use the gradients of the final state that it was given, and no others.
func TestRecurrentThroughARetainedGraph(t *testing.T) {
	_, inputs := recurrentCase{cell: ops.LSTMCell, batch: 2, length: 3, directions: 1, hidden: 4}.build()
	err := onTape(t, func(tp *autograd.Tape) {
		x := tp.Watch(inputs[0])
		y, _, c := tp.Recurrent(x, tp.Input(inputs[1]), ops.RecurrentConfig{Cell: ops.LSTMCell})
		grad := func(of *tensor.Tensor) []float64 {
			return tensor.ToSlice[float64](tp.Backward(tp.Sum(of), autograd.WithRetainedGraph()).Input(x))
		}
		if first, other, again := grad(y), grad(c), grad(y); !slices.Equal(first, again) || slices.Equal(first, other) {
			t.Errorf("the gradients of y, c and y again are %v, %v and %v", first, other, again)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestRecurrentNamesItsMisuse(t *testing.T) {
	type cfg = ops.RecurrentConfig
	z := func(shape ...int) *tensor.Tensor { return tensor.Zeros(tensor.Float32, shape...) }
	for want, c := range map[string]struct {
		x, weight *tensor.Tensor
		cfg
	}{
		"length of 1 or more":       {z(2, 0, 3), z(1, 3, 3), cfg{}},
		"want [1 or 2, 3·hidden":    {z(2, 5, 3), z(1, 3, 3), cfg{Cell: ops.GRUCell}},
		"x has shape [2 5 3], want": {z(2, 5, 3), z(2, 3, 3), cfg{}},
		"no kind of cell":           {z(2, 5, 3), z(1, 3, 3), cfg{Cell: 9}},
		"only an LSTM":              {z(2, 5, 3), z(1, 3, 3), cfg{C: z(1, 2, 3)}},
		"the state has shape [2 3]": {z(2, 5, 3), z(1, 3, 3), cfg{H: z(2, 3)}},
		"length 6 is out of range":  {z(2, 5, 3), z(1, 3, 3), cfg{Lengths: tensor.FromSlice([]int{6, 1})}},
	} {
		err := onTape(t, func(tp *autograd.Tape) { tp.Recurrent(tp.Input(c.x), tp.Input(c.weight), c.cfg) })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}
