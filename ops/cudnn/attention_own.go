package cudnn

import (
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// ownAttention is Spool's own engine, which kernels/attention.cuh describes.
type ownAttention struct{}

// maxHeadSize is the most features whose sums a warp can hold in its registers.
const maxHeadSize = 256

func (b *backend) Attends(dtype tensor.DType, features, values int) bool {
	least := attentionKernel{pass: keyGradPass, dtype: dtype, features: roundUp(features, 16), values: roundUp(values, 16)}
	least.tiling = tiling{least.leastWarps(), 1, 16, 1}
	return max(features, values) <= maxHeadSize && least.shared() <= b.info.MaxShared
}

func (ownAttention) destroy() {}

func (ownAttention) run(b *backend, call any) string {
	g := call.(*kernel.AttentionGrad)
	if max(g.Q.Dim(2), g.K.Dim(2)) > 1<<29 {
		kernel.Failf("a GPU attends over at most 2²⁹ queries and keys")
	}
	if g.DY == nil {
		b.attendForward(asOneHead(*g))
		return string(EngineSpool)
	}
	if g.DBias != nil && g.Causal() { // the kernel passes by what no query sees
		b.Map(&kernel.Map{Op: kernel.Fill, Out: g.DBias})
	}
	passes := []attentionPass{queryGradPass, keyGradPass | valueGradPass}
	if (g.Q.Dim(3)+g.V.Dim(3))*kernel.Wide(g.Q.DType()).Size() > 4*maxHeadSize {
		passes = []attentionPass{queryGradPass, keyGradPass, valueGradPass}
	}
	b.withScratch(g.LogSumExp.Len()*termsSize(g.Q.DType()), func(terms uintptr) {
		for _, pass := range passes {
			b.attend(b.attentionKernel(pass, g), g, terms, g.K.Dim(2))
		}
	})
	return string(EngineSpool)
}

// asOneHead makes the lone queries of each group's heads the rows of one head, which
// reads its keys once.
func asOneHead(g kernel.AttentionGrad) *kernel.AttentionGrad {
	size := g.Q.Dim(1) / g.K.Dim(1)
	if g.Q.Dim(2) > 1 || size == 1 || g.Causal() || g.Kept != nil {
		return &g
	}
	for _, p := range [...]**tensor.Tensor{&g.Q, &g.Y, &g.Bias, &g.Blocked} {
		if x := *p; x != nil {
			s := kernel.Strides(x)
			*p = x.Strided(0, []int{x.Dim(0), g.K.Dim(1), size, x.Dim(3)}, []int{s[0], size * s[1], s[1], s[3]})
		}
	}
	return &g
}

type mergeArgs struct {
	y, parts, logSumExp, residue uintptr
	shares, rows, values         int
	loop                         loop[[2]int]
}

// attendForward shares out the keys too if the queries alone cannot fill the card, as when
// a model generates text.
func (b *backend) attendForward(g *kernel.AttentionGrad) {
	const leastShare = 128 // whole spans
	k, keys := b.attentionKernel(forwardPass, g), g.K.Dim(2)
	share := roundUp(ceilDiv(keys, max(2*b.info.Multiprocessors/k.blocksFor(g), 1)), leastShare)
	if keys <= 2*share || g.LogSumExp != nil {
		b.attend(k, g, 0, keys)
		return
	}
	part, shape, shares := *g, g.Y.Shape(), ceilDiv(keys, share)
	shape[0] *= shares
	part.Y = kernel.New(b.alloc, k.dtype, layout.RowMajor, shape...)
	defer part.Y.Release()
	part.LogSumExp = kernel.New(b.alloc, kernel.Wide(k.dtype), layout.RowMajor, shape[:3]...)
	defer part.LogSumExp.Release()
	if k.bias {
		part.Residue = kernel.New(b.alloc, kernel.Wide(k.dtype), layout.RowMajor, shape[:3]...)
		defer part.Residue.Release()
	}
	b.attend(k, &part, 0, share)
	l := layout.NewLoop(kernel.Shape(g.Y), kernel.Strides(g.Y), kernel.Strides(part.Y))
	enqueue(b, typedKernel{"attention_chores.cu", "merge_shares", k.dtype}, threads(g.Y.Len()), &mergeArgs{
		kernel.Addr(g.Y), kernel.Addr(part.Y), kernel.Addr(part.LogSumExp), kernel.Addr(part.Residue),
		shares, g.Y.Len() / shape[3], shape[3], newLoop[[2]int](&l),
	})
}

func roundUp(n, step int) int { return ceilDiv(n, step) * step }

func termsSize(dtype tensor.DType) int { return 4 * kernel.Wide(dtype).Size() }

// An attentionPass says which results a launch makes.
type attentionPass uint8

const (
	forwardPass attentionPass = 1 << iota
	queryGradPass
	keyGradPass
	valueGradPass
)

// byKey reports whether a block keeps keys, and not queries.
func (p attentionPass) byKey() bool { return p >= keyGradPass }

// A tiling says that each of a block's warps keeps stack times 16 rows, and meets
// span of the others at a time, and how many blocks should share a multiprocessor.
type tiling struct{ warps, stack, span, blocks int }

func (t tiling) rows() int { return 16 * t.warps * t.stack }

type attentionKernel struct {
	pass             attentionPass
	dtype            tensor.DType
	features, values int
	tiling
	bias, blocked, dropout, recall, fold, aligned, tf32, warpgroups bool
}

func (k attentionKernel) program() program {
	file, entry := "attention_backward.cu", "attention_key_grad"
	switch k.pass {
	case forwardPass:
		file, entry = "attention_forward.cu", "attention_forward"
	case queryGradPass:
		entry = "attention_query_grad"
	}
	p := newProgram(file, entry, macros{
		"T": k.dtype, "FEATURES": k.features, "VALUES": k.values, "THREADS": 32 * k.warps, "STACK": k.stack, "SPAN": k.span,
		"BIAS": k.bias, "BLOCKED": k.blocked, "DROPOUT": k.dropout, "RECALL": k.recall, "FOLD": k.fold, "ALIGNED": k.aligned, "TF32": k.tf32,
		"WANT_K": k.pass&keyGradPass != 0, "WANT_V": k.pass&valueGradPass != 0, "SHARED": k.shared(), "BLOCKS": k.blocks, "WARPGROUPS": k.warpgroups,
	})
	p.shared = k.shared()
	return p
}

// shared returns the size of the kernel's struct Shared.
func (k attentionKernel) shared() int {
	gap, alignment := accessBytes, accessBytes
	if k.warpgroups {
		gap, alignment = 0, 1024
	}
	tile := func(rows, width int) int { return roundUp(rows*(width*k.dtype.Size()+gap), alignment) }
	extras := k.span * k.rows() / 4 // the masks
	if k.pass.byKey() {
		extras += k.span * termsSize(k.dtype)
	}
	stages := 2 * (tile(k.span, k.features) + tile(k.span, k.values) + roundUp(extras, alignment))
	if k.pass == forwardPass {
		return max(tile(k.rows(), k.features)+stages, tile(k.rows(), k.values))
	}
	return tile(k.rows(), k.features) + tile(k.rows(), k.values) + stages
}

// held returns the tensor of which each block keeps some rows.
func (k attentionKernel) held(g *kernel.AttentionGrad) *tensor.Tensor {
	if k.pass.byKey() {
		return g.K
	}
	return g.Q
}

func (k attentionKernel) blocksFor(g *kernel.AttentionGrad) int {
	x := k.held(g)
	return x.Dim(0) * x.Dim(1) * ceilDiv(x.Dim(2), k.rows())
}

func (b *backend) hasWarpgroups() bool {
	return b.info.Arch == 90 && nvrtc.PTXArch == 0 && nvrtc.Version() >= 12000
}

func (b *backend) attentionKernel(pass attentionPass, g *kernel.AttentionGrad) attentionKernel {
	dtype := g.Q.DType()
	k := attentionKernel{
		pass: pass, dtype: dtype, features: roundUp(g.Q.Dim(3), 16), values: roundUp(g.V.Dim(3), 16),
		bias: g.Bias != nil, blocked: g.Blocked != nil, dropout: g.Dropout != 0,
		fold: dtype.Size() == 2 && g.Bias == nil && g.Scale > 0, aligned: rowsAligned(g), tf32: b.tf32 && dtype == tensor.Float32,
		warpgroups: dtype.Size() == 2 && b.hasWarpgroups(), recall: pass != forwardPass && g.Kept != nil,
	}
	k.tiling = k.bestTiling(k.held(g).Dim(2))
	for k.shared() > b.info.MaxShared { // Attends has seen the least fit
		switch {
		case k.stack > 1:
			k.stack /= 2
		case k.warps > 4:
			k.warps = 4
		case k.span > 16:
			k.span /= 2
		default:
			k.warps /= 2
		}
	}
	return k
}

// leastWarps is as many as fetch a row at once.
func (k attentionKernel) leastWarps() int {
	return ceilPow2(ceilDiv(max(k.features, k.values)*k.dtype.Size(), 32*accessBytes))
}

// bestTiling returns what was fastest on an H200 for a tensor of so many rows.
func (k attentionKernel) bestTiling(rows int) tiling {
	size := max(k.features, k.values)
	switch {
	case k.warpgroups && size <= 64:
		blocks := 4
		if k.pass.byKey() || k.bias || !k.aligned { // they need more registers
			blocks = 3
		}
		return tiling{4, 1, 64, blocks}
	case k.warpgroups:
		return tiling{4, 1, 64, 1}
	case k.dtype.Size() > 2 && size > 64: // so that a multiprocessor has eight warps
		if k.pass.byKey() || rows <= 64 {
			return tiling{4, 1, 16, 1}
		}
		return tiling{8, 1, 32, 1}
	case k.dtype.Size() > 2 || size > 128:
		return tiling{4, 1, 32, 1}
	case size > 64 && rows > 64 && !k.pass.byKey():
		return tiling{4, 2, 32, 1}
	}
	return tiling{4, 1, 64, 1}
}

type headArgs struct {
	data    uintptr
	strides [4]int
}

func headsOf(x *tensor.Tensor) headArgs {
	if x == nil {
		return headArgs{}
	}
	return headArgs{kernel.Addr(x), [4]int(kernel.Strides(x))}
}

type attentionArgs struct {
	q, k, v, y, dy, dq, dk, dv, bias, blocked                              headArgs
	logSumExp, residue, dBias, terms, stream, kept                         uintptr
	batch, heads, groupSize, queries, keys, features, values, reach, share int32
	dropped                                                                uint32
	scale, gain                                                            float64
}

// operandsOf lists the tensors of heads. A forward call has only the first four.
func operandsOf(g *kernel.AttentionGrad) [8]*tensor.Tensor {
	return [...]*tensor.Tensor{g.Q, g.K, g.V, g.Y, g.DY, g.DQ, g.DK, g.DV}
}

// rowsAligned reports whether each row of each operand is made of whole accesses.
func rowsAligned(g *kernel.AttentionGrad) bool {
	w := widthOf(g.Q.DType())
	for _, x := range operandsOf(g) {
		if x == nil {
			continue
		}
		w = w.aligned(x).dividing(x.Dim(3))
		for axis, stride := range kernel.Strides(x)[:3] {
			if x.Dim(axis) > 1 {
				w = w.dividing(stride)
			}
		}
	}
	return w == widthOf(g.Q.DType())
}

// attend launches k, with a row of blocks for each share of the keys.
func (b *backend) attend(k attentionKernel, g *kernel.AttentionGrad, terms uintptr, share int) {
	heads, keys, dropout := g.Q.Dim(1), g.K.Dim(2), kernel.Dropout{P: g.Dropout}
	enqueue(b, k, driver.Config{Grid: driver.Dim{k.blocksFor(g), ceilDiv(keys, share)}, Block: driver.Dim{32 * k.warps}, Shared: k.shared()}, &attentionArgs{
		headsOf(g.Q), headsOf(g.K), headsOf(g.V), headsOf(g.Y), headsOf(g.DY), headsOf(g.DQ), headsOf(g.DK), headsOf(g.DV), headsOf(g.Bias), headsOf(g.Blocked),
		kernel.Addr(g.LogSumExp), kernel.Addr(g.Residue), kernel.Addr(g.DBias), terms, kernel.Addr(g.State), kernel.Addr(g.Kept),
		int32(g.Q.Dim(0)), int32(heads), int32(heads / g.K.Dim(1)), int32(g.Q.Dim(2)), int32(keys), int32(g.Q.Dim(3)), int32(g.V.Dim(3)), int32(g.Reach), int32(share),
		uint32(uint64(dropout.Threshold()*0x1p32) - 1), g.Scale, 1 / (1 - g.Dropout),
	})
}
