package cpu

import (
	"github.com/spoolml/spool/internal/cpu/dense"
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// A recurrence takes length + 1 rounds in either sense. Each round but the first
// multiplies the messages of the last by the weights: going forward a message is h,
// and going back the gradient of W·h. The first round forward only sends the starting
// state, and the last one back only takes its gradient. The weights are packed once,
// but a few sequences going forward read them in place.

func (b *backend) Recurrent(r *kernel.Recurrent) string {
	return computing(r.X.DType(), recur[float32], recur[float64], nil)(b, r)
}

func (b *backend) RecurrentGrad(g *kernel.RecurrentGrad) string {
	return computing(g.W.DType(), recurGrad[float32], recurGrad[float64], nil)(b, g)
}

// A shard is one task's units of some sequences, in one direction.
type shard[T dense.Float] struct {
	direction, first, rows, unit, units int

	multiply func(round int) // sets products from the messages of a round
	products []T             // a row's are width apart
	width    int
	spare    [3][]T // each with room for a row's gates
}

// A recurrence is what the forward and the backward share.
type recurrence[T dense.Float] struct {
	loops                             *vec.Kernels[T]
	narrow                            tensor.DType // the weights' type
	lengths                           []int64
	order                             [4]int // which of the weights' blocks each product of a unit takes
	batch, length, directions, hidden int
	in, out                           int // numbers for each unit: in a message, and in a product
	rowParts, unitParts               int
	shards                            []shard[T]
	messages                          []T      // [2, directions, batch, stride]
	narrowed                          array[T] // the same in the weights' type, if the products take that
	stride                            int
}

// divide cuts the work by sequences, which need not wait for one another, if each core
// can keep all the weights and has rows enough. Otherwise it cuts the weights.
func (r *recurrence[T]) divide() {
	const (
		cachedWeights = 128 << 10 // elements
		tileRows      = 4         // fewer take as long
		roundWork     = 1 << 17   // the fewest multiply-adds that are worth a wait for each round
	)
	weights, workers := r.in*r.out*r.hidden*r.hidden, ceilDiv(parallel.Workers(), r.directions)
	work := float64(weights) * float64(max(r.batch, tileRows))
	workers = int(min(float64(workers), 1+work*float64(r.length)/productWork))
	r.rowParts, r.unitParts = min(workers, ceilDiv(r.batch, tileRows)), 1
	if most := int(min(float64(workers), work/roundWork, float64(ceilDiv(r.hidden, 16)))); most > 1 && (weights > cachedWeights || most > r.rowParts) {
		r.rowParts, r.unitParts = min(workers/most, r.rowParts), most
	}
}

// prepare makes the shards, each with its share of w, and returns the engine that they use.
func (r *recurrence[T]) prepare(l *loan, w *tensor.Tensor, backward bool) string {
	r.divide()
	r.narrow = w.DType()
	r.stride = dense.Padded(r.in*r.hidden) | 16 // an odd number of cache lines
	r.messages = borrow[T](l, 2*r.directions*r.batch*r.stride)
	width, rows := 16*ceilDiv(ceilDiv(r.hidden, 16), r.unitParts), ceilDiv(r.batch, r.rowParts)
	room := rooms[T](l, r.directions*r.rowParts*r.unitParts, dense.Squared(rows)*dense.Squared(r.out*width), 4*width, 4*width, 4*width)
	for i, room := range room {
		share, part := i/r.rowParts, i%r.rowParts
		first, end := parallel.Span(r.batch, r.rowParts, part)
		unit, units := r.unitsOf(share)
		r.shards = append(r.shards, shard[T]{share / r.unitParts, first, end - first, unit, units, nil, room[0], dense.Squared(r.out * units), [3][]T(room[1:])})
	}
	switch {
	case !backward && r.batch <= dense.FewRows:
		r.readInPlace(widened[T](l, w))
	case r.narrow == tensor.BFloat16 && dense.BFloatPanelsPay(rows, r.out*width, r.in*r.hidden):
		r.packBFloat(l, w, backward, rows, r.out*width)
		return dense.Squares
	default:
		r.packWide(l, w, backward)
	}
	return "packed"
}

// messageAt returns the offset of the first message that a shard's sequences send in a round.
func (r *recurrence[T]) messageAt(p *shard[T], round int) int {
	return ((round%2*r.directions+p.direction)*r.batch + p.first) * r.stride
}

// unitsOf returns those of a share of the weights. Shares are numbered by direction first.
func (r *recurrence[T]) unitsOf(share int) (first, n int) {
	lo, hi := parallel.Span(ceilDiv(r.hidden, 16), r.unitParts, share%r.unitParts)
	return 16 * lo, min(16*hi, r.hidden) - 16*lo
}

// A visit is one sequence's turn in a round.
type visit[T dense.Float] struct {
	*shard[T]
	round, row int
	state      int // the offset of the shard's units in a state
	product    []T // gate after gate; nil in the first round
	message    []T // from the shard's first unit on
}

func (r *recurrence[T]) run(f func(v *visit[T])) {
	round := func(round, task int) {
		p := &r.shards[task]
		if round > 0 {
			p.multiply(round - 1)
		}
		v := &visit[T]{shard: p, round: round}
		for i := range p.rows {
			at := r.messageAt(p, round) + i*r.stride + p.unit
			v.row, v.message = p.first+i, r.messages[at:]
			if v.state = (p.direction*r.batch+v.row)*r.hidden + p.unit; round > 0 {
				v.product = p.products[i*p.width:][:r.out*p.units]
			}
			if f(v); r.narrow.Size() == 2 {
				r.narrowMessages(v, at)
			}
		}
	}
	if r.unitParts > 1 {
		parallel.Rounds(r.length+1, len(r.shards), round)
		return
	}
	parallel.Do(len(r.shards), parallel.Workers(), func(task, _ int) {
		for i := range r.length + 1 {
			round(i, task)
		}
	})
}

// narrowMessages gives a visit's messages the precision of the weights, as a product's operands have.
func (r *recurrence[T]) narrowMessages(v *visit[T], at int) {
	for i := range r.in {
		if part := v.message[i*r.hidden:][:v.units]; r.narrowed.absent() {
			roundThrough(part, part, r.narrow, as[byte](v.spare[2]))
		} else {
			r.narrowed.store(part, at+i*r.hidden, 1)
		}
	}
}

// locate returns the number of a visit's ith step among all, and whether its sequence has that step.
func (r *recurrence[T]) locate(v *visit[T], i int) (step int, active bool) {
	if v.direction == 1 {
		i = r.length - 1 - i
	}
	return (v.row*r.length+i)*r.directions + v.direction, r.lengths == nil || int64(i) < r.lengths[v.row]
}

// of returns a visit's part of a state, which may be nil.
func (v *visit[T]) of(state []T) []T {
	if state == nil {
		return nil
	}
	return state[v.state:][:v.units]
}

// start sets a visit's part of a state, from nil for zeros.
func (v *visit[T]) start(state, from []T) {
	part := v.of(state)
	clear(part[copy(part, v.of(from)):])
}

// at returns the offset of a visit's units in the ith of the n parts of a step.
func (r *recurrence[T]) at(v *visit[T], step, n, i int) int { return (step*n+i)*r.hidden + v.unit }

func recur[T dense.Float](b *backend, k *kernel.Recurrent) string {
	l := &loan{b: b}
	defer l.release()
	gates, kept := k.Cell.Gates(), k.Cell.Notes()
	r := &recurrence[T]{
		loops: vec.For[T](), lengths: kernel.Data[int64](k.Lengths), in: 1, out: gates,
		batch: k.Y.Dim(0), length: k.Y.Dim(1), directions: k.Y.Dim(2), hidden: k.Y.Dim(3), order: [...]int{0, 1, 2, 3},
	}
	copy(r.order[:], k.Order)
	engine := r.prepare(l, k.W, false)
	x, notes, entered := arrayOf[T](k.X), arrayOf[T](k.Notes), arrayOf[T](k.Entered)
	y, carried, bias := kernel.Data[T](k.Y), kernel.Data[T](k.Carried), kernel.Data[T](k.Bias)
	hs, cs := kernel.Data[T](k.EndH), kernel.Data[T](k.EndC)
	r.run(func(v *visit[T]) {
		h, c, n := v.of(hs), v.of(cs), v.units
		if v.round == 0 {
			v.start(hs, kernel.Data[T](k.StartH))
			v.start(cs, kernel.Data[T](k.StartC))
			copy(v.message, h)
			return
		}
		step, active := r.locate(v, v.round-1)
		at := r.at(v, step, 1, 0)
		if entered.write(h, at, 1); carried != nil && c != nil {
			copy(carried[at:], c)
		} else if carried != nil {
			copy(carried[at:], h)
		}
		cell := cell[T]{r.loops, n}
		if active {
			var inputs [4][]T
			for i := range gates {
				if inputs[i] = x.read(v.spare[0][i*n:], r.at(v, step, gates, i), 1, n); bias != nil {
					u := cell.part(v.product, i)
					cell.apply(kernel.Add, u, u, bias[r.at(v, v.direction, gates, i):])
				}
			}
			cell.advance(k.Cell, v.spare[1], h, c, inputs, v.product)
			copy(y[at:], h)
		} else {
			clear(y[at:][:n])
			clear(v.spare[1])
		}
		for i := range kept {
			notes.write(cell.part(v.spare[1], i), r.at(v, step, kept, i), 1)
		}
		copy(v.message, h)
	})
	return engine
}

func recurGrad[T dense.Float](b *backend, g *kernel.RecurrentGrad) string {
	l := &loan{b: b}
	defer l.release()
	gates, kept := g.Cell.Gates(), g.Cell.Notes()
	r := &recurrence[T]{
		loops: vec.For[T](), lengths: kernel.Data[int64](g.Lengths), in: gates, out: 1,
		batch: g.DX.Dim(0), length: g.DX.Dim(1), directions: g.DX.Dim(2), hidden: g.W.Dim(2),
	}
	engine := r.prepare(l, g.W, true)
	notes, dx, du := arrayOf[T](g.Notes), arrayOf[T](g.DX), arrayOf[T](g.DU)
	dy, carried, dhs, dcs := kernel.Data[T](g.DY), kernel.Data[T](g.Carried), kernel.Data[T](g.DStartH), kernel.Data[T](g.DStartC)
	r.run(func(v *visit[T]) {
		dh, dc, cell := v.of(dhs), v.of(dcs), cell[T]{r.loops, v.units}
		if v.round == 0 {
			v.start(dhs, kernel.Data[T](g.DEndH))
			v.start(dcs, kernel.Data[T](g.DEndC))
		} else {
			cell.apply(kernel.Add, dh, dh, v.product)
		}
		if v.round == r.length {
			return
		}
		step, active := r.locate(v, r.length-1-v.round)
		at, slopes := r.at(v, step, 1, 0), v.spare[1]
		if active {
			var noted [4][]T
			for i := range kept {
				noted[i] = notes.read(v.spare[0][i*v.units:], r.at(v, step, kept, i), 1, v.units)
			}
			if dy != nil {
				cell.apply(kernel.Add, dh, dh, dy[at:])
			}
			cell.retreat(g.Cell, slopes, dh, dc, noted, rest(carried, at), v.spare[2])
		} else {
			clear(slopes)
		}
		for i := range gates {
			slope := cell.part(slopes, i)
			if dx.write(slope, r.at(v, step, gates, i), 1); g.Cell == kernel.GRU && i == 2 {
				slope = cell.part(slopes, 3)
			}
			du.write(slope, r.at(v, step, gates, i), 1)
			copy(v.message[i*r.hidden:], slope)
		}
	})
	return engine
}
