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

// findHostProgram looks name up on the trusted PATH. Callers pass the folder and kule's home as untrusted.
func findHostProgram(name string, untrusted ...string) (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path := filepath.Join(dir, name)
		if filepath.IsAbs(dir) && isExecutable(path) && !leadsInto(dir, untrusted) && !leadsInto(path, untrusted) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: %w", name, exec.ErrNotFound)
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
