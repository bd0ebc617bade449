// How a run's options, task and host facts become its plan.

package main

import (
	"cmp"
	"path/filepath"
)

func (r *run) makePlan() error {
	p, s, t := r.plan, r.survey, r.task
	places := taskPlaces{t.id, t.folder, t.copyDir(), t.homeDir(), t.tmpDir()}
	p.FilesDir = mountedFilesDir
	if r.sealed {
		places.home, places.tmp = "", ""
	}
	if !p.Isolation.mounts() {
		scratch := filepath.Join(runsDir(t), randomID())
		p.FilesDir = scratch + "/files"
		places.home, places.tmp = cmp.Or(places.home, scratch+"/home"), cmp.Or(places.tmp, scratch+"/tmp")
	}
	if !r.sealed {
		s.addGitIdentity(t.dir(), p.FilesDir)
	}
	if p.Network == openNetwork {
		s.addTrustedRoots()
		s.notes = append(s.notes, "the network is open: no proxy, no policy, no log and no secrets, and its servers listen where they like (--open-network)")
	}
	if err := s.keepClosed(s.privateSettings()); err != nil {
		return err
	}
	s.addPlatform(p)

	p.place(places, &s.hostFacts)
	p.Dir = filepath.Join(p.Copy, r.dir)
	p.setBaseEnv(places, &s.hostFacts)
	if err := r.planNetwork(); err != nil {
		return err
	}
	p.setenv(s.passed...)
	for _, secret := range r.secrets {
		if secret.name != "" {
			p.setenv(secret.name + "=" + secret.placeholder)
		}
	}
	if r.prepare != nil {
		if err := r.prepare(p, s); err != nil {
			return err
		}
	}
	return p.seal(places, &s.hostFacts)
}
