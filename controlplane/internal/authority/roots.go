// Package authority makes and renews the certificates that the API server and
// the sidecars know the controller by, and publishes their roots.
//
// The roots live in one Secret. Each replica signs a serving certificate of its
// own with one of them and keeps that key in memory. Any replica writes the
// webhooks' caBundle, on condition of the version that it read, since it cannot
// turn ready without that. The leader writes each namespace's copy.
package authority

import (
	"crypto/tls"
	"crypto/x509"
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

// rotation leaves a root in trust until it expires, as its serving certificates do.
func rotation(lifetime time.Duration) certs.Rotation {
	return certs.Rotation{Name: "Weir controller root", Lifetime: lifetime}
}

// decodeRoots reads the data of the Secret, which may be empty. That holds no
// times but the certificates' own: a root signs from halfway between its making
// and its predecessor's expiry, which is when [certs.Rotation] plans it to.
func decodeRoots(data map[string][]byte) (certs.Roots, error) {
	certificates, keys := pemBlocks(data[certsKey]), pemBlocks(data[keysKey])
	if len(certificates) != len(keys) || (len(certificates) == 0 && len(data) > 0) {
		return nil, fmt.Errorf("found %d certificates in %s and %d keys in %s: want one PEM key for each certificate", len(certificates), certsKey, len(keys), keysKey)
	}
	var roots certs.Roots
	for i := range certificates {
		root, err := tls.X509KeyPair(certificates[i], keys[i])
		if err != nil {
			return nil, fmt.Errorf("certificate %d in %s: %w", i+1, certsKey, err)
		}
		if !root.Leaf.IsCA {
			return nil, fmt.Errorf("certificate %d in %s is not a certificate authority", i+1, certsKey)
		}
		roots = append(roots, certs.Root{Certificate: root, TrustedUntil: root.Leaf.NotAfter})
	}
	slices.SortStableFunc(roots, func(a, b certs.Root) int { return a.TrustedUntil.Compare(b.TrustedUntil) })
	for i := 1; i < len(roots); i++ {
		made := roots[i].Leaf.NotBefore.Add(certs.Backdate)
		roots[i].SignsFrom = made.Add(roots[i-1].TrustedUntil.Sub(made) / 2)
	}
	return roots, nil
}

func pemBlocks(text []byte) [][]byte {
	var blocks [][]byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, pem.EncodeToMemory(block))
	}
	return blocks
}

func encodeRoots(roots certs.Roots) (map[string][]byte, error) {
	var keys []byte
	for _, root := range roots {
		der, err := x509.MarshalPKCS8PrivateKey(root.PrivateKey)
		if err != nil {
			return nil, err
		}
		keys = append(keys, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)
	}
	return map[string][]byte{certsKey: roots.Bundle(), keysKey: keys}, nil
}

// issueServing returns a certificate for host that lasts as long as its root.
func issueServing(root *certs.Root, host string, now time.Time) (tls.Certificate, error) {
	return certs.Issue(&x509.Certificate{
		DNSNames:    []string{host},
		NotBefore:   now.Add(-certs.Backdate),
		NotAfter:    root.Leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &root.Certificate)
}
