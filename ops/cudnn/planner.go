package cudnn

import (
	"errors"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// planBudget is the time after which Plan tries no more engines.
const planBudget = 7 * time.Second

func (b *backend) Plan(rehearse []func(kernel.Backend)) kernel.Backend {
	start, planned := time.Now(), *b
	planned.measured = b.tuning > 0 || !b.deterministic
	dry := planned.dried()
	inParallel(len(rehearse), func(i int) { _ = try(func() { rehearse[i](dry) }) })
	contests := dry.rehearsal.contests
	planned.settle(contests, max(planBudget-time.Since(start), planBudget/2, time.Duration(len(contests))*b.tuning))
	return &planned
}

// A rehearsal collects the problems that a dry back end meets.
type rehearsal struct {
	mu        sync.Mutex
	byProblem map[problem]*contest
	contests  []*contest
}

func (r *rehearsal) note(p problem, call any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c, seen := r.byProblem[p]; seen {
		c.calls++
		return
	}
	r.byProblem[p] = newContest(p, call)
	r.contests = append(r.contests, r.byProblem[p])
}

// dried returns a back end that compiles the kernels it is asked to launch, and runs
// nothing. Its memory has no address.
func (b *backend) dried() *backend {
	dry := *b
	dry.rehearsal = &rehearsal{byProblem: map[problem]*contest{}}
	dry.alloc = store.NewAllocator(b.alloc.Home(), nowhere{})
	return &dry
}

func (b *backend) dry() bool { return b.rehearsal != nil }

var errDry = errors.New("a rehearsal cannot use the card")

// enter, through which every use of the stream and of the libraries' handles goes, ends
// a dry back end's call before it can do harm.
func (b *backend) enter() error {
	if b.dry() {
		return errDry
	}
	return b.card.enter()
}

func (b *backend) pin() { kernel.Check(b.enter()) }

func (b *backend) with(f func() error) error {
	if b.dry() {
		return errDry
	}
	return b.card.with(f)
}

// nowhere is a source of memory that is never used.
type nowhere struct{}

func (nowhere) Alloc(size int) (store.Region, error) { return store.Region{Size: size}, nil }
func (nowhere) Free(store.Region)                    {}
func (nowhere) Poison(store.Region)                  {}

// ghost returns a tensor with no memory, whose address is offset elements. Nil strides
// are row-major.
func ghost(dtype tensor.DType, offset int, shape, strides []int) *tensor.Tensor {
	if strides == nil {
		strides = denseStrides(layout.RowMajor, shape)
	}
	n := offset + layout.Span(shape, strides)
	buf := store.Foreign(new(store.Home), store.Region{Size: n * dtype.Size()}, nil)
	return kernel.Over(buf, dtype, layout.RowMajor, n).Strided(offset, shape, strides)
}

// ghostOf returns a ghost that is shaped and aligned like x.
func ghostOf(x *tensor.Tensor) *tensor.Tensor {
	return ghost(x.DType(), int(kernel.Addr(x)%store.Align)/x.DType().Size(), kernel.Shape(x), kernel.Strides(x))
}

// recast returns a copy of a call, with f's stand-in for each of its tensors.
func recast(call any, f func(*tensor.Tensor) *tensor.Tensor) any {
	original := reflect.ValueOf(call).Elem()
	twin := reflect.New(original.Type())
	twin.Elem().Set(original)
	for _, field := range reflect.VisibleFields(original.Type()) {
		at := twin.Elem().FieldByIndex(field.Index)
		if x, ok := at.Interface().(*tensor.Tensor); ok && x != nil {
			at.Set(reflect.ValueOf(f(x)))
		}
	}
	return twin.Interface()
}

// try returns the failure of a kernel in f.
func try(f func()) (err error) {
	defer kernel.Catch(&err)
	f()
	return nil
}

// inParallel calls f for each of 0 to n−1, on all cores. A panic is passed on to the caller.
func inParallel(n int, f func(i int)) {
	var next atomic.Int64
	var failure atomic.Pointer[any]
	var wg sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0)) {
		wg.Go(func() {
			defer func() {
				if r := recover(); r != nil {
					failure.CompareAndSwap(nil, &r)
				}
			}()
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				f(i)
			}
		})
	}
	if wg.Wait(); failure.Load() != nil {
		panic(*failure.Load())
	}
}
