// Package identity is the certificate authority of sidecars.
//
// A ledger in one Secret says which roots are trusted. They are the controller's
// own, or those of an issuer that the operator supplies. With its own, each
// replica makes a short-lived issuer and keeps that key in memory. Every write is
// conditional on the version that was read, so replicas agree without a leader.
package identity

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weirmesh/weir/controlplane/internal/certs"
)

// The keys of the Secret. The bundle is for people: it is written and never read.
const (
	ledgerKey = "roots.json"
	bundleKey = "ca.crt"
)

// maxNotice is longer than a sidecar takes to find its stream dead and open another.
const maxNotice = time.Minute

// root is trusted from the time that it enters the ledger. Sidecars have until
// signsFrom to hear of it, and it stays for as long as its certificates last:
//
//	old  |------- signs -------|·····| trustedUntil
//	new                |·······|------- signs ----
//	                   added   signsFrom
//
// trustedUntil is a lease, which each replica extends on the roots that it uses
// and none shortens. So replicas whose settings differ, as in an upgrade, do not
// undo each other's work.
type root struct {
	tls.Certificate // with no key if it is the operator's

	signsFrom, trustedUntil time.Time
}

// ledger is the trusted roots, in the order that they were added.
type ledger []root

type storedRoot struct {
	Certificate  []byte    `json:"certificate"`
	Key          []byte    `json:"key,omitempty"`
	SignsFrom    time.Time `json:"signsFrom"`
	TrustedUntil time.Time `json:"trustedUntil"`
}

// parseLedger reads the data of the Secret, which may be empty.
func parseLedger(data map[string][]byte) (ledger, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var stored []storedRoot
	if err := json.Unmarshal(data[ledgerKey], &stored); err != nil {
		return nil, fmt.Errorf("%s: %w", ledgerKey, err)
	}
	l := make(ledger, len(stored))
	for i, s := range stored {
		r := &l[i]
		r.signsFrom, r.trustedUntil = s.SignsFrom, s.TrustedUntil
		var certErr, keyErr error
		r.Leaf, certErr = x509.ParseCertificate(s.Certificate)
		if s.Key != nil {
			r.PrivateKey, keyErr = x509.ParsePKCS8PrivateKey(s.Key)
		}
		if err := errors.Join(certErr, keyErr); err != nil {
			return nil, fmt.Errorf("root %d in %s: %w", i+1, ledgerKey, err)
		}
	}
	return l, nil
}

// data returns the data of the Secret.
func (l ledger) data() (_ map[string][]byte, err error) {
	var bundle []byte
	stored := make([]storedRoot, len(l))
	for i := range l {
		r := &l[i]
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.Leaf.Raw})...)
		stored[i] = storedRoot{Certificate: r.Leaf.Raw, SignsFrom: r.signsFrom.UTC(), TrustedUntil: r.trustedUntil.UTC()}
		if r.PrivateKey != nil {
			if stored[i].Key, err = x509.MarshalPKCS8PrivateKey(r.PrivateKey); err != nil {
				return nil, err
			}
		}
	}
	text, err := json.Marshal(stored)
	return map[string][]byte{ledgerKey: text, bundleKey: bundle}, err
}

func (l ledger) find(certificate *x509.Certificate) *root {
	for i := range l {
		if l[i].Leaf.Equal(certificate) {
			return &l[i]
		}
	}
	return nil
}

// own returns the controller's own root that signs now, if there is one, and
// those that will follow it.
func (l ledger) own(now time.Time) (roots []*root) {
	for i := range l {
		r := &l[i]
		if r.PrivateKey == nil || !now.Before(r.Leaf.NotAfter) {
			continue
		}
		if !now.Before(r.signsFrom) {
			roots = nil
		}
		roots = append(roots, r)
	}
	return roots
}

// withOwn returns the ledger with the controller's own roots kept in it. It adds
// one when the newest is half a lifetime old, or has less than that left.
func (l ledger) withOwn(now time.Time, config *Config) (ledger, error) {
	l = slices.Clone(l)
	notice := l.notice(now, config)
	if own := l.own(now); len(own) > 0 {
		for _, r := range own {
			r.extend(now, config)
		}
		newest := own[len(own)-1].Leaf
		age, left := now.Sub(newest.NotBefore)-certs.Backdate, newest.NotAfter.Sub(now)
		if age < config.RootLifetime/2 && left > config.RootLifetime/2 {
			return l.pruned(now), nil
		}
		notice = min(config.RootLifetime/4, left/2)
	}
	made, err := certs.Issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "Weir root " + now.UTC().Format(time.RFC3339)},
		NotBefore:             now.Add(-certs.Backdate),
		NotAfter:              now.Add(config.RootLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLen:            1,
	}, nil)
	if err != nil {
		return nil, err
	}
	r := root{Certificate: made, signsFrom: now.Add(notice)}
	r.extend(now, config)
	return append(l, r).pruned(now), nil
}

// withSupplied returns the ledger with the operator's roots kept in it.
func (l ledger) withSupplied(now time.Time, config *Config, certificates []*x509.Certificate) ledger {
	l = slices.Clone(l)
	signsFrom := now.Add(l.notice(now, config))
	for _, certificate := range certificates {
		if l.find(certificate) == nil {
			l = append(l, root{Certificate: tls.Certificate{Leaf: certificate}, signsFrom: signsFrom})
		}
		l.find(certificate).extend(now, config)
	}
	return l.pruned(now)
}

// notice is how long sidecars get to hear of a root that could not be planned
// for. It ends well before a certificate that is due for renewal expires. With
// nothing trusted, no sidecar can shake hands and there is nothing to wait for.
func (l ledger) notice(now time.Time, config *Config) time.Duration {
	if len(l.pruned(now)) == 0 {
		return 0
	}
	return min(maxNotice, config.Lifetime/4)
}

// extend keeps the lease ahead of any certificate that is signed before the next check.
func (r *root) extend(now time.Time, config *Config) {
	if r.trustedUntil.Sub(now) < config.Lifetime*3/2 {
		r.trustedUntil = earliest(now.Add(2*config.Lifetime), r.Leaf.NotAfter)
	}
}

func (l ledger) pruned(now time.Time) ledger {
	return slices.DeleteFunc(slices.Clone(l), func(r root) bool { return !now.Before(r.trustedUntil) })
}

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
