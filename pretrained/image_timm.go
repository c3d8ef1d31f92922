package pretrained

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/tensor"
)

// imageNet has a line for each class of ILSVRC 2012, with the words of its WordNet synset.
//
//go:embed imagenet.txt
var imageNet string

// A timmConfig is the config.json of one of timm's models.
type timmConfig struct {
	Architecture string
	Classes      int             `json:"num_classes"`
	Labels       []string        `json:"label_names"`
	Pool         string          `json:"global_pool"`
	Args         json.RawMessage `json:"model_args"` // changes to the architecture
	Recipe       struct {
		Size          [3]int  `json:"input_size"`
		Share         float64 `json:"crop_pct"`
		Crop          string  `json:"crop_mode"`
		Interpolation string
		Mean, Std     []float64
	} `json:"pretrained_cfg"`
}

func (s *source) timm(m *ImageClassifier) (err error) {
	c := timmConfig{Classes: 1000}
	r := &c.Recipe
	r.Size, r.Share, r.Crop, r.Interpolation = [3]int{3, 224, 224}, 0.875, "center", "bicubic"
	r.Mean, r.Std = []float64{0.485, 0.456, 0.406}, []float64{0.229, 0.224, 0.225}
	if err := s.decode("config.json", &c); err != nil {
		return err
	}
	pool := "avg"
	if timmViT.MatchString(c.Architecture) {
		pool = "token"
	}
	if err := refuse(map[string]bool{
		"num_classes": c.Classes < 0 || c.Classes == 0 && pool != "token" || c.Classes > 1<<20,
		"label_names": c.Labels != nil && len(c.Labels) != c.Classes,
		"input_size":  r.Size[0] != 3 || r.Size[1] != r.Size[2], "crop_mode": r.Crop != "center" && r.Crop != "squash",
		"crop_pct": r.Share <= 0 || r.Share > 1, "interpolation": r.Interpolation != "bicubic" && r.Interpolation != "bilinear",
	}); err != nil {
		return err
	}
	if m.Net, err = c.net(); err != nil {
		return err
	}
	if err := refuse(map[string]bool{"global_pool": cmp.Or(c.Pool, pool) != pool}); err != nil {
		return err
	}
	m.Preprocessing = Preprocessing{
		Size: r.Size[1], Resize: int(float64(r.Size[1]) / r.Share), Squash: r.Crop == "squash", Bicubic: r.Interpolation == "bicubic", Mean: r.Mean, Std: r.Std,
	}
	if m.Labels = c.Labels; c.Labels == nil && c.Classes == 1000 {
		m.Labels = strings.Split(strings.TrimSpace(strings.ReplaceAll(imageNet, "\r", "")), "\n")
	}
	for class := len(m.Labels); class < c.Classes; class++ {
		m.Labels = append(m.Labels, strconv.Itoa(class))
	}
	if pool != "token" {
		return s.fill(m.Net, nil)
	}
	m.publish = publishTimmViT
	f, err := s.weights(timmViTNames.ours())
	if err != nil {
		return err
	}
	splitQKV(f)
	return f.Load(m.Net)
}

// decodeArgs reads the changes to an architecture into the fields of known, and refuses others.
func (c timmConfig) decodeArgs(known any) error {
	decoder := json.NewDecoder(bytes.NewReader(c.Args))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(known); len(c.Args) > 0 && err != nil {
		return unsupported(fmt.Sprintf("its model_args are not supported: %v", err))
	}
	return nil
}

var (
	timmResNet = regexp.MustCompile(`^(?:resnet(\d+)|wide_resnet(\d+)_2|resnext(\d+)_(32|64)x(4|8|16|32)d)$`)
	timmViT    = regexp.MustCompile(`^(?:vit|deit)_(tiny|small|base|large)_patch(8|16|32)_(224|384)$`)

	resNets = map[string]func(int, ...models.ResNetOption) *models.ResNet{
		"18": models.NewResNet18, "34": models.NewResNet34, "50": models.NewResNet50, "101": models.NewResNet101, "152": models.NewResNet152,
	}
)

