package table

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// sample returns the first rows that have anything, and the number of cells that most have.
func sample(text []byte, separator rune) (rows []record, width, agreeing int) {
	counts := map[int]int{}
	for r, err := range records(text, separator, true) {
		if err != nil || len(rows) == 200 {
			break
		}
		if n := len(r.cells); r.filled() > 0 {
			r.cells = slices.Clone(r.cells)
			rows = append(rows, r)
			if counts[n]++; counts[n] > agreeing || counts[n] == agreeing && n > width {
				width, agreeing = n, counts[n]
			}
		}
	}
	return rows, width, agreeing
}

// findSeparator returns the one that cuts the most rows alike. A comma comes last, since
// it may be in every row's numbers.
func findSeparator(text []byte) rune {
	best, most := ',', 0
	for _, separator := range "\t;|," {
		if _, width, agreeing := sample(text, separator); width > 1 && agreeing > most {
			best, most = separator, agreeing
		}
	}
	return best
}

// findHeader returns the row that names the columns, and the rows at the file's top.
func findHeader(text []byte, s *settings) (header record, top []record, err error) {
	if s.header != nil {
		return record{cells: s.header, line: s.headerLine, last: s.headerLine}, nil, nil
	}
	if s.headerLine > 0 {
		for r, err := range records(text, s.separator, true) {
			if err != nil || r.line == s.headerLine {
				return r, nil, err
			}
		}
		return record{}, nil, fmt.Errorf("no header starts on line %d", s.headerLine)
	}
	rows, width, _ := sample(text, s.separator)
	used := 0 // columns, less the empty ones at the end
	for _, r := range rows {
		for i, cell := range r.cells {
			if cell != "" && len(r.cells) == width {
				used = max(used, i+1)
			}
		}
	}
	at := slices.IndexFunc(rows, func(r record) bool {
		isIndexed := used == 2 && r.cells[0] == "" // as a data frame writes a single column
		isComment := strings.HasPrefix(r.cells[0], "#") && len(r.cells) != width
		return len(r.cells) >= used-1 && (r.filled() > used/2 || isIndexed) && !isComment
	})
	if at < 0 {
		return record{}, nil, errors.New("no line can be the header: give the separator with WithSeparator, or the line with WithHeaderLine")
	}
	// A title or a note can be as wide as the table.
	top = rows[:min(at+maxNotes, len(rows))]
	for first, i := at, at+1; i < len(top); i++ {
		if rows[i].filled() >= max(rows[first].filled(), used-1) && isHeaderBelowNotes(rows[first:i], rows[i:], s) {
			at = i
		}
	}
	if !areNames(rows[at].cells) {
		return record{}, nil, fmt.Errorf("line %d holds numbers, so it seems to be no header: name the columns with WithHeader, or give the header's line with WithHeaderLine", rows[at].line)
	}
	return rows[at], top, nil
}

// maxNotes is how many rows may pass for part of the table, and yet stand above its header.
const maxNotes = 12

// isHeaderBelowNotes reports whether the first of rows names the others: it stands apart
// from the notes or is the word above a column of numbers, and is no value of any column.
func isHeaderBelowNotes(notes, rows []record, s *settings) bool {
	r, body, missing := rows[0], rows[1:], s.missingOr(missingNumbers)
	apart := r.line > notes[len(notes)-1].last+1
	if len(body) < 2 || !apart && len(notes) > 1 || slices.ContainsFunc(r.cells, isQuantity) || r.isRule() {
		return false
	}
	overNumbers, overRepeats := false, false
	for i, name := range r.cells {
		if name == "" {
			continue
		}
		cells, seen, numbers := 0, map[string]bool{}, 0
		for _, row := range body {
			if i < len(row.cells) && !isAmong(missing, row.cells[i]) && !row.repeats(r) {
				if cells++; isQuantity(row.cells[i]) {
					numbers++
				}
				seen[row.cells[i]] = true
			}
		}
		// A name that the first row has too is the header again, as where files were joined.
		if seen[name] || isAmong(missing, name) || i < len(notes[0].cells) && strings.EqualFold(name, notes[0].cells[i]) {
			return false
		}
		overNumbers, overRepeats = overNumbers || 2*numbers > cells, overRepeats || 2*len(seen) < cells
	}
	return overNumbers || overRepeats && apart && body[0].line == r.last+1
}

func isQuantity(cell string) bool {
	return isNumber(cell) || slices.ContainsFunc(usualDates, func(n notation) bool {
		_, ok := n.parse(cell)
		return ok
	})
}

// areNames reports whether a row can be a header. Names that are numbers count up, as years
// do, or rise in a long run, as wavelengths do.
func areNames(cells []string) bool {
	numbers := slices.DeleteFunc(slices.Clone(cells), func(cell string) bool { return !isNumber(cell) })
	if len(numbers) == 1 {
		return len(cells) > 4 || cells[0] == ""
	}
	var before float64
	for i, cell := range numbers {
		v, ok := parseNumber(cell, ".", ",")
		if !ok || i > 0 && v != before+1 && (v <= before || len(numbers) <= 8) {
			return false
		}
		before = v
	}
	return true
}
