package nn

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/trace"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/tensor"
)

// Summary runs the model once on example, in evaluation mode, and returns a
// table of its layers in the order in which they ran, with the shapes of their
// outputs and the numbers of their parameters, and then the totals.
//
// A fused ReLU shares its BatchNorm's row. A layer that does nothing in
// evaluation, such as Dropout, has none. A parameter that no layer read has its own.
func Summary(ctx context.Context, dev tensor.Device, model Module, example *tensor.Tensor) (string, error) {
	params := Params(model) // the walk also tells the layers their names
	s := summary{byLayer: map[string]*summaryRow{}, counted: map[*autograd.Param]bool{}}
	var output []int
	err := autograd.Infer(trace.With(ctx, s.observe), dev, func(t *autograd.Tape) error {
		output = forward(t, "the model", model, t.Input(example)).Shape()
		return nil
	})
	if err != nil {
		return "", err
	}
	var total, frozen, bytes int
	for _, p := range params {
		n := p.Value().Len()
		if total, bytes = total+n, bytes+n*p.Value().DType().Size(); !p.Trainable() {
			frozen += n
		}
		if !s.counted[p] {
			s.rows = append(s.rows, &summaryRow{layer: p.Name(), output: "-", params: n})
		}
	}
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(w, "layer\toutput\tparameters\n") // a Builder cannot fail
	for _, r := range s.rows {
		_, _ = fmt.Fprintf(w, "%s%s\t%s\t%10s\n", r.layer, r.fused, r.output, thousands(r.params))
	}
	_, _ = fmt.Fprintf(w, "total\t%v\t%10s\n", output, thousands(total))
	_ = w.Flush()
	fmt.Fprintf(&b, "%s trainable, %s frozen, %.2f MiB\n", thousands(total-frozen), thousands(frozen), float64(bytes)/(1<<20))
	return b.String(), nil
}

type summary struct {
	rows    []*summaryRow
	byLayer map[string]*summaryRow
	counted map[*autograd.Param]bool
}

type summaryRow struct {
	layer, fused, output string
	params               int
}

func (s *summary) observe(c trace.Call) {
	if c.Layer == "" {
		return
	}
	row := s.byLayer[c.Layer]
	if row == nil {
		row = &summaryRow{layer: c.Layer}
		s.rows, s.byLayer[c.Layer] = append(s.rows, row), row
	}
	row.output = fmt.Sprint(c.Output.Shape())
	for _, arg := range c.Args {
		switch arg := arg.(type) {
		case *autograd.Param:
			if !arg.IsBuffer() && !s.counted[arg] {
				row.params, s.counted[arg] = row.params+arg.Value().Len(), true
			}
		case ops.BatchNormConfig:
			row.fused = fusedName(arg.Activation)
		case ops.ConvConfig:
			row.fused = fusedName(arg.Activation)
		}
	}
}

func fusedName(r ops.Rectifier) string {
	switch {
	case r == ops.Rectifier{}:
		return ""
	case r == ops.ReLU():
		return " + ReLU"
	case r.Slope() != 0:
		return " + LeakyReLU"
	}
	return " + ClampedReLU"
}

// thousands writes n with commas between groups of three digits.
func thousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", thousands(n/1000), n%1000)
}
