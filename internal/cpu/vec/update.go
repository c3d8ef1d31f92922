package vec

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
)

// An UpdateFunc takes one optimizer step on the weights w. The state slices are
// those of kernel.ParamUpdate, and are empty where the rule has none.
type UpdateFunc[T Number] func(w, grad, state0, state1, state2 []T, s *Step[T])

// A Step is an optimizer's coefficients. The assembly knows their order.
type Step[T Number] struct {
	Rate        T
	Sign, Decay T // g = Sign·grad + Decay·w
	Shrink      T // multiplies w first

	Keep1, Take1 T // first moment  = Keep1·itself + Take1·g
	Keep2, Take2 T // second moment = Keep2·itself + Take2·g²
	Unbias, Eps  T // the divisor is Unbias·√(second moment) + Eps

	Direct, Buffered T // SGD with momentum moves along Direct·g + Buffered·buffer
}

func (s *Step[T]) gradient(grad, w T) T { return s.Sign*grad + kernel.Damp(w, s.Decay) }

func (s *Step[T]) divisor(square T) T { return s.Unbias*T(math.Sqrt(float64(square))) + s.Eps }

func sgd[T Number](w, grad, buffer, _, _ []T, s *Step[T]) {
	for i := range w {
		g := s.gradient(grad[i], w[i])
		if len(buffer) > 0 {
			buffer[i] = s.Keep1*buffer[i] + s.Take1*g
			g = kernel.Damp(g, s.Direct) + s.Buffered*buffer[i]
		}
		w[i] = s.Shrink*w[i] - s.Rate*g
	}
}

func adam[T Number](w, grad, mean, square, peak []T, s *Step[T]) {
	for i := range w {
		g := s.gradient(grad[i], w[i])
		mean[i] = s.Keep1*mean[i] + s.Take1*g
		square[i] = s.Keep2*square[i] + s.Take2*g*g
		v := square[i]
		if len(peak) > 0 {
			v = max(v, peak[i])
			peak[i] = v
		}
		w[i] = s.Shrink*w[i] - s.Rate*(mean[i]/s.divisor(v))
	}
}

// rmsprop is also Adagrad, when Keep2 and Take2 are 1.
func rmsprop[T Number](w, grad, square, buffer, mean []T, s *Step[T]) {
	for i := range w {
		g := s.gradient(grad[i], w[i])
		square[i] = s.Keep2*square[i] + s.Take2*g*g
		v := square[i]
		if len(mean) > 0 {
			mean[i] = s.Keep2*mean[i] + s.Take2*g
			v -= mean[i] * mean[i]
		}
		g /= s.divisor(v)
		if len(buffer) > 0 {
			g += s.Keep1 * buffer[i]
			buffer[i] = g
		}
		w[i] = s.Shrink*w[i] - s.Rate*g
	}
}
