package edge

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

// MaxPortsOfCaller keeps a port scan from filling a list.
const MaxPortsOfCaller = 64

// Caller is who has opened an inbound connection.
type Caller struct {
	// Account is nil unless it has been proved.
	Account  *endpoints.Account
	Workload endpoints.Workload
	Address  netip.Addr
}

// callerKey has an account and a workload, or else an address.
type callerKey struct {
	account  endpoints.Account
	workload endpoints.Workload
	address  netip.Addr
	port     uint16
}

// compare keeps one caller's ports together.
func (k callerKey) compare(other callerKey) int {
	return cmp.Or(
		strings.Compare(k.account.Namespace, other.account.Namespace), strings.Compare(k.account.Name, other.account.Name),
		strings.Compare(k.workload.Name, other.workload.Name), strings.Compare(k.workload.Kind, other.workload.Kind),
		k.address.Compare(other.address), cmp.Compare(k.port, other.port),
	)
}

// callerCounts is under the table's mutex, but for what is atomic.
type callerCounts struct {
	usage
	denied, failed, audited atomic.Uint64
	lastAudited             atomic.Int64  // a [time.Duration]
	openWouldRefuse         atomic.Int32  // the open connections that the audit list would refuse
	protocols               atomic.Uint32 // a bit for each [message.Protocol]
	address                 netip.Addr    // the latest
	denials                 denials
}

// Denial counts refusals for one cause.
type Denial struct {
	Cause fault.Cause
	Count uint64

	policy string // behind the last
	last   time.Duration
}

// denials has at most one for each cause.
type denials []Denial

func (all *denials) add(d Denial) {
	i := slices.IndexFunc(*all, func(known Denial) bool { return known.Cause == d.Cause })
	if i < 0 {
		*all = append(*all, d)
		return
	}
	known := &(*all)[i]
	known.Count += d.Count
	known.policy, known.last = d.policy, max(known.last, d.last)
}

// callers is the edges and the series of meshed callers, or of unmeshed ones.
type callers struct {
	lru[callerKey, callerCounts]
	seriesSet
}

type callerEntry = entry[callerKey, callerCounts]

// overPortLimit reports an edge that is not listed, and whose caller has all that it may.
func (cs *callers) overPortLimit(key callerKey) bool {
	if _, listed := cs.find(key); listed {
		return false
	}
	key.port = 0
	first, _ := cs.find(key)
	key.port = math.MaxUint16
	end, found := cs.find(key)
	if found {
		end++
	}
	return end-first >= MaxPortsOfCaller
}

func (cs *callers) holdEdge(key callerKey, now time.Duration) *callerEntry {
	e, evicted := cs.hold(key, now)
	if evicted != nil {
		rest := &cs.unlisted.counts
		rest.add(&evicted.counts.usage)
		for _, d := range evicted.counts.denials {
			rest.denials.add(d)
		}
	}
	return e
}

// Visit is one inbound connection's hold on its edge. It belongs to the connection's loop.
type Visit struct {
	// AccessPolicies and RatePolicies name the InboundPolicies that are behind its refusals.
	AccessPolicies, RatePolicies string

	table       *Table
	callers     *callers
	edge        *callerEntry
	series      *series
	admitted    bool
	wouldRefuse bool
	heard       uint8 // as [callerCounts.protocols]
	protocol    message.Protocol
	// ahead is a refusal that has been counted, and that its next exchange is yet to get.
	ahead fault.Cause
}

