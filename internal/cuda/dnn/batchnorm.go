package dnn

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/spoolml/spool/internal/cuda/dl"
)

var (
	cudnnCreateTensor  = Library.Func("cudnnCreateTensorDescriptor")
	cudnnSetTensor     = Library.Func("cudnnSetTensorNdDescriptor")
	cudnnDestroyTensor = Library.Func("cudnnDestroyTensorDescriptor")
	cudnnDeriveBN      = Library.Func("cudnnDeriveBNTensorDescriptor")

	bnTrainingFunc  = Library.Bind(&bnTraining, "cudnnBatchNormalizationForwardTraining")
	bnInferenceFunc = Library.Bind(&bnInference, "cudnnBatchNormalizationForwardInference")
	bnBackwardFunc  = Library.Bind(&bnBackward, "cudnnBatchNormalizationBackward")

	bnTrainingExFunc = Library.Bind(&bnTrainingEx, "cudnnBatchNormalizationForwardTrainingEx")
	bnBackwardExFunc = Library.Bind(&bnBackwardEx, "cudnnBatchNormalizationBackwardEx")
	bnTrainingRoom   = Library.Func("cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize")
	bnBackwardRoom   = Library.Func("cudnnGetBatchNormalizationBackwardExWorkspaceSize")

	// The arguments that have no name are for fusing an addition or an activation.
	bnTrainingEx func(h Handle, mode BatchNormMode, _ int32, alpha, beta *uint64, xDesc Layout, x uintptr, _ Layout, _ uintptr, yDesc Layout, y uintptr,
		paramDesc Layout, scale, bias uintptr, momentum float64, runningMean, runningVar uintptr, epsilon float64, mean, invStd uintptr,
		_, workspace, workspaceBytes, _, _ uintptr) int32
	bnBackwardEx func(h Handle, mode BatchNormMode, _ int32, alphaData, betaData, alphaParam, betaParam *uint64,
		xDesc Layout, x uintptr, _ Layout, _ uintptr, dyDesc Layout, dy uintptr, _ Layout, _ uintptr, dxDesc Layout, dx uintptr,
		paramDesc Layout, scale, _, dScale, dBias uintptr, epsilon float64, mean, invStd uintptr,
		_, workspace, workspaceBytes, _, _ uintptr) int32

	bnTraining func(h Handle, mode BatchNormMode, alpha, beta *uint64, xDesc Layout, x uintptr, yDesc Layout, y uintptr,
		paramDesc Layout, scale, bias uintptr, momentum float64, runningMean, runningVar uintptr, epsilon float64, mean, invStd uintptr) int32
	bnInference func(h Handle, mode BatchNormMode, alpha, beta *uint64, xDesc Layout, x uintptr, yDesc Layout, y uintptr,
		paramDesc Layout, scale, bias, mean, variance uintptr, epsilon float64) int32
	bnBackward func(h Handle, mode BatchNormMode, alphaData, betaData, alphaParam, betaParam *uint64,
		xDesc Layout, x uintptr, dyDesc Layout, dy uintptr, dxDesc Layout, dx uintptr,
		paramDesc Layout, scale, dScale, dBias uintptr, epsilon float64, mean, invStd uintptr) int32
)

// A Layout is a cudnnTensorDescriptor_t, which describes a tensor to the calls
// outside the backend API.
type Layout uintptr

// NewLayout describes a tensor of 4 to 8 axes. Sizes and strides beyond 32
// bits are [NotSupported].
func NewLayout(t DataType, dims, strides []int) (Layout, error) {
	narrow := make([]int32, 0, 2*len(dims))
	for _, list := range [][]int{dims, strides} {
		for _, v := range list {
			if v > math.MaxInt32 {
				return 0, &Error{cudnnSetTensor.Name(), statusNotSupported, fmt.Sprintf("%d does not fit in 32 bits", v)}
			}
			narrow = append(narrow, int32(v))
		}
	}
	return newLayout(func(l Layout) error {
		return call(cudnnSetTensor, uintptr(l), uintptr(t), uintptr(len(dims)),
			uintptr(unsafe.Pointer(&narrow[0])), uintptr(unsafe.Pointer(&narrow[len(dims)])))
	})
}

func newLayout(fill func(Layout) error) (Layout, error) {
	var l Layout
	if err := call(cudnnCreateTensor, uintptr(unsafe.Pointer(&l))); err != nil {
		return 0, err
	}
	if err := fill(l); err != nil {
		return 0, errors.Join(err, l.Destroy())
	}
	return l, nil
}

// Destroy frees the layout.
func (l Layout) Destroy() error { return call(cudnnDestroyTensor, uintptr(l)) }

// A BatchNorm describes the tensors of cuDNN's BatchNormalization calls, in
// which x, y, dy and dx share one layout. It serves one goroutine at a time.
//
// In a [dl.Record], each call's arguments are the device addresses in its
// argument struct, in the order of the fields.
type BatchNorm struct {
	mode         BatchNormMode
	dataType     DataType
	data, params Layout
	factors      [4]uint64
}

// NewBatchNorm describes BatchNorm on a tensor of 4 or 5 axes. Parameters and
// statistics are float64 if t is, and otherwise float32.
func NewBatchNorm(mode BatchNormMode, t DataType, dims, strides []int) (*BatchNorm, error) {
	data, err := NewLayout(t, dims, strides)
	if err != nil {
		return nil, err
	}
	params, err := newLayout(func(l Layout) error { return call(cudnnDeriveBN, uintptr(l), uintptr(data), uintptr(mode)) })
	if err != nil {
		return nil, errors.Join(err, data.Destroy())
	}
	return &BatchNorm{mode: mode, dataType: t, data: data, params: params}, nil
}

