// Certificates. kule verifies real hosts against the user's roots. The task's tools trust those and the run's own
// certificate authority, whose key is never written down and which can sign only for the hosts that kule inspects.

package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// maxLeaves bounds the certificates kept, since a wildcard rule covers any number of hosts.
const maxLeaves = 1024

type authority struct {
	hosts []hostPattern
	key   *ecdsa.PrivateKey
	cert  *x509.Certificate

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func newAuthority(hosts []hostPattern) (*authority, error) {
	a := &authority{leaves: map[string]*tls.Certificate{}}
	// A name of its own, so that a kule inside a task does not mistake one run's authority for another's.
	template := certificateTemplate(pkix.Name{Organization: []string{"kule"}, CommonName: "kule run " + rand.Text()[:8]})
	template.IsCA, template.MaxPathLenZero = true, true
	template.KeyUsage = x509.KeyUsageCertSign
	template.PermittedDNSDomainsCritical = true
	if slices.ContainsFunc(hosts, func(h hostPattern) bool { return isLocalhost(h.host) }) {
		hosts = append(hosts, hostPattern{host: "localhost"}, hostPattern{host: "127.0.0.1"}, hostPattern{host: "::1"})
	}
	for _, h := range hosts {
		if h.port = 0; slices.Contains(a.hosts, h) {
			continue
		}
		a.hosts = append(a.hosts, h)
		if ip := hostIP(h.host); ip != nil {
			template.PermittedIPRanges = append(template.PermittedIPRanges, &net.IPNet{IP: ip, Mask: net.CIDRMask(8*len(ip), 8*len(ip))})
		} else {
			template.PermittedDNSDomains = append(template.PermittedDNSDomains, h.host)
		}
	}
	// A kind of name that the constraints do not mention would be unconstrained.
	if template.PermittedDNSDomains == nil {
		template.PermittedDNSDomains = []string{"invalid"}
	}
	if template.PermittedIPRanges == nil {
		template.ExcludedIPRanges = []*net.IPNet{{IP: make(net.IP, 4), Mask: make(net.IPMask, 4)}, {IP: make(net.IP, 16), Mask: make(net.IPMask, 16)}}
	}
	var err error
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	a.cert, err = x509.ParseCertificate(der)
	return a, err
}

func certificateTemplate(subject pkix.Name) *x509.Certificate {
	now := time.Now().UTC()
	return &x509.Certificate{Subject: subject, NotBefore: now.Add(-24 * time.Hour), NotAfter: now.AddDate(0, 0, 180), BasicConstraintsValid: true}
}

// hostIP gives an address in its shortest form, or nil for a name.
func hostIP(host string) net.IP {
	ip := net.ParseIP(host)
	if short := ip.To4(); short != nil {
		return short
	}
	return ip
}

func (a *authority) covers(host string) bool {
	return slices.ContainsFunc(a.hosts, func(h hostPattern) bool { return h.matches(target{host: host}) })
}

// leaf gives the certificate with which kule answers as host.
func (a *authority) leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf, ok := a.leaves[host]; ok {
		return leaf, nil
	}
	template := certificateTemplate(pkix.Name{Organization: []string{"kule"}})
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if isLocalhost(host) {
		template.DNSNames, template.IPAddresses = []string{"localhost"}, []net.IP{hostIP("127.0.0.1"), net.IPv6loopback}
	} else if ip := hostIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) == maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	return a.leaves[host], nil
}

// bundleVariables each name a file of roots that takes the place of a tool's own.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
	"AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE", "DENO_CERT",
}

// systemBundle is the file of the system's roots, or "".
func systemBundle() string {
	for _, file := range []string{
		"/etc/ssl/certs/ca-certificates.crt",                                                    // Debian, Alpine, Arch
		"/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora
		"/etc/ssl/ca-bundle.pem", // openSUSE
		"/etc/ssl/cert.pem",      // macOS
	} {
		if pathExists(file) {
			return file
		}
	}
	return ""
}

