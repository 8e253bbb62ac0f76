package identity

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/weirmesh/weir/controlplane/internal/certs"
	"github.com/weirmesh/weir/endpoints"
)

// issuerLifetimes is how many of a sidecar's certificates the controller's own
// issuer lasts for. It is replaced halfway, so it never cuts one short.
const issuerLifetimes = 4

// issuer signs sidecars' certificates. It is immutable.
type issuer struct {
	// path is the issuer's certificate, its issuers, and last the root. An
	// operator's root that signs directly is all of it.
	path []*x509.Certificate
	key  crypto.PrivateKey
}

func (i *issuer) root() *x509.Certificate { return i.path[len(i.path)-1] }

func (i *issuer) notAfter() time.Time {
	end := i.root().NotAfter
	for _, certificate := range i.path {
		end = certs.Earliest(end, certificate.NotAfter)
	}
	return end
}

func newIssuer(parent *certs.Root, now time.Time, config *Config) (*issuer, error) {
	made, err := certs.Issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "Weir issuer " + now.UTC().Format(time.RFC3339)},
		NotBefore:             now.Add(-certs.Backdate),
		NotAfter:              certs.Earliest(now.Add(issuerLifetimes*config.Lifetime), parent.Leaf.NotAfter),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, &parent.Certificate)
	if err != nil {
		return nil, err
	}
	return &issuer{path: []*x509.Certificate{made.Leaf, parent.Leaf}, key: made.PrivateKey}, nil
}

// due reports whether a new issuer from parent would be better than this one.
func (i *issuer) due(parent *certs.Root, now time.Time, config *Config) bool {
	return i == nil || !i.root().Equal(parent.Leaf) ||
		(i.notAfter().Sub(now) < issuerLifetimes*config.Lifetime/2 && i.notAfter().Before(parent.Leaf.NotAfter))
}

// leaf is the template of an X.509-SVID. SPIFFE gives the subject no meaning, so the workload goes there,
// where no verifier looks. A name may pass RFC 5280's bound of 64 characters, which crypto/x509 does not hold to.
func leaf(id *url.URL, workload endpoints.Workload, now, notAfter time.Time) *x509.Certificate {
	var subject pkix.Name
	if workload.Valid() {
		subject.OrganizationalUnit, subject.CommonName = []string{workload.Kind}, workload.Name
	}
	return &x509.Certificate{
		Subject:               subject,
		URIs:                  []*url.URL{id},
		NotBefore:             now.Add(-certs.Backdate),
		NotAfter:              notAfter,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
}

// sign returns a certificate and its issuers short of the root, in DER.
func (i *issuer) sign(template *x509.Certificate, key crypto.PublicKey) ([][]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, i.path[0], key, i.key)
	chain := [][]byte{der}
	for _, certificate := range i.path[:len(i.path)-1] {
		chain = append(chain, certificate.Raw)
	}
	return chain, err
}

// supplied is the operator's issuer, and the roots that came with it.
type supplied struct {
	issuer *issuer
	roots  []*x509.Certificate
}

// parseSupplied reads a Secret in cert-manager's layout. It tries the issuer on
// a certificate, which finds whatever a sidecar would object to: an expiry, a
// path length, a name constraint or the wrong root.
func parseSupplied(data map[string][]byte, now time.Time, config *Config) (*supplied, error) {
	pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", corev1.TLSCertKey, corev1.TLSPrivateKeyKey, err)
	}
	if !pair.Leaf.IsCA {
		return nil, errors.New(corev1.TLSCertKey + " is not a certificate authority: cert-manager makes one with isCA")
	}
	chain, err := cert.ParseCertsPEM(data[corev1.TLSCertKey])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", corev1.TLSCertKey, err)
	}
	roots, err := cert.ParseCertsPEM(data[bundleKey])
	if err != nil {
		return nil, fmt.Errorf("%s must hold the roots: %w", bundleKey, err)
	}
	trial, err := certs.Issue(leaf(config.TrustDomain.ID().URL().JoinPath("trial"), endpoints.Workload{Kind: "Pod", Name: "trial"}, now, now.Add(time.Hour)), &pair)
	if err != nil {
		return nil, fmt.Errorf("sign with %s: %w", corev1.TLSPrivateKeyKey, err)
	}
	paths, err := trial.Leaf.Verify(x509.VerifyOptions{
		Roots: pool(roots), Intermediates: pool(chain), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if err != nil {
		return nil, fmt.Errorf("what %s signs does not verify against %s: %w", corev1.TLSCertKey, bundleKey, err)
	}
	return &supplied{issuer: &issuer{path: paths[0][1:], key: pair.PrivateKey}, roots: roots}, nil
}

func pool(certificates []*x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	for _, certificate := range certificates {
		p.AddCert(certificate)
	}
	return p
}
