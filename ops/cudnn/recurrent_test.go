package cudnn

import (
	"fmt"
	"math"
	"testing"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func recurrentBuilds() (list []build) {
	for i := range 6 {
		r := recurrence{kernel.Cell(i % 3), floatTypes[i%4], i >= 3, 1 + i%2, 41}
		list = append(list, buildOf[recurrentArgs](r))
		r.dtype = floatTypes[i/2]
		k := residentKernel{r, "recurrent_resident", 16, 3, 8, false}
		list = append(list, buildOf[recurrentArgs](k))
		if k.entry = "recurrent_prepare"; i%3 == 0 {
			list = append(list, buildOf[recurrentArgs](k))
		}
	}
	return list
}

type recurrentCase struct {
	cell                              kernel.Cell
	batch, length, directions, hidden int
	bare                              bool // with no bias, state or lengths
	engine                            string
}

func (c recurrentCase) arguments(b *bench, dtype tensor.DType) (*kernel.Recurrent, *kernel.RecurrentGrad) {
	wide, gates := kernel.Wide(dtype), c.cell.Gates()*c.hidden
	steps := func(dtype tensor.DType, n int) *tensor.Tensor {
		return b.blank(dtype, layout.RowMajor, c.batch, c.length, c.directions, n)
	}
	random := func(like *tensor.Tensor) *tensor.Tensor {
		if like == nil {
			return nil
		}
		return b.random(like.DType(), layout.RowMajor, like.Shape()...)
	}
	r := &kernel.Recurrent{
		Cell: c.cell, X: random(steps(dtype, gates)), Y: steps(wide, c.hidden), EndH: b.blank(wide, layout.RowMajor, c.directions, c.batch, c.hidden),
		W:     b.of(dtype, layout.RowMajor, []int{c.directions, gates, c.hidden}, func(int) float64 { return b.rng.NormFloat64() / math.Sqrt(float64(2*c.hidden)) }),
		Notes: steps(dtype, c.cell.Notes()*c.hidden), Entered: steps(dtype, c.hidden),
	}
	g := &kernel.RecurrentGrad{Cell: c.cell, W: r.W, Notes: r.Notes, DY: random(r.Y), DX: b.like(r.X), DStartH: b.like(r.EndH)}
	switch c.cell {
	case kernel.LSTM:
		r.EndC, r.Carried, g.DStartC = b.like(r.EndH), b.like(r.Y), b.like(r.EndH)
	case kernel.GRU:
		r.Carried, g.DU = b.like(r.Y), b.like(r.X)
	}
	if !c.bare {
		r.Bias, r.Lengths = b.random(wide, layout.RowMajor, c.directions, gates), b.below(c.length+1, c.batch)
		r.StartH, r.StartC, g.DEndH, g.DEndC = random(r.EndH), random(r.EndC), random(r.EndH), random(r.EndC)
	}
	g.Lengths, g.Carried = r.Lengths, r.Carried
	return r, g
}

func TestRecurrent(t *testing.T) {
	dev := openGPU(t)
	const resident, stepwise = "spool resident", "spool and cublaslt"
	for i, c := range []recurrentCase{
		{kernel.LSTM, 64, 40, 1, 512, true, resident}, // round the ring more than twice
		{kernel.LSTM, 11, 37, 2, 100, false, resident},
		{kernel.GRU, 37, 21, 2, 300, false, resident},
		{kernel.GRU, 1, 50, 1, 7, true, resident},
		{kernel.RNN, 600, 19, 2, 80, false, resident}, // a block serves several teams
		{kernel.RNN, 1100, 19, 2, 80, false, stepwise},
		{kernel.LSTM, 5, 1, 2, 33, false, stepwise},
		{kernel.GRU, 3, 4, 2, 2000, false, stepwise},
	} {
		for _, dtype := range floatTypes {
			t.Run(fmt.Sprintf("%d %v %s", i, dtype, c.engine), func(t *testing.T) {
				var engine string
				// A rounding that falls the other way is carried on from step to step.
				agreeWithin(t, dev, fmt.Sprintf("%+v", c), 4*tolerance(dtype), func(b *bench) results {
					r, g := c.arguments(b, dtype)
					engine = b.Recurrent(r)
					b.RecurrentGrad(g)
					return results{
						"y": r.Y, "h": r.EndH, "c": r.EndC, "notes": r.Notes, "entered": r.Entered, "carried": r.Carried,
						"dx": g.DX, "du": g.DU, "dh": g.DStartH, "dc": g.DStartC,
					}
				})
				if dev.b.info.Arch == 90 && dtype.Size() == 2 && engine != c.engine {
					t.Errorf("the engine was %s", engine)
				}
			})
		}
	}
}
