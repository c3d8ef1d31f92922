// Package table reads CSV, TSV and Parquet files, and turns their numbers, categories
// and missing values into a network's inputs.
//
//	all, err := table.Read("penguins.csv")
//	…
//	test, train, err := all.Split(all.Len()/5, 1)
//	encoder, err := table.Fit(train, "species")
//	samples, err := encoder.Dataset(train)
//
// An [Encoder] goes into the model's checkpoint, so that new rows are scaled and
// numbered as the training rows were.
package table

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

const (
	maxBytes int64 = 4 << 30
	maxCells       = 1 << 29
)

// A Table is rows of named columns. It does not change, so goroutines may share it.
// Names are matched whatever their letter case, and with a space for an underscore.
type Table struct {
	*file
	rows []int // of the file's
}

// A file is all that was read, of which a Table may have only some rows.
type file struct {
	path    string
	columns []*column
	byName  map[string][]*column // under their nameKey
	lines   []int                // of each row, if the file has lines
	top     []record             // its first rows, of which another may be the true header
}

// where describes a cell for an error.
func (f *file) where(row int, c *column) string {
	place := fmt.Sprint("row ", row+1)
	if f.lines != nil {
		place = fmt.Sprint("line ", f.lines[row])
	}
	return fmt.Sprintf("%s, column %q", strings.TrimPrefix(f.path+": "+place, ": "), c.name)
}

// An Option settles what a file leaves open.
type Option func(*settings)

type settings struct {
	separator, decimal rune
	header             []string
	headerLine         int
	dates              string
	missing            []string
}

// WithSeparator gives the character between cells, in place of finding it.
func WithSeparator(r rune) Option { return func(s *settings) { s.separator = r } }

// WithDecimalMark says whether '.' or ',' starts a fraction. The other groups thousands.
func WithDecimalMark(r rune) Option { return func(s *settings) { s.decimal = r } }

// WithDateLayout gives the one form of dates, as package time spells it: "2/1/2006"
// for the day first.
func WithDateLayout(layout string) Option { return func(s *settings) { s.dates = layout } }

// WithHeader names the columns of a file that has no header.
func WithHeader(names ...string) Option { return func(s *settings) { s.header = names } }

// WithHeaderLine gives the header's line, counting from 1, in place of finding it. What
// stands above it is passed over. With [WithHeader], those names replace the line's own.
func WithHeaderLine(line int) Option { return func(s *settings) { s.headerLine = line } }

// WithMissing gives the only words for a missing value, in either case, in place of NA,
// NULL and the like. An empty cell is always missing.
func WithMissing(words ...string) Option {
	return func(s *settings) { s.missing = append([]string{}, words...) }
}

// Read returns the table in a Parquet file, or in a text file with a header, which may
// be gzipped. The separator, the encoding and the forms of numbers and dates are found
// from the contents. A column that leaves them in doubt is an error once it is used.
func Read(path string, opts ...Option) (*Table, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("spool: %w", err)
	}
	defer f.Close()
	return decode(f, path, opts)
}

// Decode is [Read] for any source, such as an embedded file.
func Decode(r io.Reader, opts ...Option) (*Table, error) { return decode(r, "", opts) }

func decode(r io.Reader, path string, opts []Option) (_ *Table, err error) {
	defer errctx.Add(&err, "reading "+cmp.Or(path, "a table"))
	defer kernel.Catch(&err)
	var s settings
	for _, opt := range kernel.Options(opts) {
		opt(&s)
	}
	if s.decimal != 0 && s.decimal != '.' && s.decimal != ',' {
		return nil, invalid("the decimal mark %q is neither '.' nor ','", s.decimal)
	}
	if s.headerLine < 0 {
		return nil, invalid("the header's line, %d, is negative", s.headerLine)
	}
	content, err := readAll(r)
	if err == nil && bytes.HasPrefix(content, []byte("\x1f\x8b")) {
		if r, err = gzip.NewReader(bytes.NewReader(content)); err == nil {
			content, err = readAll(r)
		}
	}
	if err != nil {
		return nil, err
	}
	f := &file{path: path, byName: map[string][]*column{}}
	if bytes.HasPrefix(content, []byte("PAR1")) {
		s.decimal, err = '.', f.readParquet(content)
	} else {
		err = f.readText(content, &s)
	}
	if err != nil {
		return nil, err
	}
	if len(f.columns) == 0 || len(f.columns[0].ends) == 0 {
		return nil, errors.New("the table has no rows")
	}
	rows := make([]int, len(f.columns[0].ends))
	for i := range rows {
		rows[i] = i
	}
	for _, c := range f.columns {
		key := nameKey(c.name)
		f.byName[key] = append(f.byName[key], c)
	}
	f.interpret(&s)
	return &Table{f, rows}, nil
}

