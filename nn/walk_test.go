package nn_test

import (
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

type walkBase struct{ Scale *autograd.Param }

type walkModel struct {
	walkBase
	Layer1  []*nn.Sequential
	QKVProj *nn.Linear
	Heads   map[string]nn.Module
	Stages  map[int]*nn.Linear
	hidden  nn.Module
	Renamed *nn.Linear `spool:"fc"`
	Skipped *nn.Linear `spool:"-"`
	Tied    *nn.Linear
	Absent  *nn.Linear
	Parent  *walkModel
	Logger  *slog.Logger
}

func newWalkModel() *walkModel {
	linear := func() *nn.Linear { return nn.NewLinear(2, 2, nn.WithoutBias()) }
	m := &walkModel{
		walkBase: walkBase{autograd.NewParam(tensor.Scalar(float32(1)))},
		Layer1:   []*nn.Sequential{nn.NewSequential(nn.NewReLU(), nn.NewBatchNorm(2, nn.WithoutBias()))},
		QKVProj:  linear(), hidden: linear(), Renamed: linear(), Skipped: linear(), Tied: linear(),
		Heads: map[string]nn.Module{"b": linear(), "a": linear()}, Stages: map[int]*nn.Linear{10: linear(), 9: linear()},
		Logger: slog.Default(),
	}
	m.Tied.Weight, m.Parent = m.QKVProj.Weight, m
	return m
}

func TestNamesArePyTorchs(t *testing.T) {
	m := newWalkModel()
	var names []string
	for name := range nn.StateDict(m) {
		names = append(names, name)
	}
	want := []string{
		"scale", "layer1.0.1.weight", "layer1.0.1.running_mean", "layer1.0.1.running_var", "layer1.0.1.num_batches_tracked",
		"qkv_proj.weight", "heads.a.weight", "heads.b.weight", "stages.9.weight", "stages.10.weight", "hidden.weight", "fc.weight", "tied.weight",
	}
	if !slices.Equal(names, want) {
		t.Errorf("got %q", names)
	}
	if n := len(nn.Params(m)); n != len(want)-4 {
		t.Errorf("%d parameters, want all but three buffers and a tied weight", n)
	}
	if nn.Params(m.Renamed); m.Renamed.Weight.Name() != "fc.weight" || m.Tied.Weight.Name() != "qkv_proj.weight" {
		t.Errorf("parameters are named %q and %q", m.Renamed.Weight.Name(), m.Tied.Weight.Name())
	}
}

func TestFindGivesFirstNamesAndChangesNone(t *testing.T) {
	body := nn.NewLinear(2, 2, nn.WithoutBias())
	check := func(after, want string) {
		t.Helper()
		if got := body.Weight.Name(); got != want+".weight" {
			t.Errorf("after %s the weight is named %q, want it under %q", after, got, want)
		}
		expect.Error(t, autograd.Infer(t.Context(), tensor.Host(), func(tp *autograd.Tape) error {
			body.Forward(tp, tensor.Zeros(tensor.Float32, 3))
			return nil
		}), "spool: "+want+" (Linear)")
	}
	for _, model := range []any{map[string]nn.Module{"first": body}, []nn.Module{body}, []*autograd.Param{body.Weight}} {
		for range nn.Find[any](model) {
		}
		check("Find", "first")
	}
	for name, use := range map[string]func(model any){
		"Params":    func(model any) { nn.Params(model) },
		"StateDict": func(model any) { _ = maps.Collect(nn.StateDict(model)) },
		"Init":      func(model any) { nn.Init(model, 1) },
		"To":        func(model any) { expect.OK(t, nn.To(model, tensor.Host())) },
	} {
		use(map[string]nn.Module{name: body})
		check(name, name)
	}
}

// Checkpoints store these names, so none may ever change.
func TestFieldsBecomeSnakeCase(t *testing.T) {
	for field, want := range map[string]string{
		"FC": "fc", "BN1": "bn1", "Layer1BN": "layer1_bn", "QKVProj": "qkv_proj", "WQ": "wq", "QProj": "q_proj", "Up_Conv": "up_conv",
		"Conv2d": "conv2d", "Conv2D": "conv2d", "Conv2DBlock": "conv2d_block", "Layer2Down": "layer2_down", "Conv1DW": "conv1_dw",
		"Conv1x1": "conv1x1", "BNs": "bns", "LSTMsUp": "lstms_up", "MLPAssist": "mlp_assist", "ReLU1": "relu1", "PReLU": "prelu", "Übergang": "übergang",
		"SiLU": "silu", "SwiGLU": "swiglu", "LoRAUp": "lora_up", "MoE": "moe", "RoPE": "rope",
	} {
		model := reflect.New(reflect.StructOf([]reflect.StructField{{Name: field, Type: reflect.TypeFor[*autograd.Param]()}}))
		p := autograd.NewParam(tensor.Scalar(1.0))
		model.Elem().Field(0).Set(reflect.ValueOf(p))
		if nn.Params(model.Interface()); p.Name() != want {
			t.Errorf("%s is stored as %q, want %q", field, p.Name(), want)
		}
	}
}

func TestInitAndCastKeepIdentity(t *testing.T) {
	values := func(m *walkModel) []float64 { return tensor.ToSlice[float64](m.Renamed.Weight.Value()) }
	a, b, c := newWalkModel(), newWalkModel(), newWalkModel()
	if slices.Equal(values(a), values(b)) {
		t.Error("two new layers have the same weights")
	}
	params := nn.Params(a)
	nn.Init(a, 1)
	nn.Init(b, 1)
	nn.Init(c, 2)
	if err := nn.Cast(a, tensor.Float64); err != nil || a.Scale.Value().DType() != tensor.Float64 {
		t.Fatalf("Cast gave %v: %v", a.Scale.Value().DType(), err)
	}
	if !slices.Equal(values(a), values(b)) || slices.Equal(values(a), values(c)) || !slices.Equal(nn.Params(a), params) {
		t.Errorf("seeds 1, 1 and 2 gave %v, %v and %v", values(a), values(b), values(c))
	}
	if err := nn.Cast(a, tensor.Float16); err == nil {
		t.Error("parameters became float16")
	}
}
