// The layers of isolation that a computer gives, as kule isolation and the app show them.

package main

import (
	"fmt"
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

type isolationReport struct {
	Isolation isolation        `json:"isolation"` // "" where kule runs nothing
	Layers    []isolationLayer `json:"layers"`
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
