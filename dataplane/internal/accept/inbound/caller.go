package inbound

import (
	"log/slog"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// caller is one inbound connection or stream, for as long as a change of the rules must reach it.
//
//	detected ─ plaintext ─────────────────────────────────────────────────▶ served
//	    └─ the mesh's ClientHello ─▶ handshake ─▶ trunk
//	                                   each stream ─▶ [dial] ─▶ verdict ─▶ detected ─▶ served
type caller struct {
	inbound  *Inbound
	target   *target
	worker   *accept.Worker
	socket   *netpoll.Conn
	peer     *route.Peer
	identity *identity
	node     list.Node[caller]
	rule     *portRule // that it was last authorized by; nil for want of rules
	reported bool      // its refusal has been shown to taps
	audited  bool
	protocol detectedProtocol
	// allowGrant is nil unless it may make only some requests, and auditGrant the same for the audit list.
	allowGrant, auditGrant *grant
}

// detectedProtocol is what a caller has been found to speak.
type detectedProtocol uint8

const (
	undetected detectedProtocol = iota
	speaksHTTP
	speaksOther
)

// newCaller runs on the caller's own loop.
func (in *Inbound) newCaller(accepted *accept.Caller, to *target) *caller {
	c := &caller{inbound: in, target: to, worker: accepted.Worker, socket: accepted.Socket, peer: accepted.Peer}
	in.callers[c.worker.Loop.Index()].PushBack(&c.node, c)
	c.peer.OnClose = c.closed
	return c
}

// detected serves a caller in plaintext even if it is refused, so that each of its requests can be told why.
func (c *caller) detected(accepted *accept.Caller, protocol detect.Finding) {
	if protocol == detect.Mesh {
		accepted.DiscardTunnel(false)
		c.startHandshake(accepted)
		return
	}
	c.count()
	c.serve(accepted, protocol)
}

// authorize sets the peer's refusal and guard by the present rules.
func (c *caller) authorize() {
	c.rule = c.inbound.rule(c.peer.Destination.Address.Port())
	switch {
	case c.rule == nil:
		c.peer.Refusal = fault.NoPolicy
	case c.rule.Strict && c.peer.Account == nil:
		c.peer.Refusal = fault.Plaintext
	case !c.rule.Admits(c.account(), c.peer.Source):
		c.peer.Refusal = fault.Denied
	default:
		c.peer.Refusal = fault.None
	}
	c.setGuard()
	c.namePolicies(c.peer.Edge)
}

func (c *caller) account() endpoints.Account {
	if c.peer.Account == nil {
		return endpoints.Account{}
	}
	return *c.peer.Account
}

// reviewCallers applies new rules to a loop's open connections, each in a step of its own.
func (in *Inbound) reviewCallers(loop *netpoll.Loop) {
	for c := in.callers[loop.Index()].Front(); c != nil; c = c.node.Next() {
		loop.PostFor(c.socket, c.review)
	}
}

func (c *caller) review() {
	if !c.node.Listed() { // it has closed since
		return
	}
	known := c.peer.Edge != nil
	wasAdmitted, wasAllowed, wasNamed := known && c.peer.Refusal == fault.None, c.allowGrant, c.peer.Named()
	c.authorize()
	// What a tunnel carries cannot be judged, so it lasts only while its caller loses nothing.
	if c.peer.Refusal == fault.None && c.peer.Tunnelled && (!c.allowGrant.keeps(wasAllowed) || c.peer.Named() && !wasNamed) {
		c.peer.Refusal = fault.RequestDenied
	}
	if c.peer.Refusal == fault.None && known {
		c.admit()
	} else if wasAdmitted {
		c.cutOff(c.peer.Refusal)
		c.logRefusal()
		c.socket.Break()
	}
}

func (c *caller) backend() *route.Backend { return c.peer.Destination.Route().Backend }

func (c *caller) traffic() *stats.Traffic { return c.worker.Observer.Traffic(c.backend()) }

func (c *caller) logRefusal() {
	c.log("Caller refused", observe.FaultAttrs(fault.Fault{Cause: c.peer.Refusal})...)
}

func (c *caller) log(text string, attrs ...slog.Attr) {
	var policies string
	if c.rule != nil {
		policies = c.rule.AccessPolicies
	}
	c.logUnder(policies, text, attrs...)
}

func (c *caller) logUnder(policies, text string, attrs ...slog.Attr) {
	attrs = append(attrs, slog.String("source", c.peer.Source.String()))
	if account := c.peer.Account; account != nil {
		attrs = append(attrs, slog.String("account", account.Namespace+"/"+account.Name))
	}
	if policies != "" {
		attrs = append(attrs, slog.String("policy", policies))
	}
	c.worker.Observer.Log(slog.LevelWarn, c.backend(), text, attrs...)
}
