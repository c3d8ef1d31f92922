package main

import (
	"cmp"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/data/table"
	"github.com/spoolml/spool/train"
)

// The Palmer penguins were measured by Kristen Gorman and the Palmer Station LTER, and
// published under CC0 by Allison Horst, Alison Hill and Kristen Gorman.
//
//go:embed penguins.csv
var penguins string

// A source is the flags that describe a table.
type source struct {
	path, target                 string
	without, numbers, categories string
	header, missing, dates       string
	separator, decimal           rune
	headerLine                   int
}

func newSource(f *flag.FlagSet) *source {
	s := new(source)
	f.StringVar(&s.path, "data", "", "a CSV, TSV or Parquet `file` (default: a built-in table of penguins)")
	f.StringVar(&s.target, "target", "", "the `column` to learn")
	f.StringVar(&s.without, "without", "", "`columns` to leave out, with commas between them")
	f.StringVar(&s.numbers, "numbers", "", "`columns` to take as quantities")
	f.StringVar(&s.categories, "categories", "", "`columns` to take as categories")
	f.StringVar(&s.header, "header", "", "`names` for the columns of a file that has none")
	f.IntVar(&s.headerLine, "header-line", 0, "the `number` of the header's line (default: found from the file)")
	f.StringVar(&s.missing, "missing", "", "the `words` for a missing value (default: NA, null and the like)")
	f.Func("separator", "the `character` between cells, or \\t (default: found from the file)", character(&s.separator))
	f.Func("decimal", "the `mark` before a fraction (default: found from the file)", character(&s.decimal))
	f.StringVar(&s.dates, "dates", "", "the `layout` of dates, such as 2/1/2006 for the day first (default: found from the file)")
	return s
}

func character(to *rune) func(string) error {
	return func(s string) error {
		r, _, rest, err := strconv.UnquoteChar(s, 0)
		if err != nil || rest != "" {
			return errors.New(`want one character, or \t for a tab`)
		}
		*to = r
		return nil
	}
}

func list(s string) []string { return strings.FieldsFunc(s, func(r rune) bool { return r == ',' }) }

// inFlags words the library's advice for the command line.
func inFlags(err error) error {
	return errors.New(strings.NewReplacer("with Without", "with -without", "AsCategories", "-categories", "WithHeaderLine", "-header-line", "WithHeader", "-header", "WithMissing", "-missing",
		"WithSeparator", "-separator", "WithDecimalMark", "-decimal", "WithDateLayout", "-dates").Replace(err.Error()))
}

func (s *source) read(path string) (*table.Table, error) {
	opts := []table.Option{table.WithDateLayout(s.dates), table.WithSeparator(s.separator), table.WithDecimalMark(s.decimal), table.WithHeaderLine(s.headerLine)}
	if s.header != "" {
		opts = append(opts, table.WithHeader(list(s.header)...))
	}
	if s.missing != "" {
		opts = append(opts, table.WithMissing(list(s.missing)...))
	}
	if path == "" {
		return table.Decode(strings.NewReader(penguins), opts...)
	}
	return table.Read(path, opts...)
}

// A task is a table's rows, split and encoded.
type task struct {
	train, test data.Dataset
	encoder     *table.Encoder
	digest      string // of the training set
}

// load holds out a fifth of the rows, and fits the encoder to the rest.
func (s *source) load(c *train.Command) (_ *task, err error) {
	defer func() {
		if err != nil {
			err = inFlags(err)
		}
	}()
	all, err := s.read(s.path)
	if err != nil {
		return nil, err
	}
	if s.target == "" && s.path != "" {
		return nil, fmt.Errorf("name the column to learn with -target: one of %.40q", all.Names())
	}
	target := cmp.Or(s.target, "species")
	answers, err := all.Strings(target)
	if err != nil {
		return nil, err
	}
	known := all.Filter(func(row int) bool { return answers[row] != "" })
	if known.Len() < all.Len() {
		c.Printf("left out %d rows whose %s is missing\n", all.Len()-known.Len(), target)
	}
	if known.Len() < 3 {
		return nil, fmt.Errorf("%d rows are too few to train and test on", known.Len())
	}
	testRows, trainRows, err := known.Split((known.Len()+4)/5, 0)
	if err != nil {
		return nil, err
	}
	e, err := table.Fit(trainRows, target, table.Without(list(s.without)...), table.AsNumbers(list(s.numbers)...), table.AsCategories(list(s.categories)...))
	if err != nil {
		return nil, err
	}
	if classes := len(e.Target.Values); classes > 100 && classes > known.Len()/2 {
		return nil, fmt.Errorf("%s has %d different values in %d rows, which is too many to be classes", target, classes, known.Len())
	}
	if len(e.Target.Values) == 1 {
		return nil, fmt.Errorf("%s is %.40q in every row, so there is nothing to learn", target, e.Target.Values[0])
	}
	t := &task{encoder: e}
	if t.test, err = e.Dataset(testRows); err != nil {
		return nil, err
	}
	numbers, categories, err := e.Inputs(trainRows)
	if err != nil {
		return nil, err
	}
	targets, err := e.Targets(trainRows)
	if err != nil {
		return nil, err
	}
	t.digest = train.Digest(numbers, categories, targets)
	kind := "a number"
	if e.Target.Values != nil {
		kind = fmt.Sprint("one of ", len(e.Target.Values), " classes")
	}
	c.Printf("data: %d training and %d test rows, with %d columns of numbers and %d of categories; %s is %s\n",
		trainRows.Len(), testRows.Len(), len(e.Numbers), len(e.Categories), e.Target.Name, kind)
	for _, column := range e.Categories {
		if cells, _ := trainRows.Strings(column.Name); mostlyUnique(cells) {
			c.Printf("note: %s has text such as %.40q, which seldom repeats and so teaches little\n", column.Name, slices.Max(cells))
		}
	}
	t.train, err = data.FromTensors(numbers, targets, categories)
	return t, err
}

// mostlyUnique is true of IDs and sentences, and of numbers or dates in a form that is not known.
func mostlyUnique(cells []string) bool {
	different := len(slices.Compact(slices.Sorted(slices.Values(cells))))
	return different > 10 && 2*different > len(cells)
}
