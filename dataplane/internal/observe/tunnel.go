package observe

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
)

// Tunnel is the record of an open tunnel that somebody is watching.
type Tunnel struct {
	observer *Observer
	record   exchange.Record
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

// Moved counts bytes from the caller, and to it. t may be nil.
func (t *Tunnel) Moved(request, reply uint64) {
	if t != nil {
		t.record.RequestBytes += request
		t.record.ReplyBytes += reply
	}
}

// Closed shows the tunnel's end to taps and the access log. It has been counted when it opened.
func (t *Tunnel) Closed(outcome exchange.Outcome, now time.Duration) {
	t.record.Outcome, t.record.Total = outcome, now-t.record.Began
	t.observer.publish(&t.record)
}
