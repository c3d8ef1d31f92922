package pretrained

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/models"
)

// An ImageClassifier is a network with the preprocessing that it was trained for.
type ImageClassifier struct {
	// Net is a *models.ResNet, EfficientNet, ConvNeXt or ViT.
	Net           models.ImageClassifier `spool:",inline"`
	Preprocessing Preprocessing
	// Labels names the scores. Where the files give no names, these are the classes' numbers.
	Labels []string

	timm  bool
	files companions
}

// LoadImageClassifier loads one of timm's ResNets, MobileNetV2s, EfficientNets or ConvNeXts,
// or a model of transformers whose type is vit.
func LoadImageClassifier(ctx context.Context, nameOrFolder string, opts ...hub.Option) (*ImageClassifier, error) {
	return load(ctx, nameOrFolder, opts, func(s *source) (*ImageClassifier, error) {
		switch s.config.Type {
		case "vit":
			return s.vit()
		case "", "timm_wrapper":
			return s.timm()
		}
		return nil, unknownArchitecture(s.config.Type, "an image classifier", imageArchitectures)
	})
}

// ReplaceHead gives the network a new last layer, on the host, with a score for each label.
func (m *ImageClassifier) ReplaceHead(labels []string) {
	m.Net.ReplaceHead(len(labels))
	m.Labels = slices.Clone(labels)
}

// Save writes the model, its labels and the preprocessing that it was loaded with into a folder.
func (m *ImageClassifier) Save(dir string) error {
	fields := labelFields(m.Labels)
	if m.timm {
		fields = map[string]any{"num_classes": len(m.Labels), "label_names": m.Labels, "label_descriptions": nil}
	} else {
		fields["architectures"] = []string{"ViTForImageClassification"}
	}
	return m.files.save(dir, m.Net, fields)
}

const imageArchitectures = "transformers' vit, or timm's resnet18, 34, 50, 101 or 152, mobilenetv2_050, 075, 100 or 140, " +
	"efficientnet_b0 to b5, or convnext_tiny, small, base or large"

// timmNet builds an architecture. Args are the changes that a configuration makes to it.
func timmNet(name string, classes int, args json.RawMessage) (models.ImageClassifier, error) {
	decodeArgs := func(known any) error {
		decoder := json.NewDecoder(bytes.NewReader(args))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(known); len(args) > 0 && err != nil {
			return unsupported(fmt.Sprintf("its model_args are not supported: %v", err))
		}
		return nil
	}
	if size, ok := map[string][2]int{"convnext_tiny": {9, 96}, "convnext_small": {27, 96}, "convnext_base": {27, 128}, "convnext_large": {27, 192}}[name]; ok {
		w := size[1]
		c := models.ConvNeXtConfig{Depths: [4]int{3, 3, size[0], 3}, Widths: [4]int{w, 2 * w, 4 * w, 8 * w}, Blank: true}
		err := decodeArgs(&c)
		return models.NewConvNeXt(c, classes), err
	}
	if err := decodeArgs(new(struct{})); err != nil {
		return nil, err
	}
	if build := map[string]func(int, ...models.ResNetOption) *models.ResNet{
		"resnet18": models.NewResNet18, "resnet34": models.NewResNet34, "resnet50": models.NewResNet50,
		"resnet101": models.NewResNet101, "resnet152": models.NewResNet152,
	}[name]; build != nil {
		return build(classes), nil
	}
	if width, ok := map[string]float64{"mobilenetv2_050": 0.5, "mobilenetv2_075": 0.75, "mobilenetv2_100": 1, "mobilenetv2_140": 1.4}[name]; ok {
		return models.NewMobileNetV2(classes, width), nil
	}
	for scale := range 6 {
		if name == fmt.Sprint("efficientnet_b", scale) {
			return models.NewEfficientNet(classes, scale), nil
		}
	}
	return nil, unknownArchitecture(name, "an image classifier", imageArchitectures)
}

