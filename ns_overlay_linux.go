// Mounting an inherited directory: an overlay, with the user's directory below the task's layers.

package main

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// mountInherited falls back on less where the kernel or the disk refuses an overlay: a toolchain is read-only, and anything
// else starts empty. It leaves a mark, by which the next run's plan does without one.
func (r *taskRoot) mountInherited(g grant) error {
	own := fmt.Sprintf(".%s/%d/%s", r.plan.InheritDir, r.plan.TopLayer, folderKey(g.Host))
	mount, err := r.newOverlay(g, own)
	if err == nil {
		return r.attach(mount, g.Path)
	}
	unix.Mknodat(r.host, "."+overlayFailure(r.plan.InheritDir, g.Host), unix.S_IFREG|0o600, 0)
	if g.Optional {
		g.Access = accessRead
		return r.mountGrant(g)
	}
	printNote(os.Stderr, fmt.Sprintf("%s starts empty in this run, since it cannot have an overlay: %v", g.Path, err))
	if mount, err = bindOf(r.host, own+"/upper", writableMount); err != nil {
		return err
	}
	return r.attach(mount, g.Path)
}

// newOverlay takes the directory of g in the run's own layer, which no task can reach except through the overlay.
func (r *taskRoot) newOverlay(g grant, own string) (int, error) {
	if unix.Mkdirat(r.host, own, 0o755); unix.Mkdirat(r.host, own+"/upper", 0o755) != nil {
		r.clearWorkDir(own) // after a crash
	}
	unix.Mkdirat(r.host, own+"/work", 0o755)
	defer r.clearWorkDir(own)

	// A mount that is not volatile would flush the whole disk when the run ends.
	options := []string{"userxattr", "", "volatile", "", "index", "off", "xino", "off"}
	var opened []int
	defer func() {
		for _, fd := range opened {
			unix.Close(fd)
		}
	}()
	add := func(option, path string) error {
		fd, err := openNoLinks(r.host, path)
		if err == nil {
			opened, options = append(opened, fd), append(options, option, descriptorsDir+"/"+strconv.Itoa(fd))
		}
		return err
	}
	key, lowest := folderKey(g.Host), g.Host
	for n := r.plan.TopLayer - 1; n >= 0; n-- {
		add("lowerdir+", fmt.Sprintf(".%s/%d/%s/upper", r.plan.InheritDir, n, key)) // not every run has inherited it
	}
	if g.Access == accessInheritPart {
		lowest = r.plan.InheritDir + "/" + pickedDir + "/" + key
	}
	for _, dir := range [][2]string{{"lowerdir+", "." + lowest}, {"upperdir", own + "/upper"}, {"workdir", own + "/work"}} {
		if err := add(dir[0], dir[1]); err != nil {
			return -1, err
		}
	}
	return newFilesystem("overlay", writableMount, options...)
}

// clearWorkDir removes the mark by which a volatile mount refuses the next one, and lets the user's own rm and du in.
func (r *taskRoot) clearWorkDir(own string) {
	work := own + "/work/work"
	if unix.Unlinkat(r.host, work+"/incompat/volatile/dirty", 0); unix.Unlinkat(r.host, work+"/incompat/volatile", unix.AT_REMOVEDIR) == nil {
		unix.Unlinkat(r.host, work+"/incompat", unix.AT_REMOVEDIR)
		unix.Fchmodat(r.host, work, 0o700, 0)
	}
}
