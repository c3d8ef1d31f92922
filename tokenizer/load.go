package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"strings"

	"github.com/spoolml/spool/internal/errctx"
)

// Load reads the tokenizer among a model's files, such as os.DirFS(folder): its
// tokenizer.json or, failing that, BERT's vocab.txt, or the vocab.json and merges.txt of
// GPT-2 or RoBERTa. Padding and truncation that the file asks for are left to the caller.
func Load(files fs.FS) (_ *Tokenizer, err error) {
	defer errctx.Add(&err, "reading a tokenizer")
	var d description
	err = readJSON(files, "tokenizer.json", &d)
	if errors.Is(err, fs.ErrNotExist) {
		if older := d.readOlder(files); !errors.Is(older, fs.ErrNotExist) {
			err = older
		}
	}
	if err != nil {
		return nil, err
	}
	return d.build()
}

func readJSON(files fs.FS, name string, v any) error {
	text, err := fs.ReadFile(files, name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), v); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// A description is the contents of tokenizer.json.
type description struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *stage
	PreTokenizer  *stage `json:"pre_tokenizer"`
	Model         vocabulary
	PostProcessor *stage `json:"post_processor"`
	Decoder       *stage
}

// A stage has the settings of every kind of normalizer, splitter, template and decoder.
type stage struct {
	Type                                             string
	Normalizers, PreTokenizers, Processors, Decoders []*stage

	Pattern                                         struct{ String, Regex string }
	Content, Prepend, Replacement, Prefix, Behavior string
	Lowercase, Invert, Cleanup                      bool
	Start, Stop                                     int
	Split                                           *bool

	CleanText        bool   `json:"clean_text"`
	Chinese          bool   `json:"handle_chinese_chars"`
	StripAccents     *bool  `json:"strip_accents"`
	StripLeft        bool   `json:"strip_left"`
	StripRight       bool   `json:"strip_right"`
	CharsMap         []byte `json:"precompiled_charsmap"`
	AddPrefixSpace   *bool  `json:"add_prefix_space"`
	PrependScheme    string `json:"prepend_scheme"`
	UseRegex         *bool  `json:"use_regex"`
	IndividualDigits bool   `json:"individual_digits"`

	Cls, Sep      [2]any // a token and its number
	Single, Pair  []map[string]piece
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
}

type piece struct {
	ID   string
	Kind int `json:"type_id"`
}

// on returns a setting that is true unless it is given.
func on(setting *bool) bool { return setting == nil || *setting }

func unsupported(what, name string) error {
	return fmt.Errorf("the %s %q is not supported", what, name)
}

func buildAll[T any](stages []*stage, build func(*stage) (T, error)) (built []T, err error) {
	built = make([]T, len(stages))
	for i, s := range stages {
		if built[i], err = build(s); err != nil {
			return nil, err
		}
	}
	return built, nil
}

func (d *description) build() (*Tokenizer, error) {
	t := &Tokenizer{tokens: map[int]string{}, special: map[int]bool{}}
	t.single, t.pair = template{{text: "A"}}, template{{text: "A"}, {text: "B", kind: 1}}
	var errs [4]error
	t.normalize, errs[0] = newNormalizer(d.Normalizer)
	t.split, errs[1] = newSplitter(d.PreTokenizer)
	t.model, errs[2] = d.Model.build()
	t.decode, errs[3] = newDecoder(d.Decoder)
	if err := errors.Join(append(errs[:], t.setTemplates(d.PostProcessor))...); err != nil {
		return nil, err
	}
	t.ids = maps.Clone(d.Model.ids)
	for token, id := range t.ids {
		t.tokens[id] = token
	}
	for _, token := range d.AddedTokens {
		t.ids[token.Content], t.tokens[token.ID], t.special[token.ID] = token.ID, token.Content, token.Special
		if token.Normalized {
			token.Content = t.normalize(token.Content)
			t.normalized.add(token)
		} else {
			t.raw.add(token)
		}
	}
	return t, nil
}

func (t *Tokenizer) setTemplates(s *stage) (err error) {
	if s == nil {
		return nil
	}
	switch s.Type {
	case "ByteLevel": // changes only offsets
	case "Sequence":
		for _, inner := range s.Processors {
			err = errors.Join(err, t.setTemplates(inner))
		}
	case "BertProcessing", "RobertaProcessing":
		first, _ := s.Cls[1].(float64)
		last, _ := s.Sep[1].(float64)
		cls, sep := slot{ids: []int{int(first)}}, slot{ids: []int{int(last)}}
		t.single = template{cls, {text: "A"}, sep}
		t.pair = template{cls, {text: "A"}, sep, {text: "B", kind: 1}, {ids: sep.ids, kind: 1}}
		if s.Type == "RobertaProcessing" {
			t.pair = template{cls, {text: "A"}, sep, sep, {text: "B"}, sep}
		}
	case "TemplateProcessing":
		t.single, t.pair = s.template(s.Single), s.template(s.Pair)
	default:
		return unsupported("post-processor", s.Type)
	}
	return err
}

