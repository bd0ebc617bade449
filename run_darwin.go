// What is particular to a run on macOS: its additions to the plan, and who listens to the sandbox.

package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

type platformRun struct {
	begun    sync.Once
	watching chan struct{} // closed when the supervisor's last report has been read
}

func newRunTag() string { return "kule-" + strings.ToLower(rand.Text()) }

func (r *run) checkPlatform() error {
	r.plan.Tag, r.watching = newRunTag(), make(chan struct{})
	prepare := r.prepare
	r.prepare = func(p *plan, s *survey) error {
		p.setenv(runVariable+"="+p.Tag, "CFFIXED_USER_HOME="+p.Home) // Foundation does not go by HOME, and nor does Java
		p.addOptions("JAVA_TOOL_OPTIONS", " ", `"-Duser.home=`+p.Home+`"`)
		if !r.helper {
			s.shareTmp(p)
		}
		// These come last, since they add to variables that the user may hand on.
		if p.Network == proxiedNetwork {
			p.useMacProxy(r.proxy.password)
		}
		if p.Listens {
			p.pointServersAtLoopback()
		}
		if prepare == nil {
			return nil
		}
		return prepare(p, s)
	}
	return nil
}

func (r *run) serveInside() error { return nil }

// weaken has nothing weaker to offer.
func (r *run) weaken(cause error, _ bool) error { return cause }

func (r *run) startNetwork() error {
	rules, err := r.policy()
	if err != nil {
		return err
	}
	p, unseen := r.plan, unseenRegistries(r.registries)
	p.LocalPorts, p.Listens = directPorts(rules, r.secrets), r.options.publish
	r.proxy.policy = func() (*policy, error) {
		rules, err := r.policy()
		if err != nil {
			return nil, err
		}
		return withUnseen(rules, unseen), nil
	}
	return nil
}

// poll is first called just before the command starts.
func (r *run) poll() {
	r.begun.Do(func() {
		if !r.options.quiet || r.options.trace {
			finish := thisMac().followRefusals(r.plan.Tag)
			r.onClose(func() { r.keepRefusals(finish()) })
		}
		if r.plan.Listens {
			r.onClose(r.awaitReports)
		}
	})
}

func (r *run) keepRefusals(found refusals, err error) {
	if err != nil {
		printNote(r.notes, "cannot read the system log, so what the sandbox refused may be missing: "+err.Error())
	}
	for i := range found {
		r.explainRefusal(&found[i])
	}
	r.refusals = found
	if err := found.save(r.task); err != nil {
		printError(r.notes, fmt.Errorf("cannot keep the refusals: %w", err))
	}
}

// findServers is the supervisor's job here, so that it goes on while kule is suspended.
func (r *run) findServers() {}

func (r *run) watch(fd int) {
	defer close(r.watching)
	reports := os.NewFile(uintptr(fd), "servers")
	defer reports.Close()
	r.followServers(reports)
}

// awaitReports lets the user learn why a command was stopped. One that never started has none.
func (r *run) awaitReports() {
	select {
	case <-r.watching:
	case <-time.After(macWatchInterval):
	}
}
