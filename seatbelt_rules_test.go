// A reader of the part of Seatbelt's language that kule writes, with Seatbelt's precedence as others have reported it.
// It tests what the profile says, and not what Apple's kernel does.

package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// An sbForm is an atom, or a list whose head is in word.
type sbForm struct {
	word string
	args []sbForm
	list bool
}

type sbProfile struct {
	t      testing.TB
	rules  []sbForm
	params map[string]string
}

// An sbAttempt is an operation on a subject: a path, a service's name, or "tcp4 localhost:80".
type sbAttempt struct {
	operation, subject string
	vnode              string // REGULAR-FILE by default
	target             string // of a signal or of process-info
	extension          string
}

// readSeatbelt takes the arguments of sandbox-exec.
func readSeatbelt(t testing.TB, args []string) sbProfile {
	t.Helper()
	p := sbProfile{t: t, params: map[string]string{}}
	if args[0] != "-p" {
		t.Fatalf("no profile in %q", args)
	}
	for _, arg := range args[2:slices.Index(args, "--")] {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "-D"), "=")
		p.params[name] = value
	}
	stack := []sbForm{{word: "profile"}}
	for _, token := range regexp.MustCompile(`;.*|#?"[^"]*"|[()]|[^\s()]+`).FindAllString(args[1], -1) {
		top := &stack[len(stack)-1]
		switch {
		case token[0] == ';':
		case token == "(":
			stack = append(stack, sbForm{list: true})
		case token == ")":
			stack = stack[:len(stack)-1]
			stack[len(stack)-1].args = append(stack[len(stack)-1].args, *top)
		case top.word == "":
			top.word = token
		default:
			top.args = append(top.args, sbForm{word: strings.Trim(token, `#"`)})
		}
	}
	if len(stack) != 1 {
		t.Fatal("the profile's parentheses do not balance")
	}
	p.rules = stack[0].args[1:] // after (version 1)
	return p
}

// allows goes from the operation's own name through ever wider wildcards. In each, the last
// filtered rule that matches wins, and only without one does an unfiltered rule count.
func (p sbProfile) allows(a sbAttempt) bool {
	names := []string{a.operation}
	for parts := strings.Split(a.operation, "-"); len(parts) > 0; parts = parts[:len(parts)-1] {
		names = append(names, strings.Join(parts, "-")+"*")
	}
	for _, name := range names {
		for _, filtered := range []bool{true, false} {
			for _, rule := range slices.Backward(p.rules) {
				filters := slices.DeleteFunc(slices.Clone(rule.args), func(f sbForm) bool { return !f.list || f.word == "with" })
				named := slices.ContainsFunc(rule.args, func(f sbForm) bool { return !f.list && f.word == name })
				if named && filtered == (len(filters) > 0) && (!filtered || p.matches(sbForm{word: "require-any", args: filters}, a)) {
					return rule.word == "allow"
				}
			}
		}
	}
	// What (deny default) does not reach.
	return slices.ContainsFunc(strings.Fields("process-info nvram iokit-get-properties file-map-executable file-link system-fcntl"),
		func(prefix string) bool { return strings.HasPrefix(a.operation, prefix) })
}

func (p sbProfile) matches(f sbForm, a sbAttempt) bool {
	switch f.word {
	case "require-all":
		return !slices.ContainsFunc(f.args, func(f sbForm) bool { return !p.matches(f, a) })
	case "require-any":
		return slices.ContainsFunc(f.args, func(f sbForm) bool { return p.matches(f, a) })
	case "local", "remote":
		if f.word == "local" && a.operation == "network-outbound" {
			return true // every connection has a local end
		} else if f.args[0].word == "unix-socket" {
			return p.matches(f.args[1], a)
		}
		protocol, address, _ := strings.Cut(a.subject, " ")
		host, port, isIP := strings.Cut(address, ":")
		return isIP && (f.args[0].word == "ip" || strings.HasPrefix(protocol, f.args[0].word)) &&
			slices.Contains([]string{"*:*", "*:" + port, host + ":*", address}, f.args[1].word)
	}
	return slices.ContainsFunc(f.args, func(arg sbForm) bool {
		value, given := arg.word, true
		if arg.list {
			value, given = p.params[arg.args[0].word]
		}
		switch {
		case !given:
			p.t.Fatalf("no value for %v", arg)
		case f.word == "subpath":
			return within(a.subject, value)
		case f.word == "regex":
			return regexp.MustCompile(value).MatchString(a.subject)
		case f.word == "target":
			return a.target == value
		case f.word == "vnode-type":
			return a.vnode == value
		case f.word == "extension":
			return a.extension == value
		case f.word == "xpc-service-name-prefix", f.word == "xpc-service-name":
			name, isXPC := strings.CutPrefix(a.subject, "xpc ")
			return isXPC && (name == value || strings.HasSuffix(f.word, "-prefix") && strings.HasPrefix(name, value))
		case strings.HasSuffix(f.word, "-prefix"):
			return strings.HasPrefix(a.subject, value)
		case !slices.Contains(strings.Fields(`literal global-name local-name sysctl-name ipc-posix-name fcntl-command ioctl-command
			socket-domain socket-protocol iokit-connection iokit-registry-entry-class iokit-user-client-class`), f.word):
			p.t.Fatalf("unknown filter %s", f.word)
		}
		return a.subject == value || f.word == "ioctl-command" && a.target == value
	})
}

// want checks each of the operations, which are separated by spaces, on each subject.
func (p sbProfile) want(allowed bool, operations string, subjects ...string) {
	p.t.Helper()
	for operation := range strings.FieldsSeq(operations) {
		for _, subject := range subjects {
			p.wantAttempt(allowed, sbAttempt{operation: operation, subject: subject})
		}
	}
}

func (p sbProfile) wantAttempt(allowed bool, a sbAttempt) {
	p.t.Helper()
	if p.allows(a) != allowed {
		p.t.Errorf("%+v: want allowed to be %v", a, allowed)
	}
}

func TestSeatbeltReaderKeepsThePrecedence(t *testing.T) {
	t.Parallel()
	p := readSeatbelt(t, []string{"-p", `(version 1) (deny default)
		(allow file-read-data (subpath "/named")) (deny file-read* (subpath "/named"))
		(allow file-read* (subpath "/a")) (deny file-read* (subpath (param "B")))
		(deny file-write* (literal "/kept")) (allow file-write*)
		(allow network-outbound (local ip "localhost:*"))`, "-DB=/a/b", "--"})
	p.want(true, "file-read-data", "/named/x", "/a/x", "/a/bb")
	p.want(false, "file-read-data", "/a/b/x", "/other")
	p.want(false, "file-read-metadata", "/named/x")
	p.want(false, "file-write-data", "/kept")
	p.want(true, "file-write-data process-info-pidinfo", "/other")
	p.want(true, "network-outbound", "tcp4 far:443")
}
