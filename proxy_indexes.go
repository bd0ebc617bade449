// pip passes over an index that it cannot read, and installs another index's package of the same name.
// It reads every index before it downloads, so the proxy refuses its downloads while one cannot be read.

package main

import (
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
)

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
