package secure

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/weirmesh/weir/internal/testpki"
)

func TestTrustEndsWithTheFirstCertificateThatThePeersChainCanUse(t *testing.T) {
	root, now := testpki.NewRoot(), time.Now()
	identity := identityOf(t, frontID, root, root)
	identity.Now = func() time.Time { return now }
	ending := func(after time.Duration) *x509.Certificate { return &x509.Certificate{NotAfter: now.Add(after)} }
	trust := identity.Trust()
	trust.Establish(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{ending(2 * time.Minute), ending(-time.Minute), ending(time.Minute)}})
	if !trust.Holds() {
		t.Error("a certificate that had expired before the handshake has ended the trust")
	}
	now = now.Add(time.Minute + time.Second)
	if trust.Holds() {
		t.Error("the trust outlasts an intermediate certificate")
	}
}
