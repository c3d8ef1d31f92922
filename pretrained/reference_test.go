package pretrained_test

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/internal/testpy"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/pretrained"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/tokenizer"
)

// The tests of this file compare with what testdata/reference.py records.

const tokenizers = "../tokenizer/testdata/"

func readJSON[T any](t testing.TB, path string) (v T) {
	t.Helper()
	text, err := os.ReadFile(path)
	expect.OK(t, err)
	expect.OK(t, json.Unmarshal(text, &v))
	return v
}

func readTensors(t testing.TB, path string) map[string]*tensor.Tensor {
	t.Helper()
	f, err := checkpoint.Read(path)
	expect.OK(t, err)
	return f.Tensors
}

// madeUp returns the weights that reference.py gives a name, so that none need be kept.
func madeUp(name string, shape []int) *tensor.Tensor {
	n, seed, shift := 1, crc32.ChecksumIEEE([]byte(name)), 0.0
	for _, size := range shape {
		n *= size
	}
	scale := math.Sqrt(4 * float64(shape[0]) / float64(n))
	if len(shape) == 1 {
		if scale = 0.25; strings.HasSuffix(name, "weight") || strings.HasSuffix(name, "running_var") {
			shift = 1
		}
	}
	values := make([]float32, n)
	for i := range values {
		x := (uint32(i) + seed) * 2654435761
		x = (x ^ x>>15) * 2246822519
		values[i] = float32((float64(x>>8)/(1<<23)-1)*scale + shift)
	}
	return tensor.Wrap(values, shape...)
}

// A tiny describes a small model's folder.
type tiny struct {
	Files     map[string]any
	Tokenizer string
	Shapes    map[string][]int
}

func (m tiny) config() map[string]any { return m.Files["config.json"].(map[string]any) }

// tinyFolder writes one of the small models, after any edits to it.
func tinyFolder(t testing.TB, name string, edits ...func(tiny, map[string]*tensor.Tensor)) string {
	m, dir := readJSON[tiny](t, "testdata/tiny/"+name+".json"), t.TempDir()
	f := &checkpoint.File{Tensors: map[string]*tensor.Tensor{}}
	for key, shape := range m.Shapes {
		f.Tensors[key] = madeUp(key, shape)
	}
	m.Files["tokenizer.json"] = readJSON[any](t, tokenizers+m.Tokenizer+"/tokenizer.json")
	for _, edit := range edits {
		edit(m, f.Tensors)
	}
	for file, contents := range m.Files {
		text, err := json.Marshal(contents)
		expect.OK(t, err)
		expect.OK(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o777))
		expect.OK(t, os.WriteFile(filepath.Join(dir, file), text, 0o666))
	}
	expect.OK(t, checkpoint.Write(filepath.Join(dir, "model.safetensors"), f))
	return dir
}

func picture(height, width int) *tensor.Tensor {
	pixels := make([]uint8, 3*height*width)
	for i := range pixels {
		c, y, x := i/(height*width), i/width%height, i%width
		pixels[i] = uint8(x*(c+1) + y*y/37 + (x/9+y/7)%2*90)
	}
	return tensor.Wrap(pixels, 3, height, width)
}

// near compares within a tolerance or, if that is more, a share of the largest value. A language
// model's scores reach 150, where one float32 is 1.5e-5 from the next.
func near(t *testing.T, what string, got []float64, want *tensor.Tensor, tolerance, share float64) {
	t.Helper()
	if len(got) != want.Len() {
		t.Fatalf("%s: %d values, want %v", what, len(got), want.Shape())
	}
	worst, scale := 0.0, 0.0
	for i, v := range tensor.ToSlice[float64](want) {
		worst, scale = max(worst, math.Abs(got[i]-v)), max(scale, math.Abs(v))
	}
	if t.Logf("%s: off by %.2g, of %.3g", what, worst, scale); !(worst <= max(tolerance, share*scale)) {
		t.Errorf("%s: that is more than %g, and than %g of it", what, tolerance, share)
	}
}

