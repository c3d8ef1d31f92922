package table

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// A column keeps its cells as text, since only that is exact, and as numbers if all are.
type column struct {
	name    string
	unnamed bool // as a data frame's labels of its rows are
	text    strings.Builder
	ends    []int
	missing []string // the words for that

	numbers    []float64
	isDates    bool
	notNumbers error // why there are none
	inDoubt    bool  // they seem to have been meant
	unreadable error
}

func (c *column) add(cell string) {
	c.text.WriteString(cell)
	c.ends = append(c.ends, c.text.Len())
}

func (c *column) cell(row int) string {
	start := 0
	if row > 0 {
		start = c.ends[row-1]
	}
	return c.text.String()[start:c.ends[row]]
}

var (
	missingWords = []string{"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?", `\n`}
	// These may be categories, but cannot be numbers.
	missingNumbers = append([]string{"none", "-", "–", "—", "--", ".", "missing"}, missingWords...)
)

func (s *settings) missingOr(usual []string) []string {
	if s.missing != nil {
		return s.missing
	}
	return usual
}

func isAmong(words []string, cell string) bool {
	return cell == "" || slices.ContainsFunc(words, func(w string) bool { return len(w) == len(cell) && strings.EqualFold(w, cell) })
}

// value returns a cell, or "" if it is missing.
func (c *column) value(row int) string {
	if cell := c.cell(row); !isAmong(c.missing, cell) {
		return cell
	}
	return ""
}

// category returns a value in one spelling for all of 1, 1.0 and 1,0, or of true and TRUE.
func (c *column) category(row int) string {
	switch cell := c.value(row); {
	case strings.EqualFold(cell, "true") || strings.EqualFold(cell, "false"):
		return strings.ToLower(cell)
	case c.numbers == nil || c.isDates || isDigits(strings.TrimPrefix(cell, "-")) || cell == "": // a float would round a long ID
		return cell
	}
	return strconv.FormatFloat(c.numbers[row], 'f', -1, 64)
}

// A reading is a column's values in one notation.
type reading struct {
	notation
	values        []float64
	good, strays  int // cells that it reads, and that it does not
	firstStrayRow int
}

// read gives up once the strays are too many to be slips.
func (c *column) read(n notation, missing []string) reading {
	r := reading{notation: n}
	for row := range c.ends {
		v, ok := math.NaN(), true
		if cell := c.cell(row); !isAmong(missing, cell) {
			if v, ok = n.parse(cell); ok {
				r.good++
			}
		}
		if !ok {
			if r.strays++; r.strays == 1 {
				r.firstStrayRow = row
			}
			if r.strays > max(2, len(c.ends)/20) {
				return reading{notation: n, strays: r.strays, firstStrayRow: r.firstStrayRow}
			}
		}
		r.values = append(r.values, v)
	}
	return r
}

// readings returns those in which all the cells are numbers, or else dates. If there is
// none, it returns the nearest miss.
func (c *column) readings(s *settings, missing []string) (fitting []reading, nearest reading) {
	for _, kind := range [][]notation{numberNotations(s), dateNotations(s)} {
		for _, n := range kind {
			switch r := c.read(n, missing); {
			case r.strays == 0:
				fitting = append(fitting, r)
			case r.good > nearest.good || nearest.parse == nil:
				nearest = r
			}
		}
		if fitting != nil {
			break
		}
	}
	return fitting, nearest
}

// interpret finds each column's numbers. One that fits several notations takes the only
// one of them that another column was found to have.
func (f *file) interpret(s *settings) {
	words, numberWords := s.missingOr(missingWords), s.missingOr(missingNumbers)
	open, used := map[*column][]reading{}, map[string]bool{}
	for _, c := range f.columns {
		fitting, nearest := c.readings(s, numberWords)
		if len(fitting) == 0 {
			c.missing = words
			f.explain(c, nearest)
			continue
		}
		c.missing, c.numbers, c.isDates = numberWords, fitting[0].values, fitting[0].mark == 0
		if len(fitting) == 1 {
			used[fitting[0].name] = true
		} else if firstDifference(fitting) >= 0 {
			open[c] = fitting
		}
	}
	for c, fitting := range open {
		likely := slices.DeleteFunc(slices.Clone(fitting), func(r reading) bool { return !used[r.name] })
		row := firstDifference(fitting)
		switch {
		case len(likely) == 1:
			c.numbers = likely[0].values
		// Only where a semicolon parts the cells is 1.234 likely to be a thousand.
		case len(likely) == 0 && !c.isDates && s.separator != ';' && strings.Contains(c.cell(row), "."):
		default:
			c.numbers, c.inDoubt = nil, true
			c.notNumbers = invalid("%s: %q may have %s or %s: say which with %s", f.where(row, c), c.cell(row), fitting[0].name, fitting[1].name, fitting[0].option)
		}
	}
}

func firstDifference(readings []reading) int {
	for row, v := range readings[0].values {
		if !math.IsNaN(v) && slices.ContainsFunc(readings[1:], func(r reading) bool { return r.values[row] != v }) {
			return row
		}
	}
	return -1
}

// explain says why a column has no numbers, and notes whether it seems meant to.
func (f *file) explain(c *column, nearest reading) {
	c.inDoubt = nearest.good > nearest.strays || c.isNumbersAndWords()
	row := nearest.firstStrayRow
	c.notNumbers = invalid("%s: %.60q is not a number", f.where(row, c), c.cell(row))
	if c.inDoubt {
		c.notNumbers = invalid("%s: %.60q is unlike the other cells, which are numbers or dates with %s: mend it, name it in WithMissing, or use AsCategories",
			f.where(row, c), c.cell(row), nearest.name)
	}
}

// isNumbersAndWords reports whether a column has numbers with both decimal marks, or many
// numbers and a few words such as "unknown".
func (c *column) isNumbersAndWords() bool {
	const manyNumbers, fewWords = 21, 3
	numbers, words := map[string]bool{}, map[string]bool{}
	for row := 0; row < len(c.ends) && len(words) <= fewWords; row++ {
		switch cell := c.value(row); {
		case cell == "" || numbers[cell] || words[cell]:
		case !isNumber(cell):
			words[cell] = true
		case len(numbers) < manyNumbers:
			numbers[cell] = true
		}
	}
	return len(words) == 0 || len(words) <= fewWords && len(numbers) == manyNumbers
}
