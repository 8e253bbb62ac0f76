package exchange

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// Service is a service's ledger and counts.
type Service struct {
	ID endpoints.ServiceID
	// Inbound marks a port of the pod's own application. Its ID has only that port.
	Inbound bool
	Pool    *pool.Pool
	Stats   []stats.Traffic // by loop, and touched only by that loop

	httpUntil atomic.Int64
	// Of its HTTP/1.1 replies, some have shown their own end, and some have run until
	// a close that they did not announce.
	framed, unframed atomic.Bool
}

// FramesReplies reports that the service has so far shown where each of its HTTP/1.1
// replies ends, and so does not depend on being asked to close.
func (s *Service) FramesReplies() bool { return s.framed.Load() && !s.unframed.Load() }

// NoteFraming seldom writes, because all loops share the memory.
func (s *Service) NoteFraming(framed bool) {
	seen := &s.unframed
	if framed {
		seen = &s.framed
	}
	if !seen.Load() {
		seen.Store(true)
	}
}

// httpMemory is for how long, at most, a reply shows what a service speaks.
const httpMemory = 2 * time.Second

// SpeaksHTTP reports that an endpoint has given an HTTP reply in the last second or two.
func (s *Service) SpeaksHTTP(now time.Duration) bool { return now < time.Duration(s.httpUntil.Load()) }

// spokeHTTP seldom writes, because all loops share the memory.
func (s *Service) spokeHTTP(now time.Duration) {
	if !s.SpeaksHTTP(now + httpMemory/2) {
		s.httpUntil.Store(int64(now + httpMemory))
	}
}

// Route is where an address leads. It does not change, but its Backends do.
type Route struct {
	Service  *Service
	Protocol endpoints.Protocol
	Backends *pool.Set
	Fallback *Fallback // optional
	// Caller is an inbound route's one caller, which is isolated, and Source its address.
	Caller *pool.Caller
	Source netip.Addr
	// Refusal, if set, is what every exchange fails with.
	Refusal fault.Cause
}

// Destination is an address that callers dial. Each of their connections holds
// it, and asks for its route anew for every request. Any goroutine may use it.
type Destination struct {
	Address netip.AddrPort
	// Listening says that the address is the proxy's own, and must never be dialled.
	Listening bool
	// Meshed says that the one caller is a sidecar, which takes a [secure.Verdict]
	// for a request that was not delivered.
	Meshed bool
	// Secured says that the address has been found to lead to a meshed pod.
	Secured atomic.Bool
	// OnRelease is optional. It runs on the caller's loop.
	OnRelease func()

	route   atomic.Pointer[Route]
	holders atomic.Int32
}

// Route is the present route, or nil if the address is no service's.
func (d *Destination) Route() *Route { return d.route.Load() }

// SetRoute replaces the route.
func (d *Destination) SetRoute(r *Route) { d.route.Store(r) }

// Hold counts a caller's connection, until [Destination.Release].
func (d *Destination) Hold() { d.holders.Add(1) }

// Release ends a [Destination.Hold].
func (d *Destination) Release() {
	if d.holders.Add(-1); d.OnRelease != nil {
		d.OnRelease()
	}
}

// Held reports whether any caller is connected.
func (d *Destination) Held() bool { return d.holders.Load() > 0 }
