// The tests' own small internet: names, a resolver that remembers what it was asked, an authority, and servers.
//
// On Linux the whole suite runs in a network namespace with no route out (see
// internet_linux_test.go), so a server is a plain listener in this process:
//
//	newSite(t, "api.example.test").https(443, handler)
//	w.trustInternet()
//	w.box("curl https://api.example.test/", "--allow", "api.example.test")

package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// ownAddress is this computer's, in a range that otherwise counts as public.
	ownAddress      = "203.0.113.1"
	privateNetwork  = "10.0.0.1"
	resolverAddress = "127.0.0.53"
)

var internet struct {
	missing string // why there is none, or ""
	caFile  string // readable by every user
	ca      *x509.Certificate
	key     *ecdsa.PrivateKey

	mu      sync.Mutex
	freed   *sync.Cond
	names   map[string][]netip.Addr
	taken   map[netip.Addr]bool
	sites   int
	queries map[string]int
}

func init() { internet.missing = "it is not running" }

// startInternet makes the authority, in dir, and starts the resolver.
func startInternet(dir string) (err error) {
	internet.freed = sync.NewCond(&internet.mu)
	internet.names, internet.taken, internet.queries = map[string][]netip.Addr{}, map[netip.Addr]bool{}, map[string]int{}
	if internet.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return err
	}
	template := certificateTemplate(pkix.Name{CommonName: "the tests' authority"})
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, internet.key.Public(), internet.key)
	if err != nil {
		return err
	}
	if internet.ca, err = x509.ParseCertificate(der); err != nil {
		return err
	}
	internet.caFile = filepath.Join(dir, "ca.pem")
	if err := os.WriteFile(internet.caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644); err != nil {
		return err
	}
	resolver, err := net.ListenPacket("udp", resolverAddress+":53")
	if err != nil {
		return err
	}
	go answerQueries(resolver)
	internet.missing = ""
	return nil
}

func answerQueries(resolver net.PacketConn) {
	for buf := make([]byte, 1500); ; {
		n, from, err := resolver.ReadFrom(buf)
		var m dnsmessage.Message
		if err != nil || m.Unpack(buf[:n]) != nil || len(m.Questions) != 1 {
			continue
		}
		q := m.Questions[0]
		name := strings.ToLower(strings.TrimSuffix(q.Name.String(), "."))
		internet.mu.Lock()
		internet.queries[name]++
		addrs := internet.names[name]
		internet.mu.Unlock()
		m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
		if addrs == nil {
			m.RCode = dnsmessage.RCodeNameError
		}
		for _, addr := range addrs {
			if q.Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}})
			}
		}
		if reply, err := m.Pack(); err == nil {
			resolver.WriteTo(reply, from)
		}
	}
}

// needInternet skips the test where there is none, or in make test-full fails it.
func needInternet(t testing.TB) {
	t.Helper()
	if internet.missing != "" && fullRun() {
		t.Fatalf("make test-full needs the tests' own network: %s", internet.missing)
	} else if internet.missing != "" {
		t.Skipf("needs the tests' own network: %s", internet.missing)
	}
}

// lookups counts the queries for name so far, by any test.
func lookups(name string) int {
	internet.mu.Lock()
	defer internet.mu.Unlock()
	return internet.queries[name]
}

// trustInternet makes the sites' authority the user's own root, for kule and for tools run outside it.
func (w *world) trustInternet() {
	needInternet(w.t)
	for _, name := range []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"} {
		w.setenv(name, internet.caFile)
	}
}

func internetRoots() *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AddCert(internet.ca)
	return roots
}

// A site is a name with an address of its own, until the test ends.
type site struct {
	t    testing.TB
	name string
	addr netip.Addr
}

// newSite gives name a public address. If a parallel test has the name, it waits for that test to end.
func newSite(t testing.TB, name string) *site { return newSiteIn(t, name, ownAddress) }

// newPrivateSite gives name an address in 10.0.0.0/8.
func newPrivateSite(t testing.TB, name string) *site { return newSiteIn(t, name, privateNetwork) }

