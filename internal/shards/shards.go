// Package shards reads the index of a checkpoint that is in several files.
package shards

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Parse returns the file of each tensor, and those files in order, each once.
func Parse(index []byte) (homes map[string]string, files []string, err error) {
	var fields struct {
		Homes map[string]string `json:"weight_map"`
	}
	if index, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), index); err == nil {
		err = json.Unmarshal(index, &fields)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("the index of shards is truncated or damaged: %w", err)
	}
	if len(fields.Homes) == 0 {
		return nil, nil, errors.New(`this is JSON with no "weight_map", so neither weights nor an index of shards`)
	}
	files = slices.Compact(slices.Sorted(maps.Values(fields.Homes)))
	for _, name := range files {
		if !filepath.IsLocal(name) {
			return nil, nil, fmt.Errorf("the shard %.200q is outside the index's folder", name)
		}
	}
	return fields.Homes, files, nil
}
