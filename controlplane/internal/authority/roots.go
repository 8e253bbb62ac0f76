// Package authority makes and renews the certificates that the API server and
// the sidecars know the controller by, and publishes their roots.
//
// The roots live in one Secret. Each replica signs a serving certificate of its
// own with one of them and keeps that key in memory. It must not wait for a leader
// to turn ready, so any replica writes the Secret and the webhooks' caBundle, on
// condition of the version that it read. The leader writes each namespace's copy.
package authority

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	"github.com/weirmesh/weir/controlplane/internal/certs"
)

// The keys of the Secret. They hold PEM blocks in matching order.
const (
	certsKey = "ca.crt"
	keysKey  = "ca.key"
)

// roots are the authorities that are trusted at one time, in order of expiry.
// A rotation trusts old and new, switches, and then drops the old:
//
//	old  |------- signs -------|·······|
//	new                |·······|------- signs ----
//	                   added   halfway to the old one's expiry
type roots []tls.Certificate

// parseRoots reads the data of the Secret, which may be empty.
func parseRoots(data map[string][]byte) (roots, error) {
	certificates, keys := pemBlocks(data[certsKey]), pemBlocks(data[keysKey])
	if len(certificates) != len(keys) || (len(certificates) == 0 && len(data) > 0) {
		return nil, fmt.Errorf("found %d certificates in %s and %d keys in %s: want one PEM key for each certificate", len(certificates), certsKey, len(keys), keysKey)
	}
	var r roots
	for i := range certificates {
		root, err := tls.X509KeyPair(certificates[i], keys[i])
		if err != nil {
			return nil, fmt.Errorf("certificate %d in %s: %w", i+1, certsKey, err)
		}
		if !root.Leaf.IsCA {
			return nil, fmt.Errorf("certificate %d in %s is not a certificate authority", i+1, certsKey)
		}
		r = append(r, root)
	}
	slices.SortStableFunc(r, func(a, b tls.Certificate) int { return a.Leaf.NotAfter.Compare(b.Leaf.NotAfter) })
	return r, nil
}

func pemBlocks(text []byte) [][]byte {
	var blocks [][]byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, pem.EncodeToMemory(block))
	}
	return blocks
}

// data returns the data of the Secret.
func (r roots) data() (map[string][]byte, error) {
	var keys []byte
	for _, root := range r {
		der, err := x509.MarshalPKCS8PrivateKey(root.PrivateKey)
		if err != nil {
			return nil, err
		}
		keys = append(keys, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)
	}
	return map[string][]byte{certsKey: r.bundle(), keysKey: keys}, nil
}

// bundle returns what clients should trust.
func (r roots) bundle() []byte {
	var bundle []byte
	for _, root := range r {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw})...)
	}
	return bundle
}

// renewed drops the roots that have expired, and adds one when the newest has
// less than half a lifetime left. The result is never empty.
func (r roots) renewed(now time.Time, lifetime time.Duration) (_ roots, changed bool, _ error) {
	live := slices.DeleteFunc(slices.Clone(r), func(root tls.Certificate) bool { return !now.Before(root.Leaf.NotAfter) })
	if len(live) > 0 && live[len(live)-1].Leaf.NotAfter.Sub(now) > lifetime/2 {
		return live, len(live) != len(r), nil
	}
	root, err := certs.Issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "Weir controller root " + now.UTC().Format(time.RFC3339)},
		NotBefore:             now.Add(-certs.Backdate),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}, nil)
	return append(live, root), true, err
}

// signer returns the root to serve with. A new root takes over halfway between
// its making and its forerunner's expiry, which gives the bundle as long as
// possible to spread and replicas as long as possible to switch.
func (r roots) signer(now time.Time) *tls.Certificate {
	for i := range len(r) - 1 {
		made := r[i+1].Leaf.NotBefore.Add(certs.Backdate)
		if now.Before(made.Add(r[i].Leaf.NotAfter.Sub(made) / 2)) {
			return &r[i]
		}
	}
	return &r[len(r)-1]
}

// issueServing returns a certificate for host that lasts as long as its root.
func issueServing(root *tls.Certificate, host string, now time.Time) (tls.Certificate, error) {
	return certs.Issue(&x509.Certificate{
		DNSNames:    []string{host},
		NotBefore:   now.Add(-certs.Backdate),
		NotAfter:    root.Leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, root)
}
