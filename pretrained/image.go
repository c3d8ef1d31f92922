package pretrained

import (
	"context"
	"slices"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/hub"
	"github.com/spoolml/spool/models"
	"github.com/spoolml/spool/nn"
)

// An ImageClassifier is a network with the preprocessing that it was trained for.
type ImageClassifier struct {
	// Net is a *models.ResNet, EfficientNet, ConvNeXt or ViT.
	Net           models.ImageClassifier `spool:",inline"`
	Preprocessing Preprocessing
	// Labels names the scores. A model of timm's that names none has ImageNet's if it has 1,000
	// classes, and otherwise their numbers. A ViT that was published with no head has none.
	Labels []string

	class   string // in transformers, or "" in timm
	publish func(*checkpoint.File)
	files   companions
}

const imageArchitectures = "transformers' resnet, convnext or vit; or timm's resnet18 to resnet152, resnext, wide_resnet, " +
	"mobilenetv2_050 to 140, efficientnet_b0 to b5, convnext_tiny to large, or vit_ or deit_tiny_patch16_224 to large"

// LoadImageClassifier loads one of timm's ResNets, MobileNetV2s, EfficientNets, ConvNeXts or ViTs,
// or a model of transformers whose type is resnet, convnext or vit.
func LoadImageClassifier(ctx context.Context, nameOrFolder string, opts ...hub.Option) (*ImageClassifier, error) {
	return load(ctx, nameOrFolder, opts, func(s *source) (*ImageClassifier, error) {
		build := map[string]func(*ImageClassifier) error{
			"resnet": s.resNet, "convnext": s.convNeXt, "vit": s.vit, "": s.timm, "timm_wrapper": s.timm,
		}[s.config.Type]
		if build == nil {
			return nil, unknownArchitecture(s.config.Type, "an image classifier", imageArchitectures)
		}
		m := &ImageClassifier{Labels: s.labels(), publish: dialect{}.publish, files: s.read}
		return m, build(m)
	})
}

// ReplaceHead gives the network a new last layer, on the host, with a score for each label, and returns it.
func (m *ImageClassifier) ReplaceHead(labels []string) *nn.Linear {
	head := m.Net.ReplaceHead(len(labels))
	m.Labels = slices.Clone(labels)
	return head
}

// Save writes the model, its labels and the preprocessing that it was loaded with into a folder.
func (m *ImageClassifier) Save(dir string) error {
	var fields map[string]any
	if m.class == "" {
		fields = map[string]any{"num_classes": len(m.Labels), "label_names": m.Labels, "label_descriptions": nil}
	} else if m.Labels != nil {
		fields = labelFields(m.Labels)
		fields["architectures"] = []string{m.class + "ForImageClassification"}
	}
	return m.files.save(dir, m.Net, fields, m.publish)
}
