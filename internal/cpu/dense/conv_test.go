package dense

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

type convCase struct {
	batch, in, out, groups int
	axes                   [3]Axis
	ending                 int
	isKept                 bool
	algorithm              string // in float32, if it matters
}

func square(batch, in, out, side, kernel, stride int) convCase {
	a := Axis{side, kernel, stride, kernel / 2, 1}
	return convCase{batch: batch, in: in, out: out, groups: 1, axes: [3]Axis{Unit, a, a}}
}

func randomConv[T Float](t *trial, s convCase) *Conv[T] {
	c := &Conv[T]{ConvData: ConvData[T]{Batch: s.batch, In: s.in, Out: s.out, Groups: s.groups, Axes: s.axes}}
	c.X, c.Y = random[T](t, c.input().pixels()*c.In), random[T](t, c.output().pixels()*c.Out)
	c.W = random[T](t, c.Out*c.taps()*c.In/c.Groups)
	c.Epilogue = randomEpilogue[T](t, s.ending, c.Out, len(c.Y))
	if s.isKept {
		c.Keep = keepAll(new(int))
	}
	return c
}

// byDefinition computes all three results, taking Y as the output's gradient.
func byDefinition[T Float](c *Conv[T]) (y, dx, dw []float64) {
	y, dx, dw = make([]float64, len(c.Y)), make([]float64, len(c.X)), make([]float64, len(c.W))
	in, out := c.In/c.Groups, c.Out/c.Groups
	for pixel := range c.output().pixels() {
		for tap := range c.taps() {
			source, scale, p, k, inside := 0, 1, pixel, tap, true
			for _, a := range slices.Backward(c.Axes[:]) {
				place := p%a.Output()*a.Stride - a.Padding + k%a.Kernel*a.Dilation
				inside = inside && place >= 0 && place < a.Input
				source, scale, p, k = source+place*scale, scale*a.Input, p/a.Output(), k/a.Kernel
			}
			for o := 0; inside && o < c.Out; o++ {
				xi, wi, yi := (source+p*scale)*c.In+o/out*in, (o*c.taps()+tap)*in, pixel*c.Out+o
				for i := range in {
					x, w, dy := float64(c.X[xi+i]), float64(c.W[wi+i]), float64(c.Y[yi])
					y[yi] += x * w
					dx[xi+i] += dy * w
					dw[wi+i] += dy * x
				}
			}
		}
	}
	c.applyTo(y, c.Out)
	return y, dx, dw
}

// allPasses runs the three passes into fresh buffers.
func allPasses[T Float](t *trial, c *Conv[T]) (y, dx, dw []T, algorithms []string) {
	forward, input, weight := *c, *c, *c
	forward.Y, input.X, weight.W = blank[T](t, len(c.Y)), blank[T](t, len(c.X)), blank[T](t, len(c.W))
	algorithms = []string{forward.Forward(t.memory), input.InputGrad(t.memory), weight.WeightGrad(t.memory)}
	return forward.Y, input.X, weight.W, algorithms
}

func checkConv[T Float](t *trial, s convCase) {
	c := randomConv[T](t, s)
	wantY, wantDX, wantDW := byDefinition(c)
	y, dx, dw, algorithms := allPasses(t, c)
	agree(t, "y", y, wantY)
	agree(t, "dx", dx, wantDX)
	agree(t, "dw", dw, wantDW)
	want := []string{s.algorithm, s.algorithm, s.algorithm}
	if s.algorithm == "direct" && c.ScattersInputGrad() { // which depends on the width of a vector
		want[1] = scattered
	}
	if s.algorithm != "" && !slices.Equal(algorithms, want) {
		t.Errorf("ran %s, want %s", algorithms, want)
	}
}

func drawEpilogue(t *rapid.T, c convCase) convCase {
	c.ending, c.isKept = drawEnding(t), oneOf(t, true, false)
	return c
}

func convCases() *rapid.Generator[convCase] {
	return rapid.Custom(func(t *rapid.T) convCase {
		c := convCase{batch: size(t, 1, 3), groups: oneOf(t, 1, 1, 2, 3), axes: [3]Axis{Unit, Unit, Unit}}
		c.in, c.out = c.groups*oneOf(t, 1, 2, 3, 8, 16, 21, 64), c.groups*oneOf(t, 1, 2, 5, 16, 24, 35)
		if size(t, 0, 4) == 0 {
			c.groups = size(t, 2, 90)
			c.in, c.out = c.groups, c.groups
		}
		if size(t, 0, 4) == 0 { // narrow groups, which merge
			c.groups = oneOf(t, 4, 8, 16)
			c.in, c.out = c.groups*oneOf(t, 1, 2, 3, 4), c.groups*oneOf(t, 2, 4, 6)
		}
		spatial := size(t, 1, 3)
		for i := range spatial {
			a := Axis{Kernel: size(t, 1, 6-spatial), Stride: oneOf(t, 1, 1, 2, 3, 4), Padding: size(t, 0, 4-spatial), Dilation: oneOf(t, 1, 1, 2, 3)}
			a.Input = max(a.Dilation*(a.Kernel-1)+1-2*a.Padding, 1) + size(t, 0, []int{40, 7, 3}[spatial-1])
			c.axes[2-i] = a
		}
		return drawEpilogue(t, c)
	})
}

