package cudnn

import (
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// This file holds the convolution that kernels/conv3x3.cu describes.

// A conv3x3Kernel's in and out are a group's channels. For the input's gradient, in is dy's.
type conv3x3Kernel struct {
	pass    dnn.Pass
	dtype   tensor.DType
	in, out int
}

// launch returns the shape of a block, and how many share a multiprocessor.
func (k conv3x3Kernel) launch() (threads, shared, together int) {
	const window, tile, patch = 41 << 10, 32 << 10, 8 << 10
	if k.pass == dnn.Wgrad {
		return 384, 2 * (window + tile), 1
	}
	return 128, 2 * (window + patch), 2
}

func (k conv3x3Kernel) program() program {
	threads, shared, _ := k.launch()
	p := newProgram("conv3x3.cu", "conv3x3", macros{
		"T": k.dtype, "IN": k.in, "OUT": k.out, "TURNED": k.pass == dnn.Dgrad, "WEIGHT": k.pass == dnn.Wgrad,
		"THREADS": threads, "SHARED": shared, "STACK": 1, "ALIGNED": true, "WARPGROUPS": true, "TF32": false,
	})
	p.shared = shared
	return p
}

type conv3x3Images struct {
	at                      uintptr
	height, width, channels int32
}

type conv3x3Args struct {
	in, out          conv3x3Images
	filter, parts    uintptr
	across, down     divisor
	tiles, top, left int32
}

// A conv3x3 is an engine.
type conv3x3 struct {
	conv3x3Kernel
	padding [2]int
}

func (conv3x3) destroy()     {}
func (conv3x3) name() string { return "conv3x3" }

// conv3x3 lists the engine for p, if it has one. Narrower groups would leave most of the tensor cores idle.
func (p convProblem) conv3x3() []conv3x3 {
	groups := p.dims[convX][1] / p.dims[convW][1]
	e := conv3x3{conv3x3Kernel{p.pass, p.dtype, p.dims[convW][1], p.dims[convY][1] / groups}, [2]int(p.window.Padding[:])}
	if !p.suitsTensorCores() || [2]int(p.dims[convW][2:]) != [2]int{3, 3} || [2]int(p.window.Stride[:]) != [2]int{1, 1} || [2]int(p.window.Dilation[:]) != [2]int{1, 1} ||
		e.in%8 != 0 || e.out%8 != 0 || min(e.in, e.out) < 32 || max(e.in, e.out) <= 32 || max(e.in, e.out) > 64 {
		return nil
	}
	if p.pass == dnn.Dgrad {
		e.in, e.out, e.padding = e.out, e.in, [2]int{2 - e.padding[0], 2 - e.padding[1]}
	}
	return []conv3x3{e}
}

func (e conv3x3) run(b *backend, call any) string {
	const side = 16
	c := call.(*kernel.Conv)
	in, out := c.X, c.Y
	if e.pass == dnn.Dgrad {
		in, out = out, in
	}
	images := func(x *tensor.Tensor) conv3x3Images {
		return conv3x3Images{kernel.Addr(x), int32(x.Dim(2)), int32(x.Dim(3)), int32(x.Dim(1))}
	}
	across, down, groups := ceilDiv(out.Dim(3), side), ceilDiv(out.Dim(2), side), out.Dim(1)/e.out
	tiles := out.Dim(0) * down * across
	args := conv3x3Args{
		in: images(in), out: images(out), filter: kernel.Addr(c.W), across: newDivisor(across), down: newDivisor(down),
		tiles: int32(tiles), top: int32(-e.padding[0]), left: int32(-e.padding[1]),
	}
	threads, shared, together := e.launch()
	workers := min(max(together*b.info.Multiprocessors/groups, 1), tiles)
	// Tiles at the edges have less to do, and no block should get only those, or none of them.
	for workers > 1 && workers < tiles && gcd(workers, down*across) > 1 && (out.Dim(2)%side != 0 || out.Dim(3)%side != 0) {
		workers--
	}
	config := driver.Config{Grid: driver.Dim{groups, workers}, Block: driver.Dim{threads}, Shared: shared}
	if e.pass != dnn.Wgrad {
		enqueue(b, e.conv3x3Kernel, config, &args)
		return "spool " + e.name()
	}
	b.sumParts(c.W, workers, func(parts *tensor.Tensor) {
		args.parts = kernel.Addr(parts)
		enqueue(b, e.conv3x3Kernel, config, &args)
	})
	return "spool " + e.name()
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
