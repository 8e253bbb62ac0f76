// Package testpki issues certificates for tests. Its functions panic on the
// errors that only a mistake in a test can cause.
package testpki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/url"
	"time"
)

// ServerName is in every certificate.
const ServerName = "server.test"

// Pair is a certificate, its issuers other than the root, and its key.
type Pair struct{ tls.Certificate }

// NewRoot makes an authority.
func NewRoot() Pair {
	return Pair{}.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "root"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign, NotAfter: time.Now().AddDate(1, 0, 0),
	})
}

// NewIssuer makes an authority below p.
func (p Pair) NewIssuer(lifetime time.Duration) Pair {
	return p.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "issuer"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign, NotAfter: time.Now().Add(lifetime),
	})
}

// Issue makes a certificate for a URI, such as a SPIFFE ID. A lifetime below
// zero gives one that has expired.
func (p Pair) Issue(uri string, lifetime time.Duration) Pair {
	return p.sign(&x509.Certificate{
		URIs: []*url.URL{must(url.Parse(uri))}, DNSNames: []string{ServerName},
		KeyUsage: x509.KeyUsageDigitalSignature, NotAfter: time.Now().Add(lifetime),
	})
}

func (p Pair) sign(template *x509.Certificate) Pair {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore = time.Now().Add(-time.Hour)
	if p.Leaf == nil {
		p.Leaf, p.PrivateKey = template, key
	}
	chain := [][]byte{must(x509.CreateCertificate(rand.Reader, template, p.Leaf, key.Public(), p.PrivateKey))}
	if p.Leaf.CheckSignatureFrom(p.Leaf) != nil {
		chain = append(chain, p.Certificate.Certificate...)
	}
	return Pair{tls.Certificate{Certificate: chain, PrivateKey: key, Leaf: must(x509.ParseCertificate(chain[0]))}}
}

// Pool trusts only p.
func (p Pair) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(p.Leaf)
	return pool
}

// CertPEM is the certificate and its issuers.
func (p Pair) CertPEM() (text string) {
	for _, der := range p.Certificate.Certificate {
		text += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	return text
}

// KeyPEM is the key.
func (p Pair) KeyPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(p.PrivateKey))}))
}

// PEM is both together.
func (p Pair) PEM() string { return p.CertPEM() + p.KeyPEM() }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
