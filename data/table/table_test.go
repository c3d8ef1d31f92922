package table_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/data/table"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

func parse(text string, opts ...table.Option) *table.Table {
	return expect.Must(table.Decode(strings.NewReader(text), opts...))
}

const (
	header = "city,age,income,member,joined,label\n"
	rows   = "Zürich,34,52000.5,true,2021-03-24,yes\n\"Paris, TX\",,1234.25,false,1969-12-31,no\n,51,-310.75,true,,yes\n"
	clean  = header + rows
)

// encoded returns all that a network would be given of a file.
func encoded(text string, opts ...table.Option) (string, error) {
	all, err := table.Decode(strings.NewReader(text), opts...)
	if err != nil {
		return "", err
	}
	e, err := table.Fit(all, "label")
	if err != nil {
		return "", err
	}
	numbers, categories, err := e.Inputs(all)
	if err != nil {
		return "", err
	}
	targets, err := e.Targets(all)
	return strings.ToLower(fmt.Sprint(*e, numbers, categories, targets)), err
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	expect.Must(z.Write([]byte(clean)))
	expect.Must(0, z.Close())
	want := expect.Must(encoded(clean))
	for name, text := range map[string]string{
		"a mark, then a quote": "\ufeff" + edit("city", `"city"`),
		"UTF-16":               expect.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(edit(", ", ", ", ",", "\t"))),
		"Windows-1252":         expect.Must(charmap.Windows1252.NewEncoder().String(clean)),
		"decomposed":           edit("ü", "u\u0308"),
		"gzip":                 packed.String(),
		"CRLF":                 edit("\n", "\r\n"),
		"CR":                   edit("\n", "\r"),
		"German":               edit(", ", ", ", ",", ";", "52000.5", "52.000,5", ".", ",", "2021-03-24", "24.03.2021", "1969-12-31", "31.12.1969"),
		"Excel's hint":         "sep=|\n" + edit(", ", ", ", ",", "|"),
		"accountant's":         edit("52000.5", `"$52,000.50"`, "-310.75", "($310.75)", "2021-03-24", "3/24/2021", "1969-12-31", "12/31/1969"),
		"typographic":          edit("52000.5", "52\u202f000.5", "-310", "−310", "34,", "3.4e1,", "true", "TRUE"),
		"empty rows":           edit("\n", "\n\n,,,,,\n \n"),
		"spaces":               edit(", ", ", ", ",", ", ", "\n", " \n"),
		"a title":              "Members, by city\n\n" + clean,
		"a padded title":       "Members,,,,,\nExported,2024,,,,\n" + clean,
		"a wide title":         "Members, by city, age, income, and more, 2024\n" + clean,
		"grouped names":        "Person,,Money,Club,,Answer\n" + clean,
		"wide notes":           "Report,a,b,c,d,e\nBy,f,g,h,i,j\nRows,3,,,,\n\n" + clean,
		"a rule":               header + "----,---,------,:---:,------,-----\n" + rows,
		"labels read back":     "Unnamed: 0," + header + "0," + strings.Replace(rows, "\n", "\n1,", 2),
		"joined, in capitals":  edit("no\n", "no\n"+strings.ToUpper(header)),
		"short years":          edit("2021-03-24", "3/24/21", "1969-12-31", "12/31/69"),
		"Excel's dates":        edit("2021-03-24", "24-Mar-21", "1969-12-31", "31-Dec-69"),
		"times":                edit("2021-03-24", "2021-03-24T00:00", "1969-12-31", "1969-12-31 00:00:00 UTC"),
		"a comment":            "# from the survey\n" + clean + "# the end\n",
		"capitals":             strings.ToUpper(header) + rows,
		"trailing commas":      header + strings.ReplaceAll(rows, "\n", ",\n"),
		"row labels":           "," + header + "0," + strings.Replace(rows, "\n", "\n1,", 2),
		"words for missing":    edit(",,1234", ",NA,1234", "\n,51", "\nnull,51", "true,,", "true,-,"),
		"joined files":         edit("no\n", "no\n\ufeff"+header),
		"Parquet":              string(expect.Must(os.ReadFile("testdata/clean.parquet"))),
	} {
		if got, err := encoded(text); got != want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, want)
		}
	}
	if got, err := encoded(rows, table.WithHeader(strings.Split(header, ",")...)); got != want {
		t.Errorf("with no header: got %s, %v", got, err)
	}
}

