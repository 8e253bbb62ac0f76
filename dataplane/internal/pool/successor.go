package pool

import "slices"

// Succeed readies t for the retry of an earlier ticket's request, while that keeps its slot.
func (t *Ticket) Succeed(earlier *Ticket) {
	notify := t.Notify
	earlier.host.pool.mu.Lock()
	*t = *earlier
	earlier.host.pool.unlock()
	if !slices.Contains(t.avoid(), t.host) {
		t.tried[t.attempts%len(t.tried)] = t.host
		t.attempts++
	}
	t.Notify, t.state, t.host, t.link = notify, unused, nil, nil
}
