// Refusals, and sending each in a form that the client will show to its user.

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
	"unicode"
)

// A refusal is why a connection or a request goes no further.
type refusal struct {
	outcome outcome
	status  int
	why     string
	hint    string
}

func needsPassword() *refusal {
	return &refusal{outcomeRefused, http.StatusProxyAuthRequired, "this proxy belongs to one run, and needs its password", ""}
}

func cutRefusal(why string) *refusal { return &refusal{outcomeCut, http.StatusForbidden, why, ""} }

func changedMidRun(what string) *refusal {
	return &refusal{outcomeRefused, http.StatusForbidden, what + " after this run began", "run the command again"}
}

func allowCommand(t target, wanted decision) string {
	return "kule rules allow " + shellQuote(t.String()) + hostOptions(wanted.write, wanted.private, wanted.isReadOnly())
}

// dialRefusal describes a failure to reach the connection's host.
func (conn *connection) dialRefusal(err error) *refusal {
	if private, ok := errors.AsType[privateAddressError](err); ok {
		wanted := conn.decision
		wanted.private = true
		return &refusal{outcomePrivate, http.StatusForbidden, private.Error(), allowCommand(conn.target, wanted)}
	}
	if op, ok := err.(*net.OpError); ok {
		if lookup, ok := op.Err.(*net.DNSError); ok {
			return &refusal{outcomeUnresolved, http.StatusBadGateway, lookup.Err, ""}
		}
		err = op.Err // without the addresses, whose ports would make every line differ
	}
	return &refusal{outcomeFailed, http.StatusBadGateway, err.Error(), hintOf(err)}
}

func (r *refusal) text() string {
	var b strings.Builder
	printError(&b, withHint(fmt.Errorf("%s, %s", r.outcome, r.why), r.hint))
	return b.String()
}

func (r *refusal) header(h http.Header) {
	h.Set("Content-Type", "text/plain; charset=utf-8")
	h.Set("X-Content-Type-Options", "nosniff")
	if r.status == http.StatusProxyAuthRequired {
		h.Set("Proxy-Authenticate", `Basic realm="kule"`)
	}
}

// tell answers a CONNECT. The reason is in the status line too, since most clients show no more.
func (r *refusal) tell(c net.Conn) {
	text := r.text()
	reason, _, _ := strings.Cut(text, "\n")
	res := http.Response{
		ProtoMajor: 1, ProtoMinor: 1, Close: true, Header: http.Header{},
		StatusCode: r.status, Status: fmt.Sprintf("%s (%s)", http.StatusText(r.status), reason),
		Body: io.NopCloser(strings.NewReader(text)), ContentLength: int64(len(text)),
	}
	r.header(res.Header)
	var b strings.Builder
	res.Write(&b)
	writeAndClose(c, b.String())
}

// tellCaptured answers a client that does not know it is talking to a proxy. One that speaks
// neither TLS nor HTTP would take any text for its server's, so it gets a reset.
func (r *refusal) tellCaptured(c net.Conn, port uint16) {
	wait := 100 * time.Millisecond
	if port == httpPort || port == httpsPort { // there the client speaks first
		wait = 2 * time.Second
	}
	c.SetReadDeadline(time.Now().Add(wait))
	var first [16]byte
	c.Read(first[:])
	if first[0] == tlsHandshakeRecord {
		writeAndClose(c, tlsAccessDenied)
	} else if strings.HasPrefix(strings.TrimLeftFunc(string(first[:]), unicode.IsUpper), " /") {
		r.tell(c)
	} else if tcp, ok := c.(*net.TCPConn); ok {
		tcp.SetLinger(0)
	}
}

// writeAndClose reads on for a moment, because closing over unread bytes resets the connection and loses the text.
func writeAndClose(c net.Conn, text string) {
	c.SetDeadline(time.Now().Add(drainTimeout))
	io.WriteString(c, text)
	closeWrite(c)
	io.Copy(io.Discard, c)
}

// respond answers one request. Clients that speak JSON, such as npm and the agents, show only an error field.
func (r *refusal) respond(w http.ResponseWriter, req *http.Request) {
	// A client that is cut off in mid-upload reports a broken pipe, and never reads the reason.
	if (req.ContentLength > 0 || req.TransferEncoding != nil) && req.Header.Get("Expect") == "" {
		io.Copy(io.Discard, req.Body)
	}
	r.header(w.Header())
	text := r.text()
	if strings.Contains(req.Header.Get("Accept")+req.Header.Get("Content-Type"), "json") {
		text = strings.TrimSpace(text)
		data, _ := json.Marshal(map[string]string{"error": text, "message": text})
		text = string(data)
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(r.status)
	io.WriteString(w, text)
}
