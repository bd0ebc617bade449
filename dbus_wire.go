// D-Bus's wire format. Callers know each signature, so they write and read value by value.

package main

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
)

const maxBusMessage = 1 << 20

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
	_ // the sender
	busFieldSignature
)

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

func (call busCall) encode(serial uint32) []byte {
	var body busWriter
	if call.args != nil {
		call.args(&body)
	}
	w := busWriter{[]byte{'l', busMethodCall, 0, 1}}
	w.uint32(uint32(len(body.data)))
	w.uint32(serial)
	field := func(code byte, signature string, write func(string), value string) {
		w.align(8)
		w.data = append(w.data, code)
		w.signature(signature)
		write(value)
	}
	dot := strings.LastIndexByte(call.method, '.')
	w.array(8, func() {
		field(busFieldDestination, "s", w.string, call.service)
		field(busFieldPath, "o", w.string, call.path)
		field(busFieldInterface, "s", w.string, call.method[:dot])
		field(busFieldMember, "s", w.string, call.method[dot+1:])
		field(busFieldSignature, "g", w.signature, call.in)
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
	for start := r.pos; r.err == nil && uint32(r.pos-start) < length; {
		element()
	}
}

func (r *busReader) strings() (list []string) {
	r.array(4, func() { list = append(list, r.string()) })
	return list
}

// basic reads a variant's value, which must be text or a number.
func (r *busReader) basic(signature string) (text string, number uint32) {
	switch signature {
	case "s", "o":
		return r.string(), 0
	case "g":
		return r.signature(), 0
	case "u":
		return "", r.uint32()
	case "ay":
		return string(r.bytes()), 0
	}
	r.err = errBusMessage
	return "", 0
}

type busMessage struct {
	kind                               byte
	replyTo                            uint32
	path, member, errorName, signature string
	body                               *busReader
}

func readBusMessage(in io.Reader) (*busMessage, error) {
	r := &busReader{data: make([]byte, 16), order: binary.LittleEndian}
	if _, err := io.ReadFull(in, r.data); err != nil {
		return nil, err
	}
	endian := r.byte()
	if endian == 'B' {
		r.order = binary.BigEndian
	}
	fieldsSize := (uint64(r.order.Uint32(r.data[12:])) + 7) &^ 7
	size := fieldsSize + uint64(r.order.Uint32(r.data[4:]))
	if endian != 'B' && endian != 'l' || size > maxBusMessage {
		return nil, errBusMessage
	}
	r.data = append(r.data, make([]byte, size)...)
	if _, err := io.ReadFull(in, r.data[16:]); err != nil {
		return nil, err
	}
	m := &busMessage{kind: r.byte(), body: r}
	r.take(10) // flags, version, body size, serial
	r.array(8, func() {
		r.align(8)
		code := r.byte()
		switch text, number := r.basic(r.signature()); code {
		case busFieldPath:
			m.path = text
		case busFieldMember:
			m.member = text
		case busFieldErrorName:
			m.errorName = text
		case busFieldReplyTo:
			m.replyTo = number
		case busFieldSignature:
			m.signature = text
		}
	})
	r.align(8)
	return m, r.err
}
