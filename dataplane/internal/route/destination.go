package route

import (
	"net/netip"
	"sync/atomic"
	"time"
)

// BackendLinger is how long a backend is kept after the last rule that names it has gone, for
// the requests that have been sent its way and may yet wait for a slot or be retried.
const BackendLinger = time.Minute

// Destination is an address that callers dial, or a backend that rules name, which has
// no address. Any goroutine may use it.
type Destination struct {
	Address netip.AddrPort
	// Listening says that the address is the proxy's own, and must never be dialled.
	Listening bool

	meshed      atomic.Bool
	unmeshedPod atomic.Bool
	route       atomic.Pointer[Route]
	callers     atomic.Int32
}

// Route is the present route, or nil if the address is no service's. d may be nil.
func (d *Destination) Route() *Route {
	if d == nil {
		return nil
	}
	return d.route.Load()
}

// HasRules reports whether its present route has.
func (d *Destination) HasRules() bool {
	r := d.Route()
	return r != nil && r.Rules != nil
}

// SetRoute replaces the route of a destination that is in no [Table].
func (d *Destination) SetRoute(r *Route) { d.route.Store(r) }

// Meshed reports that the address was last known to lead to a meshed pod.
func (d *Destination) Meshed() bool { return d.meshed.Load() }

// UnmeshedPod is [endpoints.Update.UnmeshedPod], as last heard.
func (d *Destination) UnmeshedPod() bool { return d.unmeshedPod.Load() }

// InUse reports whether any caller is connected.
func (d *Destination) InUse() bool { return d.callers.Load() > 0 }
