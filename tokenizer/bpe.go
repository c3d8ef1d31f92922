package tokenizer

import (
	"cmp"
	"container/heap"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A merge is two tokens that become one. A file has it as "a b" or as ["a", "b"].
type merge [2]string

func (m *merge) UnmarshalJSON(text []byte) error {
	if text[0] == '[' {
		return json.Unmarshal(text, (*[2]string)(m))
	}
	var both string
	err := json.Unmarshal(text, &both)
	m[0], m[1], _ = strings.Cut(both, " ")
	return err
}

// A bpe starts from a word's characters, and merges neighbours in the order of its rules.
type bpe struct {
	*vocabulary
	rules map[[2]int]rule
}

type rule struct{ rank, result int }

func (v *vocabulary) bpe() (model, error) {
	if v.Dropout != 0 {
		return nil, errors.New("BPE with dropout is not supported")
	}
	b := &bpe{v, make(map[[2]int]rule, len(v.Merges))}
	for rank, m := range v.Merges {
		left, hasLeft := v.ids[m[0]]
		right, hasRight := v.ids[m[1]]
		result, ok := v.ids[m[0]+strings.TrimPrefix(m[1], v.Prefix)]
		if !hasLeft || !hasRight || !ok {
			return nil, fmt.Errorf("the merge %q needs a token that the vocabulary lacks", m)
		}
		b.rules[[2]int{left, right}] = rule{rank, result}
	}
	v.Vocab, v.Merges = nil, nil
	return b.encode, nil
}

// letters returns a token for each character of word, where there is one.
func (b *bpe) letters(word string) (ids []int) {
	unknown, hasUnknown := b.ids[b.Unknown]
	for i, r := range word {
		letter := string(r)
		if i+len(letter) == len(word) {
			letter += b.Suffix
		}
		if i > 0 {
			letter = b.Prefix + letter
		}
		if id, ok := b.ids[letter]; ok {
			ids = append(ids, id)
		} else if bytes, ok := b.bytesOf(letter); ok {
			ids = append(ids, bytes...)
		} else if hasUnknown && (!b.FuseUnknown || len(ids) == 0 || ids[len(ids)-1] != unknown) {
			ids = append(ids, unknown)
		}
	}
	return ids
}

// encode keeps the possible merges in a heap, since a word may be a whole document.
func (b *bpe) encode(ids []int, word string) []int {
	if id, ok := b.ids[word]; ok && b.IgnoreMerges {
		return append(ids, id)
	}
	const gone = -1
	tokens := append(b.letters(word), gone)
	prev, next := make([]int, len(tokens)), make([]int, len(tokens))
	ruleAt := func(i int) (r rule, ok bool) {
		if i >= 0 && tokens[i] != gone {
			r, ok = b.rules[[2]int{tokens[i], tokens[next[i]]}]
		}
		return r, ok
	}
	var queue candidates
	offer := func(i int) {
		if r, ok := ruleAt(i); ok {
			heap.Push(&queue, candidate{r, i})
		}
	}
	for i := range tokens {
		prev[i], next[i] = i-1, i+1
		offer(i)
	}
	for len(queue) > 0 {
		c := heap.Pop(&queue).(candidate)
		if r, ok := ruleAt(c.at); !ok || r != c.rule {
			continue // an earlier merge took one of the two
		}
		right := next[c.at]
		tokens[c.at], tokens[right] = c.result, gone
		next[c.at], prev[next[right]] = next[right], c.at
		offer(prev[c.at])
		offer(c.at)
	}
	for i := 0; tokens[i] != gone; i = next[i] {
		ids = append(ids, tokens[i])
	}
	return ids
}

type candidate struct {
	rule
	at int
}

type candidates []candidate

func (c candidates) Len() int           { return len(c) }
func (c candidates) Less(i, j int) bool { return cmp.Or(c[i].rank-c[j].rank, c[i].at-c[j].at) < 0 }
func (c candidates) Swap(i, j int)      { c[i], c[j] = c[j], c[i] }
func (c *candidates) Push(x any)        { *c = append(*c, x.(candidate)) }

func (c *candidates) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
