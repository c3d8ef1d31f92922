// Pinn solves a differential equation with a physics-informed network: one that learns from
// how far its own derivatives are from the equation, and never sees the solution.
//
//	go run ./examples/pinn
//
// The equation is Poisson's on the unit square, with u = 0 on its edge:
//
//	∂²u/∂x² + ∂²u/∂y² = −5π²·sin(πx)·sin(2πy)
//
// Its solution is sin(πx)·sin(2πy), against which the network is measured at the end.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
)

// grid returns the centres of n × n cells of the square, as [n², 2].
func grid(n int) *tensor.Tensor {
	var points []float64
	for i := range n * n {
		points = append(points, (float64(i/n)+0.5)/float64(n), (float64(i%n)+0.5)/float64(n))
	}
	return tensor.FromSlice(points, n*n, 2)
}

func solution(t *autograd.Tape, points *tensor.Tensor) *tensor.Tensor {
	x, y := t.Select(points, 1, 0), t.Select(points, 1, 1)
	return t.Mul(t.Sin(t.Scale(x, math.Pi)), t.Sin(t.Scale(y, 2*math.Pi)))
}

// source is the equation's right-hand side.
func source(t *autograd.Tape, points *tensor.Tensor) *tensor.Tensor {
	return t.Scale(solution(t, points), -5*math.Pi*math.Pi)
}

// predict returns the network's u at each point. A factor that is 0 on the edge
// meets the boundary condition, so the loss needs no term for it.
func predict(t *autograd.Tape, net nn.Module, points *tensor.Tensor) *tensor.Tensor {
	centred := t.Affine(points, 2, -1)
	inside := t.Affine(t.Square(centred), -1, 1)
	return t.Mul(t.Squeeze(net.Forward(t, centred), 1), t.Mul(t.Select(inside, 1, 0), t.Select(inside, 1, 1)))
}

// residual is the mean square of what the equation leaves over. Each u depends on
// its own point alone, so the gradient of a sum has the derivatives at all points.
func residual(t *autograd.Tape, net nn.Module, points *tensor.Tensor) *tensor.Tensor {
	want := source(t, points)
	points = t.Watch(points)
	slopes := t.Grad(t.Sum(predict(t, net, points)), points)[0]
	curvature := func(axis int) *tensor.Tensor {
		return t.Select(t.Grad(t.Sum(t.Select(slopes, 1, axis)), points)[0], 1, axis)
	}
	return t.MSE(t.Add(curvature(0), curvature(1)), want)
}

func main() { train.Main(run) }

func run(ctx context.Context, args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("pinn", flag.ExitOnError)
	device := flags.String("device", "auto", "auto, cpu, cuda or cuda:N")
	adamSteps := flags.Int("adam", 500, "steps of Adam")
	rounds := flags.Int("lbfgs", 5, "steps of L-BFGS, each of 100 iterations")
	seed := flags.Uint64("seed", 1, "seed of the first weights")
	if err := flags.Parse(args); err != nil {
		return err
	}
	dev, err := spool.Open(*device)
	if err != nil {
		return err
	}
	defer dev.Close()
	fmt.Fprintf(stdout, "device: %v (%s), float64\n", dev, dev.Description())

	// L-BFGS works on differences of gradients, which float32 would soon lose.
	net := nn.NewSequential(nn.NewLinear(2, 24), nn.NewTanh(), nn.NewLinear(24, 24), nn.NewTanh(), nn.NewLinear(24, 1))
	nn.Init(net, *seed)
	if err := nn.Cast(net, tensor.Float64); err != nil {
		return err
	}
	if err := nn.To(net, dev); err != nil {
		return err
	}
	points := grid(20)

	// Adam finds the right valley, and L-BFGS its floor.
	adam := optim.NewAdam(nn.Params(net), 0.01)
	step := autograd.Compile(dev, func(t *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
		loss := residual(t, net, in[0])
		return []*tensor.Tensor{loss}, adam.Step(t.Backward(loss))
	})
	defer step.Release()
	for i := range *adamSteps {
		out, err := step.Run(ctx, points)
		if err != nil {
			return err
		}
		if i%100 == 0 {
			fmt.Fprintf(stdout, "Adam step %d: residual %.3g\n", i+1, tensor.Item[float64](out[0]))
		}
	}
	lbfgs := optim.NewLBFGS(nn.Params(net), 1, optim.WithStrongWolfe(), optim.WithIterations(100))
	for i := range *rounds {
		loss, err := lbfgs.Step(ctx, dev, func(t *autograd.Tape) (*tensor.Tensor, error) {
			return residual(t, net, t.Input(points)), nil
		})
		if err != nil {
			return err
		}
		fmt.Fprintf(stdout, "L-BFGS step %d: residual %.3g\n", i+1, loss)
	}

	return autograd.Infer(ctx, dev, func(t *autograd.Tape) error {
		unseen := t.Input(grid(128))
		want := solution(t, unseen)
		relative := t.Div(t.Norm(t.Sub(predict(t, net, unseen), want)), t.Norm(want))
		_, err := fmt.Fprintf(stdout, "relative error: %.6f\n", tensor.Item[float64](relative))
		return err
	})
}
