package tokenizer_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tokenizer"
)

func readJSON[T any](t *testing.T, path ...string) (v T) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", filepath.Join(path...)))
	if err == nil {
		err = json.Unmarshal(text, &v)
	}
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func folder(files map[string]string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return fsys
}

func family(name string) *tokenizer.Tokenizer {
	return expect.Must(tokenizer.Load(os.DirFS("testdata/" + name)))
}

func TestTokensAreTheOriginals(t *testing.T) {
	texts := readJSON[[]string](t, "texts.json")
	for _, name := range []string{"gpt2", "roberta", "llama3", "llama2", "mistral", "bert", "unigram"} {
		tok, want := family(name), readJSON[struct {
			IDs, Cut [][]int
			Decoded  []string
			Pairs    [][2][]int
		}](t, name, "want.json")
		for i, text := range texts {
			if got := tok.Encode(text); !slices.Equal(got, want.IDs[i]) {
				t.Errorf("%s: %q gives\n%v, want\n%v", name, text, got, want.IDs[i])
			}
			if got := tok.EncodeWithin(24, text); !slices.Equal(got, want.Cut[i]) {
				t.Errorf("%s: %q is cut to\n%v, want\n%v", name, text, got, want.Cut[i])
			}
			if got := tok.Decode(want.IDs[i]); got != want.Decoded[i] {
				t.Errorf("%s: decoded %q, want %q", name, got, want.Decoded[i])
			}
			if i > 0 {
				if ids, types := tok.EncodePair(24, texts[i-1], text); !slices.Equal(ids, want.Pairs[i-1][0]) || !slices.Equal(types, want.Pairs[i-1][1]) {
					t.Errorf("%s: pair %d gives\n%v %v, want\n%v", name, i, ids, types, want.Pairs[i-1])
				}
			}
		}
	}
}

func spelled(tok *tokenizer.Tokenizer, text string) string {
	var tokens []string
	for _, id := range tok.Encode(text) {
		tokens = append(tokens, tok.Token(id))
	}
	return strings.Join(tokens, " ")
}

func TestOlderFiles(t *testing.T) {
	const words = "[UNK]\r\n[CLS]\r\n[SEP]\r\nosaka\r\nŌsaka\r\nplay\r\n##ing\r\n"
	for _, c := range []struct {
		files      map[string]string
		text, want string
	}{
		{map[string]string{"vocab.txt": words}, "Ōsaka playing playingx", "[CLS] osaka play ##ing [UNK] [SEP]"},
		{map[string]string{"vocab.txt": words, "tokenizer_config.json": `{"do_lower_case": false}`}, "Ōsaka[SEP]", "[CLS] Ōsaka [SEP] [SEP]"},
		{map[string]string{
			"vocab.json": `{"a": 0, "b": 1, "Ġ": 2, "ĠĠ": 3, "Ġb": 4, "ĠĠĠ": 5}`, "merges.txt": "#version: 0.2\nĠ Ġ\nĠĠ Ġ\nĠ b\n",
		}, "a   b", "a ĠĠ Ġb"},
		{map[string]string{"vocab.json": `{"<s>": 0, "</s>": 1, "<mask>": 2, "a": 3}`, "merges.txt": ""}, "a <mask>", "<s> a <mask> </s>"},
	} {
		if got := spelled(expect.Must(tokenizer.Load(folder(c.files))), c.text); got != c.want {
			t.Errorf("%q gives %q, want %q", c.text, got, c.want)
		}
	}
}

func TestWordPieceNeedsItsLongestWord(t *testing.T) {
	_, err := tokenizer.Load(folder(map[string]string{
		"tokenizer.json": `{"model": {"type": "WordPiece", "unk_token": "[UNK]", "vocab": {"[UNK]": 0}}}`,
	}))
	expect.Error(t, err, "max_input_chars_per_word")
}

func TestAStreamHoldsBackPartsOfCharacters(t *testing.T) {
	tok := family("llama2")
	s := tok.NewStream()
	for _, c := range [][2]string{{"C3", ""}, {"A9", "é"}, {"E2", ""}, {"82", ""}, {"41", "\uFFFDA"}, {"FF", "\uFFFD"}, {"F0", ""}} {
		id, _ := tok.ID("<0x" + c[0] + ">")
		if got := s.Next(id); got != c[1] {
			t.Errorf("%s adds %q, want %q", c[0], got, c[1])
		}
	}
	if got := s.Flush(); got != "\uFFFD" {
		t.Errorf("the rest is %q", got)
	}
}

func TestBytesSpellAnyText(t *testing.T) {
	tok := family("gpt2")
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		if got := tok.Decode(tok.Encode(text)); got != text {
			t.Fatalf("it comes back as %q", got)
		}
	})
	// To this one a whole document is a single word.
	long, tok := strings.Repeat("the dog ", 30_000), family("llama2")
	if tok.Decode(tok.Encode(long+"\xff")) != long+"\uFFFD" {
		t.Error("a long text comes back changed")
	}
}

// A file that loads must take any text and any tokens.
func FuzzLoad(f *testing.F) {
	for _, name := range []string{"bert", "llama3", "mistral", "roberta", "unigram"} {
		file, err := os.ReadFile("testdata/" + name + "/tokenizer.json")
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(file), "Zürich's <mask> \xff 🙂")
	}
	f.Add(`{"normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAABhAA=="}, "model": {"vocab": [["a", 0]], "unk_id": 0}}`, "ab")
	f.Add(`{"decoder": {"type": "Sequence", "decoders": [null]}, "model": {"type": "BPE", "vocab": {"a": -1, "aa": 0}, "merges": ["a a"]}}`, "aaa")
	f.Fuzz(func(_ *testing.T, file, text string) {
		if tok, err := tokenizer.Load(folder(map[string]string{"tokenizer.json": file})); err == nil {
			ids, _ := tok.EncodePair(9, text, text)
			tok.Decode(append(ids, -1, 0, 1<<30))
		}
	})
}

func TestRefusals(t *testing.T) {
	const model = `"model": {"type": "BPE", "vocab": {"a": 0}}`
	for file, want := range map[string]string{
		`<html>`:                   "tokenizer.json: invalid character",
		`{}`:                       "vocabulary is empty",
		`{"model": {"vocab": []}}`: "lacks its unknown token",
		`{"model": {"type": "WordLevel", "vocab": {"a": 0}}}`:                            `model "WordLevel" is not supported`,
		`{"model": {"vocab": {"a": 0}, "merges": ["a b"]}}`:                              "needs a token",
		`{"normalizer": {"type": "Nmt"}, ` + model + `}`:                                 `normalizer "Nmt"`,
		`{"decoder": {"type": "CTC"}, ` + model + `}`:                                    `decoder "CTC"`,
		`{"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}, ` + model + `}`: "pattern is not supported",
	} {
		if _, err := tokenizer.Load(folder(map[string]string{"tokenizer.json": file})); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives the error %v, want %q", file, err, want)
		}
	}
	if _, err := tokenizer.Load(folder(nil)); err == nil || !strings.Contains(err.Error(), "tokenizer.json") {
		t.Errorf("an empty folder gives the error %v", err)
	}
}