type saver interface{ Save(dir string) error }

// compare loads a model as the kind that want is of, and checks all that want has.
func compare(t *testing.T, name string, want map[string]*tensor.Tensor) (model saver) {
	ctx, dev, texts := t.Context(), testdev.Shared(t), readJSON[[]string](t, tokenizers+"texts.json")
	var forward func(*autograd.Tape) *tensor.Tensor
	var tok *tokenizer.Tokenizer
	onDevice := func(m saver, err error) {
		expect.OK(t, err)
		expect.OK(t, nn.To(m, dev))
		model = m
	}
	switch {
	case want["pixels"] != nil:
		m, err := pretrained.LoadImageClassifier(ctx, name)
		onDevice(m, err)
		var pixels []float64
		for _, x := range []*tensor.Tensor{picture(301, 433), picture(57, 40)} {
			x, err := m.Preprocessing.Apply(x, nil)
			expect.OK(t, err)
			pixels = append(pixels, tensor.ToSlice[float64](x)...)
		}
		near(t, "pixels", pixels, want["pixels"], 1e-6, 0)
		if len(m.Labels) != want["out"].Dim(1) {
			t.Errorf("there are %d labels", len(m.Labels))
		}
		forward = func(tp *autograd.Tape) *tensor.Tensor { return m.Net.Forward(tp, tp.Input(want["pixels"])) }
	case want["generated"] != nil:
		m, err := pretrained.LoadLanguageModel(ctx, name)
		onDevice(m, err)
		tok = m.Tokenizer
		ids := tok.Encode(texts[0])[:12]
		for token, err := range models.Generate(ctx, dev, m.Net, [][]int{ids}, models.GenerateConfig{MaxTokens: 16, Stop: m.Stop}) {
			expect.OK(t, err)
			ids = append(ids, token.ID)
		}
		if all := integers(want["generated"]); !slices.Equal(ids, all) {
			t.Errorf("generated %v, want %v", ids, all)
		}
		forward = func(tp *autograd.Tape) *tensor.Tensor {
			return m.Net.Forward(tp, tp.Input(want["generated"].Slice(1, 0, 12, 1)))
		}
	case want["vectors"] != nil:
		m, err := pretrained.LoadEmbedder(ctx, name)
		onDevice(m, err)
		some := append(slices.Clone(texts[:3]), strings.Join(texts, " "))
		vectors, err := m.Embed(ctx, dev, some...)
		expect.OK(t, err)
		near(t, "vectors", tensor.ToSlice[float64](tensor.FromSlice(slices.Concat(vectors...))), want["out"], 1e-4, 1e-5)
		tok, forward = m.Tokenizer, func(tp *autograd.Tape) *tensor.Tensor { return m.Net.Forward(tp, m.Encode(some...).On(tp)) }
	default:
		m, err := pretrained.LoadTextModel(ctx, name)
		onDevice(m, err)
		tok, forward = m.Tokenizer, func(tp *autograd.Tape) *tensor.Tensor {
			x := m.EncodePairs([2]string{texts[0], texts[4]}, [2]string{texts[1], texts[5]}, [2]string{texts[2], texts[6]}).On(tp)
			y := m.Net.Forward(tp, x)
			if y.Rank() == 3 {
				return tp.Mul(y, tp.Unsqueeze(x.Mask, 2))
			}
			return y
		}
	}
	for i, text := range texts {
		if ids := want[fmt.Sprint("tokens", i)]; ids != nil && !slices.Equal(tok.Encode(text), integers(ids)[1:]) {
			t.Errorf("%q gives\n%v, want\n%v", text, tok.Encode(text), integers(ids)[1:])
		}
	}
	expect.OK(t, autograd.Train(ctx, dev, func(tp *autograd.Tape) error {
		y := forward(tp)
		near(t, "results", tensor.ToSlice[float64](y), want["out"], 1e-4, 1e-5)
		if norm := want["gradient_norm"]; norm != nil {
			near(t, "the gradient's norm", tensor.ToSlice[float64](tp.Backward(tp.Sum(tp.Sin(y))).Norm()), norm, 0, 1e-4)
		}
		return nil
	}, autograd.WithEvalMode()))
	return model
}

