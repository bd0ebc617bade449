// What a request may be: a read, if its host is read-only, and free of strangers' credentials, if its host has a secret.

package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

// guard checks one request, and gives the credential headers to send in place of the task's.
// secure says that the request will travel inside verified TLS.
func (way *connection) guard(req *http.Request, secure bool) (http.Header, *refusal) {
	if req.Method == http.MethodConnect {
		return nil, cutRefusal("a tunnel cannot be opened inside a connection that kule reads")
	}
	// HTTP/2 can carry one, which would end the path in a line of HTTP/1.1.
	if strings.Contains(req.RequestURI, " ") {
		return nil, cutRefusal("the request's path holds a space")
	}
	if way.readOnly && !isRead(req) {
		r := cutRefusal(fmt.Sprintf("the host is read-only, and this would write to it: %.20s %.200s", req.Method, sentPath(req)))
		r.hint = "to let the task write there: " + allowCommand(way.target, decision{write: true, private: way.private})
		return nil, r
	}
	if len(way.secrets) == 0 {
		return nil, nil
	}
	credentials := http.Header{}
	var spent []string
	for name, values := range req.Header {
		if !way.isCredentialHeader(name) {
			continue
		}
		for _, value := range values {
			filled, used := way.fill(name, value)
			switch {
			case value == "":
				continue
			case used == "":
				return nil, cutRefusal(fmt.Sprintf("the %s header holds a credential other than this host's secret, %s", name, way.secrets[0].name))
			case !secure:
				return nil, cutRefusal(used + " is sent only over HTTPS")
			}
			credentials[name] = append(credentials[name], filled)
			spent = append(spent, used)
		}
	}
	way.entry.spend(spent)
	return credentials, nil
}

// isRead reports whether a request only fetches: GET and HEAD, and the POSTs of a git fetch and an npm audit.
func isRead(req *http.Request) bool {
	for name := range req.Header {
		switch asServersRead(name) {
		case "X-Http-Method-Override", "X-Http-Method", "X-Method-Override":
			return false
		}
	}
	query, _ := url.ParseQuery(strings.ReplaceAll(req.URL.RawQuery, ";", "&"))
	if isWebSocket(req) || slices.Contains(query["service"], "git-receive-pack") || query.Has("_method") {
		return false
	}
	if req.Method == http.MethodGet || req.Method == http.MethodHead {
		return req.ContentLength == 0
	}
	// No server may read the path as ending anywhere else.
	p := sentPath(req)
	if req.Method != http.MethodPost || req.URL.RawQuery != "" || path.Clean(p) != p ||
		strings.ContainsAny(strings.ReplaceAll(p, "%20", ""), `%;#\`) {
		return false
	}
	if strings.HasSuffix(p, "/git-upload-pack") {
		return req.Header.Get("Content-Type") == "application/x-git-upload-pack-request"
	}
	_, audit, _ := strings.Cut(p, "/-/npm/v1/security/")
	return audit == "advisories/bulk" || audit == "audits" || audit == "audits/quick"
}

// asServersRead gives a header's name for the servers to which X_Api_Key is X-Api-Key.
func asServersRead(name string) string {
	return http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
}

func isStandardCredentialHeader(name string) bool {
	return name == "Authorization" || name == "X-Api-Key" || name == "X-Goog-Api-Key"
}

func (way *connection) isCredentialHeader(name string) bool {
	return isStandardCredentialHeader(asServersRead(name)) ||
		slices.ContainsFunc(way.secrets, func(s secret) bool { return strings.EqualFold(s.header, name) })
}

// fill puts a secret's value in place of its placeholder, and names the secret. The placeholder
// must be the whole credential: alone, after a scheme such as Bearer, or as one half of Basic.
func (way *connection) fill(name, value string) (filled, used string) {
	scheme, token := "", value
	if before, after, ok := strings.Cut(value, " "); ok {
		scheme, token = before+" ", strings.TrimLeft(after, " ")
	}
	if len(scheme) > maxCredentialLabel {
		return "", ""
	}
	var user, password string
	if login, err := base64.StdEncoding.DecodeString(token); err == nil && strings.EqualFold(scheme, "Basic ") {
		user, password, _ = strings.Cut(string(login), ":")
	}
	for _, s := range way.secrets {
		// --keep-env leaves the value real, and so does a project's own address for a registry.
		isSecret := func(text string) bool { return text == s.placeholder || s.value.equals(text) }
		switch {
		case !isStandardCredentialHeader(name) && !strings.EqualFold(s.header, name):
		case isSecret(token):
			return scheme + s.value.reveal(), s.name
		case isSecret(password) && !hasTokenPrefix(user): // some servers take the user name for the key
			return scheme + basicCredentials(user, s.value.reveal()), s.name
		case isSecret(user) && len(password) <= maxCredentialLabel:
			return scheme + basicCredentials(s.value.reveal(), password), s.name
		}
	}
	return "", ""
}

// maxCredentialLabel fits a scheme, or a dummy password such as x-oauth-basic, and no one's token.
const maxCredentialLabel = 16