func (s *source) timm() (_ *ImageClassifier, err error) {
	type recipe struct {
		Size          [3]int  `json:"input_size"`
		Share         float64 `json:"crop_pct"`
		Crop          string  `json:"crop_mode"`
		Interpolation string
		Mean, Std     []float64
	}
	c := struct {
		Architecture string
		Classes      int             `json:"num_classes"`
		Labels       []string        `json:"label_names"`
		Pool         string          `json:"global_pool"`
		Args         json.RawMessage `json:"model_args"`
		Recipe       recipe          `json:"pretrained_cfg"`
	}{Classes: 1000, Pool: "avg", Recipe: recipe{[3]int{3, 224, 224}, 0.875, "center", "bicubic", []float64{0.485, 0.456, 0.406}, []float64{0.229, 0.224, 0.225}}}
	if err := s.decode("config.json", &c); err != nil {
		return nil, err
	}
	r := c.Recipe
	if err := refuse(map[string]bool{
		"num_classes": c.Classes < 1, "label_names": c.Labels != nil && len(c.Labels) != c.Classes, "global_pool": c.Pool != "avg",
		"input_size": r.Size[0] != 3 || r.Size[1] != r.Size[2], "crop_mode": r.Crop != "center" && r.Crop != "squash",
		"crop_pct": r.Share <= 0 || r.Share > 1, "interpolation": r.Interpolation != "bicubic" && r.Interpolation != "bilinear",
	}); err != nil {
		return nil, err
	}
	m := &ImageClassifier{Labels: c.Labels, timm: true, files: s.read, Preprocessing: Preprocessing{
		Size: r.Size[1], Resize: int(float64(r.Size[1]) / r.Share), Squash: r.Crop == "squash", Bicubic: r.Interpolation == "bicubic", Mean: r.Mean, Std: r.Std,
	}}
	if m.Net, err = timmNet(c.Architecture, c.Classes, c.Args); err != nil {
		return nil, err
	}
	for class := len(m.Labels); class < c.Classes; class++ {
		m.Labels = append(m.Labels, strconv.Itoa(class))
	}
	return m, s.fill(m.Net)
}

// Pillow's numbers for its filters.
const (
	pillowBilinear = 2
	pillowBicubic  = 3
)

func (s *source) vit() (*ImageClassifier, error) {
	c := models.ViTBase()
	c.Blank = true
	halves := func() []float64 { return []float64{0.5, 0.5, 0.5} }
	p := struct {
		Size      any
		Resample  int
		Resize    bool      `json:"do_resize"`
		Crop      bool      `json:"do_center_crop"`
		Rescale   bool      `json:"do_rescale"`
		Factor    float64   `json:"rescale_factor"`
		Normalize bool      `json:"do_normalize"`
		Mean      []float64 `json:"image_mean"`
		Std       []float64 `json:"image_std"`
	}{224.0, pillowBilinear, true, false, true, 1.0 / 255, true, halves(), halves()}
	if err := cmp.Or(s.decode("config.json", &c), s.decode("preprocessor_config.json", &p)); err != nil {
		return nil, err
	}
	size := float64(c.ImageSize)
	sides, _ := p.Size.(map[string]any)
	if err := refuse(map[string]bool{
		"size": p.Size != size && (sides["height"] != size || sides["width"] != size), "do_resize": !p.Resize, "do_center_crop": p.Crop,
		"resample": p.Resample != pillowBilinear && p.Resample != pillowBicubic, "rescale_factor": !p.Rescale || float32(p.Factor) != 1.0/255,
	}); err != nil {
		return nil, err
	}
	if !p.Normalize {
		p.Mean, p.Std = []float64{0}, []float64{1}
	}
	m := &ImageClassifier{Labels: s.labels(), files: s.read, Preprocessing: Preprocessing{
		Size: c.ImageSize, Resize: c.ImageSize, Squash: true, Bicubic: p.Resample == pillowBicubic, Mean: p.Mean, Std: p.Std,
	}}
	m.Net = models.NewViT(c, len(m.Labels))
	return m, s.fill(m.Net)
}
