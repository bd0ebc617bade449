// Measuring a run on Linux, through /proc.

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// computersMemory rises as any program takes memory that the kernel cannot drop.
func computersMemory() int64 {
	info, _ := os.ReadFile("/proc/meminfo")
	return sumSizes(info, "AnonPages:", "Shmem:") - sumSizes(info, "SwapFree:")
}

// memory counts the run's own pages, swapped or not, and the files in its tmpfs directories. Cached files do not count.
// Up to enough it may count shared pages several times, which is much quicker.
func (r *run) memory(enough int64) int64 {
	used := r.countMemory(false)
	// Twice, since a process that ends during the count leaves its share of pages to those not yet counted.
	for i := 0; i < 2 && used > enough; i++ {
		used = min(used, r.countMemory(true))
	}
	return used
}

func (r *run) countMemory(exactly bool) (used int64) {
	tmpfs, inTmpfs := r.plan.scratchDirs(), int64(0)
	for _, dir := range tmpfs {
		var st unix.Statfs_t
		if unix.Statfs(fmt.Sprintf("/proc/%d/root%s", r.box.supervisor, dir), &st) == nil && st.Type == unix.TMPFS_MAGIC {
			inTmpfs += int64(st.Blocks-st.Bfree) * int64(st.Bsize)
		}
	}
	pids := r.processes()
	for _, pid := range pids {
		read := func(name string) []byte {
			data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
			return data
		}
		status := read("status")
		size := sumSizes(status, "RssAnon:", "RssShmem:", "VmSwap:")
		if parent := int(sumSizes(status, "PPid:") >> 10); exactly && isSameMemory(pid, parent) {
			continue
		} else if exactly {
			if shares := read("smaps_rollup"); len(shares) > 0 {
				size = sumSizes(shares, "Pss_Anon:", "Pss_Shmem:", "SwapPss:")
				if inTmpfs > 0 && sumSizes(shares, "Pss_Shmem:") > 0 {
					size -= mappedFrom(tmpfs, read("smaps"))
				}
			}
		}
		used += size
	}
	return used + inTmpfs
}

// isSameMemory finds a child between vfork and exec, which /proc shows with all of its parent's pages.
func isSameMemory(a, b int) bool {
	const compareMemory = 1
	order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(a), uintptr(b), compareMemory)
	return errno == 0 && order == 0
}

// mappedFrom gives a process's share of the files in dirs, which are counted once as files.
func mappedFrom(dirs []string, smaps []byte) (size int64) {
	counts := false
	for line := range strings.Lines(string(smaps)) {
		if name, _, _ := strings.Cut(line, " "); !strings.HasSuffix(name, ":") { // a mapping's first line
			_, file, _ := strings.Cut(line, " /")
			counts = strings.Contains(line, "s ") && withinAny("/"+file, dirs)
		} else if counts {
			size += sumSizes([]byte(line), "Pss:")
		}
	}
	return size
}

// sumSizes adds up lines such as "Shmem:  12 kB", in bytes.
func sumSizes(text []byte, names ...string) (sum int64) {
	for line := range strings.Lines(string(text)) {
		if end := strings.IndexByte(line, ':') + 1; slices.Contains(names, line[:end]) {
			n, _ := strconv.ParseInt(strings.Trim(line[end:], " \tkB\n"), 10, 64)
			sum += n << 10
		}
	}
	return sum
}

// deletedButOpen gives the space of the files without a name that processes hold on dir's disk, as temporary files often are.
func deletedButOpen(pids []int, dir string) (bytes int64) {
	var disk unix.Stat_t
	unix.Stat(dir, &disk)
	counted := map[uint64]bool{}
	for _, pid := range pids {
		open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, path := range open {
			var st unix.Stat_t
			if unix.Stat(path, &st) == nil && st.Nlink == 0 && st.Dev == disk.Dev && !counted[st.Ino] {
				counted[st.Ino], bytes = true, bytes+st.Blocks*512
			}
		}
	}
	return bytes
}
