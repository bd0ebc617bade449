// Secrets in requests and responses. The proxy puts a secret's value in place of its placeholder, in the credential
// headers of HTTPS requests to the secret's hosts. If a response repeats the value, the task gets stars in its place.

package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// hostSecrets are one host's secrets, with their values at one moment, and the filter for those values.
type hostSecrets struct {
	secrets []secret
	filter  secretFilter
}

// secretsFor reads the values anew, since an agent's login may be renewed during a run. The filter keeps the earlier ones.
func (p *proxy) secretsFor(t target) (now hostSecrets) {
	for _, s := range p.secrets {
		if slices.Contains(s.hosts, t) {
			s.value = newSecretValue(s.value.reveal())
			now.secrets = append(now.secrets, s)
		}
	}
	stored, _ := p.lastSecrets.Load(t)
	last, _ := stored.(hostSecrets)
	if slices.EqualFunc(now.secrets, last.secrets, func(a, b secret) bool { return a.value.reveal() == b.value.reveal() }) {
		return last
	}
	now.filter = newSecretFilter(now.secrets)
	for _, spelling := range last.filter {
		now.filter = now.filter.with(string(spelling))
	}
	p.lastSecrets.Store(t, now)
	return now
}

// credentialsFor gives the credential headers to send in place of the task's. A host that has a secret gets no other
// credential, or the task could send data to a stranger's account there.
func (conn *connection) credentialsFor(req *http.Request, secure bool) (http.Header, *refusal) {
	if len(conn.secrets) == 0 {
		return nil, nil
	}
	credentials := http.Header{}
	var names []string
	for name, values := range req.Header {
		if !conn.isCredentialHeader(name) {
			continue
		}
		for _, value := range values {
			filled, used := conn.insertSecret(name, value)
			switch {
			case value == "":
				continue
			case used == "":
				return nil, cutRefusal(fmt.Sprintf("the %s header holds a credential other than this host's secret, %s", name, conn.secrets[0].name))
			case !secure:
				return nil, cutRefusal(used + " is sent only over HTTPS")
			}
			credentials[name] = append(credentials[name], filled)
			names = append(names, used)
		}
	}
	conn.entry.recordSecrets(names)
	return credentials, nil
}

func isStandardCredentialHeader(name string) bool {
	return name == "Authorization" || name == "X-Api-Key" || name == "X-Goog-Api-Key"
}

func (conn *connection) isCredentialHeader(name string) bool {
	return isStandardCredentialHeader(normalHeaderName(name)) ||
		slices.ContainsFunc(conn.secrets, func(s secret) bool { return strings.EqualFold(s.header, name) })
}

// insertSecret puts a secret's value in place of its placeholder, and names the secret. The placeholder
// must be the whole credential: alone, after a scheme such as Bearer, or as one half of Basic.
func (conn *connection) insertSecret(name, value string) (filled, used string) {
	scheme, token := "", value
	if before, after, ok := strings.Cut(value, " "); ok {
		scheme, token = before+" ", strings.TrimLeft(after, " ")
	}
	if len(scheme) > maxCredentialLabel {
		return "", ""
	}
	var user, password string
	if login, err := base64.StdEncoding.DecodeString(token); err == nil && strings.EqualFold(scheme, "Basic ") {
		user, password, _ = strings.Cut(string(login), ":")
	}
	for _, s := range conn.secrets {
		// The task may hold the real value: under --keep-env, or in a project's own address for a registry.
		isSecret := func(text string) bool { return text == s.placeholder || s.value.equals(text) }
		switch {
		case !isStandardCredentialHeader(name) && !strings.EqualFold(s.header, name):
		case isSecret(token):
			return scheme + s.value.reveal(), s.name
		case isSecret(password) && !hasTokenPrefix(user): // some servers take the user name for the key
			return scheme + basicCredentials(user, s.value.reveal()), s.name
		case isSecret(user) && len(password) <= maxCredentialLabel:
			return scheme + basicCredentials(s.value.reveal(), password), s.name
		}
	}
	return "", ""
}

// maxCredentialLabel is long enough for a scheme, or a dummy password such as x-oauth-basic, and too short for a token.
const maxCredentialLabel = 16

// A secretFilter holds the spellings in which a server may repeat a secret, longest first. To blank one is to replace
// each of its bytes with a star.
type secretFilter [][]byte

// A secret shorter than this turns up in responses by chance. So it is blanked only in error responses, and never in base64.
const minDistinctLength = 8

