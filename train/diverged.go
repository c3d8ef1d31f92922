package train

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// ErrDiverged ends a run whose loss has stopped being finite, or whose model holds a
// NaN or an infinity. A bad batch here and there is only skipped, and reported.
var ErrDiverged = errors.New("training diverged")

// Within an epoch, the losses are looked at after every checkEvery updates, and so
// many in a row that are not finite end the run.
const (
	checkEvery = 100
	hopeless   = 50
)

// health follows on the device whether an epoch's losses are finite.
type health struct {
	state  *tensor.Tensor // float64 {the bad losses, those since the last good one, the last}
	anyBad bool           // at the last check
}

func (h *health) note(c *ops.Context, loss *tensor.Tensor) {
	if h.state == nil {
		h.state = c.Keep(c.Input(tensor.Zeros(tensor.Float64, 3)))
	}
	bad, streak, good := h.state.Select(0, 0), h.state.Select(0, 1), isFinite(c, loss)
	ops.Copy(c, bad, ops.Where(c, good, bad, ops.Affine(c, bad, 1, 1)))
	ops.Copy(c, streak, ops.Where(c, good, ops.Full(c, tensor.Float64, 0), ops.Affine(c, streak, 1, 1)))
	ops.Copy(c, h.state.Select(0, 2), loss)
}

// check fails if so many of the last losses are not finite.
func (h *health) check(streak float64) (err error) {
	defer kernel.Catch(&err)
	if h.state == nil {
		return nil
	}
	now := tensor.ToSlice[float64](h.state)
	if h.anyBad = now[0] > 0; now[1] >= streak {
		return fmt.Errorf("%w: the loss is %v", ErrDiverged, now[2])
	}
	return nil
}

func (h *health) reset() error {
	if h.state == nil {
		return nil
	}
	return ops.Run(context.Background(), h.state.Device(), func(c *ops.Context) error {
		ops.Copy(c, h.state, ops.Full(c, tensor.Float64, 0))
		return nil
	})
}

func (h *health) release() { h.state.Release() }

func (r *run) checkStreak(ctx context.Context) error {
	return r.agree(ctx, r.health.check(hopeless))
}

// checkFinite comes before each save, so that nothing is written over a good result.
// The losses alone cannot tell: they come before the last update, and do not depend
// on BatchNorm's running statistics.
func (r *run) checkFinite(ctx context.Context) error {
	// One bad loss at the end is a bad batch, unless there has been hardly any other.
	streak := 2.0
	if r.Batch <= 2 && (r.Epoch == 1 || r.Batch >= r.Batches) {
		streak = 1
	}
	err := r.health.check(streak)
	if err == nil {
		err = finiteState(r.model)
	}
	return r.agree(ctx, err)
}

func finiteState(model any) (err error) {
	defer kernel.Catch(&err)
	for name, p := range nn.StateDict(model) {
		values := tensor.ToSlice[float64](p.Value())
		// A buffer may hold infinities by design, as a mask does; a running statistic may not.
		strict := !p.IsBuffer() || isStatistic(name)
		if i := slices.IndexFunc(values, func(v float64) bool { return math.IsNaN(v) || strict && math.IsInf(v, 0) }); i >= 0 {
			return fmt.Errorf("%w: %s holds %v", ErrDiverged, name, values[i])
		}
	}
	return nil
}

func isStatistic(name string) bool {
	return strings.HasSuffix(name, "running_mean") || strings.HasSuffix(name, "running_var")
}

// agree makes all processes stop if any has diverged.
func (r *run) agree(ctx context.Context, mine error) error {
	if mine != nil && !errors.Is(mine, ErrDiverged) {
		return mine
	}
	var diverged float64
	if mine != nil {
		diverged = 1
	}
	if err := r.Group.Total(ctx, &diverged); err != nil || diverged == 0 {
		return err
	}
	if mine == nil {
		mine = fmt.Errorf("%w on another rank", ErrDiverged)
	}
	return fmt.Errorf("%w in epoch %d", mine, r.Epoch)
}
