package store

import "syscall"

// exceedsMemory reports whether size is more than the machine's memory and swap together. With
// vm.overcommit_memory=1 Linux would grant that, and kill the process that filled it.
func exceedsMemory(size int) bool {
	var info syscall.Sysinfo_t
	return syscall.Sysinfo(&info) == nil && uint64(size) > (uint64(info.Totalram)+uint64(info.Totalswap))*uint64(info.Unit)
}
