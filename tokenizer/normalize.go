package tokenizer

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// A normalizer rewrites text before it is split.
type normalizer func(string) string

func newNormalizer(s *stage) (normalizer, error) {
	if s == nil {
		return inTurn(nil), nil
	}
	switch s.Type {
	case "Sequence":
		steps, err := buildAll(s.Normalizers, newNormalizer)
		return inTurn(steps), err
	case "NFC", "NFD", "NFKC", "NFKD":
		return normalForm(map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}[s.Type]), nil
	case "Lowercase":
		return lowercase, nil
	case "StripAccents":
		return without(unicode.IsMark), nil
	case "BertNormalizer":
		return s.bertNormalizer(), nil
	case "Precompiled":
		return newCharsMap(s.CharsMap)
	case "Replace":
		return s.replacer()
	case "Prepend":
		return func(text string) string {
			if text == "" {
				return ""
			}
			return s.Prepend + text
		}, nil
	case "Strip":
		return func(text string) string {
			if s.StripLeft {
				text = strings.TrimLeftFunc(text, unicode.IsSpace)
			}
			if s.StripRight {
				text = strings.TrimRightFunc(text, unicode.IsSpace)
			}
			return text
		}, nil
	}
	return nil, unsupported("normalizer", s.Type)
}

func inTurn(steps []normalizer) normalizer {
	return func(text string) string {
		for _, step := range steps {
			text = step(text)
		}
		return text
	}
}

// normalForm leaves out the joiner that Go alone puts into a run of over 30 marks.
func normalForm(form norm.Form) normalizer {
	return func(text string) string {
		parts := strings.Split(text, norm.GraphemeJoiner)
		for i, part := range parts {
			parts[i] = strings.ReplaceAll(form.String(part), norm.GraphemeJoiner, "")
		}
		return strings.Join(parts, norm.GraphemeJoiner)
	}
}

// lowercase takes each letter by itself. Only İ becomes two.
func lowercase(text string) string { return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")) }

func without(drop func(rune) bool) normalizer {
	return func(text string) string {
		return strings.Map(func(r rune) rune {
			if drop(r) {
				return -1
			}
			return r
		}, text)
	}
}

func (s *stage) replacer() (normalizer, error) {
	if s.Pattern.Regex == "" {
		return strings.NewReplacer(s.Pattern.String, s.Content).Replace, nil
	}
	find, err := matching(s.Pattern.Regex)
	return func(text string) string {
		var b strings.Builder
		for _, part := range find(text) {
			if part.match {
				part.text = s.Content
			}
			b.WriteString(part.text)
		}
		return b.String()
	}, err
}

var unicode8 = rangetable.Assigned("8.0.0")

// inOlder is unicode.In as the original's stages for BERT have it. Their tables are those of
// Unicode 8, so a later character is in no class.
func inOlder(r rune, classes ...*unicode.RangeTable) bool {
	if class, ok := formerly[r]; ok {
		return slices.Contains(classes, class)
	}
	return unicode.In(r, classes...) && unicode.Is(unicode8, r)
}

// formerly has the characters whose class has changed since, in a way that matters.
var formerly = map[rune]*unicode.RangeTable{
	0x166D: unicode.P, 0x1734: unicode.Mn, 0x1885: unicode.L, 0x1886: unicode.L, 0xA9BD: unicode.Mc, 0x111C9: unicode.P,
}

// ideographs are the blocks whose characters BERT takes for words.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

func (s *stage) bertNormalizer() normalizer {
	steps := []normalizer{func(text string) string {
		var b strings.Builder
		for _, r := range text {
			control := inOlder(r, unicode.Cc, unicode.Cf, unicode.Co) && r != '\t' && r != '\n' && r != '\r'
			switch {
			case s.CleanText && (control || r == unicode.ReplacementChar):
			case s.CleanText && unicode.IsSpace(r):
				b.WriteByte(' ')
			case s.Chinese && unicode.Is(ideographs, r):
				b.WriteString(" " + string(r) + " ")
			default:
				b.WriteRune(r)
			}
		}
		return b.String()
	}}
	if s.StripAccents == nil && s.Lowercase || s.StripAccents != nil && *s.StripAccents {
		steps = append(steps, normalForm(norm.NFD), without(func(r rune) bool { return inOlder(r, unicode.Mn) }))
	}
	if s.Lowercase {
		steps = append(steps, lowercase)
	}
	return inTurn(steps)
}

// A charsMap is SentencePiece's table of replacements: a double-array trie whose
// leaves are offsets of strings that end in a zero.
type charsMap struct {
	trie    []byte
	results string
}

func newCharsMap(table []byte) (normalizer, error) {
	if len(table) == 0 {
		return inTurn(nil), nil
	}
	if len(table) < 4 || uint64(binary.LittleEndian.Uint32(table)) > uint64(len(table)-4) {
		return nil, errors.New("the precompiled_charsmap is cut short")
	}
	end := 4 + binary.LittleEndian.Uint32(table)
	return charsMap{table[4:end], string(table[end:])}.normalize, nil
}

func (m charsMap) normalize(text string) string {
	var b strings.Builder
	for state := -1; text != ""; {
		var cluster string
		cluster, text, _, state = uniseg.FirstGraphemeClusterInString(text, state)
		if result, ok := m.lookUp(cluster); ok && len(cluster) < 6 { // the original's limit
			b.WriteString(result)
			continue
		}
		for _, r := range cluster {
			result, _ := m.lookUp(string(r))
			b.WriteString(result)
		}
	}
	return b.String()
}

// lookUp returns the replacement for the shortest prefix of key that has one, or else key.
func (m charsMap) lookUp(key string) (string, bool) {
	unit := func(i uint32) uint32 {
		if uint64(i) >= uint64(len(m.trie)/4) {
			return 0
		}
		return binary.LittleEndian.Uint32(m.trie[4*i:])
	}
	offset := func(u uint32) uint32 { return u >> 10 << (u & (1 << 9) >> 6) }
	node := offset(unit(0))
	for _, c := range []byte(key) {
		node ^= uint32(c)
		u := unit(node)
		if c == 0 || u&(1<<31|0xFF) != uint32(c) {
			break
		}
		if node ^= offset(u); u&(1<<8) != 0 {
			result, _, _ := strings.Cut(m.results[min(int(unit(node)&^(1<<31)), len(m.results)):], "\x00")
			return result, true
		}
	}
	return key, false
}
