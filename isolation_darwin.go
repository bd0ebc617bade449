// What this Mac gives, found by trying.

package main

import "os"

// probeIsolation tries the system log, lsof, and the profile that an ordinary run would get, on directories that are never made.
func probeIsolation(h *home) (isolationReport, error) {
	const program = "/usr/bin/true"
	paths, err := findHostPaths(&task{home: h, id: "NEW", folder: h.path("folder")})
	if err != nil {
		return isolationReport{}, err
	}
	l, s := layOut(seatbeltIsolation, paths, paths.taskDir+"/runs/NEW", true), surveyHost(h, paths, program)
	p := newPlan(l, proxiedNetwork)
	p.ProxyPort, p.Listens, p.Tag, p.Argv = 1, true, newRunTag(), []string{program}
	s.addPlatform(p)
	s.shareTmp()
	s.grants = append(l.grants, s.grants...)
	if err := p.setGrants(s.hostPaths, s.proposal); err != nil {
		return isolationReport{}, err
	}

	m := thisMac()
	_, profileErr := m.confinedArgv(p, "")
	_, lsofErr := m.listeners([]int{os.Getpid()})
	_, logErr := m.readRefusals(p.Tag, 0)
	const profileFix = "use macOS 13 or later, and start kule outside any other sandbox, since they do not nest"
	report := isolationReport{Layers: []isolationLayer{
		presentLayer("Seatbelt", "files outside the task, the Keychain, the clipboard and other programs stay closed",
			"/tmp, which tasks share with this computer", "a process that hides its origin outlives its run, still in the sandbox").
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
