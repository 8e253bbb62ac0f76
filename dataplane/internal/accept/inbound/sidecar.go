package inbound

import (
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/netpoll"
)

const (
	handshakeTimeout = 10 * time.Second
	// refusalLinger is how long a refused sidecar gets to read why.
	refusalLinger = time.Second
)

// greeting takes a sidecar's connection from its ClientHello to its verdict.
type greeting struct {
	*caller
	accepted  *accept.Caller
	handshake *secure.Handshake // while that is under way
	timer     *netpoll.Timer
}

func (c *caller) greetSidecar(accepted *accept.Caller) {
	g := &greeting{caller: c, accepted: accepted}
	loop, dialer := c.worker.Loop, c.worker.Dialer
	g.timer = loop.NewTimerFor(g, func() { g.failHandshake(fault.HandshakeTimeout) })
	c.socket.SetHandler(g)
	config := dialer.Identity.ServerConfig()
	if config == nil {
		g.failHandshake(fault.NoIdentity)
		return
	}
	g.handshake = dialer.Handshakes.Server(c.socket, g, config, g.shookHands)
	if g.handshake == nil {
		g.failHandshake(fault.OutOfResources)
		return
	}
	g.timer.Set(loop.Now() + handshakeTimeout)
}

// Ready passes input to the handshake, and later gives the verdict once the application has been dialled.
func (g *greeting) Ready() {
	switch t := g.accepted.Tunnel; {
	case g.handshake != nil:
		g.handshake.Ready()
	case g.socket.ReadErr() != nil: // the caller has given up on a slow dial
		g.accepted.DiscardTunnel(false)
		g.close()
	case t.Failure() != fault.None:
		g.socket.Write(secure.VerdictFor(t.Failure()).Bytes())
		g.close()
	case t.Connected():
		g.socket.Write(secure.Accepted.Bytes())
		g.accepted.Detect(false, (*accept.Caller).Serve)
	}
}

func (g *greeting) shookHands(state *tls.ConnectionState, err error) {
	if err != nil {
		g.failHandshake(secure.FaultOf(err).Cause, slog.String("error", err.Error()))
		return
	}
	g.endHandshake()
	g.peer.Account, g.peer.TakesVerdicts = new(secure.AccountOf(state)), state.NegotiatedProtocol != secure.ProtocolTCP
	g.peer.Caller.Pools = true
	g.authorize()
	g.count()
	switch refusal := g.peer.Refusal; {
	case refusal != fault.None:
		g.traffic().Errors[refusal]++
		g.socket.Write(secure.VerdictFor(refusal).Bytes())
		g.close()
	case state.NegotiatedProtocol == secure.ProtocolHTTP2: // a stream's first window keeps it replayable
		g.socket.Write(secure.Accepted.Bytes())
		g.accepted.Serve(detect.HTTP2)
	default: // with the dial before the verdict, the caller's sidecar can go elsewhere if nothing listens here
		g.accepted.Dial()
		g.accepted.Tunnel.Confirm()
		g.socket.Wake()
	}
}

func (g *greeting) failHandshake(cause fault.Cause, attrs ...slog.Attr) {
	g.endHandshake()
	g.traffic().Errors[cause]++
	g.log("TLS handshake failed", append(attrs, slog.String("cause", cause.String()))...)
	g.close()
}

func (g *greeting) endHandshake() {
	g.timer.Stop()
	if g.handshake != nil {
		g.handshake.Abort()
		g.handshake = nil
	}
}

// close lets any alert or verdict that has been written get to the caller.
func (g *greeting) close() {
	g.socket.Linger(refusalLinger)
	g.peer.Close(g.worker.Loop.Now())
}

// Terminate implements [netpoll.Owner].
func (g *greeting) Terminate() {
	g.endHandshake()
	g.socket.Terminate()
	g.accepted.Terminate()
}