func newSecretFilter(secrets []secret) (e secretFilter) {
	for _, s := range secrets {
		value := s.value.reveal()
		escaped, quoted := url.QueryEscape(value), strconv.Quote(value)
		inPath, inJSON := strings.ReplaceAll(escaped, "+", "%20"), quoted[1:len(quoted)-1]
		e = e.with(value, escaped, inPath, strings.ReplaceAll(inPath, "%2F", "/"), inJSON, strings.ReplaceAll(inJSON, "/", `\/`))
		// Inside any base64, such as an earlier request's Basic credential, a value has one of three spellings.
		for skip := 0; skip < 3 && len(value) >= minDistinctLength; skip++ {
			rest := value[skip:]
			e = e.with(base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
		}
	}
	return e
}

// withBasic adds a request's own Basic credentials, whole.
func (e secretFilter) withBasic(credentials http.Header) secretFilter {
	for _, value := range credentials["Authorization"] {
		if scheme, login, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
			e = e.with(strings.TrimRight(login, "="))
		}
	}
	return e
}

// with adds spellings. The longest come first, or one that contains another would be only partly blanked.
func (e secretFilter) with(spellings ...string) secretFilter {
	e = slices.Clone(e)
	for _, spelling := range spellings {
		if spelling != "" && !slices.ContainsFunc(e, func(b []byte) bool { return string(b) == spelling }) {
			e = append(e, []byte(spelling))
		}
	}
	slices.SortFunc(e, func(a, b []byte) int { return len(b) - len(a) })
	return e
}

func askUncompressed(h http.Header) {
	h.Set("Accept-Encoding", "identity")
	h.Del("Grpc-Accept-Encoding")
	h.Del("Sec-Websocket-Extensions")
}

func (e secretFilter) blank(data []byte) {
	for _, spelling := range e {
		for rest := data; ; {
			i := bytes.Index(rest, spelling)
			if i < 0 {
				break
			}
			copy(rest[i:], bytes.Repeat([]byte{'*'}, len(spelling)))
			rest = rest[i+len(spelling):]
		}
	}
}

func (e secretFilter) blankString(s string) string {
	for _, spelling := range e {
		if len(s) >= len(spelling) && strings.Contains(s, string(spelling)) {
			s = strings.ReplaceAll(s, string(spelling), strings.Repeat("*", len(spelling)))
		}
	}
	return s
}

func (e secretFilter) blankHeader(h http.Header) {
	for name, values := range h {
		for i := range values {
			values[i] = e.blankString(values[i])
		}
		// net/http has changed the letter case of names, so they are compared without it.
		if slices.ContainsFunc(e, func(spelling []byte) bool {
			return len(name) >= len(spelling) && strings.Contains(strings.ToLower(name), strings.ToLower(string(spelling)))
		}) {
			delete(h, name)
		}
	}
}

// unfinished gives the length of the longest end of data that is the start of a spelling.
func (e secretFilter) unfinished(data []byte) (longest int) {
	for _, spelling := range e {
		for n := min(len(spelling)-1, len(data)); n > longest; n-- {
			if tail := data[len(data)-n:]; tail[0] == spelling[0] && bytes.HasPrefix(spelling, tail) {
				longest = n
			}
		}
	}
	return longest
}

func (e secretFilter) blankResponse(res *http.Response) error {
	for res.StatusCode < http.StatusBadRequest && len(e) > 0 && len(e[len(e)-1]) < minDistinctLength {
		e = e[:len(e)-1]
	}
	if len(e) == 0 {
		return nil
	}
	e.blankHeader(res.Header)
	if socket, ok := res.Body.(io.ReadWriteCloser); ok && res.StatusCode == http.StatusSwitchingProtocols {
		res.Body = struct {
			io.Reader
			io.WriteCloser
		}{&blankingReader{secretFilter: e, src: &wholeMessages{src: bufio.NewReader(socket)}}, socket}
		return nil
	}
	var src io.Reader = res.Body
	switch encoding := strings.ToLower(strings.Join(res.Header["Content-Encoding"], ",")); {
	case encoding == "" || encoding == "identity" || res.ContentLength == 0 || res.Request.Method == http.MethodHead:
	case encoding == "gzip": // stores such as S3 send what they hold, whatever was asked for
		unzipped, err := gzip.NewReader(src)
		if err != nil {
			return err
		}
		src, res.ContentLength = unzipped, -1
		res.Header.Del("Content-Encoding")
		res.Header.Del("Content-Length")
	default:
		return errors.New("the response came compressed, so it cannot be searched for the secret")
	}
	res.Body = &blankedBody{blankingReader{secretFilter: e, src: src}, res.Body, res}
	return nil
}

type blankedBody struct {
	blankingReader
	body io.Closer
	res  *http.Response
}

// Close blanks the trailers, which ReverseProxy reads next.
func (b *blankedBody) Close() error {
	err := b.body.Close()
	b.blankHeader(b.res.Trailer)
	return err
}

// maxUnheld is how much of a spelling's start is passed on without waiting for what follows. Holding
// back every "s" at the end of a chunk, for a key that starts with "sk-", would stall a stream.
const maxUnheld = 3

