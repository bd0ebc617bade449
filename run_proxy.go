// A run's way out: its proxy, who answers its questions, and how the task's tools learn of it.

package main

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
)

// makeProxy unseals the run's secrets, which only the proxy holds.
func (r *run) makeProxy() error {
	secretChanged := watchSecretHosts(r.home, r.task.folder) // first, so that no change falls between the two
	stored, err := loadSecrets(r.home, r.task.folder)
	if err != nil {
		return err
	}
	stored = slices.DeleteFunc(stored, func(s secret) bool {
		return slices.ContainsFunc(r.secrets, func(own secret) bool { return own.name == s.name })
	})
	r.secrets = r.registries.secretsWith(slices.Concat(r.secrets, stored))
	config := proxyConfig{
		policy:        r.policy,
		secrets:       r.secrets,
		caFiles:       r.registries.caFiles,
		indexes:       newPipIndexes(r.registries.indexes),
		secretChanged: secretChanged,
		logPath:       r.task.netLogPath(),
	}
	if r.options.ask {
		r.startQuestions()
		config.ask = r.questions.ask
	}
	if r.proxy, err = newProxy(config); err != nil {
		return err
	}
	r.onClose(r.proxy.close)
	if r.questions != nil {
		r.onClose(r.questions.close) // first, since it releases the connections that wait
	}
	return nil
}

// startQuestions prompts at the terminal where it can, and otherwise says that a connection waits.
func (r *run) startQuestions() {
	terminal := r.freeTerminal()
	r.questions = newQuestions(r.home, r.task, r.options.wait, terminal)
	if notify := r.questions.announce; terminal == nil {
		r.questions.announce = func(q question) {
			r.say("question", fmt.Sprintf("%s waits for kule answer %s approve, remember or deny", q.target(), q.ID))
			notify(q)
		}
	}
}

// freeTerminal is the user's terminal if the command does not read from it.
func (r *run) freeTerminal() *os.File {
	if isTerminal(r.stdio[0]) {
		return nil
	}
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	r.onClose(func() { tty.Close() })
	return tty
}

// planRegistries tells the task's tools of the user's registries. Only the proxy can put a login in for a placeholder.
func (r *run) planRegistries() {
	env, npmrc := r.registries.env, r.registries.npmrc+r.registries.logins
	if r.plan.Network != proxiedNetwork {
		env = nil
		for _, entry := range slices.Concat(r.registries.env, r.registries.openEnv) {
			env = append(env, withoutCredentials(entry))
		}
		npmrc = withoutCredentials(r.registries.npmrc)
		if slices.Contains(r.survey.named, userNpmrcPath()) {
			npmrc = ""
		}
	}
	r.plan.setenv(env...)
	if npmrc != "" {
		r.plan.addFile(planFile{Name: "npmrc", Data: []byte(npmrc), Variable: "npm_config_userconfig"})
	}
}

// planNetwork opens the proxy's door and tells the task's tools of it.
func (r *run) planNetwork() error {
	p := r.plan
	r.planRegistries()
	if p.Network == openNetwork {
		p.useHostProxy(r.survey.environ)
	}
	if p.Network != proxiedNetwork {
		return nil
	}

	if p.ProxyPort = taskProxyPort; !p.Isolation.mounts() {
		// On the host's loopback, other users and other tasks can connect too.
		r.proxy.password = rand.Text()
		door, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return stepError("open the proxy", err)
		}
		p.ProxyPort = portOf(door)
		go r.proxy.serve(door)
	}
	p.useProxy(r.proxy.password)

	files, env := r.proxy.trust(p.FilesDir)
	system := systemBundle()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := planFile{Name: name, Data: files[name]}
		if name == bundleFile && system != "" { // wget and others built on GnuTLS heed no variable
			file.Over, _ = filepath.EvalSymlinks(system)
		}
		p.addFile(file)
	}
	p.setenv(env...)
	return r.startNetwork()
}
