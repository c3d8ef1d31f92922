package tokenizer

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Decode returns the text of some tokens, without the special ones. Bytes that make no
// character become U+FFFD, and a number that is no token's gives nothing.
func (t *Tokenizer) Decode(ids []int) string {
	var text strings.Builder
	s := t.NewStream()
	for _, id := range ids {
		text.WriteString(s.Next(id))
	}
	return text.String() + s.Flush()
}

// A Stream is Decode for tokens that come one at a time.
type Stream struct {
	tokenizer *Tokenizer
	started   bool
	pending   string
}

// NewStream returns a Stream at the start of a text.
func (t *Tokenizer) NewStream() *Stream { return &Stream{tokenizer: t} }

// Next returns the text that a token adds. It holds back the first bytes of a character
// until the rest have come, so it may return "".
func (s *Stream) Next(id int) string {
	token, ok := s.tokenizer.tokens[id]
	if !ok || s.tokenizer.special[id] {
		return ""
	}
	rest := s.pending + s.tokenizer.decode(token, !s.started)
	var text strings.Builder
	for utf8.FullRuneInString(rest) {
		r, n := utf8.DecodeRuneInString(rest)
		for r == utf8.RuneError && n < len(rest) && !utf8.FullRuneInString(rest[:n+1]) {
			n++ // all of a character that was cut short makes one U+FFFD
		}
		text.WriteRune(r)
		rest = rest[n:]
	}
	s.pending, s.started = rest, true
	return text.String()
}

// Flush returns U+FFFD if a character is unfinished, and otherwise "".
func (s *Stream) Flush() string {
	if s.pending == "" {
		return ""
	}
	s.pending = ""
	return "\uFFFD"
}

// A decoder returns the bytes that a token stands for, at the start of a text or later.
type decoder func(token string, first bool) string

// tidy takes the space from before punctuation and English endings.
var tidy = strings.NewReplacer(" .", ".", " ?", "?", " !", "!", " ,", ",", " n't", "n't", " 'm", "'m", " 's", "'s", " 've", "'ve", " 're", "'re")

func newDecoder(s *stage) (decoder, error) {
	if s == nil {
		s = &stage{Type: "WordPiece"}
	}
	switch s.Type {
	case "Sequence":
		return s.decoders()
	case "Fuse":
		return func(token string, _ bool) string { return token }, nil
	case "ByteLevel":
		return fromLetters, nil
	case "ByteFallback":
		return fromHex, nil
	case "Replace":
		replace, err := s.replacer()
		return func(token string, _ bool) string { return replace(token) }, err
	case "Metaspace":
		return func(token string, first bool) string {
			if first && s.prepends(true) {
				return strings.ReplaceAll(token, s.Replacement, "")
			}
			return strings.ReplaceAll(token, s.Replacement, " ")
		}, nil
	case "WordPiece":
		return func(token string, first bool) string {
			if rest, ok := strings.CutPrefix(token, s.Prefix); !first && ok && s.Prefix != "" {
				token = rest
			} else if !first {
				token = " " + token
			}
			if s.Cleanup {
				return tidy.Replace(token)
			}
			return token
		}, nil
	}
	return nil, unsupported("decoder", s.Type)
}

func (s *stage) decoders() (decoder, error) {
	// SentencePiece's models end by joining the tokens and dropping the space that was prepended.
	stages, prepended := s.Decoders, ""
	if n := len(stages); n >= 2 && !slices.Contains(stages, nil) && stages[n-2].Type == "Fuse" {
		if last := stages[n-1]; last.Type == "Strip" && last.Start == 1 && last.Stop == 0 {
			stages, prepended = stages[:n-1], last.Content
		}
	}
	steps, err := buildAll(stages, newDecoder)
	return func(token string, first bool) string {
		for _, step := range steps {
			token = step(token, first)
		}
		if first {
			return strings.TrimPrefix(token, prepended)
		}
		return token
	}, err
}

func fromLetters(token string, _ bool) string {
	var bytes []byte
	for _, r := range token {
		b, ok := letterBytes[r]
		if !ok {
			return token // an added one
		}
		bytes = append(bytes, b)
	}
	return string(bytes)
}

func fromHex(token string, _ bool) string {
	if len(token) == len("<0x00>") && strings.HasPrefix(token, "<0x") && token[5] == '>' {
		if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
			return string([]byte{byte(b)})
		}
	}
	return token
}
