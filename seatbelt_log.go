// What Seatbelt refused, read from the system log. The task chose the names in it.

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	// The log is read this often, so that the reading after a long run is short.
	logInterval = 30 * time.Second
	logTimeout  = 10 * time.Second
	maxLogSize  = 32 << 20 // of one reading
	maxRefusals = 10_000   // of one run
)

// followRefusals reads the log until finish is called, which gives each refusal once, and the first failure.
func (m macSystem) followRefusals(tag string) (finish func() (refusals, error)) {
	var all refusals
	var failure error
	ended, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		seen := map[[2]string]bool{}
		for since, last := time.Now(), false; !last; {
			select {
			case <-ended:
				last = true
			case <-time.After(logInterval):
			}
			began := time.Now()
			found, err := m.readRefusals(tag, began.Sub(since))
			since, failure = began, cmp.Or(failure, err)
			for _, r := range found {
				if key := [2]string{r.Operation, string(r.Path)}; !seen[key] && len(all) < maxRefusals {
					seen[key], all = true, append(all, r)
				}
			}
		}
	}()
	return func() (refusals, error) {
		close(ended)
		<-done
		return all, failure
	}
}

// readRefusals looks back over span. It does not stream, since a stream misses its first moments and would outlive a killed kule.
func (m macSystem) readRefusals(tag string, span time.Duration) (found refusals, err error) {
	const overlap = 3 // seconds
	ctx, cancel := context.WithTimeout(context.Background(), logTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, m.log, "show", "--style", "ndjson", "--last", fmt.Sprint(int(span.Seconds())+overlap, "s"),
		"--predicate", `eventMessage ENDSWITH "`+tag+`"`)
	var out logOutput
	cmd.Stdout, cmd.WaitDelay = &out, time.Second
	if err = runMacProgram(cmd); ctx.Err() != nil {
		err = fmt.Errorf("%s took over %v", m.log, logTimeout)
	} else if len(out) > maxLogSize {
		err = fmt.Errorf("the run has over %s in it", humanSize(maxLogSize))
	}
	for line := range bytes.Lines(out) {
		if r, ok := parseSeatbeltReport(line, tag); ok {
			found = append(found, r)
		}
	}
	return found, err
}

type logOutput []byte

func (o *logOutput) Write(data []byte) (int, error) {
	if len(*o) <= maxLogSize {
		*o = append(*o, data...)
	}
	return len(data), nil
}

// parseSeatbeltReport reads a JSON line whose message is "Sandbox: NAME(PID) deny(1) OPERATION TARGET\nTAG".
func parseSeatbeltReport(line []byte, tag string) (r sandboxRefusal, ok bool) {
	var entry struct{ EventMessage, Timestamp string }
	if json.Unmarshal(line, &entry) != nil {
		return r, false
	}
	text, tagged := strings.CutSuffix(entry.EventMessage, "\n"+tag)
	_, text, _ = strings.Cut(text, "Sandbox: ") // after "3 duplicate reports for "
	who, text, _ := strings.Cut(text, ") deny(")
	_, text, _ = strings.Cut(text, ") ")
	operation, subject, _ := strings.Cut(text, " ")
	pid := strings.LastIndexByte(who, '(')
	if !tagged || pid < 0 || operation == "" || isSeatbeltNoise(operation, subject) {
		return r, false
	}
	r = sandboxRefusal{Operation: operation, Path: storedPath(subject), Program: who[:pid]}
	switch {
	case strings.HasPrefix(operation, "file-read"), operation == "file-test-existence", strings.HasPrefix(operation, "process-exec"):
		r.Operation = "read"
	case strings.HasPrefix(operation, "file-write"):
		r.Operation = "write"
	case operation == "network-outbound":
		r.Operation = "connect"
	case operation == "network-bind", operation == "network-inbound":
		r.Operation = "listen"
	}
	var err error
	if r.Time, err = time.Parse("2006-01-02 15:04:05.999999-0700", entry.Timestamp); err != nil {
		r.Time = time.Now()
	}
	return r, true
}

// isSeatbeltNoise reports whether a refusal is one that nearly every program meets and ignores.
func isSeatbeltNoise(operation, subject string) bool {
	const operations = "sysctl-read system-info iokit-get-properties user-preference-read"
	const subjects = `com.apple.logd com.apple.diagnosticd com.apple.analyticsd com.apple.bsd.dirhelper com.apple.system.logger
		com.apple.SystemConfiguration. cfprefs /private/var/run/syslog /dev/dtracehelper /.CFUserTextEncoding /Library/Preferences`
	return slices.Contains(strings.Fields(operations), operation) ||
		slices.ContainsFunc(strings.Fields(subjects), func(part string) bool { return strings.Contains(subject, part) })
}

// seatbeltServices pairs part of a service's name with a word for what it does.
const seatbeltServices = `SecurityServer keychain  securityd keychain  pasteboard clipboard  launchservicesd launching-apps
	.lsd. launching-apps  appleevents launching-apps  dnssd dns  mDNSResponder dns  trustd certificates
	AGXDevice gpu  IOAccel gpu  IGAccel gpu  AMDRadeon gpu  IOSurface gpu  MTLCompiler gpu`

// explainOnMac adds the reason, and the options that would allow it.
func (refused *sandboxRefusal) explainOnMac(p *plan, host hostPaths) {
	name := string(refused.Path)
	switch onFile := refused.Operation == "read" || refused.Operation == "write"; {
	case onFile && within(name, host.folder):
		refused.Why = "the-real-folder"
	case onFile:
		write := refused.Operation == "write"
		reach := p.reach(name, write, host)
		if write && !pathExists(name) {
			name = path.Dir(name)
		}
		refused.Why, refused.Flag = reach.why, host.optionToOpen(reach, name)
	case refused.Operation == "listen" && strings.HasPrefix(name, "local:") && p.Network == proxiedNetwork && !p.Listens:
		refused.Why, refused.Flag = "not-published", "--publish"
	default:
		for pair := range slices.Chunk(strings.Fields(seatbeltServices), 2) {
			if strings.Contains(name, pair[0]) {
				refused.Why = pair[1]
			}
		}
		if refused.Why == "gpu" && !p.GPU {
			refused.Flag = "--gpu"
		}
	}
}
