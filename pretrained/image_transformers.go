package pretrained

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spoolml/spool/models"
)

func (s *source) vit(m *ImageClassifier) (err error) {
	c := models.ViTBase()
	c.Blank, m.class = true, "ViT"
	if err := s.decode("config.json", &c); err != nil {
		return err
	}
	if m.Preprocessing, err = s.processor(c.ImageSize); err != nil {
		return err
	}
	f, err := s.weights(func(name string) string {
		body := strings.TrimPrefix(name, "vit.")
		switch {
		case strings.HasPrefix(body, "pooler."): // which no classifier uses
			return ""
		case strings.HasPrefix(name, "classifier."):
			return name
		}
		return "vit." + body
	})
	if err != nil {
		return err
	}
	side := c.ImageSize / max(c.PatchSize, 1)
	if err := fits(f, c.Width, c.Layers, c.Hidden, side*side, c.Channels*c.PatchSize*c.PatchSize); err != nil {
		return err
	}
	if f.Tensors["classifier.weight"] == nil && cmp.Or(s.config.Architectures...) != "ViTForImageClassification" {
		m.Labels = nil
	}
	m.Net = newViT(c, len(m.Labels))
	return f.Load(m.Net)
}

func (s *source) resNet(m *ImageClassifier) (err error) {
	c := struct {
		Block      string `json:"layer_type"`
		Depths     [4]int
		Activation string `json:"hidden_act"`
		Early      bool   `json:"downsample_in_first_stage"`
		Narrow     bool   `json:"downsample_in_bottleneck"`
	}{Block: "bottleneck", Depths: [4]int{3, 4, 6, 3}, Activation: "relu"}
	if err := s.decode("config.json", &c); err != nil {
		return err
	}
	build := resNets[map[string]string{
		"basic [2 2 2 2]": "18", "basic [3 4 6 3]": "34", "bottleneck [3 4 6 3]": "50", "bottleneck [3 4 23 3]": "101", "bottleneck [3 8 36 3]": "152",
	}[fmt.Sprint(c.Block, " ", c.Depths)]]
	if err := refuse(map[string]bool{
		"depths": build == nil, "hidden_act": c.Activation != "relu", "downsample_in_first_stage": c.Early, "downsample_in_bottleneck": c.Narrow,
	}); err != nil {
		return err
	}
	names := dialect{
		{"resnet.embedder.embedder.convolution.", "conv1."},
		{"resnet.embedder.embedder.normalization.", "bn1."},
		{".shortcut.convolution.", ".downsample.0."},
		{".shortcut.normalization.", ".downsample.1."},
		{"classifier.1.", "fc."},
	}
	for i := range 4 {
		names = append(names,
			[2]string{fmt.Sprintf("resnet.encoder.stages.%d.layers.", i), fmt.Sprintf("layer%d.", i+1)},
			[2]string{fmt.Sprintf(".layer.%d.convolution.", i), fmt.Sprintf(".conv%d.", i+1)},
			[2]string{fmt.Sprintf(".layer.%d.normalization.", i), fmt.Sprintf(".bn%d.", i+1)})
	}
	if m.Preprocessing, err = s.processor(0); err != nil {
		return err
	}
	m.Net, m.class, m.publish = build(len(m.Labels)), "ResNet", names.publish
	return s.fill(m.Net, names)
}

var convNeXtNames = dialect{
	{"convnext.embeddings.patch_embeddings.", "stem.0."},
	{"convnext.embeddings.layernorm.", "stem.1."},
	{"convnext.encoder.stages.", "stages."},
	{"convnext.layernorm.", "head.norm."},
	{".downsampling_layer.", ".downsample."},
	{".layers.", ".blocks."},
	{".dwconv.", ".conv_dw."},
	{".layernorm.", ".norm."},
	{".pwconv1.", ".mlp.fc1."},
	{".pwconv2.", ".mlp.fc2."},
	{".layer_scale_parameter", ".gamma"},
	{"classifier.", "head.fc."},
}

func (s *source) convNeXt(m *ImageClassifier) (err error) {
	c := struct {
		Depths     [4]int
		Widths     [4]int  `json:"hidden_sizes"`
		Activation string  `json:"hidden_act"`
		Eps        float64 `json:"layer_norm_eps"` // of the last norm alone
	}{[4]int{3, 3, 9, 3}, [4]int{96, 192, 384, 768}, "gelu", 1e-12}
	if err := s.decode("config.json", &c); err != nil {
		return err
	}
	if err := refuse(map[string]bool{"hidden_act": c.Activation != "gelu"}); err != nil {
		return err
	}
	if m.Preprocessing, err = s.processor(0); err != nil {
		return err
	}
	net := models.NewConvNeXt(models.ConvNeXtConfig{Depths: c.Depths, Widths: c.Widths, Blank: true}, len(m.Labels))
	m.Net, m.class, m.publish, net.Norm.Eps = net, "ConvNext", convNeXtNames.publish, c.Eps
	return s.fill(net, convNeXtNames)
}

// Pillow's numbers for its filters.
const (
	pillowBilinear = 2
	pillowBicubic  = 3
)

// processor reads the settings of ViT's image processor, for images with that side, or, if
// that is 0, those of ConvNeXt's, which ResNets use too.
func (s *source) processor(side int) (Preprocessing, error) {
	p := struct {
		Size      any
		Resample  int
		Share     float64   `json:"crop_pct"`
		Resize    bool      `json:"do_resize"`
		Crop      bool      `json:"do_center_crop"`
		Rescale   bool      `json:"do_rescale"`
		Factor    float64   `json:"rescale_factor"`
		Normalize bool      `json:"do_normalize"`
		Mean      []float64 `json:"image_mean"`
		Std       []float64 `json:"image_std"`
	}{224.0, pillowBilinear, 0.875, true, false, true, 1.0 / 255, true, []float64{0.5, 0.5, 0.5}, []float64{0.5, 0.5, 0.5}}
	const squashedFrom = 384 // pixels, from which ConvNeXt's does not crop
	if side == 0 {
		p.Size, p.Resample = float64(squashedFrom), pillowBicubic
	}
	if err := s.decode("preprocessor_config.json", &p); err != nil {
		return Preprocessing{}, err
	}
	if sides, ok := p.Size.(map[string]any); ok && side == 0 {
		p.Size = sides["shortest_edge"]
	} else if ok && sides["height"] == float64(side) {
		p.Size = sides["width"]
	}
	size, _ := p.Size.(float64)
	if p.Share = cmp.Or(p.Share, 0.875); !p.Normalize {
		p.Mean, p.Std = []float64{0}, []float64{1}
	}
	result := Preprocessing{Size: int(size), Resize: int(size), Squash: true, Bicubic: p.Resample == pillowBicubic, Mean: p.Mean, Std: p.Std}
	if side == 0 && size < squashedFrom {
		result.Resize, result.Squash, result.RoundDown = int(size/p.Share), false, true
	}
	return result, refuse(map[string]bool{
		"size": size < 1 || side != 0 && int(size) != side, "do_resize": !p.Resize, "do_center_crop": p.Crop, "crop_pct": p.Share < 0 || p.Share > 1,
		"resample": p.Resample != pillowBilinear && p.Resample != pillowBicubic, "rescale_factor": !p.Rescale || float32(p.Factor) != 1.0/255,
	})
}
