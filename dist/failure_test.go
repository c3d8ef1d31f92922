package dist

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/atomicfile"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/mpi/mpitest"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func die() {
	self, _ := os.FindProcess(os.Getpid())
	_ = self.Kill()
	time.Sleep(time.Hour)
}

// A fault is what two ranks do after they have trained and saved a checkpoint.
type fault struct {
	name, message string
	run           func(l *learner, r *Replica, save func() error) error
}

// step is one more, with its error returned.
func (l *learner) step(r *Replica) error {
	b := sharing(equally).of(batchAt(0, l.dtype), 0, l.g)
	return autograd.Train(l.Context(), l.g.dev, func(t *autograd.Tape) error {
		return l.opt.Step(r.Backward(t, b.loss(t, l.model), b.len()))
	})
}

// instead makes rank 1 call f, and rank 0 train on.
func instead(f func(*Group) error) func(*learner, *Replica, func() error) error {
	return func(l *learner, r *Replica, _ func() error) error {
		if l.g.Rank() == 1 {
			return f(l.g)
		}
		return l.step(r)
	}
}

var faults = []fault{
	{"kill", "process rank 1 with PID", instead(func(*Group) error { die(); return nil })},
	{"stall", "rank 0 of 2: the group is broken: the exchange of 428 float64 gradients, from 3.bias on has waited 500ms",
		func(l *learner, r *Replica, save func() error) error {
			l.g.timeout = 500 * time.Millisecond // only now: starting may take longer
			return instead(func(*Group) error { time.Sleep(time.Hour); return nil })(l, r, save)
		}},
	{"leave", "but rank 1 is in Close", instead((*Group).Close)},
	{"model", "where rank 0 has weight, float32 [2 3] with strides [3 1], rank 1 has weight, float32 [3 3]",
		func(l *learner, _ *Replica, _ func() error) error {
			_, err := NewReplica(l.Context(), l.g, nn.NewLinear(3, 2+l.g.Rank()))
			return err
		}},
	{"gradient", "1 has a gradient on 1 of the ranks, but none on this one", func(l *learner, _ *Replica, _ func() error) error {
		ps, r := newParams(l.T, l.g, 2)
		err := autograd.Train(l.Context(), l.g.dev, func(t *autograd.Tape) error {
			r.Backward(t, ps.loss(t, 1, float64(l.g.Rank())), 1)
			return nil
		})
		if again := l.g.Barrier(l.Context()); !errors.Is(again, ErrBroken) {
			return fmt.Errorf("the next call gave %w", again)
		}
		return err
	}},
	{"kill while saving", "process rank 0 with PID", func(l *learner, r *Replica, save func() error) error {
		expect.Must(l, l.step(r))
		return l.g.Once(l.Context(), save)
	}},
}

func TestFaultsEndTheJob(t *testing.T) {
	for _, f := range faults {
		t.Run(strings.ReplaceAll(f.name, " ", "_"), func(t *testing.T) {
			if mpitest.InJob() {
				suffer(t, f)
			}
			t.Parallel()
			path := filepath.Join(t.TempDir(), "model.safetensors")
			output, err := mpitest.Launch(t, 2, "SPOOL_TEST_FILE="+path)
			if err == nil || !strings.Contains(output, f.message) {
				t.Fatalf("the job ended with %v, want a failure that says %q:\n%s", err, f.message, output)
			}
			wantTwoSteps(t, path)
		})
	}
}

// wantTwoSteps expects the whole checkpoint that suffer saves before the fault.
func wantTwoSteps(t *testing.T, path string) {
	t.Helper()
	saved, g := newMLP(), join(t)
	expect.OK(t, nn.Cast(saved, tensor.Float64))
	expect.OK(t, checkpoint.Load(path, saved))
	if d := distance(saved, newLearner(t, g, newMLP(), tensor.Float64, 0).alone(2).model); !(d < 1e-9) {
		t.Errorf("the checkpoint is %g from the model after two steps", d)
	}
}

// suffer is a rank's program, which ends as a user's would.
func suffer(t *testing.T, f fault) {
	g, err := Join(t.Context(), testdev.Shared(t))
	expect.OK(t, err)
	path := os.Getenv("SPOOL_TEST_FILE")
	l := newLearner(t, g, newMLP(), tensor.Float64, 0)
	r := l.replica()
	l.together(r, 2, equally)
	expect.OK(t, g.Once(t.Context(), func() error { return checkpoint.Save(path, l.model) }))
	err = f.run(l, r, func() error {
		return atomicfile.Write(path, func(w io.Writer) error { // as Save does
			_, err := w.Write(make([]byte, 1<<20))
			die()
			return err
		})
	})
	if err = errors.Join(err, g.Close()); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	t.SkipNow()
}

// stuck is a GPU whose stream stops moving after some looks.
type stuck struct {
	gpu
	looks *int
}

func (s stuck) Enqueue(f func(uintptr) error) {
	if *s.looks++; *s.looks > 3 {
		time.Sleep(time.Hour)
	}
	s.gpu.Enqueue(f)
}

func TestNCCLWatchdog(t *testing.T) {
	testdev.NeedGPU(t)
	if mpitest.InJob() {
		g := &Group{settings: settings{timeout: time.Millisecond}, size: 1}
		card := exec.Backend(testdev.Shared(t)).(gpu)
		newWatchdog(g, card, func() error { return nil })
		time.Sleep(grace + time.Second)
		fmt.Println("an idle GPU is no stall")
		newWatchdog(g, stuck{card, new(int)}, func() error { return nil })
		time.Sleep(time.Hour)
	}
	t.Parallel()
	output, err := mpitest.Launch(t, 1)
	if err == nil || !strings.Contains(output, "an idle GPU is no stall") || !strings.Contains(output, "ends the job: the GPU has waited 1ms") {
		t.Errorf("the job ended with %v:\n%s", err, output)
	}
}
