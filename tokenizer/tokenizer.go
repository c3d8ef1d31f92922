// Package tokenizer turns text into a model's tokens and back. It reads the files of
// Hugging Face's tokenizers, and gives the same tokens: byte-level and SentencePiece
// BPE, WordPiece and Unigram. A file with a stage that it lacks is refused.
package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Tokenizer is safe for concurrent use.
//
// It finds the added tokens, such as "<|endoftext|>", then normalises the text between
// them, splits that into words and the words into tokens, and fills a template with those.
type Tokenizer struct {
	raw, normalized addedTokens // those found before normalising, and after
	normalize       normalizer
	split           splitter
	model           model
	single, pair    template
	decode          decoder

	ids     map[string]int
	tokens  map[int]string
	special map[int]bool
}

// ID returns the number of a token of the vocabulary, such as "[MASK]".
func (t *Tokenizer) ID(token string) (id int, ok bool) {
	id, ok = t.ids[token]
	return id, ok
}

// Token returns a token as the vocabulary spells it, or "" if there is none with that number.
func (t *Tokenizer) Token(id int) string { return t.tokens[id] }

// Encode returns the tokens of a text, with those that the model expects around it, such
// as [CLS] and [SEP]. The name of a special token in the text stands for that token.
// Bytes that are not UTF-8 count as U+FFFD.
func (t *Tokenizer) Encode(text string) []int { return t.EncodeWithin(0, text) }

// EncodeWithin is Encode, but drops the end of the text so as to return at most
// limit tokens. A limit of 0 is none, and the tokens around the text always stay.
func (t *Tokenizer) EncodeWithin(limit int, text string) []int {
	a := t.encode(text)
	if limit > 0 {
		a = a[:min(len(a), t.single.room(limit))]
	}
	ids, _ := t.single.fill(a, nil)
	return ids
}

// EncodePair is EncodeWithin for two texts, such as a question and a passage, of which
// the longer is cut first. It also returns each token's type, which tells them apart.
func (t *Tokenizer) EncodePair(limit int, first, second string) (ids, types []int) {
	a, b := t.encode(first), t.encode(second)
	if room := t.pair.room(limit); limit > 0 && len(a)+len(b) > room {
		short, long := &a, &b
		if len(a) > len(b) {
			short, long = long, short
		}
		*short = (*short)[:min(len(*short), room/2)]
		*long = (*long)[:room-len(*short)]
	}
	return t.pair.fill(a, b)
}

func (t *Tokenizer) encode(text string) (ids []int) {
	first := true
	add := func(id int) { ids, first = append(ids, id), false }
	t.raw.cut(strings.ToValidUTF8(text, "\uFFFD"), add, func(part string) {
		t.normalized.cut(t.normalize(part), add, func(part string) {
			for _, word := range t.split(part, first) {
				ids = t.model(ids, word)
			}
			first = false
		})
	})
	return ids
}

// An addedToken is found in text as a whole, whatever the model would make of it.
type addedToken struct {
	ID                  int
	Content             string
	SingleWord          bool `json:"single_word"`
	LStrip, RStrip      bool // it takes in the spaces on that side
	Normalized, Special bool
}

// addedTokens lists tokens by their first byte, the longest first.
type addedTokens [256][]addedToken

func (a *addedTokens) add(token addedToken) {
	if token.Content == "" {
		return
	}
	list := &a[token.Content[0]]
	at, _ := slices.BinarySearchFunc(*list, token, func(x, y addedToken) int { return cmp.Compare(len(y.Content), len(x.Content)) })
	*list = slices.Insert(*list, at, token)
}

// cut calls found for each added token in text, and between for what lies around them.
func (a *addedTokens) cut(text string, found func(id int), between func(string)) {
	done := 0
	for i := 0; i < len(text); i++ {
		for _, token := range a[text[i]] {
			after, ok := strings.CutPrefix(text[i:], token.Content)
			if !ok {
				continue
			}
			left, _ := utf8.DecodeLastRuneInString(text[:i])
			if right, _ := utf8.DecodeRuneInString(after); token.SingleWord && (inWord(left) || inWord(right)) {
				break
			}
			before := text[done:i]
			if token.LStrip {
				before = strings.TrimRightFunc(before, unicode.IsSpace)
			}
			if token.RStrip {
				after = strings.TrimLeftFunc(after, unicode.IsSpace)
			}
			if before != "" {
				between(before)
			}
			found(token.ID)
			done = len(text) - len(after)
			i = done - 1
			break
		}
	}
	if done < len(text) {
		between(text[done:])
	}
}

func inWord(r rune) bool { return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Pc) }

// A template says what goes around one text or two.
type template []slot

type slot struct {
	text string // "A" or "B", or "" for the fixed ids
	ids  []int
	kind int
}

// room returns how many of limit tokens are left for the texts.
func (t template) room(limit int) int {
	for _, s := range t {
		limit -= len(s.ids)
	}
	return max(limit, 0)
}

func (t template) fill(a, b []int) (ids, types []int) {
	for _, s := range t {
		switch s.text {
		case "A":
			s.ids = a
		case "B":
			s.ids = b
		}
		for _, id := range s.ids {
			ids, types = append(ids, id), append(types, s.kind)
		}
	}
	return ids, types
}
