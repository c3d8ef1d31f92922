package pretrained_test

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/optim"
	"github.com/spoolml/spool/pretrained"
	"github.com/spoolml/spool/tensor"
)

type weights = map[string]*tensor.Tensor

type edit = func(tiny, weights)

func set(key string, value any) edit { return func(m tiny, _ weights) { m.config()[key] = value } }

func rename(pairs ...string) edit {
	return func(_ tiny, w weights) {
		for name, x := range maps.Clone(w) {
			delete(w, name)
			w[strings.NewReplacer(pairs...).Replace(name)] = x
		}
	}
}

func TestOlderFilesGiveTheSameResults(t *testing.T) {
	for name, edits := range map[string][]edit{
		"gpt2":        {rename("transformer.", ""), func(_ tiny, w weights) { w["h.0.attn.bias"] = tensor.Zeros(tensor.Float32, 1, 1, 32, 32) }},
		"qwen2":       {func(_ tiny, w weights) { w["lm_head.weight"] = w["model.embed_tokens.weight"] }},
		"bert_masked": {rename("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta")},
		"mistral":     {set("rope_parameters", nil), set("rope_theta", 100), set("rope_scaling", map[string]any{"type": "linear", "factor": 2})},
	} {
		t.Run(name, func(t *testing.T) {
			compare(t, tinyFolder(t, name, edits...), readTensors(t, "testdata/tiny/"+name+".safetensors"))
		})
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	ctx := t.Context()
	language := func(dir string) error { _, err := pretrained.LoadLanguageModel(ctx, dir); return err }
	text := func(dir string) error { _, err := pretrained.LoadTextModel(ctx, dir); return err }
	embedder := func(dir string) error { _, err := pretrained.LoadEmbedder(ctx, dir); return err }
	image := func(dir string) error { _, err := pretrained.LoadImageClassifier(ctx, dir); return err }
	without := func(name string) edit { return func(_ tiny, w weights) { delete(w, name) } }
	for _, c := range []struct {
		load        func(string) error
		model       string
		edit        edit
		want        string
		unsupported bool
	}{
		{language, "gpt2", set("model_type", "t5"), `"t5" is unknown`, true},
		{language, "convnext_tiny", set("", 0), `"convnext_tiny" is unknown`, true},
		{text, "gpt2", set("", 0), `"gpt2" is unknown`, true},
		{image, "convnext_tiny", set("architecture", "resnet50d"), "model_args", true},
		{image, "mobilenetv2_050", set("architecture", "resnet50d"), `"resnet50d" is unknown`, true},
		{image, "convnext_tiny", set("global_pool", "max"), "global_pool", true},
		{image, "vit", set("image_size", 32), "size", true},
		{text, "bert", set("architectures", []string{"BertForMultipleChoice"}), "BertForMultipleChoice", true},
		{text, "bert", set("position_embedding_type", "relative_key"), "position_embedding_type", true},
		{language, "llama", set("rope_parameters", map[string]any{"rope_type": "yarn"}), "yarn", true},
		{language, "llama", set("quantization_config", map[string]any{}), "quantization_config", true},
		{language, "gpt2", set("scale_attn_by_inverse_layer_idx", true), "scale_attn_by_inverse_layer_idx", true},
		{embedder, "bert", func(m tiny, _ weights) { m.Files["Pooling/config.json"] = map[string]any{"pooling_mode": "lasttoken"} }, "lasttoken", true},
		{language, "gpt2", set("activation_function", "mish"), `"mish"`, false},
		{language, "gpt2", set("n_head", 3), "number of heads", false},
		{language, "gpt2", set("n_embd", "wide"), "config.json", false},
		{language, "gpt2", set("n_layer", 1<<30), "describes over", false},
		{language, "gpt2", set("n_layer", 1), "transformer.h.1", false},
		{language, "llama", without("lm_head.weight"), "lm_head.weight", false},
		{text, "bert_tagger", without("classifier.bias"), "classifier.bias", false},
		{image, "vit", without("classifier.weight"), "classifier.weight", false},
		{language, "gpt2", func(m tiny, _ weights) { delete(m.Files, "tokenizer.json") }, "tokenizer", false},
	} {
		err := c.load(tinyFolder(t, c.model, c.edit))
		if expect.Error(t, err, c.want); errors.Is(err, errors.ErrUnsupported) != c.unsupported {
			t.Errorf("%v: whether it is ErrUnsupported should be %v", err, c.unsupported)
		}
	}
	dir := tinyFolder(t, "gpt2")
	expect.OK(t, os.Truncate(filepath.Join(dir, "model.safetensors"), 5000))
	expect.Error(t, language(dir), "model.safetensors")
	if err := language(t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty folder gives %v", err)
	}
}

func TestContinueStopsAtAnyEndToken(t *testing.T) {
	dev, text := testdev.Shared(t), readJSON[[]string](t, tokenizers+"texts.json")[0]
	all := integers(readTensors(t, "testdata/tiny/llama.safetensors")["generated"])
	m, err := pretrained.LoadLanguageModel(t.Context(), tinyFolder(t, "llama", func(m tiny, _ weights) {
		m.Files["generation_config.json"] = map[string]any{"eos_token_id": []int{2, all[17]}}
	}))
	expect.OK(t, err)
	expect.OK(t, nn.To(m, dev))
	got := m.Tokenizer.Decode(all[:12])
	if !strings.HasPrefix(text, got) {
		t.Fatalf("the prompt is %q", got)
	}
	for piece, err := range m.Continue(t.Context(), dev, got, models.GenerateConfig{}) {
		expect.OK(t, err)
		got += piece
	}
	if want := m.Tokenizer.Decode(all[:12+slices.Index(all[12:], all[17])]); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLabels(t *testing.T) {
	m, err := pretrained.LoadImageClassifier(t.Context(), tinyFolder(t, "convnext_tiny", set("num_classes", 1000), func(_ tiny, w weights) {
		w["head.fc.weight"], w["head.fc.bias"] = tensor.Zeros(tensor.Float32, 1000, 32), tensor.Zeros(tensor.Float32, 1000)
	}))
	if expect.OK(t, err); len(m.Labels) != 1000 || m.Labels[207] != "golden retriever" {
		t.Errorf("ImageNet's labels are %q", m.Labels)
	}
}

func TestAViTWithoutAHeadGetsOne(t *testing.T) {
	dev, saved := testdev.Shared(t), t.TempDir()
	m, err := pretrained.LoadImageClassifier(t.Context(), tinyFolder(t, "vit", set("architectures", []string{"ViTModel"}), rename("vit.", "", "classifier.", "pooler.dense.")))
	expect.OK(t, err)
	run := func() error {
		expect.OK(t, nn.To(m, dev))
		return autograd.Infer(t.Context(), dev, func(tp *autograd.Tape) error {
			m.Net.Forward(tp, tp.Zeros(tensor.Float32, 1, 3, 24, 24))
			return nil
		})
	}
	expect.Error(t, run(), "ReplaceHead")
	m.ReplaceHead([]string{"cat", "dog"})
	expect.OK(t, m.Save(saved))
	m, err = pretrained.LoadImageClassifier(t.Context(), saved)
	if expect.OK(t, err); run() != nil || !slices.Equal(m.Labels, []string{"cat", "dog"}) {
		t.Errorf("it comes back with the labels %q, and %v", m.Labels, run())
	}
}

func TestLoRATunesANewHeadThatSavesAndLoads(t *testing.T) {
	for _, name := range []string{"bert", "distilbert_masked", "mpnet"} {
		ctx, dev, saved := t.Context(), testdev.Shared(t), t.TempDir()
		m, err := pretrained.LoadTextModel(ctx, tinyFolder(t, name))
		expect.OK(t, err)
		expect.OK(t, nn.AddLoRA(m, 2, 4, "query", "value"))
		m.ReplaceHead([]string{"fox", "dog"})
		expect.OK(t, nn.To(m, dev))
		opt, x := optim.NewAdamW(nn.Params(m), 0.02), m.Encode("the quick fox", "a lazy dog, and then the other")
		step := autograd.Compile(dev, func(tp *autograd.Tape, in []*tensor.Tensor) ([]*tensor.Tensor, error) {
			scores := m.Net.Forward(tp, models.Text{IDs: in[0], Mask: in[1]})
			return nil, opt.Step(tp.Backward(tp.CrossEntropy(scores, in[2])))
		}, autograd.WithEvalMode(), autograd.WithReplay())
		for range 60 {
			_, err := step.Run(ctx, x.IDs, x.Mask, tensor.FromSlice([]int64{0, 1}))
			expect.OK(t, err)
		}
		step.Release()
		scores := func() (y []float64) {
			expect.OK(t, autograd.Infer(ctx, dev, func(tp *autograd.Tape) error {
				y = tensor.ToSlice[float64](m.Net.Forward(tp, x.On(tp)))
				return nil
			}))
			return y
		}
		want := scores()
		expect.Error(t, m.Save(saved), "MergeLoRA")
		expect.OK(t, nn.MergeLoRA(ctx, dev, m))
		expect.OK(t, m.Save(saved))
		m, err = pretrained.LoadTextModel(ctx, saved)
		expect.OK(t, err)
		expect.OK(t, nn.To(m, dev))
		same := slices.EqualFunc(scores(), want, func(a, b float64) bool { return math.Abs(a-b) < 1e-4 })
		if !same || want[0] < want[1] || want[2] > want[3] || m.Labels[1] != "dog" {
			t.Errorf("%s: the scores are %v when tuned, and %v for %q when loaded", name, want, scores(), m.Labels)
		}
	}
}
