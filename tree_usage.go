// How much of a disk some directories take.

package main

import "golang.org/x/sys/unix"

// diskUse counts a file with several names once. What is missing or cannot be listed counts as nothing.
func diskUse(dirs ...string) int64 { return sumBlocks(dirs, func(nodeInfo) int { return 1 }) }

// diskFreedBy is diskUse without the files that also have a name elsewhere, such as a task's shared history.
func diskFreedBy(dir string) int64 {
	return sumBlocks([]string{dir}, func(info nodeInfo) int { return info.links })
}

// sumBlocks counts a file with several names when it meets the one that nth gives.
func sumBlocks(dirs []string, nth func(nodeInfo) int) (bytes int64) {
	names := map[uint64]int{} // met so far, by inode
	for _, dir := range dirs {
		top, err := openTree(dir)
		if err != nil {
			continue
		}
		top.walk("", func(_ treeDir, _ string, info nodeInfo) bool {
			if info.Kind != kindDir && info.shared {
				if names[info.stamp.ino]++; names[info.stamp.ino] != nth(info) {
					return true
				}
			}
			bytes += info.onDisk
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
