package pool

import "time"

// Lease counts a connection that has left the pool against its endpoint's share, and
// against maxTunnels if it is a tunnel. The zero value is none.
type Lease struct {
	host *host
	// kind is Tunnel if it was dialled as one, and so goes on counting as load. It is Upgrade
	// if it has a place among maxTunnels for another reason.
	kind Kind
}

// Lease takes a granted ticket's link out of the pool, to serve one exchange for as long as that
// lasts. The ticket must still be released.
func (t *Ticket) Lease(now time.Duration) Lease {
	l := Lease{host: t.host, kind: t.Kind}
	l.change(+1, now)
	t.link.Closed(now)
	return l
}

// ClaimTunnel gives a granted HTTP/1.1 ticket a place under maxTunnels, if it has none and there is one.
func (t *Ticket) ClaimTunnel() (claimed bool) {
	h := t.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if t.Kind.OfLink() != Exclusive { // other requests may share its link
		return false
	}
	return h.claimTunnel(&t.Kind)
}

// ClaimTunnel is [Ticket.ClaimTunnel] for a connection that has left the pool.
func (l *Lease) ClaimTunnel() (claimed bool) {
	h := l.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	return h.claimTunnel(&l.kind)
}

// claimTunnel makes an [Upgrade] of a kind that has no place among maxTunnels, if there is one.
func (h *host) claimTunnel(kind *Kind) (claimed bool) {
	if !kind.mayTunnel() && h.hasSlotFor(Upgrade) {
		*kind = Upgrade
		h.tunnels++
		h.refresh()
	}
	return kind.mayTunnel()
}

// TakeLast takes the link of a caller's last request out of the pool for a tunnel, if it is idle
// on the caller's loop and nobody has used it since. The owner is nil if not.
func (s *Set) TakeLast(c *Caller, loop int, now time.Duration) (Owner, Lease) {
	link := s.withdrawLast(c, loop)
	if link == nil {
		return nil, Lease{}
	}
	l := Lease{host: link.host, kind: Upgrade}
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
	h.unpooled += delta
	switch l.kind {
	case Tunnel:
		h.countSlot(Tunnel, delta)
		h.load.Active += delta
	case Upgrade:
		h.tunnels += delta
		h.countInUse(delta)
	default:
		h.countInUse(delta)
	}
	h.settle(now)
}