func TestConv(t *testing.T) {
	check(t, convCases(), 300, checkConv[float32], checkConv[float64])
}

// These are large enough for several windows across the image, and along the channels.
func TestDepthwiseWindows(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) convCase {
		c := convCase{batch: size(t, 1, 2), groups: oneOf(t, 96, 150, 163, 200), axes: [3]Axis{Unit, Unit, Unit}, algorithm: "depthwise"}
		c.in, c.out = c.groups, c.groups
		spatial := size(t, 1, 3)
		for i := range spatial {
			c.axes[2-i] = Axis{
				Input:  []int{500, 22, 8}[spatial-1] + size(t, 0, 3),
				Kernel: size(t, 1, 5-spatial), Stride: oneOf(t, 1, 2, 3), Padding: size(t, 0, 3), Dilation: oneOf(t, 1, 2),
			}
		}
		return drawEpilogue(t, c)
	})
	check(t, cases, 20, checkConv[float32], checkConv[float64])
}

// These have whole vectors of channels and little padding, so most places read the source where it lies.
func TestDepthwiseInteriors(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) convCase {
		c := convCase{batch: size(t, 1, 2), groups: oneOf(t, 16, 48, 176), axes: [3]Axis{Unit, Unit, Unit}, algorithm: "depthwise"}
		c.in, c.out = c.groups, c.groups
		spatial := size(t, 1, 3)
		for i := range spatial {
			c.axes[2-i] = Axis{
				Input:  []int{300, 36, 10}[spatial-1] + size(t, 0, 3),
				Kernel: size(t, 1, 5-spatial), Stride: oneOf(t, 1, 1, 2, 3), Padding: size(t, 0, 1), Dilation: oneOf(t, 1, 1, 2),
			}
		}
		return drawEpilogue(t, c)
	})
	check(t, cases, 24, checkConv[float32], checkConv[float64])
}

func TestDepthwiseOfFewChannels(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) convCase {
		c := convCase{batch: size(t, 1, 2), groups: oneOf(t, 1, 2, 3, 3, 5, 8, 12, 24), axes: [3]Axis{Unit, Unit, Unit}}
		c.in, c.out = c.groups, c.groups
		for i := range size(t, 1, 3) {
			a := Axis{Input: size(t, 5, 12), Kernel: size(t, 1, 3), Stride: oneOf(t, 1, 1, 1, 2), Padding: size(t, 0, 2), Dilation: oneOf(t, 1, 1, 2)}
			if i == 0 {
				a.Input, a.Kernel, a.Stride = oneOf(t, 48, size(t, 45, 140)), oneOf(t, 1, 3, 4, 11), 1
			}
			c.axes[2-i] = a
		}
		return drawEpilogue(t, c)
	})
	check(t, cases, 60, checkConv[float32], checkConv[float64])
	run(t, 0, square(1, 1, 1, 64, 5, 1), func(t *trial, s convCase) {
		s.algorithm = "depthwise"
		checkConv[float32](t, s)
	})
}

// CompileInfer keeps no filter, and must give the bits of an eager call that does.
func TestKeptFilterChangesNoBit(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) convCase {
		a := Axis{Input: size(t, 2, 4), Kernel: 3, Stride: 1, Padding: 1, Dilation: 1}
		c := convCase{batch: 1, in: oneOf(t, 24, 130, 256), out: oneOf(t, 40, 200), groups: 1, axes: [3]Axis{Unit, a, a}}
		c.ending, c.isKept = drawEnding(t), true
		return c
	})
	check(t, cases, 12, checkKeptFilter[float32], checkKeptFilter[float64])
}

func checkKeptFilter[T Float](t *trial, s convCase) {
	kept := randomConv[T](t, s)
	lean := *kept
	lean.Keep, lean.Y = nil, blank[T](t, len(kept.Y))
	kept.Forward(t.memory)
	if lean.Forward(t.memory); !slices.Equal(kept.Y, lean.Y) {
		t.Errorf("the results differ")
	}
}

