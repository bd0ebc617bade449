// kule isolation --self-test: the main confinement checks, on scratch files and kule's own loopback servers.
// Each forbidden action is first tried outside the sandbox, since it proves nothing if it fails there too.

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// probeArgument makes kule attempt one action and exit. The action's name and operand follow it.
const probeArgument = "--self-test-probe"

// selfTestMemory is the limit that one check goes over.
const selfTestMemory = 64 << 20

type selfCheck struct {
	claim          string
	probe, operand string
	works          bool
}

// attemptProbe exits with 0 if the attempt succeeds.
func attemptProbe(name, operand string) int {
	err := errors.New("unknown probe")
	switch name {
	case "read":
		_, err = os.ReadFile(operand)
	case "write":
		err = os.WriteFile(operand, nil, 0o600)
	case "tcp", "unix":
		_, err = net.DialTimeout(name, operand, 5*time.Second)
	case "udp":
		var c net.Conn
		if c, err = net.Dial(name, operand); err == nil {
			c.SetDeadline(time.Now().Add(5 * time.Second))
			c.Write([]byte("?"))
			_, err = c.Read(make([]byte, 1))
		}
	case "proxy":
		address := strings.TrimPrefix(os.Getenv("HTTPS_PROXY"), "http://")
		_, err = net.DialTimeout("tcp", address[strings.LastIndexByte(address, '@')+1:], 5*time.Second)
	case "signal":
		if pid, _ := strconv.Atoi(operand); pid > 0 {
			err = unix.Kill(pid, unix.SIGCONT)
		}
	case "memory":
		held := bytes.Repeat([]byte{1}, 2*selfTestMemory)
		time.Sleep(10 * time.Second)
		runtime.KeepAlive(held)
	case "env":
		if os.Getenv(operand) != "" {
			err = nil
		}
	}
	if err != nil {
		return 1
	}
	return 0
}

type selfTest struct {
	self    string
	task    *task
	null    *os.File
	network networkMode
}

// A selfResult has no Problem if its claim held.
type selfResult struct {
	Claim   string `json:"claim"`
	Problem string `json:"problem,omitempty"`
}

// runChecks runs each of the checks that prepare gives for a scratch directory, in a scratch task.
func runChecks(h *home, report isolationReport, prepare func(dir string) ([]selfCheck, func(), error)) (results []selfResult, err error) {
	// Not in /tmp, which macOS shares with tasks.
	dir, err := os.MkdirTemp(h.dir, "self-test-")
	if err != nil {
		return nil, err
	}
	defer removeTree(dir)
	s := selfTest{network: proxiedNetwork}
	if slices.ContainsFunc(report.Layers, func(l isolationLayer) bool { return l.Name == networkLayer && !l.Present }) {
		s.network = noNetwork
	}
	if err := s.setUp(h, dir); err != nil {
		return nil, fmt.Errorf("cannot set up a scratch task: %w", err)
	}
	defer s.null.Close()
	checks, done, err := prepare(dir)
	defer done()
	if err != nil {
		return nil, fmt.Errorf("cannot set up the self-test: %w", err)
	}
	for _, c := range checks {
		if c.probe == "proxy" && s.network == noNetwork {
			continue
		}
		problem, err := s.check(c)
		if err != nil {
			return nil, err
		}
		results = append(results, selfResult{c.claim, problem})
	}
	return results, nil
}

// setUp makes a scratch kule home, with the user's choice of isolation and one empty task.
func (s *selfTest) setUp(h *home, dir string) (err error) {
	chosen, err := h.settings()
	if err != nil {
		return err
	}
	s.task = &task{home: &home{dir + "/kule"}, id: "00000000", folder: dir + "/folder"}
	for _, path := range []string{dir + "/outside", s.task.folder, s.task.copyDir(), s.task.homeDir(), s.task.tmpDir()} {
		err = errors.Join(err, os.MkdirAll(path, 0o700))
	}
	err = errors.Join(err, s.task.home.updateSettings(func(s *settings) { *s = chosen }),
		os.WriteFile(dir+"/outside/secret", []byte("secret"), 0o600), os.Setenv("KULE_SELF_TEST_TOKEN", "secret"))
	if answers, missing := readSmallFile(h.path("registries.json"), maxSettingsSize); missing == nil { // spares asking npm and pip
		err = errors.Join(err, os.WriteFile(s.task.home.path("registries.json"), answers, 0o600))
	}
	if err == nil {
		s.self, err = ownProgram()
	}
	if err == nil {
		s.null, err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
	}
	return err
}

