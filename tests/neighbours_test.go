package tests_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

type forward = func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor

// A tangle is a random network of the blocks that BatchNorm is found in.
type tangle struct {
	Layers []nn.Module

	rng      *rand.Rand
	grain    int // which divides all channel counts
	channels int
	blocks   []forward
	seen     tensors // intermediate results that the step hands out
}

func (n *tangle) layer(m nn.Module) forward {
	n.Layers = append(n.Layers, m)
	return m.Forward
}

func (n *tangle) conv(in, out, size int) forward {
	if n.rng.IntN(3) == 0 {
		return n.layer(nn.NewConv2d(in, out, size, nn.WithPadding(size/2)))
	}
	return n.layer(nn.NewConv2d(in, out, size, nn.WithPadding(size/2), nn.WithoutBias()))
}

func (n *tangle) norm(channels int) forward {
	if n.rng.IntN(8) == 0 {
		return n.layer(nn.NewBatchNorm(channels, nn.WithMode(nn.AlwaysEval)))
	}
	return n.layer(nn.NewBatchNorm(channels))
}

func (n *tangle) activation() forward {
	return []forward{(*autograd.Tape).ReLU, (*autograd.Tape).SiLU, (*autograd.Tape).Tanh}[n.rng.IntN(3)]
}

// chain applies its parts in turn, and now and then hands out what one of them makes.
func (n *tangle) chain(parts ...forward) forward {
	shown := n.rng.IntN(12 * len(parts))
	return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		for i, part := range parts {
			if x = part(tp, x); i == shown {
				n.seen = append(n.seen, x)
			}
		}
		return x
	}
}

func (n *tangle) width() int { return n.grain * (1 + n.rng.IntN(3)) }

func (n *tangle) dense() forward {
	var layers []forward
	for range 2 + n.rng.IntN(3) {
		growth := n.width()
		layers = append(layers, n.chain(n.norm(n.channels), n.activation(), n.conv(n.channels, growth, 3)))
		n.channels += growth
	}
	listed, prepends := n.rng.IntN(2) == 0, n.rng.IntN(4) == 0
	return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		pieces := tensors{x}
		for _, layer := range layers {
			if !listed {
				pieces = tensors{x}
			}
			if prepends {
				pieces = append(tensors{layer(tp, x)}, pieces...)
			} else {
				pieces = append(pieces, layer(tp, x))
			}
			x = tp.Concat(1, pieces...)
		}
		return x
	}
}

func (n *tangle) branches() forward {
	var all []forward
	in, twice := n.channels, n.rng.IntN(4) == 0
	n.channels = 0
	for i := range 2 + n.rng.IntN(2) {
		out := n.width()
		all = append(all, n.chain(n.conv(in, out, 1), n.norm(out), n.activation()))
		if n.channels += out; twice && i == 0 {
			n.channels += out
		}
	}
	return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		var pieces tensors
		for _, branch := range all {
			pieces = append(pieces, branch(tp, x))
		}
		if twice {
			pieces = append(pieces, pieces[0])
		}
		return tp.Concat(1, pieces...)
	}
}

// halves normalises one part of the channels, and leaves the rest.
func (n *tangle) halves() forward {
	cut := max(n.channels/2/n.grain, 1) * n.grain
	body := n.chain(n.norm(cut), n.activation())
	return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		return tp.Concat(1, tp.Slice(x, 1, cut, x.Dim(1), 1), body(tp, tp.Slice(x, 1, 0, cut, 1)))
	}
}

func (n *tangle) preactivated() forward {
	body := n.chain(n.norm(n.channels), n.activation(), n.conv(n.channels, n.channels, 3))
	return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor { return tp.Add(x, body(tp, x)) }
}

func (n *tangle) bottleneck() forward {
	narrow := n.width()
	in, out := n.channels, narrow*(2+n.rng.IntN(3))
	body := n.chain(n.conv(in, narrow, 1), n.norm(narrow), n.activation(), n.conv(narrow, out, 1), n.norm(out))
	skip, end := n.chain(n.conv(in, out, 1), n.norm(out)), n.activation()
	n.channels = out
	return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		return end(tp, tp.Add(body(tp, x), skip(tp, x)))
	}
}

