// Which package registries a run may read: those that the user's own npm, Go and pip are set to use. They become rules,
// and variables for the task's tools.

package main

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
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

	settings []toolSetting // the user's others, which hold no secret

	hosts          []target // those that pass
	goProxies      []target // those among them that may redirect to a storage host
	projectHosts   []target // those that only stay read-only
	projectSecrets []secret // the tokens and passwords in the folder's settings
}

func learnRegistries(h *home, folder string) (registries, error) {
	var r registries
	answers := askRegistryTools(h, folder)
	npmrc, err := readUsersNpmrc(answers["npm"])
	if err != nil {
		return r, err
	}
	r.addOtherNpmClients(answers, npmrc, folder)
	r.addNpm(answers["npm"], npmrc, folder)
	r.addGo(answers["go"])
	pip, venv := usersPipSettings(answers["pip"]["site"]), readPipSettings(venvPipConf(folder))
	r.addPip(pip)
	r.addProjectFiles(folder, venv)
	r.shareNpmSettings(npmrc)
	r.shareGoSettings(readGoEnv())
	r.sharePipSettings(pip, venv)
	r.rules = replacedRegistryRules()
	r.addRules("The registries that your own npm, Go and pip are set to use.", usersRegistryRule, r.hosts)
	r.addRules("The registries that the folder names. A rule of yours lets one pass, read-only.", foldersRegistryRule, r.projectHosts)
	return r, nil
}

