package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spoolml/spool/internal/testdev"
)

func TestSolvesTheEquation(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), []string{"-device", testdev.Name(), "-adam", "200", "-lbfgs", "2"}, &out); err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	var relative float64
	if _, err := fmt.Sscanf(lines[len(lines)-1], "relative error: %f", &relative); err != nil || !(relative < 0.001) {
		t.Errorf("want a last line with an error below 0.001, got:\n%s", &out)
	}
	t.Log(relative)
}