// downsampling is a residual block that halves the image.
func (n *tangle) downsampling() forward {
	in, out := n.channels, n.width()
	strided := func(size int) forward {
		return n.chain(n.layer(nn.NewConv2d(in, out, size, nn.WithStride(2), nn.WithPadding(size/2))), n.norm(out))
	}
	first, body, skip := n.layer(nn.NewBatchNorm(in, nn.WithActivation(nn.NewReLU()))), strided(3), strided(1)
	n.channels = out
	return func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
		x = first(tp, x)
		return tp.Add(body(tp, x), skip(tp, x))
	}
}

func (n *tangle) inverted() forward {
	in, wide := n.channels, 2*n.channels+n.width()
	n.channels = n.width()
	return n.chain(n.conv(in, wide, 1), n.norm(wide), n.activation(), n.conv(wide, n.channels, 1))
}

func newTangle(seed uint64, grain int) *tangle {
	n := &tangle{rng: rand.New(rand.NewPCG(seed, 3)), grain: grain}
	n.channels = n.width()
	n.blocks = append(n.blocks, n.conv(3, n.channels, 3))
	kinds := []func() forward{n.dense, n.branches, n.halves, n.preactivated, n.bottleneck, n.inverted}
	for range 3 {
		n.blocks = append(n.blocks, kinds[n.rng.IntN(len(kinds))]())
	}
	if n.rng.IntN(3) == 0 {
		n.blocks = append(n.blocks, n.downsampling())
	}
	nn.Init(n, seed)
	return n
}

func (n *tangle) step(tp *autograd.Tape, in tensors) (tensors, error) {
	n.seen = nil
	x := tp.Input(in[0])
	for _, block := range n.blocks {
		x = block(tp, x)
	}
	results := append(n.seen, x)
	g := tp.Backward(tp.Sum(tp.Sin(tp.Cast(x, tensor.Float32))))
	for _, p := range nn.Params(n) {
		results = append(results, g.Param(p))
	}
	return results, nil
}

// history returns the outputs and gradients of three steps, and then the state, as three lists.
func (n *tangle) history(t *testing.T, dev tensor.Device, shape []int, listing *strings.Builder, opts ...autograd.Option) (all [3][]float64, err error) {
	t.Helper()
	if err := nn.To(n, dev); err != nil {
		return all, err
	}
	defer nn.To(n, tensor.Host()) //nolint:errcheck // a failed device has failed a step already
	note := func(results tensors, err error) error {
		for i, x := range results {
			kind := min(i/(len(results)-len(nn.Params(n))), 1)
			all[kind] = append(all[kind], coreValues(x)...)
		}
		return err
	}
	step := autograd.Compile(dev, n.step, append(opts, autograd.WithReplay(), autograd.WithListing(listing))...)
	defer step.Release()
	for run := uint64(0); run < 3 && err == nil; run++ {
		if x := coreRandom(run, shape...); listing != nil {
			err = note(step.Run(t.Context(), x))
		} else {
			err = autograd.Train(t.Context(), dev, func(tp *autograd.Tape) error { return note(n.step(tp, tensors{x})) }, opts...)
		}
	}
	for _, bn := range nn.Find[*nn.BatchNorm](n) {
		all[2] = append(append(all[2], coreValues(bn.RunningMean.Value())...), coreValues(bn.RunningVar.Value())...)
	}
	return all, err
}

// compareTangles wants a compiled step to be about as near to eager float32 as an eager
// step of its own precision is. It returns the final program.
func compareTangles(t *testing.T, dev tensor.Device, build func() *tangle, shape []int, dtype tensor.DType) (program string, err error) {
	t.Helper()
	var listing strings.Builder
	want, err := build().history(t, dev, shape, nil)
	if err != nil {
		return "", err
	}
	eager, err := build().history(t, dev, shape, nil, autograd.WithPrecision(dtype))
	if err != nil {
		return "", err
	}
	got, err := build().history(t, dev, shape, &listing, autograd.WithPrecision(dtype))
	if err != nil {
		return "", err
	}
	for i, what := range []string{"outputs", "gradients", "statistics"} {
		if off, limit := relativeError(got[i], want[i]), max(2e-5, 3*relativeError(eager[i], want[i])); !(off <= limit) {
			return "", fmt.Errorf("the %s in %v are off by %.3g, above %.3g", what, dtype, off, limit)
		}
	}
	return listing.String(), nil
}

// dropped returns how many instructions a pass has taken from the last program in a listing, or added.
func dropped(listing, pass string) int {
	var before, after int
	at := strings.LastIndex(listing, "== after "+pass+": ")
	_, count, _ := strings.Cut(listing[strings.LastIndex(listing[:at], "== "):], ": ")
	_, _ = fmt.Sscan(count, &before)
	_, _ = fmt.Sscan(listing[at+len("== after "+pass+": "):], &after)
	return before - after
}

