// Gorgonia trains a digit classifier as a Gorgonia graph. Its convolutions and
// BatchNorm are Spool's; the last layer, the loss and the solver are Gorgonia's.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"

	G "gorgonia.org/gorgonia"
	T "gorgonia.org/tensor"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/data/mnist"
	"github.com/spoolml/spool/interop/gorgonia"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

const (
	batchSize = 50
	features  = 16 * 7 * 7
	classes   = 10
)

func main() {
	device := flag.String("device", "auto", "where Spool's layers run: auto, cpu or cuda")
	source := flag.String("data", "", "`folder` of MNIST's four files, or \"download\" (default: a built-in sample of 10,000)")
	epochs := flag.Int("epochs", 2, "passes over the training set")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *device, *source, *epochs, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, device, source string, epochs int, stdout io.Writer) error {
	train, test, err := mnist.Load(ctx, source, stdout)
	if err != nil {
		return err
	}
	dev, err := spool.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	net, err := newNetwork(dev)
	if err != nil {
		return err
	}
	defer net.body.Close()
	defer net.vm.Close()

	// A Gorgonia graph has one batch size, so short batches are left out.
	prepare := data.WithTransforms(data.ToFloat())
	shuffled := data.NewLoader(train, batchSize, prepare, data.WithoutShortBatch(), data.WithShuffle())
	held := data.NewLoader(test, batchSize, prepare, data.WithoutShortBatch())
	solver := G.NewAdamSolver(G.WithLearnRate(3e-3))
	for epoch := range epochs {
		loss, _, err := net.epoch(ctx, shuffled, solver)
		if err != nil {
			return err
		}
		_, accuracy, err := net.epoch(ctx, held, nil)
		if err != nil {
			return err
		}
		fmt.Fprintf(stdout, "epoch %d: loss %.4f, test accuracy %.2f%%\n", epoch+1, loss, 100*accuracy)
	}
	return nil
}

type network struct {
	images, targets *G.Node
	logProbs, loss  G.Value
	body            *gorgonia.Layer
	learnables      G.Nodes
	vm              G.VM
}

func newNetwork(dev tensor.Device) (_ *network, err error) {
	g := G.NewGraph()
	n := &network{
		images:  G.NewTensor(g, T.Float32, 4, G.WithShape(batchSize, 1, mnist.Size, mnist.Size), G.WithName("images")),
		targets: G.NewMatrix(g, T.Float32, G.WithShape(batchSize, classes), G.WithName("targets")),
	}
	body := nn.NewSequential(
		nn.NewConv2d(1, 8, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(8), nn.NewReLU(), nn.NewMaxPool2d(2),
		nn.NewConv2d(8, 16, 3, nn.WithPadding(1), nn.WithoutBias()), nn.NewBatchNorm(16), nn.NewReLU(), nn.NewMaxPool2d(2),
		nn.NewFlatten(),
	)
	nn.Init(body, 1)
	if n.body, err = gorgonia.NewLayer(g, dev, body); err != nil {
		return nil, err
	}
	hidden, err := n.body.Apply(n.images)
	if err != nil {
		return nil, err
	}

	w := G.NewMatrix(g, T.Float32, G.WithShape(features, classes), G.WithName("w"), G.WithInit(G.Zeroes()))
	logProbs := G.Must(G.Log(G.Must(G.SoftMax(G.Must(G.Mul(hidden, w))))))
	total := G.Must(G.Sum(G.Must(G.HadamardProd(logProbs, n.targets))))
	loss := G.Must(G.Mul(total, G.NewConstant(float32(-1.0/batchSize))))
	G.Read(logProbs, &n.logProbs)
	G.Read(loss, &n.loss)

	n.learnables = append(n.body.Learnables(), w)
	if _, err := G.Grad(loss, n.learnables...); err != nil {
		return nil, err
	}
	n.vm = G.NewTapeMachine(g, G.BindDualValues(n.learnables...))
	return n, nil
}

// epoch trains with the solver or, if that is nil, evaluates.
func (n *network) epoch(ctx context.Context, loader *data.Loader, solver G.Solver) (loss, accuracy float64, err error) {
	n.body.SetTraining(solver != nil)
	for batch, err := range loader.Batches(ctx) {
		if err != nil {
			return 0, 0, err
		}
		labels := tensor.ToSlice[int](batch.Y)
		if err := n.step(batch.X, labels, solver); err != nil {
			return 0, 0, err
		}
		guesses, err := T.Argmax(n.logProbs.(T.Tensor), 1)
		if err != nil {
			return 0, 0, err
		}
		for i, guess := range guesses.Data().([]int) {
			if guess == labels[i] {
				accuracy++
			}
		}
		loss += float64(n.loss.Data().(float32))
	}
	return loss / float64(loader.Len()), accuracy / float64(loader.Len()*batchSize), nil
}

func (n *network) step(x *tensor.Tensor, labels []int, solver G.Solver) error {
	defer n.vm.Reset()
	images, err := gorgonia.ToDense(x)
	if err != nil {
		return err
	}
	targets := T.New(T.Of(T.Float32), T.WithShape(batchSize, classes))
	for i, label := range labels {
		if label < 0 || label >= classes {
			return fmt.Errorf("label %d is not a digit", label)
		}
		targets.Set(i*classes+label, float32(1))
	}
	if err := errors.Join(G.Let(n.images, images), G.Let(n.targets, targets)); err != nil {
		return err
	}
	if err := n.vm.RunAll(); err != nil {
		return err
	}
	if solver != nil {
		return solver.Step(G.NodesToValueGrads(n.learnables))
	}
	// The machine adds up gradients until a solver takes them.
	for _, node := range n.learnables {
		grad, err := node.Grad()
		if err != nil {
			return err
		}
		G.ZeroValue(grad)
	}
	return nil
}
