package autograd

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/program"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A StepFunc is the work of one step. Its inputs are on the tape's device already.
// It returns the tensors that its caller wants to read, if any.
type StepFunc func(t *Tape, inputs []*tensor.Tensor) ([]*tensor.Tensor, error)

// WithReplay makes a compiled step replay on a CPU as it does on a GPU, so that its
// function is no longer called. That saves little time, but lets a machine without a
// GPU test that the function can be replayed.
func WithReplay() Option { return func(s *settings) { s.replay = new(true) } }

// WithoutReplay makes every Run of a compiled step call its function on a GPU too, as on
// a CPU. The step is still fused and planned, but it may read values, decide things in Go
// and use an [Accumulator].
func WithoutReplay() Option { return func(s *settings) { s.replay = new(false) } }

// WithoutFusion makes a compiled step run the kernels that [Train] would, one for one.
func WithoutFusion() Option { return func(s *settings) { s.program.Unfused = true } }

// WithListing makes a compiled step write each new program to w, as it was recorded and
// after each pass that rewrites it, and what keeps the step from being replayed. The text is for people, and may change.
func WithListing(w io.Writer) Option { return func(s *settings) { s.program.Listing = w } }

// maxVariants bounds the replays of one Step, each of which has inputs and outputs of its own.
const maxVariants = 8

// A Step is a compiled StepFunc. It is for one goroutine at a time.
type Step struct {
	dev   tensor.Device
	f     StepFunc
	opts  []Option
	infer bool

	runner   *program.Runner
	variants []*variant       // most recently used first
	outputs  []*tensor.Tensor // of the last Run
	// copies says that the caller keeps outputs, so a replay must not hand out its own.
	copies bool
}

// A variant is the step for inputs of one set of shapes and types.
type variant struct {
	key             string
	capture         *exec.Capture // nil until the second run
	inputs, outputs []*tensor.Tensor
	refs            []int    // of each output's buffer, while the caller has none
	versions        []uint64 // of each input's buffer, as it was filled
}

// Compile returns a Step that does what [Train] does with f, but sees the whole step
// before it runs any of it. It drops work that nothing uses, fuses element-wise
// operations with each other and with sums, computes cheap values again in place of
// saving them, and plans the memory.
//
// On a CPU every Run calls f, and the results have the very bits of Train's. f may read
// values; the work before each read then runs first, by itself.
//
// On a GPU that holds for the first Run with inputs of given shapes, but that half-precision
// intermediates keep more digits unless the device is deterministic. The second Run
// captures the step as a CUDA graph, and from then on that is replayed and f is not called.
// Learning-rate schedules, dropout, loss scaling and BatchNorm's statistics all go on
// advancing, but whatever else f decides or computes in Go is fixed, and reading a value
// that it has just computed is an error. Moving a model, restoring a checkpoint, seeding,
// freezing, adding or merging a LoRA, and changing the fields of a BatchNorm or Dropout layer
// are noticed, and so is a variable that f names to [ops.Context.DependOn]. After any other
// change, call Release.
//
// Every Run calls f while profiling or checking for NaN, and if f reads the values of an input
// or of state that keeps changing, sets a parameter, seeds a generator, or makes or replaces
// state such as an optimizer's.
func Compile(dev tensor.Device, f StepFunc, opts ...Option) *Step {
	return &Step{dev: dev, f: f, opts: slices.Clone(opts)}
}

// Run takes one step on inputs from any device. The tensors that it returns are
// valid until the next Run or Release. It does not wait for the device.
func (s *Step) Run(ctx context.Context, inputs ...*tensor.Tensor) ([]*tensor.Tensor, error) {
	var outputs []*tensor.Tensor
	err := exec.Run(ctx, s.dev, func(c *exec.Context) (err error) {
		inputs = slices.Clone(inputs)
		for i, x := range inputs {
			o := c.Begin("Input")
			inputs[i] = o.Fresh(o.Import(x))
		}
		releaseAll(s.outputs) // only now: an input may have been one of them
		outputs, err = s.run(c, inputs)
		return err
	})
	if releaseAll(s.outputs); err != nil {
		releaseAll(outputs)
		outputs = nil
	}
	s.outputs = outputs
	return slices.Clone(outputs), err
}

