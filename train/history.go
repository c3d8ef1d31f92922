package train

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/metrics"
	"github.com/spoolml/spool/tensor"
)

// trainingName starts the names of the columns that are not validation's.
const trainingName = "train"

// A History has a row for each finished epoch, and a column for each loss and metric:
// "train_loss", "val_accuracy". It is part of the checkpoint, so it covers a resumed
// run from its start.
type History struct {
	names   []string
	columns [][]float64
	epochs  int
}

// Len returns the number of epochs.
func (h *History) Len() int { return h.epochs }

// Names returns the names of the columns.
func (h *History) Names() []string { return slices.Clone(h.names) }

// Column returns a value for each epoch, NaN where it was not measured, or nil for an unknown name.
func (h *History) Column(name string) []float64 {
	if i := slices.Index(h.names, name); i >= 0 {
		return slices.Clone(h.columns[i])
	}
	return nil
}

// Last returns a column's latest value, or NaN if it has none.
func (h *History) Last(name string) float64 {
	if i := slices.Index(h.names, name); i >= 0 && h.epochs > 0 {
		return h.columns[i][h.epochs-1]
	}
	return math.NaN()
}

// columns returns the last epoch's results under their names in the history.
func (r *run) columns() (all metrics.Results) {
	for i, results := range []metrics.Results{r.Training, r.Validation} {
		for _, result := range results {
			if result.Value != nil {
				result.Name = []string{trainingName, r.heldOut}[i] + "_" + result.Name
				all = append(all, result)
			}
		}
	}
	return all
}

func (h *History) add(row metrics.Results) {
	for _, r := range row {
		if !slices.Contains(h.names, r.Name) {
			h.names, h.columns = append(h.names, r.Name), append(h.columns, slices.Repeat([]float64{math.NaN()}, h.epochs))
		}
	}
	for i, name := range h.names {
		h.columns[i] = append(h.columns[i], row.Value(name))
	}
	h.epochs++
}

// WriteCSV writes the history with a header, and the epoch's number in a first column.
func (h *History) WriteCSV(w io.Writer) error {
	rows := [][]string{{"epoch"}}
	for _, name := range h.names {
		if strings.ContainsAny(name[:1], "=+-@\t\r") {
			name = "'" + name // which a spreadsheet would take for a formula
		}
		rows[0] = append(rows[0], name)
	}
	for epoch := range h.epochs {
		row := []string{strconv.Itoa(epoch + 1)}
		for _, column := range h.columns {
			row = append(row, fmt.Sprintf("%.6g", column[epoch]))
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// classifierColumns are those of a history that names none.
var classifierColumns = []string{"train_loss", "train_accuracy", "test_loss", "test_accuracy"}

// State returns "epochs", a float64 table with a row for each, and "columns", their names
// as the bytes of a JSON array. That is left out for the loss and accuracy of training and "test".
func (h *History) State() (map[string]*tensor.Tensor, error) {
	names := h.names
	if h.epochs == 0 {
		names = classifierColumns
	}
	var values []float64
	for epoch := range h.epochs {
		for _, column := range h.columns {
			values = append(values, column[epoch])
		}
	}
	saved := state{"epochs": tensor.FromSlice(values, h.epochs, len(names))}
	if slices.Equal(names, classifierColumns) {
		return saved, nil
	}
	text, err := json.Marshal(names)
	saved["columns"] = tensor.FromSlice(text)
	return saved, err
}

// Restore returns to what State gave. On an error nothing changes.
func (h *History) Restore(state map[string]*tensor.Tensor) (err error) {
	defer kernel.Catch(&err)
	table, names := state["epochs"], slices.Clone(classifierColumns)
	if text := state["columns"]; text != nil {
		if names = nil; json.Unmarshal(tensor.ToBytes(text), &names) != nil || slices.Contains(names, "") {
			return invalid("the history's columns have no names")
		}
	}
	if table == nil || table.Rank() != 2 || table.Dim(1) != len(names) {
		return invalid("the checkpoint has no table of metrics")
	}
	if *h = (History{epochs: table.Dim(0)}); h.epochs > 0 {
		for i, name := range names {
			h.names, h.columns = append(h.names, name), append(h.columns, tensor.ToSlice[float64](table.Select(1, i)))
		}
	}
	return nil
}
