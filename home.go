// kule's home: where it is, its format version, and the user's settings.

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// homeFormat rises, with a migration, whenever an older kule would misread what is stored.
// Format 2 only adds to format 1, so its migration is to write the number.
const homeFormat = 2

type home struct {
	dir string // absolute, with links resolved
}

func (h *home) path(names ...string) string {
	return filepath.Join(append([]string{h.dir}, names...)...)
}

// userHome is the user's own home directory, with links resolved where it exists.
func userHome() (string, error) {
	dir := os.Getenv("HOME")
	if !filepath.IsAbs(dir) {
		return "", withHint(errors.New("HOME is not set to an absolute path"), "export HOME=/path/to/your/home")
	}
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		return real, nil
	}
	return filepath.Clean(dir), nil
}

// openHome makes kule's home on first use and refuses one that it cannot trust or understand.
func openHome() (*home, error) {
	dir := os.Getenv("KULE_HOME")
	if dir == "" {
		user, err := userHome()
		if err != nil {
			return nil, err
		}
		dir = filepath.Join(user, ".kule")
	}
	const elsewhere = "set KULE_HOME to a directory of your own"
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		dir, err = realPath(dir)
	}
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(dir)
	}
	if err != nil {
		return nil, withHint(fmt.Errorf("cannot make kule's home: %w", err), elsewhere)
	}
	if int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return nil, withHint(fmt.Errorf("kule's home %s belongs to another user", dir), elsewhere)
	}
	h := &home{dir}
	if err := h.checkFormat(); err != nil {
		return nil, err
	}
	if info.Mode().Perm() != 0o700 {
		err = os.Chmod(dir, 0o700)
	}
	return h, err
}

func (h *home) checkFormat() error {
	path := h.path("format")
	data, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return h.adopt()
	} else if err != nil {
		return err
	}
	format, err := strconv.Atoi(strings.TrimSpace(textLines(data)[0]))
	switch {
	case err != nil || format < 1:
		return withHint(fmt.Errorf("%s is damaged: it should hold the format version, a number such as %d", path, homeFormat), h.formatHint())
	case format > homeFormat:
		return withHint(fmt.Errorf("kule's home %s has format %d, and this kule knows only %d", h.dir, format, homeFormat), "upgrade kule")
	case format < homeFormat:
		// In place, which needs no room on a disk that kule rm is about to clear.
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(f, "%-*d\n", len(data)-1, homeFormat)
		return errors.Join(err, f.Close())
	}
	return nil
}

func (h *home) formatHint() string {
	return fmt.Sprintf("if that directory is kule's home: echo %d > %s", homeFormat, shellQuote(h.path("format")))
}

// beforeFirstUse are the names that a directory may hold before kule takes it for its home: what users
// write for kule, what a disk or a file manager makes, and the format file of another kule that has just started.
const beforeFirstUse = "policy agents settings.json rules.json registries.json lost+found .DS_Store .format.*"

// adopt refuses a directory that holds other things, since kule deletes by name in its home.
func (h *home) adopt() error {
	entries, err := os.ReadDir(h.dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		known := slices.ContainsFunc(strings.Fields(beforeFirstUse), func(pattern string) bool {
			matches, _ := filepath.Match(pattern, e.Name())
			return matches
		})
		if !known && !pathExists(h.path("format")) {
			return withHint(fmt.Errorf("%s holds other things, such as %s, and cannot be kule's home", h.dir, e.Name()),
				"set KULE_HOME to a new or empty directory\n"+h.formatHint())
		}
	}
	return writeAtomic(h.path("format"), fmt.Appendf(nil, "%d\n", homeFormat))
}

// updateJSON changes one of the home's files under a lock. A missing file starts as the zero value.
func updateJSON[T any](path string, change func(*T) error) error {
	unlock, err := lockFile(path+".lock", unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	v, err := readJSONOrZero[T](path)
	if err == nil {
		err = change(&v)
	}
	if err != nil {
		return err
	}
	return writeJSON(path, v)
}

func readJSONOrZero[T any](path string) (v T, err error) {
	if err = readJSON(path, &v); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return v, err
}

type settings struct {
	Policy       string `json:"policy,omitempty"`
	AcceptWeaker bool   `json:"acceptWeaker,omitempty"`
}

func (h *home) settings() (settings, error) {
	path := h.path("settings.json")
	s, err := readJSONOrZero[settings](path)
	if s.Policy == "" {
		s.Policy = balanced
	}
	if err == nil && s.Policy != balanced && s.Policy != careful {
		err = withHint(fmt.Errorf("%s names an unknown policy, %q", path, s.Policy), "kule policy balanced")
	}
	return s, err
}

func (h *home) updateSettings(change func(*settings)) error {
	return updateJSON(h.path("settings.json"), func(s *settings) error {
		change(s)
		return nil
	})
}

func (h *home) lock(name string, how int) (unlock func(), err error) {
	if err := os.MkdirAll(h.path("locks"), 0o700); err != nil {
		return nil, err
	}
	return lockFile(h.path("locks", name), how)
}

// scratch makes a private directory on the disk of kule's home. If done is never called, a later kule removes it.
func (h *home) scratch() (dir string, done func(), err error) {
	unlock, err := h.lock("scratch", unix.LOCK_SH)
	if err != nil {
		return "", nil, err
	}
	if err = os.MkdirAll(h.path("scratch"), 0o700); err == nil {
		dir, err = os.MkdirTemp(h.path("scratch"), "")
	}
	if err != nil {
		unlock()
		return "", nil, err
	}
	return dir, func() {
		removeTree(dir)
		unlock()
	}, nil
}

func (h *home) discard(dir string) error {
	if err := os.MkdirAll(h.path("trash"), 0o700); err == nil && os.Rename(dir, h.path("trash", randomID())) == nil {
		return nil
	}
	// The disk is too full even for that.
	return removeTree(dir)
}

// sweepLater empties the trash in a process that outlives this one.
func (h *home) sweepLater() {
	self, err := os.Executable()
	if err == nil {
		cmd := exec.Command(self, "rm", "--leftovers")
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{"KULE_HOME=" + h.dir}, &syscall.SysProcAttr{Setsid: true}
		if err = cmd.Start(); err == nil {
			go cmd.Wait()
			return
		}
	}
	h.sweep()
}

func (h *home) sweep() error {
	trash, err := openTree(h.path("trash"))
	if isMissing(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer trash.close()
	// The directory is its own lock, since a full disk may have no room for another.
	trash.lock(unix.LOCK_EX)
	names, err := trash.names()
	for _, name := range names {
		if failed := trash.removeAll(name); failed != nil {
			err = fmt.Errorf("cannot remove %s: %w", h.path("trash", name), failed)
		}
	}
	return err
}
