// macOS has no network namespaces, so tests that need sites are skipped there.

package main

import "testing"

func runInInternet(m *testing.M) int {
	internet.missing = "it takes a Linux network namespace"
	return m.Run()
}

func joinInternet(m *testing.M) int { return m.Run() }

var _ = startInternet // only Linux calls it
