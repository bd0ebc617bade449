// A run's network: its proxy, who answers its questions, and how the task's tools learn of it.

package main

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A runNetwork holds no secret's value. Only its proxy does.
type runNetwork struct {
	registries   registries
	policy       func() (*policy, error)
	proxy        *proxy   // nil with no network, or an open one
	placeholders []string // NAME=PLACEHOLDER for each secret
	secretHosts  []target
	gitLogins    []gitSetting // by which git sends the stored secrets
	questions    *questions
	terminal     *os.File // for the questions
}

// loadPolicy learns the user's registries, and gives the policy as it is now.
func (n *runNetwork) loadPolicy(spec runSpec) (_ *policy, err error) {
	h, folder := spec.task.home, spec.task.folder
	if n.registries, err = learnRegistries(h, folder); err != nil {
		return nil, err
	}
	rules := spec.extra.rules
	for _, t := range spec.options.allow {
		rules = append(rules, grantRule("allowed-for-this-run", t))
	}
	n.policy = livePolicy(h, folder, n.registries.rules, rules)
	return n.policy()
}

// startProxy decrypts the run's secrets, and hands them to the proxy.
func (n *runNetwork) startProxy(spec runSpec) error {
	h, folder := spec.task.home, spec.task.folder
	secretChanged := watchSecretHosts(h, folder) // before loading them, so that no change is missed
	stored, err := loadSecrets(h, folder)
	if err != nil {
		return err
	}
	stored = slices.DeleteFunc(stored, func(s secret) bool {
		return slices.ContainsFunc(spec.extra.secrets, func(own secret) bool { return own.name == s.name })
	})
	config := proxyConfig{
		policy:        n.policy,
		secrets:       n.registries.secretsWith(slices.Concat(spec.extra.secrets, stored)),
		caFiles:       n.registries.caFiles,
		indexes:       newPipIndexes(n.registries.indexes),
		secretChanged: secretChanged,
		logPath:       spec.task.netLogPath(),
	}
	if cwd, _ := realPath("."); !withinAny(cwd, []string{folder, spec.task.copyDir()}) {
		config.ruleFolder = folder
	}
	for _, s := range config.secrets {
		if n.secretHosts = append(n.secretHosts, s.hosts...); s.name != "" {
			n.placeholders = append(n.placeholders, s.name+"="+s.placeholder)
		}
	}
	n.addGitLogins(stored)
	if spec.options.ask {
		n.startQuestions(spec)
		config.ask = n.questions.ask
	}
	n.proxy, err = newProxy(config)
	return err
}

// addGitLogins has git answer a host's request for a password with the placeholder of its first secret. Addresses for ssh,
// which has no key in a task, become HTTPS ones unless a rule lets ssh pass.
func (n *runNetwork) addGitLogins(stored []secret) {
	rules, err := n.policy()
	add := func(key, value string) { n.gitLogins = append(n.gitLogins, gitSetting{key: key, value: value}) }
	for _, s := range stored {
		for _, t := range s.hosts {
			site := "https://" + strings.TrimSuffix(t.String(), ":443")
			add("credential."+site+".username", "x-access-token")
			add("credential."+site+".helper", "!echo password="+s.placeholder+"; :")
			if err == nil && t.port == httpsPort && rules.judgeConnection(target{t.host, 22}).verdict != pass {
				add("url."+site+"/.insteadOf", "git@"+t.host+":")
				add("url."+site+"/.insteadOf", "ssh://git@"+t.host+"/")
			}
		}
	}
}

// startQuestions prompts at the user's terminal if the command does not read from it, and otherwise says that a connection waits.
func (n *runNetwork) startQuestions(spec runSpec) {
	if !isTerminal(spec.stdio[0]) {
		n.terminal, _ = os.OpenFile("/dev/tty", os.O_RDWR, 0)
	}
	n.questions = newQuestions(spec.task.home, spec.task, spec.options.wait, n.terminal)
	if notify := n.questions.announce; n.terminal == nil {
		n.questions.announce = func(q question) {
			if !n.questions.inPanel.Load() {
				printDuringRun(spec.notes, "question", q.howToAnswer())
			}
			notify(q)
		}
	}
}

func (n *runNetwork) close() {
	if n.questions != nil {
		n.questions.close() // first, since it releases the connections that wait
		n.terminal.Close()
	}
	if n.proxy != nil {
		n.proxy.close()
	}
}

// addRegistries tells the task's tools of the user's registries. Without the proxy nothing would replace
// a placeholder with the real login, so logins are then left out.
func (n *runNetwork) addRegistries(p *plan, s *survey) {
	env, npmrc := n.registries.env, n.registries.npmrc+n.registries.logins
	if p.Network != proxiedNetwork {
		env = nil
		for _, entry := range slices.Concat(n.registries.env, n.registries.openEnv) {
			env = append(env, withoutCredentials(entry))
		}
		npmrc = withoutCredentials(n.registries.npmrc)
		if slices.Contains(s.named, userNpmrcPath()) {
			npmrc = ""
		}
	}
	p.setenv(env...)
	if npmrc != "" {
		p.addFile(planFile{Name: "npmrc", Data: []byte(npmrc), Variable: "npm_config_userconfig"})
	}
}

// addToolSettings gives the task the user's settings that name no path which it cannot see, and no variable which it has
// already. npm's go in its global file, so that npm config set still works.
func (n *runNetwork) addToolSettings(p *plan, s *survey) {
	closed := func(path string) bool {
		real, err := filepath.EvalSymlinks(s.userPath(path, "/"))
		return err != nil || !s.visible(real) && !s.isInheritedPrefix(real)
	}
	var npmrc []byte
	for _, setting := range n.registries.settings {
		_, isSet := os.LookupEnv(setting.key)
		_, isStillSet := lookupVariable(s.environ, setting.key) // not after deny env
		switch {
		case slices.ContainsFunc(setting.paths(), closed):
		case setting.inNpmrc:
			npmrc = fmt.Appendf(npmrc, "%s=%s\n", setting.key, strings.NewReplacer(";", `\;`, "#", `\#`).Replace(setting.value))
		case p.getenv(setting.key) == "" && isSet == isStillSet:
			p.setenv(setting.key + "=" + setting.value)
		}
	}
	if npmrc != nil {
		p.addFile(planFile{Name: "npmrc-global", Data: npmrc, Variable: "npm_config_globalconfig"})
	}
}

// addTo gives the proxy its port, and tells the task's tools of it.
func (n *runNetwork) addTo(p *plan, s *survey) error {
	n.addRegistries(p, s)
	n.addToolSettings(p, s)
	if p.Network == openNetwork {
		p.useHostProxy(s.environ)
	}
	if p.Network != proxiedNetwork {
		return nil
	}

	if p.ProxyPort = taskProxyPort; !p.Isolation.mounts() {
		// On the host's loopback, other users and other tasks can connect too.
		n.proxy.password = rand.Text()
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return stepError("open the proxy", err)
		}
		p.ProxyPort = portOf(listener)
		go n.proxy.serve(listener)
	}
	p.useProxy(n.proxy.password)
	for _, login := range n.gitLogins {
		p.addOptions("GIT_CONFIG_PARAMETERS", " ", "'"+login.key+"="+login.value+"'")
	}

	files, env := n.proxy.trust(p.FilesDir)
	system := systemBundle()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := planFile{Name: name, Data: files[name]}
		if name == bundleFile && system != "" { // wget and others built on GnuTLS read no variable for this
			file.Over, _ = filepath.EvalSymlinks(system)
		}
		p.addFile(file)
	}
	p.setenv(env...)
	return nil
}
