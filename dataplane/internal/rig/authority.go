package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/url"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// Authority issues certificates that are good for a day.
type Authority struct {
	rig  *Rig
	root tls.Certificate
}

// Authority makes a new one.
func (r *Rig) Authority() *Authority {
	a := &Authority{rig: r}
	a.root = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "root"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign, NotAfter: time.Now().AddDate(1, 0, 0),
	})
	return a
}

// SPIFFE is the identity of an account.
func SPIFFE(account endpoints.Account) string {
	return "spiffe://cluster.local/ns/" + account.Namespace + "/sa/" + account.Name
}

// Issue makes the credentials of a sidecar, or of a server called "server.test".
func (a *Authority) Issue(account endpoints.Account) endpoints.Credentials {
	id, err := url.Parse(SPIFFE(account))
	a.rig.must(err)
	return endpoints.Credentials{
		Certificate: a.sign(&x509.Certificate{
			URIs: []*url.URL{id}, DNSNames: []string{"server.test"},
			KeyUsage: x509.KeyUsageDigitalSignature, NotAfter: time.Now().Add(24 * time.Hour),
		}),
		Roots: []*x509.Certificate{a.root.Leaf},
	}
}

func (a *Authority) sign(template *x509.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	a.rig.must(err)
	template.NotBefore = time.Now().Add(-time.Hour)
	signer := a.root
	if signer.Leaf == nil {
		signer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	a.rig.must(err)
	leaf, err := x509.ParseCertificate(der)
	a.rig.must(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}
