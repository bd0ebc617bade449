// The run's certificate authority. Its key is never written down, and it can vouch only for the hosts that kule looks into.

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"slices"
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
	if ip := hostIP(host); ip != nil {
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
