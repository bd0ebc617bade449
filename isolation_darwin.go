// What this Mac gives, found by trying.

package main

import "os"

// probeIsolation tries the system log, lsof and a whole run.
func probeIsolation(h *home) (isolationReport, error) {
	profileErr := tryRun(h, isolationReport{})
	m := thisMac()
	_, lsofErr := m.listeners([]int{os.Getpid()})
	_, logErr := m.readRefusals(newRunTag(), 0)
	const profileFix = "use macOS 13 or later, and start kule outside any other sandbox, since they do not nest"
	report := isolationReport{Layers: []isolationLayer{
		presentLayer("Seatbelt", "files outside the task, the Keychain, the clipboard and other programs stay closed",
			"what is made in /tmp during a run, which tasks share with this computer", "a process that hides its origin outlives its run, still in the sandbox").
			unless(profileErr, profileFix),
		presentLayer(networkLayer, "the task's proxy is the only way out",
			"NuGet's, Maven's and Go's registries pass unseen, so kule cannot keep them read-only").
			unless(profileErr, profileFix),
		presentLayer("servers", "a program that listens beyond loopback is stopped",
			"the network can reach it until then, for about "+macWatchInterval.String()).
			unless(lsofErr, "run with --no-publish"),
		presentLayer("refusals", "read from the system log after each command").
			unless(logErr, "use an administrator's account; commands run all the same"),
	}}
	if profileErr == nil {
		report.Isolation = seatbeltIsolation
	}
	return report, nil
}
