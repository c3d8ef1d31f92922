package store

import "syscall"

// ExceedsMemory reports whether size is more than the machine's memory and swap together. With
// vm.overcommit_memory=1 Linux would grant that, and kill the process that filled it.
func ExceedsMemory(size int) bool {
	var info syscall.Sysinfo_t
	return syscall.Sysinfo(&info) == nil && float64(size) > (float64(info.Totalram)+float64(info.Totalswap))*float64(info.Unit)
}
