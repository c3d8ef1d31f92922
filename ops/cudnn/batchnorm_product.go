package cudnn

import (
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/kernel"
)

// This file holds the BatchNorm whose input or gradient is a product that is never stored,
// which kernels/batchnorm_product.cuh describes.

const (
	productNormEngine = "spool product"

	// leastRemade is the size of a product below which much of it would stay in L2, so that
	// reading it costs less than making it again.
	leastRemade = 64 << 20

	stripChannels = 32
	productStages = 3
)

type productNormKernel struct {
	normFormula
	xDepth, dyDepth, strips, bands, stack int
	dy, sums, writes                      bool
}

func (k productNormKernel) threads() int { return 32 * k.strips * k.bands }
func (k productNormKernel) rows() int    { return 16 * k.stack * k.bands }

// shared returns the size of the stages, which the kernel checks.
func (k productNormKernel) shared() int {
	size, streams, places := 2*accessBytes, 0, k.rows()*(k.strips|1)*4
	for _, depth := range [...]int{k.xDepth, k.dyDepth} {
		if depth > 0 {
			size += k.rows() * (2*depth + accessBytes)
		} else {
			size += 2 * accessBytes
		}
	}
	for _, read := range [...]bool{k.dy && k.dyDepth == 0, k.second, k.residual, k.xDepth == 0} {
		if read {
			streams++
		}
	}
	if k.writes {
		streams = max(streams, 1)
	}
	if k.mask {
		size += places * 4
	}
	return productStages * (size + streams*places*accessBytes)
}

func (k productNormKernel) program() program {
	p := k.normFormula.program("batchnorm_product.cu", "batchnorm_product", macros{
		"V": 8, "THREADS": k.threads(), "X_DEPTH": k.xDepth, "DY_DEPTH": k.dyDepth, "STRIPS": k.strips, "STACK": k.stack, "STAGES": productStages,
		"DY": k.dy, "SUMS": k.sums, "WRITES": k.writes, "SHARED": k.shared(), "ALIGNED": true, "WARPGROUPS": 0, "TF32": false,
	})
	p.shared = k.shared()
	return p
}

// shaped gives k as many warps as have registers for the filters, and the largest stages that fit.
func (k productNormKernel) shaped(channels, shared int) productNormKernel {
	const mostStrips, mostStack = 8, 8
	strips, warps := ceilDiv(channels, stripChannels), 8
	switch k.xDepth, k.dyDepth = roundUp(k.xDepth, 16), roundUp(k.dyDepth, 16); {
	case k.xDepth+k.dyDepth <= 32:
		warps = 16
	case k.xDepth+k.dyDepth <= 96:
		warps = 12
	}
	k.strips = ceilDiv(strips, ceilDiv(strips, mostStrips))
	k.bands, k.stack = warps/k.strips, mostStack
	for _, size := range [...]*int{&k.stack, &k.bands, &k.strips} {
		for k.shared() > shared && *size > 1 {
			*size--
		}
	}
	return k
}

type normFilter struct {
	at    uintptr
	depth int
}

type productNormArgs struct {
	normArgs
	xFilter, dyFilter             normFilter
	offset, dy, dy2, out, tickets uintptr
	variance, dScale, dBias       uintptr
	eps                           float64
	running                       runningArgs
}

func (b *backend) productNormArgs(n *kernel.Norm) *productNormArgs {
	// The first ticket is that of the running statistics.
	args := &productNormArgs{normArgs: newNormArgs(n), offset: kernel.Addr(n.Offset), tickets: b.tickets + 4, eps: n.Eps}
	if n.Filter != nil {
		args.xFilter = normFilter{kernel.Addr(n.Filter), n.Filter.Dim(1)}
	}
	return args
}

// productPass launches one of the passes.
func (b *backend) productPass(k productNormKernel, args *productNormArgs) {
	const reserved = 2 << 10 // for the kernel's own tables
	k.xDepth, k.dyDepth = args.xFilter.depth, args.dyFilter.depth
	k = k.shaped(args.channels, b.info.MaxShared-reserved)
	groups := ceilDiv(args.channels, k.strips*stripChannels)
	splits := max(min(b.info.Multiprocessors/groups, ceilDiv(args.rows, k.rows())), 1)
	if k.sums {
		parts := b.scratch(groups * splits * 2 * k.strips * stripChannels * 4)
		defer parts.Release()
		args.parts = parts.Addr
	}
	enqueue(b, k, driver.Config{Grid: driver.Dim{groups, splits}, Block: driver.Dim{k.threads()}, Shared: k.shared()}, args)
}

func (b *backend) normalizeProduct(f *kernel.BatchNorm) string {
	args, bare := b.productNormArgs(&f.Norm), normFormula{dtype: f.X.DType(), act: noActivation}
	args.out, args.variance, args.running = kernel.Addr(f.Y), kernel.Addr(f.Variance), b.running(f)
	b.productPass(productNormKernel{normFormula: bare, sums: true}, args)
	b.productPass(productNormKernel{normFormula: newNormFormula(&f.Norm, nil), writes: true}, args)
	return productNormEngine
}

func (b *backend) normalizeProductGrad(g *kernel.BatchNormGrad) string {
	n := backwardNorm(g)
	args, formula := b.productNormArgs(&n), newNormFormula(&n, g.DY2)
	args.dy, args.dy2, args.out = kernel.Addr(g.DY), kernel.Addr(g.DY2), kernel.Addr(g.DResidual)
	args.dScale, args.dBias = kernel.Addr(g.DScale), kernel.Addr(g.DBias)
	if g.DYFilter != nil {
		args.dyFilter = normFilter{kernel.Addr(g.DYFilter), g.DYFilter.Dim(0)}
	}
	b.productPass(productNormKernel{normFormula: formula, dy: true, sums: true, writes: g.DResidual != nil}, args)
	if g.DResidual != nil { // it is the gradient that the activation let through
		args.dy, args.dyFilter, formula = args.out, normFilter{}, normFormula{dtype: formula.dtype, act: noActivation}
	}
	args.out = kernel.Addr(g.DX)
	b.productPass(productNormKernel{normFormula: formula, dy: true, writes: true}, args)
	return productNormEngine
}
