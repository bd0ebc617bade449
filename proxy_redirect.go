// Redirects that the proxy follows itself, for a rule with --follow. A storage host holds anyone's files, so the task gets
// only the address that the rule's host gave, and the storage host gets nothing that the task wrote.

package main

import (
	"net/http"
	"slices"
)

const maxRedirects = 5

// A redirectFollower sends one request to a connection's host.
type redirectFollower struct {
	http.RoundTripper
	inspector *inspector
	from      *connection
}

func (f redirectFollower) RoundTrip(req *http.Request) (*http.Response, error) {
	res, err := f.RoundTripper.RoundTrip(req)
	for range maxRedirects {
		if err != nil || res.StatusCode/100 != 3 || req.Method != http.MethodGet && req.Method != http.MethodHead {
			break
		}
		address, badLocation := res.Location()
		if badLocation != nil || address.Scheme != "https" {
			break
		}
		t, _ := urlTarget(address)
		conn := f.admit(t)
		if conn == nil {
			break
		}
		res.Body.Close()
		address.User = nil
		next := &http.Request{Method: req.Method, URL: address, Header: http.Header{}}
		res, err = f.fetch(conn, next.WithContext(req.Context()))
	}
	return res, err
}

// admit gives nil unless the rule names t with --follow and no other rule speaks of t. The redirect then goes to the task.
func (f redirectFollower) admit(t target) *connection {
	p := f.inspector.proxy
	conn := &connection{target: t, entry: p.log.newEntry(t)}
	if !slices.ContainsFunc(f.from.follow, func(h hostPattern) bool { return h.matches(t) }) ||
		p.judge(conn) != nil || conn.rule != noRule || p.dialer.checkLiteral(t, false) != nil {
		return nil
	}
	conn.private, conn.entry.Rule, conn.entry.Why = false, f.from.rule, "redirected from "+f.from.host
	if conn.entry.begin(nil) != nil {
		return nil
	}
	return conn
}

func (f redirectFollower) fetch(conn *connection, req *http.Request) (*http.Response, error) {
	defer conn.entry.finish()
	res, err := f.inspector.public.overflow.RoundTrip(req)
	if err != nil {
		conn.entry.refuse(conn.dialRefusal(err))
		return nil, err
	}
	conn.entry.count(0, max(0, res.ContentLength))
	return res, nil
}
