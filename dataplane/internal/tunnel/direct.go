package tunnel

import (
	"log/slog"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/netpoll"
)

// direct is a joined tunnel whose upstream is being dialled.
type direct struct {
	joined
	worker *stage.Worker
	dial   *upstream.Dial
	began  time.Duration
}

// Direct tunnels a caller to the very address that it dialled. As without a
// proxy, there is no connect timeout but the caller's own. A failed dial resets
// the caller, whose own connect has already succeeded.
func Direct(w *stage.Worker, caller *netpoll.Conn, peer *route.Peer) {
	t := &direct{joined: joined{pipe: pipe{caller: caller, traffic: &w.Observer.Other, peer: peer}, plain: true}, worker: w, began: w.Loop.Now()}
	caller.SetHandler(t)
	dial, f := w.Dialer.Dial(upstream.Target{Address: peer.Destination.Address, UnmeshedPod: peer.Destination.UnmeshedPod()}, t)
	t.dial, t.upstream = dial, dial.Socket
	if f.Cause != fault.None {
		t.Dialed(f)
	}
}

// Ready serves the caller until the dial has ended.
func (t *direct) Ready() {
	if wasReset(t.caller) {
		t.dial.Cancel()
		t.end()
	}
}

// Dialed implements [upstream.DialOwner].
func (t *direct) Dialed(f fault.Fault) {
	if f.Cause == fault.None {
		t.beginPlain(t.worker, t.began)
		return
	}
	ReportDirectFailure(t.worker, t.peer, f, t.began)
	t.end()
}

// JoinPlain is [Join] for an upstream that has been dialled as [Direct] would, for a caller that came at began.
func JoinPlain(w *stage.Worker, caller, upstream *netpoll.Conn, peer *route.Peer, began time.Duration) {
	(&joined{pipe: pipe{caller: caller, upstream: upstream, traffic: &w.Observer.Other, peer: peer}, plain: true}).beginPlain(w, began)
}

func (j *joined) beginPlain(w *stage.Worker, began time.Duration) {
	w.Observer.Connected(j.upstream, nil, j.peer.Destination.Address, false)
	j.record = recordDirect(w, j.peer, exchange.Opened, fault.Fault{}, began)
	j.begin()
}

func recordDirect(w *stage.Worker, peer *route.Peer, outcome exchange.Outcome, f fault.Fault, began time.Duration) *observe.Tunnel {
	r := exchange.Record{Peer: peer, Endpoint: peer.Destination.Address, Outcome: outcome, Fault: f, Began: began}
	return w.Observer.TunnelDialled(&r, w.Loop.Now())
}

// ReportDirectFailure counts, logs and records a failed dial to the very address that a caller dialled at began.
func ReportDirectFailure(w *stage.Worker, peer *route.Peer, f fault.Fault, began time.Duration) {
	recordDirect(w, peer, exchange.Refused, f, began)
	w.Observer.Other.Errors[f.Cause]++
	w.Observer.Log(slog.LevelDebug, nil, "Tunnel failed", slog.String("cause", f.Cause.String()), slog.String("address", peer.Destination.Address.String()))
}
