// Conv runs a half-precision convolution as a cuDNN graph, and checks it against
// the CPU in float64.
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

	g := cudnn.NewGraph(dev, cudnn.GraphTypes{IO: tensor.Float16, Compute: tensor.Float32})
	x := g.Tensor("x", []int{8, 64, 56, 56}, []int{56 * 56 * 64, 1, 56 * 64, 64})
	w := g.Tensor("w", []int{32, 64, 3, 3}, nil) // channels-last too
	y := g.ConvFprop(x, w, cudnn.ConvGeometry{Padding: []int{1, 1}}).SetName("y").Output()
	if err := g.Build(cudnn.HeuristicA); err != nil {
		return err
	}
	fmt.Printf("%s\n%v\n", dev.Description(), g)

	random := ops.NewGenerator(1)
	xValues := ops.Normal(cpu, random, tensor.Float16, 0, 1, x.Dims()...)
	wValues := ops.Normal(cpu, random, tensor.Float16, 0, 1, w.Dims()...)
	tensors := map[*cudnn.GraphTensor]*tensor.Tensor{}
	for t, values := range map[*cudnn.GraphTensor]*tensor.Tensor{x: xValues, w: wValues, y: nil} {
		if tensors[t], err = t.Alloc(values); err != nil {
			return err
		}
	}
	if err := errors.Join(g.Execute(tensors), dev.Synchronize()); err != nil {
		return err
	}

	want := ops.Conv(cpu, ops.Cast(cpu, xValues, tensor.Float64), ops.Cast(cpu, wValues, tensor.Float64), nil, ops.ConvConfig{Padding: []int{1}})
	return compare("y", tensors[y], want)
}
