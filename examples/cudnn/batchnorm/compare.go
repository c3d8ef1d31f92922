package main

import (
	"fmt"
	"math"

	"github.com/spoolml/spool/tensor"
)

// tolerance is both the absolute and the relative error allowed.
const tolerance = 1e-3

// compare prints how far got is from want, and fails if any element is too far.
func compare(name string, got, want *tensor.Tensor) error {
	g, worst := tensor.ToSlice[float64](got), 0.0
	for i, w := range tensor.ToSlice[float64](want) {
		diff := math.Abs(g[i] - w)
		if math.IsNaN(diff) || diff > tolerance+tolerance*math.Abs(w) {
			return fmt.Errorf("element %d of %s is %v, and %v on the CPU", i, name, g[i], w)
		}
		worst = max(worst, diff)
	}
	fmt.Printf("%s %v matches the CPU in float64; the largest difference is %.1e\n", name, got.Shape(), worst)
	return nil
}
