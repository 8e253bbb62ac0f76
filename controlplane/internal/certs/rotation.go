package certs

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"
	"time"
)

// MaxNotice is longer than a sidecar takes to find its stream dead and open another.
const MaxNotice = time.Minute

// Root is trusted from the time that it is stored. Clients have until SignsFrom
// to hear of it, and it stays for as long as its certificates last:
//
//	old  |------- signs -------|·····| TrustedUntil
//	new                |·······|------- signs ----
//	                   added   SignsFrom
//
// TrustedUntil is extended while the root is in use, and never shortened. So
// leaders whose settings differ, as in an upgrade, do not undo each other's work.
type Root struct {
	tls.Certificate // with no key if it is the operator's

	SignsFrom, TrustedUntil time.Time
}

// Roots are those that are trusted at one time, in the order that they were added.
type Roots []Root

// Find returns nil for a certificate that is not among the roots.
func (rs Roots) Find(certificate *x509.Certificate) *Root {
	for i := range rs {
		if rs[i].Leaf.Equal(certificate) {
			return &rs[i]
		}
	}
	return nil
}

// Equal reports whether both trust the same certificates for as long.
func (rs Roots) Equal(other Roots) bool {
	return slices.EqualFunc(rs, other, func(a, b Root) bool { return a.Leaf.Equal(b.Leaf) && a.TrustedUntil.Equal(b.TrustedUntil) })
}

// Bundle returns what clients should trust, in PEM.
func (rs Roots) Bundle() (bundle []byte) {
	for i := range rs {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: rs[i].Leaf.Raw})...)
	}
	return bundle
}

// Signer returns the controller's own root that signs now, or nil.
func (rs Roots) Signer(now time.Time) *Root {
	if own := rs.own(now); len(own) > 0 && !now.Before(own[0].SignsFrom) {
		return own[0]
	}
	return nil
}

// own returns the signer, if there is one, and the roots that will follow it.
func (rs Roots) own(now time.Time) (own []*Root) {
	for i := range rs {
		r := &rs[i]
		if r.PrivateKey == nil || !now.Before(r.Leaf.NotAfter) {
			continue
		}
		if !now.Before(r.SignsFrom) {
			own = nil
		}
		own = append(own, r)
	}
	return own
}

func (rs Roots) trusted(now time.Time) Roots {
	return slices.DeleteFunc(slices.Clone(rs), func(r Root) bool { return !now.Before(r.TrustedUntil) })
}

// Rotation says how an authority's roots follow each other. Its methods do no
// I/O, and leave the roots that they are given as they are.
//
// A new root is added when half of the old one's lifetime has gone, and signs from three quarters. The old one is
// dropped once all that it has signed has expired.
type Rotation struct {
	Name          string        // begins each root's common name
	Lifetime      time.Duration // of a root
	Intermediates int           // how many issuers may stand between a root and a leaf
	// LeafLifetime is zero if a leaf lasts as long as its root.
	LeafLifetime time.Duration
}

// Renew keeps the controller's own roots in trust, adds one when that is due,
// and drops those whose trust has ended. The result is never empty.
func (ro Rotation) Renew(roots Roots, now time.Time) (Roots, error) {
	roots = slices.Clone(roots)
	notice := ro.unplannedNotice(roots, now)
	if own := roots.own(now); len(own) > 0 {
		for _, r := range own {
			ro.extend(r, now)
		}
		newest := own[len(own)-1].Leaf
		if !ro.due(newest, now) {
			return roots.trusted(now), nil
		}
		// Clients get as long to hear of the new root as replicas then get to move to it.
		notice = min(ro.Lifetime/4, newest.NotAfter.Sub(now)/2)
	}
	made, err := Issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: ro.Name + " " + now.UTC().Format(time.RFC3339)},
		NotBefore:             now.Add(-Backdate),
		NotAfter:              now.Add(ro.Lifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLen:            ro.Intermediates,
		MaxPathLenZero:        ro.Intermediates == 0,
	}, nil)
	if err != nil {
		return nil, err
	}
	root := Root{Certificate: made, SignsFrom: now.Add(notice)}
	ro.extend(&root, now)
	return append(roots, root).trusted(now), nil
}

// Trust is Renew for an authority whose roots the operator supplies.
func (ro Rotation) Trust(roots Roots, supplied []*x509.Certificate, now time.Time) Roots {
	roots = slices.Clone(roots)
	signsFrom := now.Add(ro.unplannedNotice(roots, now))
	for _, certificate := range supplied {
		if roots.Find(certificate) == nil {
			roots = append(roots, Root{Certificate: tls.Certificate{Leaf: certificate}, SignsFrom: signsFrom})
		}
		ro.extend(roots.Find(certificate), now)
	}
	return roots.trusted(now)
}

// due reports whether the newest root needs a successor. One that was made with
// a longer lifetime is replaced by age, unless its leaves would keep it in trust anyway.
func (ro Rotation) due(newest *x509.Certificate, now time.Time) bool {
	age, left := now.Sub(newest.NotBefore)-Backdate, newest.NotAfter.Sub(now)
	return left <= ro.Lifetime/2 || ro.LeafLifetime > 0 && age >= ro.Lifetime/2
}

// unplannedNotice is how long clients get to hear of a root that succeeds none of
// the controller's own. It ends well before a leaf that is due for renewal expires.
// With nothing trusted, no client can shake hands and there is nothing to wait for.
func (ro Rotation) unplannedNotice(roots Roots, now time.Time) time.Duration {
	if len(roots.trusted(now)) == 0 {
		return 0
	}
	return min(MaxNotice, ro.LeafLifetime/4)
}

// extend keeps a root's trust ahead of any leaf that is signed before the next check.
func (ro Rotation) extend(r *Root, now time.Time) {
	switch {
	case ro.LeafLifetime == 0:
		r.TrustedUntil = r.Leaf.NotAfter
	case r.TrustedUntil.Sub(now) < ro.LeafLifetime*3/2:
		r.TrustedUntil = Earliest(now.Add(2*ro.LeafLifetime), r.Leaf.NotAfter)
	}
}

// Earliest needs at least one time.
func Earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
