package h1relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/tunnel"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// A protocol may begin as HTTP and then take the connection over without a 101, as Docker's attach and
// Icecast's sources do. Once the caller's bytes cannot be told for requests, they all go to the
// same server connection as they come, which ends as a tunnel and serves nobody else.

const (
	// examined is how much of a line is enough to tell whether it is a request's.
	examined = 1 << 10
	// doubtPause is how long a caller may pause in what could be a rare method, as when it connects.
	doubtPause = 5 * time.Millisecond
)

// doubt times that pause.
type doubt struct {
	timer   *netpoll.Timer // wakes the caller's connection
	request uint32         // that the input follows
	seen    int
}

func examineStart(data []byte) detect.Finding {
	return new(detect.Detector).Examine(data[:min(len(data), examined)])
}

// examineRest looks at the caller's input, which follows a whole request, and reports whether it is
// something other than the next. If that is in doubt, it has the caller woken when it is not.
// expected says that a stream is likely, so that even the start of a request line is in doubt.
func (c *caller) examineRest(expected bool) (noRequest bool) {
	data, loop := c.conn.Input(), c.server.worker.Loop
	if http1.IsBlank(data) {
		return false
	}
	data = data[http1.BlankLines(data):]
	finding := examineStart(data)
	if expected && (finding == detect.Possible || finding == detect.Likely) && len(data) < examined {
		finding = detect.Doubtful
	}
	if finding != detect.Doubtful || c.conn.ReadErr() != nil {
		return finding == detect.Other || finding == detect.HTTP2 || finding == detect.Doubtful
	}
	if c.doubt == nil {
		c.doubt = &doubt{timer: loop.NewTimer(c.conn.Wake)}
	}
	if d, request := c.doubt, c.peer.Caller.Requests(); d.request != request || d.seen != len(data) {
		d.request, d.seen = request, len(data)
		d.timer.Set(loop.Now() + doubtPause)
	}
	return !c.doubt.timer.Active() || len(data) >= examined
}

// mayTunnel keeps a caller from leaving a bound that it could not have left by opening with other bytes.
func (c *caller) mayTunnel(to *route.Route) bool {
	return !c.restricted() && (to.Protocol == endpoints.ProtocolAuto || !to.Backend.Pool.Bounds(pool.Exclusive))
}

var noRoomForTunnel = fault.Fault{Cause: fault.QueueFull, Detail: "the limit is pool.maxTunnels, and a takeover cannot wait"} //nolint:errname // as for the type

// reviewRest looks at what the caller has sent behind a request that is on its link.
func (c *call) reviewRest() (takesOver bool) {
	rest := c.caller.conn.Input()
	if len(rest) == 0 || !c.request.Body.Ended() || c.pipelined || c.r.Upstream() == nil || c.caller.restricted() {
		return false
	}
	// No reply can follow one that runs until the close. A request that was pipelined before
	// that showed stays here, since a server that has closed would reset what it has yet to send.
	last := c.final && c.reply.Body.UntilClose()
	noRequest := c.caller.examineRest(c.request.Unsized)
	return last && (noRequest || len(rest) > c.inputAtHead) || noRequest && !c.hideClose && c.caller.mayTunnel(c.r.Decision.Route)
}

// mayYetTakeOver is for a reply that has ended. If only the server's FIN has ended it, the server may be
// listening still, so its connection is kept until the caller closes or writes.
func (c *call) mayYetTakeOver(socket *netpoll.Conn) bool {
	return c.reply.Body.UntilClose() && c.reply.Status/100 == 2 && socket.WriteErr() == nil && !c.pipelined &&
		c.caller != nil && !c.caller.restricted() && c.caller.conn.ReadErr() == nil && len(c.caller.conn.Input()) == 0 &&
		!c.server.worker.ShuttingDown()
}

// mayBeOpening reports a whole exchange that looks like the opening of another protocol, in which either side may go on.
func (c *call) mayBeOpening() bool { return c.request.Unsized && c.reply.Status == 200 && c.emptyReply }

// maySkipBody reports that a final reply has come before any of a body that the caller had only offered.
// Whether that or another request comes next is then between the caller and the server.
func (c *call) maySkipBody() bool { return c.request.Expect && !c.bodyBegun && !c.request.Body.Ended() }

// reviewExpectation is for a final reply that is about to be delivered. Under a bound or a restriction a request
// in the body's place must not start a tunnel, so the caller is told to send it on another connection.
func (c *call) reviewExpectation() {
	if c.maySkipBody() && c.request.Persistent && c.reply.Persistent &&
		(c.r.Decision.Route.Backend.Pool.Bounds(pool.Exclusive) || c.caller.restricted()) {
		c.announceClose, c.bodyRefused = true, c.reply.Status >= 300
	}
}

// skipsBody reports that what has come in place of such a body begins like a request.
func (c *call) skipsBody() bool {
	if !c.final || !c.maySkipBody() || c.announceClose || c.caller.restricted() {
		return false
	}
	finding := examineStart(c.caller.conn.Input())
	return finding == detect.Possible || finding == detect.Likely || finding == detect.HTTP1
}

// resumeAsTunnel joins a caller whose input is no request to the link of its last one,
// if that is still to be had.
func (c *caller) resumeAsTunnel(to *route.Route) (resumed bool) {
	w, noRequest := c.server.worker, c.examineRest(false)
	if !noRequest {
		return false
	}
	owner, lease := to.Endpoints.TakeLast(&c.peer.Caller, w.Loop.Index(), w.Loop.Now())
	conn, found := owner.(*upstream.Conn)
	if !found {
		return false
	}
	endpoint := conn.Link().Endpoint().Address
	conn.Detach()
	c.endHead()
	record := w.Observer.TunnelDialled(&exchange.Record{
		Peer: c.peer, Dialled: to.Backend, Backend: to.Backend, Endpoint: endpoint, TLS: conn.Secured(), Outcome: exchange.Opened, Began: w.Loop.Now(),
	}, w.Loop.Now())
	c.joinTunnel(conn.Socket, w.Observer.Traffic(to.Backend), lease, record)
	return true
}

func (c *call) becomeTunnel(socket *netpoll.Conn) {
	from, traffic, record := c.detach(), c.r.Traffic(), c.r.WatchTunnel()
	from.joinTunnel(socket, traffic, c.r.Hijack(), record)
}

func (c *caller) joinTunnel(socket *netpoll.Conn, traffic *stats.Traffic, lease pool.Lease, record *observe.Tunnel) {
	c.ended = true
	c.peer.CloseLinks(c.server.worker.Loop.Now())
	tunnel.Join(c.conn, socket, c.peer, traffic, lease, record)
}
