// The variables that point a task's tools at its proxy and its own directories. No wall depends on them.

package main

import (
	"net/url"
	"slices"
	"strings"
)

// pointJavaAtOwnDirs is for a run without mounts. Java goes by neither HOME nor TMPDIR.
func (p *plan) pointJavaAtOwnDirs() {
	p.addOptions("JAVA_TOOL_OPTIONS", " ", `"-Duser.home=`+p.Home+`"`, `"-Djava.io.tmpdir=`+p.Tmp+`"`)
}

// preloadInNode makes every Node program of the run start with the code in f.
func (p *plan) preloadInNode(f planFile) {
	path := p.addFile(f)
	p.addOptions("NODE_OPTIONS", " ", `--require "`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(path)+`"`)
}

var proxyVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"}

// useProxy points every tool at the task's proxy. localhost stays the task's own.
func (p *plan) useProxy(password string) {
	// Not every client knows ranges, so the usual addresses are listed too.
	local := strings.Join(append([]string{"localhost,127.0.0.1,::1,0.0.0.0,.localhost,127.0.0.2,127.0.0.3,127.0.1.1,127.0.0.0/8"}, p.OwnNames...), ",")
	address := url.URL{Scheme: "http", Host: target{"127.0.0.1", p.ProxyPort}.String()}
	if password != "" {
		address.User = url.UserPassword("kule", password)
	}
	for _, name := range slices.Concat(proxyVariables, []string{"YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"}) {
		p.setenv(name + "=" + address.String())
	}
	p.setenv("NO_PROXY="+local, "no_proxy="+local)
	if !p.Isolation.mounts() {
		p.setenv("NODE_USE_ENV_PROXY=1") // nothing captures direct connections here
	}
}
