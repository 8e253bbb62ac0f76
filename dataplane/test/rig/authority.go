package rig

import (
	"crypto/x509"
	"time"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testpki"
)

// Authority issues certificates that are good for a day.
type Authority struct {
	root testpki.Pair
}

// Authority makes a new one.
func (*Rig) Authority() *Authority { return &Authority{testpki.NewRoot()} }

// SPIFFE is the identity of an account.
func SPIFFE(account endpoints.Account) string {
	return "spiffe://cluster.local/ns/" + account.Namespace + "/sa/" + account.Name
}

// Issue makes the credentials of a sidecar, or of a server called "server.test".
func (a *Authority) Issue(account endpoints.Account) endpoints.Credentials {
	return endpoints.Credentials{
		Certificate: a.root.Issue(SPIFFE(account), 24*time.Hour).Certificate,
		Roots:       []*x509.Certificate{a.root.Leaf},
	}
}
