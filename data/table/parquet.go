package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/spoolml/spool/internal/half"
)

// readParquet spells each value as text, so that a table means the same in either format.
func (f *file) readParquet(content []byte) (err error) {
	defer func() {
		if value := recover(); value != nil { // the library's answer to some damage
			err = fmt.Errorf("%v", value)
		}
		if err != nil {
			err = fmt.Errorf("the Parquet file is truncated, damaged or too large: %w", err)
		}
	}()
	source, err := parquet.OpenFile(bytes.NewReader(content), int64(len(content)), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return err
	}
	fields, rows := source.Root().Columns(), source.NumRows()
	if rows < 0 || rows > int64(maxCells/max(len(fields), 1)) {
		return fmt.Errorf("its %d rows of %d columns are past the limit of %d cells", rows, len(fields), maxCells)
	}
	for _, field := range fields {
		c := f.addColumn(field.Name())
		c.unnamed = c.unnamed || strings.HasPrefix(c.name, "__index_level_") // pandas's labels of the rows
		if !field.Leaf() || field.Repeated() {
			c.ends = make([]int, rows)
			c.unreadable = invalid("the column %q holds lists or records, which are not supported: leave it out with Without", c.name)
		} else if err := c.readPages(field, int(rows)); err != nil {
			return fmt.Errorf("column %q: %w", c.name, err)
		}
	}
	return nil
}

func (c *column) readPages(field *parquet.Column, rows int) error {
	pages, values, spell := field.Pages(), make([]parquet.Value, 1024), speller(field.Type())
	defer pages.Close()
	for len(c.ends) < rows {
		page, err := pages.ReadPage()
		if err != nil {
			return err
		}
		for r := page.Values(); err == nil; {
			var n int
			n, err = r.ReadValues(values)
			for _, v := range values[:n] {
				if v.IsNull() {
					c.add("")
				} else {
					c.add(spell(v))
				}
			}
			if len(c.ends) > rows || int64(c.text.Len()) > maxBytes {
				return errors.New("it has more values than there are rows, or is past the limit of a table's size")
			}
		}
		if parquet.Release(page); !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}

func speller(t parquet.Type) func(parquet.Value) string {
	var logical format.LogicalTypeValue
	if t.LogicalType() != nil {
		logical = t.LogicalType().Value
	}
	switch l := logical.(type) {
	case *format.DateType:
		return func(v parquet.Value) string { return spellTime(int64(v.Int32())*secondsADay, 0) }
	case *format.TimestampType:
		perSecond := int64(time.Second / l.Unit.Value.Duration())
		return func(v parquet.Value) string {
			return spellTime(v.Int64()/perSecond, v.Int64()%perSecond*(1e9/perSecond))
		}
	case *format.DecimalType:
		return func(v parquet.Value) string { return fmt.Sprint(integer(v), "e", -l.Scale) }
	case *format.Float16Type:
		return func(v parquet.Value) string {
			return fmt.Sprint(half.Float16(binary.LittleEndian.Uint16(v.ByteArray())).Float32())
		}
	case *format.IntType:
		if !l.IsSigned && l.BitWidth == 64 {
			return func(v parquet.Value) string { return strconv.FormatUint(v.Uint64(), 10) }
		} else if !l.IsSigned {
			return func(v parquet.Value) string { return strconv.FormatUint(uint64(v.Uint32()), 10) }
		}
	}
	return spellPlain
}

const secondsADay = 24 * 60 * 60

func spellTime(seconds, nanoseconds int64) string {
	return strings.TrimSuffix(time.Unix(seconds, nanoseconds).UTC().Format("2006-01-02 15:04:05.999999999"), " 00:00:00")
}

func spellPlain(v parquet.Value) string {
	switch v.Kind() {
	case parquet.Double:
		return strconv.FormatFloat(v.Double(), 'g', -1, 64)
	case parquet.Int96: // Spark's timestamp: nanoseconds, and then a Julian day
		const firstOf1970 = 2440588
		parts := v.Int96()
		return spellTime((int64(parts[2])-firstOf1970)*secondsADay, int64(parts[1])<<32|int64(parts[0]))
	case parquet.ByteArray, parquet.FixedLenByteArray:
		return clean(strings.ToValidUTF8(string(v.ByteArray()), "\ufffd"))
	}
	return v.String()
}

// integer returns the digits of a decimal.
func integer(v parquet.Value) *big.Int {
	switch v.Kind() {
	case parquet.Int32:
		return big.NewInt(int64(v.Int32()))
	case parquet.Int64:
		return big.NewInt(v.Int64())
	}
	b := v.ByteArray()
	n := new(big.Int).SetBytes(b)
	if len(b) > 0 && b[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	return n
}
