package cudnn

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
	"github.com/spoolml/spool/tensor"
)

func attentionBuilds() []build {
	list := []build{
		buildOf[lengthArgs](typedKernel{"attention_chores.cu", "full_lengths", tensor.Float32}),
		buildOf[maskArgs](typedKernel{"attention_chores.cu", "mask_as_bias", tensor.Float16}),
	}
	list = append(list, buildOf[mergeArgs](typedKernel{"attention_chores.cu", "merge_shares", tensor.Float64}))
	for i, dtype := range floatTypes {
		for j, pass := range []attentionPass{forwardPass, queryGradPass, keyGradPass | valueGradPass} {
			extras := (i+j)%2 == 0
			k := attentionKernel{
				pass: pass, dtype: dtype, features: 16, values: 32, tiling: tiling{4, 1, 16, 1},
				bias: extras, blocked: extras, dropout: extras, recall: extras && j > 0 && i > 1, fold: !extras && dtype.Size() == 2, aligned: !extras,
			}
			list = append(list, buildOf[attentionArgs](k))
		}
	}
	return list
}

func TestWarpgroupAttentionCompiles(t *testing.T) {
	if err := nvrtc.Library.Load(); err != nil {
		t.Skip(err)
	}
	for i, pass := range []attentionPass{forwardPass, queryGradPass, keyGradPass | valueGradPass} {
		k := attentionKernel{pass: pass, dtype: floatTypes[1+i%2], features: 48, values: 64, tiling: tiling{4, 1, 32, 1}, fold: true, aligned: true, warpgroups: true}
		buildOf[attentionArgs](k).compile(t, 90)
	}
}

type attentionCase struct {
	batch, heads, groups, queries, keys, features, values int

	causal        bool
	offset        int
	mask          string // "", "padding", or "full", which leaves some queries no key
	bias, dropout bool
	infer         bool
}

var headsInside = layout.Order{0, 2, 1, 3, 4, 5, 6, 7}

// arguments makes a call whose q, k and v are views of larger tensors.
func (c attentionCase) arguments(b *bench, dtype tensor.DType) *kernel.AttentionGrad {
	wide, scores := kernel.Wide(dtype), []int{c.batch, c.heads, c.queries, c.keys}
	view := func(heads, rows, columns int) *tensor.Tensor {
		return b.random(dtype, headsInside, c.batch, 2*heads, rows, columns).Slice(1, heads, 2*heads, 1)
	}
	g := &kernel.AttentionGrad{Attention: kernel.Attention{
		Q: view(c.heads, c.queries, c.features), K: view(c.groups, c.keys, c.features), V: view(c.groups, c.keys, c.values),
		Y: b.blank(dtype, headsInside, c.batch, c.heads, c.queries, c.values), LogSumExp: b.blank(wide, layout.RowMajor, scores[:3]...),
		Reach: c.keys - 1, Scale: 1 / math.Sqrt(float64(c.features)),
	}}
	g.DY = b.random(dtype, layout.RowMajor, g.Y.Shape()...) // unlike Y
	g.DQ, g.DK, g.DV = b.like(g.Q), b.like(g.K), b.like(g.V)
	if c.causal {
		g.Reach = c.offset
	}
	truth := map[bool]float64{true: 1}
	switch c.mask {
	case "padding": // the second item has no key
		g.Blocked = b.of(tensor.Bool, layout.RowMajor, []int{c.batch, 1, 1, c.keys}, func(i int) float64 { return truth[i%c.keys > c.keys*2/3 || i/c.keys == 1] }).Expand(scores...)
	case "full":
		g.Blocked = b.of(tensor.Bool, layout.RowMajor, scores[2:], func(i int) float64 { return truth[b.rng.IntN(3) == 0 || i/c.keys%7 == 3] }).Expand(scores...)
	}
	if c.bias {
		g.Bias, g.Residue, g.DBias = b.random(wide, layout.RowMajor, scores[1:]...).Expand(scores...), b.like(g.LogSumExp), b.blank(wide, layout.RowMajor, scores...)
	}
	if c.dropout {
		g.Dropout, g.State = 0.3, b.own(b.Upload(tensor.FromSlice([]int64{5, 1<<32 - 9})))
		if c.bias { // and otherwise the gradient draws again
			g.Kept = b.blank(tensor.Uint8, layout.RowMajor, g.KeptBytes())
		}
	}
	return g
}

