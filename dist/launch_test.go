package dist

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/internal/mpi"
	"github.com/spoolml/spool/internal/mpi/mpitest"
	"github.com/spoolml/spool/internal/testdev"
)

// join returns the process's group, which is closed when the test ends.
func join(t testing.TB, opts ...Option) *Group {
	t.Helper()
	g, err := Join(t.Context(), testdev.Shared(t), opts...)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, g.Close()) })
	return g
}

// inGroups runs body on every rank of a group of each size. Size 0 stands for a
// process by itself, with no launcher.
func inGroups(t *testing.T, sizes []int, body func(*testing.T, *Group)) {
	for _, size := range sizes {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			if size == 0 || mpitest.InJob() {
				g := join(t)
				if g.Size() != max(size, 1) {
					t.Fatalf("joined as %v, want a group of %d", g, size)
				}
				body(t, g)
				return
			}
			output, err := mpitest.Launch(t, size)
			if passed := strings.Count(output, "--- PASS: "+t.Name()+" "); err != nil || passed != size {
				t.Fatalf("%d of %d ranks passed: %v\n%s", passed, size, err, output)
			}
			for line := range strings.Lines(output) {
				if strings.Contains(line, "rank 0 of") {
					t.Log(strings.TrimSpace(line))
				}
			}
		})
	}
}

func TestOtherLaunchersAreRefused(t *testing.T) {
	for variable, launcher := range map[string]string{"PMI_SIZE": "MPICH", "MV2_COMM_WORLD_SIZE": "MVAPICH", "SLURM_STEP_NUM_TASKS": "--mpi=pmix"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, "2")
			_, err := Join(t.Context(), testdev.Shared(t))
			expect.Error(t, err, launcher)
			t.Setenv(variable, "1")
			join(t)
		})
	}
}

// A library that has Open MPI's file name and functions, but another's handles,
// would crash at the first call that took one.
func TestOtherLibraryIsRefused(t *testing.T) {
	if mpitest.InJob() {
		_, err := Join(context.Background(), testdev.Shared(t))
		expect.Error(t, err, `is "MPICH Version: 4.0.2", which lacks`)
		return
	}
	mpitest.Need(t)
	dir := t.TempDir()
	if output, err := exec.Command("cc", "-shared", "-fPIC", "-o", dir+"/libmpi.so.40", "testdata/other_mpi.c").CombinedOutput(); err != nil {
		t.Skipf("needs a C compiler: %v\n%s", err, output)
	}
	if output, err := mpitest.Launch(t, 1, "SPOOL_CUDA_PATH="+dir+":"+os.Getenv("SPOOL_CUDA_PATH")); err != nil || !strings.Contains(output, "--- PASS") {
		t.Errorf("%v\n%s", err, output)
	}
}

// Open MPI 5's mpirun leaves Open MPI 4's library so, for one.
func TestALibraryThatMissesTheLauncherIsRefused(t *testing.T) {
	if mpitest.InJob() {
		t.Setenv("OMPI_COMM_WORLD_SIZE", "4")
		_, err := Join(t.Context(), testdev.Shared(t))
		expect.Error(t, err, "different installations of MPI")
	} else if output, err := mpitest.Launch(t, 1); err != nil || !strings.Contains(output, "--- PASS") {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestALoneTaskNeedsNoMPI(t *testing.T) {
	t.Setenv("PMIX_RANK", "0")
	for _, tasks := range []string{"", "1"} {
		t.Setenv("SLURM_STEP_NUM_TASKS", tasks)
		if g := join(t); g.link != nil {
			t.Errorf("joined as %v", g)
		}
	}
	for _, env := range [][2]string{{"SLURM_STEP_NUM_TASKS", "2"}, {"PMIX_RANK", "1"}} {
		t.Run(env[0], func(t *testing.T) {
			t.Setenv(env[0], env[1])
			if launched, err := mpi.Launched(); !launched || err != nil {
				t.Errorf("one task of two is not taken for that: %v", err)
			}
		})
	}
}

func TestNCCLIsNotTriedOnSlices(t *testing.T) {
	whole, slice := &driver.Device{Name: "NVIDIA A100-SXM4-40GB"}, &driver.Device{Name: "NVIDIA A100-SXM4-40GB MIG 3g.20gb"}
	expect.OK(t, errors.Join(refuseSlices([]string{placeOf(whole), placeOf(whole)}), refuseSlices([]string{placeOf(slice)})))
	expect.Error(t, refuseSlices([]string{placeOf(whole), placeOf(slice)}), "rank 1 is on a MIG slice")
}

func TestAPanicOnTheLinkReachesTheCaller(t *testing.T) {
	expect.Error(t, attempt(func() error { panic("the cause") }), "the cause")
}
