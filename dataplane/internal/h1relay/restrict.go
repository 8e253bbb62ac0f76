package h1relay

import (
	"crypto/sha1" //nolint:gosec // RFC 6455 §4.2.2 asks for it, and nothing rests on its strength
	"encoding/base64"
	"slices"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/netpoll"
)

// Rules and the identity header go by requests, and see none in a tunnel or in a body. This file keeps a caller from getting
// one past them, as far as its [route.TunnelPolicy] and its destination's rules ask.

// restrictions are what that comes to for one request.
type restrictions struct {
	hidesUpgrade  bool
	otherUpgrades string // that take the place of the field
	// guardsBody says that the endpoint must not take a body that it leaves unread for a request, and
	// closesLink that it is asked to close for that.
	guardsBody, closesLink bool
	// webSocketAccept is what the endpoint must answer with, to show that it has left HTTP for good.
	webSocketAccept string
}

// restricted reports that only the endpoint's word can make the connection a tunnel. That may change at any time.
func (c *caller) restricted() bool { return c.peer.Tunnels != route.AnyTunnel }

// keepsLogins reports that NTLM and Negotiate must work without a tunnel, as they do on a link that is the caller's alone.
func (c *caller) keepsLogins() bool { return c.restricted() && c.peer.Caller.Isolated }

// restrictTrailers comes before any of the body is taken, and so before the decision.
func (c *call) restrictTrailers(peer *route.Peer) {
	if peer.Named() {
		c.request.Body.ForbidTrailer(message.IdentityNames)
	}
}

// restrict follows the decision on a request.
func (c *call) restrict(peer *route.Peer) {
	r := &c.request
	switch {
	case peer.Tunnels == route.NoTunnel:
		c.allowOnlyWebSocket()
	case r.Upgrade && (c.caller.restricted() || peer.Destination.HasRules()):
		c.hideHTTP2Offer()
	}
	if c.hidesUpgrade && c.otherUpgrades == "" {
		r.Upgrade, r.OffersHTTP2 = false, false
	}
	r.ConnectionAuth = r.ConnectionAuth && !c.caller.keepsLogins()
}

func (c *call) hideHTTP2Offer() {
	list, _ := new(c.r.Replay().Head()).Header("upgrade")
	offers := strings.Split(strings.Clone(list), ",")
	others := slices.DeleteFunc(slices.Clone(offers), func(offer string) bool {
		name := strings.ToLower(strings.TrimSpace(offer))
		return name == "h2" || strings.Contains(name, "h2c") || strings.HasPrefix(name, "http/2") // some servers only search for "h2c"
	})
	if len(others) < len(offers) {
		c.hidesUpgrade, c.otherUpgrades = true, strings.Trim(strings.Join(others, ","), ", \t")
	}
}

func (c *call) allowOnlyWebSocket() {
	r, d := &c.request, &c.r.Decision
	switch {
	case d.Refusal != fault.None:
	case r.Method == http1.MethodConnect:
		d.Refusal = fault.RequestDenied
	case r.Upgrade && r.Method == http1.MethodGet && !c.hasBody:
		c.webSocketAccept = webSocketAccept(new(c.r.Replay().Head()))
	}
	c.hidesUpgrade, c.guardsBody = r.Upgrade && c.webSocketAccept == "", c.hasBody
}

// bodyMayHoldRequest is for a request that is about to be sent. What has yet to come may hold anything.
func (c *call) bodyMayHoldRequest() bool {
	return !c.request.Body.Ended() || http1.MayHoldRequest(c.r.Replay().Body())
}

// webSocketAccept is empty unless the request asks for a WebSocket and nothing else.
func webSocketAccept(request *message.Head) string {
	protocol, _ := request.Header("upgrade")
	key, _ := request.Header("sec-websocket-key")
	if !strings.EqualFold(protocol, "websocket") || key == "" {
		return ""
	}
	sum := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11")) //nolint:gosec // see the import
	return base64.StdEncoding.EncodeToString(sum[:])
}

// claimTunnel reports whether the link may become a tunnel that the caller alone has asked for.
func (c *call) claimTunnel() (claimed bool) {
	if c.caller == nil || c.caller.restricted() {
		return false
	}
	return c.r.ClaimTunnel()
}

// admitTunnel is for a reply that ends HTTP on the link, and whose head the socket's input begins with.
func (c *call) admitTunnel(socket *netpoll.Conn) fault.Fault {
	reply := message.Head{Protocol: message.HTTP1, Bytes: socket.Input()[:c.reply.Size]}
	if c.caller.restricted() && c.request.Method == http1.MethodConnect && isOrdinaryReply(c.reply.Status, &reply) {
		return fault.Fault{Cause: fault.BadReply, Detail: "the application answered a CONNECT as it would any request, and so has opened no tunnel"}
	}
	if c.caller.peer.Tunnels == route.NoTunnel {
		if accept, _ := reply.Header("sec-websocket-accept"); accept == "" || accept != c.webSocketAccept {
			return fault.Fault{Cause: fault.BadReply, Detail: "the pod's InboundPolicy allows no upgrade but to a WebSocket"}
		}
	}
	claimed := c.r.ClaimTunnel() // which only an upgrade that nobody asked for has yet to do
	if !claimed {
		return noRoomForTunnel
	}
	return fault.Fault{}
}

// isOrdinaryReply tells a 2xx to a CONNECT from a handler that ignores the method, whose server then goes
// on reading requests. A tunnel's has no framing fields (RFC 9110 §9.3.6), but nor has an ordinary 204.
func isOrdinaryReply(status int, reply *message.Head) bool {
	_, sized := reply.Header("content-length")
	_, coded := reply.Header("transfer-encoding")
	return sized || coded || status == 204
}

// closesOnlyForUs reports a reply whose "Connection: close" need not end the caller's connection.
func (c *call) closesOnlyForUs() bool {
	r := &c.reply
	return c.closesLink && c.request.Persistent && !c.request.HTTP10 &&
		!r.Persistent && r.PlainConnection && !r.HTTP10 && !r.Irregular && !r.Body.UntilClose()
}
