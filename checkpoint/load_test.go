package checkpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

func small(seed uint64) *nn.Sequential {
	model := nn.NewSequential(nn.NewConv2d(2, 3, 2), nn.NewBatchNorm(3), nn.NewDropout(0.5))
	nn.Init(model, seed)
	return model
}

// snapshot returns the bytes of a checkpoint, which are equal for equal states.
func snapshot(model any, opts ...checkpoint.SaveOption) []byte {
	return encode(expect.Must(checkpoint.NewFile(model, opts...)))
}

func saved(model any, opts ...checkpoint.SaveOption) *checkpoint.File {
	return expect.Must(decode(snapshot(model, opts...)))
}

func TestLoadKeepsIdentityDeviceAndType(t *testing.T) {
	dev := testdev.Open(t)
	source, model := small(1), small(2)
	want := snapshot(source)
	expect.OK(t, nn.Cast(source, tensor.Float64))
	expect.OK(t, nn.To(model, dev))
	params, home, live := nn.Params(model), nn.Params(model)[0].Value().Device(), dev.Memory().Live
	expect.OK(t, saved(source).Load(model))
	if !bytes.Equal(snapshot(model), want) {
		t.Error("the values differ")
	}
	if !slices.Equal(params, nn.Params(model)) || params[0].Value().Device() != home || dev.Memory().Live != live {
		t.Errorf("the parameters were replaced, or memory went from %d to %d", live, dev.Memory().Live)
	}
}

func TestStrictLoadListsEverythingAndChangesNothing(t *testing.T) {
	f := saved(small(1))
	delete(f.Tensors, "0.bias")
	delete(f.Tensors, "1.bias")
	f.Tensors["extra"] = tensor.Scalar(1)
	f.Tensors["1.weight"] = tensor.Zeros(tensor.Float32, 4)
	f.Tensors["1.running_var"] = tensor.Zeros(tensor.Int64, 3)
	model := small(2)
	err := f.Load(model)
	expect.Error(t, err, `"0.bias"`, `"1.bias"`, `"extra"`, `"1.weight": float32 [4] in the file, float32 [3] in the model`, `"1.running_var": int64`)
	strict, _ := errors.AsType[*checkpoint.Mismatch](err)
	if !bytes.Equal(snapshot(model), snapshot(small(2))) {
		t.Error("a failed load changed the model")
	}

	var partial checkpoint.Mismatch
	expect.OK(t, f.Load(model, checkpoint.WithPartial(&partial)))
	for _, m := range []*checkpoint.Mismatch{strict, &partial} {
		if got := fmt.Sprint(m.Missing, m.Unexpected, m.Misshapen); got != "[0.bias 1.bias] [extra] [1.running_var 1.weight]" {
			t.Errorf("got %s", got)
		}
	}
	want := saved(small(2))
	want.Tensors["0.weight"] = f.Tensors["0.weight"]
	if !bytes.Equal(snapshot(model), encode(want)) {
		t.Error("the partial load did not take just what fits")
	}
	expect.Error(t, f.Load(nn.NewLinear(1, 1), checkpoint.WithPartial(nil)), "2 missing")
}

func TestPrefixes(t *testing.T) {
	type modules = map[string]any
	want := snapshot(small(1))
	for name, c := range map[string]struct {
		source any
		wrap   func(any) any
		opts   []checkpoint.LoadOption
	}{
		"wrappers": {source: modules{"module._orig_mod": small(1)}},
		"removed":  {source: modules{"body": small(1)}, opts: []checkpoint.LoadOption{checkpoint.WithRenamedPrefix("body.", "")}},
		"added": {modules{"module": small(1)}, func(m any) any { return modules{"body": m} },
			[]checkpoint.LoadOption{checkpoint.WithRenamedPrefix("", "body.")}},
		"the model's own": {source: modules{"module": small(1)}, wrap: func(m any) any { return modules{"module": m} }},
	} {
		model := small(2)
		var target any = model
		if c.wrap != nil {
			target = c.wrap(model)
		}
		if err := saved(c.source).Load(target, c.opts...); err != nil || !bytes.Equal(snapshot(model), want) {
			t.Errorf("%s: the values differ: %v", name, err)
		}
	}
	expect.Error(t, saved(small(1)).Load(small(2), checkpoint.WithRenamedPrefix("0.", "1.")), "two of the file's tensors")
}

