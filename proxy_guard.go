// The checks on each request that the proxy reads: a narrow rule must allow it, and pip downloads nothing while one of
// its indexes cannot be read. proxy_secrets.go checks the credentials.

package main

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"
)

// guard checks one request, and gives the credential headers to send in place of the task's.
// secure says that the request will travel inside verified TLS.
func (conn *connection) guard(req *http.Request, secure bool) (http.Header, *refusal) {
	if req.Method == http.MethodConnect {
		return nil, cutRefusal("a tunnel cannot be opened inside a connection that kule reads")
	}
	// HTTP/2 allows a space in a path. Sent on as HTTP/1.1, the path would end there.
	if strings.Contains(req.RequestURI, " ") {
		return nil, cutRefusal("the request's path holds a space")
	}
	if conn.isNarrow() {
		if r := conn.checkNarrow(req); r != nil {
			return nil, r
		}
	}
	return conn.credentialsFor(req, secure)
}

// checkNarrow refuses a request that the host's narrow rules do not allow. The reason never holds its query.
func (conn *connection) checkNarrow(req *http.Request) *refusal {
	sent := cmp.Or(sentPath(req), "/")
	asked, overridden := request{req.Method, pathSegments(sent), isRead(req)}, isOverridden(req)
	if !overridden && conn.allows(asked) {
		return nil
	}
	what := fmt.Sprintf("%.20s %.200s", req.Method, sent)
	r := cutRefusal("the host's rules do not allow " + what)
	switch exact := (requestPattern{method: req.Method, path: asked.path}); {
	case conn.isReadOnly():
		r.why = "the host is read-only, and this would write to it: " + what
		r.hint = "to let the task write there: " + allowCommand(conn.target, decision{write: true, private: conn.private})
	case overridden:
		r.why += " with another method or path in a header or the query"
	case asked.path == nil:
		r.why += ", whose path could be read in two ways"
	case isMethod(req.Method) && len(sent) <= maxHintedPath:
		r.hint = allowCommand(conn.target, decision{}) + " --only " + shellQuote(exact.String())
	}
	return r
}

const maxHintedPath = 1000

// refuseRequest logs a request that the guards refused, and gives the refusal for the client. Both name the narrow rule.
func (conn *connection) refuseRequest(r *refusal) *refusal {
	rule := conn.rule
	if conn.isNarrow() {
		rule = conn.narrowedBy
	}
	conn.entry.cut(r, rule)
	told := *r
	told.why += " (" + rule + ")"
	return &told
}

func queryOf(req *http.Request) url.Values {
	query, _ := url.ParseQuery(strings.ReplaceAll(req.URL.RawQuery, ";", "&"))
	return query
}

// isOverridden reports whether a request asks its server to take another method or path than its own.
func isOverridden(req *http.Request) bool {
	for name := range req.Header {
		switch normalHeaderName(name) {
		case "X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url":
			return true
		}
	}
	for name := range queryOf(req) {
		switch strings.ToLower(name) {
		case "_method", ".method", "$httpmethod":
			return true
		}
	}
	return false
}

// isRead reports whether a request only fetches: GET and HEAD, and the POSTs of a git fetch and an npm audit.
func isRead(req *http.Request) bool {
	if isWebSocket(req) || slices.Contains(queryOf(req)["service"], "git-receive-pack") {
		return false
	}
	if req.Method == http.MethodGet || req.Method == http.MethodHead {
		return req.ContentLength == 0
	}
	// Refuse any path that a server could read differently, since its end decides.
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

// normalHeaderName gives a header's name as some servers read it: X_Api_Key is X-Api-Key to them.
func normalHeaderName(name string) string {
	return http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
}

// A pipIndex is one that pip looks names up at. pip skips an index that it cannot read, and installs another index's
// package of the same name. It reads every index before it downloads, so the proxy can refuse the download.
type pipIndex struct {
	target
	path   string
	failed atomic.Bool // at the last try
}

type pipIndexes []*pipIndex

func newPipIndexes(addresses []string) (indexes pipIndexes) {
	for _, address := range addresses {
		if u, err := url.Parse(address); err == nil {
			t, _ := urlTarget(u)
			indexes = append(indexes, &pipIndex{target: t, path: strings.TrimSuffix(u.Path, "/") + "/"})
		}
	}
	return indexes
}

func isFromPip(req *http.Request) bool { return strings.HasPrefix(req.UserAgent(), "pip/") }

// An index's page for a package ends in a slash, and a file does not.
func isIndexPage(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/") }

// record notes how a request to t ended. With no request, it is the whole connection that failed.
func (indexes pipIndexes) record(t target, req *http.Request, failed bool) {
	for _, index := range indexes {
		if index.target == t && (req == nil || isFromPip(req) && isIndexPage(req) && strings.HasPrefix(req.URL.Path, index.path)) {
			index.failed.Store(failed)
		}
	}
}

func (indexes pipIndexes) checkDownload(req *http.Request) *refusal {
	for _, index := range indexes {
		if index.failed.Load() && isFromPip(req) && !isIndexPage(req) {
			return cutRefusal("pip could not read its index at " + index.String() + ", so this may be a stranger's package of the same name")
		}
	}
	return nil
}