func TestDoubtsNameTheirPlace(t *testing.T) {
	var many strings.Builder
	for i := range 30 {
		fmt.Fprintf(&many, "%d.5,a\nunknown,b\n", i)
	}
	for text, want := range map[string]string{
		"x;label\n5;a\n1.234;b\n":                `line 3, column "x": "1.234" may have a decimal point or a decimal comma`,
		"x,label\n\"1,234\",a\n":                 "say which with WithDecimalMark",
		"x,label\n1/1/2024,a\n1/2/2024,b\n":      `line 3, column "x": "1/2/2024" may have the day first or the month first`,
		"x;label\n1,5;a\n2.5;b\n":                "is unlike the other cells",
		"x,label\n1,a\n\"two\nlines\",b\n3,c\n":  `line 3, column "x": "two\nlines" is unlike`,
		"x,label\n" + many.String():              `line 3, column "x": "unknown" is unlike`,
		"x,label\n1,a\ninf,b\n":                  `line 3, column "x": "inf" is infinite`,
		"x,label\n1,a\n2,\n":                     `line 3, column "label": the target is missing`,
		"x,y,label\n1,2,a\n3,4,b\n1,2":           "line 4 has 2 cells, and the header has 3",
		"x,label\n1,a\n2,b\n1,5,c\n":             "line 4 has 3 cells",
		"x,label\n1,\"a\n2,b\n":                  "line 2",
		"x,label\n5\",\"a\n2,b\n":                "opens a quote",
		"x,x,label\n1,2,a\n":                     `more than one column "x"`,
		"x,y\n1,2\n":                             `no column "label": its columns are ["x" "y"]`,
		"x label\n1 a\n":                         "give the separator with WithSeparator",
		"Survey,final\nx,label\nred,a\nblue,b\n": "if line 2 is the header, say so with WithHeaderLine",
		"x,label\ncm,name\n1,a\n2,b\n":           "if line 1 is the header",
		clean + "\nSource: a survey\n":           "line 6 has 1 cells, and the header has 6: it is a note",
		rows:                                     "line 1 holds numbers",
		clean + "Total,85,52924,,,\n":            `line 5, "Total"`,
		header:                                   "no rows",
		"\n":                                     "empty",
		"PK\x03\x04":                             "Excel",
		"<!DOCTYPE html>":                        "web page",
		"PAR1 and no more":                       "Parquet file is truncated",
		"version https://git-lfs.github.com/x\n": "Git LFS",
	} {
		_, err := encoded(text)
		expect.Error(t, err, want)
	}
}

func TestNumbers(t *testing.T) {
	for _, c := range []struct {
		text, want string
		opts       []table.Option
	}{
		{"x\n1\n\n3\n\n", "[1 NaN 3]", nil},
		{"x,b\n1,2,\n", "[1]", nil},
		{"x,b\n1.234,5'10\"\n", "[1.234]", nil},
		{"x;b\n1.234;0,5\n", "[1234]", nil},
		{"x;b\n1.234;0.5\n", "[1.234]", nil},
		{"x;b\n1.234;a\n", "[1234]", []table.Option{table.WithDecimalMark(',')}},
		{"x\n1,5\n2,5\n", "[1.5 2.5]", []table.Option{table.WithSeparator(';')}},
		{"x\tb\n12.5%\t\n1,23,456\t\n", "[0.125 123456]", nil},
		{"x,b\n2/1/1970 12:00,a\n", "[1.5]", []table.Option{table.WithDateLayout("2/1/2006 15:04")}},
		{"x,b\n-999,a\n", "[NaN]", []table.Option{table.WithMissing("-999")}},
		{"  x    b\n  1.5  a\n-20    b \n", "[1.5 -20]", []table.Option{table.WithSeparator(' ')}},
		{"a,b\n\n7,x\n1,2\n", "[2]", []table.Option{table.WithHeaderLine(3)}},
		{"a,b\n1,2\n", "[1]", []table.Option{table.WithHeaderLine(1), table.WithHeader("x", "y")}},
		{"# x,b\n1,2\n", "[1]", nil},
		{"x,b\nNA,Ann\n1,Bob\n2,Cy\n", "[NaN 1 2]", nil},
		{"x,2019,2020\n1,2,3\n", "[1]", nil},
	} {
		if got := fmt.Sprint(expect.Must(parse(c.text, c.opts...).Numbers("X"))); got != c.want {
			t.Errorf("%q: got %s, want %s", c.text, got, c.want)
		}
	}
	if late := expect.Must(parse("x\n" + strings.Repeat("7\n", 30_000) + "1.5\n").Numbers("x")); late[30_000] != 1.5 {
		t.Errorf("a late fraction became %v", late[30_000])
	}
}

