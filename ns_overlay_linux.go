// Mounting an inherited directory: a part of an overlay, which has the user's directory below the task's layers.

package main

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// mountInherited falls back on less where the kernel or the disk refuses an overlay: a toolchain is read-only, and anything
// else starts empty. It leaves a mark, by which the next run's plan does without one.
func (r *taskRoot) mountInherited(g grant) error {
	lower, name := g.Host, g.nameInLayer()
	if g.Access == accessInheritPart {
		lower = r.plan.InheritDir + "/" + name
	}
	// An overlay is slow to make, so all picked caches share one, and all directories in the home. Only the grant's part of it
	// is mounted in the task. The kernel refuses the home if it holds other mounts, or the task's older layers.
	tops := []string{lower}
	if g.Access == accessInheritPart {
		tops = []string{path.Dir(lower)}
	} else if within(lower, r.plan.Home) && r.plan.TopLayer == 0 {
		tops = []string{r.plan.Home, lower}
	}
	var mount int
	var err error
	for _, top := range tops {
		below := strings.TrimPrefix(lower, top)
		if _, tried := r.overlays[top]; !tried {
			r.overlays[top] = r.mountOverlay(top, strings.TrimSuffix(name, below))
		}
		if err = r.overlays[top]; err == nil {
			if mount, err = bindOf(r.host, r.overlayDir(top)+below, writableMount); err == nil {
				return r.attach(mount, g.Path)
			}
			break
		}
	}
	if !isDiskFull(err) {
		unix.Mknodat(r.host, "."+overlayFailure(r.plan.InheritDir, g.Host), unix.S_IFREG|0o600, 0)
	}
	if g.Optional {
		g.Access = accessRead
		return r.mountGrant(g)
	}
	printNote(os.Stderr, fmt.Sprintf("%s starts empty in this run, since it cannot have an overlay: %v", g.Path, err))
	g.Access = accessScratch
	return r.mountGrant(g)
}

// overlayDir is an overlay's work directory, and then its mount point in the old root, which leaveHost takes away.
func (r *taskRoot) overlayDir(lower string) string {
	return fmt.Sprintf(".%s/%d/work/%s", r.plan.InheritDir, r.plan.TopLayer, folderKey(lower))
}

// mountOverlay takes a directory of this computer, and the name in each layer of what the task wrote there.
func (r *taskRoot) mountOverlay(lower, name string) error {
	unix.Mkdirat(r.host, r.overlayDir(lower), 0o700)
	work, err := openNoLinks(r.host, r.overlayDir(lower))
	if err != nil {
		return err
	}
	defer unix.Close(work)
	// A mount that is not volatile would flush the whole disk when the run ends.
	// A redirect in a layer could show another part of the lowest directory.
	options := []string{"userxattr", "", "volatile", "", "redirect_dir", "nofollow", "metacopy", "off", "index", "off", "xino", "off",
		"workdir", descriptorsDir + "/" + strconv.Itoa(work)}
	for n := r.plan.TopLayer; n >= -1; n-- {
		option, dir := "lowerdir+", fmt.Sprintf("%s/%d/%s", r.plan.InheritDir, n, name)
		if n == r.plan.TopLayer {
			option = "upperdir"
		} else if n < 0 {
			dir = lower
		}
		// An older layer lacks what its runs did not inherit.
		if fd, err := openNoLinks(r.host, "."+dir); err == nil && fileType(fd) == unix.S_IFDIR {
			defer unix.Close(fd)
			options = append(options, option, descriptorsDir+"/"+strconv.Itoa(fd))
		} else if option == "upperdir" || n < 0 {
			return fmt.Errorf("%s is not a directory", dir)
		}
	}
	clearWorkDir(work) // after a crash
	mount, err := newFilesystem("overlay", writableMount, options...)
	if clearWorkDir(work); err != nil {
		return err
	}
	defer unix.Close(mount)
	return unix.MoveMount(mount, "", work, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// clearWorkDir removes the mark by which a volatile mount refuses the next one, and lets the user's own rm and du in.
func clearWorkDir(work int) {
	unix.Unlinkat(work, "work/incompat/volatile/dirty", 0)
	unix.Unlinkat(work, "work/incompat/volatile", unix.AT_REMOVEDIR)
	unix.Unlinkat(work, "work/incompat", unix.AT_REMOVEDIR)
	unix.Fchmodat(work, "work", 0o700, 0)
}
