package testpki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net/url"
	"time"
)

// IssueToWorkload is [Pair.Issue] with a workload in the subject, where the controller puts it.
func (p Pair) IssueToWorkload(uri, kind, name string, lifetime time.Duration) Pair {
	return p.sign(&x509.Certificate{
		Subject: pkix.Name{OrganizationalUnit: []string{kind}, CommonName: name}, URIs: []*url.URL{must(url.Parse(uri))},
		KeyUsage: x509.KeyUsageDigitalSignature, NotAfter: time.Now().Add(lifetime),
	})
}
