package cudnn

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// This file holds Spool's depthwise convolution, which kernels/depthwise.cuh describes.

const (
	depthwiseThreads   = 128
	depthwiseFill      = 256 // the threads that keep a multiprocessor busy
	maxDepthwiseTrials = 6
	maxDepthwiseSpan   = 64  // the columns that a strip may read
	maxDepthwiseTaps   = 81  // in one band of a filter
	maxDepthwiseLoad   = 224 // the registers that a thread's values may fill
)

type depthwiseKernel struct {
	entry          string
	dtype          tensor.DType
	width          width
	size, up, down [2]int
	strip, phase   int
	banded         bool
}

func (k depthwiseKernel) program() program {
	return newProgram(k.entry+".cu", k.entry, macros{
		"T": k.dtype, "V": k.width, "THREADS": depthwiseThreads, "KH": k.size[0], "KW": k.size[1], "TW": k.strip,
		"UP_H": k.up[0], "UP_W": k.up[1], "DOWN_H": k.down[0], "DOWN_W": k.down[1], "PHASE": k.phase, "BANDED": k.banded,
	})
}

func (k depthwiseKernel) span() int { return ((k.strip-1)*k.down[1]+k.size[1]-1)/k.up[1] + 1 }

// load estimates the registers that a thread's values fill.
func (k depthwiseKernel) load() int {
	live := max(ceilDiv(k.size[0], k.down[0]), k.up[0])
	wide := (k.size[0]*k.size[1] + live*k.strip + k.span()) * kernel.Wide(k.dtype).Size()
	return int(k.width) * (wide + k.down[0]*k.span()*k.dtype.Size()) / 4
}

// A depthwiseAxis is one spatial axis as the kernels see it. For the input's gradient
// in is dy's extent, and out is dx's.
type depthwiseAxis struct{ in, out, taps, pitch, offset, phase int }

// A depthwiseConv is an engine.
type depthwiseConv struct {
	depthwiseKernel
	pass             dnn.Pass
	images, channels int
	rows, columns    depthwiseAxis
}

func (*depthwiseConv) destroy() {}

// depthwise lists the engines for p, the best guess first.
func (p convProblem) depthwise() (engines []*depthwiseConv) {
	x, w, y := p.dims[convX], p.dims[convW], p.dims[convY]
	if p.rank != 4 || w[1] != 1 || x[1] == 1 {
		return nil
	}
	base := depthwiseConv{pass: p.pass, images: x[0], channels: y[1]}
	base.entry, base.dtype = "depthwise", p.dtype
	if p.pass == dnn.Wgrad {
		base.entry = "depthwise_weight"
	}
	for i, axis := range []*depthwiseAxis{&base.rows, &base.columns} {
		stride, padding := p.window.Stride[i], p.window.Padding[i]
		*axis = depthwiseAxis{in: x[2+i], out: y[2+i], taps: w[2+i], pitch: p.window.Dilation[i], offset: -padding}
		base.size[i], base.up[i], base.down[i] = axis.taps, 1, stride
		if p.pass == dnn.Dgrad {
			if stride > 1 && axis.pitch > 1 {
				return nil // the lattices may overlap
			}
			padding = (axis.taps-1)*axis.pitch - padding
			axis.in, axis.out, axis.phase = axis.out, axis.in, (padding%stride+stride)%stride
			axis.offset, base.up[i], base.down[i] = (axis.phase-padding)/stride, stride, 1
		}
	}
	if base.rows == (depthwiseAxis{in: 1, out: 1, taps: 1, pitch: 1}) && p.window.Stride[0] == 1 {
		base.images, base.rows.in, base.rows.out = 1, x[0], x[0] // a thread may as well walk down the batch
	}
	// The kernels count threads, and the elements of a padded image, in 32 bits.
	reach := func(a depthwiseAxis) float64 { return float64(max(a.in, a.out) + 2*(a.taps+maxDepthwiseSpan)*a.pitch) }
	tiles := float64(base.images) * float64(base.rows.out+base.rows.pitch) * float64(base.columns.out+base.columns.pitch)
	if max(float64(base.rows.pitch)*reach(base.columns), reach(base.rows), tiles)*float64(base.channels) > math.MaxInt32 {
		return nil
	}
	if bands := ceilDiv(w[2]*w[3], maxDepthwiseTaps); bands > 1 {
		base.banded, base.size[0] = true, ceilDiv(max(w[2]/bands, 1), base.up[0])*base.up[0]
	}
	base.phase = base.columns.phase

	widest := widthOf(p.dtype).dividing(base.channels).dividing(min(p.alignment[convX], p.alignment[convY]) / p.dtype.Size())
	for width := widest; width > 0; width /= 2 {
		for _, strip := range []int{1, 2, 4, 7, 14} {
			e := base
			if e.width, e.strip = width, strip*base.up[1]; e.span() <= maxDepthwiseSpan && e.strip <= maxDepthwiseSpan && e.load() <= maxDepthwiseLoad {
				engines = append(engines, &e)
			}
		}
	}
	slices.SortStableFunc(engines, func(a, b *depthwiseConv) int { return cmp.Compare(a.cost(), b.cost()) })
	return engines[:min(len(engines), maxDepthwiseTrials)]
}

