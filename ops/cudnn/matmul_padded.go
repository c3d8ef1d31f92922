package cudnn

import (
	"cmp"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

// cuBLASLt's fast kernels want each line of a matrix to be whole accesses, and are several
// times as quick as the rest. So with a size such as a vocabulary of 50,257, it can pay
// to multiply copies that zeros fill out.

// paddedCall returns m with a ghost in place of each matrix that needs such a copy.
func paddedCall(m *kernel.MatMul) (_ *kernel.MatMul, changed bool) {
	whole := accessBytes / m.A.DType().Size()
	sizes := [3]int{m.A.Dim(1), m.A.Dim(2), m.B.Dim(2)} // M, K and N
	p := *m
	matrices := [...]struct {
		x             **tensor.Tensor
		rows, columns *int
	}{{&p.A, &sizes[0], &sizes[1]}, {&p.B, &sizes[1], &sizes[2]}, {&p.Out, &sizes[0], &sizes[2]}}
	for _, matrix := range matrices {
		line := matrix.columns
		if transposedMatrix(*matrix.x).Transposed {
			line = matrix.rows
		}
		*line = ceilDiv(*line, whole) * whole
	}
	for _, matrix := range matrices {
		x, shape, order := *matrix.x, []int{m.Out.Dim(0), *matrix.rows, *matrix.columns}, layout.RowMajor
		stored := transposedMatrix(x)
		if stored.Transposed {
			order = layout.Order{0, 2, 1}
		}
		if x.Len() != layout.Len(shape) || stored.Leading%whole != 0 || stored.Alignment < accessBytes {
			*matrix.x, changed = ghost(x.DType(), 0, shape, denseStrides(order, shape)), true
		}
	}
	if p.Out != m.Out {
		p.Bias, p.Addend = nil, nil
	}
	return &p, changed
}

func paddedFamily(b *backend, m *kernel.MatMul) (_ family, ok bool) {
	if m.A.DType().Size() != 2 || m.Bias != nil && m.Addend != nil {
		return family{}, false
	}
	p, changed := paddedCall(m)
	return b.productProblem(p).algorithms(b).wrapped("padded_", func(e engine) engine { return paddedProduct{e} }), changed
}

type paddedProduct struct{ engine }

func (e paddedProduct) run(b *backend, call any) string {
	m := call.(*kernel.MatMul)
	p, _ := paddedCall(m)
	var copies []*tensor.Tensor
	defer func() {
		for _, x := range copies {
			x.Release()
		}
	}()
	for i, x := range [...]*tensor.Tensor{m.A, m.B, m.Out} {
		at := [...]**tensor.Tensor{&p.A, &p.B, &p.Out}[i]
		if *at == x {
			continue
		}
		room := kernel.New(b.alloc, x.DType(), kernel.Order(*at), kernel.Shape(*at)...)
		if *at, copies = room, append(copies, room); at != &p.Out {
			b.copyLines(room, x)
		}
	}
	name := e.engine.run(b, p)
	switch addend := cmp.Or(m.Addend, m.Bias); {
	case p.Out == m.Out:
	case addend == nil && m.Out.DType().Size() == 2:
		b.copyLines(m.Out, p.Out)
	default:
		back := kernel.Map{Op: kernel.Copy, Out: m.Out, A: p.Out.Strided(0, kernel.Shape(m.Out), kernel.Strides(p.Out))}
		if addend != nil {
			back.Op, back.B = kernel.Add, addend.Expand(kernel.Shape(m.Out)...)
		}
		b.Map(&back)
	}
	return name + " padded"
}

type linesArgs struct {
	to, from lines
	batch    int
	teams    teams
}

// lines is a batch of matrices, as kernels/lines.cu takes it.
type lines struct {
	data                           uintptr
	batchStep, step, count, length int
}

// copyLines copies as much of from as fits into the corner of to, and fills the rest with
// zeros. Both are stored by rows, or both by columns.
func (b *backend) copyLines(to, from *tensor.Tensor) {
	outer := 1
	if transposedMatrix(to).Transposed {
		outer = 2
	}
	of := func(x *tensor.Tensor) lines {
		return lines{kernel.Addr(x), kernel.Strides(x)[0], kernel.Strides(x)[outer], x.Dim(outer), x.Dim(3 - outer)}
	}
	args := linesArgs{to: of(to), from: of(from), batch: to.Dim(0)}
	args.teams = newTeams(args.batch*args.to.count, args.to.length, 16, true)
	enqueue(b, typedKernel{file: "lines.cu", entry: "copy_lines"}, blocks(args.teams.blocks(args.batch*args.to.count)), &args)
}
