// A small client for the session's D-Bus: connect to one service, call its methods, wait for its signal.

package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	busTimeout       = 25 * time.Second // the customary one, which leaves a service time to start
	maxQueuedSignals = 64
	busDaemon        = "org.freedesktop.DBus"
	busDaemonPath    = "/org/freedesktop/DBus"

	busNoOwner   = busDaemon + ".Error.NameHasNoOwner"
	busNoService = busDaemon + ".Error.ServiceUnknown"
)

var errNoBus = errors.New("there is no session bus")

// A busConn accepts messages only from the bus and one peer, since any client may send a reply or a signal to any other.
type busConn struct {
	net.Conn
	in      *bufio.Reader
	peer    string // the service's unique name, which the bus writes into all that it sends
	serial  uint32
	signals []*busMessage // the peer's, that came during a call
}

// A busCall is one method call. in and out are the signatures of what args writes and reply reads.
type busCall struct {
	path   string
	method string // with its interface
	in     string
	args   func(*busWriter)
	out    string
	reply  func(*busReader)
}

type busError struct{ name, text string }

func (e busError) Error() string { return e.name + ": " + e.text }

func isBusError(err error, name string) bool {
	e, ok := errors.AsType[busError](err)
	return ok && e.name == name
}

func sessionBusAddress() string {
	if address := os.Getenv("DBUS_SESSION_BUS_ADDRESS"); address != "" {
		return address
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		return "unix:path=" + url.PathEscape(dir+"/bus")
	}
	return ""
}

// busSockets gives the Unix sockets among a bus's addresses. Other transports are not supported.
func busSockets(addresses string) (sockets []string) {
	for address := range strings.SplitSeq(addresses, ";") {
		options, isUnix := strings.CutPrefix(address, "unix:")
		for option := range strings.SplitSeq(options, ",") {
			key, value, _ := strings.Cut(option, "=")
			value, err := url.PathUnescape(value)
			switch {
			case !isUnix || err != nil || value == "" || strings.Contains(value, "\x00"):
			case key == "path" && value[0] == '@': // which Go would take for an abstract name
				sockets = append(sockets, "./"+value)
			case key == "path":
				sockets = append(sockets, value)
			case key == "abstract":
				sockets = append(sockets, "@"+value)
			}
		}
	}
	return sockets
}

// dialBus takes the first address that admits the user.
func dialBus(addresses string) (*busConn, error) {
	failure := errNoBus
	for _, socket := range busSockets(addresses) {
		conn, err := net.DialTimeout("unix", socket, busTimeout)
		if err != nil {
			continue
		}
		c := &busConn{Conn: conn, in: bufio.NewReader(conn)}
		err = c.greet()
		if err == nil {
			return c, nil
		}
		conn.Close()
		failure = fmt.Errorf("the session bus at %s: %w", socket, err)
	}
	return nil, failure
}

func (c *busConn) greet() error {
	c.SetDeadline(time.Now().Add(busTimeout))
	if _, err := fmt.Fprintf(c, "\x00AUTH EXTERNAL %x\r\n", strconv.Itoa(os.Geteuid())); err != nil {
		return err
	}
	if line, err := c.in.ReadSlice('\n'); err != nil || !strings.HasPrefix(string(line), "OK ") {
		return errors.New("it does not admit this user")
	}
	if _, err := fmt.Fprint(c, "BEGIN\r\n"); err != nil {
		return err
	}
	return c.askBus("Hello", "", nil, "s", nil)
}

// dialService connects to the owner of a name, which the bus starts if it must.
func dialService(addresses, name string) (*busConn, error) {
	c, err := dialBus(addresses)
	if err != nil {
		return nil, err
	}
	findOwner := func() error {
		return c.askBus("GetNameOwner", "s", func(w *busWriter) { w.string(name) }, "s", func(r *busReader) { c.peer = r.string() })
	}
	err = findOwner()
	if isBusError(err, busNoOwner) {
		err = c.askBus("StartServiceByName", "su", func(w *busWriter) {
			w.string(name)
			w.uint32(0) // no flags
		}, "u", nil)
		if err == nil {
			err = findOwner()
		}
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *busConn) askBus(method, in string, args func(*busWriter), out string, reply func(*busReader)) error {
	return c.call(busDaemon, busCall{busDaemonPath, busDaemon + "." + method, in, args, out, reply})
}

// call is answered by the one that it goes to, or with an error by the bus.
func (c *busConn) call(to string, call busCall) error {
	c.serial++
	c.SetDeadline(time.Now().Add(busTimeout))
	if _, err := c.Write(call.encode(to, c.serial)); err != nil {
		return err
	}
	for {
		m, err := readBusMessage(c.in)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", call.method, err)
		case m.kind == busSignal && m.sender == c.peer && len(c.signals) < maxQueuedSignals:
			c.signals = append(c.signals, m)
		case m.replyTo != c.serial:
		case m.kind == busErrorReply && (m.sender == to || m.sender == busDaemon):
			return m.asError()
		case m.kind != busReply || m.sender != to:
		case m.signature != call.out:
			return fmt.Errorf("%s answered with %q, not %q", call.method, m.signature, call.out)
		default:
			if call.reply != nil {
				call.reply(m.body)
			}
			return m.body.err
		}
	}
}

