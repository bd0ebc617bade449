// What a Mac needs to show a task. Never all of /System: the user's own files lie under /System/Volumes/Data.

package main

import (
	"slices"
	"strings"
)

var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/etc", "/nix/store",
	"/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/System/iOSSupport", "/Library/Apple",
	"/var/select", "/var/db/timezone", "/var/db/dyld", "/var/db/oah",
	"/Library/Developer/CommandLineTools", "/Library/Developer/PrivateFrameworks", "/Library/Application Support/ClaudeCode",
	"/Library/Preferences/com.apple.dt.Xcode.plist",
	"/Library/Frameworks", "/Library/Java/JavaVirtualMachines", "/Library/Perl", "/Library/Python", "/Library/Ruby",
}

var systemDevices = []string{
	"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/fd",
	"/dev/autofs_nowait", "/dev/dtracehelper",
}

func takesOverlays(string) bool { return false }

func (s *survey) addPlatform(p *plan) {
	s.addLinks([]hostLink{{"/dev/stdin", "fd/0"}, {"/dev/stdout", "fd/1"}, {"/dev/stderr", "fd/2"}})
	// Apple's git, make and cc are launchers for the real programs, which lie in the selected Xcode.
	chosen, _ := lookupVariable(s.environ, "DEVELOPER_DIR")
	for _, path := range []string{chosen, "/var/select/developer_dir", "/var/db/xcode_select_link", "/Applications/Xcode.app"} {
		if real, links, ok := s.follow(path); ok {
			s.addLinks(links)
			s.add(strings.TrimSuffix(real, "/Contents/Developer"), accessRead, "Apple's developer tools")
		}
	}
	// Homebrew, on Apple silicon and on Intel, and MacPorts. Their var holds the user's databases, and opens only by name.
	for _, prefix := range []string{"/opt/homebrew", "/usr/local", "/opt/local"} {
		s.add(prefix, accessRead, "packages")
		for _, name := range []string{"/var", "/etc/npmrc"} {
			data, _, ok := s.follow(prefix + name)
			if opened := slices.ContainsFunc(s.grants, func(g grant) bool { return g.Path == data }); ok && !opened {
				s.hidden = append(s.hidden, grant{Host: data, Why: "private-to-the-user"})
			}
		}
	}
	if p.GPU {
		s.add("/Library/GPUBundles", accessRead, "--gpu")
	}
	if p.Network == openNetwork {
		s.add("/etc/resolv.conf", accessRead, "--open-network")
	}
}

// showYarnSettings lets Yarn read those that it finds above the copy, unless they hold a secret. It stops at one that is closed.
func (s *survey) showYarnSettings() {
	for _, path := range s.settingsAboveCopy() {
		if data, err := readSmallFile(path, maxSettingsSize); err == nil && strings.Contains(path, "/.yarnrc") && maskWords(string(data), true) == string(data) {
			s.add(path, accessRead, "Yarn's settings, which hold no secret")
		}
	}
}
