package table

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A record is one row of a text file, with its cells cleaned.
type record struct {
	cells      []string
	line, last int // the numbers of its first line and its last
}

func (r record) filled() (n int) {
	for _, cell := range r.cells {
		if cell != "" {
			n++
		}
	}
	return n
}

// repeats reports whether r is the header again, as where files were joined.
func (r record) repeats(header record) bool {
	return slices.EqualFunc(r.cells, header.cells, strings.EqualFold)
}

// isRule reports whether r is a line of dashes, as databases and Markdown put below a header.
func (r record) isRule() bool {
	return !slices.ContainsFunc(r.cells, func(cell string) bool {
		return cell != "" && (!strings.Contains(cell, "---") || strings.Trim(cell, "-:") != "")
	})
}

// records yields rows that are valid only until the next. With lazy, a quote may stand
// inside a cell, as for inches.
func records(text []byte, separator rune, lazy bool) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		r := csv.NewReader(bytes.NewReader(text))
		r.Comma, r.FieldsPerRecord, r.ReuseRecord, r.LazyQuotes = separator, -1, true, lazy
		r.TrimLeadingSpace = separator != '\t' // so a run of spaces is one separator
		for {
			cells, err := r.Read()
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(record{}, err)
				}
				return
			}
			first, _ := r.FieldPos(0)
			last, _ := r.FieldPos(len(cells) - 1)
			last += strings.Count(cells[len(cells)-1], "\n")
			for i, cell := range cells {
				cells[i] = unshield(clean(cell))
			}
			if !yield(record{cells, first, last}, nil) {
				return
			}
		}
	}
}

var separatorLine = regexp.MustCompile(`^"?sep=(.)"?\n`)

func (f *file) readText(content []byte, s *settings) error {
	for start, what := range map[string]string{"PK\x03\x04": "an Excel workbook or a zip file", "\xd0\xcf\x11\xe0": "an Excel workbook"} {
		if bytes.HasPrefix(content, []byte(start)) {
			return fmt.Errorf("this is %s: save the table as CSV", what)
		}
	}
	fallback := encoding.Nop
	if !utf8.Valid(content) {
		fallback = charmap.Windows1252
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(fallback.NewDecoder()), content)
	if err != nil {
		return err
	}
	if bytes.Contains(text, []byte("\r")) {
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	head := strings.ToLower(strings.TrimSpace(string(text[:min(len(text), 256)])))
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return errors.New("the file is empty")
	case strings.HasPrefix(head, "<!doctype") || strings.HasPrefix(head, "<html") || strings.HasPrefix(head, "<?xml"):
		return errors.New("this is a web page (HTML or XML), probably the error page of a failed download")
	case strings.HasPrefix(head, "version https://git-lfs"):
		return errors.New("this is a Git LFS pointer, not the data: run git lfs pull")
	case strings.Count(head, "\x00") > len(head)/4:
		return errors.New("this is not text, or is UTF-16 with no byte-order mark: save it as UTF-8")
	}
	if m := separatorLine.FindSubmatch(text); m != nil { // Excel's
		s.separator, text = cmp.Or(s.separator, []rune(string(m[1]))[0]), text[len(m[0])-1:]
	}
	s.separator = cmp.Or(s.separator, findSeparator(text))
	if err = f.readRows(text, s, false); errors.Is(err, csv.ErrBareQuote) {
		f.columns, f.lines = nil, nil
		err = f.readRows(text, s, true)
	}
	return err
}

func (f *file) readRows(text []byte, s *settings, lazy bool) error {
	header, top, err := findHeader(text, s)
	if err != nil {
		return err
	}
	f.top = top
	for _, name := range header.cells {
		f.addColumn(name)
	}
	add := func(line int, cells ...string) {
		for i, c := range f.columns {
			if i < len(cells) {
				c.add(cells[i])
			} else {
				c.add("")
			}
		}
		f.lines = append(f.lines, line)
	}
	before := header.last // the line of the row before
	for r, err := range records(text, s.separator, lazy) {
		switch width := len(f.columns); {
		case err != nil:
			return err
		case r.line <= header.line, width > 1 && (r.filled() == 0 || r.repeats(header) || r.line == header.last+1 && r.isRule()):
			continue
		case lazy && r.last > r.line:
			return fmt.Errorf("line %d opens a quote that it does not close, in a file that has quotes inside cells", r.line)
		case len(r.cells) == 1 && width > 1 && (strings.HasPrefix(r.cells[0], "#") || r.cells[0] == "```" || r.cells[0] == "\x1a"):
			continue
		case len(r.cells) < width && slices.ContainsFunc(f.columns[len(r.cells):], func(c *column) bool { return !c.unnamed }),
			len(r.cells) > width && record{cells: r.cells[width:]}.filled() > 0:
			return fmt.Errorf("line %d has %d cells, and the header has %d: it is a note to remove, a row that is cut short, or one where a %q in a cell needs quotes", r.line, len(r.cells), width, s.separator)
		case (len(f.lines)+r.line-before)*width > maxCells:
			return fmt.Errorf("the table is past the limit of %d cells: read it as a data.Stream", maxCells)
		}
		for line := before + 1; len(f.columns) == 1 && line < r.line; line++ {
			add(line) // an empty line is then an empty cell
		}
		add(r.line, r.cells...)
		before = r.last
	}
	f.columns = slices.DeleteFunc(f.columns, func(c *column) bool { return c.unnamed && c.text.Len() == 0 })
	return f.checkTotals()
}

var totalLabel = regexp.MustCompile(`(?i)^((grand )?totals?|sum):?$`)

// checkTotals refuses a last row that is the sum of the others.
func (f *file) checkTotals() error {
	last := len(f.lines) - 1
	for _, c := range f.columns {
		if last < 1 || c.cell(last) == "" {
			continue
		}
		if label := c.cell(last); totalLabel.MatchString(label) && strings.Count(c.text.String(), label) == 1 {
			return fmt.Errorf("line %d, %q, is a row of totals: remove it", f.lines[last], label)
		}
		break
	}
	return nil
}
