// The layers of isolation that a computer gives, as kule isolation and the app show them.

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

const networkLayer = "network"

type isolationLayer struct {
	Name    string   `json:"name"`
	Present bool     `json:"present"`
	Detail  string   `json:"detail"`
	Exposes []string `json:"exposes,omitempty"`
	Fixes   []string `json:"fixes,omitempty"`
}

func presentLayer(name, detail string, exposes ...string) isolationLayer {
	return isolationLayer{Name: name, Detail: detail, Present: true, Exposes: exposes}
}

func missingLayer(name, why string, fixes ...string) isolationLayer {
	return isolationLayer{Name: name, Detail: why, Fixes: fixes}
}

// unless gives the layer as missing if trying it has failed.
func (l isolationLayer) unless(failure error, fix string) isolationLayer {
	if failure != nil {
		return missingLayer(l.Name, failure.Error(), fix)
	}
	return l
}

type isolationReport struct {
	Isolation isolation        `json:"isolation"` // "" where kule runs nothing
	Layers    []isolationLayer `json:"layers"`
	SelfTest  []selfResult     `json:"selfTest,omitempty"`
}

var errCopyUnwritable = errors.New("a command could not write to its copy")

// tryRun starts a whole run, which can fail though each layer works by itself.
func tryRun(h *home, layers isolationReport) error {
	results, err := runChecks(h, layers, func(string) ([]selfCheck, func(), error) {
		return []selfCheck{{probe: "write", operand: "file", works: true}}, func() {}, nil
	})
	if err == nil && results[0].Problem != "" {
		return errCopyUnwritable
	}
	return err
}

// ownProgram is kule's own file, with links resolved.
func ownProgram() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	return realPath(self)
}

// apparmorProfile lets the program at path use user namespaces under Ubuntu's limit, and confines it no further.
func apparmorProfile(path string) (string, error) {
	if escape(path) != path || strings.ContainsAny(path, `"\*?[]{}^@`) {
		return "", withHint(fmt.Errorf("AppArmor cannot name the path %q", path), "install kule in /usr/local/bin")
	}
	return `abi <abi/4.0>,
include <tunables/global>

profile kule "` + path + `" flags=(unconfined) {
  userns,

  include if exists <local/kule>
}
`, nil
}
