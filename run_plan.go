// How a run's options, task and host facts become its plan.

package main

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// insideProxyPort is the proxy's in a network namespace. It is an ephemeral one, which no server asks for.
const insideProxyPort = 47813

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

// planNetwork opens the proxy's door and tells the task's tools of it.
func (r *run) planNetwork() error {
	p := r.plan
	p.setenv(r.registries.env...)
	r.shareCaches()
	if p.Network == openNetwork {
		p.useHostProxy(r.survey.environ)
	}
	if p.Network != proxiedNetwork {
		return nil
	}

	if p.ProxyPort = insideProxyPort; !p.Isolation.mounts() {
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
	if r.registries.npmrc != "" {
		p.addFile(planFile{Name: "npmrc", Data: []byte(r.registries.npmrc), Variable: "npm_config_userconfig"})
	}
	return r.startNetwork()
}

// shareCaches lets the tools that can read through a read-only cache use what the user has downloaded. They write to the task's own.
func (r *run) shareCaches() {
	p, home := r.plan, r.survey.home
	if r.sealed {
		return
	}
	if proxies := p.getenv("GOPROXY"); proxies != "" && proxies != "off" {
		gopath, _, _ := strings.Cut(cmp.Or(os.Getenv("GOPATH"), home+"/go"), ":")
		if path, ok := r.shareCache("Go", cmp.Or(os.Getenv("GOMODCACHE"), gopath+"/pkg/mod")+"/cache/download"); ok {
			p.setenv("GOPROXY=file://" + path + "," + proxies)
		}
	}
	if path, ok := r.shareCache("Gradle", cmp.Or(os.Getenv("GRADLE_USER_HOME"), home+"/.gradle")+"/caches/modules-2"); ok {
		p.setenv("GRADLE_RO_DEP_CACHE=" + filepath.Dir(path))
	}
	if path, ok := r.shareCache("Maven", home+"/.m2/repository"); ok {
		p.setenv("MAVEN_OPTS=-Dmaven.repo.local.tail=" + path) // from Maven 3.9
	}
}

func (r *run) shareCache(tool, dir string) (taskPath string, ok bool) {
	host, _, ok := r.survey.follow(dir)
	if taskPath = host; r.plan.Isolation.mounts() {
		taskPath = filepath.Join(mountedFilesDir, strings.ToLower(tool), filepath.Base(dir)) // at its own path lies the task's cache
	}
	// The variables that name it have no quoting.
	if !ok || r.survey.tooBroad(host) || strings.ContainsAny(taskPath, ",|%#? ") {
		return "", false
	}
	r.plan.Grants = append(r.plan.Grants, grant{Host: host, Path: taskPath, Access: accessRead, Why: "the user's " + tool + " downloads", Optional: true})
	return taskPath, true
}
