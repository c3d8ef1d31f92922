package cudnn

import (
	"fmt"
	"math"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/internal/teststep"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

func productNormBuilds() (list []build) {
	for i, f := range []normFormula{
		{dtype: tensor.BFloat16, act: relu, residual: true, mask: true, second: true},
		{dtype: tensor.Float16, act: noActivation, curve: someCurve(tensor.Float16)},
	} {
		for pass := range 4 {
			k := productNormKernel{normFormula: f, dy: pass >= 2, sums: pass%2 == 0, writes: pass%2 == 1 || pass == 2 && i == 0, xDepth: []int{128, 24}[i]}
			if k.second = k.second && k.dy; pass == 2+i {
				k.dyDepth, k.xDepth = k.xDepth, k.xDepth*(1-i)
			}
			list = append(list, buildOf[productNormArgs](k.shaped([]int{512, 144}[i], 225<<10)))
		}
	}
	return list
}

// composing gives a CPU's bench the forms of BatchNorm that only a GPU has.
func composing(b *bench) {
	if _, gpu := b.Backend.(*backend); !gpu {
		b.Backend = store.Unseal(teststep.Fusing(cpu.New(), kernel.Fusion{}, nil)).(kernel.Backend)
	}
}

func normResults(f *kernel.BatchNorm, g *kernel.BatchNormGrad) results {
	return results{
		"y": f.Y, "mean": f.Mean, "invstd": f.InvStd, "running mean": f.RunningMean, "running var": f.RunningVar, "count": f.Count,
		"dx": g.DX, "dresidual": g.DResidual, "dscale": g.DScale, "dbias": g.DBias,
	}
}

// sixteenths draws gradients whose sums are exact.
func (b *bench) sixteenths(dtype tensor.DType, shape ...int) *tensor.Tensor {
	return b.of(dtype, layout.RowMajor, shape, func(int) float64 { return math.Round(16*b.rng.NormFloat64()) / 16 })
}

func TestBatchNormOfAProduct(t *testing.T) {
	silu := [2]kernel.Curve{
		{{Op: kernel.SiLU, Args: []int{kernel.CurveInput}, DType: tensor.Float32}},
		{{Op: kernel.SiLUGrad, Args: []int{kernel.CurveGradient, kernel.CurveInput}, DType: tensor.Float32}},
	}
	for i, c := range []struct {
		rows, depth, channels, dyDepth    int
		act                               kernel.Rectifier
		curves                            [2]kernel.Curve
		residual, second, offset, average bool
		level                             float64 // of the narrow input
	}{
		{rows: 40_003, depth: 64, channels: 256, act: plainReLU, residual: true, second: true},
		{rows: 3001, depth: 128, channels: 512, act: leakyReLU, residual: true, average: true},
		{rows: 70_001, depth: 16, channels: 96, act: clampedReLU},
		{rows: 999, depth: 24, channels: 152, curves: silu, offset: true},
		{rows: 2, depth: 8, channels: 24, second: true},
		{rows: 517, depth: 112, channels: 680, residual: true},
		{rows: 20_005, depth: 64, channels: 256, dyDepth: 128, act: plainReLU, residual: true, second: true},
		{rows: 1001, depth: 16, channels: 72, dyDepth: 16, residual: true},
		{rows: 30_001, channels: 144, dyDepth: 24, act: clampedReLU},
		{rows: 77, channels: 328, dyDepth: 40, act: plainReLU, residual: true, second: true},
		{rows: 5000, depth: 8, channels: 40, act: plainReLU, level: 100},
	} {
		t.Run(fmt.Sprint(c.rows, "x", c.depth, "x", c.channels, "x", c.dyDepth), func(t *testing.T) {
			t.Parallel()
			dev, dtype := openGPU(t), floatTypes[1+i%2]
			if dev.b.Fusion().Remakes == 0 {
				t.Skip("the kernels need Ampere's tensor cores")
			}
			var tol float64
			if c.curves[0] != nil { // a CPU rounds a curve's input
				tol = tolerance(dtype)
			}
			// The factors are small whole numbers, so that the product is the same, rounded or not.
			agreeWithin(t, dev, dtype.String(), tol, func(b *bench) results {
				composing(b)
				whole := func(level float64, shape ...int) *tensor.Tensor {
					return b.of(dtype, layout.RowMajor, shape, func(int) float64 { return level + float64(b.rng.IntN(3)-1) })
				}
				f := b.over(b.blank(dtype, layout.RowMajor, c.rows, c.channels))
				f.Act, f.Curve, f.Cumulative = c.act, c.curves[0], c.average
				if c.residual {
					f.Residual = b.random(dtype, layout.RowMajor, c.rows, c.channels)
				}
				if c.residual && c.act.On() {
					f.Mask = b.blank(tensor.Uint8, layout.RowMajor, 4*ceilDiv(f.X.Len(), 32))
				}
				g := b.adjoint(f, b.sixteenths(dtype, c.rows, c.channels))
				if g.Curve = c.curves[1]; c.second {
					g.DY2 = whole(0, c.rows, c.channels)
				}
				if f.X = whole(0, c.rows, c.channels); c.depth > 0 {
					f.X, f.Filter = whole(c.level, c.rows, c.depth), whole(0, c.channels, c.depth)
				}
				if c.dyDepth > 0 {
					g.DY, g.DYFilter = whole(0, c.rows, c.dyDepth), whole(0, c.dyDepth, c.channels)
				}
				if c.level > 0 { // channel 0 is constant, and the others' means are far from zero
					f.Filter = b.of(dtype, layout.RowMajor, []int{c.channels, c.depth}, func(i int) float64 {
						return map[bool]float64{true: 1}[i >= c.depth && (i+i/c.depth)%(c.depth/2) == 0]
					})
				}
				if c.offset {
					f.Offset = whole(30, c.channels)
				}
				g.X, g.Filter, g.Offset = f.X, f.Filter, f.Offset
				b.BatchNorm(f)
				b.BatchNormGrad(g)
				return normResults(f, g)
			})
		})
	}
}

func TestBatchNormOfAProductSurvivesABadBatch(t *testing.T) {
	dev := openGPU(t)
	if dev.b.Fusion().Remakes == 0 {
		t.Skip("the kernels need Ampere's tensor cores")
	}
	agree(t, dev, "a NaN in one filter", func(b *bench) results {
		composing(b)
		f := b.over(b.blank(tensor.Float16, layout.RowMajor, 300, 16))
		f.Act, f.X = plainReLU, b.sixteenths(tensor.Float16, 300, 8)
		f.Filter = b.of(tensor.Float16, layout.RowMajor, []int{16, 8}, func(i int) float64 {
			if i == 43 {
				return math.NaN()
			}
			return float64(i%3 - 1)
		})
		b.BatchNorm(f)
		return results{"y": f.Y, "running mean": f.RunningMean, "running var": f.RunningVar}
	})
}

func TestBatchNormOnBands(t *testing.T) {
	for i, c := range []struct{ rows, channels, pitch, start int }{
		{20_001, 96, 256, 32}, {300, 7, 12, 3}, {2, 20, 24, 4}, {777, 520, 1024, 0},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			dtype := floatTypes[(i+1)%len(floatTypes)]
			agree(t, openGPU(t), dtype.String(), func(b *bench) results {
				composing(b)
				var wholes []*tensor.Tensor
				band := func(extra int) *tensor.Tensor {
					wholes = append(wholes, b.sixteenths(dtype, c.rows, c.pitch+extra))
					return wholes[len(wholes)-1].Slice(1, c.start, c.start+c.channels, 1)
				}
				f := b.over(b.blank(dtype, layout.RowMajor, c.rows, c.channels))
				f.Act, f.Training = plainReLU, i != 2
				g := b.adjoint(f, band(8))
				f.X, f.Y, g.Addend = band(0), band(16), band(24)
				g.X = f.X
				b.BatchNorm(f)
				b.BatchNormGrad(g)
				all := normResults(f, g)
				all["y"] = wholes[2] // with what lies beside it
				return all
			})
		})
	}
}
