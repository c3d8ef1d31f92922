package plot_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
	"github.com/spoolml/spool/train/plot"
)

func ExampleEachEpoch() {
	dir, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	model := nn.NewLinear(1, 1)
	opt := optim.NewSGD(nn.Params(model), 0.1)
	doubles := data.Tensors{X: tensor.FromSlice([]float32{1, 2}, 2, 1), Y: tensor.FromSlice([]float32{2, 4}, 2, 1)}
	_, err = train.Fit(context.Background(), tensor.Host(), model, data.NewLoader(doubles, 2), 2, func(t *autograd.Tape, b *train.Batch) error {
		return b.Minimize(opt, t.MSE(model.Forward(t, b.X), b.Y))
	}, train.WithState("optimizer", opt), train.WithLog(nil), plot.EachEpoch(filepath.Join(dir, "plots")))

	_, missing := os.Stat(filepath.Join(dir, "plots", "metrics.png"))
	fmt.Println(err, missing)
	// Output: <nil> <nil>
}