func TestWinograd(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) convCase {
		c := convCase{batch: size(t, 1, 3), in: line * size(t, 2, 6), out: line * size(t, 2, 6), groups: 1, axes: [3]Axis{Unit}}
		for i := 1; i < 3; i++ {
			c.axes[i] = Axis{Kernel: 3, Stride: 1, Padding: oneOf(t, 0, 1, 1, 2, 3), Dilation: 1}
			c.axes[i].Input = oneOf(t, 7, 8, 10, 11, 12) + 2 - 2*c.axes[i].Padding
		}
		c.algorithm = "winograd"
		return drawEpilogue(t, c)
	})
	check(t, cases, 24, checkConv[float32], func(*trial, convCase) {})
}

func TestGroupedWinograd(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) convCase {
		group := oneOf(t, [3]int{8, 4, 4}, [3]int{6, 8, 8}, [3]int{3, 16, 48}, [3]int{5, 32, 16}, [3]int{2, 80, 96}) // the first two merge
		c := square(size(t, 2, 3), group[0]*group[1], group[0]*group[2], oneOf(t, 8, 12, 20), 3, 1)
		c.groups, c.algorithm = group[0], "winograd"
		return drawEpilogue(t, c)
	})
	check(t, cases, 24, checkConv[float32], func(*trial, convCase) {})
}

// One side has few channels. The larger images are cut into bands, and take several chunks of pixels.
func TestScatteredConv(t *testing.T) {
	cases := rapid.Custom(func(t *rapid.T) convCase {
		c := convCase{batch: size(t, 1, 2), in: size(t, 1, 3), out: oneOf(t, 33, 64, 140), groups: 1, axes: [3]Axis{Unit, Unit, Unit}}
		forward, spatial := oneOf(t, true, false), size(t, 1, 3)
		for i := range spatial {
			a := Axis{Input: []int{300, 24, 9}[spatial-1] + size(t, 0, 5), Kernel: size(t, 2, 6-spatial), Stride: oneOf(t, 1, 2, 3), Dilation: oneOf(t, 1, 1, 2)}
			if a.Padding = size(t, 0, a.Kernel); forward {
				a.Stride = 1
			}
			c.axes[2-i] = a
		}
		if forward {
			c.in, c.out = c.out, c.in
		}
		return drawEpilogue(t, c)
	})
	check(t, cases, 40, checkConv[float32], checkConv[float64])
}

func TestOneChannelIsScattered(t *testing.T) {
	for pass, s := range []convCase{square(1, 64, 1, 12, 3, 1), square(1, 1, 64, 12, 3, 2)} {
		run(t, pass, s, func(t *trial, s convCase) {
			if _, _, _, ran := allPasses(t, randomConv[float32](t, s)); ran[pass] != scattered {
				t.Errorf("pass %d ran %s", pass, ran[pass])
			}
		})
	}
}

// layers are large enough to be cut into blocks and tasks.
func layers() []convCase {
	named := func(algorithm string, c convCase) convCase {
		c.algorithm, c.ending = algorithm, withBias|withReLU
		return c
	}
	depthwise := square(2, 136, 136, 30, 3, 1)
	grouped := square(2, 96, 96, 28, 3, 1)
	depthwise.groups, grouped.groups = 136, 3
	return []convCase{
		named("winograd", square(3, 32, 32, 27, 3, 1)),
		named("winograd", square(4, 144, 160, 4, 3, 1)),
		named("direct", square(2, 3, 32, 60, 7, 2)),
		named("direct", square(1, 256, 64, 7, 3, 2)),
		named("pointwise", square(4, 64, 80, 28, 1, 2)),
		named("depthwise", depthwise),
		named("winograd", grouped),
	}
}

func TestConvLayers(t *testing.T) {
	for i, c := range layers() {
		run(t, i, c, checkConv[float32])
		run(t, 5-i%6, c, checkConv[float32])
	}
}

func TestSameBitsOnEveryRun(t *testing.T) {
	for _, s := range layers() {
		run(t, 3, s, func(t *trial, s convCase) {
			c, packs := randomConv[float32](t, s), 0
			y, dx, dw, _ := allPasses(t, c)
			c.Keep = keepAll(&packs)
			for round := range 2 {
				before := packs
				y2, dx2, dw2, _ := allPasses(t, c)
				if !slices.Equal(y, y2) || !slices.Equal(dx, dx2) || !slices.Equal(dw, dw2) {
					t.Error("the results differ")
				}
				if (packs > before) != (round == 0 && !c.depthwise()) { // whose few weights are not worth keeping
					t.Errorf("round %d packed the weights %d times", round, packs-before)
				}
			}
		})
	}
}

func TestReLUKeepsNaN(t *testing.T) {
	for _, s := range layers() {
		run(t, 0, s, func(t *trial, s convCase) {
			c := randomConv[float32](t, s)
			c.Bias[1] = float32(math.NaN())
			c.Forward(t.memory)
			for i, y := range c.Y {
				if math.IsNaN(float64(y)) != (i%c.Out == 1) {
					t.Errorf("y[%d] = %v", i, y)
					return
				}
			}
		})
	}
}
