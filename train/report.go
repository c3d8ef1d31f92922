package train

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/tensor"
)

// String is an epoch's line:
//
//	epoch 2/3: loss 0.0713, accuracy 0.9810; val loss 0.0642, accuracy 0.9795; 4.1 s, 51.90 ms a step
func (p Progress) String() string {
	var parts []string
	for i, results := range []metrics.Results{p.Training, p.Validation} {
		var values []string
		for _, r := range results {
			if r.Value != nil {
				values = append(values, fmt.Sprintf("%s %.4f", strings.ReplaceAll(r.Name, "_", " "), r.Value(r.Sums)))
			}
		}
		if values != nil {
			parts = append(parts, strings.TrimSpace([]string{"", p.validationName}[i]+" "+strings.Join(values, ", ")))
		}
	}
	parts = append(parts, fmt.Sprintf("%.1f s, %.2f ms a step", p.Took.Seconds(), p.Took.Seconds()*1e3/float64(max(p.taken, 1))))
	return fmt.Sprintf("epoch %d/%d: %s", p.Epoch, p.Epochs, strings.Join(parts, "; "))
}

func (r *run) report() {
	r.printf("%s\n", r.summary(r.Progress))
	// A loss scaler skips a few on purpose, as it tries ever larger scales, but their losses are finite.
	if r.Skipped > 0 && (r.precision != tensor.Float16 || r.health.anyBad || r.Skipped > scalerSkips+r.taken/1000) {
		r.printf("updates skipped, since their gradients were not finite: %d\n", r.Skipped)
	}
}

// scalerSkips is the halvings that bring a loss scale from its start down to 1.
const scalerSkips = 16

// printf writes to the log. A closed pipe is no reason to stop training.
func (r *run) printf(format string, args ...any) {
	if r.log != nil && r.Group.Rank() == 0 {
		_, _ = fmt.Fprintf(r.log, format, args...)
	}
}

// lineInterval is how often progress is logged where there is no terminal.
var lineInterval = 30 * time.Second

// A bar shows an epoch's progress: drawn on a terminal, and otherwise as a plain line now and then.
type bar struct {
	run         *run
	title       string
	drawn       *progressbar.ProgressBar
	first       int
	began, last time.Time
}

func (r *run) newBar() *bar {
	b := &bar{run: r, title: fmt.Sprintf("epoch %d/%d", r.Epoch, r.Epochs), first: r.Batch, began: time.Now(), last: time.Now()}
	// mpirun passes for a terminal, wherever its output goes.
	if f, ok := r.log.(*os.File); ok && term.IsTerminal(int(f.Fd())) && r.Group.Size() == 1 {
		total := r.Batches - r.Batch // the time left is that of this call's batches
		if r.Batches == 0 {
			total = -1
		}
		b.drawn = progressbar.NewOptions(total, progressbar.OptionSetWriter(f), progressbar.OptionSetDescription(b.title),
			progressbar.OptionShowCount(), progressbar.OptionSetWidth(30), progressbar.OptionClearOnFinish(),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	return b
}

func (b *bar) set(done int) {
	switch total := b.run.Batches; {
	case b.drawn != nil:
		_ = b.drawn.Set(done - b.first) // a bar that cannot be drawn is no reason to stop
		return
	case time.Since(b.last) < lineInterval:
		return
	case total == 0:
		b.run.printf("%s: step %d\n", b.title, done)
	default:
		left := time.Since(b.began) / time.Duration(done-b.first) * time.Duration(max(total-done, 0))
		b.run.printf("%s: step %d of %d, %v left\n", b.title, done, total, left.Round(time.Second))
	}
	b.last = time.Now()
}

func (b *bar) close() {
	if b.drawn != nil {
		_ = b.drawn.Clear()
	}
}
