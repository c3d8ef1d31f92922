package mpi

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

func number(variable string) int {
	n, _ := strconv.Atoi(os.Getenv(variable))
	return max(n, 0)
}

// launchers other than Open MPI's, by the variable in which each counts its processes.
var launchers = []struct{ variable, name string }{
	{"SLURM_STEP_NUM_TASKS", "srun without --mpi=pmix"},
	{"MV2_COMM_WORLD_SIZE", "MVAPICH's launcher"},
	{"PMI_SIZE", "the launcher of MPICH, Intel MPI or one of their kin"},
	{"MPI_LOCALNRANKS", "the launcher of MPICH, Intel MPI or one of their kin"},
}

// started returns how many processes the launcher has started at least, or 0 if
// nothing says.
func started() (n int) {
	if n = number("OMPI_COMM_WORLD_SIZE"); n > 0 {
		return n
	}
	for _, l := range launchers {
		n = max(n, number(l.variable))
	}
	if rank := number("PMIX_RANK"); rank > 0 {
		n = max(n, rank+1)
	}
	return n
}

// Launched reports whether the process is part of a job that Open MPI can join.
// One of several that another launcher started is an error: each would take
// itself for the only one.
func Launched() (bool, error) {
	switch {
	case os.Getenv("OMPI_COMM_WORLD_SIZE") != "":
		return true, nil
	case os.Getenv("PMIX_RANK") == "":
	case started() == 0:
		// Only the launcher's server knows whether this rank 0 is alone. If it is
		// not, and there is no library to ask with, the other ranks fail the job.
		served := slices.ContainsFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PMIX_SERVER_URI") })
		return served && Load() == nil, nil
	default:
		return started() > 1, nil // Slurm sets PMIX_RANK for a single task too
	}
	for _, l := range launchers {
		if n := number(l.variable); n > 1 {
			return false, fmt.Errorf("%s is %d, so this process was started by %s: Spool needs Open MPI's mpirun", l.variable, n, l.name)
		}
	}
	return false, nil
}

// checkSize refuses a job of one where the launcher has started several. A library
// that cannot talk to the launcher carries on so, and says nothing.
func checkSize(size int) error {
	if n := started(); size == 1 && n > 1 {
		return fmt.Errorf("the launcher started %d or more processes, but %s takes this one for the only one, so they belong to different installations of MPI: "+
			"use that library's own mpirun, or name the launcher's library in LD_LIBRARY_PATH", n, Library.Path())
	}
	return nil
}

// LocalRank returns the process's place among the job's on its machine. It
// needs no library.
func LocalRank() int {
	n, _ := strconv.Atoi(cmp.Or(os.Getenv("OMPI_COMM_WORLD_LOCAL_RANK"), os.Getenv("SLURM_LOCALID")))
	return max(n, 0)
}
