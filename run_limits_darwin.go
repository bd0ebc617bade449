// Measuring a run on macOS.

package main

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// computersMemory rises as any program takes memory that no file backs.
func computersMemory() int64 {
	pages, _ := unix.SysctlUint32("vm.page_pageable_internal_count")
	return int64(pages) * int64(os.Getpagesize())
}

// memory adds up the footprints that Activity Monitor shows, which charge a shared page to one process.
func (r *run) memory(int64) (used int64) {
	const resourceUse, version0, footprint = 9, 0, 9 // proc_pid_rusage, and the place of ri_phys_footprint
	for _, pid := range r.processes() {
		var info [12]int64
		syscall.Syscall6(syscall.SYS_PROC_INFO, resourceUse, uintptr(pid), version0, 0, uintptr(unsafe.Pointer(&info)), 0)
		used += info[footprint]
	}
	return used
}

// deletedButOpen cannot be known without libproc.
func deletedButOpen([]int, string) int64 { return 0 }
