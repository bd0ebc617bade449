// The supervisor's watch on macOS, which has no namespaces: which processes are the run's, and where they listen.

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	macWatchInterval = 500 * time.Millisecond
	lsofTimeout      = 10 * time.Second
	// runVariable holds the plan's tag, by which a daemon is known after it has left its parent and session.
	runVariable = "KULE_RUN"
)

type macProcess struct {
	pid, parent, session int
	started              int64 // with pid, it names one process for good
}

// runProcesses are the processes of one run. root is the supervisor, which leads their session and is not one of them.
type runProcesses struct {
	system macSystem
	root   int
	tag    string

	mu    sync.Mutex    // held through each look, so that a signal for the run never hits lsof
	known map[int]int64 // when each started
}

// members gives those alive now. One that loses its parent, its session and the variable between two calls is missed.
func (f *runProcesses) members() ([]int, error) {
	all, err := f.system.processes()
	if err != nil {
		return nil, fmt.Errorf("cannot list processes: %w", err)
	}
	found := map[int]int64{}
	var pids []int
	if i := slices.IndexFunc(all, func(p macProcess) bool { return p.pid == f.root }); i >= 0 {
		began := all[i].started
		all = slices.DeleteFunc(all, func(p macProcess) bool { return p.pid == f.root || p.started < began && p.session != f.root })
	}
	mark := []byte("\x00" + runVariable + "=" + f.tag + "\x00")
	for before := -1; before < len(pids); {
		before = len(pids)
		all = slices.DeleteFunc(all, func(p macProcess) bool {
			started, known := f.known[p.pid]
			_, child := found[p.parent]
			_, inSession := found[p.session]
			member := known && started == p.started || child || inSession || p.parent == f.root || p.session == f.root ||
				before == 0 && bytes.Contains(f.system.startBlock(p.pid), mark)
			if member {
				found[p.pid], pids = p.started, append(pids, p.pid)
			}
			return member
		})
	}
	f.known = found
	return pids, nil
}

// signal reports whether any member was left to signal. If they cannot be listed, it signals the command's process group.
func (f *runProcesses) signal(command int, sig syscall.Signal) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	pids, err := f.members()
	if err != nil {
		unix.Kill(-command, sig)
	}
	for _, pid := range pids {
		unix.Kill(pid, sig)
	}
	return len(pids) > 0
}

func (f *runProcesses) end(command int) {
	const maxRounds = 200 // a process can be stuck in the kernel
	for i := 0; i < maxRounds && f.signal(command, unix.SIGKILL); i++ {
		time.Sleep(5 * time.Millisecond)
	}
}

// A macListener is a listening TCP socket, as the supervisor reports it to kule.
type macListener struct {
	PID     int
	Program string
	Port    uint16
	Wide    bool // it can be reached from the network
}

// listeners asks lsof, since only libproc knows, and kule has no cgo.
func (m macSystem) listeners(pids []int) ([]macListener, error) {
	// lsof ends with 1 both when it finds nothing and when it fails. Finding this socket tells the two apart.
	control, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	list := strconv.Itoa(unix.Getpid())
	for _, pid := range pids {
		list += "," + strconv.Itoa(pid)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lsofTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, m.lsof, "-nPw", "-Fpcn", "-a", "-p", list, "-iTCP", "-sTCP:LISTEN")
	cmd.Dir = "/"
	out, err := cmd.Output()
	found := parseListeners(string(out))
	isControl := func(l macListener) bool { return l.Port == portOf(control) && !l.Wide }
	if !slices.ContainsFunc(found, isControl) {
		return nil, fmt.Errorf("%s does not list listening ports: %w", m.lsof, cmp.Or(err, errors.New("it misses kule's own")))
	}
	return slices.DeleteFunc(found, isControl), nil
}

// parseListeners reads lsof's fields: pPID, cPROGRAM, and nADDRESS:PORT for each socket. What is not plainly loopback is wide.
func parseListeners(text string) (found []macListener) {
	var l macListener
	for line := range strings.Lines(text) {
		switch value := strings.TrimSuffix(line[1:], "\n"); line[0] {
		case 'p':
			l.PID, _ = strconv.Atoi(value)
		case 'c':
			l.Program = value
		case 'n':
			host, port, _ := net.SplitHostPort(value)
			addr, _ := netip.ParseAddr(host)
			l.Port, _ = parsePort(port)
			l.Wide = !addr.IsLoopback()
			if l.PID > 1 {
				found = append(found, l)
			}
		}
	}
	return found
}

// A serverReport is one look at the run's servers. Those that are Wide have been stopped.
type serverReport struct {
	Listeners []macListener
	Failure   string // why the whole run has been stopped
}

// watch keeps track of the run's processes for as long as the supervisor lives. Unless reports is -1, it holds servers to loopback too.
// reports must not block: kule may be suspended.
func (f *runProcesses) watch(command, reports int) {
	var last serverReport
	for range time.Tick(macWatchInterval) {
		f.mu.Lock()
		pids, err := f.members()
		var report serverReport
		if reports >= 0 {
			report = f.stopWideServers(pids, err)
		}
		if report.Failure != last.Failure || !slices.Equal(report.Listeners, last.Listeners) {
			data, _ := json.Marshal(report)
			unix.Write(reports, data)
		}
		f.mu.Unlock()
		last = report
		if report.Failure != "" {
			f.end(command)
		}
	}
}

func (f *runProcesses) stopWideServers(pids []int, err error) (report serverReport) {
	if err == nil {
		report.Listeners, err = f.system.listeners(pids)
	}
	if err != nil {
		report.Failure = err.Error()
	}
	if slices.ContainsFunc(report.Listeners, func(l macListener) bool { return l.Wide }) {
		// lsof takes time, in which a number can pass to a process that is not the run's.
		if current, err := f.members(); err == nil {
			pids = current
		}
	}
	for _, l := range report.Listeners {
		if l.Wide && slices.Contains(pids, l.PID) {
			unix.Kill(l.PID, unix.SIGKILL)
		}
	}
	return report
}

// followMac is kule's side of the watch: it says what the supervisor found.
func (list serverList) followMac(reports io.Reader) {
	const firstEphemeral = 49152 // tests and helpers get such ports by asking for any
	var served []uint16
	for in := json.NewDecoder(reports); ; {
		var report serverReport
		if in.Decode(&report) != nil {
			return
		}
		if report.Failure != "" {
			list.say("sandbox", "stopped the run, whose servers cannot be held to loopback: "+report.Failure)
			list.say("hint", "--no-publish runs it without listening")
		}
		var ports []uint16
		for _, l := range report.Listeners {
			if l.Wide {
				list.say("sandbox", fmt.Sprintf("stopped %s: it listened beyond loopback, on port %d", l.Program, l.Port))
				list.say("hint", "tell it to listen on 127.0.0.1")
			} else if l.Port < firstEphemeral && !slices.Contains(ports, l.Port) {
				ports = append(ports, l.Port)
				if !slices.Contains(served, l.Port) {
					list.announce(publishedServer{Port: l.Port, HostPort: l.Port}, "")
				}
			}
		}
		for _, port := range served {
			if !slices.Contains(ports, port) {
				list.withdraw(port)
			}
		}
		served = ports
	}
}
