package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// A model appends the tokens of a word.
type model func(ids []int, word string) []int

// A vocabulary is the settings of any kind of model.
type vocabulary struct {
	Type         string
	Vocab        json.RawMessage
	Merges       []merge
	Dropout      float64
	Unknown      string `json:"unk_token"`
	UnknownID    *int   `json:"unk_id"`
	Prefix       string `json:"continuing_subword_prefix"`
	Suffix       string `json:"end_of_word_suffix"`
	LongestWord  int    `json:"max_input_chars_per_word"`
	FuseUnknown  bool   `json:"fuse_unk"`
	ByteFallback bool   `json:"byte_fallback"`
	IgnoreMerges bool   `json:"ignore_merges"`

	ids map[string]int
}

func (v *vocabulary) build() (model, error) {
	if len(v.Vocab) > 0 && v.Vocab[0] == '[' {
		return v.unigram()
	}
	if len(v.Vocab) > 0 {
		if err := json.Unmarshal(v.Vocab, &v.ids); err != nil {
			return nil, fmt.Errorf("the vocabulary: %w", err)
		}
	}
	switch _, known := v.ids[v.Unknown]; {
	case len(v.ids) == 0:
		return nil, errors.New("the vocabulary is empty")
	case v.Type == "BPE" || v.Type == "" && v.Merges != nil: // early files name no type
		return v.bpe()
	case v.Type != "WordPiece" && (v.Type != "" || v.LongestWord == 0):
		return nil, unsupported("model", v.Type)
	case v.LongestWord <= 0:
		return nil, errors.New("the WordPiece model needs a positive max_input_chars_per_word")
	case !known:
		return nil, fmt.Errorf("the vocabulary lacks its unknown token, %q", v.Unknown)
	}
	return v.wordPiece, nil
}

// wordPiece takes the longest token that fits, again and again. If at some point none
// does, the whole word is unknown.
func (v *vocabulary) wordPiece(ids []int, word string) []int {
	before, prefix := len(ids), ""
	if utf8.RuneCountInString(word) > v.LongestWord {
		return append(ids, v.ids[v.Unknown])
	}
	for end := len(word); word != ""; {
		if id, ok := v.ids[prefix+word[:end]]; ok {
			ids, word, prefix = append(ids, id), word[end:], v.Prefix
			end = len(word)
		} else if end--; end == 0 {
			return append(ids[:before], v.ids[v.Unknown])
		}
	}
	return ids
}

// bytesOf returns the tokens that spell text byte by byte, if the model has them.
func (v *vocabulary) bytesOf(text string) (ids []int, ok bool) {
	if !v.ByteFallback {
		return nil, false
	}
	for _, b := range []byte(text) {
		id, ok := v.ids[fmt.Sprintf("<0x%02X>", b)]
		if !ok {
			return nil, false
		}
		ids = append(ids, id)
	}
	return ids, true
}

// A unigram model picks the tokens whose scores have the highest sum.
type unigram struct {
	*vocabulary
	scores  []float64
	longest int
	penalty float64 // the score of an unknown character
}

func (v *vocabulary) unigram() (model, error) {
	var entries [][2]any
	if err := json.Unmarshal(v.Vocab, &entries); err != nil {
		return nil, fmt.Errorf("the vocabulary: %w", err)
	}
	if v.UnknownID == nil || *v.UnknownID < 0 || *v.UnknownID >= len(entries) {
		return nil, errors.New("the vocabulary lacks its unknown token")
	}
	u := &unigram{vocabulary: v}
	v.ids = make(map[string]int, len(entries))
	for id, entry := range entries {
		token, _ := entry[0].(string)
		score, _ := entry[1].(float64)
		v.ids[token], u.scores, u.longest = id, append(u.scores, score), max(u.longest, len(token))
	}
	u.penalty = slices.Min(u.scores) - 10
	return u.encode, nil
}

func (u *unigram) encode(ids []int, word string) []int {
	type path struct {
		score     float64
		start, id int // of its last token
	}
	best, unknown := slices.Repeat([]path{{score: math.Inf(-1)}}, len(word)+1), *u.UnknownID
	best[0].score = 0
	for start, r := range word {
		next := start + utf8.RuneLen(r)
		for end := next; end <= min(max(start+u.longest, next), len(word)); end++ {
			p := path{best[start].score + u.penalty, start, unknown}
			id, ok := u.ids[word[start:end]]
			if ok {
				p = path{best[start].score + u.scores[id], start, id}
			}
			if (ok || end == next) && p.score > best[end].score {
				best[end] = p
			}
		}
	}
	before := len(ids)
	for end := len(word); end > 0; {
		p := best[end]
		tokens := []int{p.id}
		if p.id == unknown {
			for p.start > 0 && best[p.start].id == unknown {
				p.start = best[p.start].start
			}
			if bytes, ok := u.bytesOf(word[p.start:end]); ok {
				slices.Reverse(bytes)
				tokens = bytes
			}
		}
		ids, end = append(ids, tokens...), p.start
	}
	slices.Reverse(ids[before:])
	return ids
}