// number is for digits that a pattern has matched.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func (c timmConfig) net() (models.ImageClassifier, error) {
	name := c.Architecture
	if size, ok := map[string][2]int{"convnext_tiny": {9, 96}, "convnext_small": {27, 96}, "convnext_base": {27, 128}, "convnext_large": {27, 192}}[name]; ok {
		w := size[1]
		config := models.ConvNeXtConfig{Depths: [4]int{3, 3, size[0], 3}, Widths: [4]int{w, 2 * w, 4 * w, 8 * w}, Blank: true}
		err := c.decodeArgs(&config)
		return models.NewConvNeXt(config, c.Classes), err
	}
	if m := timmViT.FindStringSubmatch(name); m != nil {
		return c.vit(m[1], number(m[2]), number(m[3]))
	}
	if err := c.decodeArgs(new(struct{})); err != nil {
		return nil, err
	}
	if m := timmResNet.FindStringSubmatch(name); m != nil && resNets[m[1]+m[2]+m[3]] != nil {
		groups, width := cmp.Or(number(m[4]), 1), cmp.Or(number(m[5]), 64)
		if m[2] != "" {
			width *= 2
		}
		return resNets[m[1]+m[2]+m[3]](c.Classes, models.WithGroups(groups, width)), nil
	}
	if width, ok := map[string]float64{"mobilenetv2_050": 0.5, "mobilenetv2_075": 0.75, "mobilenetv2_100": 1, "mobilenetv2_140": 1.4}[name]; ok {
		return models.NewMobileNetV2(c.Classes, width), nil
	}
	for scale := range 6 {
		if name == fmt.Sprint("efficientnet_b", scale) {
			return models.NewEfficientNet(c.Classes, scale), nil
		}
	}
	return nil, unknownArchitecture(name, "an image classifier", imageArchitectures)
}

func (c timmConfig) vit(size string, patch, side int) (models.ImageClassifier, error) {
	v := models.ViTBase()
	v.Heads, v.PatchSize, v.ImageSize = map[string]int{"tiny": 3, "small": 6, "base": 12, "large": 16}[size], patch, side
	if v.Width, v.Eps, v.Blank = 64*v.Heads, 1e-6, true; size == "large" {
		v.Layers = 24
	}
	if err := c.decodeArgs(&struct {
		Width  *int `json:"embed_dim"`
		Layers *int `json:"depth"`
		Heads  *int `json:"num_heads"`
		Side   *int `json:"img_size"`
	}{&v.Width, &v.Layers, &v.Heads, &v.ImageSize}); err != nil {
		return nil, err
	}
	v.Hidden = 4 * v.Width
	return newViT(v, c.Classes), nil
}

// newViT leaves the head out if there are no classes.
func newViT(c models.ViTConfig, classes int) *models.ViT {
	net := models.NewViT(c, max(classes, 1))
	if classes == 0 {
		net.Classifier = nil
	}
	return net
}

var timmViTNames = dialect{
	{"cls_token", "vit.embeddings.cls_token"},
	{"pos_embed", "vit.embeddings.position_embeddings"},
	{"patch_embed.proj.", "vit.embeddings.patch_embeddings.projection."},
	{"blocks.", "vit.encoder.layer."},
	{".norm1.", ".layernorm_before."},
	{".attn.qkv.", ".attention.attention.qkv."},
	{".attn.proj.", ".attention.output.dense."},
	{".norm2.", ".layernorm_after."},
	{".mlp.fc1.", ".intermediate.dense."},
	{".mlp.fc2.", ".output.dense."},
	{"norm.", "vit.layernorm."},
	{"head.", "classifier."},
}

// projections are the layers that timm stacks into one.
var projections = []string{".query.", ".key.", ".value."}

func splitQKV(f *checkpoint.File) {
	for name, x := range maps.Clone(f.Tensors) {
		if strings.Contains(name, ".qkv.") && x.Rank() > 0 && x.Dim(0)%3 == 0 {
			for i, part := range projections {
				f.Tensors[strings.Replace(name, ".qkv.", part, 1)] = x.Slice(0, i*x.Dim(0)/3, (i+1)*x.Dim(0)/3, 1)
			}
			delete(f.Tensors, name)
		}
	}
}

func publishTimmViT(f *checkpoint.File) {
	for name, query := range maps.Clone(f.Tensors) {
		if before, after, ok := strings.Cut(name, projections[0]); ok {
			var values []float32
			for _, part := range projections {
				values = append(values, tensor.ToSlice[float32](f.Tensors[before+part+after])...)
				delete(f.Tensors, before+part+after)
			}
			f.Tensors[before+".qkv."+after] = tensor.Wrap(values, slices.Concat([]int{3 * query.Dim(0)}, query.Shape()[1:])...)
		}
	}
	timmViTNames.publish(f)
}
