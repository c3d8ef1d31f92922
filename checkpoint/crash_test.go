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
	"github.com/spoolml/spool/internal/expect"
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
	cmd := exec.CommandContext(t.Context(), expect.Must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), "SPOOL_TEST_CHECKPOINT="+path)
	return cmd
}

func TestKillsLeaveAWholeCheckpoint(t *testing.T) {
	if path := os.Getenv("SPOOL_TEST_CHECKPOINT"); path != "" {
		models := []*nn.Linear{filled(1), filled(2)}
		fmt.Println("saving")
		for i := 0; ; i++ {
			expect.OK(t, checkpoint.Save(path, models[i%2]))
		}
	}
	dir := t.TempDir()
	path, model := filepath.Join(dir, "last.safetensors"), filled(3)
	start := time.Now()
	expect.OK(t, checkpoint.Save(path, model))
	window := min(3*time.Since(start), 20*time.Millisecond)
	for kill := range 100 {
		cmd := child(t, path)
		out := expect.Must(cmd.StdoutPipe())
		expect.OK(t, cmd.Start())
		if line, err := bufio.NewReader(out).ReadString('\n'); line != "saving\n" {
			t.Fatalf("the child said %q: %v", line, err)
		}
		time.Sleep(rand.N(window))
		expect.OK(t, cmd.Process.Kill())
		expect.Error(t, cmd.Wait(), "killed")
		expect.OK(t, checkpoint.Load(path, model))
		values := append(tensor.ToSlice[float32](model.Weight.Value()), tensor.ToSlice[float32](model.Bias.Value())...)
		if values = slices.Compact(values); len(values) != 1 || values[0] == 0 {
			t.Fatalf("kill %d left a mixture of checkpoints", kill)
		}
	}

	partial := expect.Must(filepath.Glob(filepath.Join(dir, ".spool-partial-*")))
	if t.Logf("%d kills came in the middle of a save", len(partial)); len(partial) == 0 {
		t.Fatal("so nothing was tested")
	}
	for _, name := range partial[1:] {
		expect.OK(t, os.Chtimes(name, time.Time{}, time.Now().Add(-2*time.Hour)))
	}
	expect.OK(t, checkpoint.Save(path, model))
	if left := expect.Must(os.ReadDir(dir)); len(left) != 2 {
		t.Errorf("want the checkpoint and the one recent temporary file, got %v", left)
	}
}

// A limit on the size of files stops a write part way, as a full disk does.
func TestFullDiskLeavesTheOldCheckpoint(t *testing.T) {
	if path := os.Getenv("SPOOL_TEST_CHECKPOINT"); path != "" {
		expect.OK(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 600_000, Max: 600_000}))
		if err := checkpoint.Save(path, filled(2)); !errors.Is(err, syscall.EFBIG) {
			t.Fatalf("got error %v", err)
		}
		return
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "last.safetensors")
	expect.OK(t, checkpoint.Save(path, filled(1)))
	if out, err := child(t, path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if !bytes.Equal(expect.Must(os.ReadFile(path)), snapshot(filled(1))) || len(expect.Must(os.ReadDir(dir))) != 1 {
		t.Error("the failed save changed the folder")
	}
}

func TestSaveKeepsLinksAndPermissions(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	expect.OK(t, os.WriteFile(target, nil, 0o600))
	expect.OK(t, os.Symlink(target, link))
	expect.OK(t, checkpoint.Save(link, small(1)))
	expect.OK(t, checkpoint.Load(target, small(2)))
	if mode := expect.Must(os.Stat(target)).Mode(); mode != 0o600 {
		t.Errorf("the mode became %v", mode)
	}
}

func TestSaveFollowsLinksToAFileNotYetThere(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	expect.OK(t, os.MkdirAll(in("disk/runs"), 0o700))
	for link, target := range map[string]string{"runs": "disk/runs", "latest": "runs/last", "disk/runs/last": "../best", "loop": "loop", "lost": "absent/x"} {
		expect.OK(t, os.Symlink(target, in(link)))
	}
	expect.OK(t, checkpoint.Save(in("latest"), small(1)))
	expect.OK(t, checkpoint.Load(in("disk/best"), small(2)))
	expect.Error(t, checkpoint.Save(in("loop"), small(1)), "loop")
	expect.Error(t, checkpoint.Save(in("lost"), small(1)), "cannot make a file in")
	for _, link := range []string{"latest", "runs/last", "loop", "lost"} {
		expect.Must(os.Readlink(in(link)))
	}
}

func TestSaveLeavesAReadOnlyFile(t *testing.T) {
	if path := os.Getenv("SPOOL_TEST_CHECKPOINT"); path != "" {
		t.Chdir(filepath.Dir(path))
		if os.Geteuid() == 0 { // who may write to anything
			expect.OK(t, syscall.Seteuid(65534))
			defer func() { expect.OK(t, syscall.Seteuid(0)) }()
		}
		expect.OK(t, checkpoint.Save("other", small(1)))
		if err := checkpoint.Save("best", small(1)); !errors.Is(err, os.ErrPermission) {
			t.Fatalf("got error %v", err)
		}
		return
	}
	path := filepath.Join(t.TempDir(), "best")
	expect.OK(t, errors.Join(os.Chmod(filepath.Dir(path), 0o777), os.WriteFile(path, nil, 0o444)))
	if out, err := child(t, path).CombinedOutput(); err != nil || len(expect.Must(os.ReadFile(path))) > 0 {
		t.Fatalf("%v: %s", err, out)
	}
}
