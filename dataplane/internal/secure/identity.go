package secure

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/endpoints"
)

// Identity is a sidecar's certificate and the roots that it trusts. The zero
// value has none. Any goroutine may use it.
type Identity struct {
	// Now is the wall clock, if it is not [time.Now]. Tests set it.
	Now func() time.Time

	current atomic.Pointer[credentials]
}

type credentials struct {
	certificate tls.Certificate
	roots       *x509bundle.Bundle
}

func (c *credentials) expired(now time.Time) bool { return now.After(c.certificate.Leaf.NotAfter) }

// Set replaces the credentials for handshakes to come. Open connections go on.
func (i *Identity) Set(c endpoints.Credentials) error {
	id, err := x509svid.IDFromCert(c.Certificate.Leaf)
	if err != nil {
		return fmt.Errorf("the sidecar's certificate: %w", err)
	}
	i.current.Store(&credentials{c.Certificate, x509bundle.FromX509Authorities(id.TrustDomain(), c.Roots)})
	return nil
}

// Expiry is when the certificate ends, or zero if there is none.
func (i *Identity) Expiry() time.Time {
	if c := i.current.Load(); c != nil {
		return c.certificate.Leaf.NotAfter
	}
	return time.Time{}
}

// Expired reports that there is a certificate, and that no peer would take it.
func (i *Identity) Expired() bool {
	c := i.current.Load()
	return c != nil && c.expired(i.now())
}

func (i *Identity) now() time.Time {
	if i.Now != nil {
		return i.Now()
	}
	return time.Now()
}

// config is nil if there is no certificate that is still valid. check tests
// the peer's identity once its certificate has been verified.
func (i *Identity) config(check func(id string) error, protocols ...string) *tls.Config {
	c := i.current.Load()
	if c == nil || c.expired(i.now()) {
		return nil
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		NextProtos:   protocols,
		Certificates: []tls.Certificate{c.certificate},
		ClientAuth:   tls.RequireAnyClientCert,
		// Every connection is then verified afresh, against the roots of its day.
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		InsecureSkipVerify:          true, //nolint:gosec // VerifyConnection checks a SPIFFE identity in place of a host name
		VerifyConnection: func(state tls.ConnectionState) error {
			id, _, err := x509svid.Verify(state.PeerCertificates, c.roots, x509svid.WithTime(i.now()))
			if err != nil {
				return &tls.CertificateVerificationError{Err: err}
			}
			if !IsMesh(state.NegotiatedProtocol) {
				return errNotMesh
			}
			return check(id.String())
		},
	}
}

var (
	errWrongIdentity = errors.New("the peer has another identity")
	errNotMesh       = errors.New("the peer is no sidecar")
)

// ClientConfig is for a connection to the sidecar whose SPIFFE ID is peer. It offers a trunk, and
// else a connection for one protocol. It is nil if there is no valid certificate.
func (i *Identity) ClientConfig(peer string, protocol Protocol) *tls.Config {
	return i.config(func(id string) error {
		if id != peer {
			return fmt.Errorf("%w: %s", errWrongIdentity, id)
		}
		return nil
	}, TrunkName, soleNames[protocol])
}

// ServerConfig is for a connection from any sidecar of the trust domain. It is
// nil if there is no valid certificate.
func (i *Identity) ServerConfig() *tls.Config {
	return i.config(func(string) error { return nil }, append([]string{TrunkName}, soleNames[:]...)...)
}

// Trust is a handshake's proof of the peer, which a trunk relies on for each new stream.
type Trust struct {
	identity    *Identity
	credentials *credentials
	until       time.Time
}

// Trust must be taken before the handshake's config, and then be given its outcome.
func (i *Identity) Trust() Trust { return Trust{identity: i, credentials: i.current.Load()} }

// Establish follows a handshake that has succeeded.
func (t *Trust) Establish(state *tls.ConnectionState) {
	if t.credentials == nil {
		return
	}
	t.until = t.credentials.certificate.Leaf.NotAfter
	for i, c := range state.PeerCertificates {
		unused := i > 0 && t.identity.now().After(c.NotAfter) // or the chain would not have passed
		if !unused && c.NotAfter.Before(t.until) {
			t.until = c.NotAfter
		}
	}
}

// Holds reports that neither side's certificate has expired since, and that this side's credentials are the same.
func (t *Trust) Holds() bool {
	return t.identity.current.Load() == t.credentials && !t.identity.now().After(t.until)
}

// AccountOf is the service account of a sidecar that has shaken hands. It is the zero
// value for an identity of another form.
func AccountOf(state *tls.ConnectionState) endpoints.Account {
	return accountOf(state.PeerCertificates[0])
}

func accountOf(c *x509.Certificate) endpoints.Account {
	parts := strings.Split(c.URIs[0].Path, "/")
	if len(parts) != 5 || parts[1] != "ns" || parts[3] != "sa" {
		return endpoints.Account{}
	}
	return endpoints.Account{Namespace: parts[2], Name: parts[4]}
}

// FaultOf explains a handshake's error, or one that came just after it.
func FaultOf(err error) fault.Fault {
	var invalid x509.CertificateInvalidError
	var remote *net.OpError
	switch {
	case errors.Is(err, errWrongIdentity), errors.As(err, new(x509.HostnameError)):
		return fault.Fault{Cause: fault.WrongIdentity}
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return fault.Fault{Cause: fault.ExpiredCertificate}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return fault.Fault{Cause: fault.UntrustedCertificate}
	case errors.As(err, &remote) && remote.Op == "remote error": // one of crypto/tls's own names for alerts
		return fault.Fault{Cause: fault.HandshakeFailed, Detail: "the peer's alert says " + remote.Err.Error()}
	case errors.As(err, new(tls.RecordHeaderError)):
		return fault.SpokePlaintext
	}
	return fault.Fault{Cause: fault.HandshakeFailed}
}
