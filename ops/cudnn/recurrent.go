package cudnn

import (
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// A recurrent layer runs in rounds, which kernels/recurrent.cuh describes. Small rounds
// are bound by latency, so one resident kernel runs them all. Large ones are bound by
// arithmetic, so each is a product of cuBLASLt's and a kernel of ours.
//
// cuDNN's own layers are not used. They want the lengths on the host, which a replayed
// step cannot give, and launch kernels for each step.

func (b *backend) Recurrent(r *kernel.Recurrent) string {
	addr := kernel.Addr
	return b.recur(newRecurrence(r.Cell, r.W, false), r.W, r.X, &recurrentArgs{
		notes: addr(r.Notes), entered: addr(r.Entered), y: addr(r.Y), carried: addr(r.Carried), h: addr(r.EndH), c: addr(r.EndC),
		bias: addr(r.Bias), startH: addr(r.StartH), startC: addr(r.StartC), lengths: addr(r.Lengths),
	})
}

func (b *backend) RecurrentGrad(g *kernel.RecurrentGrad) string {
	addr := kernel.Addr
	return b.recur(newRecurrence(g.Cell, g.W, true), g.W, g.DX, &recurrentArgs{
		du: addr(g.DU), notes: addr(g.Notes), y: addr(g.DY), carried: addr(g.Carried), h: addr(g.DStartH), c: addr(g.DStartC),
		startH: addr(g.DEndH), startC: addr(g.DEndC), lengths: addr(g.Lengths),
	})
}

type recurrentArgs struct {
	x, du, notes, entered, y, carried, h, c uintptr
	bias, startH, startC, lengths, w        uintptr
	products, messages, fragments           uintptr
	batch, length, round, groups            int32
}

// A recurrence is the kernel for one round.
type recurrence struct {
	cell               kernel.Cell
	dtype              tensor.DType
	backward           bool
	directions, hidden int
}

func newRecurrence(cell kernel.Cell, w *tensor.Tensor, backward bool) recurrence {
	return recurrence{cell, w.DType(), backward, w.Dim(0), w.Dim(2)}
}

func (r recurrence) macros() macros {
	return macros{"T": r.dtype, "CELL": uint8(r.cell), "BACKWARD": r.backward, "DIRECTIONS": r.directions, "HIDDEN": r.hidden}
}

func (r recurrence) program() program {
	return newProgram("recurrent_round.cu", "recurrent_round", r.macros())
}

// widths returns how many numbers a unit sends in a round, and how many it receives.
func (r recurrence) widths() (sent, received int) {
	if r.backward {
		return r.cell.Gates(), 1
	}
	return 1, r.cell.Gates()
}

func (b *backend) recur(r recurrence, w, x *tensor.Tensor, args *recurrentArgs) string {
	batch, length, directions, hidden := x.Dim(0), x.Dim(1), r.directions, r.hidden
	if max(batch, length) > 1<<29 {
		kernel.Failf("a GPU takes at most 2²⁹ sequences, of at most 2²⁹ steps")
	}
	args.x, args.w = kernel.Addr(x), kernel.Addr(w)
	args.batch, args.length = int32(batch), int32(length)
	if k, groups := b.chooseResident(r, batch, length); groups > 0 {
		args.groups = int32(groups)
		b.runResident(k, args)
		return "spool resident"
	}

	sent, received := r.widths()
	messages := kernel.New(b.alloc, r.dtype, layout.RowMajor, directions, batch, sent*hidden)
	defer messages.Release()
	products := kernel.New(b.alloc, kernel.Wide(r.dtype), layout.RowMajor, directions, batch, received*hidden)
	defer products.Release()
	if args.messages, args.products = kernel.Addr(messages), kernel.Addr(products); !r.backward {
		w = w.Transpose(1, 2)
	}
	for args.round = range args.length + 1 {
		if args.round > 0 {
			b.MatMul(&kernel.MatMul{Out: products, A: messages, B: w})
		}
		enqueue(b, r, threads(directions*batch*hidden), args)
	}
	return "spool and cublaslt"
}

// These mirror kernels/recurrent_resident.cu.
const (
	residentWarps = blockThreads / 32
	residentRing  = 16
	stripBytes    = 64
)

type residentKernel struct {
	recurrence
	entry               string
	units, slices, rows int
	tf32                bool
}

func (k residentKernel) program() program {
	m := k.macros()
	m["UNITS"], m["SLICES"], m["ROWS"], m["HELD"], m["SHARED"], m["TF32"] = k.units, k.slices, k.rows, k.held(), k.shared(), k.tf32
	p := newProgram("recurrent_resident.cu", k.entry, m)
	p.shared = k.shared()
	return p
}

// extents returns those of the weights that a block holds.
func (k residentKernel) extents() (height, depth int) {
	sent, received := k.widths()
	return received * k.units, sent * k.slices * k.units
}

func (k residentKernel) strips() int {
	_, depth := k.extents()
	return ceilDiv(depth*k.dtype.Size(), stripBytes)
}

// fragments counts a thread's pieces of the weights, of 16 bytes each.
func (k residentKernel) fragments() int {
	height, _ := k.extents()
	return ceilDiv(k.strips(), residentWarps) * height / 8
}

// held is how many fragments fit in the registers that the sums and the units leave.
func (k residentKernel) held() int {
	height, _ := k.extents()
	spare := 200 - height*k.rows/32 - 40*ceilDiv(k.rows*k.units, blockThreads)
	if k.backward || k.dtype == tensor.Float32 { // more messages are in flight
		spare -= 40
	}
	return min(k.fragments(), max(spare/4, 1))
}

func (k residentKernel) shared() int {
	height, _ := k.extents()
	return (k.fragments()-k.held()+1)*blockThreads*accessBytes + residentWarps*k.rows*(height+4)*4
}

// chooseResident returns the kernel with the shortest rounds, and among how many groups of
// blocks it shares the teams. That is 0 if separate products would be faster. The times,
// in nanoseconds, are fitted to an H200's.
func (b *backend) chooseResident(r recurrence, batch, length int) (best residentKernel, bestGroups int) {
	const setup, exchange, perUnit, bytesRate = 8000, 700, 4, 40
	if b.info.Arch < 80 || !b.info.Cooperative || r.dtype == tensor.Float64 {
		return best, 0
	}
	directions, hidden := r.directions, r.hidden
	launches, ownRate, libraryRate := 6000.0, 3000.0, 1400.0 // multiply-adds on one multiprocessor
	switch {
	case r.dtype == tensor.Float32 && !b.tf32:
		launches, ownRate, libraryRate = 9000, 180, 150
	case r.dtype == tensor.Float32:
		ownRate, libraryRate = 700, 700
	case hidden%8 != 0: // cuBLASLt's fast kernels want aligned rows
		libraryRate = 150
	}
	work := float64(directions*batch) * float64(r.cell.Gates()*hidden*hidden)
	shortest := launches + work/libraryRate/float64(b.info.Multiprocessors) - float64(setup/length)
	for units := 16; units <= 64; units += 16 {
		for rows := 8; rows*units <= 2*blockThreads; rows *= 2 {
			k := residentKernel{r, "recurrent_resident", units, ceilDiv(hidden, units), rows, b.tf32 && r.dtype == tensor.Float32}
			teams := ceilDiv(batch, rows)
			groups := min(b.info.Multiprocessors/(directions*k.slices), teams)
			if groups == 0 || k.shared() > b.info.MaxShared {
				continue
			}
			height, depth := k.extents()
			turn := float64(exchange+perUnit*rows*units+rows*depth*r.dtype.Size()/bytesRate) + float64(height*depth*rows)/ownRate
			if took := turn * float64(ceilDiv(teams, groups)); took < shortest {
				best, bestGroups, shortest = k, groups, took
			}
		}
	}
	return best, bestGroups
}

func (b *backend) runResident(k residentKernel, args *recurrentArgs) {
	holders := k.directions * k.slices
	fragments := b.scratch(holders * k.fragments() * blockThreads * accessBytes)
	defer fragments.Release()
	rings := b.scratch(k.directions * roundUp(int(args.batch), k.rows) * residentRing * k.strips() * stripBytes)
	defer rings.Release()
	args.fragments, args.messages = fragments.Addr, rings.Addr
	prepare := k
	prepare.entry = "recurrent_prepare"
	enqueue(b, prepare, blocks(holders*k.fragments()), args)
	enqueue(b, k, driver.Config{Grid: driver.Dim{holders * int(args.groups)}, Block: driver.Dim{blockThreads}, Shared: k.shared(), Cooperative: true}, args)
}