// Destroy frees the descriptors.
func (b *BatchNorm) Destroy() { _, _ = b.data.Destroy(), b.params.Destroy() }

// Workspace returns the bytes that a training forward or backward can use. With them,
// in the persistent mode, it takes cuDNN's kernels for channels-last tensors, which are up to
// sixty times as fast as the others.
func (b *BatchNorm) Workspace(h Handle, backward bool) (int, error) {
	var size uintptr
	var err error
	if data := uintptr(b.data); backward {
		err = call(bnBackwardRoom, uintptr(h), uintptr(b.mode), 0, data, 0, data, 0, data, uintptr(b.params), 0, uintptr(unsafe.Pointer(&size)))
	} else {
		err = call(bnTrainingRoom, uintptr(h), uintptr(b.mode), 0, data, 0, data, uintptr(b.params), 0, uintptr(unsafe.Pointer(&size)))
	}
	return int(size), err
}

// A Workspace is scratch memory on the card. The zero Workspace is none.
type Workspace struct {
	Addr  uintptr
	Bytes int
}

func (w Workspace) choose(without, with *dl.Func) *dl.Func {
	if w.Bytes > 0 {
		return with
	}
	return without
}

// A Blend writes Alpha·result + Beta·out to out, which is not read if Beta is 0.
type Blend struct{ Alpha, Beta float64 }

// blend stores a blend's factors in the width that cuDNN reads them in.
func (b *BatchNorm) blend(slot int, f Blend) (alpha, beta *uint64) {
	alpha, beta = &b.factors[2*slot], &b.factors[2*slot+1]
	if b.dataType == Float64 {
		*alpha, *beta = math.Float64bits(f.Alpha), math.Float64bits(f.Beta)
	} else {
		*alpha, *beta = uint64(math.Float32bits(float32(f.Alpha))), uint64(math.Float32bits(float32(f.Beta)))
	}
	return alpha, beta
}

// BatchNormForward holds the arguments of a forward call. In training, either
// pair of statistics may be 0; inference reads only the running ones.
type BatchNormForward struct {
	X, Y, Scale, Bias       uintptr
	RunningMean, RunningVar uintptr
	Mean, InvStd            uintptr
	Momentum, Epsilon       float64
	Blend                   Blend
	Workspace               Workspace
}

// Training enqueues the training forward.
func (b *BatchNorm) Training(h Handle, a BatchNormForward) error {
	f := a.Workspace.choose(bnTrainingFunc, bnTrainingExFunc)
	dl.Note(f.Name(), a.X, a.Y, a.Scale, a.Bias, a.RunningMean, a.RunningVar, a.Mean, a.InvStd)
	alpha, beta := b.blend(0, a.Blend)
	if w := a.Workspace; w.Bytes > 0 {
		return check(f, uintptr(bnTrainingEx(h, b.mode, 0, alpha, beta, b.data, a.X, 0, 0, b.data, a.Y,
			b.params, a.Scale, a.Bias, a.Momentum, a.RunningMean, a.RunningVar, a.Epsilon, a.Mean, a.InvStd, 0, w.Addr, uintptr(w.Bytes), 0, 0)))
	}
	return check(f, uintptr(bnTraining(h, b.mode, alpha, beta, b.data, a.X, b.data, a.Y,
		b.params, a.Scale, a.Bias, a.Momentum, a.RunningMean, a.RunningVar, a.Epsilon, a.Mean, a.InvStd)))
}

// Inference enqueues the inference forward.
func (b *BatchNorm) Inference(h Handle, a BatchNormForward) error {
	dl.Note(bnInferenceFunc.Name(), a.X, a.Y, a.Scale, a.Bias, a.RunningMean, a.RunningVar)
	alpha, beta := b.blend(0, a.Blend)
	return check(bnInferenceFunc, uintptr(bnInference(h, b.mode, alpha, beta, b.data, a.X, b.data, a.Y,
		b.params, a.Scale, a.Bias, a.RunningMean, a.RunningVar, a.Epsilon)))
}

// BatchNormBackward holds the arguments of the training backward. If Mean and
// InvStd are 0, cuDNN computes them again.
type BatchNormBackward struct {
	X, DY, DX, Scale, DScale, DBias uintptr
	Mean, InvStd                    uintptr
	Epsilon                         float64
	DataBlend, ParamBlend           Blend
	Workspace                       Workspace
}

// Backward enqueues the training backward.
func (b *BatchNorm) Backward(h Handle, a BatchNormBackward) error {
	f := a.Workspace.choose(bnBackwardFunc, bnBackwardExFunc)
	dl.Note(f.Name(), a.X, a.DY, a.DX, a.Scale, a.DScale, a.DBias, a.Mean, a.InvStd)
	alphaData, betaData := b.blend(0, a.DataBlend)
	alphaParam, betaParam := b.blend(1, a.ParamBlend)
	if w := a.Workspace; w.Bytes > 0 {
		return check(f, uintptr(bnBackwardEx(h, b.mode, 0, alphaData, betaData, alphaParam, betaParam,
			b.data, a.X, 0, 0, b.data, a.DY, 0, 0, b.data, a.DX, b.params, a.Scale, 0, a.DScale, a.DBias, a.Epsilon, a.Mean, a.InvStd,
			0, w.Addr, uintptr(w.Bytes), 0, 0)))
	}
	return check(f, uintptr(bnBackward(h, b.mode, alphaData, betaData, alphaParam, betaParam,
		b.data, a.X, b.data, a.DY, b.data, a.DX, b.params, a.Scale, a.DScale, a.DBias, a.Epsilon, a.Mean, a.InvStd)))
}
