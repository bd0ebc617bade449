// What a run on Linux is given so that its tools work as they do outside.

package main

import "slices"

// nameTask gives a task that has a network of its own its host name.
func (r *run) nameTask() {
	if r.plan.Isolation.mounts() && r.plan.Network != openNetwork {
		var passing []hostPattern
		if rules, err := r.network.policy(); err == nil {
			passing = rules.passingHosts(false)
		}
		r.survey.addOwnNames(r.plan, r.task.id, passing)
	}
}

func (r *run) planPlatform() error {
	r.plan.Beside = !r.helper && r.plan.ABI >= abiResolveUnix && len(listRuns(r.task)) > 0
	if r.plan.Isolation == weakerIsolation && !r.helper {
		r.plan.pointJavaAtOwnDirs()
		if canBroker() {
			r.plan.Absent = r.survey.settingsAboveCopy()
		}
	}
	return nil
}

func namesAbsent(n notice, absent []string) bool {
	a, _ := readAttempt(n)
	return slices.Contains(absent, a.path)
}

func (r *run) processes() []int { return descendants(r.box.supervisor) }
