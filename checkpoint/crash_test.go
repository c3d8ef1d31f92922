//go:build unix

package checkpoint_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/nn"
	"github.com/spoolml/spool/tensor"
)

// filled returns a model of 1 MB whose every number is value.
func filled(value float64) *nn.Linear {
	model := nn.NewLinear(1, 1<<17)
	nn.Constant(model.Weight, value)
	nn.Constant(model.Bias, value)
	return model
}

// child returns this test as a process that finds path in SPOOL_TEST_CHECKPOINT.
func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), "SPOOL_TEST_CHECKPOINT="+path)
	return cmd
}

func TestKillsLeaveAWholeCheckpoint(t *testing.T) {
	if path := os.Getenv("SPOOL_TEST_CHECKPOINT"); path != "" {
		models := []*nn.Linear{filled(1), filled(2)}
		fmt.Println("saving")
		for i := 0; ; i++ {
			check(t, checkpoint.Save(path, models[i%2]))
		}
	}
	dir := t.TempDir()
	path, model := filepath.Join(dir, "last.safetensors"), filled(3)
	start := time.Now()
	check(t, checkpoint.Save(path, model))
	window := min(3*time.Since(start), 20*time.Millisecond)
	for kill := range 100 {
		cmd := child(t, path)
		out := must(cmd.StdoutPipe())
		check(t, cmd.Start())
		if line, err := bufio.NewReader(out).ReadString('\n'); line != "saving\n" {
			t.Fatalf("the child said %q: %v", line, err)
		}
		time.Sleep(rand.N(window))
		check(t, cmd.Process.Kill())
		wantError(t, cmd.Wait(), "killed")
		check(t, checkpoint.Load(path, model))
		values := append(tensor.ToSlice[float32](model.Weight.Value()), tensor.ToSlice[float32](model.Bias.Value())...)
		if values = slices.Compact(values); len(values) != 1 || values[0] == 0 {
			t.Fatalf("kill %d left a mixture of checkpoints", kill)
		}
	}

	partial := must(filepath.Glob(filepath.Join(dir, ".spool-partial-*")))
	if t.Logf("%d kills came in the middle of a save", len(partial)); len(partial) == 0 {
		t.Fatal("so nothing was tested")
	}
	for _, name := range partial[1:] {
		check(t, os.Chtimes(name, time.Time{}, time.Now().Add(-2*time.Hour)))
	}
	check(t, checkpoint.Save(path, model))
	if left := must(os.ReadDir(dir)); len(left) != 2 {
		t.Errorf("want the checkpoint and the one recent temporary file, got %v", left)
	}
}

// A limit on the size of files stops a write part way, as a full disk does.
func TestFullDiskLeavesTheOldCheckpoint(t *testing.T) {
	if path := os.Getenv("SPOOL_TEST_CHECKPOINT"); path != "" {
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 600_000, Max: 600_000}))
		if err := checkpoint.Save(path, filled(2)); !errors.Is(err, syscall.EFBIG) {
			t.Fatalf("got error %v", err)
		}
		return
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "last.safetensors")
	check(t, checkpoint.Save(path, filled(1)))
	if out, err := child(t, path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if !bytes.Equal(must(os.ReadFile(path)), snapshot(filled(1))) || len(must(os.ReadDir(dir))) != 1 {
		t.Error("the failed save changed the folder")
	}
}

func TestSaveKeepsLinksAndPermissions(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	check(t, os.WriteFile(target, nil, 0o600))
	check(t, os.Symlink(target, link))
	check(t, checkpoint.Save(link, small(1)))
	check(t, checkpoint.Load(target, small(2)))
	if mode := must(os.Stat(target)).Mode(); mode != 0o600 {
		t.Errorf("the mode became %v", mode)
	}
}

func TestSaveFollowsLinksToAFileNotYetThere(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	check(t, os.MkdirAll(in("disk/runs"), 0o700))
	for link, target := range map[string]string{"runs": "disk/runs", "latest": "runs/last", "disk/runs/last": "../best", "loop": "loop", "lost": "absent/x"} {
		check(t, os.Symlink(target, in(link)))
	}
	check(t, checkpoint.Save(in("latest"), small(1)))
	check(t, checkpoint.Load(in("disk/best"), small(2)))
	wantError(t, checkpoint.Save(in("loop"), small(1)), "loop")
	wantError(t, checkpoint.Save(in("lost"), small(1)), "cannot make a file in")
	for _, link := range []string{"latest", "runs/last", "loop", "lost"} {
		must(os.Readlink(in(link)))
	}
}

func TestSaveLeavesAReadOnlyFile(t *testing.T) {
	if path := os.Getenv("SPOOL_TEST_CHECKPOINT"); path != "" {
		t.Chdir(filepath.Dir(path))
		if os.Geteuid() == 0 { // who may write to anything
			check(t, syscall.Seteuid(65534))
			defer func() { check(t, syscall.Seteuid(0)) }()
		}
		check(t, checkpoint.Save("other", small(1)))
		if err := checkpoint.Save("best", small(1)); !errors.Is(err, os.ErrPermission) {
			t.Fatalf("got error %v", err)
		}
		return
	}
	path := filepath.Join(t.TempDir(), "best")
	check(t, errors.Join(os.Chmod(filepath.Dir(path), 0o777), os.WriteFile(path, nil, 0o444)))
	if out, err := child(t, path).CombinedOutput(); err != nil || len(must(os.ReadFile(path))) > 0 {
		t.Fatalf("%v: %s", err, out)
	}
}