func (m *busMessage) asError() error {
	if strings.HasPrefix(m.signature, "s") {
		return busError{m.errorName, m.body.string()}
	}
	return busError{m.errorName, "no reason was given"}
}

// watch subscribes to the signals of one of the peer's objects.
func (c *busConn) watch(path string) error {
	rule := "type='signal',sender='" + c.peer + "',path='" + path + "'"
	return c.askBus("AddMatch", "s", func(w *busWriter) { w.string(rule) }, "", nil)
}

// awaitSignal takes the signal's name with its interface.
func (c *busConn) awaitSignal(path, signal string, wait time.Duration) (m *busMessage, err error) {
	c.SetDeadline(time.Now().Add(wait))
	for {
		if len(c.signals) > 0 {
			m, c.signals = c.signals[0], c.signals[1:]
		} else if m, err = readBusMessage(c.in); err != nil {
			return nil, err
		}
		if m.kind == busSignal && m.sender == c.peer && m.path == path && m.iface+"."+m.member == signal {
			return m, nil
		}
	}
}

// callDesktop makes one call to a service whose object and interface are named after it.
func callDesktop(service, method, in string, args func(*busWriter), out string) error {
	c, err := dialService(sessionBusAddress(), service)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.call(c.peer, busCall{"/" + strings.ReplaceAll(service, ".", "/"), service + "." + method, in, args, out, nil})
}

const (
	maxBusMessage     = 128 << 20 // the protocol's limit
	maxKeptBusMessage = 1 << 20   // a longer one is passed over
	maxBusNesting     = 64
	busVersion        = 1
)

// Kinds of message.
const (
	busMethodCall = iota + 1
	busReply
	busErrorReply
	busSignal
)

// Header fields.
const (
	busFieldPath = iota + 1
	busFieldInterface
	busFieldMember
	busFieldErrorName
	busFieldReplyTo
	busFieldDestination
	busFieldSender
	busFieldSignature
)

// busFieldTypes has each header field's type at its code. No field has the code 0.
const busFieldTypes = "-osssussg"

var errBusMessage = errors.New("malformed D-Bus message")

type busWriter struct{ data []byte }

func (w *busWriter) align(n int) {
	for len(w.data)%n != 0 {
		w.data = append(w.data, 0)
	}
}

func (w *busWriter) uint32(n uint32) {
	w.align(4)
	w.data = binary.LittleEndian.AppendUint32(w.data, n)
}

func (w *busWriter) bytes(s string) {
	w.uint32(uint32(len(s)))
	w.data = append(w.data, s...)
}

// string writes a string or an object path.
func (w *busWriter) string(s string) {
	w.bytes(s)
	w.data = append(w.data, 0)
}

// signature also starts a variant, whose value follows.
func (w *busWriter) signature(s string) {
	w.data = append(append(append(w.data, byte(len(s))), s...), 0)
}

func (w *busWriter) array(alignment int, elements func()) {
	w.uint32(0)
	length := len(w.data) - 4
	w.align(alignment)
	start := len(w.data)
	elements()
	binary.LittleEndian.PutUint32(w.data[length:], uint32(len(w.data)-start))
}

func (w *busWriter) strings(list ...string) {
	w.array(4, func() {
		for _, s := range list {
			w.string(s)
		}
	})
}

// variantEntry starts an entry of an a{sv}.
func (w *busWriter) variantEntry(key, signature string) {
	w.align(8)
	w.string(key)
	w.signature(signature)
}

// field starts a header field, whose value follows.
func (w *busWriter) field(code byte) *busWriter {
	w.align(8)
	w.data = append(w.data, code)
	w.signature(busFieldTypes[code : code+1])
	return w
}

func (call busCall) encode(to string, serial uint32) []byte {
	var body busWriter
	if call.args != nil {
		call.args(&body)
	}
	w := busWriter{[]byte{'l', busMethodCall, 0, busVersion}}
	w.uint32(uint32(len(body.data)))
	w.uint32(serial)
	dot := strings.LastIndexByte(call.method, '.')
	w.array(8, func() {
		w.field(busFieldDestination).string(to)
		w.field(busFieldPath).string(call.path)
		w.field(busFieldInterface).string(call.method[:dot])
		w.field(busFieldMember).string(call.method[dot+1:])
		w.field(busFieldSignature).signature(call.in)
	})
	w.align(8)
	return append(w.data, body.data...)
}

// A busReader gives zero values after its first error, which it keeps.
type busReader struct {
	data  []byte
	pos   int
	order binary.ByteOrder
	err   error
}

func (r *busReader) take(n uint32) []byte {
	if r.err != nil || uint64(n) > uint64(len(r.data)-r.pos) {
		r.err = errBusMessage
		return nil
	}
	r.pos += int(n)
	return r.data[r.pos-int(n) : r.pos]
}

