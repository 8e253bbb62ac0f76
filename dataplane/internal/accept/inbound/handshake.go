package inbound

import (
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/netpoll"
)

const handshakeTimeout = 10 * time.Second

// handshake takes a sidecar's connection from its ClientHello to its streams.
type handshake struct {
	*caller
	accepted *accept.Caller
	running  *secure.Handshake
	trust    secure.Trust
	timer    *netpoll.Timer
}

func (c *caller) startHandshake(accepted *accept.Caller) {
	loop, dialer := c.worker.Loop, c.worker.Dialer
	h := &handshake{caller: c, accepted: accepted, trust: dialer.Identity.Trust()}
	h.timer = loop.NewTimerFor(h, func() { h.fail(fault.HandshakeTimeout) })
	c.socket.SetHandler(h)
	config := dialer.Identity.ServerConfig()
	if config == nil {
		h.fail(fault.NoIdentity)
		return
	}
	h.running = dialer.Handshakes.Server(c.socket, h, config, h.done)
	if h.running == nil {
		h.fail(fault.OutOfResources)
		return
	}
	h.timer.Set(loop.Now() + handshakeTimeout)
}

// Ready implements [netpoll.Handler].
func (h *handshake) Ready() { h.running.Ready() }

func (h *handshake) done(state *tls.ConnectionState, err error) {
	if err != nil {
		h.fail(secure.FaultOf(err).Cause, slog.String("error", err.Error()))
		return
	}
	h.end()
	h.traffic().Counts[stats.Handshakes]++
	h.peer.Account, h.peer.Workload = new(secure.AccountOf(state)), secure.WorkloadOf(state.PeerCertificates[0])
	h.identity = provedIdentity(state)
	if protocol, sole := secure.SoleProtocol(state.NegotiatedProtocol); sole {
		h.giveVerdict(h.accepted, protocol)
		return
	}
	h.trust.Establish(state)
	h.serveTrunk(h.trust)
}

func (h *handshake) fail(cause fault.Cause, attrs ...slog.Attr) {
	h.end()
	h.traffic().Errors[cause]++
	h.log("TLS handshake failed", append(attrs, slog.String("cause", cause.String()))...)
	h.closeRefused()
}

func (h *handshake) end() {
	h.timer.Stop()
	if h.running != nil {
		h.running.Abort()
	}
}

// Terminate implements [netpoll.Owner].
func (h *handshake) Terminate() {
	h.end()
	h.socket.Terminate()
	h.accepted.Terminate()
}
