// What is particular to a run on Linux: which isolation it gets, and who listens to the sandbox.

package main

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"golang.org/x/sys/unix"
)

type platformRun struct {
	namespace *taskNetwork // with a proxy in namespaces
	broker    *broker      // with a proxy and no namespaces
	tracer    *tracer
}

// chooseIsolation tries the namespaces first only if the user has accepted doing without. Otherwise the run's own start shows whether they work.
func chooseIsolation(h *home, network networkMode) (isolation, error) {
	chosen, err := h.settings()
	if err == nil && chosen.AcceptWeaker && tryNamespaces(network) != nil {
		return weakerIsolation, nil
	}
	return bestIsolation, err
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
	if r.plan.Isolation == weakerIsolation {
		r.plan.Brokered = r.plan.Network == proxiedNetwork && canBroker()
		printNote(r.notes, "weaker isolation, with no namespaces: "+strings.Join(weakerGaps(abi, canBroker()), "; ")+" (kule isolation)")
	} else if r.plan.closesUnixSockets() {
		printNote(r.notes, "Unix sockets are closed in this run: before Linux 6.12, an open network would expose this computer's abstract ones")
	}
	return nil
}

func checkLandlock(abi int, network networkMode) error {
	switch {
	case abi == 0:
		return withHint(errors.New("this kernel has no Landlock, so kule runs nothing"), thisComputer().kernelFix())
	case abi < abiLeast:
		return withHint(fmt.Errorf("this kernel's Landlock (ABI %d) cannot stop files from being truncated, so kule runs nothing", abi), thisComputer().kernelFix())
	case abi < abiTCP && network == proxiedNetwork:
		return withHint(fmt.Errorf("this kernel's Landlock (ABI %d) has no network rules, so kule will not promise that the proxy is the only way out", abi),
			thisComputer().kernelFix()+"; --no-network and --open-network work here")
	}
	return nil
}

// explainSandboxError says what to do about a supervisor that failed to start.
func explainSandboxError(i isolation, cause error) error {
	if cause == nil || !i.mounts() {
		return cause
	}
	return withHint(fmt.Errorf("this computer gives kule no usable namespaces: %w", cause),
		strings.Join(append(thisComputer().namespaceFixes(cause), "or run with less protection: kule isolation --accept-weaker on"), "\n"))
}

// connect starts what listens to the sandbox: the tracer, and the task's network or the broker in its place.
func (r *run) connect() (err error) {
	if r.plan.Trace {
		r.tracer = &tracer{plan: r.plan, host: r.survey.hostPaths}
		r.onClose(func() { r.keepRefusals(r.tracer.finish()) })
	}
	p := r.network.proxy
	if p == nil {
		return nil
	}
	out := proxyAccess{policy: r.network.policy, serve: p.serveCaptured, isRefused: p.isRefusedLocally, logRefused: p.logRefusedDirect}
	if r.plan.Brokered {
		if r.broker, err = newBroker(out, r.servers, r.plan.ProxyPort); err == nil {
			r.onClose(r.broker.close)
		}
	} else if r.plan.Isolation.mounts() {
		var listener net.Listener
		if listener, err = adopt(r.box.handed.proxy, net.FileListener); err != nil {
			return err
		}
		go p.serve(listener)
		if r.namespace, err = newTaskNetwork(out, r.servers, r.box.socketMaker(), r.box.handed); err == nil {
			r.onClose(r.namespace.close)
			r.namespace.refresh()
		}
	}
	return err
}

// poll brings the task's network up to date with the rules, its servers and the task's other runs.
func (r *run) poll() {
	if r.namespace != nil {
		r.namespace.refresh()
		r.namespace.publishServers()
	} else if r.broker != nil {
		r.broker.forgetClosed()
	}
}

// watch answers the calls that the seccomp program reports.
func (r *run) watch(fd int) {
	serveNotices(fd, func(n notice) {
		if r.plan.Trace {
			r.tracer.observe(n)
		}
		if r.plan.Brokered && n.isSocketCall() {
			go r.broker.answer(n)
		} else if r.plan.Absent != nil && namesAbsent(n, r.plan.Absent) {
			n.finish(unix.ENOENT)
		} else {
			n.proceed()
		}
	})
}
