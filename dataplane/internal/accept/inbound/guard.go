package inbound

import (
	"bytes"
	"cmp"
	"log/slog"
	"strings"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/access"
	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/ratelimit"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// This file holds an admitted caller to its rules by method and path, to its own identity, and to the rate limits.
//
// Under such rules, or where requests name their caller, it must speak HTTP. A rate limit may cover a port that has
// another protocol, so there the caller is held to HTTP only once it has spoken that. Any other
// connection counts as one request, and ends if the application answers it in HTTP. So a caller that hides
// from detection gains no replies, although requests that it has pipelined may run before the first reply ends it.

// setGuard follows each change of the caller's rule or protocol.
func (c *caller) setGuard() {
	c.allowGrant, c.auditGrant = nil, nil
	c.peer.Guard, c.peer.Tunnels, c.peer.IdentityEdits = nil, route.AnyTunnel, nil
	if c.peer.Refusal != fault.None {
		return
	}
	c.allowGrant, c.auditGrant = c.rule.allow.of(c.account(), c.peer.Source), c.rule.audit.of(c.account(), c.peer.Source)
	if c.rule.IdentityHeader {
		c.peer.IdentityEdits = c.identity.edits()
	}
	if c.heldToHTTP() || c.auditGrant != nil || c.rule.limitsRate() {
		c.peer.Guard = c
	}
	if c.heldToHTTP() {
		c.peer.Tunnels = route.NoTunnel
	} else if c.rule.limitsRate() && c.protocol == speaksHTTP {
		c.peer.Tunnels = route.AgreedTunnel
	}
}

// heldToHTTP reports that the application must get no request of the caller's that the sidecar has not seen.
func (c *caller) heldToHTTP() bool { return c.allowGrant != nil || c.peer.Named() }

// Admit implements [route.Guard]. A request that is denied takes no token.
func (c *caller) Admit(head *message.Head, now time.Duration) (refusal fault.Cause, retryAfter time.Duration) {
	if cause := cmp.Or(c.allowGrant.refusal(head), c.identityRefusal(head)); cause != fault.None {
		c.log("Request denied", append(observe.RequestAttrs(head), slog.String("cause", cause.String()))...)
		return cause, 0
	}
	if wait := c.takeToken(now); wait > 0 {
		return fault.RateLimited, wait
	}
	if cause := c.auditGrant.auditRefusal(head); cause != fault.None {
		c.traffic().Counts[stats.AuditedRequests]++
		c.peer.Edge.Audit(now)
		c.log("Request let in by audit mode", append(observe.RequestAttrs(head), slog.String("cause", cause.String()))...)
	}
	return fault.None, 0
}

// refusal is none if g is nil.
func (g *grant) refusal(head *message.Head) fault.Cause {
	if g == nil {
		return fault.None
	} else if head.Irregular {
		return fault.AmbiguousRequest
	}
	switch g.Judge(head) {
	case access.Allowed:
		return fault.None
	case access.Ambiguous:
		return fault.AmbiguousRequest
	default:
		return fault.RequestDenied
	}
}

// auditRefusal is [grant.refusal] for an audit, which also counts a request that rules would take an upgrade from.
func (g *grant) auditRefusal(head *message.Head) fault.Cause {
	if cause := g.refusal(head); g == nil || cause != fault.None {
		return cause
	}
	if offer, found := head.Header("upgrade"); found && !strings.EqualFold(offer, "websocket") && !strings.EqualFold(offer, "h2c") {
		return fault.RequestDenied
	}
	return fault.None
}

// takeToken returns zero, or how long the caller must wait for one.
func (c *caller) takeToken(now time.Duration) (wait time.Duration) {
	wait = ratelimit.Take(c.rule.total, c.rule.perCaller, c.account(), c.peer.Source, now)
	if wait > 0 {
		c.logUnder(c.rule.ratePolicies(), "Caller is over a rate limit", slog.String("cause", fault.RateLimited.String()))
	}
	return wait
}

// serve hands an identified caller to its relay. It goes by the present rule, which may be newer than the detection.
func (c *caller) serve(accepted *accept.Caller, protocol detect.Finding) {
	if protocol == detect.Other && c.peer.Refusal == fault.None {
		protocol = c.inPlaceOfTunnel(accepted)
	}
	if protocol != detect.HTTP1 && protocol != detect.HTTP2 {
		c.serveTunnel(accepted)
		return
	}
	c.protocol = speaksHTTP
	c.setGuard()
	accepted.Serve(protocol)
}

// inPlaceOfTunnel is the protocol of an admitted caller that has not shown itself to speak HTTP.
func (c *caller) inPlaceOfTunnel(accepted *accept.Caller) detect.Finding {
	switch t := accepted.Tunnel; {
	case !c.heldToHTTP() && !c.screensTunnels(accepted):
		return detect.Other
	case len(c.socket.Input()) == 0 && t != nil && t.Spoke() && t.OpenedLikeHTTP2(): // a gRPC client that is slow to begin
		return detect.HTTP2
	case c.heldToHTTP():
		return detect.HTTP1
	}
	return detect.Other
}

func (c *caller) screensTunnels(accepted *accept.Caller) bool {
	return c.rule.limitsRate() && accepted.Route().Protocol != endpoints.ProtocolTCP
}

func (c *caller) serveTunnel(accepted *accept.Caller) {
	// A sidecar dials speculatively for a silent caller, and that must cost nothing if neither side speaks.
	used := len(c.socket.Input()) > 0 || accepted.Tunnel != nil && accepted.Tunnel.Spoke()
	if used {
		c.peer.Edge.NoteProtocol(message.TCP)
	}
	if c.peer.Refusal == fault.None && used {
		c.protocol = speaksOther
		if wait := c.takeToken(c.worker.Loop.Now()); wait > 0 {
			c.peer.Refusal = fault.RateLimited
		} else {
			c.audit()
		}
	}
	screened := c.peer.Refusal == fault.None && c.screensTunnels(accepted)
	accepted.Serve(detect.Other)
	if screened {
		accepted.Tunnel.ScreenReply = c.screenReply
	}
}

// screenReply ends a tunnel that would carry HTTP requests past a rate limit.
func (c *caller) screenReply(data []byte) (pass bool) {
	if !c.rule.limitsRate() || !bytes.HasPrefix(data, []byte("HTTP/1.")) && !http2.OpensLikeAServer(data) {
		return true
	}
	f := fault.Fault{Cause: fault.BadRequest, Detail: "the port has a rate limit, and the application answered in HTTP what did not begin like a request"}
	c.cutOff(f.Cause)
	c.logUnder(c.rule.ratePolicies(), "Caller refused", observe.FaultAttrs(f)...)
	return false
}
