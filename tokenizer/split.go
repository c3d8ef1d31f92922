package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/dlclark/regexp2"
)

// A splitter cuts text into words, which no token spans. It is told whether the
// text is the first part of the input.
type splitter func(text string, first bool) []string

// gpt2Words needs lookahead, which package regexp lacks: the last space of a run goes
// with the word after it.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

func newSplitter(s *stage) (splitter, error) {
	if s == nil {
		return nested(), nil
	}
	spaces, _ := each(unicode.IsSpace).splitter("Removed")
	switch s.Type {
	case "Sequence":
		steps, err := buildAll(s.PreTokenizers, newSplitter)
		return nested(steps...), err
	case "WhitespaceSplit":
		return spaces, nil
	case "Whitespace":
		words, err := splitAt(`\w+|[^\w\s]+`, false, "Isolated")
		return nested(spaces, words), err
	case "BertPreTokenizer":
		marks, err := each(isPunctuation).splitter("Isolated")
		return nested(spaces, marks), err
	case "Punctuation":
		return each(isPunctuation).splitter(cmp.Or(s.Behavior, "Isolated"))
	case "Digits":
		if s.IndividualDigits {
			return each(unicode.IsNumber).splitter("Isolated")
		}
		return each(unicode.IsNumber).splitter("Contiguous")
	case "Split":
		return splitAt(cmp.Or(s.Pattern.Regex, regexp2.Escape(s.Pattern.String)), s.Invert, s.Behavior)
	case "ByteLevel":
		return s.byteLevel()
	case "Metaspace":
		return s.metaspace()
	}
	return nil, unsupported("pre-tokenizer", s.Type)
}

// isPunctuation includes all of ASCII's symbols, such as $ and +.
func isPunctuation(r rune) bool {
	return inOlder(r, unicode.P) || r < unicode.MaxASCII && unicode.IsSymbol(r)
}

func nested(steps ...splitter) splitter {
	return func(text string, first bool) []string {
		words := []string{text}
		for _, step := range steps {
			var parts []string
			for i, word := range words {
				parts = append(parts, step(word, first && i == 0)...)
			}
			words = parts
		}
		return words
	}
}

// A finder divides text into matches and the runs between them, none of them empty.
type finder func(text string) []span

type span struct {
	text  string
	match bool
}

func appendSpan(spans []span, text string, match bool) []span {
	if text == "" {
		return spans
	}
	return append(spans, span{text, match})
}

// each finds single characters.
func each(is func(rune) bool) finder {
	return func(text string) (spans []span) {
		done := 0
		for i, r := range text {
			if is(r) {
				spans = appendSpan(appendSpan(spans, text[done:i], false), string(r), true)
				done = i + len(string(r))
			}
		}
		return appendSpan(spans, text[done:], false)
	}
}

func matching(pattern string) (finder, error) {
	re, err := regexp2.Compile(pattern, regexp2.None)
	if err != nil {
		return nil, fmt.Errorf("a pattern is not supported: %w", err)
	}
	return func(text string) (spans []span) {
		runes, done := []rune(text), 0
		// Only a timeout, which is not set, would be an error.
		for m, _ := re.FindRunesMatch(runes); m != nil; m, _ = re.FindNextMatch(m) {
			spans = appendSpan(appendSpan(spans, string(runes[done:m.Index]), false), m.String(), true)
			done = m.Index + m.Length
		}
		return appendSpan(spans, string(runes[done:]), false)
	}, nil
}

func splitAt(pattern string, invert bool, behavior string) (splitter, error) {
	find, err := matching(pattern)
	if err != nil {
		return nil, err
	}
	return finder(func(text string) []span {
		spans := find(text)
		for i := range spans {
			spans[i].match = spans[i].match != invert
		}
		return spans
	}).splitter(behavior)
}

// joins says, for each way to treat matches, whether two neighbours make one word.
var joins = map[string]func(left, right bool) bool{
	"Removed":            func(_, _ bool) bool { return false },
	"Isolated":           func(_, _ bool) bool { return false },
	"Contiguous":         func(left, right bool) bool { return left == right },
	"MergedWithPrevious": func(left, right bool) bool { return !left && right },
	"MergedWithNext":     func(left, right bool) bool { return left && !right },
}

func (find finder) splitter(behavior string) (splitter, error) {
	join := joins[behavior]
	if join == nil {
		return nil, unsupported("way of splitting", behavior)
	}
	return func(text string, _ bool) (words []string) {
		spans, start, end := find(text), 0, 0
		for i, s := range spans {
			if end += len(s.text); i+1 < len(spans) && join(s.match, spans[i+1].match) {
				continue
			}
			if !s.match || behavior != "Removed" {
				words = append(words, text[start:end])
			}
			start = end
		}
		return words
	}, nil
}

// byteLetters spells each byte as a visible character, as byte-level vocabularies do.
var byteLetters, letterBytes = func() (letters [256]rune, bytes map[rune]byte) {
	bytes, spare := map[rune]byte{}, rune(256)
	for b := range rune(256) {
		if letters[b] = b; b <= ' ' || 0x7F <= b && b <= 0xA0 || b == 0xAD {
			letters[b] = spare
			spare++
		}
		bytes[letters[b]] = byte(b)
	}
	return letters, bytes
}()

func (s *stage) byteLevel() (_ splitter, err error) {
	split := nested()
	if on(s.UseRegex) {
		split, err = splitAt(gpt2Words, false, "Isolated")
	}
	return func(text string, first bool) []string {
		if on(s.AddPrefixSpace) && !strings.HasPrefix(text, " ") {
			text = " " + text
		}
		words := split(text, first)
		for i, word := range words {
			var b strings.Builder
			for _, c := range []byte(word) {
				b.WriteRune(byteLetters[c])
			}
			words[i] = b.String()
		}
		return words
	}, err
}

// prepends reports whether a Metaspace stage puts a space before a part of the input.
func (s *stage) prepends(first bool) bool {
	return on(s.AddPrefixSpace) && s.PrependScheme != "never" && (first || s.PrependScheme != "first")
}

func (s *stage) metaspace() (_ splitter, err error) {
	split := nested()
	if on(s.Split) {
		marks := []rune(s.Replacement)
		split, err = each(func(r rune) bool { return slices.Contains(marks, r) }).splitter("MergedWithNext")
	}
	return func(text string, first bool) []string {
		if text = strings.ReplaceAll(text, " ", s.Replacement); s.prepends(first) && !strings.HasPrefix(text, s.Replacement) {
			text = s.Replacement + text
		}
		return split(text, first)
	}, err
}
