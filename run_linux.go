// What is particular to a run on Linux: which isolation it gets, and who listens to the sandbox.

package main

import (
	"errors"
	"fmt"
	"net"
	"strings"
)

type platformRun struct {
	inside *taskNetwork // with a proxy in namespaces
	broker *broker      // with a proxy and no namespaces
	tracer *tracer
}

// checkPlatform refuses a kernel that cannot keep kule's promises, whatever the user has accepted.
func (r *run) checkPlatform() error {
	abi, capped, err := landlockABI()
	if err != nil {
		return err
	}
	if r.plan.ABI = abi; capped {
		printNote(r.notes, fmt.Sprintf("%s holds Landlock to ABI %d", abiCapVariable, abi))
	}
	if err := checkLandlock(abi, r.plan.Network); err != nil {
		return err
	}
	if r.plan.closesUnixSockets() {
		printNote(r.notes, "Unix sockets are closed in this run: before Linux 6.12, an open network would expose this computer's abstract ones")
	}
	if r.plan.Trace {
		r.tracer = &tracer{run: r}
		r.onClose(r.tracer.finish)
	}
	return nil
}

func checkLandlock(abi int, network networkMode) error {
	switch {
	case abi == 0:
		return withHint(errors.New("this kernel has no Landlock, so kule runs nothing"),
			"use Linux 6.7 or later with landlock in /sys/kernel/security/lsm; in a container, allow the landlock_* system calls")
	case abi < abiLeast:
		return withHint(fmt.Errorf("this kernel's Landlock (ABI %d) cannot stop files from being truncated, so kule runs nothing", abi),
			"use Linux 6.7 or later")
	case abi < abiTCP && network == proxiedNetwork:
		return withHint(fmt.Errorf("this kernel's Landlock (ABI %d) has no network rules, so kule will not promise that the proxy is the only way out", abi),
			"use Linux 6.7 or later; --no-network and --open-network work here")
	}
	return nil
}

// weaken starts again without namespaces, if the user has accepted that.
func (r *run) weaken(cause error, accepted bool) (err error) {
	if !accepted {
		return withHint(fmt.Errorf("this computer gives kule no usable namespaces: %w", cause),
			strings.Join(append(namespaceFixes(cause), "or run with less protection: kule isolation --accept-weaker on"), "\n"))
	}
	p := r.plan
	p.Isolation = weakerIsolation
	p.Brokered = p.Network == proxiedNetwork && canBroker()
	printNote(r.notes, "weaker isolation, with no namespaces: "+strings.Join(weakerGaps(p.ABI, canBroker()), "; ")+" (kule isolation)")
	if r.box, err = startSandbox(p.Isolation, p.Network, r.stdio); err == nil {
		err = r.box.ready()
	}
	return err
}

// startNetwork stands in for a network namespace where there is none.
func (r *run) startNetwork() (err error) {
	if r.plan.Brokered {
		r.broker, err = newBroker(r)
	}
	return stepError("set up the task's network", err)
}

// serveInside takes up the sockets that the supervisor made in the task's network namespace.
func (r *run) serveInside() error {
	if r.box.handed.proxy < 0 {
		return nil
	}
	door, err := adopt(r.box.handed.proxy, net.FileListener)
	if err == nil {
		go r.proxy.serve(door)
		r.inside, err = newTaskNetwork(r)
	}
	return stepError("set up the task's network", err)
}

// poll brings the task's localhost up to date with the rules and the task's other runs.
func (r *run) poll() {
	if r.inside != nil {
		r.inside.refresh()
	}
}

func (r *run) findServers() {
	if r.inside != nil {
		r.inside.publishServers()
	} else if r.broker != nil {
		r.broker.forgetClosed()
	}
}

// watch answers the calls that the seccomp program reports.
func (r *run) watch(fd int) {
	serveNotices(fd, func(n notice) {
		if n.isSocketCall() {
			go r.broker.answer(n)
			return
		}
		r.tracer.observe(n)
		n.proceed()
	})
}