func (s *Step) run(c *exec.Context, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
	var set settings
	set.apply(s.opts)
	exec.Require("the step's function", s.f != nil)
	if set.checkNaN {
		return s.call(c, inputs, s.opts)
	}
	replays := set.replays(c.Backend())
	if s.runner == nil {
		set.program.Inference = s.infer
		s.runner = program.NewRunner(c.Backend(), replays, set.program)
	}
	if set.profile != nil {
		return s.profile(c, inputs, set.profile)
	}
	if !replays {
		outputs, _, err := s.record(c, inputs, false)
		return outputs, err
	}
	key := signature(inputs)
	if v := s.take(key); v != nil {
		s.put(v)
		if v.capture == nil {
			return s.capture(c, v, inputs)
		}
		if v.fill(c, inputs); v.capture.Replay(c) {
			v.writeBack(c, inputs)
			return s.handOut(c, v), nil
		}
		s.take(key).release()
	}
	// This run may read values, and makes the state that the next finds in place.
	outputs, _, err := s.record(c, inputs, false)
	if err == nil {
		s.put(&variant{key: key})
	}
	return outputs, err
}

func (s *settings) replays(b kernel.Backend) bool {
	if s.replay != nil {
		return *s.replay
	}
	_, graphs := b.(kernel.Capturer)
	return graphs
}

// call runs f on a tape, and returns its outputs for the caller to release.
func (s *Step) call(c *exec.Context, inputs []*tensor.Tensor, opts []Option) (outputs []*tensor.Tensor, err error) {
	err = run(c, !s.infer, opts, func(t *Tape) error {
		results, err := s.f(t, inputs)
		if err == nil {
			for _, y := range results {
				exec.Alive(y)
			}
			outputs = retainAll(results)
		}
		return err
	})
	return outputs, err
}

// record is call with the kernels run as a program. The outputs are the caller's to
// release even after an error.
func (s *Step) record(c *exec.Context, inputs []*tensor.Tensor, replay bool) ([]*tensor.Tensor, *exec.Capture, error) {
	return c.Record(s.runner, inputs, replay, func(c *exec.Context) ([]*tensor.Tensor, error) {
		aliases := make([]*tensor.Tensor, len(inputs))
		for i, x := range inputs {
			aliases[i] = c.Alias(x)
		}
		// A profile is of the program's kernels, and not of the tape's operations.
		return s.call(c, aliases, append(slices.Clip(s.opts), WithProfile(nil)))
	})
}

func (s *Step) profile(c *exec.Context, inputs []*tensor.Tensor, p *Profile) ([]*tensor.Tensor, error) {
	var events []exec.Event
	s.runner.Observe = func(e program.Event) {
		events = append(events, exec.Event{
			Op: e.Op, Engine: e.Engine, Place: exec.Place{Layer: e.Layer, Backward: e.Backward}, Bytes: e.Bytes, Start: e.Start, End: e.End,
		})
	}
	defer func() { p.add(events) }()
	outputs, _, err := s.record(c, inputs, false)
	return outputs, err
}

// capture takes a step on inputs of v's own, and keeps it for replay if it can.
func (s *Step) capture(c *exec.Context, v *variant, inputs []*tensor.Tensor) (_ []*tensor.Tensor, err error) {
	defer func() {
		if v.capture == nil {
			v.release()
		}
	}()
	for _, x := range inputs {
		v.inputs = append(v.inputs, kernel.New(c.Backend().Allocator(), x.DType(), kernel.Order(x), kernel.Shape(x)...))
	}
	v.fill(c, inputs)
	if v.outputs, v.capture, err = s.record(c, v.inputs, true); err != nil {
		return nil, err
	}
	for _, y := range v.outputs {
		v.refs = append(v.refs, kernel.Handle(y).Buffer.Refs())
	}
	if v.writeBack(c, inputs); v.capture == nil {
		return retainAll(v.outputs), nil
	}
	return s.handOut(c, v), nil
}

