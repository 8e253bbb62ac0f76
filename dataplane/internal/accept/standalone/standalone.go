// Package standalone is the front end of a proxy that runs from a file.
package standalone

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Standalone gives each service that has an address a listener of its own. Its methods must
// run on the first loop.
type Standalone struct {
	// MaxListeners is how many descriptors are set aside for them.
	MaxListeners int

	dispatcher *accept.Dispatcher
	ports      map[netip.AddrPort]*port
	services   map[place]*service
}

type port struct {
	listener    *netpoll.Listener
	destination route.Destination
}

// New starts with no services.
func New(d *accept.Dispatcher) *Standalone {
	return &Standalone{
		MaxListeners: math.MaxInt, dispatcher: d,
		ports: make(map[netip.AddrPort]*port), services: make(map[place]*service),
	}
}

// Apply takes all of the updates or, if an address cannot be bound or there are too many, none.
func (s *Standalone) Apply(updates []endpoints.Update) error {
	byName := func(u endpoints.Update) bool { return u.Name != endpoints.ServiceID{} }
	if err := s.bindWithinLimit(slices.DeleteFunc(slices.Clone(updates), byName)); err != nil {
		return err
	}
	var removed []*service
	rulesChanged := false
	for _, u := range updates {
		gone, changed := s.update(u)
		rulesChanged = rulesChanged || changed
		if gone != nil {
			removed = append(removed, gone)
		}
	}
	if rulesChanged {
		s.compileRules()
	}
	s.publish()
	// Removals come last, so that a service that changes its address keeps its pools.
	for _, gone := range removed {
		s.remove(gone)
	}
	return nil
}

// bindWithinLimit keeps the listeners that are to go open until the new ones are bound,
// unless there are too few descriptors for both.
func (s *Standalone) bindWithinLimit(updates []endpoints.Update) error {
	var leaving []*port
	both := len(s.ports)
	for _, u := range updates {
		switch p := s.ports[u.Address]; {
		case p == nil && u.Service != nil:
			both++
		case p != nil && u.Service == nil:
			leaving = append(leaving, p)
		}
	}
	if services := both - len(leaving); services > s.MaxListeners {
		return fmt.Errorf("there are %d services, and descriptors were set aside for %d: restart, or raise the descriptor limit", services, s.MaxListeners)
	}
	leaving = leaving[:max(both-s.MaxListeners, 0)]
	for _, p := range leaving {
		p.listener.Close()
	}
	err := s.bindNew(updates)
	if err != nil {
		for _, p := range leaving {
			err = errors.Join(err, s.listen(p, p.listener.Addr()))
		}
	}
	return err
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

func (s *Standalone) bind(address netip.AddrPort) error {
	p := &port{destination: route.Destination{Address: address, Listening: true}}
	err := s.listen(p, address)
	if err == nil {
		s.ports[address] = p
	}
	return err
}

func (s *Standalone) listen(p *port, address netip.AddrPort) error {
	listener, err := s.dispatcher.Listen(address, func(c *netpoll.Conn) {
		peer := route.NewPeer(&p.destination)
		if s.dispatcher.First().Observer.Watched() { // nothing else needs it, and it takes system calls
			_, remote, _ := c.Addresses() // it has none if it has been reset, which its relay will find
			peer.Source = remote.Addr()
		}
		s.dispatcher.Dispatch(c, peer, (*accept.Caller).Forward)
	})
	if err == nil {
		p.listener = listener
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
