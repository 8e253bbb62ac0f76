package observe

import (
	"net/netip"

	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// beginEdge does not wait for a request's end, which may be days away. A tunnel may yet be discarded unused.
func (*Observer) beginEdge(r *exchange.Record) {
	if edgeConn := r.Peer.Edge; edgeConn != nil && r.Protocol != message.TCP {
		edgeConn.NoteProtocol(r.Protocol)
	}
}

// countEdge counts an inbound record by its caller.
func (*Observer) countEdge(r *exchange.Record) {
	if edgeConn := r.Peer.Edge; edgeConn != nil {
		result := edge.Result{Protocol: r.Protocol, Status: r.CountedStatus(), Failed: r.Failed()}
		if r.Peer.CutOff == fault.None { // which has counted as one denial, however many requests it ends
			result.Cause = r.Fault.Cause
		}
		edgeConn.Count(result, r.Began+r.Total)
	}
}

// Connected counts an outbound connection that may carry the application's bytes, for as long as it is open. b may be nil.
func (o *Observer) Connected(socket *netpoll.Conn, b *route.Backend, endpoint netip.AddrPort, secured bool) *edge.Flow {
	var service endpoints.ServiceID
	if b != nil {
		service = b.ID
	}
	if !secured {
		o.Traffic(b).Counts[stats.PlaintextConnections]++
	}
	flow := o.Edges.Connect(service, endpoint, secured, socket.Loop().Now())
	socket.WatchClose(flow)
	return flow
}
