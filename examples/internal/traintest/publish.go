package traintest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spoolml/spool/checkpoint"
)

// Publish returns a folder with a model's weights and the other files that go with them.
func Publish(t *testing.T, model any, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	if err := checkpoint.Save(filepath.Join(dir, "model.safetensors"), model); err != nil {
		t.Fatal(err)
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
