package program

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// This file makes a Recorder a kernel.Backend, which documents the methods. Each says
// only which tensors its kernel writes.

type backend = kernel.Backend

var _ backend = (*Recorder)(nil)

func (r *Recorder) Device() tensor.Device       { return r.runner.device.Device() }
func (r *Recorder) Allocator() *store.Allocator { return r.runner.promises }
func (r *Recorder) Now() kernel.Moment          { return r.runner.device.Now() }
func (r *Recorder) Fusion() kernel.Fusion       { return r.runner.device.Fusion() }

// Upload runs at once, since it depends on no other work.
func (r *Recorder) Upload(x *tensor.Tensor) *tensor.Tensor { return r.runner.device.Upload(x) }

func (r *Recorder) Fused(*kernel.Fused) { panic("spool: only a program makes fused kernels") }

func (r *Recorder) CastAll(k *kernel.CastAll) {
	record(r, "CastAll", k, plain(backend.CastAll), writes(each(k.To)...))
}

func (r *Recorder) Map(k *kernel.Map) { record(r, "Map", k, plain(backend.Map), writes(&k.Out)) }

func (r *Recorder) Reduce(k *kernel.Reduce) {
	record(r, "Reduce", k, plain(backend.Reduce), writes(&k.Out))
}

type softmax struct {
	Y, X *tensor.Tensor
	Log  bool
}

func (r *Recorder) Softmax(y, x *tensor.Tensor, log bool) {
	k := &softmax{y, x, log}
	record(r, "Softmax", k, plain(func(b backend, k *softmax) { b.Softmax(k.Y, k.X, k.Log) }), writes(&k.Y))
}

type cumSum struct {
	Y, X      *tensor.Tensor
	Backwards bool
}

func (r *Recorder) CumSum(y, x *tensor.Tensor, backwards bool) {
	k := &cumSum{y, x, backwards}
	record(r, "CumSum", k, plain(func(b backend, k *cumSum) { b.CumSum(k.Y, k.X, k.Backwards) }), writes(&k.Y))
}

type cumProd struct{ Y, X, DY, DX *tensor.Tensor }

func (r *Recorder) CumProd(y, x *tensor.Tensor) {
	k := &cumProd{Y: y, X: x}
	record(r, "CumProd", k, plain(func(b backend, k *cumProd) { b.CumProd(k.Y, k.X) }), writes(&k.Y))
}

func (r *Recorder) CumProdGrad(dx, dy, x, y *tensor.Tensor) {
	k := &cumProd{y, x, dy, dx}
	record(r, "CumProdGrad", k, plain(func(b backend, k *cumProd) { b.CumProdGrad(k.DX, k.DY, k.X, k.Y) }), writes(&k.DX))
}

type indexing struct {
	Dst, Src, Index *tensor.Tensor
	Axis            int
}

func (r *Recorder) Gather(out, src, index *tensor.Tensor, axis int) {
	k := &indexing{out, src, index, axis}
	record(r, "Gather", k, plain(func(b backend, k *indexing) { b.Gather(k.Dst, k.Src, k.Index, k.Axis) }), writes(&k.Dst))
}

func (r *Recorder) ScatterAdd(dst, src, index *tensor.Tensor, axis int) {
	k := &indexing{dst, src, index, axis}
	record(r, "ScatterAdd", k, plain(func(b backend, k *indexing) { b.ScatterAdd(k.Dst, k.Src, k.Index, k.Axis) }), updates(&k.Dst))
}

func (r *Recorder) Mixer() kernel.Mixer {
	if r.runner.device.Mixer() == nil {
		return nil
	}
	return r
}

func (r *Recorder) Mix(k *kernel.Mix) {
	record(r, "Mix", k, plain(func(b backend, k *kernel.Mix) { b.Mixer().Mix(k) }), writes(&k.Y))
}

func (r *Recorder) MixGrad(k *kernel.Mix) {
	record(r, "MixGrad", k, plain(func(b backend, k *kernel.Mix) { b.Mixer().MixGrad(k) }), updates(&k.DTable), writes(&k.DWeights))
}

type topK struct {
	Values, Indices, X *tensor.Tensor
	Largest            bool
}

func (r *Recorder) TopK(values, indices, x *tensor.Tensor, largest bool) {
	k := &topK{values, indices, x, largest}
	record(r, "TopK", k, plain(func(b backend, k *topK) { b.TopK(k.Values, k.Indices, k.X, k.Largest) }), writes(&k.Values, &k.Indices))
}