func integers(x *tensor.Tensor) (ids []int) {
	for _, id := range tensor.ToSlice[int64](x) {
		ids = append(ids, int(id))
	}
	return ids
}

var tinyModels = strings.Fields(`gpt2 llama mistral qwen2 qwen3 bert bert_classifier bert_tagger bert_answerer bert_masked
	distilbert_classifier distilbert_masked roberta_classifier roberta_tagger roberta_masked mpnet
	vit resnet convnext vit_tiny_patch16_224 resnet18 mobilenetv2_050 efficientnet_b0 convnext_tiny`)

func TestTinyModelsAreTheOriginals(t *testing.T) {
	for _, name := range tinyModels {
		t.Run(name, func(t *testing.T) {
			want, saved := readTensors(t, "testdata/tiny/"+name+".safetensors"), t.TempDir()
			expect.OK(t, compare(t, tinyFolder(t, name), want).Save(saved))
			compare(t, saved, want)
		})
	}
}

// TestPublishedModels downloads about 2.3 GB. Python runs offline, on the cache that Go has filled.
// It also reads the folders that Save writes.
func TestPublishedModels(t *testing.T) {
	if os.Getenv("SPOOL_HUB") == "" {
		t.Skip("set SPOOL_HUB=1, or to some models' names, to download published models")
	}
	testpy.Need(t)
	names := strings.Fields(os.Getenv("SPOOL_HUB"))
	if names[0] == "1" {
		names = strings.Fields(`timm/resnet18.a1_in1k timm/resnet50.a1_in1k timm/mobilenetv2_100.ra_in1k timm/efficientnet_b0.ra_in1k
			timm/convnext_tiny.fb_in1k google/vit-base-patch16-224 sentence-transformers/all-MiniLM-L6-v2
			microsoft/resnet-50 cross-encoder/ms-marco-MiniLM-L6-v2 distilbert/distilbert-base-uncased-finetuned-sst-2-english
			distilbert/distilgpt2 openai-community/gpt2 HuggingFaceTB/SmolLM2-135M-Instruct`)
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		repo, err := hub.Open(name)
		expect.OK(t, err)
		for _, file := range strings.Fields(`config.json generation_config.json preprocessor_config.json tokenizer.json
			tokenizer_config.json special_tokens_map.json vocab.txt modules.json sentence_bert_config.json`) {
			_, _ = repo.File(t.Context(), file) // no model has them all
		}
		if _, err = repo.Weights(t.Context()); err != nil {
			t.Run(name, func(t *testing.T) { t.Skipf("could not download %s: %v", name, err) })
		}
		return err != nil
	})
	sources := slices.Clone(names)
	for _, name := range []string{"gpt2", "llama", "bert_classifier", "distilbert_classifier", "roberta_classifier", "mpnet", "vit", "convnext", "vit_tiny_patch16_224"} {
		saved := t.TempDir()
		expect.OK(t, compare(t, tinyFolder(t, name), readTensors(t, "testdata/tiny/"+name+".safetensors")).Save(saved))
		names, sources = append(names, "saved "+name), append(sources, saved)
	}
	out := t.TempDir()
	offline := os.Getenv("HF_HUB_OFFLINE")
	t.Setenv("HF_HUB_OFFLINE", "1")
	testpy.Run(t, "testdata/reference.py", append([]string{out}, sources...)...)
	t.Setenv("HF_HUB_OFFLINE", offline)
	for i, name := range names {
		t.Run(name, func(t *testing.T) { compare(t, sources[i], readTensors(t, fmt.Sprintf("%s/%d.safetensors", out, i))) })
	}
}
