package data_test

import (
	"os"
	"testing"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
)

// BenchmarkImageFolder times ImageNet's recipe on the folder that SPOOL_IMAGES names.
// testdata/loader.py makes one, and times PyTorch on it.
func BenchmarkImageFolder(b *testing.B) {
	dir := os.Getenv("SPOOL_IMAGES")
	if dir == "" {
		b.Skip("set SPOOL_IMAGES to a folder of classes")
	}
	images := expect.Must(data.ReadImageFolder(dir))
	loader := data.NewLoader(images, 64, data.WithShuffle(), data.WithTransforms(data.RandomResizedCrop(224, 224, 0.08),
		data.RandomFlip(), data.Normalize([]float64{0.485, 0.456, 0.406}, []float64{0.229, 0.224, 0.225})))
	for b.Loop() {
		expect.OK(b, failure(b.Context(), loader))
	}
	b.ReportMetric(float64(b.N*images.Len())/b.Elapsed().Seconds(), "images/s")
}
