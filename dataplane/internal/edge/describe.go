package edge

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

// PartyOf is how the debug route names a meshed pod.
func PartyOf(account endpoints.Account, workload endpoints.Workload) debugapi.Party {
	return debugapi.Party{Namespace: account.Namespace, Account: account.Name, Workload: workload.Name, WorkloadKind: workload.Kind}
}

// clock has one moment by the loops' clock and by the wall's.
type clock struct {
	now  time.Duration
	wall time.Time
}

func (c clock) at(t time.Duration) time.Time { return c.wall.Add(min(t-c.now, 0)) }

// Describe copies the table, with meshed callers before unmeshed ones and Services before addresses. It leaves
// Version and Self to its caller. wall is the same moment as now.
func (t *Table) Describe(now time.Duration, wall time.Time) *debugapi.Edges {
	c := clock{now, wall}
	t.mu.Lock()
	defer t.mu.Unlock()
	all := &debugapi.Edges{
		Since: c.at(t.started), Now: c.wall,
		Inbound:  make([]debugapi.InboundEdge, 0, len(t.meshed.entries)+len(t.unmeshed.entries)),
		Outbound: make([]debugapi.OutboundEdge, 0, len(t.services.entries)+len(t.addresses.entries)),
	}
	for _, cs := range []*callers{&t.meshed, &t.unmeshed} {
		for _, e := range cs.entries {
			all.Inbound = append(all.Inbound, c.inbound(e, cs.secured))
		}
	}
	var secured, plaintext usage
	for _, r := range []*lru[destination, destinationCounts]{&t.services, &t.addresses} {
		for _, e := range r.entries {
			all.Outbound = append(all.Outbound, c.outbound(e.key, &e.counts))
		}
		secured.add(&r.unlisted.counts.secured.usage)
		plaintext.add(&r.unlisted.counts.plaintext.usage)
	}
	all.UnlistedOutbound = debugapi.Unlisted{Secured: c.usage(&secured), Plaintext: c.usage(&plaintext)}
	all.UnlistedInbound = c.unlistedCallers(&t.meshed.unlisted.counts, &t.unmeshed.unlisted.counts)
	return all
}

func (c clock) usage(u *usage) debugapi.Usage {
	shown := debugapi.Usage{Connections: u.connections, Open: u.open, Requests: u.requests.Load()}
	if u.connections > 0 {
		shown.FirstSeen, shown.LastSeen = c.at(u.first), c.at(u.last)
	}
	if u.open > 0 {
		shown.LastSeen = c.wall
	}
	return shown
}

func (c clock) inbound(e *callerEntry, secured bool) debugapi.InboundEdge {
	counts := &e.counts
	shown := debugapi.InboundEdge{
		Port: e.key.port, Secured: secured, Caller: PartyOf(e.key.account, e.key.workload), Address: counts.address,
		Denied: counts.denied.Load(), Failed: counts.failed.Load(), Audited: counts.audited.Load(),
	}
	shown.Usage = c.usage(&counts.usage) // after those, which are counted after it, so that they are never more
	shown.FirstSeen, shown.LastSeen = c.at(e.first), c.at(e.last)
	if e.holders > 0 {
		shown.LastSeen = c.wall
	}
	if counts.openWouldRefuse.Load() > 0 {
		shown.LastAudited = c.wall
	} else if shown.Audited > 0 {
		shown.LastAudited = c.at(time.Duration(counts.lastAudited.Load()))
	}
	for _, p := range []message.Protocol{message.HTTP1, message.HTTP2, message.GRPC, message.TCP} {
		if counts.protocols.Load()&(1<<p) != 0 {
			shown.Protocols = append(shown.Protocols, p.String())
		}
	}
	for _, d := range counts.denials {
		shown.Denials = append(shown.Denials, debugapi.Denial{Cause: d.Cause.String(), Policy: d.policy, Count: d.Count, Last: c.at(d.last)})
	}
	return shown
}

func (c clock) unlistedCallers(meshed, unmeshed *callerCounts) debugapi.Unlisted {
	shown := debugapi.Unlisted{Secured: c.usage(&meshed.usage), Plaintext: c.usage(&unmeshed.usage)}
	for _, d := range slices.Concat(meshed.denials, unmeshed.denials) {
		shown.Denials += d.Count
		if last := c.at(d.last); last.After(shown.LastDenial) {
			shown.LastDenial = last
		}
	}
	return shown
}

func (c clock) outbound(to destination, counts *destinationCounts) debugapi.OutboundEdge {
	shown := debugapi.OutboundEdge{
		Address: to.address, Secured: c.usage(&counts.secured.usage), Plaintext: c.usage(&counts.plaintext.usage),
		PlaintextEndpoints: slices.Clone(counts.endpoints), MoreEndpoints: counts.moreEndpoints,
	}
	if id := to.service; id.Name != "" {
		shown.Service = debugapi.ServiceID{Direction: debugapi.Outbound, Namespace: id.Namespace, Name: id.Name, Port: id.Port}
	}
	return shown
}
