package cpu

import (
	"testing"

	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

func TestCumSum(t *testing.T) {
	b := store.Unseal(New()).(*backend)
	const outer, n = 3, 40
	for _, inner := range []int{1, 5, 257, 600} {
		values := make([]float32, outer*n*inner)
		for i := range values {
			values[i] = float32(i%7 - 2)
		}
		x := tensor.FromSlice(values, outer, n, inner)
		for _, backwards := range []bool{false, true} {
			y := tensor.Zeros(tensor.Float32, outer, n, inner)
			b.CumSum(y, x, backwards)
			for i, got := range tensor.ToSlice[float32](y) {
				want, place := float32(0), i/inner%n
				for k := range n {
					if k == place || k > place == backwards {
						want += values[i+(k-place)*inner]
					}
				}
				if got != want {
					t.Fatalf("%d columns, backwards %v: element %d is %v, want %v", inner, backwards, i, got, want)
				}
			}
		}
	}
}