// addRules adds a rule for each host, under a comment. It skips the public registries, which have built-in rules.
func (r *registries) addRules(comment, format string, hosts []target) {
	public, _ := parseRules("", []byte(registryRules), byUser)
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(t target) bool { return rulesFor(t, public) != nil })
	if len(hosts) > 0 {
		r.rules += "# " + comment + "\n"
		for _, t := range hosts {
			if r.rules += fmt.Sprintf(format, t); format == usersRegistryRule && slices.Contains(r.goProxies, t) {
				r.rules += goStorageOption
			}
			r.rules += "\n"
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
		addHost(&r.goProxies, strings.TrimSpace(withScheme(address)))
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

// addOtherNpmClients takes the registries of pnpm and Yarn, which are asked only where there is no npm. The first becomes
// the one in the task's .npmrc, which Yarn 2 and later do not read.
func (r *registries) addOtherNpmClients(answers map[string]map[string]string, user npmSettings, folder string) {
	for _, tool := range []string{"pnpm", "yarn 1", "yarn"} {
		address := answers[tool]["registry"]
		switch _, ok := r.allow(address); {
		case ok && tool != "yarn":
			user["registry"] = cmp.Or(user["registry"], address)
		case ok && addressesIn(folder, ".yarnrc.yml", "npmregistryserver") == nil:
			r.setenv("YARN_NPM_REGISTRY_SERVER", r.withPlaceholders(address, false))
		}
	}
}

func (r *registries) addNpm(answer map[string]string, user npmSettings, folder string) {
	// npm will not print an address that holds a password, and pnpm and bun read the file with no npm.
	r.allow(cmp.Or(answer["registry"], npmVariable("registry"), user.get("registry")))
	project, _ := readNpmrc(filepath.Join(folder, ".npmrc"))
	// The variable overrides a project's own choice, so the task has it only if the user does.
	r.setenv("npm_config_registry", r.withPlaceholders(npmVariable("registry"), false))
	r.addCAFile(cmp.Or(answer["cafile"], npmVariable("cafile"), user.get("cafile")))
	// Any cafile makes the task's npm use kule's bundle. The project's own file is not trusted.
	if project["cafile"] != "" {
		r.addCAFile(os.DevNull)
	}

	plain := map[string]bool{} // hosts that the user reaches without TLS
	for _, key := range slices.Sorted(maps.Keys(user)) {
		if key == "registry" || strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry") {
			address := r.withPlaceholders(user.get(key), false)
			if t, ok := r.allow(address); ok {
				r.npmrc += key + "=" + address + "\n"
				plain[t.host] = plain[t.host] || strings.HasPrefix(address, "http:")
			}
		}
	}
	r.addNpmLogins(user, project, plain)
}

func (r *registries) addPip(settings map[string]string) {
	addresses := strings.Fields(settings["index-url"] + " " + settings["extra-index-url"])
	for _, address := range addresses {
		r.allow(address)
	}
	for address := range strings.FieldsSeq(settings["find-links"]) {
		r.allow(address)
	}
	r.addIndexes(addresses)
	for _, key := range []string{"index-url", "extra-index-url", "trusted-host"} {
		r.setPipVariable(key, settings[key], false)
	}
	r.addCAFile(settings["cert"])
}

// venvPipConf is the pip.conf of the project's virtual environment: the active one, or else .venv or venv.
func venvPipConf(folder string) string {
	for _, dir := range []string{os.Getenv("VIRTUAL_ENV"), folder + "/.venv"} {
		if within(dir, folder) && pathExists(dir) {
			return dir + "/pip.conf"
		}
	}
	return folder + "/venv/pip.conf"
}

// addVenvSettings sets pip's variables to the indexes of the project's virtual environment. The variables that kule
// sets from the user's settings would otherwise override them.
func (r *registries) addVenvSettings(settings map[string]string) (addresses []string) {
	for _, key := range []string{"index-url", "extra-index-url"} {
		if os.Getenv(pipVariable(key)) == "" {
			r.setPipVariable(key, settings[key], true)
			addresses = append(addresses, strings.Fields(settings[key])...)
		}
	}
	return addresses
}

// setPipVariable sets one of pip's variables. On an open network no password is sent, so an index that needs one becomes
// the only index: the install then fails, and does not take a public package of the same name.
func (r *registries) setPipVariable(key, value string, fromProject bool) {
	r.setenv(pipVariable(key), r.withPlaceholders(value, fromProject))
	for address := range strings.FieldsSeq(value) {
		if bare := withoutCredentials(address); bare != address {
			r.openEnv = append(r.openEnv, "PIP_INDEX_URL="+bare, "PIP_EXTRA_INDEX_URL="+bare)
		}
	}
}

func (r *registries) addIndexes(addresses []string) {
	for _, address := range addresses {
		r.indexes = append(r.indexes, withoutCredentials(address))
	}
}

// addProjectFiles keeps the registries that a project names read-only. It lets none of them pass.
func (r *registries) addProjectFiles(folder string, venv map[string]string) {
	indexes := addressesIn(folder, "requirements*.txt requirements/*.txt", "index-url")
	indexes = append(indexes, r.addVenvSettings(venv)...)
	r.addIndexes(indexes)
	for _, address := range slices.Concat(indexes, addressesIn(folder, ".npmrc .yarnrc .yarnrc.yml bunfig.toml", "registry")) {
		addHost(&r.projectHosts, address)
	}
	for _, s := range r.projectSecrets {
		addHost(&r.projectHosts, "https://"+s.hosts[0].String())
	}
}

// replacedRegistryRules close a tool's public registry where the user's settings name another. The
// task does not get these settings, so the tool would look for the user's private packages in public.
func replacedRegistryRules() (rules string) {
	for _, tool := range []struct{ name, public, files, keywords, variables string }{
		{"Yarn", "registry.yarnpkg.com", ".yarnrc .yarnrc.yml", "registry", "YARN_REGISTRY YARN_NPM_REGISTRY_SERVER"},
		{"uv", "pypi.org", ".config/uv/uv.toml", "url", "UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL"},
		{"Maven", "repo.maven.apache.org repo1.maven.org", ".m2/settings.xml", "<url>", ""},
		{"Gradle", "repo.maven.apache.org repo1.maven.org plugins.gradle.org", ".gradle/init.gradle* .gradle/init.d/*", "url maven", ""},
		{"gem", "rubygems.org index.rubygems.org", ".gemrc", "sources", ""},
		{"NuGet", "api.nuget.org", ".nuget/NuGet/NuGet.Config", "value=", ""},
	} {
		addresses := addressesIn(os.Getenv("HOME"), tool.files, tool.keywords)
		for name := range strings.FieldsSeq(tool.variables) {
			addresses = append(addresses, webAddresses(os.Getenv(name))...)
		}
		for _, address := range addresses {
			if t, _ := addressTarget(address); !slices.Contains(strings.Fields(tool.public), t.host) {
				rules += fmt.Sprintf(replacedRegistryRule+"\n\n", tool.public, tool.name, t.host)
				break
			}
		}
	}
	return rules
}
