package checkpoint

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// freeMemory returns the bytes that the process can still fill. Only Linux says.
func freeMemory() uint64 { return freeMemoryIn(os.DirFS("/")) }

// freeMemoryIn returns the least that the machine, the process's limits and any
// control group above it leave.
func freeMemoryIn(root fs.FS) uint64 {
	// number returns the one that follows label in a file, or 0.
	number := func(file, label string) uint64 {
		text, _ := fs.ReadFile(root, file)
		_, rest, _ := strings.Cut("\n"+string(text), "\n"+label)
		n, _ := strconv.ParseUint(append(strings.Fields(rest), "")[0], 10, 64)
		return n
	}
	free := uint64(math.MaxUint64)
	within := func(limit, used uint64) {
		if limit > 0 {
			free = min(free, limit-min(used, limit))
		}
	}
	if available := number("proc/meminfo", "MemAvailable:"); available > 0 {
		within((available+number("proc/meminfo", "SwapFree:"))<<10, 0)
	}
	const arenas = 128 << 20 // Go maps more than it needs
	within(number("proc/self/limits", "Max address space"), number("proc/self/status", "VmSize:")<<10+arenas)
	within(number("proc/self/limits", "Max data size"), number("proc/self/status", "VmData:")<<10+arenas)

	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount, limit, used := "sys/fs/cgroup", "memory.max", "anon " // cached files would give way
		switch {
		case len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), "memory"):
			mount, limit, used = "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "
		case len(fields) != 3 || fields[1] != "":
			continue
		}
		for dir := path.Join(mount, path.Clean("/"+fields[2])); len(dir) >= len(mount); dir = path.Dir(dir) {
			within(number(path.Join(dir, limit), ""), number(path.Join(dir, "memory.stat"), used))
		}
	}
	return free
}