// cost guesses at the time for each output: the instructions, and a penalty for more
// registers than the arithmetic earns, since fewer threads then wait for memory at once.
func (e *depthwiseConv) cost() float64 {
	const perLoad, perStep = 5, 30
	taps, v := e.size[0]*e.size[1], int(e.width)
	step := taps*e.strip*v/e.up[1] + e.down[0]*e.span()*(v+perLoad) + e.up[0]*e.strip*perLoad + perStep
	crowding := max(float64(e.load())/float64(60+4*taps), 1)
	return float64(step) * crowding * float64(e.columns.tiled(e.strip).tiles.value) / float64(v)
}

func (e *depthwiseConv) name() string {
	return fmt.Sprintf("depthwise_v%d_w%d", e.width, e.strip)
}

func (e *depthwiseConv) run(b *backend, call any) string {
	c := call.(*kernel.Conv)
	x := c.X
	if inputs := x.Dim(1); inputs < e.channels {
		// Each channel feeds several filters, so each filter gets a copy.
		pixels, copies := x.Len()/inputs, e.channels/inputs
		x = kernel.New(b.alloc, e.dtype, layout.RowMajor, pixels, inputs, copies)
		defer x.Release()
		if e.pass == dnn.Dgrad {
			e.convolve(b, x, c.Y, c.W, nil)
			b.Reduce(&kernel.Reduce{Op: kernel.Sum, Out: c.X.Strided(0, []int{pixels, inputs, 1}, []int{inputs, 1, 1}), X: x, Scale: 1})
			return "spool " + e.name()
		}
		b.Map(&kernel.Map{Op: kernel.Copy, Out: x, A: c.X.Strided(0, kernel.Shape(x), []int{inputs, 1, 0})})
	}
	switch e.pass {
	case dnn.Fprop:
		e.convolve(b, c.Y, x, c.W, c.Bias)
	case dnn.Dgrad:
		e.convolve(b, x, c.Y, c.W, nil)
	case dnn.Wgrad:
		e.correlate(b, c.W, x, c.Y)
	}
	return "spool " + e.name()
}

type axisArgs struct {
	tiles, pitch          divisor
	in, out, tile, offset int32
}

func (a depthwiseAxis) tiled(tile int) axisArgs {
	tiles := a.pitch * ceilDiv(ceilDiv(a.out, a.pitch), tile)
	return axisArgs{newDivisor(tiles), newDivisor(a.pitch), int32(a.in), int32(a.out), int32(tile), int32(a.offset)}
}

// tiles cuts the strips short enough to fill the card, but not so short that the rows
// which two tiles both read count for much.
func (e *depthwiseConv) tiles(b *backend) (rows, columns axisArgs, n int) {
	columns = e.columns.tiled(e.strip)
	strips, height := e.images*e.rows.pitch*columns.tiles.value, ceilDiv(e.rows.out, e.rows.pitch)
	fill := depthwiseFill
	if e.up[0] > 1 {
		fill *= 16 // a kernel that mostly writes likes short tiles
	}
	cuts := ceilDiv(fill*b.info.Multiprocessors, strips*e.channels/int(e.width))
	cuts = max(min(cuts, height/(2*e.size[0])), 1)
	rows = e.rows.tiled(ceilDiv(height, cuts*e.up[0]) * e.up[0])
	return rows, columns, e.images * rows.tiles.value * columns.tiles.value
}

func (e *depthwiseConv) bands() int { return ceilDiv(e.rows.taps, e.size[0]) }