func (r *Recorder) Random(k *kernel.Random) {
	record(r, "Random", k, plain(backend.Random), writes(&k.Out), updates(&k.State))
}

// Dropout takes its place in the stream at once, and leaves the drawing to a map. That
// can be fused, moved and repeated, and always has the same mask.
func (r *Recorder) Dropout(d *kernel.Dropout) *tensor.Tensor {
	before, err := r.Allocator().Alloc(d.State.Len() * tensor.Int64.Size())
	kernel.Check(err)
	reserve, offset := kernel.Over(before, tensor.Int64, layout.RowMajor, d.State.Len()), d.State.Select(0, 1)
	r.Map(&kernel.Map{Op: kernel.Copy, Out: reserve, A: d.State})
	r.Map(&kernel.Map{Op: kernel.Affine, Out: offset, A: offset, P: 1, Q: float64(kernel.Blocks(d.X.Len()))})
	r.DropoutGrad(d, reserve)
	return reserve
}

type dropoutGrad struct {
	kernel.Dropout
	Reserve *tensor.Tensor
}

func (r *Recorder) DropoutGrad(d *kernel.Dropout, reserve *tensor.Tensor) {
	if reserve.DType() != tensor.Int64 || r.runner.Unfused {
		k := &dropoutGrad{kernel.Dropout{Y: d.Y, X: d.X, P: d.P}, reserve}
		record(r, "Dropout", k, plain(func(b backend, k *dropoutGrad) { b.DropoutGrad(&k.Dropout, k.Reserve) }), writes(&k.Y))
		return
	}
	r.Map(&kernel.Map{Op: kernel.Affine, Out: d.Y, A: d.X, P: 1 / (1 - d.P), Q: math.Copysign(0, -1)})
	// An element's uniform is the one that its place in memory numbers.
	in := r.begin("Drop")
	in.loop = loop{op: kernel.ClampGrad, p: d.Threshold(), q: math.Inf(1)}
	r.note(int(in.p * 0x1p24))
	y := d.Y.Strided(0, []int{d.Y.Len()}, []int{1})
	r.operand(in, y, store.Write)
	r.operand(in, y, store.Read)
	stream := r.operand(in, reserve, store.Read)
	stream.view = view{value: stream.value, dtype: tensor.Float32, random: true, rank: 1}
	stream.dims[0], stream.steps[0] = y.Len(), 1
	for k := range in.operands {
		in.operands[k].view = in.operands[k].flat(layout.RowMajor)
	}
	r.append(in)
}

func (r *Recorder) MatMul(k *kernel.MatMul) string {
	return record(r, "MatMul", k, backend.MatMul, writes(&k.Out))
}

func (r *Recorder) Conv(k *kernel.Conv) string {
	own := *k
	own.Lean = r.runner.Inference // a server holds its weights once
	return record(r, "Conv", &own, backend.Conv, writes(&own.Y))
}

func (r *Recorder) ConvInputGrad(k *kernel.Conv) string {
	return record(r, "ConvInputGrad", k, backend.ConvInputGrad, writes(&k.X))
}

func (r *Recorder) ConvWeightGrad(k *kernel.Conv) string {
	return record(r, "ConvWeightGrad", k, backend.ConvWeightGrad, writes(&k.W))
}

func (r *Recorder) Pool(k *kernel.Pool) {
	record(r, "Pool", k, plain(backend.Pool), writes(&k.Y, &k.Indices))
}

func (r *Recorder) PoolGrad(k *kernel.Pool) {
	record(r, "PoolGrad", k, plain(backend.PoolGrad), writes(&k.X))
}

func (r *Recorder) BatchNorm(k *kernel.BatchNorm) string {
	running := updates()
	if k.Training {
		running = updates(&k.RunningMean, &k.RunningVar, &k.Count)
	}
	return record(r, "BatchNorm", k, backend.BatchNorm, writes(&k.Y, &k.Mask, &k.Mean, &k.InvStd, &k.Variance), running)
}

func (r *Recorder) BatchNormGrad(k *kernel.BatchNormGrad) string {
	sums := writes()
	if k.Total == nil {
		sums = writes(&k.DScale, &k.DBias)
	}
	return record(r, "BatchNormGrad", k, backend.BatchNormGrad, writes(&k.DX, &k.DResidual), sums)
}

