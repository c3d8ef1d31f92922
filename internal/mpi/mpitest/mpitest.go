// Package mpitest starts MPI jobs for tests, confined to this machine.
package mpitest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spoolml/spool/internal/cuda/dl"
)

// Loopback is the environment that keeps Open MPI and NCCL to shared memory and
// the loopback interface.
var Loopback = []string{
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_btl_vader_single_copy_mechanism=none",
	"OMPI_MCA_mtl=^ofi,psm,psm2", "OMPI_MCA_osc=sm", "OMPI_MCA_coll=^hcoll,ucc",
	"OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_plm=isolated",
	"NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", "NCCL_NET=Socket", "NCCL_NET_PLUGIN=none", "NCCL_RAS_ENABLE=0",
}

// Need skips the test if it cannot use Open MPI, or fails it if SPOOL_MPI is set.
func Need(t testing.TB) {
	t.Helper()
	version, err := exec.Command("mpirun", "--version").Output()
	switch {
	case !dl.Supported:
		err = dl.ErrUnsupported
	case err == nil && !strings.Contains(string(version), "Open MPI"):
		err = fmt.Errorf("mpirun is %.40q", version)
	}
	switch {
	case err == nil:
	case os.Getenv("SPOOL_MPI") != "":
		t.Fatalf("SPOOL_MPI is set, but Open MPI is not to be had: %v", err)
	default:
		t.Skipf("needs Open MPI (Debian's openmpi-bin): %v", err)
	}
}

const jobVariable = "SPOOL_TEST_JOB"

// InJob reports whether this process is a rank that Launch started.
func InJob() bool { return os.Getenv(jobVariable) != "" }

// Launch runs the calling test again as each rank of a job, with more variables in its
// environment, and returns what the job printed. A job that hangs fails the test.
func Launch(t testing.TB, ranks int, env ...string) (output string, err error) {
	t.Helper()
	Need(t)
	return launch(t, []string{"mpirun", "-np", fmt.Sprint(ranks)}, env)
}

// launch is Launch with the start of the command line given.
func launch(t testing.TB, command, env []string) (output string, err error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	flags := []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"}
	name := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	cmd := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], flags, []string{os.Args[0], "-test.v", "-test.run=" + name})...)
	// Jobs that start together must not race to make the same folder.
	cmd.Env = slices.Concat(os.Environ(), Loopback, env, []string{jobVariable + "=1", "OMPI_MCA_orte_tmpdir_base=" + t.TempDir()})
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // which mpirun passes on
	cmd.WaitDelay = 5 * time.Second
	printed, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		t.Fatalf("the job hung:\n%s", printed)
	}
	return string(printed), err
}
