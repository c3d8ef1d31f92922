package dist

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/mpi"
	"github.com/spoolml/spool/internal/store"
	"github.com/spoolml/spool/tensor"
)

// staged is the transport that hands MPI copies of tensors, on Go's heap.
type staged struct{ *Group }

func (staged) String() string { return "MPI" }

func (s staged) allReduce(c *exec.Context, label string, xs []*tensor.Tensor, r Reduction) arrival {
	stage := pack(c, xs)
	return s.start(c, label, xs, stage, func() error {
		return mpi.AllReduce(kernel.Region(stage).Bytes(), reducible[stage.DType()].mpi, reductions[r].mpi)
	})
}

func (s staged) broadcast(c *exec.Context, label string, xs []*tensor.Tensor, root int) arrival {
	stage := pack(c, xs)
	return s.start(c, label, xs, stage, func() error { return mpi.Broadcast(kernel.Region(stage).Bytes(), root) })
}

func (s staged) allGather(c *exec.Context, label string, all, mine *tensor.Tensor) arrival {
	sent, stage := pack(c, []*tensor.Tensor{mine}), tensor.Zeros(all.DType(), all.Len())
	return s.start(c, label, []*tensor.Tensor{all}, stage, func() error {
		return mpi.AllGather(kernel.Region(stage).Bytes(), kernel.Region(sent).Bytes())
	})
}

// start queues a collective that fills stage, which its arrival deals out to results.
func (s staged) start(c *exec.Context, label string, results []*tensor.Tensor, stage *tensor.Tensor, collective func() error) arrival {
	e := s.link.start(label, collective)
	return func() {
		s.await(c.Context(), e)
		defer c.ReleaseSince(c.Mark())
		rest := c.Import(stage)
		for _, x := range results {
			n := x.Len()
			c.Copy(x.Strided(0, []int{n}, []int{1}), rest.Slice(0, 0, n, 1))
			rest = rest.Slice(0, n, rest.Len(), 1)
		}
	}
}

// pack returns the memory of dense tensors of one type, end to end, on the host.
func pack(c *exec.Context, xs []*tensor.Tensor) *tensor.Tensor {
	if c.Capturing() {
		kernel.Failf("ranks that share a GPU, like those on CPUs, communicate through the host, which a replayed step cannot: use autograd.Train unless Group.CanCompile")
	}
	stage := tensor.Zeros(xs[0].DType(), elements(xs))
	rest := kernel.Region(stage).Bytes()
	for _, x := range xs {
		kernel.Check(kernel.Handle(x).Buffer.Settle(nil, store.Read))
		src := kernel.Region(x)
		if home := kernel.Handle(x).Buffer.Home; home.OnHost() {
			copy(rest, src.Bytes())
		} else {
			kernel.Check(home.Read(rest[:src.Size], src))
		}
		rest = rest[src.Size:]
	}
	return stage
}

func elements(xs []*tensor.Tensor) (n int) {
	for _, x := range xs {
		n += x.Len()
	}
	return n
}