func (r *Recorder) RowNorm(k *kernel.RowNorm) {
	record(r, "RowNorm", k, plain(backend.RowNorm), writes(&k.Y, &k.Mean, &k.InvStd))
}

func (r *Recorder) RowNormGrad(k *kernel.RowNormGrad) {
	record(r, "RowNormGrad", k, plain(backend.RowNormGrad), writes(&k.DX, &k.DScale, &k.DBias))
}

func (r *Recorder) Resize(k *kernel.Resize) {
	record(r, "Resize", k, plain(backend.Resize), writes(&k.Y))
}

func (r *Recorder) ResizeGrad(k *kernel.Resize) {
	record(r, "ResizeGrad", k, plain(backend.ResizeGrad), writes(&k.X))
}

func (r *Recorder) Attends(dtype tensor.DType, features, values int) bool {
	return r.runner.device.Attends(dtype, features, values)
}

func (r *Recorder) Attention(k *kernel.Attention) string {
	return record(r, "Attention", k, backend.Attention, writes(&k.Y, &k.LogSumExp, &k.Residue, &k.Kept))
}

func (r *Recorder) AttentionGrad(k *kernel.AttentionGrad) string {
	return record(r, "AttentionGrad", k, backend.AttentionGrad, writes(&k.DQ, &k.DK, &k.DV, &k.DBias))
}

func (r *Recorder) Recurrent(k *kernel.Recurrent) string {
	return record(r, "Recurrent", k, backend.Recurrent, writes(&k.Y, &k.EndH, &k.EndC, &k.Notes, &k.Entered, &k.Carried))
}

func (r *Recorder) RecurrentGrad(k *kernel.RecurrentGrad) string {
	return record(r, "RecurrentGrad", k, backend.RecurrentGrad, writes(&k.DX, &k.DU, &k.DStartH, &k.DStartC))
}

func (r *Recorder) CrossEntropy(k *kernel.CrossEntropy) {
	record(r, "CrossEntropy", k, plain(backend.CrossEntropy), writes(&k.Loss, &k.LogSumExp, &k.Total))
}

type crossEntropyGrad struct {
	kernel.CrossEntropy
	DX, DY *tensor.Tensor
}

func (r *Recorder) CrossEntropyGrad(ce *kernel.CrossEntropy, dx, dy *tensor.Tensor) {
	k := &crossEntropyGrad{*ce, dx, dy}
	record(r, "CrossEntropyGrad", k, plain(func(b backend, k *crossEntropyGrad) { b.CrossEntropyGrad(&k.CrossEntropy, k.DX, k.DY) }), writes(&k.DX))
}

// Update is a barrier, so that whatever can fail before it does so with the weights unchanged.
func (r *Recorder) Update(k *kernel.Update) {
	state := []**tensor.Tensor{&k.Skips}
	for i := range k.Params {
		p := &k.Params[i]
		state = append(state, &p.Value, &p.Step, &p.State[0], &p.State[1], &p.State[2])
	}
	in := describe(r, "Update", k, plain(backend.Update), updates(state...))
	in.barrier = true
	r.append(in)
}

type many struct {
	Scalar *tensor.Tensor
	Xs     []*tensor.Tensor
}

func (r *Recorder) SumSquares(out *tensor.Tensor, xs []*tensor.Tensor) {
	k := &many{out, xs}
	record(r, "SumSquares", k, plain(func(b backend, k *many) { b.SumSquares(k.Scalar, k.Xs) }), writes(&k.Scalar))
}

func (r *Recorder) ScaleAll(xs []*tensor.Tensor, factor *tensor.Tensor) {
	k := &many{factor, xs}
	record(r, "ScaleAll", k, plain(func(b backend, k *many) { b.ScaleAll(k.Xs, k.Scalar) }), updates(each(xs)...))
}

// An External is work on tensors that is no kernel, such as a collective or a check
// on the host. It keeps its place among the rest.
type External struct {
	// Label tells it from other work on tensors of the same shapes: Run may stand in
	// for that of any External with the same one.
	Label          string
	Reads, Updates []*tensor.Tensor
	// Run must use the tensors in the External that it is given, and no others.
	Run func(b kernel.Backend, e *External)
}

// External notes e.
func (r *Recorder) External(e *External) {
	in := describe(r, "External", e, plain(func(b backend, e *External) { e.Run(b, e) }), updates(each(e.Updates)...))
	in.barrier = true
	r.append(in)
}
