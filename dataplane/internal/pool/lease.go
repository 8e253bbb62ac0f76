package pool

import "time"

// Lease counts a connection that has left the pool against its endpoint's share, and
// against maxTunnels if it is a tunnel. The zero value is none.
type Lease struct {
	host   *host
	tunnel bool
	slot   bool // it was dialled as a tunnel, and so goes on counting as load
}

// Lease takes a granted ticket's link out of the pool, to serve one exchange for as long as that
// lasts. The ticket must still be released.
func (t *Ticket) Lease(now time.Duration) Lease {
	l := Lease{host: t.host, tunnel: t.Kind.mayTunnel(), slot: t.Kind == Tunnel}
	l.change(+1, now)
	t.link.Closed(now)
	return l
}

// ClaimTunnel gives a granted HTTP/1.1 ticket a place under maxTunnels, if it has none and there is one.
func (t *Ticket) ClaimTunnel() (claimed bool) {
	h := t.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if t.Kind == Exclusive && h.hasSlotFor(Upgrade) {
		t.Kind = Upgrade
		h.tunnels++
		h.refresh()
	}
	return t.Kind == Upgrade
}

// ClaimTunnel is [Ticket.ClaimTunnel] for a connection that has left the pool.
func (l *Lease) ClaimTunnel() (claimed bool) {
	h := l.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if !l.tunnel && h.hasSlotFor(Tunnel) {
		l.tunnel = true
		h.tunnels++
		h.refresh()
	}
	return l.tunnel
}

// TakeLast takes the link of a caller's last request out of the pool for a tunnel, if it is idle
// on the caller's loop and nobody has used it since. The owner is nil if not.
func (s *Set) TakeLast(c *Caller, loop int, now time.Duration) (Owner, Lease) {
	link := s.withdrawLast(c, loop)
	if link == nil {
		return nil, Lease{}
	}
	l := Lease{host: link.host, tunnel: true}
	l.change(+1, now)
	link.Closed(now)
	return link.owner, l
}

func (s *Set) withdrawLast(c *Caller, loop int) *Link {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	for _, m := range s.members {
		for l := range m.host.idleOf(clean, suspect, held) {
			if l.lastCaller == c && l.lastSerial == c.Requests() && l.loop == loop && m.host.hasSlotFor(Tunnel) {
				l.change(func() { l.state = closing })
				return l
			}
		}
	}
	return nil
}

// End says that the connection has closed. It may be called twice.
func (l *Lease) End(now time.Duration) {
	ended := *l
	*l = Lease{}
	ended.change(-1, now)
}

func (l *Lease) change(delta int, now time.Duration) {
	h := l.host
	if h == nil {
		return
	}
	h.pool.mu.Lock()
	defer h.pool.unlock()
	switch {
	case l.slot:
		h.countSlot(Tunnel, delta)
		h.load.Active += delta
	case l.tunnel:
		h.tunnels += delta
		h.countInUse(delta)
	default:
		h.countInUse(delta)
	}
	h.settle(now)
}
