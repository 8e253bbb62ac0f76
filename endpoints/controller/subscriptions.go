package controller

import (
	"net/netip"
	"sync"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// target is what one subscription is for: an address, or else a Service's name.
type target struct {
	address netip.AddrPort
	name    endpoints.ServiceID
}

func (t target) encode(id uint64, confirm bool) *discoveryv1.Subscription {
	if t.name == (endpoints.ServiceID{}) {
		return &discoveryv1.Subscription{Id: id, Address: discoveryv1.NewAddress(t.address), Confirm: confirm}
	}
	return &discoveryv1.Subscription{Id: id, Service: &discoveryv1.ServiceName{Namespace: t.name.Namespace, Name: t.name.Name, Port: uint32(t.name.Port)}}
}

// subscriptions is what a client wants to hear about, and what it has yet to
// tell the controller. It keeps state, not a queue of calls, so its size
// follows the number of subscriptions however long the controller is away.
// Its lock is never held across I/O or a callback.
type subscriptions struct {
	changed chan struct{} // holds a token when flush has something new

	mu       sync.Mutex
	lastID   uint64
	ids      map[target]uint64
	targets  map[uint64]target
	confirms map[uint64]bool     // those that ask for confirmation, on every stream
	unsent   map[uint64]struct{} // wanted, and not yet sent on this stream
	ended    []uint64            // sent on this stream, and no longer wanted
	// routes outlast a stream and a repeated subscription, so that their pointer does.
	routes map[target]heldRoutes
}

// heldRoutes is zero for a target that has no routes.
type heldRoutes struct {
	digest string
	routes *endpoints.Routes
}

func newSubscriptions() *subscriptions {
	return &subscriptions{
		changed:  make(chan struct{}, 1),
		ids:      map[target]uint64{},
		targets:  map[uint64]target{},
		confirms: map[uint64]bool{},
		unsent:   map[uint64]struct{}{},
		routes:   map[target]heldRoutes{},
	}
}

// add replaces any subscription to t with a new one.
func (s *subscriptions) add(t target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begin(t)
}

// confirm is add for a subscription that asks for confirmation.
func (s *subscriptions) confirm(t target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begin(t)
	s.confirms[s.lastID] = true
}

func (s *subscriptions) begin(t target) {
	s.end(t)
	s.lastID++
	s.ids[t] = s.lastID
	s.targets[s.lastID] = t
	s.unsent[s.lastID] = struct{}{}
	s.signal()
}

func (s *subscriptions) remove(t target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(t)
	delete(s.routes, t)
	s.signal()
}

func (s *subscriptions) end(t target) {
	id, ok := s.ids[t]
	if !ok {
		return
	}
	if _, unsent := s.unsent[id]; !unsent {
		s.ended = append(s.ended, id)
	}
	delete(s.ids, t)
	delete(s.targets, id)
	delete(s.confirms, id)
	delete(s.unsent, id)
}

func (s *subscriptions) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// find returns the target of a subscription that is still wanted.
func (s *subscriptions) find(id uint64) (target, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, ok := s.targets[id]
	return t, ok
}

// routesWith returns the routes that have a digest, or nil if no target has them. It looks first at t's own.
func (s *subscriptions) routesWith(digest string, t target) *endpoints.Routes {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := s.routes[t]; own.digest == digest {
		return own.routes
	}
	for _, other := range s.routes {
		if other.digest == digest {
			return other.routes
		}
	}
	return nil
}

// hold keeps a subscription's routes, and reports whether it is still wanted.
func (s *subscriptions) hold(id uint64, held heldRoutes) (wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, wanted := s.targets[id]
	switch {
	case !wanted:
	case held.routes == nil:
		delete(s.routes, t)
	default:
		s.routes[t] = held
	}
	return wanted
}

// restart prepares for a new stream, which knows of no subscription.
func (s *subscriptions) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = nil
	for id := range s.targets {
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
		request.Subscribe = append(request.Subscribe, s.targets[id].encode(id, s.confirms[id]))
	}
	s.ended = nil
	clear(s.unsent)
	return request
}