// Visit follows once it is known who a caller is. [Visit.End] must follow it.
func (t *Table) Visit(from Caller, port uint16, now time.Duration) *Visit {
	v := &Visit{table: t, callers: &t.unmeshed}
	key, labels := callerKey{address: from.Address, port: port}, Labels{Port: port}
	if from.Account != nil {
		v.callers, key = &t.meshed, callerKey{account: *from.Account, workload: from.Workload, port: port}
		labels.Account, labels.Workload = *from.Account, from.Workload.Name
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	scanning := v.callers.overPortLimit(key)
	v.edge, v.series = &v.callers.unlisted, v.callers.holdSeries(labels, !scanning, now)
	if !scanning {
		v.edge = v.callers.holdEdge(key, now)
	}
	v.edge.counts.address = from.Address
	return v
}

// End says that the connection has closed. It must be called once.
func (v *Visit) End(now time.Duration) {
	v.SetWouldRefuse(false, now)
	v.table.mu.Lock()
	defer v.table.mu.Unlock()
	if v.admitted {
		v.edge.counts.disconnect(now)
	}
	v.callers.release(v.edge, now)
	v.series.release(now)
}

// Admitted reports whether the caller has been let in, even if it has been refused since.
func (v *Visit) Admitted() bool { return v.admitted }

// Admit counts a connection that is let in for the first time.
func (v *Visit) Admit(now time.Duration) {
	v.admitted, v.ahead = true, fault.None
	v.table.mu.Lock()
	defer v.table.mu.Unlock()
	v.edge.counts.connect(now)
	v.series.connections++
}

// Refuse counts the refusal of the connection itself. If that stays open so that its requests can be
// told why, the first of those is the same refusal.
func (v *Visit) Refuse(cause fault.Cause, now time.Duration) {
	v.deny(cause, now)
	v.ahead = cause
}

// Untold is the refusal of the connection, unless an exchange has had it since.
func (v *Visit) Untold() fault.Cause { return v.ahead }

// Audit counts a connection or a request that only audit mode has let in.
func (v *Visit) Audit(now time.Duration) {
	v.edge.counts.lastAudited.Store(int64(now))
	v.edge.counts.audited.Add(1)
}

// SetWouldRefuse says whether the audit list would refuse the whole connection. That counts once, but is news for as long as it holds.
func (v *Visit) SetWouldRefuse(wouldRefuse bool, now time.Duration) {
	if counts := &v.edge.counts; wouldRefuse && !v.wouldRefuse {
		counts.openWouldRefuse.Add(1)
	} else if !wouldRefuse && v.wouldRefuse {
		counts.lastAudited.Store(int64(now))
		counts.openWouldRefuse.Add(-1)
	}
	v.wouldRefuse = wouldRefuse
}

// Heard notes what the caller speaks.
func (v *Visit) Heard(p message.Protocol) {
	v.protocol = p
	if v.heard&(1<<p) == 0 {
		v.heard |= 1 << p
		v.edge.counts.protocols.Or(1 << p)
	}
}

// Protocol is the last that was heard, or else TCP.
func (v *Visit) Protocol() message.Protocol { return v.protocol }

// Result is how a request or a tunnel's dial has ended.
type Result struct {
	Protocol message.Protocol
	Status   int
	// Cause is the proxy's own, if it has failed the exchange.
	Cause  fault.Cause
	Failed bool
}

// Count takes the result of one of the connection's exchanges.
func (v *Visit) Count(r Result, now time.Duration) {
	refused := isRefusal(r.Cause)
	if refused && r.Cause == v.ahead {
		v.ahead = fault.None
	} else if refused {
		v.deny(r.Cause, now)
	}
	if r.Protocol == message.TCP {
		return
	}
	counts := &v.edge.counts
	counts.requests.Add(1)
	v.series.countRequest(r.Status)
	if refused {
		counts.denied.Add(1)
	} else if r.Failed {
		counts.failed.Add(1)
	}
}

// isRefusal reports a cause that comes from the pod's inbound policy, or from the want of one.
func isRefusal(c fault.Cause) bool {
	switch c {
	case fault.Plaintext, fault.Denied, fault.NoPolicy, fault.RequestDenied, fault.AmbiguousRequest, fault.RateLimited:
		return true
	default:
		return false
	}
}

func (v *Visit) deny(cause fault.Cause, now time.Duration) {
	d := Denial{Cause: cause, Count: 1, policy: v.AccessPolicies, last: now}
	if cause == fault.RateLimited || cause == fault.BadRequest { // which is a tunnel that would evade the limit
		d.policy = v.RatePolicies
	}
	v.table.mu.Lock()
	defer v.table.mu.Unlock()
	v.edge.hasDenials = true
	v.edge.counts.denials.add(d)
	v.series.denials.add(d)
}
