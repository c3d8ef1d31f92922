package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func TestOperatorsThatAreOftenMisread(t *testing.T) {
	square, ramp := floats(1, 2, 3, 4).Reshape(2, 2), floats(0, 1, 2, 3)
	// With no weights both gates are ½, and the state goes from 0 to tanh(1 + 2·½)/2 or tanh(1 + 2)/2.
	gru := []ten{tensor.Zeros(tensor.Float32, 1, 1, 1), tensor.Zeros(tensor.Float32, 1, 3, 1), floats(0, 0, 1, 0, 0, 2).Reshape(1, 6)}
	state := func(sum float64) ten { return floats(float32(math.Tanh(sum)/2)).Reshape(1, 1, 1, 1) }
	for name, c := range map[string]struct {
		opset  int
		node   string
		attrs  attrs
		inputs []ten
		want   ten
	}{
		"old softmax":      {11, "Softmax a", nil, []ten{tensor.Zeros(tensor.Float32, 1, 2, 2)}, tensor.Full(tensor.Float32, 0.25, 1, 2, 2)},
		"new softmax":      {13, "Softmax a", nil, []ten{tensor.Zeros(tensor.Float32, 1, 2, 2)}, tensor.Full(tensor.Float32, 0.5, 1, 2, 2)},
		"axes attribute":   {17, "ReduceMean a", attrs{"axes": []int{1}}, []ten{square}, floats(1.5, 3.5).Reshape(2, 1)},
		"axes input":       {18, "ReduceMean a b", nil, []ten{square, longs(1)}, floats(1.5, 3.5).Reshape(2, 1)},
		"no axes":          {13, "ReduceSum a", nil, []ten{square}, floats(10).Reshape(1, 1)},
		"no reduction":     {13, "ReduceSum a", attrs{"noop_with_empty_axes": 1}, []ten{square}, square},
		"backwards to 0":   {13, "Slice a b c _ d", nil, []ten{ramp, longs(3), longs(0), longs(-1)}, floats(3, 2, 1)},
		"backwards to -∞":  {13, "Slice a b c _ d", nil, []ten{ramp, longs(-1), longs(math.MinInt), longs(-1)}, floats(3, 2, 1, 0)},
		"integer division": {13, "Div a b", nil, []ten{longs(-7), longs(2)}, longs(-3)},
		"integer power":    {13, "Pow a b", nil, []ten{longs(3, -5, 10), longs(5, 3, 15)}, longs(243, -125, 1e15)},
		"integer product":  {13, "ReduceProd a", nil, []ten{longs(3, -5, 7)}, longs(-105)},
		"least of none":    {13, "ReduceMin a", nil, []ten{longs()}, longs(math.MaxInt)},
		"mod":              {13, "Mod a b", nil, []ten{longs(-7), longs(2)}, longs(1)},
		"fmod":             {13, "Mod a b", attrs{"fmod": 1}, []ten{longs(-7), longs(2)}, longs(-1)},
		"cast to int8":     {13, "Cast a", attrs{"to": 3}, []ten{longs(200, -3)}, longs(-56, -3)},
		"nearest":          {13, "Resize a _ b", attrs{"nearest_mode": "floor"}, []ten{floats(1, 2, 3), floats(2)}, floats(1, 1, 1, 2, 2, 3)},
		"scale in float32": {13, "Resize a _ b", attrs{"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}, []ten{floats(0, 1, 2, 3, 4, 5, 6), floats(1.0 / 3)}, floats(0, 3)},
		"the same size":    {13, "Resize a _ b", attrs{"mode": "linear"}, []ten{ramp, floats(1.2)}, ramp},
		"bits in both":     {18, "BitwiseAnd a b", nil, []ten{longs(-3, -3, 1<<62+5), longs(-6, 7, math.MaxInt-1)}, longs(-3&-6, -3&7, 1<<62+4)},
		"bits in either":   {18, "BitwiseOr a b", nil, []ten{longs(-3, 9, math.MaxInt), longs(6)}, longs(-3|6, 15, math.MaxInt)},
		"bits in one":      {18, "BitwiseXor a b", nil, []ten{longs(-3, 3, math.MinInt), longs(-6)}, longs(-3^-6, 3^-6, math.MinInt^-6)},
		"a sure draw":      {18, "Multinomial a", attrs{"sample_size": 2}, []ten{floats(-99, 0, -99, 500, 0, 0).Reshape(2, 3)}, longs(1, 1, 0, 0).Reshape(2, 2)},
		"padded spectrum":  {17, "DFT a b", attrs{"onesided": 1}, []ten{floats(1, 2).Reshape(1, 2, 1), tensor.Scalar(4)}, floats(3, 0, 1, -2, -1, 0).Reshape(1, 3, 2)},
		"real signal":      {20, "DFT a", attrs{"onesided": 1, "inverse": 1}, []ten{floats(3, 0, 1, -2, -1, 0).Reshape(1, 3, 2)}, floats(1, 2, 0, 0).Reshape(1, 4, 1)},
		"order of pads":    {13, "Pad a b", nil, []ten{floats(7).Reshape(1, 1), longs(0, 1, 0, 2)}, floats(0, 7, 0, 0).Reshape(1, 4)},
		"reset first":      {14, "GRU a b b c", nil, gru, state(3)},
		"linear first":     {14, "GRU a b b c", attrs{"linear_before_reset": 1}, gru, state(2)},
	} {
		t.Run(name, func(t *testing.T) {
			names := []string{"a", "b", "c", "d"}[:len(c.inputs)]
			body := append(op("y = "+c.node, c.attrs), gives("y")...)
			got, err := evaluate(t, imported(t, modelOf(c.opset, body, takes(strings.Join(names, " ")))), c.inputs...)
			expect.OK(t, err)
			expect.OK(t, differ(got, []ten{c.want}, 1e-6, 0))
			for i, name := range names { // again as constants, which the host may work out
				body = append(body, given(name, c.inputs[i])...)
			}
			got, err = evaluate(t, imported(t, modelOf(c.opset, body)))
			expect.OK(t, err)
			expect.OK(t, differ(got, []ten{c.want}, 1e-6, 0))
		})
	}
}

func TestPyTorchAlignsTheCornersOfTheRoundedSize(t *testing.T) {
	for producer, want := range map[string]ten{"pytorch": floats(1, 4), "other": floats(1, 1+3/1.4)} {
		m := imported(t, modelOf(18, takes("x"), gives("y"), given("scale", floats(0.6)),
			op("y = Resize x _ scale", attrs{"mode": "linear", "coordinate_transformation_mode": "align_corners"})).strings(2, producer))
		got, err := evaluate(t, m, floats(1, 2, 3, 4))
		expect.OK(t, err)
		expect.OK(t, differ(got, []ten{want}, 1e-6, 0))
	}
}

// powers multiplies x by w so many times, or negates it once it has passed 10, and stacks the steps.
var powers = modelOf(18, takes("n x"), gives("y all"), given("w", floats(2)), given("ten", tensor.Scalar[float32](10)),
	op("y all = Loop n _ x", nil, subgraph("body", takes("i going v"), gives("going next next"),
		op("large = Greater v ten", nil),
		op("next = If large", nil,
			subgraph("then_branch", gives("r"), op("r = Neg v", nil)),
			subgraph("else_branch", gives("r"), op("r = Mul v w", nil))))))

func TestLoopAndIf(t *testing.T) {
	m := imported(t, powers)
	got, err := evaluate(t, m, tensor.Scalar(4), floats(3))
	expect.OK(t, err)
	expect.OK(t, differ(got, []ten{floats(-24), floats(6, 12, -12, -24).Reshape(4, 1)}, 0, 0))
	expect.OK(t, autograd.Train(t.Context(), testdev.Shared(t), func(tp tape) error {
		grads := tp.Backward(tp.Sum(m.Run(tp, []ten{tensor.Scalar(4), floats(3)})[0]))
		return differ([]ten{grads.Param(nn.Params(m)[0])}, []ten{floats(-36)}, 0, 0) // of −3w³
	}))
}

func TestSequences(t *testing.T) {
	m := imported(t, modelOf(18, takes("x"), gives("y last"), given("end", tensor.Scalar(-1)), given("front", tensor.Scalar(0)),
		op("parts = SplitToSequence x", attrs{"keepdims": 0}), op("most = SequenceErase parts", nil), op("n = SequenceLength most", nil),
		op("none = SequenceEmpty", nil), op("last = SequenceAt parts end", nil),
		op("all = Loop n _ none", nil, subgraph("body", takes("i c list"), gives("c longer"),
			op("part = SequenceAt parts i", nil), op("minus = Neg part", nil), op("longer = SequenceInsert list minus front", nil))),
		op("y = ConcatFromSequence all", attrs{"axis": 0, "new_axis": 1})))
	got, err := evaluate(t, m, floats(1, 2, 3, 4))
	expect.OK(t, err)
	expect.OK(t, differ(got, []ten{floats(-3, -2, -1), tensor.Scalar[float32](4)}, 0, 0))
}

func TestAnEndlessLoopCanBeCancelled(t *testing.T) {
	m := imported(t, modelOf(18, takes("x"), gives("y"), op("y = Loop _ _ x", nil, subgraph("body", takes("i c v"), gives("c v")))))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	err := autograd.Infer(ctx, testdev.Shared(t), func(t tape) error { m.Forward(t, floats(1)); return nil })
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestFunctionsAndUnsortedNodes(t *testing.T) {
	alpha := message{}.bytes(5, message{}.strings(1, "alpha").strings(21, "slope"))
	m := imported(t, append(modelOf(18, takes("x"), gives("z"), op("z = Leak y", attrs{"slope": 0.5}), op("y = Leak x", attrs{"slope": 0.25})),
		function("Leak", op("y = LeakyRelu x", nil, alpha))...))
	got, err := evaluate(t, m, floats(-8, 3))
	expect.OK(t, err)
	expect.OK(t, differ(got, []ten{floats(-1, 3)}, 0, 0))
}

// flattening doubles an image, and then flattens it by way of its shape.
var flattening = modelOf(18, takes("x"), gives("y"),
	given("first", longs(0)), given("rest", longs(-1)), given("ones", floats(1, 1)), given("twos", floats(2, 2)), given("gain", floats(3)),
	op("scales = Concat ones twos", attrs{"axis": 0}), op("large = Resize x _ scales", attrs{"mode": "cubic"}),
	op("shape = Shape large", nil), op("n = Gather shape first", nil), op("flat = Concat n rest", attrs{"axis": 0}),
	op("rows = Reshape large flat", nil), op("count = Cast n", attrs{"to": 1}), op("shares = Div rows count", nil), op("y = Mul shares gain", nil))

func TestShapesDoNotHinderReplay(t *testing.T) {
	m, dev := imported(t, flattening), testdev.Shared(t)
	if params := nn.Params(m); len(params) != 1 || params[0].Name() != "gain" {
		t.Errorf("there are %d parameters, want only the gain", len(params))
	}
	expect.OK(t, nn.To(m, dev))
	calls := 0
	compiled := autograd.CompileInfer(dev, func(t tape, in []ten) ([]ten, error) {
		calls++
		return m.Run(t, in), nil
	}, autograd.WithReplay())
	defer compiled.Release()
	for i := range 8 {
		n := 2 + i%2
		got, err := compiled.Run(t.Context(), tensor.Full(tensor.Float32, float64(i), n, 1, 2, 3))
		expect.OK(t, err)
		expect.OK(t, differ(got, []ten{tensor.Full(tensor.Float32, float64(3*i)/float64(n), n, 24)}, 1e-5, 0))
		got[0].Release()
	}
	if calls != 4 {
		t.Errorf("the function was called %d times, want twice for each shape", calls)
	}
}

func TestCallersWithDifferentShapesShareAModel(t *testing.T) {
	m, dev := imported(t, flattening), testdev.Shared(t)
	expect.OK(t, nn.To(m, dev))
	var callers sync.WaitGroup
	for n := 1; n <= 4; n++ {
		callers.Go(func() {
			for range 20 {
				if err := autograd.Infer(t.Context(), dev, func(t tape) error {
					y := m.Forward(t, tensor.Full(tensor.Float32, float64(n), n, 1, 2, 3))
					return differ([]ten{y}, []ten{tensor.Full(tensor.Float32, 3, n, 24)}, 1e-5, 0)
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
}

func TestValuesAreFreedAfterTheirLastUse(t *testing.T) {
	body, dev := slices.Concat(takes("x"), gives("x"+strings.Repeat("'", 40))), testdev.Open(t)
	for i := range 40 {
		body = append(body, op("x"+strings.Repeat("'", i+1)+" = Neg x"+strings.Repeat("'", i), nil)...)
	}
	m := imported(t, modelOf(18, body))
	expect.OK(t, autograd.Infer(t.Context(), dev, func(t tape) error { m.Forward(t, noise(1<<18)); return nil }))
	if peak := dev.Memory().Peak; peak > 4<<20 {
		t.Errorf("a chain of tensors of 1 MiB took %d bytes", peak)
	}
}

func TestFineTuningMatchesTheOriginal(t *testing.T) {
	dev, path := testdev.Shared(t), filepath.Join(t.TempDir(), "model.onnx")
	original := trained(nn.NewSequential(nn.NewConv2d(2, 4, 3), nn.NewBatchNorm(4), nn.Func((tape).Tanh), nn.NewConv2d(4, 3, 1)))
	x := noise(5, 2, 6, 6)
	expect.OK(t, Export(t.Context(), tensor.Host(), path, original, x))
	m, err := Import(path)
	expect.OK(t, err)
	for _, model := range []nn.Module{original, m} {
		expect.OK(t, nn.To(model, dev))
		opt := optim.NewSGD(nn.Params(model), 0.1)
		step := autograd.Compile(dev, func(t tape, in []ten) ([]ten, error) {
			return nil, opt.Step(t.Backward(t.Mean(t.Square(model.Forward(t, in[0])))))
		}, autograd.WithReplay())
		for range 4 {
			_, err := step.Run(t.Context(), x)
			expect.OK(t, err)
		}
		step.Release()
	}
	weights := filepath.Join(t.TempDir(), "tuned.safetensors")
	expect.OK(t, checkpoint.Save(weights, m))
	m, err = Import(path)
	expect.OK(t, err)
	expect.OK(t, checkpoint.Load(weights, m))
	got, want := maps.Collect(nn.StateDict(m)), maps.Collect(nn.StateDict(original))
	if names := slices.Sorted(maps.Keys(got)); !slices.Equal(names, slices.Sorted(maps.Keys(want))) {
		t.Fatalf("the state is named %q", names)
	}
	for name, p := range want {
		if err := differ([]ten{got[name].Value()}, []ten{p.Value()}, 1e-5, 0); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestExportsImportAgain(t *testing.T) {
	for name, f := range cases {
		t.Run(name, func(t *testing.T) {
			path, x := filepath.Join(t.TempDir(), "model.onnx"), noise(7, 4, 7, 6)
			expect.OK(t, ExportFunc(t.Context(), tensor.Host(), path, unary(f), []ten{noise(1, 4, 7, 6)}))
			roundTrip(t, path, unary(f), x)
		})
	}
}

func TestWhatComesOfShapesExportsForAnySize(t *testing.T) {
	m := imported(t, modelOf(18, takes("x"), gives("y shape"), given("zero", tensor.Scalar(0)), given("one", tensor.Scalar(1)), given("w", noise(50)),
		op("shape = Shape x", nil), op("ones = ConstantOfShape shape", nil), op("n = Gather shape one", nil), op("places = Range zero n one", nil),
		op("row = Gather w places", nil), op("count = Cast n", attrs{"to": 1}), op("y = Sum x ones row count", nil)))
	path := filepath.Join(t.TempDir(), "model.onnx")
	_, err := evaluate(t, m, noise(30, 16)) // which fills the memos; the traces lie on both sides of what the host computes
	expect.OK(t, err)
	expect.OK(t, ExportFunc(t.Context(), testdev.Shared(t), path, m.Run, []ten{noise(30, 16)}, WithDynamicAxis("length", 1)))
	expect.OK(t, nn.To(m, tensor.Host()))
	roundTrip(t, path, m.Run, noise(70, 37))
}

// roundTrip checks that the model at path gives f's values.
func roundTrip(t *testing.T, path string, f Func, x ten) {
	t.Helper()
	m, err := Import(path)
	expect.OK(t, err)
	got, err := evaluate(t, m, x)
	expect.OK(t, err)
	expect.OK(t, autograd.Infer(t.Context(), tensor.Host(), func(t tape) error { return differ(got, f(t, []ten{t.Input(x)}), 1e-5, 1e-4) }))
}

func TestWhatALoopCarriesOnlyForShapesIsNoParameter(t *testing.T) {
	m := imported(t, modelOf(18, takes("x"), gives("y"), given("n", tensor.Scalar(2)), given("size", floats(1)), given("w", floats(3)),
		op("y sizes = Loop n _ x size", nil, subgraph("body", takes("i c v s"), gives("c next s"),
			op("shape = Cast s", attrs{"to": 7}), op("flat = Reshape v shape", nil), op("next = Mul flat w", nil)))))
	if params := nn.Params(m); len(params) != 1 || params[0].Name() != "w" {
		t.Errorf("there are %d parameters, want only w", len(params))
	}
}

func TestScan(t *testing.T) {
	m := imported(t, modelOf(18, takes("x"), gives("all"), given("start", floats(1)),
		op("sum all = Scan start x", attrs{"num_scan_inputs": 1, "scan_input_axes": []int{1}, "scan_input_directions": []int{1}, "scan_output_directions": []int{1}},
			subgraph("body", takes("s v"), gives("next next"), op("next = Add s v", nil)))))
	got, err := evaluate(t, m, floats(1, 2, 3).Reshape(1, 3))
	expect.OK(t, err)
	expect.OK(t, differ(got, []ten{floats(7, 6, 4).Reshape(3, 1)}, 0, 0))
	if n := len(nn.Params(m)); n != 1 {
		t.Errorf("there are %d parameters, want the starting state", n)
	}
}

func TestStreamingMatchesAWholeSequence(t *testing.T) {
	m := imported(t, modelOf(18, takes("x h c"), gives("h2 c2"), given("w", noise(1, 12, 2)), given("r", noise(1, 12, 3)), given("b", noise(1, 24)),
		op("y h2 c2 = LSTM x w r b _ h c", nil)))
	x, state := noise(4, 1, 2), []ten{noise(1, 1, 3), noise(1, 1, 3)}
	want, err := evaluate(t, m, x, state[0], state[1])
	expect.OK(t, err)
	for step := range x.Dim(0) {
		state, err = evaluate(t, m, x.Slice(0, step, step+1, 1), state[0], state[1])
		expect.OK(t, err)
	}
	expect.OK(t, differ(state, want, 1e-6, 0))
}

// A compiled recurrence reads the file's weights where they lie, though its gates have another order.
func TestCompiledRecurrencesCopyNoWeights(t *testing.T) {
	if testdev.GPU() {
		t.Skip("it is about a CPU")
	}
	const hidden = 40
	for cell, gates := range map[string]int{"LSTM": 4, "GRU": 3} {
		settings := attrs{"direction": "bidirectional"}
		if cell == "GRU" {
			settings["linear_before_reset"] = 1
		}
		m := imported(t, modelOf(18, takes("x"), gives("y"), given("w", noise(2, gates*hidden, 2)), given("r", noise(2, gates*hidden, hidden)),
			given("b", noise(2, 2*gates*hidden)), op("y = "+cell+" x w r b", settings)))
		expect.OK(t, nn.To(m, testdev.Shared(t)))
		f := func(tp *autograd.Tape, in []ten) ([]ten, error) { return m.Run(tp, in), nil }
		for _, batch := range []int{1, 9} { // which reads them in place, and packs them
			var listing strings.Builder
			compiled := autograd.CompileInfer(testdev.Shared(t), f, autograd.WithListing(&listing))
			x := noise(5, batch, 2)
			for range 3 {
				expect.OK(t, differ(expect.Must(compiled.Run(t.Context(), x)), expect.Must(evaluate(t, m, x)), 0, 0))
			}
			compiled.Release()
			plan := listing.String()[strings.LastIndex(listing.String(), "=="):]
			if strings.Count(plan, "Recurrent(") != 2 || strings.Contains(plan, fmt.Sprint("[", hidden*hidden, "]")) {
				t.Errorf("the plan of a %s is:\n%s", cell, plan)
			}
		}
	}
}
