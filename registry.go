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
	env     []string // the addresses, with placeholders for their passwords
	openEnv []string // changes to env for an open network, where no password can be sent
	secrets []secret // those passwords, and the tokens in the user's .npmrc
	npmrc   string   // the addresses in the task's own .npmrc; "" if it needs none
	logins  string   // the rest of that file: its tokens, as placeholders
	caFiles []string // authorities that the tools are set to trust
	indexes []string // the addresses that pip may look a name up at

	hosts          []target // those that pass
	projectHosts   []target // those that only stay read-only
	projectSecrets []secret // the tokens and passwords in the folder's settings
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
	answers := askRegistryTools(h, folder)
	npmrc, err := readUsersNpmrc(answers["npm"])
	if err != nil {
		return r, err
	}
	r.addNpm(answers["npm"], npmrc, folder)
	r.addGo(answers["go"])
	r.addPip(pipSettings(answers["pip"]))
	r.addProjectFiles(folder)
	r.rules = replacedRegistryRules()
	r.addRules("The registries that your own npm, Go and pip are set to use.", usersRegistryRule, r.hosts)
	r.addRules("The registries that the folder names. A rule of yours lets one pass, read-only.", foldersRegistryRule, r.projectHosts)
	return r, nil
}

// addRules leaves out the public registries, whose own rules come later in the policy.
func (r *registries) addRules(comment, format string, hosts []target) {
	public, _ := parseRules("", []byte(registryRules), byUser)
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(t target) bool { return (&policy{builtin: public}).judgeConnection(t).verdict == pass })
	if len(hosts) > 0 {
		r.rules += "# " + comment + "\n"
		for _, t := range hosts {
			r.rules += fmt.Sprintf(format+"\n", t)
		}
		r.rules += "\n"
	}
}

// addressTarget gives an address's host. Words such as "direct" and file:// addresses have none.
func addressTarget(address string) (t target, ok bool) {
	u, err := url.Parse(withoutCredentials(address))
	if err == nil {
		t, err = urlTarget(u)
	}
	return t, err == nil
}

// addHost adds the host of address to a list.
func addHost(hosts *[]target, address string) (t target, ok bool) {
	t, ok = addressTarget(address)
	// In a task, 127.0.0.1 is reached through a rule for localhost.
	if t.host == "127.0.0.1" || t.host == "::1" {
		addHost(hosts, "http://"+target{"localhost", t.port}.String())
	}
	if ok && !slices.Contains(*hosts, t) {
		*hosts = append(*hosts, t)
	}
	return t, ok
}

// allow lets the registry at address pass.
func (r *registries) allow(address string) (t target, ok bool) { return addHost(&r.hosts, address) }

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
		// Go would take a private proxy's refusal for a reason to ask the next one.
		if r.openEnv == nil && withoutCredentials(address) != address {
			before, _, _ := strings.Cut(settings["GOPROXY"], address)
			r.openEnv = []string{"GOPROXY=" + withoutCredentials(before+address)}
		}
	}
	// GOSUMDB is off, NAME, NAME+KEY, or NAME+KEY URL.
	if words := strings.Fields(settings["GOSUMDB"]); len(words) > 1 {
		r.allow(withScheme(words[1]))
	} else if len(words) == 1 {
		name, _, _ := strings.Cut(words[0], "+")
		r.allow(withScheme(name))
	}
	for _, name := range goSettings {
		r.setenv(name, r.withPlaceholders(settings[name], false))
	}
}

// withScheme reads an address as Go does: one with a dot and no scheme is HTTPS.
func withScheme(address string) string {
	if strings.Contains(address, ".") && !strings.Contains(address, ":/") && !filepath.IsAbs(address) {
		return "https://" + strings.TrimSpace(address)
	}
	return address
}

// replaceLogins changes the login of every address in text. replace is also given
// the address's SCHEME://HOST, and returns "" to drop the login.
func replaceLogins(text string, replace func(login, origin string) string) string {
	var b strings.Builder
	for {
		before, after, found := strings.Cut(text, "://")
		if !found {
			return b.String() + text
		}
		b.WriteString(before + "://")
		authority := after[:strings.IndexAny(after+"/", "/ \t\r\n")]
		at := strings.LastIndexByte(authority, '@')
		if text = after[at+1:]; at < 0 {
			continue
		}
		scheme := before[len(strings.TrimRight(before, "htps")):]
		host := text[:strings.IndexAny(text+"/", "/ \t\r\n,|")]
		if login := replace(authority[:at], scheme+"://"+host); login != "" {
			b.WriteString(login + "@")
		}
	}
}

func withoutCredentials(text string) string {
	return replaceLogins(text, func(_, _ string) string { return "" })
}

// withPlaceholders makes a secret of the password in each address, or of the user name where that stands alone.
// fromProject says that the folder's settings gave text.
func (r *registries) withPlaceholders(text string, fromProject bool) string {
	secrets, prefix := &r.secrets, ""
	if fromProject {
		secrets, prefix = &r.projectSecrets, "PROJECT_"
	}
	return replaceLogins(text, func(login, origin string) string {
		user, password, _ := strings.Cut(login, ":")
		if user += ":"; password == "" {
			user, password = "", strings.TrimSuffix(user, ":")
		}
		if plain, err := url.PathUnescape(password); err == nil {
			password = plain
		}
		t, ok := addressTarget(origin)
		if !ok || password == "" {
			return ""
		}
		i := slices.IndexFunc(*secrets, func(s secret) bool { return s.value.equals(password) && s.hosts[0] == t })
		if i < 0 {
			i = len(*secrets)
			name := fmt.Sprint(prefix, "REGISTRY_PASSWORD_", i+1)
			*secrets = append(*secrets, secret{name: name, value: newSecretValue(password), placeholder: newPlaceholder(name), hosts: []target{t}})
		}
		return user + (*secrets)[i].placeholder
	})
}
