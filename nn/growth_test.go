package nn_test

import (
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
)

// wantLinearWork counts the bytes that work allocates, for a size and for eight times that.
func wantLinearWork(t *testing.T, work func(n int)) {
	t.Helper()
	allocated := func(n int) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		work(n)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, large := allocated(100), allocated(800); large > 16*small {
		t.Errorf("%d bytes for 100, and %d for 800", small, large)
	}
}

func TestNestingSequentialsTakesLinearWork(t *testing.T) {
	wantLinearWork(t, func(n int) {
		model := nn.NewSequential()
		for range n {
			model = nn.NewSequential(model, nn.NewReLU())
		}
	})
}

func TestLoadingManyGeneratorsTakesLinearWork(t *testing.T) {
	wantLinearWork(t, func(n int) {
		model := map[string]nn.Module{}
		for i := range n {
			model[string(rune('一'+i))+"/a"] = nn.NewDropout(0.5)
		}
		nn.Init(model, 1)
		state := checkpoint.WithState("plateau", optim.NewPlateau(0.1, 1))
		file, err := checkpoint.NewFile(model, state)
		if err == nil {
			err = file.Load(model, state)
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

func TestFindEntersASharedPartOnce(t *testing.T) {
	type pair struct{ Left, Right nn.Module }
	type block struct {
		pair
		nn.Func
	}
	var model nn.Module = nn.NewLinear(1, 1)
	for range 100 { // 2¹⁰⁰ paths
		model = &block{pair: pair{model, model}}
	}
	if params := nn.Params(model); len(params) != 2 || !strings.HasSuffix(params[0].Name(), "left.left.weight") {
		t.Errorf("found %d parameters", len(params))
	}
	layers := []*nn.Linear{nn.NewLinear(1, 1), nn.NewLinear(1, 1)}
	if n := len(nn.Params([][]*nn.Linear{layers[:1], layers})); n != 4 {
		t.Errorf("found %d parameters in a slice and its beginning, want 4", n)
	}
}

// An optional layer allows for being nil.
type optional struct{ nn.Linear }

func (o *optional) Forward(t *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
	if o == nil {
		return x
	}
	return o.Linear.Forward(t, x)
}

func TestNilLayersAreNamed(t *testing.T) {
	run := func(model nn.Module) error {
		_, err := nn.Summary(t.Context(), tensor.Host(), model, tensor.Zeros(tensor.Float32, 2, 2))
		return err
	}
	type own struct{ nn.Identity }
	for _, unset := range []nn.Module{(*nn.Linear)(nil), (*nn.BatchNorm)(nil), (*nn.LeakyReLU)(nil), (*nn.Sequential)(nil), nn.Func(nil), (*own)(nil)} {
		norm := nn.NewBatchNorm(2)
		norm.Activation = unset
		for _, model := range []nn.Module{unset, norm, nn.NewSequential(unset, nn.NewReLU()), nn.NewSequential(nn.NewBatchNorm(2), unset)} {
			if err := run(model); err == nil || !strings.Contains(err.Error(), "is nil (") {
				t.Errorf("%T in %T: got %v", unset, model, err)
			}
		}
	}
	if err := run(nn.NewSequential((*optional)(nil))); err != nil {
		t.Error(err)
	}
}

func TestCheckpointsOfManyOptimizersTakeLinearWork(t *testing.T) {
	wantLinearWork(t, func(n int) {
		var (
			model []*nn.Linear
			saves []checkpoint.SaveOption
			loads []checkpoint.LoadOption
		)
		for i := range n {
			model = append(model, nn.NewLinear(1, 1))
			state := checkpoint.WithState(strconv.Itoa(i), optim.NewSGD(nn.Params(model[i]), 1))
			saves, loads = append(saves, state), append(loads, state)
		}
		file, err := checkpoint.NewFile(model, saves...)
		if err == nil {
			err = file.Load(model, loads...)
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}
