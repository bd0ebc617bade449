// The passwords and tokens of package registries. They become secrets, so the task's settings hold only placeholders.

package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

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

// addNpmLogins makes secrets of the logins in the user's and the project's .npmrc. The user's are left out for the hosts
// in plain, which are reached without TLS.
func (r *registries) addNpmLogins(user, project npmSettings, plain map[string]bool) {
	var scopes []string // each //HOST/PATH/ that has settings of its own
	for _, key := range slices.Sorted(maps.Keys(user)) {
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
	if name := strings.Trim(written, "${}"); written == "${"+name+"}" && isVariableName(name) {
		return name
	}
	words := strings.FieldsFunc(scope, func(c rune) bool { return !isAlphanumeric(c) })
	return "NPMRC_" + strings.ToUpper(strings.Join(words, "_"))
}
