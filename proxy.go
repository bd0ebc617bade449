// The proxy: the task's only route to the network. CONNECT, plain HTTP and captured connections each become
// one parsed target, which admit judges before anything resolves or dials it.
//
//	admit ─┬─ refused
//	       ├─ tunnel:  dial, check the TLS hello, relay      proxy_dial.go, proxy_tunnel.go
//	       └─ inspect: end TLS, check each request, forward  proxy_http.go, proxy_guard.go, proxy_secrets.go, proxy_transport.go

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxOpenConnections = 4096
	maxHeaderSize      = 256 << 10
	// After a command ends, what it has already sent gets this long to reach its host.
	drainTimeout = 500 * time.Millisecond
	// unreadableRule is logged as the rule of a request that names no readable target.
	unreadableRule = "unreadable-request"
	notHTTP        = "the request is not HTTP, or its head is over 256 KiB or took over a minute"
	ruleIsGone     = "the rule that let it pass is gone"
)

type proxyConfig struct {
	policy        func() (*policy, error)
	secrets       []secret
	secretChanged func(target) bool // whether it has gained or lost its secret since secrets were read; may be nil
	caFiles       []string          // authorities that the user's tools trust, beside those in the environment
	indexes       pipIndexes
	logPath       string
	ruleFolder    string // as in netLog
	password      string // "" needs no Proxy-Authorization
	// ask puts a connection to the user. With nil it is refused at once. ctx ends with the run.
	ask func(ctx context.Context, t target, d decision) answer
}

type proxy struct {
	proxyConfig
	log        *netLog
	dialer     *dialer
	authority  *authority
	trustFiles map[string][]byte
	maxOpen    int32
	// A client has this long to send a request's head, or to finish a TLS hello.
	headTimeout time.Duration
	// A request may go on this long after its client has stopped sending.
	halfCloseGrace time.Duration
	inspector      func() *inspector // built on first use, since it loads the roots

	ending, ended context.Context // done when the command is over, and drainTimeout later
	end, abort    context.CancelFunc

	mu     sync.Mutex // orders active.Add before close's Wait
	active sync.WaitGroup
	open   atomic.Int32

	lastSecrets sync.Map     // the hostSecrets of each target that has any
	batchMemory atomic.Int64 // in use, of maxBatchMemory
}

func newProxy(config proxyConfig) (*proxy, error) {
	policy, err := config.policy()
	if err != nil {
		return nil, err
	}
	p := &proxy{proxyConfig: config, log: &netLog{path: config.logPath, ruleFolder: config.ruleFolder}, maxOpen: connectionLimit()}
	p.headTimeout, p.halfCloseGrace = time.Minute, 10*time.Second
	if p.dialer, err = newDialer(config.caFiles); err != nil {
		return nil, err
	}
	inspected := policy.passingHosts(true)
	for _, s := range config.secrets {
		for _, t := range s.hosts {
			inspected = append(inspected, hostPattern{host: t.host})
		}
	}
	if p.authority, err = newAuthority(inspected); err != nil {
		return nil, fmt.Errorf("cannot make the run's certificate authority: %w", err)
	}
	p.trustFiles = trustFiles(p.authority.cert, config.caFiles)
	p.inspector = sync.OnceValue(func() *inspector { return newInspector(p) })
	p.ended, p.abort = context.WithCancel(context.Background())
	p.ending, p.end = context.WithCancel(p.ended)
	return p, nil
}

// connectionLimit leaves two descriptors for each connection, so that kule can always say that there are too many.
func connectionLimit() int32 {
	const reserve = 128
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) != nil {
		return maxOpenConnections
	}
	return int32(min(maxOpenConnections, (max(files.Cur, 2*reserve)-reserve)/2))
}

// serve answers CONNECT and plain HTTP on l until l or the proxy is closed.
func (p *proxy) serve(l net.Listener) {
	defer context.AfterFunc(p.ending, func() { l.Close() })()
	serveEach(l, func(c net.Conn) { p.track(c, p.serveProxied) })
}

// serveEach serves every connection in a goroutine of its own, until l is closed.
func serveEach(l net.Listener, serve func(net.Conn)) {
	for {
		c, err := l.Accept()
		switch {
		case err == nil:
			go serve(c)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(10 * time.Millisecond) // out of descriptors, or not listening for now
		}
	}
}

// serveCaptured takes a connection that the task made straight to t, and returns when it is over.
func (p *proxy) serveCaptured(c net.Conn, t target) {
	p.track(c, func(c net.Conn) {
		if r := p.connect(c, nil, t, ""); r != nil {
			r.tellCaptured(c, t.port)
		}
	})
}

