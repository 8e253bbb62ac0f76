// Package identity is the certificate authority of sidecars.
//
// One Secret says which roots are trusted. They are the controller's own, or
// those of an issuer that the operator supplies. With its own, each replica makes
// a short-lived issuer and keeps that key in memory.
package identity

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/weirmesh/weir/controlplane/internal/certs"
)

// The keys of the Secret. The bundle is for people: it is written and never read.
const (
	rootsKey  = "roots.json"
	bundleKey = "ca.crt"
)

type storedRoot struct {
	Certificate  []byte    `json:"certificate"`
	Key          []byte    `json:"key,omitempty"`
	SignsFrom    time.Time `json:"signsFrom"`
	TrustedUntil time.Time `json:"trustedUntil"`
}

// decodeRoots reads the data of the Secret, which may be empty.
func decodeRoots(data map[string][]byte) (certs.Roots, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var stored []storedRoot
	if err := json.Unmarshal(data[rootsKey], &stored); err != nil {
		return nil, fmt.Errorf("%s: %w", rootsKey, err)
	}
	roots := make(certs.Roots, len(stored))
	for i, s := range stored {
		r := &roots[i]
		r.SignsFrom, r.TrustedUntil = s.SignsFrom, s.TrustedUntil
		var certErr, keyErr error
		r.Leaf, certErr = x509.ParseCertificate(s.Certificate)
		if s.Key != nil {
			r.PrivateKey, keyErr = x509.ParsePKCS8PrivateKey(s.Key)
		}
		if err := errors.Join(certErr, keyErr); err != nil {
			return nil, fmt.Errorf("root %d in %s: %w", i+1, rootsKey, err)
		}
	}
	return roots, nil
}

func encodeRoots(roots certs.Roots) (map[string][]byte, error) {
	stored := make([]storedRoot, len(roots))
	for i := range roots {
		r := &roots[i]
		stored[i] = storedRoot{Certificate: r.Leaf.Raw, SignsFrom: r.SignsFrom.UTC(), TrustedUntil: r.TrustedUntil.UTC()}
		if r.PrivateKey != nil {
			key, err := x509.MarshalPKCS8PrivateKey(r.PrivateKey)
			if err != nil {
				return nil, err
			}
			stored[i].Key = key
		}
	}
	text, err := json.Marshal(stored)
	return map[string][]byte{rootsKey: text, bundleKey: roots.Bundle()}, err
}
