package proxy

import (
	"fmt"
	"net/netip"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Standalone gives each service a listener of its own. Its methods must run on
// the first loop.
type Standalone struct {
	proxy *Proxy
	ports map[netip.AddrPort]*port
}

type port struct {
	listener    *netpoll.Listener
	destination exchange.Destination
}

// NewStandalone starts with no services.
func NewStandalone(p *Proxy) *Standalone {
	return &Standalone{proxy: p, ports: make(map[netip.AddrPort]*port)}
}

// Apply takes all of the updates or, if an address cannot be bound, none.
func (s *Standalone) Apply(updates []endpoints.Update) error {
	if err := s.bindNew(updates); err != nil {
		return err
	}
	// Removals come last, so that a service that changes its address keeps its pools.
	for i := range updates {
		if u := &updates[i]; u.Service != nil {
			s.proxy.route(&s.ports[u.Address].destination, u, nil)
		}
	}
	for _, u := range updates {
		if p := s.ports[u.Address]; p != nil && u.Service == nil {
			s.unbind(u.Address)
			s.proxy.unroute(&p.destination)
		}
	}
	return nil
}

func (s *Standalone) bindNew(updates []endpoints.Update) error {
	var bound []netip.AddrPort
	for _, u := range updates {
		if u.Service == nil || s.ports[u.Address] != nil {
			continue
		}
		if err := s.bind(u.Address); err != nil {
			for _, address := range bound {
				s.unbind(address)
			}
			return fmt.Errorf("service %s: %w", u.Service.ID, err)
		}
		bound = append(bound, u.Address)
	}
	return nil
}

func (s *Standalone) bind(address netip.AddrPort) (err error) {
	p := &port{destination: exchange.Destination{Address: address, Listening: true}}
	p.listener, err = s.proxy.first().Loop.Listen(address, acceptor{s.proxy, func(c *netpoll.Conn) {
		s.proxy.dispatch(c, &p.destination)
	}})
	if err == nil {
		s.ports[address] = p
	}
	return err
}

func (s *Standalone) unbind(address netip.AddrPort) {
	s.ports[address].listener.Close()
	delete(s.ports, address)
}

// Addr is the address that was bound for one in an update, whose port may be zero.
func (s *Standalone) Addr(address netip.AddrPort) netip.AddrPort {
	return s.ports[address].listener.Addr()
}

// StopListening refuses new callers. Apply must not follow it.
func (s *Standalone) StopListening() {
	for address := range s.ports {
		s.unbind(address)
	}
}
