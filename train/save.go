package train

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/atomicfile"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/tensor"
)

// The files in the folder of [WithCheckpoints]. checkpoint.Load takes a model from either.
const (
	// CheckpointName is the last epoch's model, with all that resuming needs.
	CheckpointName = "checkpoint.safetensors"
	// BestName is the model alone, from the epoch that [WithBest] picks.
	BestName = "best.safetensors"
)

// ownParts are the states that Fit adds to the user's.
var ownParts = []string{"history", "loader", "meter", "scaler"}

func (r *run) path(name string) string { return filepath.Join(r.dir, name) }

// states returns a checkpoint's parts as options, with stand-ins for two of them.
func states[Option any](r *run, loader, meter checkpoint.Stateful) (opts []Option) {
	parts := maps.Clone(r.parts)
	parts["history"], parts["loader"], parts["meter"], parts["scaler"] = r.History, loader, meter, r.scaler
	for name, part := range parts {
		opts = append(opts, any(checkpoint.WithState(name, part)).(Option))
	}
	return opts
}

// A snapshot is a state by itself.
type snapshot struct{ state }

func (s *snapshot) State() (state, error) { return s.state, nil }

func (s *snapshot) Restore(saved state) error {
	s.state = saved
	return nil
}

// save writes the checkpoint and the history.
func (r *run) save(ctx context.Context) error {
	if r.dir == "" {
		return nil
	}
	totals, err := r.read(ctx, &r.tally)
	if err != nil {
		return err
	}
	opts := append(states[checkpoint.SaveOption](r, &snapshot{r.place}, &snapshot{meterState(totals)}), metadata(r.recipe, r.adjustable)...)
	return r.Group.Once(ctx, func() error {
		if err := checkpoint.Save(r.path(CheckpointName), r.model, opts...); err != nil || r.History.Len() == 0 {
			return err
		}
		return atomicfile.Write(r.path("metrics.csv"), r.History.WriteCSV)
	})
}

func metadata(recipes ...Recipe) (opts []checkpoint.SaveOption) {
	for _, recipe := range recipes {
		for key, value := range recipe {
			opts = append(opts, checkpoint.WithMetadata(key, fmt.Sprint(value)))
		}
	}
	return opts
}

// meterState returns the totals by name. A loss and an accuracy over the same labels, or
// nothing at all, are stored as a data.Meter's are.
func meterState(totals metrics.Results) state {
	if len(totals) == 0 {
		return state{"sums": tensor.Zeros(tensor.Float64, 3)}
	}
	if len(totals) == 2 && totals[0].Name == lossName && totals[1].Name == "accuracy" {
		if loss, right := totals[0].Sums, totals[1].Sums; len(loss) == 2 && len(right) == 2 && loss[1] == right[1] {
			return state{"sums": tensor.FromSlice([]float64{loss[0], right[0], right[1]})}
		}
	}
	saved := state{}
	for _, result := range totals {
		saved["sums/"+result.Name] = tensor.FromSlice(result.Sums)
	}
	return saved
}

// tallyState undoes meterState.
func tallyState(saved state) (sums state, err error) {
	defer kernel.Catch(&err)
	sums = state{}
	for key, x := range saved {
		if name, ok := strings.CutPrefix(key, "sums/"); ok {
			sums[name] = x
		} else if meter := tensor.ToSlice[float64](x); key != "sums" || len(meter) != 3 {
			return nil, invalid("the saved metrics have an unknown entry, %q", key)
		} else if meter[2] > 0 {
			sums[lossName], sums["accuracy"] = tensor.FromSlice([]float64{meter[0], meter[2]}), tensor.FromSlice(meter[1:])
		}
	}
	return sums, nil
}

// openFolder resumes, or makes ready to save.
func (r *run) openFolder() error {
	if r.dir == "" {
		return nil
	}
	for _, l := range r.learners {
		for _, p := range l.outside(r.model) {
			if p.Trainable() {
				return invalid("an optimizer trains %q, of shape %v, which is not in the model and so would not be saved: give Fit a struct that holds both", p.Name(), p.Value().Shape())
			}
		}
	}
	path := r.path(CheckpointName)
	switch _, err := os.Stat(path); {
	case r.resume && (!errors.Is(err, fs.ErrNotExist) || r.flags != nil):
		if err := r.restore(path); err != nil {
			return fmt.Errorf("cannot resume: %w", err)
		}
	case err == nil:
		r.printf("%s will be replaced%s\n", path, r.hint("; %s goes on from it instead"))
	}
	return os.MkdirAll(r.dir, 0o777)
}

func (r *run) restore(path string) error {
	file, err := checkpoint.Read(path)
	if err != nil {
		return err
	}
	if changed := r.differences(r.recipe, file.Metadata); changed != "" {
		return fmt.Errorf("%s was trained with %s", path, changed)
	}
	var meter snapshot
	if err := file.Load(r.model, states[checkpoint.LoadOption](r, r.loader, &meter)...); err != nil {
		return err
	}
	sums, err := tallyState(meter.state)
	if err == nil && r.Group.Rank() == 0 { // they are the totals of all
		err = r.tally.Restore(sums)
	}
	if err := join(err, r.loadBest()); err != nil {
		return err
	}
	r.printf("resuming from %s %s\n", path, r.position())
	if changed := r.differences(r.adjustable, file.Metadata); changed != "" {
		r.printf("it had %s: training goes on as the flags now say\n", changed)
	}
	return nil
}

func (r *run) position() string {
	if len(r.learners) == 0 {
		return fmt.Sprintf("after epoch %d", r.History.Len())
	}
	return fmt.Sprintf("after step %d", r.learners[0].opt.Steps())
}

// hint puts the way to resume into a format.
func (r *run) hint(format string) string {
	switch {
	case r.flags != nil:
		return fmt.Sprintf(format, "-resume")
	case r.resume:
		return ""
	}
	return fmt.Sprintf(format, "train.WithResume")
}
