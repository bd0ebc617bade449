// The user's .npmrc: its registries pass, and its tokens become secrets, so that the task's .npmrc holds only placeholders.

package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func npmVariable(key string) string {
	return cmp.Or(os.Getenv("npm_config_"+key), os.Getenv("NPM_CONFIG_"+strings.ToUpper(key)))
}

func userNpmrcPath() string {
	path, _ := filepath.Abs(cmp.Or(npmVariable("userconfig"), os.Getenv("HOME")+"/.npmrc"))
	return path
}

// npmSettings are an .npmrc's keys, with values as written.
type npmSettings map[string]string

func readNpmrc(path string) (npmSettings, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, nil // /dev/null is the usual way to have none
	}
	data, err := readSmallFile(path, maxSettingsSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read your npm settings: %w", err)
	}
	return parseNpmrc(textLines(data)), nil
}

// readUsersNpmrc gives the user's settings over those of the global file, which a task may not see.
func readUsersNpmrc(answer map[string]string) (npmSettings, error) {
	settings, _ := readNpmrc(answer["globalconfig"]) // npm passes over one that it cannot read
	if settings == nil {
		settings = npmSettings{}
	}
	if answer["globalconfig"] == "" && answer["registry"] != "" { // npm 6 does not name the file
		settings["registry"] = answer["registry"]
	}
	own, err := readNpmrc(userNpmrcPath())
	maps.Copy(settings, own)
	return settings, err
}

func parseNpmrc(lines []string) npmSettings {
	settings := npmSettings{}
	for _, line := range lines {
		key, value, ok := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if !ok || key == "" || key[0] == ';' || key[0] == '#' {
			continue
		}
		if len(value) > 1 && (value[0] == '"' || value[0] == '\'') && value[len(value)-1] == value[0] {
			value = value[1 : len(value)-1]
		} else if comment := strings.IndexAny(value, ";#"); comment >= 0 {
			value = strings.TrimSpace(value[:comment])
		}
		settings[key] = value
	}
	return settings
}

// get gives a value with each ${NAME} or ${NAME?} filled in from the environment.
func (s npmSettings) get(key string) string {
	var value string
	for rest := s[key]; ; {
		before, after, _ := strings.Cut(rest, "${")
		name, after, closed := strings.Cut(after, "}")
		if !closed {
			return value + rest
		}
		value, rest = value+before+os.Getenv(strings.TrimSuffix(name, "?")), after
	}
}

func (r *registries) addNpm(answer map[string]string, user npmSettings, folder string) {
	// npm will not print an address that holds a password, and pnpm and bun read the file with no npm.
	r.allow(cmp.Or(answer["registry"], npmVariable("registry"), user.get("registry")))
	project, _ := readNpmrc(filepath.Join(folder, ".npmrc"))
	// The variable overrides a project's own choice, so the task has it only if the user does.
	r.setenv("npm_config_registry", r.withPlaceholders(npmVariable("registry"), false))
	r.addCAFile(cmp.Or(answer["cafile"], npmVariable("cafile"), user.get("cafile")))
	// Any cafile makes the task's npm use kule's bundle. What a project names is not believed.
	if project["cafile"] != "" {
		r.addCAFile(os.DevNull)
	}

	keys := slices.Sorted(maps.Keys(user))
	plain := map[string]bool{} // hosts that the user reaches without TLS
	for _, key := range keys {
		if key == "registry" || strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry") {
			address := r.withPlaceholders(user.get(key), false)
			if t, ok := r.allow(address); ok {
				r.npmrc += key + "=" + address + "\n"
				plain[t.host] = plain[t.host] || strings.HasPrefix(address, "http:")
			}
		}
	}
	var scopes []string // each //HOST/PATH/ that has settings of its own
	for _, key := range keys {
		if i := strings.LastIndexByte(key, ':'); i > 0 && strings.HasPrefix(key, "//") && !slices.Contains(scopes, key[:i]) {
			scopes = append(scopes, key[:i])
		}
	}
	for _, scope := range scopes {
		if t, err := npmScopeTarget(scope); err == nil && !plain[t.host] {
			r.addNpmLogin(user, scope, t)
		}
	}
	// The copy has the project's tokens masked. They work where a rule of the user's lets their host pass.
	for _, key := range slices.Sorted(maps.Keys(project)) {
		scope, isToken := strings.CutSuffix(key, ":_authToken")
		if t, err := npmScopeTarget(scope); err == nil && isToken && project[key] != "" && !strings.Contains(project[key], "${") {
			name := "PROJECT_" + npmSecretName("", scope)
			r.projectSecrets = append(r.projectSecrets, secret{name: name, value: newSecretValue(project[key]), placeholder: newPlaceholder(key), hosts: []target{t}})
		}
	}
}

func npmScopeTarget(scope string) (target, error) {
	authority, _, _ := strings.Cut(strings.TrimPrefix(scope, "//"), "/")
	return parseTarget(authority, httpsPort)
}

// addNpmLogin makes a secret of the token or password that the user has for one registry.
func (r *registries) addNpmLogin(user npmSettings, scope string, t target) {
	decoded := func(key string) string {
		data, _ := base64.StdEncoding.DecodeString(user.get(scope + key))
		return string(data)
	}
	name, password, _ := strings.Cut(decoded(":_auth"), ":")
	if password == "" {
		name, password = user.get(scope+":username"), decoded(":_password")
	}
	token := user.get(scope + ":_authToken")
	s := secret{name: npmSecretName(user[scope+":_authToken"], scope), value: newSecretValue(cmp.Or(token, password)), hosts: []target{t}}
	s.placeholder = newPlaceholder(s.name)
	switch {
	case s.value.isEmpty():
		return
	case token != "":
		r.logins += scope + ":_authToken=" + s.placeholder + "\n"
	default:
		r.logins += scope + `:_auth="` + basicCredentials(name, s.placeholder) + "\"\n"
	}
	r.secrets = append(r.secrets, s)
	r.allow("https://" + t.String())
}

// npmSecretName keeps the name of a token written as ${NAME}, which a project's .npmrc may use too.
func npmSecretName(written, scope string) string {
	if name := strings.Trim(written, "${}"); written == "${"+name+"}" && checkVariableName(name) == nil {
		return name
	}
	words := strings.FieldsFunc(scope, func(c rune) bool { return !isAlphanumeric(c) })
	return "NPMRC_" + strings.ToUpper(strings.Join(words, "_"))
}
