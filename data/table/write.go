package table

import (
	"encoding/csv"
	"io"
	"regexp"
	"strings"
)

// WriteCSV writes rows, of which the first is the header. Text that a spreadsheet would
// run as a formula gets an apostrophe before it, which [Read] takes off again.
func WriteCSV(w io.Writer, rows [][]string) error {
	out := csv.NewWriter(w)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = cell; needsShield(cell) {
				cells[i] = "'" + cell
			}
		}
		if err := out.Write(cells); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

var plainNumber = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

func needsShield(cell string) bool {
	bare := strings.TrimLeft(cell, "' \t\r\n")
	return bare != "" && strings.Contains("=+-@", bare[:1]) && !plainNumber.MatchString(cell)
}

func unshield(cell string) string {
	if rest, ok := strings.CutPrefix(cell, "'"); ok && needsShield(rest) {
		return rest
	}
	return cell
}