// userRootFiles lists the files of the roots that the user trusts: the system's, and any that a tool is told to add.
func userRootFiles(caFiles []string) (system string, extra []string) {
	// Tools go on reading the system's directory unless both variables are set.
	if system = os.Getenv("SSL_CERT_FILE"); system == "" || os.Getenv("SSL_CERT_DIR") == "" {
		system = systemBundle()
	}
	extra = append(extra, caFiles...)
	for _, name := range append([]string{"NODE_EXTRA_CA_CERTS"}, bundleVariables...) {
		if file := os.Getenv(name); file != "" && !slices.Contains(extra, file) {
			extra = append(extra, file)
		}
	}
	// The system's own directory repeats its bundle, in hundreds of files.
	for _, dir := range filepath.SplitList(os.Getenv("SSL_CERT_DIR")) {
		if dir = filepath.Clean(dir); dir != "/etc/ssl/certs" && dir != "/usr/lib/ssl/certs" && dir != "/etc/pki/tls/certs" {
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				extra = append(extra, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return system, slices.DeleteFunc(extra, func(file string) bool { return file == system })
}

// readPEM gives nothing of a file that it cannot read.
func readPEM(file string) []byte {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := readFile(file)
	if file == systemBundle() {
		return data
	}
	text, _ := decodeText(data)
	return []byte(text)
}

// certificateBlocks passes over all else in a PEM file. pem.Decode takes a millisecond for the system's roots, at every start.
func certificateBlocks(text []byte) (blocks []*pem.Block) {
	decoded := make([]byte, 0, len(text))
	for _, part := range bytes.Split(text, []byte("-----BEGIN CERTIFICATE-----"))[1:] {
		body, _, whole := bytes.Cut(part, []byte("-----END CERTIFICATE-----"))
		if bytes.IndexByte(body, ' ') >= 0 || bytes.IndexByte(body, '\t') >= 0 {
			body = bytes.Join(bytes.Fields(body), nil)
		}
		if more, err := base64.StdEncoding.AppendDecode(decoded, body); whole && err == nil {
			blocks, decoded = append(blocks, &pem.Block{Type: "CERTIFICATE", Bytes: more}), more[len(more):]
		}
	}
	return blocks
}

// certificatesNotIn gives, as PEM, the certificates in text that known does not hold.
func certificatesNotIn(known, text []byte) (certificates []byte) {
	for _, block := range certificateBlocks(text) {
		if one := pem.EncodeToMemory(block); !bytes.Contains(known, one) {
			certificates = append(certificates, one...)
		}
	}
	return certificates
}

// userRootPool is what real servers are verified against.
func userRootPool(caFiles []string) *x509.CertPool {
	system, extra := userRootFiles(caFiles)
	pool := x509.NewCertPool()
	// On Linux the system's pool is the same roots, read from hundreds of files. On macOS it is the keychain.
	if runtime.GOOS != "darwin" && pathExists(system) {
		extra = append(extra, system)
	} else if platform, err := x509.SystemCertPool(); err == nil {
		pool = platform
	}
	for _, file := range extra {
		pool.AppendCertsFromPEM(readPEM(file))
	}
	return pool
}

const (
	bundleFile    = "bundle.pem"
	nodeExtraFile = "extra.pem"
	javaStoreFile = "java.jks"
)

// trustFiles make a task's tools trust own as well as the user's roots. Every run pays for their size.
func trustFiles(own *x509.Certificate, caFiles []string) map[string][]byte {
	systemFile, extraFiles := userRootFiles(caFiles)
	// Only certificates are passed on, since a file may hold a private key too. The system's
	// bundle is public, and is taken as it is: decoding it would slow every start.
	system := readPEM(systemFile)
	if systemFile != systemBundle() || bytes.Contains(system, []byte("PRIVATE KEY")) {
		system = certificatesNotIn(nil, system)
	}
	extra := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Raw})
	for _, file := range extraFiles {
		extra = append(extra, certificatesNotIn(system, readPEM(file))...)
	}
	files := map[string][]byte{bundleFile: slices.Concat(extra, system)}
	// Node parses its file at every start, so it gets the system's roots only if the user gives it them.
	if systemFile == "" || os.Getenv("NODE_EXTRA_CA_CERTS") != systemFile {
		files[nodeExtraFile] = extra
	}
	if _, err := findHostProgram("java"); err == nil || os.Getenv("JAVA_HOME") != "" {
		files[javaStoreFile] = javaTrustStore(certificateBlocks(files[bundleFile]))
	}
	return files
}

// trust gives the task's trust files, and the variables that name them in dir.
func (p *proxy) trust(dir string) (files map[string][]byte, env []string) {
	files = p.trustFiles
	bundle := filepath.Join(dir, bundleFile)
	for _, name := range bundleVariables {
		env = append(env, name+"="+bundle)
	}
	env = append(env, "NUGET_CERT_REVOCATION_MODE=offline") // or it would wait for plain HTTP hosts that no rule lets pass
	if files[nodeExtraFile] != nil {
		env = append(env, "NODE_EXTRA_CA_CERTS="+filepath.Join(dir, nodeExtraFile))
	} else {
		env = append(env, "NODE_EXTRA_CA_CERTS="+bundle)
	}
	// A cafile in npm's settings overrides Node's variable. Without one this is left unset: npm parses it for each connection.
	if len(p.caFiles) > 0 {
		env = append(env, "npm_config_cafile="+bundle)
	}
	if files[javaStoreFile] != nil {
		store := "-Djavax.net.ssl.trustStore=" + filepath.Join(dir, javaStoreFile)
		if strings.ContainsAny(store, " '") {
			store = `"` + store + `"`
		}
		env = append(env, "JAVA_TOOL_OPTIONS="+store)
	}
	return files, env
}

// javaTrustStore writes certificates as a JKS file, which every Java reads without being given a password.
func javaTrustStore(blocks []*pem.Block) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint16(b, uint16(len(s))), s...) }
	store, _ := binary.Append(make([]byte, 0, 1400*len(blocks)), be, []uint32{magic, version, uint32(len(blocks))})
	for i, block := range blocks {
		store = text(be.AppendUint32(store, trustedCertificate), strconv.Itoa(i+1))
		store = text(be.AppendUint64(store, 0), "X.509") // no date
		store = append(be.AppendUint32(store, uint32(len(block.Bytes))), block.Bytes...)
	}
	// The format ends with a digest over Java's usual password, in UTF-16, and this fixed phrase.
	digest := sha1.New()
	digest.Write([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"))
	digest.Write(store)
	return digest.Sum(store)
}