// track runs serve on c, counts c as open meanwhile, and closes it when the proxy closes.
func (p *proxy) track(c net.Conn, serve func(net.Conn)) {
	defer c.Close()
	p.mu.Lock()
	if p.ending.Err() != nil {
		p.mu.Unlock()
		return
	}
	p.active.Add(1)
	p.mu.Unlock()
	defer p.active.Done()
	defer context.AfterFunc(p.ended, func() { c.Close() })()

	defer p.open.Add(-1)
	if p.open.Add(1) > 2*p.maxOpen {
		return // so many are open that even a refusal would cost too much
	}
	serve(c)
}

// close ends every connection and completes the log. It may be called again.
func (p *proxy) close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	timer := time.AfterFunc(drainTimeout, p.abort)
	p.active.Wait()
	timer.Stop()
	p.abort()
	p.log.close()
}

// report closes the proxy and prints its net: and hint: lines.
func (p *proxy) report(w io.Writer) {
	p.close()
	p.log.report(w)
}

// serveProxied reads a CONNECT itself, which is the hot path, and leaves plain HTTP to net/http.
func (p *proxy) serveProxied(c net.Conn) {
	c.SetReadDeadline(time.Now().Add(p.headTimeout))
	head := &io.LimitedReader{R: c, N: maxHeaderSize}
	in := bufio.NewReaderSize(head, 1024)
	method, err := in.Peek(len("CONNECT "))
	if err != nil {
		return
	}
	if string(method) != "CONNECT " {
		if !p.inspector().serve(p.newHTTPConn(c, buffered(in), nil), false) {
			p.unreadable("", errors.New(notHTTP))
		}
		return
	}
	req, err := http.ReadRequest(in)
	c.SetReadDeadline(time.Time{})
	var r *refusal
	switch {
	case head.N == 0:
		r = p.unreadable("", fmt.Errorf("the request's head is over %s", humanSize(maxHeaderSize)))
	case err != nil:
		r = p.unreadable("", err)
	case !p.authorized(req):
		r = needsPassword()
	default:
		if t, err := parseTarget(req.RequestURI, 0); err != nil {
			r = p.unreadable(req.RequestURI, err)
		} else {
			r = p.connect(c, buffered(in), t, "HTTP/1.1 200 Connection established\r\n\r\n")
		}
	}
	if r != nil {
		r.tell(c)
	}
}

func buffered(in *bufio.Reader) []byte {
	data, _ := in.Peek(in.Buffered())
	return data
}

func (p *proxy) authorized(req *http.Request) bool {
	if p.password == "" {
		return true
	}
	login := http.Request{Header: http.Header{"Authorization": req.Header["Proxy-Authorization"]}}
	_, password, _ := login.BasicAuth()
	return subtle.ConstantTimeCompare([]byte(password), []byte(p.password)) == 1
}

// A connection is one connection, or one plain HTTP request, with what the policy decided about it.
type connection struct {
	target
	decision
	judgedBy *policy
	hostSecrets
	entry *netEntry
}

// connect carries a client's stream to t. early holds the bytes already read from the client, and established is the
// reply that tells it to go ahead. connect returns a refusal only if it has not written to the client.
func (p *proxy) connect(c net.Conn, early []byte, t target, established string) *refusal {
	conn, r := p.admit(t, func() (left bool) {
		early, left = readWaiting(c, early)
		return left
	})
	defer conn.entry.finish()
	inspected := conn.isNarrow() || len(conn.secrets) > 0
	if r == nil && inspected && !p.authority.covers(t.host) {
		r = changedMidRun("its --read-only or --only rule was added")
	}
	if r == nil {
		r = conn.entry.begin(conn.secrets)
	}
	if r != nil {
		p.indexes.record(t, nil, true)
		return conn.entry.refuse(r)
	}
	if inspected {
		p.inspect(c, early, conn, established)
		return nil
	}
	return p.tunnel(c, early, conn, established)
}