type filterArgs struct {
	filter, spread    uintptr
	taps, size, parts int
	channels          divisor
	teams             teams
	turned            bool
}

// spread returns room for that many spread filters, which the caller releases.
func (e *depthwiseConv) spread(b *backend, w *tensor.Tensor, parts int) (*tensor.Tensor, filterArgs) {
	size := e.bands() * e.size[0] * e.size[1] * e.channels
	room := kernel.New(b.alloc, kernel.Wide(e.dtype), layout.RowMajor, parts, size)
	return room, filterArgs{
		filter: kernel.Addr(w), spread: kernel.Addr(room), taps: w.Len() / e.channels, size: size, parts: parts,
		channels: newDivisor(e.channels), teams: newTeams(size, parts, 4, false), turned: e.pass == dnn.Dgrad,
	}
}

type depthwiseArgs struct {
	x, bias, filter, y, carried    uintptr
	vectors                        divisor
	rows, columns                  axisArgs
	channels, threads, bands, lead int32
}

func (e *depthwiseConv) convolve(b *backend, y, x, w, bias *tensor.Tensor) {
	filter, spread := e.spread(b, w, 1)
	defer filter.Release()
	enqueue(b, typedKernel{"depthwise_filter.cu", "spread_filter", e.dtype}, threads(spread.size), &spread)

	rows, columns, tiles := e.tiles(b)
	vectors := e.channels / int(e.width)
	args := depthwiseArgs{
		x: kernel.Addr(x), bias: kernel.Addr(bias), filter: spread.spread, y: kernel.Addr(y), vectors: newDivisor(vectors),
		rows: rows, columns: columns, channels: int32(e.channels), threads: int32(tiles * vectors), bands: int32(e.bands()),
		lead: int32(e.rows.phase + 1 - ceilDiv(e.size[0], e.down[0])),
	}
	if args.lead > 0 { // the first rows get nothing from the input
		args.lead, args.rows.offset = args.lead-int32(e.up[0]), args.rows.offset-1
	}
	if e.banded {
		carried := b.scratch(y.Len() * filter.DType().Size())
		defer carried.Release()
		args.carried = carried.Addr
	}
	config := driver.Config{Grid: driver.Dim{ceilDiv(tiles*vectors, depthwiseThreads)}, Block: driver.Dim{depthwiseThreads}}
	enqueue(b, e.depthwiseKernel, config, &args)
}

type depthwiseWeightArgs struct {
	x, dy, parts             uintptr
	lanes                    divisor
	rows, columns            axisArgs
	channels, tiles, workers int32
}

func (e *depthwiseConv) correlate(b *backend, dw, x, dy *tensor.Tensor) {
	rows, columns, tiles := e.tiles(b)
	lanes := e.lanes()
	groups, workers := ceilDiv(e.channels/int(e.width), lanes), depthwiseThreads/lanes
	turns := ceilDiv(ceilDiv(tiles, workers), ceilDiv(2*depthwiseFill/depthwiseThreads*b.info.Multiprocessors, groups*e.bands()))
	parts, collect := e.spread(b, dw, ceilDiv(tiles, workers*turns))
	defer parts.Release()
	config := driver.Config{Grid: driver.Dim{groups, collect.parts, e.bands()}, Block: driver.Dim{depthwiseThreads}}
	enqueue(b, e.depthwiseKernel, config, &depthwiseWeightArgs{
		kernel.Addr(x), kernel.Addr(dy), collect.spread, newDivisor(lanes), rows, columns, int32(e.channels), int32(tiles), int32(workers),
	})
	enqueue(b, typedKernel{"depthwise_filter.cu", "collect_filter", e.dtype}, blocks(collect.teams.blocks(collect.size)), &collect)
}

// lanes returns how many accesses side by side leave the fewest of a block's threads
// idle. They span whole sectors of memory, and at least two.
func (e *depthwiseConv) lanes() int {
	const sector = 32
	vectors, step := e.channels/int(e.width), sector/(int(e.width)*e.dtype.Size())
	busy := func(lanes int) float64 { return float64(depthwiseThreads/lanes) / float64(ceilDiv(vectors, lanes)) }
	best := min(vectors, 2*step)
	for lanes := best + 1; lanes <= min(vectors, depthwiseThreads/2); lanes++ {
		if (lanes%step == 0 || lanes == vectors) && busy(lanes) > busy(best) {
			best = lanes
		}
	}
	return best
}
