package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spoolml/spool/examples/internal/traintest"
)

// Which letter follows an "a" depends on the one before, so this takes attention.
func TestLearnsToGoOnWithAPattern(t *testing.T) {
	path := filepath.Join(t.TempDir(), "text")
	if err := os.WriteFile(path, []byte(strings.Repeat("abacad ", 700)), 0o666); err != nil {
		t.Fatal(err)
	}
	out := traintest.Example(run).Run(t, "-data", path, "-batch", "2", "-epochs", "3", "-prompt", "d abaca", "-write", "14")
	if !strings.HasSuffix(out, "\nd abacad abacad abaca\n") {
		t.Error(out)
	}
	traintest.Example(run).Refuse(t, "needs at least", "-data", path, "-bytes", "100")
}

func TestReadsGoSource(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs the go command")
	}
	if text, err := read("", 5000); err != nil || len(text) != 5000 || !strings.Contains(string(text), "\npackage ") {
		t.Errorf("got %d bytes, and %v", len(text), err)
	}
}