// admit decides whether a connection to t passes: it judges t, and asks the user where the policy says to. Every
// connection goes through it. clientLeft is called once the user has approved. The caller finishes the log entry,
// refused or not.
func (p *proxy) admit(t target, clientLeft func() bool) (*connection, *refusal) {
	conn := &connection{target: t, entry: p.log.newEntry(t)}
	refuse := func(why, hint string) (*connection, *refusal) {
		return conn, &refusal{outcomeRefused, http.StatusForbidden, why, hint}
	}
	if p.open.Load() > p.maxOpen {
		conn.entry.Rule = "connection-limit"
		return conn, &refusal{outcomeRefused, http.StatusServiceUnavailable, fmt.Sprintf("%d connections are open already", p.maxOpen), ""}
	}
	if err := p.judge(conn); err != nil {
		conn.entry.Rule = "unreadable-policy"
		return refuse(err.Error(), hintOf(err))
	}
	allow := func() string { return allowCommand(t, decision{private: isPrivateLiteral(t)}) }
	switch {
	case conn.verdict == pass:
	case conn.verdict != ask:
		return refuse(strings.TrimSuffix("the policy denies it: "+conn.why, ": "), "")
	case p.ask == nil:
		return refuse(strings.TrimSuffix("would wait for approval; the command line asks no one; "+conn.why, "; "), allow())
	default:
		// Do not ask about a private address, which no answer could let pass.
		if err := p.dialer.checkLiteral(t, conn.private); err != nil {
			return conn, conn.dialRefusal(err)
		}
		switch p.ask(p.ending, t, conn.decision) {
		case answerApprove:
			conn.entry.Why = "approved by the user"
		case answerRemember:
			conn.entry.Why = "approved and remembered by the user"
			if err := p.judge(conn); err != nil || conn.verdict == deny {
				return refuse("the policy changed while the question was open", "")
			}
		case answerDeny:
			return refuse("denied by the user; go on without it", "")
		case answerTimedOut:
			return refuse("no answer before the wait ran out", allow())
		default:
			return refuse("not answered: the run ended, or too many questions were open", allow())
		}
		if clientLeft() {
			return refuse("the client gave up before the answer, so nothing was sent", "")
		}
	}
	if p.secretChanged != nil && p.secretChanged(t) {
		return conn, changedMidRun("its secret was added or removed")
	}
	conn.hostSecrets = p.secretsFor(t)
	if err := p.dialer.checkLiteral(t, conn.private); err != nil {
		return conn, conn.dialRefusal(err)
	}
	return conn, nil
}

// readWaiting appends to early what a client sent while it waited, and reports whether it has closed the connection.
func readWaiting(c net.Conn, early []byte) (_ []byte, left bool) {
	const mostBuffered = 16 << 20 // by the kernel, for both ends
	defer c.SetReadDeadline(time.Time{})
	all, unread := bytes.NewBuffer(slices.Clone(early)), &io.LimitedReader{R: c, N: mostBuffered}
	for range 2 { // the time may run out while bytes are still there to read
		c.SetReadDeadline(time.Now().Add(250 * time.Millisecond))
		if n, err := all.ReadFrom(unread); !errors.Is(err, os.ErrDeadlineExceeded) {
			return all.Bytes(), unread.N > 0
		} else if n == 0 {
			break
		}
	}
	return all.Bytes(), false
}

// judge gives conn the decision of the policy in force.
func (p *proxy) judge(conn *connection) error {
	policy, err := p.policy()
	if err != nil {
		return err
	}
	conn.decision, conn.judgedBy = policy.judgeConnection(conn.target), policy
	conn.entry.Rule = conn.rule
	return nil
}

// judgeAgain gives conn with the requests and secrets that may go on it now. It reports false if the rule that admitted it is gone.
func (p *proxy) judgeAgain(conn *connection) (*connection, bool) {
	policy, err := p.policy()
	if err != nil {
		return conn, false
	}
	now, d := *conn, conn.decision
	if policy != conn.judgedBy {
		d = policy.judgeConnection(conn.target)
	}
	now.only, now.narrowedBy, now.hostSecrets = d.only, d.narrowedBy, p.secretsFor(conn.target)
	return &now, d.verdict <= conn.verdict
}

// watchRule checks each second whether a request that is under way, or with nil a tunnel, may still pass. If not, it calls end.
func (p *proxy) watchRule(conn *connection, req *http.Request, end func()) (stop func()) {
	var stopped atomic.Bool
	var check func()
	check = func() {
		switch now, passes := p.judgeAgain(conn); {
		case stopped.Load():
		case passes && (!now.isNarrow() || req != nil && now.checkNarrow(req) == nil):
			time.AfterFunc(time.Second, check)
		default:
			conn.entry.refuse(cutRefusal(ruleIsGone))
			end()
		}
	}
	first := time.AfterFunc(time.Second, check)
	return func() {
		stopped.Store(true)
		first.Stop()
	}
}

// unreadable logs a request from which no target can be taken.
func (p *proxy) unreadable(host string, err error) *refusal {
	entry := p.log.newEntry(target{host: fmt.Sprintf("%.253s", host)})
	entry.Rule = unreadableRule
	defer entry.finish()
	return entry.refuse(&refusal{outcomeRefused, http.StatusBadRequest, fmt.Sprintf("%.400s", err), ""})
}
