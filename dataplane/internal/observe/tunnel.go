package observe

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/netpoll"
)

// Tunnel is the record of an open tunnel that somebody is watching. A nil one records nothing.
type Tunnel struct {
	observer         *Observer
	record           exchange.Record
	caller, upstream *netpoll.Conn
	node             list.Node[Tunnel] // among the observer's, from Opened until Closed
}

// WatchTunnel takes over the record of an exchange that becomes a tunnel. It returns nil unless that is tapped.
func (o *Observer) WatchTunnel(r *exchange.Record) *Tunnel {
	if !r.Tapped {
		return nil
	}
	return &Tunnel{observer: o, record: *r}
}

// TunnelDialled is Begin, Ended and WatchTunnel for a tunnel that has had no exchange. r has its
// Outcome, which is Opened or Refused, and the dial has ended by now.
func (o *Observer) TunnelDialled(r *exchange.Record, now time.Duration) *Tunnel {
	wait := now - r.Began
	r.Tapped, r.DialWait, r.Latency, r.Duration, r.Total = o.taps.Watched(), wait, wait, wait, wait
	o.Ended(r)
	return o.WatchTunnel(r)
}

// Opened gives it the connections, which know what has been spliced between them.
func (t *Tunnel) Opened(caller, upstream *netpoll.Conn) {
	if t != nil {
		t.caller, t.upstream, t.record.Closing = caller, upstream, true
		t.observer.tunnels.PushBack(&t.node, t)
	}
}

// Moved counts bytes that were copied from the caller, and to it.
func (t *Tunnel) Moved(request, reply uint64) {
	if t != nil {
		t.record.RequestBytes += request
		t.record.ReplyBytes += reply
	}
}

// Closed shows the tunnel's end to taps and the access log, once. It was counted when it opened.
// The connections must not have been closed yet.
func (t *Tunnel) Closed(outcome exchange.Outcome) {
	if t != nil && t.node.Listed() {
		t.end(outcome, t.record.Peer.CutOff)
	}
}

func (t *Tunnel) end(outcome exchange.Outcome, cause fault.Cause) {
	r := &t.record
	if cause != fault.None {
		outcome, r.Fault = exchange.Broken, fault.Fault{Cause: cause}
	}
	t.node.Remove()
	t.Moved(t.caller.Spliced(), t.upstream.Spliced())
	r.Outcome, r.Total = outcome, t.caller.Loop().Now()-r.Began
	t.observer.publish(r)
}

// RecordOpenTunnels is for a proxy that is about to exit.
func (o *Observer) RecordOpenTunnels() {
	for o.tunnels.Len() > 0 {
		o.tunnels.Front().end(exchange.Broken, fault.Shutdown)
	}
}
