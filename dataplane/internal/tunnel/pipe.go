// Package tunnel carries bytes both ways between two connections. Each
// direction ends by itself, a reset stays a reset, and there is no idle limit.
package tunnel

import (
	"errors"
	"io"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/netpoll"
)

type pipe struct {
	caller, upstream *netpoll.Conn
	traffic          *stats.Traffic
	peer             *route.Peer // nil while the caller's connection is another handler's
	lease            pool.Lease
	record           *observe.Tunnel
}

func (p *pipe) release() {
	p.lease.End(p.caller.Loop().Now())
	if p.peer != nil {
		p.peer.Close(p.caller.Loop().Now())
	}
}

// end resets the caller.
func (p *pipe) end() {
	p.record.Closed(exchange.Broken)
	p.caller.Abort()
	p.release()
}

// pump moves what it can, and reports whether it has closed both connections.
func (p *pipe) pump() (ended bool) {
	sent := forward(p.caller, p.upstream, &p.traffic.Counts[stats.TunnelBytesSent])
	received := forward(p.upstream, p.caller, &p.traffic.Counts[stats.TunnelBytesReceived])
	p.record.Moved(sent, received)
	switch {
	case wasReset(p.caller):
		p.record.Closed(exchange.Abandoned)
		p.upstream.Reset()
	case wasReset(p.upstream):
		p.record.Closed(exchange.Broken)
		p.caller.Reset()
	case inputEnded(p.caller) && (inputEnded(p.upstream) || p.caller.WriteErr() != nil):
	case inputEnded(p.upstream) && p.upstream.WriteErr() != nil:
	default:
		return false
	}
	p.record.Closed(exchange.Completed)
	p.caller.Close()
	p.upstream.Close()
	return true
}

func forward(from, to *netpoll.Conn, count *uint64) (moved uint64) {
	if data := from.Input(); len(data) > 0 && !to.Congested() {
		if to.WriteErr() != nil { // which without a proxy would have got it a reset
			from.LimitStall(netpoll.ResetStallLimit)
		}
		to.Write(data)
		moved = uint64(len(data))
		*count += moved
		from.Consume(len(data))
		if len(data) >= netpoll.BulkSize {
			from.SpliceTo(to, count)
		}
	}
	if inputEnded(from) && !wasReset(from) {
		to.CloseWrite()
	}
	stage.LimitLeftovers(from, to)
	return moved
}

// inputEnded reports that all that c will ever receive has been passed on.
func inputEnded(c *netpoll.Conn) bool { return c.ReadErr() != nil && len(c.Input()) == 0 }

func wasReset(c *netpoll.Conn) bool { return inputEnded(c) && !errors.Is(c.ReadErr(), io.EOF) }

// joined is a tunnel that has no request.
type joined struct {
	pipe
	// plain says that the destination was taken for unmeshed. The tunnel ends if that proves wrong.
	plain bool
}

// Join takes over two open connections, with any input that they have, and the
// caller's peer, the upstream's lease and the record.
func Join(caller, upstream *netpoll.Conn, peer *route.Peer, traffic *stats.Traffic, lease pool.Lease, record *observe.Tunnel) {
	peer.Tunnelled = true
	(&joined{pipe: pipe{caller, upstream, traffic, peer, lease, record}}).begin()
}

func (j *joined) takeOver() {
	j.caller.SetHandler(j)
	j.upstream.SetHandler(j)
}

func (j *joined) begin() {
	j.takeOver()
	j.record.Opened(j.caller, j.upstream)
	j.traffic.Counts[stats.Tunnels]++
	j.upstream.Wake()
}

// Ready implements [netpoll.Handler].
func (j *joined) Ready() {
	if j.plain && j.peer.Destination.Meshed() {
		j.Terminate()
		return
	}
	ended := j.pump()
	if ended {
		j.release()
	}
}

// Terminate implements [netpoll.Owner].
func (j *joined) Terminate() {
	j.record.Closed(exchange.Broken)
	if j.upstream != nil {
		j.upstream.Abort()
	}
	j.end()
}
