package cudnn

import (
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// This file holds Spool's grouped convolution, which kernels/grouped.cuh describes.

const (
	groupedWarps = 8
	widestSheaf  = 64
	widestWhole  = 32 // the inputs of a convolution with one group, above which cuDNN is quicker

	// The registers that a thread's share of the filter may fill.
	lightFilter = 40  // with two blocks on a multiprocessor
	heavyFilter = 144 // with one
	filterSums  = 112 // for its gradient, if there are warps enough
)

type groupedKernel struct {
	pass                       dnn.Pass
	dtype                      tensor.DType
	size, up                   [2]int
	groupIn, groupOut, in, out int
	sheaves, sharers, blocks   int
}

func (k groupedKernel) bands() int   { return groupedWarps / (k.sheaves * k.sharers) }
func (k groupedKernel) threads() int { return 32 * k.sheaves * k.sharers * k.bands() }
func (k groupedKernel) steps() int   { return ceilDiv(k.size[0]*k.size[1]*k.in, 16) }

// load returns the registers that a thread's share of the filter fills.
func (k groupedKernel) load() int {
	if k.pass == dnn.Wgrad {
		return ceilDiv(k.steps(), k.sharers) * k.out / 2
	}
	return 2 * k.steps() * ceilDiv(k.out/8, k.sharers)
}

// A groupedProgram is a groupedKernel on a card with so much shared memory.
type groupedProgram struct {
	groupedKernel
	shared int
}

func (k groupedProgram) program() program {
	entry := "grouped"
	if k.pass == dnn.Wgrad {
		entry = "grouped_weight"
	}
	p := newProgram(entry+".cu", entry, macros{
		"T": k.dtype, "KH": k.size[0], "KW": k.size[1], "UP_H": k.up[0], "UP_W": k.up[1], "TURNED": k.pass == dnn.Dgrad,
		"GROUP_IN": k.groupIn, "GROUP_OUT": k.groupOut, "IN": k.in, "OUT": k.out, "SHEAVES": k.sheaves, "SHARERS": k.sharers,
		"THREADS": k.threads(), "BLOCKS": k.blocks, "STACK": 1, "ALIGNED": true, "WARPGROUPS": 0, "TF32": false,
	})
	p.shared = k.shared
	return p
}

type groupedWindow struct {
	rows, columns                                 divisor
	pixels, room, images, height, width, channels int32
}

type groupedGeometry struct {
	in, out                  groupedWindow
	across, down             divisor
	tiles, images            int32
	stride, dilation, offset [2]int32
}

// A groupedConv is an engine. For the input's gradient, in is dy and out is dx.
type groupedConv struct {
	groupedKernel
	geometry groupedGeometry
	grid     driver.Dim
	shared   int
}

func (*groupedConv) destroy() {}

// grouped lists the engines for p, the best guess first.
func (p convProblem) grouped(info *driver.Device) (engines []*groupedConv) {
	x, w, y := p.dims[convX], p.dims[convW], p.dims[convY]
	groups := x[1] / w[1]
	if info.Arch < 80 || !p.suitsTensorCores() || groups == 1 && (x[1] > widestWhole || p.isProduct()) {
		return nil
	}
	base := groupedConv{groupedKernel: groupedKernel{pass: p.pass, dtype: p.dtype, size: [2]int(w[2:]), up: [2]int{1, 1}, groupIn: w[1], groupOut: y[1] / groups}}
	for i := range 2 {
		stride, dilation, offset := p.window.Stride[i], p.window.Dilation[i], -p.window.Padding[i]
		if p.pass == dnn.Dgrad {
			base.up[i], stride, offset = stride, 1, -offset-(w[2+i]-1)*dilation
		}
		base.geometry.stride[i], base.geometry.dilation[i], base.geometry.offset[i] = int32(stride), int32(dilation), int32(offset)
	}
	if p.pass == dnn.Dgrad {
		x, y, base.groupIn, base.groupOut = y, x, base.groupOut, base.groupIn
	}
	if !base.bindSheaves(groups) {
		return nil
	}
	light, heavy, sheaves := base, base, groups*base.groupIn/base.in
	if p.pass != dnn.Wgrad && light.share(lightFilter, sheaves) && light.sharers <= 2 && light.tile(x, y, info) {
		engines = append(engines, &light)
	}
	if (p.pass == dnn.Wgrad && heavy.share(filterSums, sheaves) || heavy.share(heavyFilter, sheaves)) && heavy.tile(x, y, info) {
		engines = append(engines, &heavy)
	}
	slices.SortStableFunc(engines, func(a, b *groupedConv) int { return a.sharers - b.sharers })
	return engines
}

// bindSheaves takes the fewest groups together that fill a step of the tensor cores, or else half of one.
func (k *groupedKernel) bindSheaves(groups int) bool {
	for n := 1; n*max(k.groupIn, k.groupOut) <= widestSheaf && k.in < 16; n++ {
		if in, out := n*k.groupIn, n*k.groupOut; groups%n == 0 && in%8 == 0 && out%8 == 0 {
			k.in, k.out = in, out
		}
	}
	return k.in > 0
}

// share divides a sheaf's filter among as few warps as can hold it.
func (k *groupedKernel) share(registers, sheaves int) bool {
	for k.sharers = 1; k.load() > registers; k.sharers *= 2 {
		if k.sharers == groupedWarps {
			return false
		}
	}
	k.sheaves, k.blocks = min(widestSheaf/max(k.in, k.out), groupedWarps/k.sharers, sheaves), 1
	if registers == lightFilter {
		k.blocks = 2
	}
	return true
}

// tile chooses the tiles that give the busiest block the least to do, and reports whether any fit.
func (e *groupedConv) tile(x, y [5]int, info *driver.Device) bool {
	const (
		longest, mostImages = 64, 16
		overhead            = 64 // of a tile, in pixels
	)
	g := &e.geometry
	e.grid[0] = ceilDiv(x[1], e.sheaves*e.in)
	workers, least := max(e.blocks*info.Multiprocessors/e.grid[0], 1), math.MaxInt
	reach := func(axis, n int) int { return (n-1)*int(g.stride[axis]) + (e.size[axis]-1)*int(g.dilation[axis]) + 1 }
	window := func(dims [5]int, images, rows, columns int) groupedWindow {
		pixels := images * rows * columns
		return groupedWindow{
			newDivisor(rows), newDivisor(columns), int32(pixels), int32(roundUp(pixels, 16)),
			int32(dims[0]), int32(dims[2]), int32(dims[3]), int32(dims[1]),
		}
	}
	try := func(images, rows, columns int) {
		in, out := roundUp(images*reach(0, rows)*reach(1, columns), 16), roundUp(images*rows*columns, 16)
		across, down := ceilDiv(y[3], columns), ceilDiv(y[2], rows)
		tiles := ceilDiv(y[0], images) * down * across
		cost := ceilDiv(tiles, workers) * (in + out + roundUp(out, 16*e.bands()) + overhead)
		if shared := e.sharedFor(in, out); cost < least && shared <= info.MaxShared/e.blocks-1<<10 {
			g.in, g.out = window(x, images, reach(0, rows), reach(1, columns)), window(y, images, rows, columns)
			g.across, g.down, g.tiles, g.images = newDivisor(across), newDivisor(down), int32(tiles), int32(images)
			least, e.shared, e.grid[1] = cost, shared, min(workers, tiles)
		}
	}
	for rows := 1; rows <= min(y[2], longest); rows++ {
		for columns := 1; columns <= min(y[3], longest*longest/rows); columns++ {
			try(1, rows, columns)
		}
	}
	for images := 2; images <= min(y[0], mostImages); images++ {
		try(images, y[2], y[3])
	}
	return least < math.MaxInt
}

// sharedFor returns the shared memory for a window and a tile of so many pixels.
func (k groupedKernel) sharedFor(in, out int) int {
	in, out = in*(k.sheaves*k.in/8|1)*accessBytes, out*(k.sheaves*k.out/8|1)*accessBytes
	if k.pass == dnn.Wgrad {
		return 2 * (in + out)
	}
	return in + max(in+out, 2*k.sheaves*k.out*k.size[0]*k.size[1]*k.groupIn)
}

func (e *groupedConv) name() string { return fmt.Sprintf("grouped_s%d_b%d", e.sharers, e.blocks) }

type groupedArgs struct {
	first, second, result uintptr
	geometry              groupedGeometry
}

func (e *groupedConv) run(b *backend, call any) string {
	c := call.(*kernel.Conv)
	launch := func(first, second, result *tensor.Tensor) {
		config := driver.Config{Grid: e.grid, Block: driver.Dim{e.threads()}, Shared: e.shared}
		enqueue(b, groupedProgram{e.groupedKernel, b.info.MaxShared}, config, &groupedArgs{kernel.Addr(first), kernel.Addr(second), kernel.Addr(result), e.geometry})
	}
	switch e.pass {
	case dnn.Fprop:
		launch(c.X, c.W, c.Y)
	case dnn.Dgrad:
		launch(c.Y, c.W, c.X)
	case dnn.Wgrad:
		b.sumParts(c.W, e.grid[1]*e.bands(), func(parts *tensor.Tensor) { launch(c.X, c.Y, parts) })
	}
	return "spool " + e.name()
}
