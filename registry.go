// The registries that the user's own npm, Go and pip are set to use, as rules, variables and secrets for a run.

package main

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

type registries struct {
	rules   string   // policy text
	env     []string // the addresses, without credentials
	secrets []secret // the tokens in the user's .npmrc
	npmrc   string   // the task's own .npmrc, with placeholders; "" if it needs none
	caFiles []string // authorities that the tools are set to trust

	hosts          []target
	projectSecrets []secret // the tokens in the folder's .npmrc
}

// secretsWith gives a run's secrets: others, and the registries' tokens. A project's token counts only for a host
// that has none of the others, or a hostile project could have a stranger's key accepted there as the user's own.
func (r registries) secretsWith(others []secret) []secret {
	all := slices.Concat(others, r.secrets)
	for _, s := range r.projectSecrets {
		if !slices.ContainsFunc(others, func(other secret) bool { return slices.Contains(other.hosts, s.hosts[0]) }) {
			all = append(all, s)
		}
	}
	return all
}

func learnRegistries(h *home, folder string) (registries, error) {
	var r registries
	npmrc, err := readNpmrc(userNpmrcPath())
	if err != nil {
		return r, err
	}
	answers := askRegistryTools(h, folder)
	r.addNpm(answers["npm"], npmrc, folder)
	r.addGo(answers["go"])
	r.addPip(answers["pip"])
	if len(r.hosts) > 0 {
		r.rules = "\n# The registries that your own npm, Go and pip are set to use.\n"
	}
	for _, t := range r.hosts {
		r.rules += fmt.Sprintf("pass net.connect %s --read-only --private --name package-registries\n", t)
	}
	return r, nil
}

// allow lets the registry at address pass. Words such as "direct" and file:// addresses have no host.
func (r *registries) allow(address string) (t target, ok bool) {
	u, err := url.Parse(address)
	if err == nil {
		t, err = urlTarget(u)
	}
	if err != nil {
		return t, false
	}
	// In a task, 127.0.0.1 is reached through a rule for localhost.
	if t.host == "127.0.0.1" || t.host == "::1" {
		r.allow("http://" + target{"localhost", t.port}.String())
	}
	if !slices.Contains(r.hosts, t) {
		r.hosts = append(r.hosts, t)
	}
	return t, true
}

func (r *registries) setenv(name, value string) {
	if value != "" {
		r.env = append(r.env, name+"="+value)
	}
}

func (r *registries) addCAFile(file string) {
	if filepath.IsAbs(file) {
		r.caFiles = append(r.caFiles, file)
	}
}

func (r *registries) addGo(settings map[string]string) {
	for address := range strings.FieldsFuncSeq(settings["GOPROXY"], func(c rune) bool { return c == ',' || c == '|' }) {
		r.allow(strings.TrimSpace(withScheme(address)))
	}
	// GOSUMDB is off, NAME, NAME+KEY, or NAME+KEY URL.
	if words := strings.Fields(settings["GOSUMDB"]); len(words) > 1 {
		r.allow(withScheme(words[1]))
	} else if len(words) == 1 {
		name, _, _ := strings.Cut(words[0], "+")
		r.allow(withScheme(name))
	}
	for _, name := range goSettings {
		r.setenv(name, settings[name])
	}
}

// withScheme reads an address as Go does: one with a dot and no scheme is HTTPS.
func withScheme(address string) string {
	if strings.Contains(address, ".") && !strings.Contains(address, ":/") && !filepath.IsAbs(address) {
		return "https://" + strings.TrimSpace(address)
	}
	return address
}

func (r *registries) addPip(settings map[string]string) {
	for address := range strings.FieldsSeq(settings["index-url"] + " " + settings["extra-index-url"]) {
		r.allow(address)
	}
	r.setenv("PIP_INDEX_URL", settings["index-url"])
	r.setenv("PIP_EXTRA_INDEX_URL", settings["extra-index-url"])
	r.setenv("PIP_TRUSTED_HOST", settings["trusted-host"])
	r.addCAFile(settings["cert"])
}

// withoutCredentials drops USER:PASSWORD@ from every address in a list of them.
func withoutCredentials(list string) string {
	var b strings.Builder
	for {
		before, after, found := strings.Cut(list, "://")
		if !found {
			return b.String() + list
		}
		b.WriteString(before + "://")
		authority, _, _ := strings.Cut(after, "/")
		list = after[strings.LastIndexByte(authority, '@')+1:]
	}
}