// check compares a case with the CPU, and returns the engines that ran it.
func (c attentionCase) check(t *testing.T, dev *Device, dtype tensor.DType) (engines string) {
	// In half precision, the weights and their gradients are rounded before the second product.
	agreeWithin(t, dev, fmt.Sprintf("%v %+v", dtype, c), 4*tolerance(dtype), func(b *bench) results {
		g := c.arguments(b, dtype)
		if c.infer {
			g.LogSumExp, g.Residue = nil, nil
			engines = b.Attention(&g.Attention)
			return results{"y": g.Y}
		}
		engines = b.Attention(&g.Attention) + ", " + b.AttentionGrad(g)
		return results{"y": g.Y, "log-sum-exp": g.LogSumExp, "dq": g.DQ, "dk": g.DK, "dv": g.DV, "dbias": g.DBias}
	})
	return engines
}

func TestOwnAttention(t *testing.T) {
	for i, c := range []attentionCase{
		{batch: 2, heads: 3, groups: 3, queries: 196, keys: 196, features: 64, values: 64},
		{batch: 1, heads: 4, groups: 2, queries: 300, keys: 300, features: 128, values: 128, causal: true},
		{batch: 2, heads: 2, groups: 1, queries: 1, keys: 777, features: 32, values: 48, causal: true, offset: 700},
		{batch: 3, heads: 2, groups: 2, queries: 70, keys: 45, features: 5, values: 19, causal: true, offset: -20, mask: "padding", dropout: true},
		{batch: 2, heads: 2, groups: 1, queries: 49, keys: 132, features: 40, values: 40, causal: true, offset: 30, mask: "full", bias: true, dropout: true},
		{batch: 1, heads: 2, groups: 2, queries: 80, keys: 80, features: 256, values: 200},
		{batch: 2, heads: 6, groups: 2, queries: 1, keys: 1500, features: 32, values: 32, mask: "padding", bias: true, infer: true},
		{batch: 1, heads: 2, groups: 1, queries: 5, keys: 900, features: 96, values: 96, causal: true, offset: 600, infer: true},
	} {
		for _, dtype := range []tensor.DType{floatTypes[1+i%2], floatTypes[i/2%2*3]} { // a half type and a wide one
			t.Run(fmt.Sprint(i, dtype), func(t *testing.T) {
				t.Parallel() // for the compiler's sake
				dev := openGPU(t, WithEngine(EngineSpool))
				if !dev.b.Attends(dtype, c.features, c.values) {
					t.Skip("the card has too little shared memory")
				}
				c.check(t, dev, dtype)
			})
		}
	}
}

func TestCuDNNAttention(t *testing.T) {
	dev := openGPU(t, WithEngine(EngineGraph))
	for i, c := range []attentionCase{
		{batch: 2, heads: 3, groups: 3, queries: 196, keys: 196, features: 64, values: 64},
		{batch: 3, heads: 3, groups: 3, queries: 333, keys: 90, features: 64, values: 64},
		{batch: 1, heads: 4, groups: 2, queries: 256, keys: 256, features: 128, values: 128, causal: true},
		{batch: 2, heads: 2, groups: 1, queries: 100, keys: 230, features: 40, values: 40, causal: true, offset: 130},
		{batch: 3, heads: 2, groups: 2, queries: 128, keys: 128, features: 64, values: 64, mask: "padding"},
		{batch: 2, heads: 2, groups: 2, queries: 150, keys: 150, features: 32, values: 32, causal: true, mask: "full"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			engines := c.check(t, dev, []tensor.DType{tensor.BFloat16, tensor.Float16}[i/2%2])
			if dev.b.info.Arch == 90 && strings.Count(engines, "cudnn") != 2 {
				t.Errorf("the engines were %s", engines)
			}
		})
	}
}

func TestAttentionIsCompiledOnlyForShapesThatLast(t *testing.T) {
	dev := openGPU(t)
	if dev.b.info.Arch != 90 {
		t.Skip("cuDNN's choice of engines is known for compute capability 9.0")
	}
	b := newBench(dev)
	defer b.release()
	call := func(length int) *kernel.Attention {
		return &attentionCase{batch: 2, heads: 4, groups: 4, queries: length, keys: length, features: 128, values: 128}.arguments(b, tensor.BFloat16).Attention
	}
	a := call(600)
	for i := range lastingCalls {
		if engine := b.Attention(a); engine != string(EngineSpool) {
			t.Fatalf("call %d ran on %s", i, engine)
		}
	}
	want := tensor.ToSlice[float64](a.Y)
	dev.b.background.Wait()
	if engine := b.Attention(a); !strings.HasPrefix(engine, "cudnn") {
		t.Errorf("a lasting shape ran on %s", engine)
	}
	compare(t, "y", tensor.ToSlice[float64](a.Y), want, 4*tolerance(tensor.BFloat16))

	dry := dev.b.dried()
	dry.measured = true
	for i := range 3 * plannedShapes {
		dry.Attention(call(600 + i))
	}
	if n := len(dry.rehearsal.contests); n != plannedShapes {
		t.Errorf("compiled steps would wait for %d shapes", n)
	}
}
