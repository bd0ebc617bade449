// What a run on Linux is given so that its tools work as they do outside.

package main

import "slices"

// nameTask gives a task that has a network of its own its host name.
func (r *run) nameTask() {
	if r.plan.Isolation.mounts() && r.plan.Network != openNetwork {
		var ruled []hostPattern
		if policy, err := r.network.policy(); err == nil {
			for _, rule := range policy.rules() {
				ruled = append(ruled, rule.hosts...)
			}
		}
		r.survey.addOwnNames(r.plan, r.task.id, ruled)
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
