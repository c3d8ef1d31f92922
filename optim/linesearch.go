package optim

import "math"

// The strong Wolfe conditions ask that the loss fall by this share of what the first slope
// promises, and that the slope shrink to that share of the first.
const wolfeFall, wolfeSlope = 1e-4, 0.9

// A trial is a point on the line, with the loss's derivative along the line.
type trial struct {
	point
	length, slope float64
}

// A lineSearch looks for a point that meets the strong Wolfe conditions. It takes longer and longer
// steps until two enclose one, and then closes in. Its choices are PyTorch's.
type lineSearch struct {
	origin trial
	try    func(length float64) (trial, error)
	budget int // of trials after the first
	// It gives up when no parameter would move by tolerance. A length of 1 moves one by reach.
	reach, tolerance float64
}

func (s *lineSearch) fallsShort(t trial) bool {
	return t.loss > s.origin.loss+wolfeFall*t.length*s.origin.slope
}

func (s *lineSearch) flat(t trial) bool { return math.Abs(t.slope) <= -wolfeSlope*s.origin.slope }

// run returns such a point or, when the budget is spent, the best that it has.
func (s *lineSearch) run(length float64) (trial, error) {
	before := s.origin
	for tries := 0; ; tries++ {
		t, err := s.try(length)
		switch {
		case err != nil:
			return t, err
		case tries >= s.budget:
			return s.closeIn(s.origin, t, 0)
		case s.fallsShort(t) || tries > 1 && t.loss >= before.loss:
			return s.closeIn(before, t, s.budget-tries)
		case s.flat(t):
			return t, nil
		case t.slope >= 0:
			return s.closeIn(before, t, s.budget-tries)
		}
		length, before = cubicMinimum(before, t, length+0.01*(length-before.length), 10*length), t
	}
}

func (s *lineSearch) closeIn(a, b trial, budget int) (trial, error) {
	low, high := &a, &b
	order := func() {
		if low, high = &a, &b; a.loss > b.loss {
			low, high = high, low
		}
	}
	order()
	for crowded := false; budget > 0 && math.Abs(b.length-a.length)*s.reach >= s.tolerance; budget-- {
		lo, hi := min(a.length, b.length), max(a.length, b.length)
		length, margin := cubicMinimum(a, b, lo, hi), 0.1*(hi-lo)
		// A trial may be near an end, but not at one, and not twice in a row.
		nearEnd := min(hi-length, length-lo) < margin
		if crowded = nearEnd && !crowded && lo < length && length < hi; nearEnd && !crowded {
			if hi-length < length-lo {
				length = hi - margin
			} else {
				length = lo + margin
			}
		}
		t, err := s.try(length)
		switch {
		case err != nil:
			return t, err
		case s.fallsShort(t) || t.loss >= low.loss:
			*high = t
			order()
		case s.flat(t):
			return t, nil
		case t.slope*(high.length-low.length) >= 0:
			*high, *low = *low, t
		default:
			*low = t
		}
	}
	return *low, nil
}

// cubicMinimum returns the length in [lo, hi] nearest to the minimum of the cubic that has both
// trials' losses and slopes. If there is no such minimum it returns the middle.
func cubicMinimum(a, b trial, lo, hi float64) float64 {
	if a.length > b.length {
		a, b = b, a
	}
	bend := a.slope + b.slope - 3*(a.loss-b.loss)/(a.length-b.length)
	root := math.Sqrt(bend*bend - a.slope*b.slope)
	length := b.length - (b.length-a.length)*((b.slope+root-bend)/(b.slope-a.slope+2*root))
	if math.IsNaN(length) {
		return (lo + hi) / 2
	}
	return min(max(length, lo), hi)
}
