// Making a run's plan from the host, the user's options and rules, and the caller's extras.

package main

import (
	"cmp"
	"path/filepath"
	"slices"
)

// chooseLayout settles how a run of t is isolated, and with that where it finds its directories.
func chooseLayout(t *task, network networkMode, keepsHome bool) (layout, error) {
	host, err := findHostPaths(t)
	if err != nil {
		return layout{}, err
	}
	i, err := chooseIsolation(t.home, network)
	return layOut(i, host, filepath.Join(runsDir(t), randomID()), keepsHome), err
}

// readHost looks at this computer, loads the policy and starts the proxy.
func (r *run) readHost() error {
	paths, err := findHostPaths(r.task)
	if err != nil {
		return err
	}
	surveyed := make(chan *survey, 1)
	go func() { surveyed <- surveyHost(r.task.home, paths, r.argv[0]) }()
	var rules *policy
	if !r.helper {
		if rules, err = r.network.loadPolicy(r.runSpec); err == nil && r.options.network == proxiedNetwork {
			err = r.network.startProxy(r.runSpec)
		}
	}
	if r.survey = <-surveyed; r.helper || err != nil {
		return err
	}
	r.survey.startInheriting(r.layout)
	r.options.memory, r.options.disk = rules.limit(memoryLimit, r.options.memory), rules.limit(diskLimit, r.options.disk)
	return r.survey.applyRequests(accessRequests(rules, r.options), r.task.copyDir())
}

// makePlan sets the variables in the order in which they replace each other: the harmless ones of the user's, the
// toolchains', the network's, those that the user passes in, the secrets' placeholders, and the caller's.
func (r *run) makePlan() error {
	p, s, extra := r.plan, r.survey, r.extra
	p.GPU, p.Trace, p.Argv, p.Dir = r.options.gpu, r.options.trace, r.argv, filepath.Join(p.Copy, r.dir)
	if !r.helper {
		s.addGitSettings(p.FilesDir)
		s.addSurroundings()
	}
	if p.Network == openNetwork {
		s.addTrustedRoots()
		s.notes = append(s.notes, "the network is open: no proxy, no policy, no log and no secrets, and its servers listen where they like (--open-network)")
	}
	for _, program := range extra.programs {
		if s.addProgram(program); s.overlays && program == p.Argv[0] {
			p.Argv = append(s.pinAgent(program), p.Argv[1:]...)
		}
	}
	if !r.helper {
		s.inheritToolchains()
		s.inheritCaches()
		s.keepOutDenied()
	}
	if err := s.keepClosed(); err != nil {
		return err
	}
	s.addPlatform(p)
	if !r.helper {
		r.nameTask()
	}
	if s.needsChanged {
		s.noteUnseenPaths(s.needs())
	}

	p.setBaseEnv(s.environ, s.folder)
	if !r.helper {
		s.keepPathVariables(p)
		s.addMiseTrust(p)
		s.installInHome(p)
	}
	p.add(s.proposal)
	p.setenv("KULE_TASK=" + r.task.id)
	if err := r.network.addTo(p, s); err != nil {
		return err
	}
	p.setenv(s.passed...)
	p.setenv(r.options.env...)
	p.setenv(r.network.placeholders...)
	if err := r.planPlatform(); err != nil {
		return err
	}
	p.add(extra.proposal)
	for _, f := range extra.nodePreloads {
		p.preloadInNode(f)
	}
	hidden := slices.Concat(extra.hidden, s.hidden)
	history, err := r.historyGrants(hidden)
	if err != nil {
		return err
	}
	err = p.setGrants(s.hostPaths, proposal{
		grants: slices.Concat(r.layout.grants, history, s.grants, extra.grants),
		links:  slices.Concat(s.links, extra.links),
		hidden: hidden,
	})
	return cmp.Or(err, r.checkUnwritable(p))
}
