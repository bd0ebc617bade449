// What the task's network asks of the proxy about connections that do not pass through it.

package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"golang.org/x/sys/unix"
)

// logRefusedDirect logs a connection to t. With canOpen, a rule that names t would let the next one through.
func (p *proxy) logRefusedDirect(t target, canOpen bool) {
	conn := &connection{target: t, entry: p.log.newEntry(t)}
	allow := allowCommand(t, decision{private: p.dialer.checkLiteral(t, false) != nil})
	r := &refusal{outcomeRefused, http.StatusForbidden, "the client does not use the proxy, and no rule names that host and port", allow}
	switch err := p.judge(conn); {
	case err != nil:
		conn.entry.Rule, r.why, r.hint = "unreadable-policy", err.Error(), hintOf(err)
	case conn.verdict == deny:
		r.why, r.hint = "the policy denies it", ""
	case !canOpen:
		r.why, r.hint = "the client does not use the proxy, which is the only way out here", ""
	case t.host == "localhost":
		r.why, r.hint = "a service of this computer listens there, but the task has its own localhost", "--allow "+t.String()
	}
	conn.entry.refuse(r)
	conn.entry.finish()
}

// isRefusedLocally reports whether a port of this computer, which the policy lets pass, refuses connections.
// It sends nothing, and dials no other target.
func (p *proxy) isRefusedLocally(t target) bool {
	policy, err := p.policy()
	if err != nil || !isLoopbackHost(t.host) || policy.judgeConnection(t).verdict != pass {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c, err := p.dialer.dial(ctx, t, true)
	if err == nil {
		c.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED)
}
