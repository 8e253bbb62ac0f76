package edges

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/sorted"
)

// hop is what makes an edge one row.
type hop struct {
	from    Party
	account string
	to      Target
	secured bool
}

// merger makes one edge of all that sidecars say about a hop. If the called sidecar has
// reported it, the caller's report of the same traffic is dropped.
type merger struct {
	inventory *Inventory
	edges     map[hop]*Edge
	// called has, for each meshed caller, the namespaces in which a sidecar has reported it.
	called   map[Party][]string
	services map[Target]serviceTargets
}

type serviceTargets struct {
	all   []Target
	known bool
}

func merge(sidecars []Sidecar, inventory *Inventory, since time.Duration) []*Edge {
	m := &merger{inventory, map[hop]*Edge{}, map[Party][]string{}, map[Target]serviceTargets{}}
	for _, s := range sidecars {
		for _, in := range s.Edges.Inbound {
			m.addInbound(&s, in, s.windowStart(since))
		}
	}
	for _, s := range sidecars {
		for _, out := range s.Edges.Outbound {
			m.addOutbound(&s, out, s.windowStart(since))
		}
	}
	return slices.SortedFunc(maps.Values(m.edges), (*Edge).compare)
}

// windowStart goes by the sidecar's own clock. With no window it is the zero time, which all that happened is after.
func (s *Sidecar) windowStart(since time.Duration) time.Time {
	if since == 0 {
		return time.Time{}
	}
	return s.Edges.Now.Add(-since)
}

// self is its pod, as the sidecars that it calls know it.
func (s *Sidecar) self() Party {
	if s.Edges.Self.Account == "" {
		return WorkloadOf(s.Pod)
	}
	return certified(s.Edges.Self)
}

func (m *merger) edge(h hop, side Side) *Edge {
	if m.edges[h] == nil {
		m.edges[h] = &Edge{From: h.from, Account: h.account, To: h.to.Party, Port: h.to.Port, Secured: h.secured, SeenBy: side, Sources: map[netip.Addr]bool{}}
	}
	return m.edges[h]
}

func (m *merger) addInbound(s *Sidecar, in debugapi.InboundEdge, start time.Time) {
	last := in.LastSeen
	for _, d := range in.Denials {
		last = later(last, d.Last)
	}
	if !last.After(start) {
		return
	}
	h := hop{from: certified(in.Caller), account: in.Caller.Account, to: Target{WorkloadOf(s.Pod), in.Port}, secured: in.Secured}
	if in.Secured {
		m.called[h.from] = sorted.Set(append(m.called[h.from], s.Pod.Namespace))
	} else {
		h.from, _ = m.inventory.WhoHad(in.Address, last)
	}
	e := m.edge(h, Callee)
	e.use(in.Usage)
	e.Failed += in.Failed
	if in.LastAudited.After(start) {
		e.Audited, e.LastAudited = e.Audited+in.Audited, later(e.LastAudited, in.LastAudited)
	}
	e.ToAccounts = sorted.Set(append(e.ToAccounts, s.Pod.Spec.ServiceAccountName))
	e.Protocols = sorted.Set(append(e.Protocols, in.Protocols...))
	for _, d := range in.Denials {
		if d.Last.After(start) {
			e.deny(d)
		}
	}
	served := wasServed(&in) && in.LastSeen.After(start)
	e.Served = e.Served || served
	address := in.Address.Unmap()
	if i, found := slices.BinarySearchFunc(e.Addresses, address, netip.Addr.Compare); !found && address.IsValid() {
		e.Addresses = slices.Insert(e.Addresses, i, address)
	}
	if served && !in.Secured {
		_, e.Sources[address] = m.inventory.WhoHad(address, in.LastSeen)
	}
}

// wasServed is false too for a caller whose connections were let in only to have every request refused.
// A request counts when it ends, so an open connection may have one that was not.
func wasServed(in *debugapi.InboundEdge) bool {
	allRefused := in.Requests > 0 && in.Denied == in.Requests && in.Open == 0 && !slices.Contains(in.Protocols, debugapi.ProtocolTCP)
	return in.Connections > 0 && !allRefused
}

func (m *merger) addOutbound(s *Sidecar, out debugapi.OutboundEdge, start time.Time) {
	h := hop{from: s.self(), account: s.Pod.Spec.ServiceAccountName}
	if out.Plaintext.LastSeen.After(start) {
		h.to = m.plaintextTarget(&out)
		m.edge(h, Caller).use(out.Plaintext)
	}
	if out.Secured.LastSeen.After(start) {
		h.secured = true
		if to, reported := m.securedTarget(h, &out); !reported {
			h.to = to
			m.edge(h, Caller).use(out.Secured)
		}
	}
}

func (m *merger) plaintextTarget(out *debugapi.OutboundEdge) Target {
	if out.Address.IsValid() {
		return m.targetAt(out.Address, out.Plaintext.LastSeen)
	}
	var reached []Target
	for _, endpoint := range out.PlaintextEndpoints {
		if t := m.targetAt(endpoint, out.Plaintext.LastSeen); t.Kind != KindGonePod && !slices.Contains(reached, t) {
			reached = append(reached, t)
		}
	}
	service := serviceOf(out)
	if len(reached) == 1 && reached[0].isWorkload() && (!out.MoreEndpoints || len(m.targets(service).all) == 1) {
		return reached[0]
	}
	return service
}

// securedTarget also returns whether a called sidecar has reported the hop, of which h has all but the target.
func (m *merger) securedTarget(h hop, out *debugapi.OutboundEdge) (_ Target, reported bool) {
	isReported := func(to Target) bool {
		h.to = to
		return m.edges[h] != nil && m.edges[h].SeenBy == Callee
	}
	if out.Address.IsValid() {
		to := m.targetAt(out.Address, out.Secured.LastSeen)
		return to, isReported(to)
	}
	service := serviceOf(out)
	switch behind := m.targets(service); {
	case !behind.known:
		return service, slices.Contains(m.called[h.from], service.Namespace)
	case len(behind.all) == 1:
		return behind.all[0], isReported(behind.all[0])
	default:
		return service, slices.ContainsFunc(behind.all, isReported)
	}
}

func (m *merger) targetAt(address netip.AddrPort, seen time.Time) Target {
	party, _ := m.inventory.WhoHad(address.Addr(), seen)
	return Target{party, address.Port()}
}

// targets matches a Service's selector once, however many pods call it.
func (m *merger) targets(service Target) serviceTargets {
	behind, found := m.services[service]
	if !found {
		behind.all, behind.known = m.inventory.Targets(service)
		m.services[service] = behind
	}
	return behind
}

func serviceOf(out *debugapi.OutboundEdge) Target {
	return Target{Party{out.Service.Namespace, KindService, out.Service.Name}, out.Service.Port}
}
