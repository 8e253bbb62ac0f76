package rig

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

// IssueToWorkload makes the credentials of a sidecar whose certificate names a workload.
func (a *Authority) IssueToWorkload(account endpoints.Account, w endpoints.Workload) endpoints.Credentials {
	return endpoints.Credentials{
		Certificate: a.root.IssueToWorkload(SPIFFE(account), w.Kind, w.Name, 24*time.Hour).Certificate,
		Roots:       []*x509.Certificate{a.root.Leaf},
	}
}

// EdgesOf is a proxy's edges once it has come to rest.
func (r *Rig) EdgesOf(p *proxy.Proxy) *debugapi.Edges {
	r.Settle()
	taken := make(chan *debugapi.Edges, 1)
	go func() {
		edges, _ := p.Edges(context.Background()) // fails only when its context ends
		taken <- edges
	}()
	if !r.Await(func() bool { return len(taken) > 0 }) {
		r.t.Fatal("no edges")
	}
	return <-taken
}
