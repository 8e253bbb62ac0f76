// Package tunnel carries bytes both ways between two connections. Each
// direction ends by itself, a reset stays a reset, and there is no idle limit.
package tunnel

import (
	"errors"
	"io"
	"log/slog"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/netpoll"
)

type pipe struct {
	caller, upstream *netpoll.Conn
	stats            *stats.Traffic
	held             *exchange.Destination // the caller's, until it is released
}

func (p *pipe) release() {
	if d := p.held; d != nil {
		p.held = nil
		d.Release()
	}
}

// end resets the caller.
func (p *pipe) end() {
	p.caller.Abort()
	p.release()
}

// pump moves what it can, and reports whether it has closed both connections.
func (p *pipe) pump() (ended bool) {
	forward(p.caller, p.upstream, &p.stats.Counts[stats.TunnelBytesSent])
	forward(p.upstream, p.caller, &p.stats.Counts[stats.TunnelBytesReceived])
	switch {
	case wasReset(p.caller):
		p.upstream.Reset()
	case wasReset(p.upstream):
		p.caller.Reset()
	case spent(p.caller) && (spent(p.upstream) || p.caller.WriteErr() != nil):
	case spent(p.upstream) && p.upstream.WriteErr() != nil:
	default:
		return false
	}
	p.caller.Close()
	p.upstream.Close()
	return true
}

func forward(from, to *netpoll.Conn, count *uint64) {
	if data := from.Input(); len(data) > 0 && !to.Congested() {
		to.Write(data)
		*count += uint64(len(data))
		from.Consume(len(data))
		if len(data) >= netpoll.BulkSize {
			from.SpliceTo(to, count)
		}
	}
	if spent(from) && !wasReset(from) {
		to.CloseWrite()
	}
}

// spent reports that all that c will ever receive has been passed on.
func spent(c *netpoll.Conn) bool { return c.ReadErr() != nil && len(c.Input()) == 0 }

func wasReset(c *netpoll.Conn) bool { return spent(c) && !errors.Is(c.ReadErr(), io.EOF) }

// joined is a tunnel that no pool knows of.
type joined struct {
	pipe
	// plain says that the destination was taken for unmeshed. The tunnel ends if that proves wrong.
	plain bool
}

// Join takes over two open connections, with any input that they have, and the
// caller's hold on its destination.
func Join(caller, upstream *netpoll.Conn, d *exchange.Destination, s *stats.Traffic) {
	(&joined{pipe: pipe{caller, upstream, s, d}}).begin()
}

// JoinPlain is [Join] for an upstream that was dialled as [Direct] would.
func JoinPlain(caller, upstream *netpoll.Conn, d *exchange.Destination, s *stats.Traffic) {
	(&joined{pipe: pipe{caller, upstream, s, d}, plain: true}).begin()
}

func (j *joined) begin() {
	j.caller.SetHandler(j)
	j.upstream.SetHandler(j)
	j.stats.Counts[stats.Tunnels]++
	j.upstream.Wake()
}

// Ready implements [netpoll.Handler].
func (j *joined) Ready() {
	if j.plain && j.held != nil && j.held.Secured.Load() {
		j.Terminate()
	} else if ended := j.pump(); ended {
		j.release()
	}
}

// Terminate implements [netpoll.Party].
func (j *joined) Terminate() {
	if j.upstream != nil {
		j.upstream.Abort()
	}
	j.end()
}

// direct is a joined tunnel whose upstream is being dialled.
type direct struct {
	joined
	worker *exchange.Worker
}

// Direct tunnels a caller to the very address that it dialled. As without a
// proxy, there is no connect timeout but the caller's own. A failed dial resets
// the caller, whose own connect has already succeeded.
func Direct(w *exchange.Worker, caller *netpoll.Conn, d *exchange.Destination) {
	t := &direct{joined{pipe: pipe{caller: caller, stats: &w.Stats, held: d}, plain: true}, w}
	caller.SetHandler(t)
	if w.AdmitDial() {
		t.upstream, _ = w.Loop.Dial(d.Address, t) // fails only for want of descriptors or memory
	}
	if t.upstream == nil {
		t.fail(fault.OutOfResources)
	}
}

// Ready implements [netpoll.Handler].
func (t *direct) Ready() {
	switch upstream := t.upstream; {
	case exchange.DialFailed(upstream):
		t.fail(exchange.DialCause(upstream.WriteErr()))
		upstream.Close()
	case !upstream.Connecting():
		t.begin()
	case wasReset(t.caller):
		upstream.Close()
		t.end()
	}
}

func (t *direct) fail(cause fault.Cause) {
	ReportDirectFailure(t.worker, t.held, cause)
	t.end()
}

// ReportDirectFailure counts and logs a failed dial to the very address that a caller dialled.
func ReportDirectFailure(w *exchange.Worker, d *exchange.Destination, cause fault.Cause) {
	w.Stats.Errors[cause]++
	w.Log(slog.LevelDebug, nil, "Tunnel failed", slog.String("cause", cause.String()), slog.String("address", d.Address.String()))
}