func TestTiedWeights(t *testing.T) {
	tied := func() *nn.Sequential {
		a, b := nn.NewLinear(2, 2, nn.WithoutBias()), nn.NewLinear(2, 2, nn.WithoutBias())
		b.Weight = a.Weight
		return nn.NewSequential(a, b)
	}
	source, model := tied(), tied()
	f := saved(source)
	if len(f.Tensors) != 2 {
		t.Fatalf("got %d tensors, want one under each name", len(f.Tensors))
	}
	expect.OK(t, f.Load(tied()))
	f.Tensors["0.weight"] = tensor.Zeros(tensor.Float32, 2, 2)
	expect.Error(t, f.Load(model), `"0.weight" and "1.weight" are tied`)
	delete(f.Tensors, "0.weight")
	expect.OK(t, f.Load(model))
	if !bytes.Equal(snapshot(model), snapshot(source)) {
		t.Error("one name did not load the tied tensor")
	}
}

func TestBadArguments(t *testing.T) {
	clash := struct {
		A *autograd.Param `spool:"w"`
		B *autograd.Param `spool:"w"`
	}{autograd.NewParam(tensor.Scalar(1.0)), autograd.NewParam(tensor.Scalar(2.0))}
	g := checkpoint.WithState("g", ops.NewGenerator(1))
	for _, c := range []struct {
		model any
		opts  [2]checkpoint.Option
		want  string
	}{
		{&clash, [2]checkpoint.Option{g, g}, `two tensors named "w"`},
		{small(1), [2]checkpoint.Option{g, g}, `two states are named "g"`},
		{small(1), [2]checkpoint.Option{g, checkpoint.WithState("a/b", ops.NewGenerator(1))}, "slash"},
		{small(1), [2]checkpoint.Option{g, checkpoint.WithState("opt", (*optim.Optimizer)(nil))}, `"opt" is nil`},
	} {
		_, err := checkpoint.NewFile(c.model, c.opts[0], c.opts[1])
		expect.Error(t, err, c.want)
		expect.Error(t, saved(small(1)).Load(c.model, c.opts[0], c.opts[1]), c.want)
	}
	_, err := checkpoint.NewFile("model")
	expect.Error(t, err, "a string, has no parameters")
}

func TestFailedRestoreChangesNothing(t *testing.T) {
	f := saved(small(1), checkpoint.WithState("a", ops.NewGenerator(1)), checkpoint.WithState("b", ops.NewGenerator(2)))
	model := small(2)
	a, b := checkpoint.WithState("a", ops.NewGenerator(3)), checkpoint.WithState("b", optim.NewSGD(nn.Params(model), 1))
	before := snapshot(model, a, b)
	expect.Error(t, f.Load(model, a, b), `state "b"`)
	expect.Error(t, f.Load(model, a, checkpoint.WithState("c", ops.NewGenerator(0))), `no state named "c"`)
	if !bytes.Equal(snapshot(model, a, b), before) {
		t.Error("a failed load changed the run")
	}
	expect.OK(t, f.Load(model)) // state that is not asked for is no error
}

func TestVersions(t *testing.T) {
	f := saved(small(1))
	f.Metadata["spool.format_version"] = "2"
	expect.Error(t, f.Load(small(2)), "format version 2", "up to version 1")
	f.Metadata["spool.format_version"] = "one"
	expect.Error(t, f.Load(small(2)), `"one"`)
}