func newSiteIn(t testing.TB, name, network string) *site {
	t.Helper()
	needInternet(t)
	internet.mu.Lock()
	defer internet.mu.Unlock()
	for internet.names[name] != nil {
		internet.freed.Wait()
	}
	// In turn, since another test's fork may hold a closed listener for a moment more.
	var addr netip.Addr
	for octets := netip.MustParseAddr(network).As4(); !addr.IsValid() || internet.taken[addr]; internet.sites++ {
		octets[3] = byte(2 + internet.sites%250)
		addr = netip.AddrFrom4(octets)
	}
	internet.taken[addr], internet.names[name] = true, []netip.Addr{addr}
	t.Cleanup(func() {
		internet.mu.Lock()
		defer internet.mu.Unlock()
		delete(internet.taken, addr)
		delete(internet.names, name)
		internet.freed.Broadcast()
	})
	return &site{t, name, addr}
}

// resolveTo changes what the resolver answers for the site's name.
func (s *site) resolveTo(addrs ...netip.Addr) {
	internet.mu.Lock()
	defer internet.mu.Unlock()
	internet.names[s.name] = addrs
}

func (s *site) listen(port uint16) net.Listener {
	s.t.Helper()
	l, err := net.Listen("tcp", netip.AddrPortFrom(s.addr, port).String())
	must(s.t, err)
	s.t.Cleanup(func() { l.Close() })
	return l
}

// tcp calls serve for each connection to port, and then closes it.
func (s *site) tcp(port uint16, serve func(net.Conn)) *site {
	go acceptEach(s.listen(port), serve)
	return s
}

func acceptEach(l net.Listener, serve func(net.Conn)) {
	serveEach(l, func(c net.Conn) {
		defer c.Close()
		serve(c)
	})
}

func (s *site) http(port uint16, handler http.HandlerFunc) *site {
	go s.server(handler).Serve(s.listen(port))
	return s
}

// https serves HTTP/2 and HTTP/1.1.
func (s *site) https(port uint16, handler http.HandlerFunc) *site {
	server := s.server(handler)
	server.TLSConfig = s.tlsConfig()
	go server.ServeTLS(s.listen(port), "", "")
	return s
}

// https1 serves HTTP/1.1 alone.
func (s *site) https1(port uint16, handler http.HandlerFunc) *site {
	go s.server(handler).Serve(tls.NewListener(s.listen(port), s.tlsConfig()))
	return s
}

// server reads a short POST over HTTP/2 before its handler runs, since curl 7.88 can take an earlier answer for an error.
func (s *site) server(handler http.Handler) *http.Server {
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0)}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 && r.Method == http.MethodPost && 0 < r.ContentLength && r.ContentLength < 16<<10 {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		handler.ServeHTTP(w, r)
	})
	s.t.Cleanup(func() { server.Close() })
	return server
}

// tlsConfig holds a certificate for the site's name and address.
func (s *site) tlsConfig() *tls.Config {
	s.t.Helper()
	template := certificateTemplate(pkix.Name{CommonName: s.name})
	template.DNSNames, template.IPAddresses = []string{s.name}, []net.IP{s.addr.AsSlice()}
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(s.t, err)
	der, err := x509.CreateCertificate(rand.Reader, template, internet.ca, key.Public(), internet.key)
	must(s.t, err)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
}

// replyWith is a handler that answers everything with text.
func replyWith(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, text) }
}

func TestInternetServesItsOwnSitesAndNoOthers(t *testing.T) {
	t.Parallel()
	newSite(t, "own.example.test").https(443, replyWith("hello"))
	w := newUserWorld(t)
	w.trustInternet()
	w.sh("curl -sS https://own.example.test/").prints("hello")
	w.sh("curl -sS https://nowhere.example.test/").fails("resolve")
	if lookups("nowhere.example.test") == 0 {
		t.Error("the resolver did not record a query")
	}
	interfaces, err := net.Interfaces()
	must(t, err)
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			t.Errorf("%s is a way out", i.Name)
		}
	}
}
