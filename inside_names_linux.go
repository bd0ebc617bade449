// The task's resolver. It looks nothing up: every name gets a stand-in address, at which kule listens.

package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// maxStandIns caps the names that one run can resolve by itself. Each holds a few listeners.
const maxStandIns = 256

func (n *insideNetwork) serveNames(conn net.PacketConn) {
	buf := make([]byte, 1232)
	for {
		size, from, err := conn.ReadFrom(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if reply, err := answerQuery(buf[:size], n.standIn); err == nil {
			conn.WriteTo(reply, from)
		}
	}
}

// answerQuery gives every well-formed name one IPv4 address and no other record.
func answerQuery(query []byte, standIn func(host string) (netip.Addr, bool)) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, err
	}
	q, err := parser.Question()
	if err != nil || header.Response {
		return nil, errors.New("not a question")
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{q},
	}
	host, err := parseHost(q.Name.String())
	if err != nil {
		reply.RCode = dnsmessage.RCodeNameError
	} else if q.Type == dnsmessage.TypeA {
		if addr, ok := standIn(host); ok {
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: 60},
				Body:   &dnsmessage.AResource{A: addr.As4()},
			}}
		} else {
			reply.RCode = dnsmessage.RCodeServerFailure
		}
	}
	return reply.Pack()
}

func (n *insideNetwork) standIn(host string) (netip.Addr, bool) {
	if strings.HasSuffix("."+host, ".localhost") {
		return loopback4(), true
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	addr, known := n.names[host]
	if !known {
		if len(n.names) >= maxStandIns {
			return addr, false
		}
		n.lastName = n.lastName.Next()
		addr, n.names[host] = n.lastName, n.lastName
		if len(n.names) == maxStandIns {
			n.run.say("note", fmt.Sprintf("the run has looked up %d names by itself; others resolve only through the proxy", maxStandIns))
		}
	}
	return addr, n.captureName(host, addr)
}
