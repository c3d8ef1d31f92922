package pretrained

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/internal/atomicfile"
	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/nn"
)

// companions are the small files that go with a model's weights.
type companions map[string][]byte

// save writes a model's folder, with changes to the fields of config.json, in which nil removes
// one. Publish puts the tensors as the original file had them.
func (c companions) save(dir string, model any, changes map[string]any, publish func(*checkpoint.File)) (err error) {
	defer errctx.Add(&err, "saving a model in "+dir)
	defer kernel.Catch(&err)
	for range nn.Find[*nn.LoRA](model) {
		return errors.New("call nn.MergeLoRA first, or keep it unmerged with checkpoint.Save")
	}
	var config map[string]any
	decoder := json.NewDecoder(bytes.NewReader(c["config.json"]))
	decoder.UseNumber() // Python tells 1.0 from 1
	if err := decoder.Decode(&config); err != nil {
		return errors.New("it was not loaded by this package: use checkpoint.Save")
	}
	maps.Copy(config, changes)
	for key, value := range config {
		if _, changed := changes[key]; changed && value == nil || key == "dtype" || key == "torch_dtype" {
			delete(config, key)
		}
	}
	files := maps.Clone(c)
	if files["config.json"], err = json.MarshalIndent(config, "", "  "); err != nil {
		return err
	}
	weights, err := checkpoint.NewFile(model)
	if err != nil {
		return err
	}
	publish(weights)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if err := checkpoint.Write(filepath.Join(dir, "model.safetensors"), weights); err != nil {
		return err
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := atomicfile.Write(path, func(w io.Writer) error {
			_, err := w.Write(text)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// labelFields returns config.json's fields for the names of the classes.
func labelFields(labels []string) map[string]any {
	names, numbers := map[string]string{}, map[string]int{}
	for i, label := range labels {
		names[strconv.Itoa(i)], numbers[label] = label, i
	}
	return map[string]any{"id2label": names, "label2id": numbers, "_num_labels": nil, "num_labels": nil}
}
