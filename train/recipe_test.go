package train

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spoolml/spool/checkpoint"
)

func TestResumeNotesWhatMayChange(t *testing.T) {
	set, dir := sample(t), t.TempDir()
	if err := fit(t.Context(), set, -1, nil, "-out", dir, "-epochs", "1", "-dtype", "float32"); err != nil {
		t.Fatal(err)
	}
	var log strings.Builder
	err := fit(t.Context(), set, -1, with(WithLog(&log)),
		"-out", dir, "-resume", "-epochs", "2", "-dtype", "bfloat16", "-sync-bn")
	want := "it had -dtype float32, not bfloat16; -epochs 1, not 2; -sync-bn false, not true"
	if err != nil || !strings.Contains(log.String(), want) || !strings.Contains(log.String(), "epoch 2/2") {
		t.Errorf("want %q, got %v:\n%s", want, err, &log)
	}
}

func TestResumeComparesOnlyTheKeysOnBothSides(t *testing.T) {
	set, dir := sample(t), t.TempDir()
	if err := fit(t.Context(), set, 0, with(WithRecipe(Recipe{"dropped": 1, "kept": 2})), "-out", dir); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	err := fit(t.Context(), set, -1, with(WithRecipe(Recipe{"kept": 3, "added": 4})), "-out", dir, "-resume")
	if err == nil || !strings.HasSuffix(err.Error(), "was trained with kept 2, not 3") {
		t.Errorf("got %v", err)
	}
	if err := fit(t.Context(), set, -1, with(WithRecipe(Recipe{"kept": 2, "added": 4})), "-out", dir, "-resume"); err != nil {
		t.Fatal(err)
	}
	file, err := checkpoint.Read(filepath.Join(dir, CheckpointName))
	if err != nil || file.Metadata["added"] != "4" {
		t.Errorf("the added setting was not stored (%v)", err)
	}
}

func TestExcerpt(t *testing.T) {
	long := strings.Repeat("é", 1000)
	if got := excerpt(long+"cat"+long, long+"dog"+long); !strings.Contains(got, "écaté") || len(got) > 400 || strings.Count(got, "…") != 2 {
		t.Errorf("got %s", got)
	}
}
