package cudnn

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// ErrNotSupported says that cuDNN has no engine for a graph, on this card and
// under the device's options.
var ErrNotSupported = errors.New("cuDNN has no engine for the graph")

// A Heuristic is one of cuDNN's ways of ranking engines.
type Heuristic int

// The heuristics.
const (
	HeuristicA        Heuristic = iota // quick
	HeuristicB                         // slower to ask, and more often right
	HeuristicFallback                  // engines that work, with no regard to speed
)

var dnnHeuristics = map[Heuristic]dnn.HeuristicMode{HeuristicA: dnn.HeuristicA, HeuristicB: dnn.HeuristicB, HeuristicFallback: dnn.HeuristicFallback}

var dnnTypes = map[tensor.DType]dnn.DataType{
	tensor.Bool: dnn.Boolean, tensor.Uint8: dnn.Uint8, tensor.Int64: dnn.Int64,
	tensor.Float16: dnn.Float16, tensor.BFloat16: dnn.BFloat16, tensor.Float32: dnn.Float32, tensor.Float64: dnn.Float64,
}

// A graphPhase says how far a graph has been built.
type graphPhase int

const (
	describing graphPhase = iota
	validated
	lowered
	ranked
	filtered
	built
	released
)

// phaseMethods names the method that reaches each phase.
var phaseMethods = [...]string{validated: "Validate", lowered: "BuildOperationGraph", ranked: "CreatePlans", filtered: "CheckSupport", built: "BuildPlans"}

// Build makes the graph ready to execute. It runs those of Validate,
// BuildOperationGraph, CreatePlans, CheckSupport and BuildPlans that have not run.
func (g *Graph) Build(heuristics ...Heuristic) error {
	for _, step := range g.steps(heuristics)[min(g.phase, built):] {
		if err := step(); err != nil {
			return err
		}
	}
	return g.ready(built)
}

func (g *Graph) steps(heuristics []Heuristic) []func() error {
	return []func() error{g.Validate, g.BuildOperationGraph, func() error { return g.CreatePlans(heuristics...) }, g.CheckSupport, g.BuildPlans}
}

// Validate returns the first mistake in the description, which cannot change
// afterwards. It needs no card.
func (g *Graph) Validate() error {
	if g.phase == describing {
		g.validate()
	}
	return g.ready(validated)
}

// BuildOperationGraph hands the validated description to cuDNN.
func (g *Graph) BuildOperationGraph() error {
	return g.advance(lowered, func() error {
		g.b.makeRoom()
		g.b.own(g)
		return g.lower()
	})
}

// CreatePlans lists the engines that the heuristics offer, in the order given.
// The default is HeuristicA, then HeuristicFallback.
func (g *Graph) CreatePlans(heuristics ...Heuristic) error {
	return g.advance(ranked, func() error { return g.rank(heuristics) })
}

// CheckSupport drops the engines that the device's options rule out, and returns
// [ErrNotSupported] if none is left.
func (g *Graph) CheckSupport() error { return g.advance(filtered, g.filter) }

// BuildPlans builds the first engine that cuDNN accepts, or returns [ErrNotSupported].
func (g *Graph) BuildPlans() error { return g.advance(built, g.pick) }

// WorkspaceSize returns the bytes that Execute borrows from the device while a
// built graph runs.
func (g *Graph) WorkspaceSize() int {
	if g.plan == nil {
		return 0
	}
	return g.plan.Workspace
}

// Release frees the graph, as closing its device does. A second call does nothing.
func (g *Graph) Release() {
	if g.b != nil && g.b.home().Enter() == nil {
		defer g.b.home().Leave()
		g.b.mu.Lock()
		defer g.b.mu.Unlock()
		g.b.release(g)
	}
	g.phase = released
}

func (g *Graph) destroy() {
	if g.plan != nil {
		if g.plan.Compiled {
			g.b.drain()
		}
		g.plan.Destroy()
	}
	g.arena.Destroy()
	g.plan, g.configs, g.phase = nil, nil, released
}

// ready returns why the graph has not reached a phase.
func (g *Graph) ready(phase graphPhase) error {
	switch {
	case g.err != nil:
		return g.err
	case g.phase == released:
		return store.Invalid("cuDNN graph: it has been released")
	case g.phase < phase:
		return store.Invalid("cuDNN graph: call %s, or Build, first", phaseMethods[g.phase+1])
	}
	return nil
}

