// Package live puts real proxies between a test's clients and its servers, on the
// real clock and on loopback, with no root and no controller. A test runs the same
// code over each [Path], and [Direct] shows what the others should give.
//
// Each proxy is a child process, so it has its own descriptors and can be stopped.
// The package's TestMain must call [Main]. When a test ends its proxies are killed,
// and it fails if one of them had crashed or had counted a panic.
//
// A listener of the harness's stands in for each redirect. So a sidecar here takes every
// caller, where a real one turns callers away once it is short of connections or buffers.
package live

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/testpolicy"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testpki"
)

// Path is a way from a caller to its servers.
type Path string

const (
	// Direct has no proxy.
	Direct Path = "direct"
	// Standalone has one proxy, which balances over the servers.
	Standalone Path = "standalone"
	// ByService has the caller's sidecar balance over the servers' sidecars, with mutual TLS.
	ByService Path = "service"
	// ByPod has the same sidecars, and the caller dials a pod's own address.
	ByPod Path = "pod"
	// Unmeshed has a caller with no sidecar dial a server's, which no policy of a service reaches.
	Unmeshed Path = "unmeshed"
)

// Paths has them all.
var Paths = []Path{Direct, Standalone, ByService, ByPod, Unmeshed}

// Balances reports whether the path has one address for all of a service's servers.
func (p Path) Balances() bool { return p == Standalone || p == ByService }

// Limits are those of each proxy. Zero values are a sidecar's at 256Mi.
type Limits struct {
	Workers        int
	MaxConnections int
	BufferBytes    int
}

// Service is some servers, and how the caller's proxy treats them.
type Service struct {
	Servers []netip.AddrPort
	// Policy is as for [testpolicy.Parse].
	Policy string
	// Protocol is detected if it is left out.
	Protocol endpoints.Protocol
	// Roots, in PEM, has a [Standalone] proxy reach the servers over TLS, as [testpki.ServerName].
	Roots string
	// Rule is that of the servers' sidecars, if the path has them.
	Rule endpoints.InboundRule
}

// Mesh is the proxies of one path.
type Mesh struct {
	// Caller is the standalone proxy or the caller's sidecar, or nil if the path has neither.
	Caller *Proxy
	// Called has a sidecar for each server, in the order of their adding, if the path has them.
	Called []*Proxy

	t        testing.TB
	path     Path
	limits   Limits
	root     testpki.Pair
	services int
}

// Target is a service as its callers reach it.
type Target struct {
	*Mesh

	name      string
	service   Service
	endpoints []endpoints.Endpoint // one for each server
	key       netip.AddrPort       // the address that the caller's proxy balances
	addresses []netip.AddrPort
}

const (
	// CallerIdentity is that of the caller's sidecar.
	CallerIdentity = "spiffe://cluster.local/ns/live/sa/caller"
	serverIdentity = "spiffe://cluster.local/ns/live/sa/server"
)

// Start is the commonest set-up: one service, behind proxies with a sidecar's limits.
func Start(t testing.TB, path Path, policy string, servers ...netip.AddrPort) *Target {
	t.Helper()
	return New(t, path, Limits{}).Add(Service{Servers: servers, Policy: policy})
}

// New starts a mesh with no services.
func New(t testing.TB, path Path, limits Limits) *Mesh {
	t.Helper()
	m := &Mesh{t: t, path: path, limits: limits, root: testpki.NewRoot()}
	if path != Direct && path != Unmeshed {
		m.Caller = m.startProxy("the caller's proxy", CallerIdentity)
	}
	return m
}

func (m *Mesh) startProxy(name, identity string) *Proxy {
	m.t.Helper()
	return startProxy(m.t, name, setup{Limits: m.limits, Root: m.root.CertPEM(), Pair: m.root.Issue(identity, 24*time.Hour).PEM()})
}

// Proxies has the caller's proxy and then the servers'. It is empty for [Direct].
func (m *Mesh) Proxies() []*Proxy {
	if m.Caller == nil {
		return m.Called
	}
	return append([]*Proxy{m.Caller}, m.Called...)
}

// Add adds a service. Its servers need not be listening yet.
func (m *Mesh) Add(s Service) *Target {
	m.t.Helper()
	testpolicy.Parse(m.t, s.Policy) // so that a mistake fails on every path
	m.services++
	target := &Target{Mesh: m, name: fmt.Sprint("service", m.services), service: s}
	for _, server := range s.Servers {
		target.endpoints = append(target.endpoints, m.endpoint(server, s.Rule))
	}
	if m.path.Balances() {
		// Nobody dials a cluster IP, and a standalone proxy listens there on a port of the kernel's choice.
		target.key = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 96, byte(m.services >> 8), byte(m.services)}), 0)
		if m.path == ByService {
			target.key = netip.AddrPortFrom(target.key.Addr(), 80)
		}
		target.addresses = []netip.AddrPort{target.route(target.key, target.endpoints)}
		return target
	}
	for _, e := range target.endpoints {
		address := e.Address
		if m.path == ByPod {
			address = target.route(e.Address, []endpoints.Endpoint{e})
		}
		target.addresses = append(target.addresses, address)
	}
	return target
}

// endpoint gives a server its sidecar, if the path has one.
func (m *Mesh) endpoint(server netip.AddrPort, rule endpoints.InboundRule) endpoints.Endpoint {
	m.t.Helper()
	if m.path == Direct || m.path == Standalone {
		return endpoints.Endpoint{Address: server}
	}
	sidecar := m.startProxy("the sidecar of "+server.String(), serverIdentity)
	m.Called = append(m.Called, sidecar)
	return endpoints.Endpoint{Address: sidecar.ask(command{Guard: &server, Rule: rule}).Address, UID: server.String(), Identity: serverIdentity}
}

func (t *Target) route(address netip.AddrPort, members []endpoints.Endpoint) netip.AddrPort {
	t.t.Helper()
	return t.Caller.ask(command{Route: &route{
		Address: address, Standalone: t.path == Standalone, Name: t.name, Endpoints: members,
		Policy: testpolicy.Parse(t.t, t.service.Policy), Protocol: t.service.Protocol, Roots: t.service.Roots,
	}}).Address
}

// Address is [Target.AddressOf] the first server.
func (t *Target) Address() netip.AddrPort { return t.AddressOf(0) }

// AddressOf is what a caller dials to reach a server, counted round and round. On a path
// that balances, it is the same for all of them.
func (t *Target) AddressOf(server int) netip.AddrPort { return t.addresses[server%len(t.addresses)] }

// SetReady leaves only the given servers among the endpoints of a path that balances.
// On the others a pod is reached whether it is ready or not.
func (t *Target) SetReady(servers ...netip.AddrPort) {
	t.t.Helper()
	if !t.path.Balances() {
		return
	}
	var ready []endpoints.Endpoint
	for i, server := range t.service.Servers {
		if slices.Contains(servers, server) {
			ready = append(ready, t.endpoints[i])
		}
	}
	t.route(t.key, ready)
}
