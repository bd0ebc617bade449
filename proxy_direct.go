// Logging a connection that a client made without the proxy, and that nothing accepted.

package main

import "net/http"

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
