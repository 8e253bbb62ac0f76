package rig

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/test/testpolicy"
	"github.com/weirmesh/weir/endpoints"
)

// Listener is an address that the proxy listens on, and the service that it leads to.
type Listener struct {
	endpoints.Service

	rig     *Rig
	key     netip.AddrPort // with port zero
	address netip.AddrPort
}

// Policy is [testpolicy.Parse].
func (r *Rig) Policy(text string) endpoints.Policy {
	r.t.Helper()
	return testpolicy.Parse(r.t, text)
}

// Service adds a service. policy is as for [Rig.Policy].
func (r *Rig) Service(protocol endpoints.Protocol, policy string, members ...*Endpoint) *Listener {
	r.t.Helper()
	r.services++
	s := &Listener{
		Service: endpoints.Service{ID: endpoints.ServiceID{Name: fmt.Sprint("service", r.services)}, Protocol: protocol, Policy: r.Policy(policy)},
		rig:     r,
		key:     netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, byte(r.services)}), 0),
	}
	s.SetEndpoints(members...)
	s.address = r.standalone.Addr(s.key)
	return s
}

// HTTP is the commonest set-up: one loop, and one HTTP/1.1 service with one endpoint.
func HTTP(t testing.TB, policy string) (*Rig, *Listener, *Endpoint) {
	t.Helper()
	r := New(t, Config{})
	e := r.Endpoint()
	return r, r.Service(endpoints.ProtocolHTTP, policy, e), e
}

// Address is where the proxy listens.
func (s *Listener) Address() netip.AddrPort { return s.address }

// Dial connects a caller. With several loops, callers go to each in turn.
func (s *Listener) Dial() *Peer { return s.rig.Dial(s.address) }

// Call connects a caller and sends a request.
func (s *Listener) Call(request string) *Peer {
	s.rig.t.Helper()
	p := s.Dial()
	p.Send(request)
	return p
}

// SetEndpoints replaces the endpoints, and applies any change to s.Service.
func (s *Listener) SetEndpoints(members ...*Endpoint) { s.rig.Apply(s.Update(members...)) }

// SetPolicy replaces the policy.
func (s *Listener) SetPolicy(policy string) {
	s.Policy = s.rig.Policy(policy)
	s.apply(endpoints.Update{})
}

// SetRules replaces the rules, which must pass their check.
func (s *Listener) SetRules(rules ...endpoints.Rule) {
	s.rig.t.Helper()
	for i := range rules {
		s.rig.must(rules[i].Check())
	}
	s.Routes = &endpoints.Routes{Rules: rules}
	s.apply(endpoints.Update{})
}

// Update is all of the service as it stands, with these endpoints, for [Rig.Apply].
func (s *Listener) Update(members ...*Endpoint) endpoints.Update {
	u := endpoints.Update{Address: s.key, Service: new(s.Service), Snapshot: true}
	for _, e := range members {
		u.Added = append(u.Added, e.Endpoint)
	}
	return u
}

// Apply makes several changes in one step, as an edit of the file does.
func (r *Rig) Apply(updates ...endpoints.Update) {
	r.Turn(0) // to read the clock
	r.must(r.standalone.Apply(updates))
}

// Only is the backends of a rule that sends all to this service.
func (s *Listener) Only() []endpoints.RuleBackend {
	return []endpoints.RuleBackend{{Service: s.ID, Weight: 1}}
}

func (s *Listener) apply(u endpoints.Update) {
	u.Address, u.Service = s.key, new(s.Service)
	s.rig.Apply(u)
}

// Pin makes the address that of one pod, as an endpoint at that very address does.
func (s *Listener) Pin() {
	itself := []endpoints.Endpoint{{Address: s.key}}
	s.apply(endpoints.Update{Added: itself})
	s.apply(endpoints.Update{Removed: itself})
}

// Remove takes the service away.
func (s *Listener) Remove() {
	s.rig.must(s.rig.standalone.Apply([]endpoints.Update{{Address: s.key}}))
}

// Figures is the service's part of [Rig.Snapshot].
func (s *Listener) Figures() *proxy.BackendSnapshot { return s.rig.Figures(s.ID) }

// Figures is one service's part of [Rig.Snapshot], or nil if there is no such service.
func (r *Rig) Figures(id endpoints.ServiceID) *proxy.BackendSnapshot {
	all := r.Snapshot().Services
	for i := range all {
		if all[i].ID == id {
			return &all[i]
		}
	}
	return nil
}
