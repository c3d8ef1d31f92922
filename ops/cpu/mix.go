package cpu

import (
	"github.com/spoolml/spool/internal/cpu/parallel"
	"github.com/spoolml/spool/internal/cpu/vec"
	"github.com/spoolml/spool/internal/kernel"
)

func (b *backend) Mixer() kernel.Mixer { return b }

func (*backend) Mix(m *kernel.Mix) { computing(m.Y.DType(), mix[float32], mix[float64], nil)(m) }

func (*backend) MixGrad(m *kernel.Mix) {
	if m.DWeights != nil {
		computing(m.Y.DType(), mixWeightGrad[float32], mixWeightGrad[float64], nil)(m)
	}
	if m.DTable != nil {
		computing(m.Y.DType(), mixTableGrad[float32], mixTableGrad[float64], nil)(m)
	}
}

func mix[T number](m *kernel.Mix) {
	y, table, places, weights := kernel.Data[T](m.Y), kernel.Data[T](m.Table), kernel.Data[int64](m.Places), kernel.Data[T](m.Weights)
	points, width, axpby := m.Y.Dim(0), m.Y.Dim(1), vec.For[T]().Map[kernel.Axpby]
	parallel.For(points, indexGrain/(width*m.Places.Dim(0)), func(lo, hi int) {
		if width <= tinyRow {
			for i := lo; i < hi; i++ {
				for c := range width {
					var sum T
					for k := i; k < len(places); k += points {
						sum += weights[k] * table[int(places[k])*width+c]
					}
					y[i*width+c] = sum
				}
			}
			return
		}
		for i := lo; i < hi; i++ {
			out := y[i*width:][:width]
			sum, weight := table[int(places[i])*width:], weights[i]
			if len(places) == points {
				vec.For[T]().Map[kernel.Affine](out, sum, nil, nil, weight, 0)
			}
			for k := i + points; k < len(places); k += points {
				axpby(out, sum, table[int(places[k])*width:], nil, weight, weights[k])
				sum, weight = out, 1
			}
		}
	})
}

func mixWeightGrad[T number](m *kernel.Mix) {
	dy, table, places, dWeights := kernel.Data[T](m.Y), kernel.Data[T](m.Table), kernel.Data[int64](m.Places), kernel.Data[T](m.DWeights)
	points, width, loops := m.Y.Dim(0), m.Y.Dim(1), vec.For[T]()
	parallel.For(points, indexGrain/(width*m.Places.Dim(0)), func(lo, hi int) {
		products := make([]T, width)
		for i := lo; i < hi; i++ {
			for k := i; k < len(places); k += points {
				var sum T
				if row := table[int(places[k])*width:][:width]; width <= tinyRow {
					for c, v := range row {
						sum += v * dy[i*width+c]
					}
				} else {
					loops.Map[kernel.Mul](products, dy[i*width:], row, nil, 0, 0)
					sum = loops.Sum(products)
				}
				dWeights[k] = sum
			}
		}
	})
}

// mixTableGrad shares out the table's rows, and each worker takes the points in order.
func mixTableGrad[T number](m *kernel.Mix) {
	dy, dTable, places, weights := kernel.Data[T](m.Y), kernel.Data[T](m.DTable), kernel.Data[int64](m.Places), kernel.Data[T](m.Weights)
	points, width, axpby := m.Y.Dim(0), m.Y.Dim(1), vec.For[T]().Map[kernel.Axpby]
	shares := min(parallel.Workers(), ceilDiv(len(places)*width, grain))
	bounds := evenShares(places, 1, len(places), shares)
	parallel.Do(shares, shares, func(share, _ int) {
		for i := range points {
			for k := i; k < len(places); k += points {
				place := int(places[k])
				if place < bounds[share] || place >= bounds[share+1] {
					continue
				}
				if row := dTable[place*width:][:width]; width <= tinyRow {
					for c := range row {
						row[c] += weights[k] * dy[i*width+c]
					}
				} else {
					axpby(row, row, dy[i*width:], nil, 1, weights[k])
				}
			}
		}
	})
}
