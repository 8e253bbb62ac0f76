package edge

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
)

// Conn counts one inbound connection, and keeps its edge from being evicted. It belongs to the connection's loop.
type Conn struct {
	// AccessPolicies and RatePolicies name the InboundPolicies that are behind its refusals.
	AccessPolicies, RatePolicies string

	table       *Table
	callers     *callers
	edge        *callerEntry
	series      *series
	admitted    bool
	wouldRefuse bool
	protocols   uint8 // as [callerCounts.protocols]
	protocol    message.Protocol
	// pendingRefusal is a refusal that has been counted, and that its next exchange is yet to get.
	pendingRefusal fault.Cause
}

// Accept follows once it is known who a caller is. [Conn.End] must follow it.
func (t *Table) Accept(from Caller, port uint16, now time.Duration) *Conn {
	c := &Conn{table: t, callers: &t.unmeshed}
	key, labels := callerKey{address: from.Address, port: port}, Labels{Port: port}
	if from.Account != nil {
		c.callers, key = &t.meshed, callerKey{account: *from.Account, workload: from.Workload, port: port}
		labels.Account, labels.Workload = *from.Account, from.Workload.Name
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	scanning := c.callers.overPortLimit(key)
	c.edge, c.series = &c.callers.unlisted, c.callers.holdSeries(labels, !scanning, now)
	if !scanning {
		c.edge = c.callers.holdEdge(key, now)
	}
	c.edge.counts.address = from.Address
	return c
}

// End says that the connection has closed. It must be called once.
func (c *Conn) End(now time.Duration) {
	c.SetWouldRefuse(false, now)
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	if c.admitted {
		c.edge.counts.disconnect(now)
	}
	c.callers.release(c.edge, now)
	c.series.release(now)
}

// Admitted reports whether the caller has been let in, even if it has been refused since.
func (c *Conn) Admitted() bool { return c.admitted }

// Admit counts a connection that is let in for the first time.
func (c *Conn) Admit(now time.Duration) {
	c.admitted, c.pendingRefusal = true, fault.None
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.edge.counts.connect(now)
	c.series.connections++
}

// Refuse counts the refusal of the connection itself. If that stays open so that its requests can be
// told why, the first of those is the same refusal.
func (c *Conn) Refuse(cause fault.Cause, now time.Duration) {
	c.deny(cause, now)
	c.pendingRefusal = cause
}

// PendingRefusal is the refusal of the connection, unless an exchange has had it since.
func (c *Conn) PendingRefusal() fault.Cause { return c.pendingRefusal }

// Audit counts a connection or a request that only audit mode has let in.
func (c *Conn) Audit(now time.Duration) {
	c.edge.counts.lastAudited.Store(int64(now))
	c.edge.counts.audited.Add(1)
}

// SetWouldRefuse says whether the audit list would refuse the whole connection. That counts once, but is news for as long as it holds.
func (c *Conn) SetWouldRefuse(wouldRefuse bool, now time.Duration) {
	if counts := &c.edge.counts; wouldRefuse && !c.wouldRefuse {
		counts.openWouldRefuse.Add(1)
	} else if !wouldRefuse && c.wouldRefuse {
		counts.lastAudited.Store(int64(now))
		counts.openWouldRefuse.Add(-1)
	}
	c.wouldRefuse = wouldRefuse
}

// NoteProtocol notes what the caller speaks.
func (c *Conn) NoteProtocol(p message.Protocol) {
	c.protocol = p
	if c.protocols&(1<<p) == 0 {
		c.protocols |= 1 << p
		c.edge.counts.protocols.Or(1 << p)
	}
}

// Protocol is the last that was noted, or else TCP.
func (c *Conn) Protocol() message.Protocol { return c.protocol }

// Result is how a request or a tunnel's dial has ended.
type Result struct {
	Protocol message.Protocol
	Status   int
	// Cause is the proxy's own, if it has failed the exchange.
	Cause  fault.Cause
	Failed bool
}

// Count takes the result of one of the connection's exchanges.
func (c *Conn) Count(r Result, now time.Duration) {
	refused := isRefusal(r.Cause)
	if refused && r.Cause == c.pendingRefusal {
		c.pendingRefusal = fault.None
	} else if refused {
		c.deny(r.Cause, now)
	}
	if r.Protocol == message.TCP {
		return
	}
	counts := &c.edge.counts
	counts.requests.Add(1)
	c.series.countRequest(r.Status)
	if refused {
		counts.denied.Add(1)
	} else if r.Failed {
		counts.failed.Add(1)
	}
}

// isRefusal reports a cause that comes from the pod's inbound policy, or from the want of one.
func isRefusal(cause fault.Cause) bool {
	switch cause {
	case fault.Plaintext, fault.Denied, fault.NoPolicy, fault.RequestDenied, fault.AmbiguousRequest, fault.RateLimited:
		return true
	default:
		return false
	}
}

func (c *Conn) deny(cause fault.Cause, now time.Duration) {
	d := Denial{Cause: cause, Count: 1, policy: c.AccessPolicies, last: now}
	if cause == fault.RateLimited || cause == fault.BadRequest { // which is a tunnel that would evade the limit
		d.policy = c.RatePolicies
	}
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.edge.hasDenials = true
	c.edge.counts.denials.add(d)
	c.series.denials.add(d)
}
