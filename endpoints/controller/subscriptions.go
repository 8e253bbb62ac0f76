package controller

import (
	"net/netip"
	"sync"

	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// subscriptions is what a client wants to hear about, and what it has yet to
// tell the controller. It keeps state, not a queue of calls, so its size
// follows the number of subscriptions however long the controller is away.
// Its lock is never held across I/O or a callback.
type subscriptions struct {
	changed chan struct{} // holds a token when flush has something new

	mu        sync.Mutex
	lastID    uint64
	ids       map[netip.AddrPort]uint64
	addresses map[uint64]netip.AddrPort
	confirms  map[uint64]bool     // those that ask for confirmation, on every stream
	unsent    map[uint64]struct{} // wanted, and not yet sent on this stream
	ended     []uint64            // sent on this stream, and no longer wanted
}

func newSubscriptions() *subscriptions {
	return &subscriptions{
		changed:   make(chan struct{}, 1),
		ids:       map[netip.AddrPort]uint64{},
		addresses: map[uint64]netip.AddrPort{},
		confirms:  map[uint64]bool{},
		unsent:    map[uint64]struct{}{},
	}
}

// add replaces any subscription to addr with a new one.
func (s *subscriptions) add(addr netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begin(addr)
}

// confirm is add for a subscription that asks for confirmation.
func (s *subscriptions) confirm(addr netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begin(addr)
	s.confirms[s.lastID] = true
}

func (s *subscriptions) begin(addr netip.AddrPort) {
	s.end(addr)
	s.lastID++
	s.ids[addr] = s.lastID
	s.addresses[s.lastID] = addr
	s.unsent[s.lastID] = struct{}{}
	s.signal()
}

func (s *subscriptions) remove(addr netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(addr)
	s.signal()
}

func (s *subscriptions) end(addr netip.AddrPort) {
	id, ok := s.ids[addr]
	if !ok {
		return
	}
	if _, unsent := s.unsent[id]; !unsent {
		s.ended = append(s.ended, id)
	}
	delete(s.ids, addr)
	delete(s.addresses, id)
	delete(s.confirms, id)
	delete(s.unsent, id)
}

func (s *subscriptions) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// address finds a subscription that is still wanted.
func (s *subscriptions) address(id uint64) (netip.AddrPort, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	addr, ok := s.addresses[id]
	return addr, ok
}

// restart prepares for a new stream, which knows of no subscription.
func (s *subscriptions) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = nil
	for id := range s.addresses {
		s.unsent[id] = struct{}{}
	}
}

// flush returns the request that brings the controller up to date, or nil.
func (s *subscriptions) flush() *discoveryv1.WatchRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unsent) == 0 && len(s.ended) == 0 {
		return nil
	}
	request := &discoveryv1.WatchRequest{Unsubscribe: s.ended}
	for id := range s.unsent {
		request.Subscribe = append(request.Subscribe,
			&discoveryv1.Subscription{Id: id, Address: discoveryv1.NewAddress(s.addresses[id]), Confirm: s.confirms[id]})
	}
	s.ended = nil
	clear(s.unsent)
	return request
}
