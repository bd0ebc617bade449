// Who and where a task is: the user's name and group, its own host name, and the names and addresses that mean the task itself.

package main

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// maxOwnNames also bounds the addresses. A hosts file that blocks advertising has thousands of names for loopback.
const maxOwnNames = 32

func (s *survey) cover(path string, data []byte) {
	s.files = append(s.files, planFile{Name: strings.TrimPrefix(path, "/etc/"), Data: data, Over: path})
}

// addUser makes sure that the user and their group have entries, and that the user's names the home.
// ssh and Java look the user up, and a task cannot reach a directory service such as LDAP.
func (s *survey) addUser() {
	uid, gid, name := strconv.Itoa(os.Geteuid()), strconv.Itoa(os.Getegid()), os.Getenv("USER")
	own, others := entryOf("/etc/passwd", uid)
	if len(own) >= 7 {
		name = own[0]
	} else if name == "" || strings.ContainsAny(name, ":\n") {
		name = "user"
	}
	if (len(own) < 7 || own[5] != s.home) && !strings.ContainsAny(s.home, ":\n") {
		s.cover("/etc/passwd", fmt.Appendf(nil, "%s:x:%s:%s::%s:/bin/sh\n%s", name, uid, gid, s.home, others))
	}
	if own, others = entryOf("/etc/group", gid); own == nil {
		s.cover("/etc/group", fmt.Appendf(nil, "%s:x:%s:\n%s", name, gid, others))
	}
}

// entryOf gives the fields of the line of /etc/passwd or /etc/group that has an id, and the other lines.
func entryOf(file, id string) (fields []string, others string) {
	data, _ := readSmallFile(file, maxListFile)
	text := string(data)
	for at := 0; at < len(text); {
		line, _, _ := strings.Cut(text[at:], "\n")
		if f := strings.Split(line, ":"); len(f) > 2 && f[2] == id {
			return f, text[:at] + text[min(at+len(line)+1, len(text)):]
		}
		at += len(line) + 1
	}
	return nil, text
}

// addOwnNames gives the task a host name. The names and addresses that mean this computer then mean the task,
// except those that a rule names.
func (s *survey) addOwnNames(p *plan, taskID string, rules []hostPattern) {
	p.HostName = "kule-" + taskID
	hosts := "127.0.0.1 localhost\n::1 localhost\n"
	isFree := func(name string) bool {
		isRuled := func(h hostPattern) bool { return h.host != "" && h.matches(target{name, h.port}) }
		return name != "localhost" && len(p.OwnNames) < maxOwnNames && !slices.Contains(p.OwnNames, name) && !slices.ContainsFunc(rules, isRuled)
	}
	add := func(address, name string) {
		if name, err := parseHost(name); err == nil && isFree(name) {
			hosts, p.OwnNames = hosts+address+" "+name+"\n", append(p.OwnNames, name)
		}
	}
	add("127.0.1.1", p.HostName)
	computer, _ := os.Hostname()
	add("127.0.1.1", computer)
	if p.Network == proxiedNetwork {
		for _, addr := range computersAddresses() {
			if isFree(addr.String()) {
				p.OwnNames = append(p.OwnNames, addr.String())
			}
		}
	}
	data, _ := readSmallFile("/etc/hosts", maxSettingsSize) // a larger one only blocks advertising
	for line := range strings.Lines(string(data)) {
		line, _, _ = strings.Cut(line, "#")
		if len(p.OwnNames) == maxOwnNames {
			break
		} else if words := strings.Fields(line); len(words) > 1 {
			if addr, _ := netip.ParseAddr(words[0]); addr.IsLoopback() || slices.Contains(p.OwnNames, words[0]) {
				for _, name := range words[1:] {
					add(words[0], name)
				}
			}
		}
	}
	s.cover("/etc/hosts", []byte(hosts))
}

// computersAddresses lists the IPv4 addresses of every interface but loopback, with one request.
func computersAddresses() (addrs []netip.Addr) {
	const indexAt, loopbackIndex = 4, "\x01\x00\x00\x00"
	table, _ := syscall.NetlinkRIB(syscall.RTM_GETADDR, syscall.AF_INET)
	messages, _ := syscall.ParseNetlinkMessage(table)
	for _, m := range messages {
		attrs, _ := syscall.ParseNetlinkRouteAttr(&m)
		for _, attr := range attrs {
			if addr, ok := netip.AddrFromSlice(attr.Value); ok && attr.Attr.Type == syscall.IFA_LOCAL && string(m.Data[indexAt:indexAt+4]) != loopbackIndex {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}
