package table

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A notation is one way to write the numbers, or the dates, of a column.
type notation struct {
	name, option string // for errors
	mark         rune   // of a fraction, or 0 for dates
	parse        func(cell string) (float64, bool)
}

func numberNotations(s *settings) []notation {
	return slices.DeleteFunc([]notation{
		{"a decimal point", "WithDecimalMark", '.', func(cell string) (float64, bool) { return parseNumber(cell, ".", ",") }},
		{"a decimal comma", "WithDecimalMark", ',', func(cell string) (float64, bool) { return parseNumber(cell, ",", ".") }},
	}, func(n notation) bool { return s.decimal != 0 && n.mark != s.decimal })
}

func isDigits(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}

func isNumber(cell string) bool {
	_, withPoint := parseNumber(cell, ".", ",")
	_, withComma := parseNumber(cell, ",", ".")
	return withPoint || withComma
}

// parseNumber reads one as programs, spreadsheets and accountants write it.
func parseNumber(cell, mark, grouper string) (float64, bool) {
	if !strings.ContainsAny(cell, grouper+"_xX") { // Go would take 1_000 and 0x1p3
		if v, err := strconv.ParseFloat(strings.Replace(cell, mark, ".", 1), 64); err == nil {
			return v, !math.IsNaN(v)
		}
	}
	cell, scale := typed(cell), 1.0
	trim := func() {
		cell = strings.TrimFunc(cell, func(r rune) bool { return r == ' ' || unicode.Is(unicode.Sc, r) })
	}
	if trim(); strings.HasSuffix(cell, "%") {
		cell, scale = cell[:len(cell)-1], 100
	}
	for _, sign := range [][2]string{{"(", ")"}, {"-", ""}, {"", "-"}, {"+", ""}} {
		if inner, ok := strings.CutPrefix(cell, sign[0]); ok && strings.HasSuffix(inner, sign[1]) {
			if cell = strings.TrimSuffix(inner, sign[1]); sign[0] != "+" {
				scale = -scale
			}
			break
		}
	}
	trim()
	whole, fraction, _ := strings.Cut(cell, mark)
	if at := strings.IndexAny(whole, grouper+" '"); at >= 0 {
		groups := strings.Split(whole, whole[at:at+1])
		// In India the groups before the last have two digits.
		if at == 0 || at > 3 || whole[0] == '0' || len(groups[len(groups)-1]) != 3 ||
			slices.ContainsFunc(groups[1:], func(g string) bool { return len(g) != 3 && (len(g) != 2 || whole[at] != ',') }) {
			return 0, false
		}
		whole = strings.Join(groups, "")
	}
	v, err := strconv.ParseFloat(whole+"."+fraction, 64)
	return v / scale, err == nil && isDigits(whole+fraction)
}

func dateNotations(s *settings) []notation {
	if s.dates != "" {
		return []notation{dates("the layout given", []string{s.dates})}
	}
	return usualDates
}

var usualDates = []notation{
	dates("the year first", withTimes("2006-1-2", "2006/1/2", "2006.1.2")),
	dates("the day first", withTimes("2/1/2006", "2.1.2006", "2-1-2006", "2/1/06", "02.01.06")),
	dates("the month first", withTimes("1/2/2006", "1-2-2006", "1/2/06")),
	dates("the month's name", withTimes("2 Jan 2006", "2-Jan-2006", "2-Jan-06", "2 January 2006", "Jan 2, 2006", "January 2, 2006")),
}

func withTimes(days ...string) (layouts []string) {
	for _, day := range days {
		for _, clock := range []string{"", " 15:04:05", "T15:04:05", "T15:04:05Z07:00", " 15:04:05Z07:00", " 15:04:05 UTC", " 15:04", "T15:04", " 3:04:05 PM", " 3:04 PM"} {
			layouts = append(layouts, day+clock)
		}
	}
	return layouts
}

// dates reads them as days since 1970. A time with no zone is in UTC.
func dates(name string, layouts []string) notation {
	return notation{name: name, option: "WithDateLayout", parse: func(cell string) (float64, bool) {
		if !strings.ContainsAny(cell, "0123456789") {
			return 0, false
		}
		for _, layout := range layouts {
			if strings.Contains(layout, ":") != strings.Contains(cell, ":") {
				continue // spares a parse that would fail
			}
			if t, err := time.Parse(layout, cell); err == nil {
				return (float64(t.Unix()) + float64(t.Nanosecond())/1e9) / secondsADay, true
			}
		}
		return 0, false
	}}
}
