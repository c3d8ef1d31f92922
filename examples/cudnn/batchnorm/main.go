// Batchnorm runs BatchNorm, ReLU and the ReLU's bit mask as one cuDNN graph in
// half precision, and checks them against the CPU in float64.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/tensor"
)

const (
	channels = 16
	epsilon  = 1e-3
	momentum = 0.1
)

func main() {
	log.SetFlags(0)
	if err := ops.Run(context.Background(), tensor.Host(), run); err != nil {
		log.Fatal(err)
	}
}

func run(cpu *ops.Context) error {
	dev, err := cudnn.Open(0)
	if err != nil {
		return err
	}
	defer dev.Close() // which frees the graph and the tensors too

	g := cudnn.NewGraph(dev, cudnn.GraphTypes{IO: tensor.Float16, Intermediate: tensor.Float32, Compute: tensor.Float32})
	perChannel := func(name string) *cudnn.GraphTensor {
		return g.Tensor(name, []int{1, channels, 1, 1}, nil).SetType(tensor.Float32)
	}
	in := cudnn.BatchNormInputs{
		X:     g.Tensor("x", []int{4, channels, 56, 56}, nil),
		Scale: perChannel("scale"), Bias: perChannel("bias"),
		RunningMean: perChannel("running_mean"), RunningVar: perChannel("running_var"),
		Epsilon: g.Scalar("epsilon", epsilon), Momentum: g.Scalar("momentum", momentum),
	}
	out := g.BatchNorm(in)
	y := g.ReLU(out.Y).SetName("y").Output()
	zeros := g.Tensor("zeros", y.Dims(), nil)
	mask := g.Greater(y, zeros).SetName("mask").Output()
	if err := g.Build(); err != nil {
		return err
	}
	fmt.Printf("%s\n%v\n", dev.Description(), g)

	random := ops.NewGenerator(1)
	values := map[*cudnn.GraphTensor]*tensor.Tensor{zeros: nil, y: nil, mask: nil, out.Mean: nil, out.InvStd: nil}
	for _, t := range []*cudnn.GraphTensor{in.X, in.Scale, in.Bias, in.RunningMean} {
		values[t] = ops.Normal(cpu, random, t.DType(), 0, 1, t.Dims()...)
	}
	values[in.RunningVar] = ops.Uniform(cpu, random, tensor.Float32, 0.5, 2, in.RunningVar.Dims()...)
	tensors := map[*cudnn.GraphTensor]*tensor.Tensor{}
	for t, v := range values {
		if tensors[t], err = t.Alloc(v); err != nil {
			return err
		}
	}
	// The running statistics are updated in place.
	tensors[out.RunningMean], tensors[out.RunningVar] = tensors[in.RunningMean], tensors[in.RunningVar]
	if err := errors.Join(g.Execute(tensors), dev.Synchronize()); err != nil {
		return err
	}

	vector := func(t *cudnn.GraphTensor) *tensor.Tensor {
		return ops.Cast(cpu, values[t], tensor.Float64).Reshape(channels)
	}
	cfg := ops.BatchNormConfig{
		Training: true, Eps: epsilon, Momentum: momentum, Cache: new(ops.BNCache),
		Weight: vector(in.Scale), Bias: vector(in.Bias), RunningMean: vector(in.RunningMean), RunningVar: vector(in.RunningVar),
	}
	defer cfg.Cache.Release()
	normalised := ops.BatchNorm(cpu, ops.Cast(cpu, values[in.X], tensor.Float64), cfg)
	return errors.Join(
		compare("y", tensors[y], ops.Rectify(cpu, normalised, ops.ReLU())),
		checkMask(tensors[mask], normalised),
		compare("saved mean", tensors[out.Mean], cfg.Cache.Mean),
		compare("saved inverse standard deviation", tensors[out.InvStd], cfg.Cache.InvStd),
		compare("running mean", tensors[in.RunningMean], cfg.RunningMean),
		compare("running variance", tensors[in.RunningVar], cfg.RunningVar))
}

// checkMask checks that there is a bit, in memory order, for each positive input
// of the ReLU. Within rounding of zero either answer is right.
func checkMask(mask, normalised *tensor.Tensor) error {
	bits := tensor.ToSlice[uint8](mask)
	for i, v := range tensor.ToSlice[float64](normalised.Permute(0, 2, 3, 1)) {
		if set := bits[i/8]>>(i%8)&1 == 1; set && v < -1e-5 || !set && v > 1e-5 {
			return fmt.Errorf("bit %d of the mask is %t, and the ReLU's input is %v", i, set, v)
		}
	}
	fmt.Printf("the mask's %d bits match\n", 8*len(bits))
	return nil
}