// advance runs step, which leads to phase.
func (g *Graph) advance(phase graphPhase, step func() error) (err error) {
	if err := g.ready(phase - 1); err != nil {
		return err
	}
	if g.phase >= phase {
		return store.Invalid("cuDNN graph: %s has run already", phaseMethods[phase])
	}
	if g.b == nil {
		return errNoGraphDevice
	}
	defer kernel.Catch(&err)
	kernel.Check(g.b.home().Enter())
	defer g.b.home().Leave()
	g.b.lock()
	defer g.b.unlock()
	if err = g.b.explain(step()); err == nil {
		g.phase = phase
	}
	return err
}

var errNoGraphDevice = store.Invalid("cuDNN graph: its device is not a GPU")

// build is Build for the back end, which holds the lock and keeps the graph in
// the plan cache. It reports whether cuDNN has an engine.
func (g *Graph) build() bool { return g.list(nil) && g.supported(g.pick()) }

// list is build up to the choice among g.configs.
func (g *Graph) list(heuristics []Heuristic) bool {
	return g.supported(g.Validate()) && g.supported(g.lower()) && g.supported(g.rank(heuristics)) && g.supported(g.filter())
}

// supported fails the operation for any error but a lack of engines, which it keeps in g.err.
func (g *Graph) supported(err error) bool {
	if err != nil {
		g.destroy()
		if g.err = err; !errors.Is(err, ErrNotSupported) {
			g.b.check(err)
		}
	}
	return err == nil
}

func (g *Graph) validate() {
	if len(g.nodes) == 0 {
		g.fail("it has no operation")
	}
	used, rank := map[*GraphTensor]bool{}, 1
	for _, n := range g.nodes {
		if !n.compute.IsFloat() {
			g.fail("%s has the compute type %v, which is not a float", n.op, n.compute)
		}
		for _, t := range n.inputs {
			used[t], rank = true, max(rank, len(t.dims))
		}
	}
	for _, t := range g.tensors {
		_, known := dnnTypes[t.DType()]
		switch {
		case !known || t.byValue && !t.DType().IsFloat():
			g.fail("%s cannot have the type %v", t.name, t.DType())
		case !used[t] && t.producer == nil:
			g.fail("no operation uses the input %s", t.name)
		case !used[t] && t.virtual:
			g.fail("no operation uses %s, the result of %s, and Output was not called on it", t.name, t.producer.op)
		case t.DType() == tensor.Bool && !layout.Dense(t.dims, t.strides):
			g.fail("%s is a tensor of bits, so its strides %v can leave no gaps", t.name, t.strides)
		case t.DType() == tensor.Bool && !t.virtual && len(t.dims) > 1 && t.dims[1]%8 != 0:
			// cuDNN accepts such a mask in float32, and then gives wrong results.
			g.fail("%s is a tensor of bits, so its %d channels must be a multiple of 8", t.name, t.dims[1])
		case t.byValue: // cuDNN repeats only between equal ranks
			t.dims, t.strides = slices.Repeat([]int{1}, rank), slices.Repeat([]int{1}, rank)
		}
		if !t.virtual {
			t.slot, g.operands = len(g.operands), append(g.operands, t)
		}
	}
	g.addrs, g.phase = make([]uintptr, len(g.operands)), validated
}

// describeNodes makes the descriptors of the tensors and operations, which needs no card.
func (g *Graph) describeNodes() []dnn.Descriptor {
	tensors := map[*GraphTensor]dnn.Descriptor{}
	for _, t := range g.tensors {
		tensors[t] = g.arena.Tensor(dnn.Tensor{
			ID: t.id, Type: dnnTypes[t.DType()], Dims: t.dims, Strides: t.strides,
			Alignment: t.alignment, Virtual: t.virtual, ByValue: t.byValue,
		})
	}
	ops := make([]dnn.Descriptor, len(g.nodes))
	for i, n := range g.nodes {
		ops[i] = n.describe(&g.arena, func(t *GraphTensor) dnn.Descriptor { return tensors[t] })
	}
	return ops
}

