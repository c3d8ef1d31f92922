package autograd

import (
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// noteCounting tells whoever averages a loss over batches, as data.Meter does, how
// its labels counted.
func (t *Tape) noteCounting(cfg ops.CrossEntropyConfig, labels *tensor.Tensor, keys ...*tensor.Tensor) {
	how := exec.Counting{Ignore: cfg.Ignore}
	if cfg.Reduction == ops.MeanReduction {
		how.Labels = labels
	}
	if cfg.Weight != nil && cfg.Reduction == ops.MeanReduction {
		how.Weights = cfg.Weight.Retain()
		t.held = append(t.held, how.Weights)
	}
	t.exec.NoteCounting(how, append(keys, labels)...)
}