func readAll(r io.Reader) ([]byte, error) {
	tooLong := fmt.Errorf("the table is past the limit of %d GiB: read it as a data.Stream", maxBytes>>30)
	if f, ok := r.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Size() > maxBytes {
			return nil, tooLong
		}
	}
	content, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if int64(len(content)) > maxBytes {
		return nil, tooLong
	}
	return content, err
}

// Len returns the number of rows.
func (t *Table) Len() int { return len(t.rows) }

// Names returns the names of the columns, in the file's order.
func (t *Table) Names() []string {
	names := make([]string, len(t.columns))
	for i, c := range t.columns {
		names[i] = c.name
	}
	return names
}

func (t *Table) column(name string) (*column, error) {
	name = clean(name)
	found := t.byName[nameKey(name)]
	if len(found) == 0 {
		return nil, t.noColumn(name)
	}
	if len(found) > 1 {
		found = slices.DeleteFunc(slices.Clone(found), func(c *column) bool { return c.name != name })
	}
	if len(found) != 1 {
		return nil, invalid("%s has more than one column %q: rename the others", cmp.Or(t.path, "the table"), name)
	}
	return found[0], found[0].unreadable
}

func (t *Table) noColumn(name string) error {
	names, advice := t.Names(), ""
	if len(names) == 1 && t.lines != nil {
		advice = "; if that is several, give the separator with WithSeparator"
	}
	for _, r := range slices.Backward(t.top) {
		if slices.ContainsFunc(r.cells, func(cell string) bool { return nameKey(cell) == nameKey(name) }) {
			advice = fmt.Sprintf("; if line %d is the header, say so with WithHeaderLine", r.line)
		}
	}
	return invalid("%s has no column %q: its columns are %.40q%s", cmp.Or(t.path, "the table"), name, names[:min(len(names), 60)], advice)
}

// Strings returns a column's cells as the file has them, or "" where one is missing.
func (t *Table) Strings(name string) ([]string, error) {
	c, err := t.column(name)
	if err != nil {
		return nil, err
	}
	cells := make([]string, t.Len())
	for i, row := range t.rows {
		cells[i] = c.value(row)
	}
	return cells, nil
}

// Numbers returns a column's values, with NaN where one is missing. A date is its days
// since 1970.
func (t *Table) Numbers(name string) ([]float64, error) {
	c, err := t.column(name)
	if err != nil {
		return nil, err
	}
	if c.notNumbers != nil {
		return nil, c.notNumbers
	}
	values := make([]float64, t.Len())
	for i, row := range t.rows {
		values[i] = c.numbers[row]
	}
	return values, nil
}

// Filter returns the rows, numbered from 0, for which keep is true.
func (t *Table) Filter(keep func(row int) bool) *Table {
	some := &Table{file: t.file}
	for i, row := range t.rows {
		if keep(i) {
			some.rows = append(some.rows, row)
		}
	}
	return some
}

// Split picks n rows by a seed, as for a test set, and returns them and the rest.
func (t *Table) Split(n int, seed uint64) (picked, rest *Table, err error) {
	if n < 0 || n > t.Len() {
		return nil, nil, invalid("cannot pick %d of %d rows", n, t.Len())
	}
	order := rand.New(rand.NewPCG(seed, 0x5eed)).Perm(t.Len())
	return t.Filter(func(i int) bool { return order[i] < n }), t.Filter(func(i int) bool { return order[i] >= n }), nil
}

// addColumn gives a column with no name its number for one.
func (f *file) addColumn(name string) *column {
	c := &column{name: clean(name)}
	if c.unnamed = c.name == ""; c.unnamed {
		c.name = "column " + strconv.Itoa(len(f.columns)+1)
	}
	f.columns = append(f.columns, c)
	return c
}

func invalid(format string, args ...any) error { return store.Invalid(format, args...) }