func (g *Graph) lower() error {
	g.arena.Destroy() // what an earlier attempt left
	g.desc = g.arena.Graph(g.b.dnn, g.describeNodes())
	return refusal(g.arena.Err())
}

// refusal makes cuDNN's objection to a graph that we found valid an ErrNotSupported.
func refusal(err error) error {
	if dnn.Refused(err) {
		return fmt.Errorf("%w: %w", ErrNotSupported, err)
	}
	return err
}

func (g *Graph) rank(heuristics []Heuristic) error {
	if len(heuristics) == 0 {
		heuristics = []Heuristic{HeuristicA, HeuristicFallback}
	}
	g.configs = nil
	var refused error
	for _, h := range heuristics {
		mode, ok := dnnHeuristics[h]
		if !ok {
			return store.Invalid("cuDNN graph: unknown heuristic %d", h)
		}
		configs, err := g.arena.Configs(g.desc, mode)
		if refused = refusal(err); refused != nil && !errors.Is(refused, ErrNotSupported) {
			return err
		}
		for _, c := range configs {
			if !slices.ContainsFunc(g.configs, func(seen dnn.Config) bool { return seen.Name == c.Name }) {
				g.configs = append(g.configs, c)
			}
		}
	}
	if len(g.configs) == 0 {
		return refused
	}
	return nil
}

func (g *Graph) filter() error {
	banned := []dnn.Note{dnn.ReducedPrecisionReduction}
	if g.b.deterministic {
		banned = append(banned, dnn.Nondeterministic)
	}
	if slices.ContainsFunc(g.nodes, func(n *graphNode) bool { return n.convolves && n.inputs[1].DType() == tensor.Float32 }) {
		if banned = append(banned, dnn.DownConvertsInputs); !g.b.tf32 {
			banned = append(banned, dnn.TensorCore)
		}
	}
	offered := len(g.configs)
	g.configs = slices.DeleteFunc(g.configs, func(c dnn.Config) bool {
		return slices.ContainsFunc(c.Notes, func(n dnn.Note) bool { return slices.Contains(banned, n) })
	})
	switch {
	case len(g.configs) > 0:
		return nil
	case offered > 0:
		return fmt.Errorf("%w: its %d engines all lose precision or determinism that the device's options ask for", ErrNotSupported, offered)
	default:
		return ErrNotSupported
	}
}

func (g *Graph) pick() (err error) {
	for _, c := range g.configs {
		if g.plan, err = g.newPlan(c); !errors.Is(err, ErrNotSupported) {
			break
		}
	}
	return err
}

// planKey says all that a compiled plan depends on.
func (g *Graph) planKey(c dnn.Config) string {
	key := fmt.Appendf(nil, "%s with %d multiprocessors, cuDNN %d for CUDA %d, NVRTC %d, %s of %s", g.b.info.Name,
		g.b.info.Multiprocessors, dnn.Version(), dnn.CUDAVersion(), nvrtc.Version(), c.Name, g.description())
	for _, n := range g.nodes { // names need not be unique
		for _, t := range slices.Concat(n.inputs, n.outputs) {
			key = fmt.Append(key, "\n", t.id, t.strides, t.alignment)
		}
	}
	return string(key)
}

// newPlan builds an engine. Compiling one takes about a second, so those are kept on disk.
func (g *Graph) newPlan(c dnn.Config) (*dnn.Plan, error) {
	ids := make([]int, len(g.operands))
	for i, t := range g.operands {
		ids[i] = t.id
	}
	if c.Compiled {
		if serialized, ok := g.b.cubins.Get(g.planKey(c)); ok {
			if plan, err := g.b.dnn.RestorePlan(c, ids, serialized); err == nil {
				return plan, nil
			}
		}
	}
	plan, err := g.b.dnn.NewPlan(c, ids)
	if err == nil && c.Compiled {
		if serialized, err := plan.Serialize(); err == nil {
			g.b.cubins.Put(g.planKey(c), serialized)
		}
	}
	if err = g.b.explain(err); err != nil && !errors.Is(err, store.ErrOutOfMemory) && !errors.Is(err, store.ErrDeviceLost) {
		err = fmt.Errorf("%w: %w", ErrNotSupported, err) // even if it broke: the next engine may not
	}
	return plan, err
}
