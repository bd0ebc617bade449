// The login inside a registry's address, as in https://USER:PASSWORD@HOST/.

package main

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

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
		i := slices.IndexFunc(*secrets, func(s secret) bool { return s.value == password && s.hosts[0] == t })
		if i < 0 {
			i = len(*secrets)
			name := fmt.Sprint(prefix, "REGISTRY_PASSWORD_", i+1)
			*secrets = append(*secrets, secret{name: name, value: password, placeholder: newPlaceholder(name), hosts: []target{t}})
		}
		return user + (*secrets)[i].placeholder
	})
}