func TestParquetTypes(t *testing.T) {
	for _, name := range []string{"types.parquet", "spark.parquet"} {
		all := expect.Must(table.Read(filepath.Join("testdata", name)))
		for column, want := range map[string]float64{"decimal": -12.5, "half": 1.5, "single": 0.1, "unsigned": math.MaxUint32, "moment": -0.5} {
			if got := expect.Must(all.Numbers(column)); got[0] != want || !math.IsNaN(got[1]) {
				t.Errorf("%s: %s is %v, want %v and NaN", name, column, got, want)
			}
		}
		_, err := table.Fit(all, "")
		expect.Error(t, err, `"list" holds lists`)
		e := expect.Must(table.Fit(all, "", table.Without("list"), table.AsCategories("id")))
		if got := e.Categories[0].Values; !slices.Equal(got, []string{"9007199254740993"}) {
			t.Errorf("%s: the IDs are %q", name, got)
		}
	}
}

func TestNewRowsAreEncodedAsTheFittedOnes(t *testing.T) {
	fitted := expect.Must(table.Fit(parse("colour,size,flat,zip,price\nred,1,5,10,1.5\nblue,3,5,9,2.5\nred,,5,10,\n"), "Price", table.AsCategories("zip")))
	path := filepath.Join(t.TempDir(), "model.safetensors")
	expect.Must(0, checkpoint.Save(path, nn.NewLinear(fitted.Width(), 1), checkpoint.WithState("columns", fitted)))
	var e table.Encoder
	expect.Must(0, checkpoint.Load(path, nil, checkpoint.WithState("columns", &e)))

	rows := parse("ZIP;note;size;flat;colour;price\n9,0;x;4;;Red;3\n11;y;;6;green;2\n")
	for b, err := range data.NewLoader(expect.Must(e.Dataset(rows)), 2).Batches(t.Context()) {
		expect.Must(0, err)
		var got []string
		for _, x := range b.Fields {
			got = append(got, fmt.Sprint(x.Shape(), tensor.ToSlice[float64](x)))
		}
		if want := []string{"[2 3] [0 2 0 1 0 1]", "[2 1] [2 0]", "[2 2] [1 0 2 2]"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	_, _, err := e.Inputs(parse("colour,size,zip\nred,1,9\n"))
	expect.Error(t, err, `no column "flat"`)
	_, _, err = e.Inputs(parse("colour,size,flat,zip\nred,2020-01-02,5,9\n"))
	expect.Error(t, err, `line 2, column "size": "2020-01-02" is a date`)
	expect.Error(t, e.Restore(nil), `"json"`)
}

func TestSpellingsOfOneCategory(t *testing.T) {
	all := parse("home_town,gene,label\nL'Aquila,Aa,yes\nL’Aquila,AA,YES\nSão Paulo,aa,no\nsão\u00a0 paulo,.,No\nSão Paulo,,no.\nL'Aquila,Aa,ｙｅｓ\nL'Aquila,Aa,no\nL'Aquila,Aa,yes\n")
	e := expect.Must(table.Fit(all, "label"))
	if got, want := fmt.Sprint(e.Categories[0].Values, e.Categories[1].Values, e.Target.Values), "[. AA Aa aa] [L'Aquila São Paulo] [no yes]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := tensor.ToSlice[int](expect.Must(e.Targets(all))); !slices.Equal(got, []int{1, 1, 0, 0, 0, 1, 0, 1}) {
		t.Errorf("the targets are %v", got)
	}
	_, codes, err := e.Inputs(parse("Home Town,gene\nSÃO PAULO.,aa\nRome,\n"))
	if expect.Must(0, err); !slices.Equal(tensor.ToSlice[int](codes), []int{3, 1, 4, 2}) {
		t.Errorf("the codes are %v", codes)
	}
}

func TestTargetsAndSplits(t *testing.T) {
	var text strings.Builder
	text.WriteString("name,digit,kind,count,rare\n")
	for i := range 300 {
		fmt.Fprintf(&text, "n%d,%d,%d,%d,%v\n", max(i, 1), 10-i%3, i%30, 2*i, i == 0)
	}
	all := parse(text.String())
	test, train, err := all.Split(299, 1)
	expect.Must(0, err)
	if counts := slices.Concat(expect.Must(test.Numbers("count")), expect.Must(train.Numbers("count"))); train.Len() != 1 || len(slices.Compact(slices.Sorted(slices.Values(counts)))) != 300 {
		t.Errorf("the split has %d and %d rows", test.Len(), train.Len())
	}
	for target, classes := range map[string]int{"digit": 3, "kind": 30, "count": 0, "rare": 2} {
		if got := expect.Must(table.Fit(train, target)).Target.Values; len(got) != classes || target == "digit" && got[2] != "10" {
			t.Errorf("%s has the classes %q", target, got)
		}
	}
	e := expect.Must(table.Fit(all, "digit", table.AsNumbers("digit")))
	if e.Target.Values != nil || !slices.Equal(e.Categories[0].Values, []string{"n1"}) {
		t.Errorf("got the target %v and the names %q", e.Target, e.Categories[0].Values)
	}
	_, err = expect.Must(table.Fit(all, "digit")).Targets(parse("digit\n7\n"))
	expect.Error(t, err, `"7" is not one of the classes`)
}

func TestAnEncoderSaysWhatItLacks(t *testing.T) {
	rows := parse("a,b\n1,2\n3,4\n")
	_, _, err := new(table.Encoder).Inputs(rows)
	expect.Error(t, err, "has no columns")
	_, err = expect.Must(table.Fit(rows, "")).Dataset(rows)
	expect.Error(t, err, "has no target")
}

func TestWrittenTextStaysText(t *testing.T) {
	cells := []string{"=1+1", "-3.5", "@home", "+44 123", "-inf", "'=x", "a,\"b\"", "'tis"}
	rows := [][]string{{"text", "n"}}
	for _, cell := range cells {
		rows = append(rows, []string{cell, "1"})
	}
	var file strings.Builder
	expect.Must(0, table.WriteCSV(&file, rows))
	if !strings.HasPrefix(file.String(), "text,n\n'=1+1,1\n-3.5,1\n'@home,1\n'+44 123,1\n'-inf,1\n") {
		t.Errorf("wrote %q", file.String())
	}
	if got := expect.Must(parse(file.String()).Strings("text")); !slices.Equal(got, cells) {
		t.Errorf("read back %q", got)
	}
}

func TestWorkIsLinear(t *testing.T) {
	allocated := func(n int) uint64 {
		var before, after runtime.MemStats
		text := header + strings.Repeat(rows, n)
		runtime.ReadMemStats(&before)
		expect.Must(encoded(text))
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, large := allocated(500), allocated(5000); large > 15*small {
		t.Errorf("ten times the rows took %d bytes, against %d", large, small)
	}
}

func BenchmarkRead(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		text := header + strings.Repeat(rows, n)
		b.Run(fmt.Sprint(3*n, " rows"), func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				parse(text)
			}
		})
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(clean)
	f.Add("title\n\nsep=;\nx;label\n1.234,5;\"a\"\n")
	f.Fuzz(func(_ *testing.T, text string) {
		if !strings.HasPrefix(text, "PAR1") {
			_, _ = encoded(text)
		}
	})
}
