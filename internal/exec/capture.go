package exec

import (
	"bytes"
	"maps"
	"math"
	"reflect"
	"slices"
	"unsafe"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Capture is a step that can be replayed, with what it takes from Go's side.
//
// State in tensors needs no notice. A step that makes such state, or exchanges it for
// another, is not captured, and a Capture is outdated once a tensor that it uses has been
// released. State in Go's variables is made known by [Follow].
type Capture struct {
	replay   *program.Replay
	used     map[*store.Handle]struct{}
	followed []variable
	clocks   []*clock
	indices  []func() // checks of those that the host can see
}

// seal runs the recording as a replay, if one would do all that the step does.
func (p *Capture) seal(r *recording, outputs []*tensor.Tensor) bool {
	if r.bypassed.Load() {
		r.Decline("writes to a tensor without its tape, as Param.Set does")
		return false
	}
	for key, version := range r.seen.Range {
		h := key.(*store.Handle)
		p.used[h], p.followed = struct{}{}, append(p.followed, &contents{h.Buffer, version.(uint64)})
		if h.Buffer.Version() != version {
			r.Decline("reads the values of a tensor that it writes to")
			return false
		}
	}
	// Most handles that are gone were the step's own aliases of one that is still there.
	alive := map[*store.Buffer]bool{}
	for h := range p.used {
		if !r.Made(h.Buffer) {
			alive[h.Buffer] = alive[h.Buffer] || h.Err() == nil
		}
	}
	if slices.Contains(slices.Collect(maps.Values(alive)), false) {
		r.Decline("releases a tensor that it uses, as seeding a generator or replacing state does")
		return false
	}
	maps.DeleteFunc(p.used, func(h *store.Handle, _ struct{}) bool { return h.Err() != nil || !alive[h.Buffer] })
	for _, v := range p.followed {
		v.note() // only now, since the step may change one and change it back
	}
	p.replay = r.Seal(outputs)
	return p.replay != nil
}

// A variable is one of Go's, with its value when the step was captured.
type variable interface {
	note()
	changed() bool
}

// A snapshot has pointers to a variable and to a copy. The copy is typed, so that what
// it points to is not collected, and its address taken by something else.
type snapshot struct{ at, was reflect.Value }

func (s *snapshot) note() {
	s.was = reflect.New(s.at.Type().Elem())
	s.was.Elem().Set(s.at.Elem())
}

// changed compares bits, which works for functions too.
func (s *snapshot) changed() bool {
	bits := func(p reflect.Value) []byte { return unsafe.Slice((*byte)(p.UnsafePointer()), p.Type().Elem().Size()) }
	return !bytes.Equal(bits(s.at), bits(s.was))
}

// The contents of a buffer are a variable once Go has read them.
type contents struct {
	buf     *store.Buffer
	version uint64
}

func (*contents) note()           {}
func (c *contents) changed() bool { return c.buf.Version() != c.version }

// Follow notes that the work is right only while the variables that the pointers lead to
// keep their values, so that a step is recorded again when one changes.
func Follow(c *Context, pointers ...any) {
	for _, p := range pointers {
		if c.Capturing() {
			c.recording.capture.followed = append(c.recording.capture.followed, &snapshot{at: reflect.ValueOf(p)})
		}
	}
}

// A clock is the count of a Tick, and the rate that a replay reads.
type clock struct {
	count  *int
	rate   func() float64
	scalar *tensor.Tensor
	holds  float64
	at     int // how many instructions come before the count
}

// Tick does work at a rate that may depend on a count, and then adds one to that. The
// work gets the rate as a float64 scalar on the device. Each replay asks for the rate and
// counts too; one that is negative or not finite makes the step be recorded again.
func (c *Context) Tick(count *int, rate func() float64, work func(rate *tensor.Tensor)) {
	r := c.recording
	if r == nil {
		work(c.Fill(c.New(tensor.Float64, layout.RowMajor), rate()))
		*count++
		return
	}
	// The scalar is set outside the program, which is then the same at every rate.
	k := &clock{count: count, rate: rate, holds: math.NaN(), scalar: c.Own(kernel.New(r.device.Allocator(), tensor.Float64, layout.RowMajor))}
	k.set(r.device, rate())
	work(k.scalar)
	*count++
	k.at = r.Undo(func() { *count-- })
	if r.capture != nil {
		k.scalar, r.capture.clocks = k.scalar.Retain(), append(r.capture.clocks, k)
	}
}

func (k *clock) set(device kernel.Backend, rate float64) {
	if rate != k.holds {
		device.Map(&kernel.Map{Op: kernel.Fill, Out: k.scalar, P: rate})
		k.holds = rate
	}
}

// Outdated reports whether the step must be recorded again.
func (p *Capture) Outdated() bool {
	for h := range p.used {
		if h.Err() != nil {
			return true
		}
	}
	return slices.ContainsFunc(p.followed, variable.changed)
}

// Replay runs the step again. It does nothing, and returns false, if a rate is out of range.
func (p *Capture) Replay(c *Context) bool {
	o := c.Begin("Replay")
	for _, check := range p.indices {
		check()
	}
	o.End()
	counted, done := 0, 0
	defer func() {
		for _, k := range p.clocks[:counted] {
			if k.at > done {
				*k.count--
			}
		}
	}()
	for _, k := range p.clocks {
		rate := k.rate()
		if !(rate >= 0) || math.IsInf(rate, 0) {
			return false
		}
		k.set(c.backend, rate)
		*k.count++
		counted++
	}
	done, err := p.replay.Run()
	if err != nil {
		panic(err)
	}
	counted = 0
	return true
}

// Release frees what the replays need.
func (p *Capture) Release() {
	if p.replay != nil {
		p.replay.Release()
	}
	for _, k := range p.clocks {
		k.scalar.Release()
	}
	*p = Capture{}
}