// A blankingReader blanks spellings in a stream, also those that span reads.
type blankingReader struct {
	secretFilter
	src     io.Reader
	tail    []byte   // the stream's end so far, where that may start a spelling
	given   int      // how much of tail has been passed on
	sampler *sampler // made only once a read is large enough to gain from it
}

// Read needs a buffer longer than any spelling.
func (r *blankingReader) Read(b []byte) (int, error) {
	for {
		start := copy(b, r.tail)
		if start == len(b) {
			return 0, io.ErrShortBuffer
		}
		n, err := r.src.Read(b[start:])
		data := b[:start+n]
		if r.sampler == nil && len(data) >= minSampled {
			r.sampler = newSampler(r.secretFilter)
		}
		if r.sampler == nil || r.sampler.finds(data) {
			r.blank(data)
		}
		open := r.unfinished(data)
		r.tail = append(r.tail[:0], data[len(data)-open:]...)
		end := len(data)
		if open > maxUnheld && err != io.EOF {
			end = max(end-open, r.given)
		}
		n = end - r.given
		if r.given > 0 {
			copy(b, data[r.given:end])
		}
		r.given = end - (len(data) - open)
		if n > 0 || err != nil {
			return n, err
		}
	}
}

const (
	minSampled = 2 << 10
	sampleSize = 4
)

// A sampler finds spellings without reading most of the data. It samples a few bytes at
// such a step that one sample falls wholly within the start of any spelling.
type sampler struct {
	secretFilter
	step   int
	starts [1 << 10]uint64 // a bit for the hash of each such sample
}

func hashSample(data []byte) uint32 { return binary.LittleEndian.Uint32(data) * 0x9e3779b1 >> 16 }

// newSampler gives nil if a spelling is too short for one.
func newSampler(e secretFilter) *sampler {
	shortest := len(e[len(e)-1])
	if shortest < minDistinctLength {
		return nil
	}
	s := &sampler{secretFilter: e, step: shortest - sampleSize + 1}
	for _, spelling := range e {
		for i := range s.step {
			hash := hashSample(spelling[i:])
			s.starts[hash/64] |= 1 << (hash % 64)
		}
	}
	return s
}

func (s *sampler) finds(data []byte) bool {
	for i := 0; i+sampleSize <= len(data); i += s.step {
		if hash := hashSample(data[i:]); s.starts[hash/64]&(1<<(hash%64)) == 0 {
			continue
		}
		for _, spelling := range s.secretFilter {
			if bytes.Contains(data[max(0, i-s.step):min(i+len(spelling), len(data))], spelling) {
				return true
			}
		}
	}
	return false
}

// maxJoinedMessage bounds how much of a WebSocket message is gathered before it is passed on.
const maxJoinedMessage = 1 << 20

// wholeMessages joins a server's WebSocket fragments, so that no frame header can split a secret.
type wholeMessages struct {
	src     *bufio.Reader
	ready   io.Reader // frames to pass on
	first   byte      // the opcode of the fragments in payload
	payload []byte
}

func (m *wholeMessages) Read(b []byte) (int, error) {
	for {
		if m.ready != nil {
			if n, err := m.ready.Read(b); n > 0 || err != io.EOF {
				return n, err
			}
		}
		if err := m.nextFrame(); err != nil {
			return 0, err
		}
	}
}

func (m *wholeMessages) nextFrame() error {
	const final, control, masked = 0x80, 0x08, 0x80
	var head [2]byte
	if _, err := io.ReadFull(m.src, head[:]); err != nil {
		return err
	}
	size := uint64(head[1])
	if size == 126 || size == 127 {
		var long [8]byte
		if _, err := io.ReadFull(m.src, long[6*(127-size):]); err != nil {
			return err
		}
		size = binary.BigEndian.Uint64(long[:])
	}
	if head[0]&0x70 != 0 || head[1]&masked != 0 || size > 1<<62 {
		return errors.New("a WebSocket frame is compressed, masked or malformed")
	}
	var gathered []byte
	if head[0]&control == 0 {
		m.first |= head[0]
		if total := len(m.payload) + int(size); head[0]&final == 0 && total <= maxJoinedMessage {
			m.payload = append(m.payload, make([]byte, size)...)
			_, err := io.ReadFull(m.src, m.payload[total-int(size):])
			return err
		}
		head[0], gathered, m.first, m.payload = m.first, m.payload, 0, nil
	}
	frame := []byte{head[0]}
	switch total := uint64(len(gathered)) + size; {
	case total < 126:
		frame = append(frame, byte(total))
	case total < 1<<16:
		frame = binary.BigEndian.AppendUint16(append(frame, 126), uint16(total))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, 127), total)
	}
	m.ready = io.MultiReader(bytes.NewReader(append(frame, gathered...)), io.LimitReader(m.src, int64(size)))
	return nil
}
