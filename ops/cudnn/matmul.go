package cudnn

import (
	"fmt"

	"github.com/spoolml/spool/internal/cuda/blaslt"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

const (
	matMulWorkspace = 32 << 20 // what cuBLASLt asks for on Hopper
	maxTunedMatMuls = 8
	// maxMatMulBatch is the most that all of cuBLASLt's kernels take, as a grid's z extent.
	maxMatMulBatch = 65535
)

var blasTypes = map[tensor.DType]blaslt.DataType{
	tensor.Float16: blaslt.Float16, tensor.BFloat16: blaslt.BFloat16, tensor.Float32: blaslt.Float32, tensor.Float64: blaslt.Float64,
}

func (b *backend) MatMul(m *kernel.MatMul) string {
	if batch := m.Out.Dim(0); batch > maxMatMulBatch {
		for start := 0; start < batch; start += maxMatMulBatch {
			part := *m
			for _, x := range [...]**tensor.Tensor{&part.Out, &part.A, &part.B, &part.Addend} {
				if *x != nil {
					*x = (*x).Slice(0, start, start+maxMatMulBatch, 1)
				}
			}
			b.MatMul(&part)
		}
		return productEngine
	}
	engine := b.solve(b.productProblem(m), m)
	b.rectify(m.Out, m.Act) // cuBLASLt's own ReLU does not promise to pass NaN on
	return engine
}

const productEngine = "cublaslt"

// A productProblem is Outᵀ = Bᵀ·Aᵀ, since cuBLASLt reads a matrix by columns. Its Bias
// says that cuBLASLt may add it.
type productProblem struct {
	blaslt.Problem
	HasBias bool
}

func (b *backend) productProblem(m *kernel.MatMul) productProblem {
	shape := kernel.Shape(m.Out)
	p := blaslt.Problem{
		Type: blasTypes[m.A.DType()], OutType: blasTypes[m.Out.DType()], TF32: b.tf32,
		Batch: shape[0], M: shape[2], N: shape[1], K: kernel.Shape(m.A)[2],
		A: transposedMatrix(m.B), B: transposedMatrix(m.A), C: transposedMatrix(m.Out),
		Bias: m.Bias != nil && shape[0] == 1 && kernel.Addr(m.Bias)%store.Align == 0, Add: m.Addend != nil,
	}
	p.C.Alignment = alignmentOf(kernel.Addr(m.Addend), p.C.Alignment)
	return productProblem{p, m.Bias != nil}
}

// transposedMatrix describes the transpose of each matrix of x, [batch, rows, columns].
func transposedMatrix(x *tensor.Tensor) blaslt.Matrix {
	shape, strides, size := kernel.Shape(x), kernel.Strides(x), x.DType().Size()
	inner, outer := 2, 1
	if shape[2] > 1 && (strides[2] != 1 || shape[1] > 1 && strides[1] < shape[2]) {
		inner, outer = 1, 2
	}
	m := blaslt.Matrix{Transposed: inner == 1, Leading: shape[inner]}
	if shape[outer] > 1 {
		m.Leading = strides[outer]
	}
	if shape[0] > 1 {
		m.BatchStride = strides[0]
	}
	// No kernel asks for more than 16 bytes, and a finer key would only mean more plans.
	m.Alignment = alignmentOf(kernel.Addr(x)|uintptr(m.BatchStride*size), 16)
	return m
}

func (p productProblem) families(b *backend, call any) []family {
	list := []family{p.algorithms(b)}
	if !b.measured {
		return list
	}
	if f, ok := paddedFamily(b, call.(*kernel.MatMul)); ok {
		list = append(list, f)
	}
	return list
}

func (p productProblem) algorithms(b *backend) family {
	count := 1
	if b.measured {
		count = maxTunedMatMuls
	}
	return family{prefix: productEngine, list: func() ([]candidate, resource, error) {
		problem := p.Problem
		plan, err := b.blas.NewPlan(problem, count, matMulWorkspace)
		if err != nil && problem.Bias {
			problem.Bias = false
			plan, err = b.blas.NewPlan(problem, count, matMulWorkspace)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%w: %w", errUnfit, b.explain(err))
		}
		candidates := make([]candidate, plan.Algorithms())
		for i := range candidates {
			candidates[i] = ready(fmt.Sprint(productEngine, i), productAlgorithm{plan, i, problem.Bias})
		}
		return candidates, productPlan{plan}, nil
	}}
}

type productPlan struct{ *blaslt.Plan }

func (p productPlan) destroy() { p.Destroy() }

// A productAlgorithm is an engine.
type productAlgorithm struct {
	plan     *blaslt.Plan
	index    int
	addsBias bool
}

func (productAlgorithm) destroy() {}

func (e productAlgorithm) run(b *backend, call any) string {
	m := call.(*kernel.MatMul)
	operands := blaslt.Operands{A: kernel.Addr(m.B), B: kernel.Addr(m.A), C: kernel.Addr(m.Out), Addend: kernel.Addr(m.Addend)}
	if e.addsBias {
		operands.Bias = kernel.Addr(m.Bias)
	}
	if !b.dry() {
		b.withScratch(e.plan.Workspace(e.index), func(workspace uintptr) {
			operands.Workspace = workspace
			b.check(e.plan.Run(b.stream, e.index, operands))
		})
	}
	if !e.addsBias {
		b.addAlong(2, m.Out, m.Bias)
	}
	return productEngine
}
