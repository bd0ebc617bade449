// The user's other settings for npm, Go and pip, such as ignore-scripts. A task gets those that hold no secret.

package main

import (
	"maps"
	"os"
	"slices"
	"strings"
)

// A toolSetting is a variable for the task, or a line of npm's settings.
type toolSetting struct {
	key, value string
	inNpmrc    bool
}

// Settings that a task never gets: logins, and those about proxies, certificates and other files of settings, for which
// it has kule's. The registries' addresses are handed on with placeholders, in registry.go.
const (
	withheldFromNpm = `registry proxy https-proxy http-proxy noproxy no-proxy local-address ca ca[] cafile cert certfile key keyfile
		otp username email userconfig globalconfig global-prefix local-prefix user-agent`
	withheldFromPip = `index-url extra-index-url trusted-host proxy cert client-cert keyring-provider config-file`
	withheldFromGo  = `GOAUTH GOENV GOCACHEPROG`
)

func (r *registries) share(s toolSetting, name, withheld string) {
	start, end := secretSpan(name, s.value)
	if start == end && s.value != "" && withoutCredentials(s.value) == s.value && !slices.Contains(strings.Fields(withheld), name) {
		r.settings = append(r.settings, s)
	}
}

func (r *registries) shareNpmSettings(user npmSettings) {
	for _, key := range slices.Sorted(maps.Keys(user)) {
		// A key with a colon is a registry's. A variable in a value may hold anything.
		value := strings.ReplaceAll(user[key], "${HOME}", os.Getenv("HOME"))
		if key[0] != '_' && !strings.Contains(key, ":") && !strings.Contains(value, "${") {
			for item := range strings.SplitSeq(value, "\n") {
				r.share(toolSetting{key, item, true}, key, withheldFromNpm)
			}
		}
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if key, ok := strings.CutPrefix(strings.ToLower(name), "npm_config_"); ok && isVariableName(name) && !strings.HasPrefix(key, "_") {
			r.share(toolSetting{key: name, value: value}, strings.ReplaceAll(key, "_", "-"), withheldFromNpm)
		}
	}
}

func (r *registries) shareGoSettings(written map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if !slices.Contains(goSettings, name) {
			r.share(toolSetting{key: name, value: written[name]}, name, withheldFromGo)
		}
	}
}

// sharePipSettings leaves out what the project's virtual environment sets, since a variable would override that.
func (r *registries) sharePipSettings(user, venv map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(user)) {
		if name := pipVariable(key); isVariableName(name) && (venv[key] == "" || os.Getenv(name) != "") {
			r.share(toolSetting{key: name, value: user[key]}, key, withheldFromPip)
		}
	}
}

// paths gives the words of the value that are absolute paths, or start with ~/.
func (s toolSetting) paths() []string {
	return slices.DeleteFunc(strings.Fields(s.value), func(word string) bool { return word[0] != '/' && !strings.HasPrefix(word, "~/") })
}
