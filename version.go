// kule's version.

package main

import "runtime/debug"

// version is set by the release build.
var version string

func versionString() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	if version == "" {
		return "devel"
	}
	return version
}