func (s *stage) template(pieces []map[string]piece) (t template) {
	for _, p := range pieces {
		if text, ok := p["Sequence"]; ok {
			t = append(t, slot{text: text.ID, kind: text.Kind})
		} else {
			token := p["SpecialToken"]
			t = append(t, slot{ids: s.SpecialTokens[token.ID].IDs, kind: token.Kind})
		}
	}
	return t
}

var lineEnd = regexp.MustCompile(`\r?\n`)

func readLines(files fs.FS, name string) ([]string, error) {
	text, err := fs.ReadFile(files, name)
	return lineEnd.Split(strings.TrimRight(strings.TrimPrefix(string(text), "\uFEFF"), "\r\n"), -1), err
}

var olderClasses = regexp.MustCompile(`^((Bert|DistilBert|GPT2|Roberta)Tokenizer(Fast)?)?$`)

// readOlder describes the tokenizers that were published before there was tokenizer.json.
func (d *description) readOlder(files fs.FS) error {
	var config struct {
		Class          string `json:"tokenizer_class"`
		Lowercase      *bool  `json:"do_lower_case"`
		StripAccents   *bool  `json:"strip_accents"`
		Chinese        *bool  `json:"tokenize_chinese_chars"`
		AddPrefixSpace bool   `json:"add_prefix_space"`
	}
	added := map[string]int{}
	for name, v := range map[string]any{"tokenizer_config.json": &config, "added_tokens.json": &added} {
		if err := readJSON(files, name, v); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if !olderClasses.MatchString(config.Class) {
		return fmt.Errorf("a %s needs a tokenizer.json, which transformers' save_pretrained writes", config.Class)
	}
	for token, id := range added {
		d.AddedTokens = append(d.AddedTokens, addedToken{ID: id, Content: token, Normalized: true})
	}
	d.Model.ids = map[string]int{}
	special := func(token string) [2]any {
		id, ok := d.Model.ids[token]
		if ok {
			d.AddedTokens = append(d.AddedTokens, addedToken{ID: id, Content: token, Special: true, LStrip: token == "<mask>"})
		}
		return [2]any{token, float64(id)}
	}

	lines, err := readLines(files, "vocab.txt")
	if err == nil {
		for id, token := range lines {
			d.Model.ids[token] = id
		}
		d.Model.Type, d.Model.Unknown, d.Model.Prefix, d.Model.LongestWord = "WordPiece", "[UNK]", "##", 100
		d.Normalizer = &stage{Type: "BertNormalizer", CleanText: true, Chinese: on(config.Chinese), Lowercase: on(config.Lowercase), StripAccents: config.StripAccents}
		d.PreTokenizer, d.Decoder = &stage{Type: "BertPreTokenizer"}, &stage{Type: "WordPiece", Prefix: "##", Cleanup: true}
		d.PostProcessor = &stage{Type: "BertProcessing", Cls: special("[CLS]"), Sep: special("[SEP]")}
		for _, token := range []string{"[UNK]", "[PAD]", "[MASK]"} {
			special(token)
		}
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	if err := readJSON(files, "vocab.json", &d.Model.ids); err != nil {
		return err
	}
	lines, err = readLines(files, "merges.txt")
	for _, line := range lines {
		if a, b, ok := strings.Cut(line, " "); ok && !strings.HasPrefix(line, "#version") {
			d.Model.Merges = append(d.Model.Merges, merge{a, b})
		}
	}
	d.Model.Type = "BPE"
	d.PreTokenizer = &stage{Type: "ByteLevel", AddPrefixSpace: &config.AddPrefixSpace}
	d.Decoder = d.PreTokenizer
	special("<|endoftext|>")
	if _, roberta := d.Model.ids["<mask>"]; roberta && !strings.HasPrefix(config.Class, "GPT2") {
		d.PostProcessor = &stage{Type: "RobertaProcessing", Cls: special("<s>"), Sep: special("</s>")}
		for _, token := range []string{"<unk>", "<pad>", "<mask>"} {
			special(token)
		}
	}
	return err
}
