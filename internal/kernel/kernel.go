// Package kernel is the contract between package ops and the back ends.
//
// ops has checked every argument and allocated every result, so a kernel checks
// nothing but what only it can know. Unless a method says otherwise:
//
//   - tensors are on the back end's device (any host memory, for a CPU) and have
//     at least one element; they may start at any element offset;
//   - results are uninitialised, and overlap no argument;
//   - a nil tensor is an absent option, or a result that nobody wants;
//   - "dense" means without gaps or repeats, and says nothing about the stride
//     of an axis of size 1;
//   - half-precision arithmetic is done in float32 and rounded once;
//   - a kernel queues its work and does not wait for the device;
//   - failure is a call of [Fail], after which no scratch memory stays allocated.
//
// All methods are safe for concurrent use.
package kernel

import (
	"reflect"
	"time"

	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// A Backend runs kernels on one device. Methods that return a string name the
// engine that ran, for the profiler.
type Backend interface {
	// Device returns the device that users hold.
	Device() tensor.Device
	// Allocator lends the memory for results and scratch.
	Allocator() *store.Allocator
	// Upload copies a dense host tensor to a new one on the device, with the
	// same strides. The caller may change x as soon as it returns. Under
	// capture the graph keeps the values.
	Upload(x *tensor.Tensor) *tensor.Tensor
	// Now notes the moment at which the work queued so far ends.
	Now() Moment

	Map(*Map)
	Reduce(*Reduce)
	// Fusion says what Fused takes.
	Fusion() Fusion
	Fused(*Fused)
	CastAll(*CastAll)
	// Softmax works along axis 1 of contiguous float [outer, n, inner] tensors.
	Softmax(y, x *tensor.Tensor, log bool)
	// CumSum sets y to the running sums along axis 1, from its end if backwards. The two are
	// contiguous [outer, n, inner], and float32, float64 or int64.
	CumSum(y, x *tensor.Tensor, backwards bool)
	// CumProd is CumSum for products of floats, which it carries in float64.
	CumProd(y, x *tensor.Tensor)
	// CumProdGrad writes dx, like the other three, without dividing: it is y[i−1]·tail[i], where
	// tail[i] = dy[i] + x[i+1]·tail[i+1] is carried in float64.
	CumProdGrad(dx, dy, x, y *tensor.Tensor)
	// Gather sets out[i…] = src[i… with index[i…] on axis]. The int64 index has
	// out's shape, and src too but along axis. All have any strides; any dtype.
	Gather(out, src, index *tensor.Tensor, axis int)
	// ScatterAdd is Gather's adjoint: dst[i… with index[i…] on axis] += src[i…].
	// dst is dense, of a float type or int64. It gives the same bits on every run
	// on a CPU, and on a GPU with the determinism option.
	ScatterAdd(dst, src, index *tensor.Tensor, axis int)
	// Mixer returns nil unless the back end has those kernels. It runs nothing.
	Mixer() Mixer
	// TopK writes each row's k largest or smallest values, in order, and their
	// int64 places. x is contiguous [rows, n], float or int64, and the results
	// [rows, k]. NaN counts as largest, and of equal values the first comes first.
	TopK(values, indices, x *tensor.Tensor, largest bool)
	Random(*Random)
	// Dropout returns what DropoutGrad needs besides dy, which the caller releases.
	Dropout(*Dropout) (reserve *tensor.Tensor)
	// DropoutGrad takes dy as X and writes dx to Y, laid out as in the forward.
	DropoutGrad(d *Dropout, reserve *tensor.Tensor)

	MatMul(*MatMul) string
	// Conv writes Y from X, W, Bias and Act.
	Conv(*Conv) string
	// ConvInputGrad writes dx to X, from dy in Y and from W.
	ConvInputGrad(*Conv) string
	// ConvWeightGrad writes dw to W, from dy in Y and from X.
	ConvWeightGrad(*Conv) string
	// Pool writes Y and Indices from X.
	Pool(*Pool)
	// PoolGrad writes all of dx to X, from dy in Y and from Indices.
	PoolGrad(*Pool)
	BatchNorm(*BatchNorm) string
	BatchNormGrad(*BatchNormGrad) string
	RowNorm(*RowNorm)
	RowNormGrad(*RowNormGrad)
	// Resize writes Y from X.
	Resize(*Resize)
	// ResizeGrad writes all of dx to X, from dy in Y.
	ResizeGrad(*Resize)
	// Attends reports whether Attention takes heads of these sizes. It runs nothing.
	Attends(dtype tensor.DType, features, values int) bool
	Attention(*Attention) string
	AttentionGrad(*AttentionGrad) string
	Recurrent(*Recurrent) string
	RecurrentGrad(*RecurrentGrad) string
	CrossEntropy(*CrossEntropy)
	// CrossEntropyGrad writes dx, shaped like X, from what CrossEntropy wrote and
	// from dy, which is contiguous and like Loss. dx may be the very same elements as X.
	CrossEntropyGrad(ce *CrossEntropy, dx, dy *tensor.Tensor)

	// Update applies one optimizer step to all of its parameters together.
	Update(*Update)
	// SumSquares sets the float64 scalar out to the sum of the squares of all
	// elements of xs, which are dense and of any float types. It is finite if
	// they are, short of float32 overflow in a square.
	SumSquares(out *tensor.Tensor, xs []*tensor.Tensor)
	// ScaleAll multiplies xs, as above, in place by the float64 scalar factor.
	ScaleAll(xs []*tensor.Tensor, factor *tensor.Tensor)
}

// A Moment is a time on a device's clock.
type Moment interface {
	// Since waits for the moment and returns the time from an earlier one.
	Since(Moment) time.Duration
	Release()
}

// A Capturer is a Backend that can replay work.
type Capturer interface {
	// Capture calls record with a back end for the same device that runs
	// nothing, but notes each kernel. It has a stream and a store.Pool of its own,
	// so other goroutines carry on, and its tensors cannot be read until Capture
	// returns. The same calls have been made once before, uncaptured, so that
	// plans and modules exist. If record panics, Capture cleans up first.
	Capture(record func(Backend)) Graph
}

// A Forker is a Backend that can run two kernels at once.
type Forker interface {
	// Fork returns a back end whose work follows all that has been queued here, and may run
	// beside what is queued next. It takes products, convolutions, Maps and Reduces.
	Fork() Backend
	// Join makes the work that is queued next follow that of the forks.
	Join()
}

// A Planner is a Backend that can get ready for a whole step at once.
type Planner interface {
	// Plan compiles what a step needs and chooses its engines, in parallel and in
	// bounded time, measuring on scratch memory. Each function makes one of the
	// step's calls on the Backend that it is given, with tensors that have shapes,
	// strides and types but no memory: their buffers' address is 0. The functions
	// run concurrently, and a failure in one is left for the real call to meet.
	//
	// The result is a Capturer for the same device, stream and allocator, on which
	// the step runs with those engines every time.
	Plan(rehearse []func(Backend)) Backend
}

// A Graph is captured work.
type Graph interface {
	// Launch queues the work on the device's stream.
	Launch()
	Release()
}

// Fail aborts the operation in progress; ops adds its name and shapes.
func Fail(err error) {
	if deferred, ok := err.(*tensor.Error); ok { //nolint:errorlint // only the failure of a kernel itself
		panic(deferred)
	}
	panic(&tensor.Error{Err: err})
}

// Check calls Fail unless err is nil.
func Check(err error) {
	if err != nil {
		Fail(err)
	}
}

// Failf aborts the operation in progress for misuse.
func Failf(format string, args ...any) { Fail(store.Invalid(format, args...)) }

// Options returns opts, and fails if one is nil.
func Options[Option any](opts []Option) []Option {
	for i, opt := range opts {
		if v := reflect.ValueOf(opt); !v.IsValid() || v.Kind() == reflect.Func && v.IsNil() {
			Failf("option %d is nil", i+1)
		}
	}
	return opts
}

// Catch, when deferred, turns a failed operation into *err. Other panics go on.
func Catch(err *error) {
	switch r := recover().(type) {
	case nil:
	case *tensor.Error:
		*err = r
	default:
		panic(r)
	}
}
