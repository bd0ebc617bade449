// How much of a disk some directories take.

package main

import "golang.org/x/sys/unix"

// diskUse counts a file with several names once. What is missing or cannot be listed counts as nothing.
func diskUse(dirs ...string) (bytes int64) {
	counted := map[uint64]bool{}
	for _, dir := range dirs {
		top, err := openTree(dir)
		if err != nil {
			continue
		}
		top.walk("", func(_ treeDir, _ string, info nodeInfo) bool {
			if !counted[info.stamp.ino] {
				bytes += info.onDisk
			}
			if info.shared {
				counted[info.stamp.ino] = true
			}
			return true
		})
		top.close()
	}
	return bytes
}

// roomOnDisk is what an ordinary user may still write to the disk that holds path.
func roomOnDisk(path string) int64 {
	var st unix.Statfs_t
	unix.Statfs(path, &st)
	return int64(st.Bavail) * int64(st.Bsize)
}
