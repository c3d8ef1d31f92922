package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/metrics"
)

// The metadata of the best weights.
const (
	epochKey  = "best_epoch"
	columnKey = "best_of"
	valueKey  = "best_value"
)

// best is the best epoch so far. Patience needs no state of its own, since the
// history says how many epochs have come after it.
type best struct {
	epoch int              // from 1, or 0 for none
	file  *checkpoint.File // its weights, on the host
}

func (r *run) monitored() string {
	return cmp.Or(r.monitor, cmp.Or(r.heldOut, trainingName)+"_"+lossName)
}

func (r *run) checkMonitored() error {
	if r.keepBest && r.History.Column(r.monitored()) == nil {
		return invalid("there is no column %q to pick the best epoch by, only %q", r.monitored(), r.History.Names())
	}
	return nil
}

// bestEpoch returns the first of the best in a column, or 0 if it has no number.
func bestEpoch(column []float64, higher bool) (epoch int) {
	for i, v := range column {
		if !math.IsNaN(v) && (epoch == 0 || v != column[epoch-1] && v > column[epoch-1] == higher) {
			epoch = i + 1
		}
	}
	return epoch
}

// noteBest keeps the weights if the epoch that has just ended is the best. They are
// saved before the checkpoint, which so never speaks of weights that are not there.
func (r *run) noteBest(ctx context.Context) (err error) {
	if !r.keepBest {
		return nil
	}
	defer kernel.Catch(&err)
	name, row := r.monitored(), r.columns()
	i := slices.IndexFunc(row, func(c metrics.Result) bool { return c.Name == name })
	if i < 0 {
		return nil // which checkMonitored reports
	}
	// Epochs before a resumed run's first with this option have left no weights.
	from := r.Epoch
	if r.best.file != nil {
		from = min(r.best.epoch, r.Epoch)
	}
	if from-1+bestEpoch(r.History.Column(name)[from-1:], row[i].HigherIsBetter) != r.Epoch {
		return nil
	}
	file, err := checkpoint.NewFile(r.model, metadata(r.recipe, Recipe{epochKey: r.Epoch, columnKey: name, valueKey: r.History.Last(name)})...)
	if err != nil {
		return err
	}
	for key, x := range file.Tensors {
		file.Tensors[key] = exec.HostCopy(x)
	}
	if r.best = (best{r.Epoch, file}); r.dir == "" {
		return nil
	}
	return r.Group.Once(ctx, func() error { return checkpoint.Write(r.path(BestName), file) })
}

// loadBest takes up a resumed run's best weights, if they were picked by the same column.
func (r *run) loadBest() error {
	if !r.keepBest {
		return nil
	}
	file, err := checkpoint.Read(r.path(BestName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	epoch, _ := strconv.Atoi(file.Metadata[epochKey])
	column := r.History.Column(r.monitored())
	// The file may be left from another run in this folder. Or this one may have ended
	// between saving it and the checkpoint of its epoch.
	ours := epoch == r.History.Len()+1 || 0 < epoch && epoch <= len(column) && file.Metadata[valueKey] == fmt.Sprint(column[epoch-1])
	if ours && file.Metadata[columnKey] == r.monitored() {
		r.best = best{epoch, file}
	}
	return nil
}

func (r *run) patienceIsOver() bool {
	return r.patience > 0 && r.best.file != nil && r.History.Len()-r.best.epoch >= r.patience
}

// endWithBest puts the best weights into the model.
func (r *run) endWithBest() error {
	if r.best.file == nil || r.best.epoch > r.History.Len() {
		return nil
	}
	if r.patienceIsOver() && r.History.Len() < r.Epochs {
		r.printf("stopping early, since %s has not improved for %d epochs\n", r.monitored(), r.History.Len()-r.best.epoch)
	}
	r.printf("keeping the weights of epoch %d, with %s %.4f\n", r.best.epoch, r.monitored(), r.History.Column(r.monitored())[r.best.epoch-1])
	if err := r.best.file.Load(r.model); err != nil {
		return fmt.Errorf("restoring the best weights: %w", err)
	}
	return nil
}
