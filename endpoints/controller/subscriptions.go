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

type subscription struct {
	target
	confirm bool // it asks for confirmation, on every stream
}

func (s subscription) encode(id uint64) *discoveryv1.Subscription {
	if s.name == (endpoints.ServiceID{}) {
		return &discoveryv1.Subscription{Id: id, Address: discoveryv1.NewAddress(s.address), Confirm: s.confirm}
	}
	return &discoveryv1.Subscription{Id: id, Service: &discoveryv1.ServiceName{Namespace: s.name.Namespace, Name: s.name.Name, Port: uint32(s.name.Port)}}
}

// subscriptions is what a client wants to hear about, and what it has yet to
// tell the controller. It keeps state, not a queue of calls, so its size
// follows the number of subscriptions however long the controller is away.
// Its lock is never held across I/O or a callback.
type subscriptions struct {
	changed chan struct{} // holds a token when flush has something new

	mu     sync.Mutex
	lastID uint64
	ids    map[target]uint64
	byID   map[uint64]subscription
	unsent map[uint64]struct{} // wanted, and not yet sent on this stream
	ended  []uint64            // sent on this stream, and no longer wanted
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
		changed: make(chan struct{}, 1),
		ids:     map[target]uint64{},
		byID:    map[uint64]subscription{},
		unsent:  map[uint64]struct{}{},
		routes:  map[target]heldRoutes{},
	}
}

// add replaces any subscription to t with a new one.
func (s *subscriptions) add(t target) { s.begin(subscription{target: t}) }

// confirm is add for a subscription that asks for confirmation.
func (s *subscriptions) confirm(t target) { s.begin(subscription{target: t, confirm: true}) }

func (s *subscriptions) begin(sub subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(sub.target)
	s.lastID++
	s.ids[sub.target] = s.lastID
	s.byID[s.lastID] = sub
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
	delete(s.byID, id)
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
	sub, ok := s.byID[id]
	return sub.target, ok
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
	sub, wanted := s.byID[id]
	switch {
	case !wanted:
	case held.routes == nil:
		delete(s.routes, sub.target)
	default:
		s.routes[sub.target] = held
	}
	return wanted
}

// restart prepares for a new stream, which knows of no subscription.
func (s *subscriptions) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = nil
	for id := range s.byID {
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
		request.Subscribe = append(request.Subscribe, s.byID[id].encode(id))
	}
	s.ended = nil
	clear(s.unsent)
	return request
}
