package identity

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/weirmesh/weir/controlplane/internal/certs"
	"github.com/weirmesh/weir/endpoints"
)

// minLifetime leaves time for a renewal, although certificates count whole seconds.
const minLifetime = 5 * time.Second

// Config describes sidecars' certificates.
type Config struct {
	Namespace    string // of the Secrets
	TrustDomain  spiffeid.TrustDomain
	Lifetime     time.Duration // of a sidecar's certificate
	RootLifetime time.Duration // of the controller's own roots
	IssuerSecret string        // the operator's, or empty
}

// Authority signs sidecars' certificates. Its exported methods are safe for concurrent use.
type Authority struct {
	config Config
	expiry *prometheus.GaugeVec

	// supplied is the last good content of the operator's Secret. Only the reconciler uses it.
	supplied *supplied

	mu      sync.Mutex
	roots   certs.Roots
	changed chan struct{} // closed when the set of roots changes
	issuer  *issuer
}

// New returns an authority that signs nothing until its manager runs. It reports
// to expiry under the labels "workload_issuer" and "workload_root".
func New(config Config, expiry *prometheus.GaugeVec) (*Authority, error) {
	if config.Lifetime < minLifetime {
		return nil, fmt.Errorf("a certificate lifetime of %s is too short: want at least %s", config.Lifetime, minLifetime)
	}
	if least := issuerLifetimes * config.Lifetime; config.IssuerSecret == "" && config.RootLifetime < least {
		return nil, fmt.Errorf("an identity root lifetime of %s is too short for certificates of %s: want at least %s", config.RootLifetime, config.Lifetime, least)
	}
	return &Authority{config: config, expiry: expiry, changed: make(chan struct{})}, nil
}

// Roots returns what sidecars should trust, in DER, and a channel that is
// closed when that is no longer so.
func (a *Authority) Roots() (roots [][]byte, changed <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range a.roots {
		roots = append(roots, a.roots[i].Leaf.Raw)
	}
	return roots, a.changed
}

// Sign returns a certificate for a SPIFFE ID and its issuers short of the root,
// in DER. It outlives neither them nor the trust in that root.
func (a *Authority) Sign(id *url.URL, workload endpoints.Workload, key crypto.PublicKey, now time.Time) ([][]byte, error) {
	signer, limit, err := a.signer(now)
	if err != nil {
		return nil, err
	}
	return signer.sign(leaf(id, workload, now, certs.Earliest(now.Add(a.config.Lifetime), limit)), key)
}

func (a *Authority) signer(now time.Time) (_ *issuer, limit time.Time, _ error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.issuer == nil {
		return nil, limit, errors.New("the controller has no issuer yet")
	}
	limit = certs.Earliest(a.issuer.notAfter(), a.roots.Find(a.issuer.root()).TrustedUntil)
	if !now.Before(limit) {
		return nil, limit, fmt.Errorf("the controller's issuer expired at %s", limit.UTC().Format(time.RFC3339))
	}
	return a.issuer, limit, nil
}

// Ready fails until there has been an issuer, so that an upgrade to one that is
// of no use leaves the old replicas at work. One that expires later does not
// take discovery down with it.
func (a *Authority) Ready(*http.Request) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.issuer == nil {
		return errors.New("the controller has no issuer for sidecars' certificates")
	}
	return nil
}

// plan returns what the stored roots should become.
func (a *Authority) plan(stored certs.Roots, now time.Time) (certs.Roots, error) {
	rotation := certs.Rotation{Name: "Weir root", Lifetime: a.config.RootLifetime, Intermediates: 1, LeafLifetime: a.config.Lifetime}
	if a.config.IssuerSecret == "" {
		return rotation.Renew(stored, now)
	}
	if a.supplied == nil {
		return stored, nil
	}
	return rotation.Trust(stored, a.supplied.roots, now), nil
}

// adopt publishes roots that are stored, and moves to the issuer that they allow.
func (a *Authority) adopt(roots certs.Roots, now time.Time) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.EqualFunc(a.roots, roots, func(x, y certs.Root) bool { return x.Leaf.Equal(y.Leaf) }) {
		close(a.changed)
		a.changed = make(chan struct{})
	}
	a.roots = roots
	if a.issuer != nil && roots.Find(a.issuer.root()) == nil {
		a.issuer = nil
	}
	if a.supplied != nil {
		if r := roots.Find(a.supplied.issuer.root()); r != nil && !now.Before(r.SignsFrom) {
			a.issuer = a.supplied.issuer
		}
	} else if root := roots.Signer(now); a.config.IssuerSecret == "" && root != nil && a.issuer.due(root, now, &a.config) {
		next, err := newIssuer(root, now, &a.config)
		if err != nil {
			return fmt.Errorf("make an issuer: %w", err)
		}
		a.issuer = next
	}
	if a.issuer != nil {
		a.report("workload_issuer", a.issuer.path[0])
		a.report("workload_root", a.issuer.root())
	}
	return nil
}

func (a *Authority) report(name string, certificate *x509.Certificate) {
	a.expiry.WithLabelValues(name).Set(float64(certificate.NotAfter.Unix()))
}
