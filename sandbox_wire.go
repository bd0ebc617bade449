// The messages between kule and its supervisor, over a socket that the command never holds.

package main

import (
	"encoding/binary"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

type messageKind uint32

const (
	// From kule.
	msgPlan        messageKind = iota + 1 // data: the plan
	msgStart                              // the plan's files are written, and the command may start
	msgSignal                             // value: a signal for the command
	msgSignalGroup                        // value: a signal for its process group
	msgSignalAll                          // value: a signal for everything in the run
	msgResume                             // value: 1 to give the command the terminal first
	msgSocket                             // value: a socketKind to make in the task's network; the answer is a msgSocket too
	msgJoin                               // fds: a connection to another kule, which sends a msgPlan with its command, and the command's three descriptors

	// From the supervisor.
	msgReady    // the namespaces work; fds: as in handedOut
	msgTerminal // fds: the pty's master
	msgWatch    // fds: seccomp's listener
	msgStopped  // value: the signal that stopped the command
	msgFailed   // value: the exit code; data: the cause, then NUL and a hint
	msgExited   // value: the exit code; data: the ports that were left open; nothing of the run is left
)

type message struct {
	kind  messageKind
	value int
	data  []byte
	fds   []int
}

// A messageConn is one end of the socket. It blocks in the kernel, which wakes faster than Go's poller.
type messageConn struct {
	fd      int
	sending sync.Mutex
}

const messageHeader = 12

func newMessageConn() (ours *messageConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return &messageConn{fd: fds[0]}, os.NewFile(uintptr(fds[1]), "supervisor"), nil
}

func (c *messageConn) send(m message) error {
	buf := make([]byte, 0, messageHeader+len(m.data))
	for _, field := range []int{int(m.kind), m.value, len(m.data)} {
		buf = binary.NativeEndian.AppendUint32(buf, uint32(field))
	}
	buf = append(buf, m.data...)
	var rights []byte
	if len(m.fds) > 0 {
		rights = unix.UnixRights(m.fds...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	for len(buf) > 0 {
		n, err := ignoringEINTR(func() (int, error) { return unix.SendmsgN(c.fd, buf, rights, nil, 0) })
		if err != nil {
			return err
		}
		buf, rights = buf[n:], nil
	}
	return nil
}

func (c *messageConn) receive() (m message, err error) {
	header := make([]byte, messageHeader)
	if m.fds, err = c.readFull(header); err != nil {
		return m, err
	}
	m.kind = messageKind(binary.NativeEndian.Uint32(header))
	m.value = int(int32(binary.NativeEndian.Uint32(header[4:])))
	m.data = make([]byte, binary.NativeEndian.Uint32(header[8:]))
	_, err = c.readFull(m.data)
	return m, err
}

// readFull fills buf, and returns the descriptors that came with the bytes.
func (c *messageConn) readFull(buf []byte) (fds []int, err error) {
	control := make([]byte, unix.CmsgSpace(8*4))
	for len(buf) > 0 {
		var controlLen int
		n, err := ignoringEINTR(func() (n int, err error) {
			n, controlLen, _, _, err = unix.Recvmsg(c.fd, buf, control, receiveFlags)
			return n, err
		})
		switch {
		case err != nil:
			return nil, err
		case n == 0:
			return nil, io.EOF
		}
		buf = buf[n:]
		if parts, _ := unix.ParseSocketControlMessage(control[:controlLen]); len(parts) > 0 {
			fds, _ = unix.ParseUnixRights(&parts[0])
		}
	}
	for _, fd := range fds {
		unix.CloseOnExec(fd)
	}
	return fds, nil
}

// errorMessage sends an error to kule with its hint and exit code. errorIn reads it.
func errorMessage(err error) message {
	return message{kind: msgFailed, value: exitCodeOf(err, exitKuleFailed), data: []byte(err.Error() + "\x00" + hintOf(err))}
}

// A codec encodes or decodes a launch, so that its fields are listed only once.
// encoding/gob would add about 0.6 ms to every start, and JSON holds only UTF-8 paths.
type codec struct {
	data    []byte
	reading bool
}

func (l *launch) code(c *codec) {
	p := l.Plan
	c.bools(&l.Foreground, &l.Joinable, &p.Brokered, &p.GPU, &p.Trace, &p.Beside, &p.Preferences, &p.Listens)
	c.strings((*string)(&p.Isolation), (*string)(&p.Network), &p.Tag, &p.Copy, &p.Home, &p.Tmp, &p.FilesDir, &p.Dir)
	codeNumber(c, &p.ABI)
	codeNumber(c, &p.ProxyPort)
	codeList(c, &p.LocalPorts, func(port *uint16) { codeNumber(c, port) })
	codeList(c, &p.Argv, func(s *string) { c.strings(s) })
	codeList(c, &p.Env, func(s *string) { c.strings(s) })
	codeList(c, &p.Links, func(l *hostLink) { c.strings(&l.Path, &l.Target) })
	c.strings(&p.InheritDir, &p.HostName)
	codeList(c, &p.OwnNames, func(s *string) { c.strings(s) })
	codeList(c, &p.Absent, func(s *string) { c.strings(s) })
	codeNumber(c, &p.TopLayer)
	for _, grants := range []*[]grant{&p.Grants, &p.Clones} {
		codeList(c, grants, func(g *grant) {
			c.strings(&g.Host, &g.Path, (*string)(&g.Access), &g.Why, (*string)(&g.Origin))
			c.bools(&g.Optional)
		})
	}
	codeList(c, &p.Files, func(f *planFile) { // kule writes their data itself
		c.strings(&f.Name, &f.Over, &f.Variable)
		c.bools(&f.Program)
	})
}

func (l launch) encode() []byte {
	var c codec
	l.code(&c)
	return c.data
}

// decodeLaunch trusts data, which only kule can send. If it were cut short, the supervisor would die and run nothing.
func decodeLaunch(data []byte) launch {
	l := launch{Plan: &plan{}}
	l.code(&codec{data: data, reading: true})
	return l
}

func codeNumber[T int | uint16](c *codec, n *T) {
	if c.reading {
		*n, c.data = T(binary.NativeEndian.Uint64(c.data)), c.data[8:]
	} else {
		c.data = binary.NativeEndian.AppendUint64(c.data, uint64(*n))
	}
}

func codeList[T any](c *codec, list *[]T, each func(*T)) {
	size := len(*list)
	if codeNumber(c, &size); c.reading {
		*list = make([]T, size)
	}
	for i := range *list {
		each(&(*list)[i])
	}
}

func (c *codec) strings(all ...*string) {
	for _, s := range all {
		size := len(*s)
		if codeNumber(c, &size); c.reading {
			*s, c.data = string(c.data[:size]), c.data[size:]
		} else {
			c.data = append(c.data, *s...)
		}
	}
}

func (c *codec) bools(all ...*bool) {
	for _, b := range all {
		n := 0
		if *b {
			n = 1
		}
		if codeNumber(c, &n); c.reading {
			*b = n == 1
		}
	}
}
