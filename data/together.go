package data

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// An affine maps (x, y) to (m[0]·x + m[1]·y + m[2], m[3]·x + m[4]·y + m[5]). The first
// pixel's corner is (0, 0), and its centre (0.5, 0.5).
type affine [6]float64

func (m affine) at(x, y float64) (float64, float64) {
	return m[0]*x + m[1]*y + m[2], m[3]*x + m[4]*y + m[5]
}

func (m affine) inverse() affine {
	det := m[0]*m[4] - m[1]*m[3]
	inv := affine{m[4] / det, -m[1] / det, 0, -m[3] / det, m[0] / det, 0}
	inv[2], inv[5] = inv.at(-m[2], -m[5])
	return inv
}

// A move is what a transform did to an image's geometry.
type move struct {
	from, to [2]int // height and width
	back     affine // from a place in the result to its source
}

// trails holds a *[]move for each generator that Together is using. The generator is
// all that reaches a transform besides its image, through a user's wrappers too.
var trails sync.Map

// moved returns y, and tells Together, if that is the caller, how it was made of p.
func moved(p editable, y *tensor.Tensor, rng *rand.Rand, back affine) *tensor.Tensor {
	if trail, ok := trails.Load(rng); ok {
		height, width := p.size()
		moves := trail.(*[]move)
		*moves = append(*moves, move{[2]int{height, width}, planeSize(y), back})
	}
	return y
}

func planeSize(x *tensor.Tensor) [2]int { return [2]int{x.Dim(x.Rank() - 2), x.Dim(x.Rank() - 1)} }

// Together applies transforms to a sample's image, and moves its other fields with it:
//
//   - A mask is [height, width] or [channels, height, width], of the image's size and
//     any type. Each pixel takes its nearest source's value, so class numbers stay whole.
//     One that comes from beyond the edge is outside, such as the loss's ignored label.
//   - Boxes are float32 [n, 4], as left, top, right and bottom in pixels. Each becomes the
//     box around its moved corners, cut to the image; one that has left has no area.
//   - A scalar or a vector, such as the boxes' labels, stays as it is.
//
// It follows this package's transforms, also when your own calls them with its rng. To
// move pixels in another way, write a [SampleTransform].
func Together(outside float64, transforms ...Transform) SampleTransform {
	transforms = slices.Clone(transforms)
	return func(s Sample, rng *rand.Rand) (_ Sample, err error) {
		defer kernel.Catch(&err)
		if x := s.field(0); x == nil || x.Rank() != 3 {
			return nil, invalid("Together: want an image [channels height width], not %s", describe(x))
		}
		if rng == nil {
			rng = rand.New(new(rand.PCG))
		}
		var moves []move
		rng = rand.New(rng) // this call's own
		trails.Store(rng, &moves)
		defer trails.Delete(rng)
		out := slices.Clone(s)
		for _, transform := range transforms {
			if out[0], err = transform(out[0], rng); err != nil {
				return nil, err
			}
		}
		size, followed := planeSize(s[0]), true
		for _, m := range moves {
			size, followed = m.to, followed && m.from == size
		}
		if !followed || out[0] == nil || out[0].Rank() < 2 || size != planeSize(out[0]) {
			return nil, invalid("Together: a transform changed the image's size in a way that masks and boxes cannot follow")
		}
		for i := 1; i < len(s); i++ {
			switch x := s[i]; {
			case x == nil || x.Rank() < 2:
			case x.Rank() <= 3 && planeSize(x) == planeSize(s[0]):
				out[i] = moveMask(x, moves, outside)
			case x.Rank() == 2 && x.Dim(1) == 4 && x.DType() == tensor.Float32:
				out[i] = moveBoxes(x, moves)
			default:
				return nil, invalid("Together: the %s is %s: neither a mask of the image's size, %v, nor float32 boxes [n 4]", fieldName(i), describe(x), planeSize(s[0]))
			}
		}
		return out, nil
	}
}

func moveMask(x *tensor.Tensor, moves []move, outside float64) *tensor.Tensor {
	fill := tensor.Full(x.DType(), outside)
	if x.DType() == tensor.Bool {
		fill = tensor.Scalar(false)
	} else if !x.DType().IsFloat() && tensor.Item[float64](fill) != outside {
		kernel.Failf("Together: a mask of %v cannot hold %g", x.DType(), outside)
	}
	data, shape := tensor.ToBytes(x), x.Shape()
	for _, m := range moves {
		data = nearest(data, tensor.ToBytes(fill), m)
		copy(shape[len(shape)-2:], m.to[:])
	}
	return tensor.FromBytes(x.DType(), data, shape...)
}

// nearest moves planes whose elements are as long as fill.
func nearest(src, fill []byte, m move) []byte {
	const nudge = 1e-9 // so that rounding does not decide for a place on a border
	size := len(fill)
	plane := m.from[0] * m.from[1] * size
	dst := make([]byte, 0, len(src)/plane*m.to[0]*m.to[1]*size)
	for pixels := range slices.Chunk(src, plane) {
		for row := range m.to[0] {
			for column := range m.to[1] {
				x, y := m.back.at(float64(column)+0.5, float64(row)+0.5)
				if x, y = x+nudge, y+nudge; 0 <= x && x < float64(m.from[1]) && 0 <= y && y < float64(m.from[0]) {
					dst = append(dst, pixels[(int(y)*m.from[1]+int(x))*size:][:size]...)
				} else {
					dst = append(dst, fill...)
				}
			}
		}
	}
	return dst
}

func moveBoxes(x *tensor.Tensor, moves []move) *tensor.Tensor {
	boxes := tensor.ToSlice[float32](x)
	for _, m := range moves {
		forward := m.back.inverse()
		for box := range slices.Chunk(boxes, 4) {
			left, top, right, bottom := math.Inf(1), math.Inf(1), math.Inf(-1), math.Inf(-1)
			for corner := range 4 {
				x, y := forward.at(float64(box[corner&2]), float64(box[1+corner&1*2]))
				left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
			}
			if box[0] == box[2] || box[1] == box[3] { // turning a line must not bring it back
				right, bottom = left, top
			}
			for i, v := range [...]float64{left, top, right, bottom} {
				box[i] = float32(min(max(v, 0), float64(m.to[1-i%2])))
			}
		}
	}
	return tensor.Wrap(boxes, x.Shape()...)
}