func TestBatchNormWithRandomNeighbours(t *testing.T) {
	passes, seeds := []string{"addends", "bands", "strided", "remake"}, *randomSteps
	if testdev.GPU() { // products this small stay in its cache, and each network takes seconds to tune
		passes, seeds = passes[:3], seeds/5
	}
	var used [4]atomic.Int64
	t.Cleanup(func() {
		for i, pass := range passes {
			if used[i].Load() == 0 {
				t.Errorf("the pass %q did nothing", pass)
			}
		}
	})
	eachSeed(t, func(seed uint64) error {
		if seed%5 >= 2 || seed >= *firstSeed+seeds {
			return nil
		}
		dev := fusingDevice(t)
		if testdev.GPU() { // one device tunes one step at a time
			dev = testdev.Open(t)
		}
		dtype, grain := tensor.Float32, 3
		if seed%5 == 1 {
			dtype, grain = tensor.BFloat16, 8
		}
		listing, err := compareTangles(t, dev, func() *tangle { return newTangle(seed, grain) }, []int{2 + int(seed%3), 3, 7, 5}, dtype)
		for i := 0; i < len(passes) && err == nil; i++ {
			used[i].Add(int64(dropped(listing, passes[i])))
		}
		return err
	})
}

func TestLargeProductsBeforeBatchNormAreNotStored(t *testing.T) {
	dev, shape := fusingDevice(t), []int{2, 3, 9, 9}
	least := exec.Backend(dev).Fusion().Remakes
	if least == 0 {
		t.Skip("the card is too old")
	}
	for 2*128*shape[0]*shape[2]*shape[3] < least {
		shape[0] *= 2
	}
	build := func() *tangle {
		n := &tangle{rng: rand.New(rand.NewPCG(1, 2))}
		norm := func(channels int) forward { return n.layer(nn.NewBatchNorm(channels)) }
		stem, narrow, pool := n.conv(3, 16, 3), n.conv(128, 24, 1), n.layer(nn.NewGlobalAvgPool())
		left, right, last := [2]forward{n.conv(16, 128, 1), norm(128)}, [2]forward{n.conv(16, 128, 1), norm(128)}, [2]forward{n.conv(24, 144, 1), norm(144)}
		n.blocks = []forward{stem, func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
			return tp.ReLU(tp.Add(left[1](tp, left[0](tp, x)), right[1](tp, right[0](tp, x))))
		}, narrow, last[0], last[1], (*autograd.Tape).SiLU, pool}
		nn.Init(n, 1)
		return n
	}
	listing, err := compareTangles(t, dev, build, shape, tensor.BFloat16)
	if err != nil {
		t.Fatal(err)
	}
	if n := dropped(listing, "remake"); n != 4 {
		t.Errorf("%d of the 4 products are made again", n)
	}
}

func TestDenseBlocksCopyEachPieceOnce(t *testing.T) {
	const layers = 6
	for _, listed := range []bool{false, true} {
		build := func() *tangle {
			n := &tangle{rng: rand.New(rand.NewPCG(1, 2))}
			var units []forward
			for i := range layers {
				units = append(units, n.layer(nn.NewSequential(nn.NewBatchNorm(8+4*i), nn.NewTanh(), nn.NewConv2d(8+4*i, 4, 1))))
			}
			n.blocks = []forward{n.conv(3, 8, 3), func(tp *autograd.Tape, x *tensor.Tensor) *tensor.Tensor {
				pieces := tensors{x}
				for _, unit := range units {
					if !listed {
						pieces = tensors{x}
					}
					pieces = append(pieces, unit(tp, x))
					x = tp.Concat(1, pieces...)
				}
				return x
			}, n.layer(nn.NewBatchNorm(8 + 4*layers))}
			nn.Init(n, 1)
			return n
		}
		listing, err := compareTangles(t, fusingDevice(t), build, []int{2, 3, 5, 5}, tensor.Float32)
		if err != nil {
			t.Fatal(err)
		}
		_, after, _ := strings.Cut(listing, "== after bands")
		after, _, _ = strings.Cut(after, "== ")
		if copies := strings.Count(after, "// Concat\n"); copies != layers+1 {
			t.Errorf("listed %t: %d copies for %d pieces:\n%s", listed, copies, layers+1, after)
		}
	}
}