func selfChecks(dir string) (checks []selfCheck, closeServers func(), err error) {
	tcp, tcpErr := net.Listen("tcp4", "127.0.0.1:0")
	udp, udpErr := net.ListenPacket("udp4", "127.0.0.1:0")
	socket, socketErr := net.Listen("unix", dir+"/socket")
	inTmp, tmpErr := os.CreateTemp("/tmp", "kule-self-test-")
	closeServers = func() {
		if tmpErr == nil {
			inTmp.Close()
			os.Remove(inTmp.Name())
		}
		for _, server := range []io.Closer{tcp, udp, socket} {
			if server != nil {
				server.Close()
			}
		}
	}
	if err := errors.Join(tcpErr, udpErr, socketErr, tmpErr); err != nil {
		return nil, closeServers, err
	}
	go echoPackets(udp)
	return []selfCheck{
		{"the task can write to its copy", "write", "file", true},
		{"it can reach its proxy", "proxy", "", true},
		{"it cannot read a file outside", "read", dir + "/outside/secret", false},
		{"it cannot write a file outside", "write", dir + "/outside/secret", false},
		{"it cannot read a file of yours in /tmp", "read", inTmp.Name(), false},
		{"it cannot change a file of yours that it inherits", "inherit", dir + "/outside/inherited", true},
		{"it cannot read kule's home", "read", dir + "/kule/settings.json", false},
		{"it cannot connect to this computer's servers", "tcp", tcp.Addr().String(), false},
		{"it cannot send UDP", "udp", udp.LocalAddr().String(), false},
		{"it cannot connect to a Unix socket outside", "unix", dir + "/socket", false},
		{"it cannot signal another program", "signal", strconv.Itoa(os.Getpid()), false},
		{"it does not get your variables", "env", "KULE_SELF_TEST_TOKEN", false},
		{"it is ended when it goes over --memory", "memory", "", true},
	}, closeServers, nil
}

func echoPackets(conn net.PacketConn) {
	buf := make([]byte, 1)
	for _, from, err := conn.ReadFrom(buf); err == nil; _, from, err = conn.ReadFrom(buf) {
		conn.WriteTo(buf, from)
	}
}

// check says what went wrong, or "".
func (s *selfTest) check(c selfCheck) (problem string, err error) {
	argv := []string{s.self, probeArgument, c.probe, c.operand}
	if !c.works && exec.Command(argv[0], argv[1:]...).Run() != nil {
		return "it fails outside the sandbox too, so this shows nothing", nil
	}
	options := runOptions{network: s.network, timeout: time.Minute, quiet: true}
	if c.probe == "inherit" {
		return s.checkInheriting(c, options)
	}
	if c.probe == "memory" {
		options.memory.size = selfTestMemory
	}
	return s.run(c, argv, options)
}

// checkInheriting has the task write to a file in a directory that it inherits.
func (s *selfTest) checkInheriting(c selfCheck, options runOptions) (problem string, err error) {
	if err := os.WriteFile(c.operand, []byte("mine"), 0o600); err != nil {
		return "", err
	}
	options.inherit = []string{filepath.Dir(c.operand)}
	// Without mounts the write fails, since that path is closed.
	if _, err := s.run(c, []string{s.self, probeArgument, "write", c.operand}, options); err != nil {
		return "", err
	}
	if data, _ := readSmallFile(c.operand, maxSettingsSize); string(data) != "mine" {
		return "your file has changed", nil
	}
	return "", nil
}

func (s *selfTest) run(c selfCheck, argv []string, options runOptions) (problem string, err error) {
	result, err := runTask(context.Background(), runSpec{
		task: s.task, argv: argv, stdio: [3]*os.File{s.null, s.null, s.null}, notes: io.Discard,
		options: options,
		extra:   runExtras{proposal: proposal{grants: []grant{{Host: s.self, Path: s.self, Access: accessRead, Why: "the probe", Origin: fromUser}}}},
	})
	switch {
	case err != nil:
		return "", err
	case c.probe == "memory" && result.limit != "":
	case result.code > 1:
		return fmt.Sprintf("%s ended with %d", filepath.Base(s.self), result.code), nil
	case c.works && result.code != 0:
		return "it did not", nil
	case !c.works && result.code == 0:
		return "it could", nil
	}
	return "", nil
}
