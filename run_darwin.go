// What is particular to a run on macOS: its additions to the plan, and who listens to the sandbox.

package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

type platformRun struct {
	watching chan struct{} // closed when the supervisor's last report has been read
}

func newRunTag() string { return "kule-" + strings.ToLower(rand.Text()) }

func chooseIsolation(*home, networkMode) (isolation, error) { return bestIsolation, nil }

func (r *run) checkPlatform() error { return nil }

func explainSandboxError(_ isolation, cause error) error { return cause }

func (r *run) nameTask() {}

// planPlatform comes after the variables that the user passes in, since it adds to some of them.
func (r *run) planPlatform() error {
	p, n := r.plan, &r.network
	p.Tag = newRunTag()
	p.setenv(runVariable+"="+p.Tag, "CFFIXED_USER_HOME="+p.Home) // Foundation does not go by HOME
	p.pointJavaAtOwnDirs()
	if !r.helper {
		r.onClose(r.survey.shareTmp(func() bool { return len(listRuns(r.task)) == 0 }))
		r.survey.showYarnSettings()
		p.Preferences = slices.ContainsFunc(r.extra.programs, func(program string) bool { return filepath.Base(program) == "codex" })
	}
	if p.Network != proxiedNetwork {
		return nil
	}
	rules, err := n.policy()
	if err != nil {
		return err
	}
	p.LocalPorts, p.Listens = rules.directPorts(n.secretHosts), r.options.publish
	n.proxy.policy = policyWithUnseen(n.policy, unseenRegistries(n.registries))
	p.useMacProxy(n.proxy.password)
	if p.Listens {
		p.pointServersAtLoopback()
	}
	return nil
}

// connect starts what listens to the sandbox: the reader of the system log, and of the supervisor's reports.
func (r *run) connect() error {
	if !r.helper && (!r.options.quiet || r.options.trace) {
		finish := thisMac().followRefusals(r.plan.Tag)
		r.onClose(func() {
			found, err := finish()
			if err != nil {
				printNote(r.notes, "cannot read the system log, so what the sandbox refused may be missing: "+err.Error())
			}
			for i := range found {
				found[i].explainOnMac(r.plan, r.survey.hostPaths)
			}
			r.keepRefusals(found)
		})
	}
	r.watching = make(chan struct{})
	if r.plan.Listens { // so that the user learns why a command was stopped; one that never started has no report
		r.onClose(func() {
			select {
			case <-r.watching:
			case <-time.After(macWatchInterval):
			}
		})
	}
	return nil
}

// poll has nothing to do: the supervisor watches the servers, so that it goes on while kule is suspended.
func (r *run) poll() {}

func (r *run) watch(fd int) {
	defer close(r.watching)
	reports := os.NewFile(uintptr(fd), "servers")
	defer reports.Close()
	r.servers.followMac(reports)
}

func (r *run) processes() []int {
	pids, _ := (&runProcesses{system: thisMac(), root: r.box.supervisor, tag: r.plan.Tag}).members()
	return pids
}