func (r *busReader) align(n int) { r.take(uint32(-r.pos & (n - 1))) }

func (r *busReader) byte() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (r *busReader) uint32() uint32 {
	r.align(4)
	if b := r.take(4); b != nil {
		return r.order.Uint32(b)
	}
	return 0
}

func (r *busReader) bytes() []byte { return r.take(r.uint32()) }

func (r *busReader) string() string { return r.terminated(r.uint32()) }

func (r *busReader) signature() string { return r.terminated(uint32(r.byte())) }

func (r *busReader) terminated(n uint32) string {
	s := string(r.take(n))
	if r.byte() != 0 {
		r.err = errBusMessage
	}
	return s
}

func (r *busReader) array(alignment int, element func()) {
	length := r.uint32()
	r.align(alignment)
	start := r.pos
	for r.err == nil && uint32(r.pos-start) < length {
		element()
	}
	if uint32(r.pos-start) != length {
		r.err = errBusMessage
	}
}

func (r *busReader) strings() (list []string) {
	r.array(4, func() { list = append(list, r.string()) })
	return list
}

// busAlignment gives that of the type that starts with code, which is also a number's size, or 0 for no type.
func busAlignment(code byte) int {
	for power, codes := range []string{"ygv", "nq", "biuhsoa", "xtd({"} {
		if strings.IndexByte(codes, code) >= 0 {
			return 1 << power
		}
	}
	return 0
}

// cutBusType takes the first whole type off a signature. It is empty if there is none.
func cutBusType(signature string) (first, rest string) {
	open := 0
	for i, code := range []byte(signature) {
		if code == '(' || code == '{' {
			open++
		} else if code == ')' || code == '}' {
			open--
		}
		if open == 0 && code != 'a' {
			return signature[:i+1], signature[i+1:]
		}
	}
	return "", ""
}

// skip passes over values of any type, one for each in signature.
func (r *busReader) skip(signature string, depth int) {
	for signature != "" && r.err == nil {
		var kind string
		kind, signature = cutBusType(signature)
		if kind == "" || busAlignment(kind[0]) == 0 || depth > maxBusNesting {
			r.err = errBusMessage
			return
		}
		size := busAlignment(kind[0])
		r.align(size)
		switch kind[0] {
		case 's', 'o':
			r.string()
		case 'g':
			r.signature()
		case 'v':
			r.skip(r.signature(), depth+1)
		case '(', '{':
			r.skip(kind[1:len(kind)-1], depth+1)
		case 'a':
			length := r.uint32()
			r.align(busAlignment(kind[1]))
			r.take(length)
		default:
			r.take(uint32(size))
		}
	}
}

type busMessage struct {
	kind                                              byte
	serial, replyTo                                   uint32
	sender, path, iface, member, errorName, signature string
	body                                              *busReader
}

// readBusMessage gives a message of no kind for one that it passes over.
func readBusMessage(in io.Reader) (*busMessage, error) {
	const fixedSize = 16
	r := &busReader{data: make([]byte, fixedSize), order: binary.LittleEndian}
	if _, err := io.ReadFull(in, r.data); err != nil {
		return nil, err
	}
	endian, kind, _, version := r.byte(), r.byte(), r.byte(), r.byte()
	if endian == 'B' {
		r.order = binary.BigEndian
	}
	bodySize, serial, fieldsSize := r.uint32(), r.uint32(), r.order.Uint32(r.data[12:])
	size := (int64(fieldsSize)+7)&^7 + int64(bodySize)
	switch {
	case endian != 'B' && endian != 'l', version != busVersion, size > maxBusMessage:
		return nil, errBusMessage
	case size > maxKeptBusMessage:
		_, err := io.CopyN(io.Discard, in, size)
		return &busMessage{body: r}, err
	}
	r.data = append(r.data, make([]byte, size)...)
	if _, err := io.ReadFull(in, r.data[fixedSize:]); err != nil {
		return nil, err
	}
	m := &busMessage{kind: kind, serial: serial, body: r}
	r.array(8, func() { m.readField(r) })
	r.align(8)
	return m, r.err
}

// readField passes over a field that it does not know, as the protocol asks.
func (m *busMessage) readField(r *busReader) {
	r.align(8)
	code, signature := int(r.byte()), r.signature()
	if code < len(busFieldTypes) && signature != busFieldTypes[code:code+1] {
		r.err = errBusMessage
	}
	switch code {
	case busFieldPath:
		m.path = r.string()
	case busFieldInterface:
		m.iface = r.string()
	case busFieldMember:
		m.member = r.string()
	case busFieldErrorName:
		m.errorName = r.string()
	case busFieldReplyTo:
		m.replyTo = r.uint32()
	case busFieldSender:
		m.sender = r.string()
	case busFieldSignature:
		m.signature = r.signature()
	default:
		r.skip(signature, 0)
	}
}
