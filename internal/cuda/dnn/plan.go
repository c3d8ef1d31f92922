package dnn

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/cuda/dl"
)

// A Config is an engine with its knobs set.
type Config struct {
	Name     string // the same for the same graph, card and cuDNN: "eng28_k2=1_k13=0"
	Engine   int
	Notes    []Note
	Compiled bool // building its plan runs a compiler, which can take seconds

	desc Descriptor
}

// Configs returns the configurations that a heuristic offers for an operation
// graph, best first. Its failure does not stop the arena.
func (a *Arena) Configs(graph Descriptor, mode HeuristicMode) ([]Config, error) {
	defer func(before error) { a.err = before }(a.err)
	h := a.build(descHeuristic, ref(heuristicGraph, graph), attr(heuristicMode, typeHeuristic, mode))
	count := get[Descriptor](a, h, heuristicResults, typeDescriptor, nil)
	var configs []Config
	for _, d := range a.children(h, heuristicResults, descConfig, count) {
		if c, ok := describe(d); ok {
			configs = append(configs, c)
		}
	}
	return configs, a.err
}

// maxListed bounds an engine's knobs and notes.
const maxListed = 32

func describe(config Descriptor) (Config, bool) {
	a := new(Arena)
	defer a.Destroy()
	engines := a.children(config, configEngine, descEngine, 1)
	if len(engines) == 0 {
		return Config{}, false
	}
	c := Config{desc: config, Engine: int(getOne[int64](a, engines[0], engineIndex, typeInt64))}
	notes, behavior := make([]Note, maxListed), make([]int32, maxListed)
	c.Notes = notes[:get(a, engines[0], engineNumerics, typeNumericalNote, notes)]
	behavior = behavior[:get(a, engines[0], engineBehavior, typeBehaviorNote, behavior)]
	c.Compiled = slices.Contains(behavior, runtimeCompilation)
	if a.err != nil {
		return Config{}, false
	}
	var knobs []string
	for _, k := range a.children(config, configKnobs, descKnobChoice, maxListed) {
		knobs = append(knobs, fmt.Sprintf("_k%d=%d", getOne[int32](a, k, knobType, typeKnob), getOne[int64](a, k, knobValue, typeInt64)))
	}
	slices.Sort(knobs)
	c.Name = fmt.Sprint("eng", c.Engine, strings.Join(knobs, ""))
	return c, true
}

// A Plan is a built configuration. The arena of its Config must outlive it.
type Plan struct {
	Config
	Workspace int // bytes

	handle Handle
	arena  Arena
	plan   Descriptor
	ids    []int
	packs  []*pack
	oldest int
}

// A pack binds a plan's tensors to addresses. The caching allocator hands out
// the same addresses step after step, so packs are kept and used again.
type pack struct {
	pointers  []uintptr
	workspace uintptr
	arena     Arena
	desc      Descriptor
}

const maxPacks = 64

// NewPlan builds c. ids lists the graph's tensors that are not virtual, in the
// order in which Execute will get their addresses.
func (h Handle) NewPlan(c Config, ids []int) (*Plan, error) {
	return h.newPlan(c, ids, ref(planConfig, c.desc))
}

// RestorePlan is NewPlan from what Serialize gave for the same graph, card and
// cuDNN, with no need to compile.
func (h Handle) RestorePlan(c Config, ids []int, serialized []byte) (*Plan, error) {
	return h.newPlan(c, ids, attr(planJSON, typeChar, serialized...))
}

// Serialize returns the plan and its compiled kernels, as JSON that ends in a zero byte.
func (p *Plan) Serialize() ([]byte, error) {
	a := new(Arena)
	text := make([]byte, get[byte](a, p.plan, planJSON, typeChar, nil)+1)
	get(a, p.plan, planJSON, typeChar, text[:len(text)-1])
	return text[:slices.Index(text, 0)+1], a.err
}

func (h Handle) newPlan(c Config, ids []int, source setting) (*Plan, error) {
	defer dl.MendSignals() // some engines are compiled now
	p := &Plan{Config: c, handle: h, ids: ids}
	p.plan = p.arena.build(descPlan, source, attr(planHandle, typeHandle, h))
	p.Workspace = int(getOne[int64](&p.arena, p.plan, planWorkspace, typeInt64))
	if err := p.arena.err; err != nil {
		p.Destroy()
		return nil, err
	}
	return p, nil
}

// Operands is the name under which [dl.Record] lists the addresses given to
// Execute, just before its cudnnBackendExecute.
const Operands = "cudnnBackendExecute operands"

// Execute enqueues the plan. The address of a by-value tensor is in host
// memory that does not move.
func (p *Plan) Execute(pointers []uintptr, workspace uintptr) error {
	bound, err := p.bind(pointers, workspace)
	if err != nil {
		return err
	}
	dl.Note(Operands, pointers...)
	return check(backendExecute, backendExecute.CallRaw(uintptr(p.handle), uintptr(p.plan), uintptr(bound)))
}

func (p *Plan) bind(pointers []uintptr, workspace uintptr) (Descriptor, error) {
	for _, k := range p.packs {
		if k.workspace == workspace && slices.Equal(k.pointers, pointers) {
			return k.desc, nil
		}
	}
	k := &pack{pointers: make([]uintptr, len(pointers)), workspace: workspace}
	copy(k.pointers, pointers)
	k.desc = k.arena.build(descPack,
		attr(packPointers, typePointer, k.pointers...), ints(packIDs, p.ids...), attr(packWorkspace, typePointer, workspace))
	if err := k.arena.err; err != nil {
		k.arena.Destroy()
		return 0, err
	}
	if len(p.packs) < maxPacks {
		p.packs = append(p.packs, k)
	} else {
		p.packs[p.oldest].arena.Destroy()
		p.packs[p.oldest], p.oldest = k, (p.oldest+1)%maxPacks
	}
	return k.desc, nil
}

// Destroy frees the plan. A compiled plan owns its kernels, so work enqueued
// or captured with it must be finished with.
func (p *Plan) Destroy() {
	for _, k := range p.packs {
		k.arena.Destroy()
	}
	p.packs = nil
	p.arena.Destroy()
}
