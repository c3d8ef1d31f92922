package dist

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// A Replica is this rank's copy of a model that all ranks train together, each on
// its own share of a batch. It is for one goroutine at a time.
type Replica struct {
	group *Group
	state []*autograd.Param `spool:"-"` // parameters and buffers
	// paths are their places in the model. Unlike their names, no rank can change them.
	paths      map[*autograd.Param]string `spool:"-"`
	bucketSize int

	// unit is a number of samples that all ranks agree on; a loss over that many
	// has weight 1 in the backward pass, which keeps float16 gradients in range.
	unit        float64
	accumulated autograd.Accumulator
	passes      int // in accumulated
	samples     int // in those passes
}

// A ReplicaOption changes how a Replica communicates.
type ReplicaOption func(*Replica)

// WithBucketSize sets how many bytes of gradients are sent together, in place of
// 25 MiB. Smaller buckets start sooner, and larger ones use the network better.
func WithBucketSize(bytes int) ReplicaOption { return func(r *Replica) { r.bucketSize = bytes } }

// NewReplica checks that all ranks have the same model, on the group's device,
// and gives them rank 0's parameters and buffers. The model's generators continue
// from rank 0's position, each rank's with another seed, so that their dropout
// masks differ. So call it after loading a checkpoint.
func NewReplica(ctx context.Context, g *Group, model any, opts ...ReplicaOption) (_ *Replica, err error) {
	defer kernel.Catch(&err)
	r := &Replica{group: g, paths: map[*autograd.Param]string{}, bucketSize: 25 << 20}
	for _, opt := range kernel.Options(opts) {
		opt(r)
	}
	for path, p := range nn.Find[*autograd.Param](model) {
		r.state, r.paths[p] = append(r.state, p), path
	}
	switch {
	case r.bucketSize <= 0:
		kernel.Failf("the bucket size, %d, must be positive", r.bucketSize)
	case len(r.state) == 0:
		kernel.Failf("the model, a %T, has no parameters", model)
	}
	compareModels(g.gatherText(ctx, "NewReplica", r.outline(model)))
	if err := r.Broadcast(ctx); err != nil {
		return nil, err
	}
	for _, generator := range nn.Find[*ops.Generator](model) {
		g.branch(ctx, generator)
	}
	return r, nil
}

// outline has a line for each thing that ranks must have in common.
func (r *Replica) outline(model any) string {
	var b strings.Builder
	for name, part := range nn.Find[any](model) {
		switch part := part.(type) {
		case *autograd.Param:
			x := part.Value()
			exec.Alive(x)
			fmt.Fprintf(&b, "%s, %v %v with strides %v", name, x.DType(), x.Shape(), x.Strides())
			if !part.Trainable() && !part.IsBuffer() {
				b.WriteString(", frozen")
			}
			b.WriteByte('\n')
		case *nn.BatchNorm:
			if part.Group != nil {
				fmt.Fprintf(&b, "%s, a synchronised BatchNorm\n", name)
			}
		case *ops.Generator:
			fmt.Fprintf(&b, "%s, a generator\n", name)
		}
	}
	fmt.Fprintf(&b, "nothing more, and buckets of %d bytes", r.bucketSize)
	return b.String()
}

// compareModels fails at the first line in which a rank's outline is not rank 0's.
func compareModels(outlines []string) {
	want := strings.Split(outlines[0], "\n")
	for rank, outline := range outlines {
		got := strings.Split(outline, "\n")
		for i := range min(len(got), len(want)) { // a last line is like no other
			if got[i] != want[i] {
				kernel.Failf("the ranks have different models: where rank 0 has %s, rank %d has %s", want[i], rank, got[i])
			}
		}
	}
}

// branch gives each rank a stream of its own, which depends only on rank 0's.
func (g *Group) branch(ctx context.Context, generator *ops.Generator) {
	if g.size == 1 {
		return
	}
	state, err := generator.State()
	kernel.Check(err)
	kernel.Check(ops.Run(ctx, g.dev, func(c *ops.Context) error {
		first := func(name string) int64 { return tensor.Item[int64](g.Broadcast(c, c.Input(state[name]), 0)) }
		const stride = 0x1e3779b97f4a7c15 // odd, so no two ranks meet
		return generator.Restore(map[string]*tensor.Tensor{
			"seed": tensor.Scalar(first("seed") + int64(g.rank)*stride), "offset": tensor.Scalar(first("offset")),
		})
	}))
}

// Broadcast overwrites all ranks' parameters and buffers with rank 0's. Training
// keeps parameters equal by itself, but not the running statistics of BatchNorm
// layers that are not synchronised: call it before a shared evaluation.
func (r *Replica) Broadcast(ctx context.Context) error {
	g := r.group
	return ops.Run(ctx, g.dev, func(c *ops.Context) error {
		byType := slices.Clone(r.state)
		slices.SortStableFunc(byType, func(a, b *autograd.Param) int { return cmp.Compare(a.Value().DType(), b.Value().DType()) })
		for _, params := range r.buckets(byType) {
			values := make([]*tensor.Tensor, len(params))
			for i, p := range params {
				values[i] = p.Value()
			}
			o := g.begin(c, "Replica.Broadcast", values...)
			if g.transport != nil {
				o.Writes(values...)
				g.transport.broadcast(o.Context, r.label("weights", params), values, 0)()
			}
			o.End()
		}
		return nil
	})
}

// buckets cuts params into runs of one type, each ending once it is full.
func (r *Replica) buckets(params []*autograd.Param) (runs [][]*autograd.Param) {
	start, size := 0, 0
	for i, p := range params {
		x := p.Value()
		size += x.Len() * x.DType().Size()
		if size >= r.bucketSize || i+1 == len(params) || params[i+1].Value().DType() != x.DType() {
			runs, start, size = append(runs, params[start:i+1]), i+1, 0
		}
	}
	return runs
}

// label describes an exchange, in words that all ranks compare.
func (r *Replica) label(what string, params []*autograd.Param) string {
	n := 0
	for _, p := range params {
		n += p.Value().Len()
	}
	return fmt.Sprintf("the exchange of %d %v %s, from %s on", n, params[0].Value().DType(), what, r.paths[params[0]])
}