func (v *variant) fill(c *exec.Context, inputs []*tensor.Tensor) {
	o := c.Begin("Input", inputs...)
	for i, x := range inputs {
		o.Refill(v.inputs[i], x)
	}
	o.End()
	v.versions = v.versions[:0]
	for _, x := range v.inputs {
		v.versions = append(v.versions, kernel.Handle(x).Buffer.Version())
	}
}

// writeBack gives the caller's inputs what the step has written to v's, as to a cache of keys.
func (v *variant) writeBack(c *exec.Context, inputs []*tensor.Tensor) {
	for i, x := range v.inputs {
		if kernel.Handle(x).Buffer.Version() != v.versions[i] {
			ops.Copy((*ops.Context)(c), inputs[i], x)
		}
	}
}

// handOut returns a replay's outputs for the caller to release.
func (s *Step) handOut(c *exec.Context, v *variant) []*tensor.Tensor {
	if !s.copies {
		return retainAll(v.outputs)
	}
	o, copies := c.Begin("Output", v.outputs...), make([]*tensor.Tensor, len(v.outputs))
	for i, y := range v.outputs {
		copies[i] = o.Copy(o.Like(y, y.DType()), y)
	}
	defer o.End()
	return retainAll(copies)
}

// outputsKept reports whether the caller still holds what a replay would overwrite.
func (v *variant) outputsKept() bool {
	for i, y := range v.outputs {
		if kernel.Handle(y).Buffer.Refs() > v.refs[i] {
			return true
		}
	}
	return false
}

func signature(inputs []*tensor.Tensor) string {
	var key []byte
	for _, x := range inputs {
		key = fmt.Append(key, x.DType(), kernel.Shape(x), kernel.Order(x))
	}
	return string(key)
}

// take removes and returns the variant for key, if there is a current one.
func (s *Step) take(key string) *variant {
	i := slices.IndexFunc(s.variants, func(v *variant) bool { return v.key == key })
	if i < 0 {
		return nil
	}
	v := s.variants[i]
	s.variants = slices.Delete(s.variants, i, i+1)
	switch {
	case v.capture == nil:
	case v.capture.Outdated():
		v.release()
		return nil
	case !s.copies && v.outputsKept():
		v.release() // those are the caller's now
		s.copies = true
		for _, other := range s.variants {
			other.release()
		}
	}
	return v
}

func (s *Step) put(v *variant) {
	if s.variants = slices.Insert(s.variants, 0, v); len(s.variants) > maxVariants {
		s.variants[maxVariants].release()
		s.variants = slices.Delete(s.variants, maxVariants, maxVariants+1)
	}
}

func (v *variant) release() {
	releaseAll(v.inputs)
	releaseAll(v.outputs)
	if v.capture != nil {
		v.capture.Release()
	}
	*v = variant{key: v.key}
}

// Release frees the graphs, the planned memory and the last outputs. A later Run starts afresh.
func (s *Step) Release() {
	releaseAll(s.outputs)
	for _, v := range s.variants {
		v.release()
	}
	if s.runner != nil {
		s.runner.Release()
	}
	s.outputs, s.variants = nil, nil
}

func retainAll(xs []*tensor.Tensor) []*tensor.Tensor {
	kept := make([]*tensor.Tensor, len(xs))
	for i, x := range xs {
		kept[i] = x.Retain()
	}
	return kept
}

func releaseAll(xs []*tensor.Tensor) {
	for _, x := range xs {
		x.Release()
	}
}
