package traintest

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spoolml/spool/internal/mpi/mpitest"
	"github.com/spoolml/spool/internal/testdev"
	"github.com/spoolml/spool/train"
)

// MatchAlone runs an epoch of an example in two processes with synchronised
// BatchNorm, and expects the losses that one process prints, and a checkpoint.
func MatchAlone(t *testing.T, run Example, args ...string) {
	args = append(args, "-device", testdev.Name(), "-dtype", "float32", "-epochs", "1", "-sync-bn")
	if mpitest.InJob() {
		if err := run(t.Context(), append(args, "-out", os.Getenv("SPOOL_TEST_DIR")), os.Stdout); err != nil {
			t.Fatal(err)
		}
		return
	}
	dir := t.TempDir()
	together, err := mpitest.Launch(t, 2, "SPOOL_TEST_DIR="+dir)
	if err != nil || strings.Count(together, "rank 0 of 2") != 1 || strings.Count(together, "test accuracy:") != 1 {
		t.Fatalf("want rank 0 of 2 to print, alone: %v\n%s", err, together)
	}
	if _, err := os.Stat(filepath.Join(dir, train.CheckpointName)); err != nil {
		t.Error(err)
	}
	var alone strings.Builder
	if err := run(t.Context(), args, &alone); err != nil {
		t.Fatal(err)
	}
	want := losses(t, alone.String())
	for i, got := range losses(t, together) {
		if !(math.Abs(got-want[i]) <= 1e-3*want[i]) {
			t.Errorf("two processes printed\n%s\nand one\n%s", together, &alone)
		}
	}
}

// losses returns those of training and testing.
func losses(t *testing.T, output string) (l [2]float64) {
	_, line, _ := strings.Cut(output, "epoch 1/1: loss")
	if _, err := fmt.Sscanf(line, "%g, accuracy %g; test loss %g", &l[0], new(float64), &l[1]); err != nil {
		t.Fatalf("%v in\n%s", err, output)
	}
	return l
}
