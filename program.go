// The few programs that kule runs outside any sandbox, and where it will not take them from.

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// trustedPath is PATH without relative entries and without those that lie, as
// written or behind links, in one of the untrusted directories.
func trustedPath(untrusted ...string) []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir) || leadsInto(dir, untrusted)
	})
}

func leadsInto(path string, dirs []string) bool {
	real, _ := filepath.EvalSymlinks(path)
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return dir != "" && (within(filepath.Clean(path), dir) || within(real, dir))
	})
}

// lookPath finds a program in a PATH-like list as execvp does, among the paths that accept allows. A name with a slash
// is the only candidate. Relative paths start from dir. The error is EACCES if a file was found but cannot be run.
func lookPath(list, name, dir string, accept func(path string) bool) (string, error) {
	entries := filepath.SplitList(list)
	if strings.Contains(name, "/") {
		entries = []string{""}
	}
	err := unix.ENOENT
	for _, entry := range entries {
		path := name
		if entry != "" {
			path = filepath.Join(entry, name)
		}
		if !filepath.IsAbs(path) {
			path = dir + "/" + path
		}
		if info, statErr := os.Stat(path); statErr != nil || info.IsDir() && !strings.Contains(name, "/") || !accept(path) {
			continue
		}
		if isExecutable(path) {
			return path, nil
		}
		err = unix.EACCES
	}
	return "", err
}

// findHostProgram looks name up on the trusted PATH. Callers pass the folder and kule's home as untrusted.
func findHostProgram(name string, untrusted ...string) (string, error) {
	path, err := lookPath(os.Getenv("PATH"), name, ".", func(path string) bool {
		return filepath.IsAbs(path) && !leadsInto(filepath.Dir(path), untrusted) && !leadsInto(path, untrusted)
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, exec.ErrNotFound)
	}
	return path, nil
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && unix.Access(path, unix.X_OK) == nil
}

// hostCommand prepares a program of the user's to run in /, outside any
// workspace. Its own PATH is the trusted one, since scripts look up interpreters.
func hostCommand(untrusted []string, name string, args ...string) (*exec.Cmd, error) {
	path, err := findHostProgram(name, untrusted...)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Dir = "/"
	cmd.Env = append(cmd.Environ(), "PATH="+strings.Join(trustedPath(untrusted...), ":"))
	return cmd, nil
}
