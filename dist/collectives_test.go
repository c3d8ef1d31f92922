package dist

import (
	"errors"
	"io/fs"
	"slices"
	"testing"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/mpi"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cpu"
	"github.com/spoolml/spool/tensor"
)

func TestCollectives(t *testing.T) { inGroups(t, []int{0, 3}, testCollectives) }

func testCollectives(t *testing.T, g *Group) {
	ctx, n := t.Context(), float64(g.Size())
	// of is a rank's matrix. Odd ranks hold theirs in another layout.
	of := func(rank float64) []float64 { return []float64{rank, -rank, 2, 3, 4 * rank, 5} }
	mine := func(c *ops.Context, dtype tensor.DType) *tensor.Tensor {
		x := ops.Cast(c, c.Input(tensor.FromSlice(of(float64(g.Rank())), 2, 3)), dtype)
		if g.Rank()%2 == 1 {
			x = ops.Contiguous(c, x.Transpose(0, 1)).Transpose(0, 1)
		}
		return x
	}
	live := g.dev.Memory().Live
	for _, dtype := range []tensor.DType{tensor.Int64, tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64} {
		expect.OK(t, ops.Run(ctx, g.dev, func(c *ops.Context) error {
			expect := func(name string, got *tensor.Tensor, want []float64, shape ...int) {
				if values := tensor.ToSlice[float64](got); !slices.Equal(values, want) || got.DType() != dtype || !slices.Equal(got.Shape(), shape) {
					t.Errorf("%s of %v is %v %v %v, want %v %v", name, dtype, got.DType(), got.Shape(), values, shape, want)
				}
			}
			x, last, sum := mine(c, dtype), n-1, n*(n-1)/2
			expect("Sum", g.AllReduce(c, x, Sum), []float64{sum, -sum, 2 * n, 3 * n, 4 * sum, 5 * n}, 2, 3)
			expect("Min", g.AllReduce(c, x, Min), []float64{0, -last, 2, 3, 0, 5}, 2, 3)
			expect("Max", g.AllReduce(c, x, Max), []float64{last, 0, 2, 3, 4 * last, 5}, 2, 3)
			if dtype.IsFloat() {
				expect("Mean", g.AllReduce(c, x, Mean), of(last/2), 2, 3)
			}
			expect("Broadcast", g.Broadcast(c, x, g.Size()-1), of(last), 2, 3)
			var all []float64
			for rank := range g.Size() {
				all = append(all, of(float64(rank))...)
			}
			expect("AllGather", g.AllGather(c, x), all, g.Size(), 2, 3)
			expect("the argument", x, of(float64(g.Rank())), 2, 3)

			none := x.Slice(0, 0, 0, 1)
			expect("an empty Sum", g.AllReduce(c, none, Sum), nil, 0, 3)
			expect("an empty Broadcast", g.Broadcast(c, none, 0), nil, 0, 3)
			expect("an empty AllGather", g.AllGather(c, none), nil, g.Size(), 0, 3)
			return nil
		}))
	}
	expect.OK(t, ops.Run(ctx, g.dev, func(c *ops.Context) error {
		ramp := ops.Arange(c, tensor.Int64, 0, 5e6, 1) // more than MPI is given at once
		want := ops.Mul(c, ramp, ops.Full(c, tensor.Int64, n))
		if !slices.Equal(tensor.ToBytes(g.AllReduce(c, ramp, Sum)), tensor.ToBytes(want)) {
			t.Error("the Sum of a long vector is wrong")
		}
		return nil
	}))
	if now := g.dev.Memory().Live; now > live { // the collector may free what earlier tests left
		t.Errorf("%d bytes were live before, and %d after", live, now)
	}

	expect.OK(t, g.Barrier(ctx))
	ranks, calls := 1.0, 0.0
	expect.OK(t, g.Once(ctx, func() error { calls += 10 + float64(g.Rank()); return nil }))
	if expect.OK(t, g.Total(ctx, &ranks, &calls)); ranks != n || calls != 10 {
		t.Errorf("Total gave %g and %g, want %g and 10", ranks, calls, n)
	}
	err := g.Once(ctx, func() error { return fs.ErrPermission })
	if expect.Error(t, err, "permission denied"); g.Rank() == 0 && !errors.Is(err, fs.ErrPermission) {
		t.Errorf("rank 0 lost the cause of %v", err)
	}

	// Open MPI must have left Go its signals: this would end the process.
	defer func() { _ = recover() }()
	t.Error("read", *new(*Group), (*new(*Group)).size)
}

func TestAloneLoadsNothing(t *testing.T) {
	g := join(t)
	l := newLearner(t, g, newNet(), tensor.Float32, 0)
	nn.SyncBatchNorm(l.model, g)
	l.together(l.replica(), 2, equally)
	tolerance := 0.0
	if testdev.GPU() {
		tolerance = 1e-5 // convolutions there add in any order
	}
	l.matches(newLearner(t, g, newNet(), tensor.Float32, 0).alone(2), tolerance)
	if path := mpi.Library.Path(); path != "" || g.String() != "one process" || !g.CanCompile() || LocalDevice("auto") != "auto" {
		t.Errorf("joined as %q, with MPI from %q", g, path)
	}
}

func TestMisuse(t *testing.T) {
	g, ctx := join(t), t.Context()
	for text, f := range map[string]func(c *ops.Context){
		"cannot take the Mean of int64":      func(c *ops.Context) { g.AllReduce(c, ops.Full(c, tensor.Int64, 1), Mean) },
		"cannot take the Sum of bool":        func(c *ops.Context) { g.AllReduce(c, ops.Full(c, tensor.Bool, 1), Sum) },
		"9 is no reduction":                  func(c *ops.Context) { g.AllReduce(c, ops.Full(c, tensor.Int64, 1), 9) },
		"there is no rank 1 in a group of 1": func(c *ops.Context) { g.Broadcast(c, ops.Full(c, tensor.Int64, 1), 1) },
		"is nil":                             func(c *ops.Context) { g.AllGather(c, nil) },
	} {
		expect.Error(t, ops.Run(ctx, g.dev, func(c *ops.Context) error { f(c); return nil }), text)
	}
	other := cpu.New()
	defer other.Close()
	expect.Error(t, ops.Run(ctx, other, func(c *ops.Context) error { g.AllGather(c, tensor.Scalar(1)); return nil }), "not the device that joined")
	expect.Error(t, g.Total(ctx, nil), "value 1 of Total is nil")
	_, err := Join(ctx, g.dev, WithTimeout(0))
	expect.Error(t, err, "time-out, 0s,")
	_, err = Join(ctx, nil)
	expect.Error(t, err, "device is nil")
	_, err = NewReplica(ctx, g, nn.NewReLU())
	expect.Error(t, err, "has no parameters")
	_, err = NewReplica(ctx, g, newNet(), WithBucketSize(-1))
	expect.Error(t, err, "bucket size, -1,")
	expect.OK(t, g.Close())
	expect.Error(t, g.Barrier(ctx), "the group is closed")
}
