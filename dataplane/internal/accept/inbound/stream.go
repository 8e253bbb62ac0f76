package inbound

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/mux"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/netpoll"
)

// refusalLinger is how long a refused sidecar gets to read why.
const refusalLinger = time.Second

// trunk is a sidecar's connection, each of whose streams is a caller of its own. It implements [mux.Server].
type trunk struct {
	*caller
	trust secure.Trust
}

func (c *caller) serveTrunk(trust secure.Trust) {
	c.worker.Dialer.Trunks.Serve(c.socket, &trunk{c, trust}, func() { c.peer.Close(c.worker.Loop.Now()) })
}

func (t *trunk) Admit(purpose int) mux.Refusal {
	if !t.trust.Holds() || t.target.dropped.Load() {
		return mux.Retired
	}
	// A caller that is denied gets no stream, which it could keep from others by not reading its verdict.
	t.authorize()
	if t.peer.Refusal == fault.Denied {
		now, edgeConn := t.worker.Loop.Now(), t.newEdgeConn()
		edgeConn.Refuse(fault.Denied, now)
		edgeConn.End(now)
		t.reportRefusal(spokenIn(secure.Protocol(purpose)), fault.Fault{Cause: fault.Denied})
		t.logRefusal()
		return mux.Denied
	}
	room := t.worker.MakeRoomForCaller()
	if !room || t.worker.Loop.Buffers().Scarce() || purpose >= int(secure.Protocols) {
		t.worker.Observer.Error(t.backend(), "Connection refused", fault.Fault{Cause: fault.OutOfResources})
		return mux.Busy
	}
	return mux.Admitted
}

func (t *trunk) Serve(stream *netpoll.Conn, purpose int) {
	peer := route.NewPeer(t.peer.Destination)
	peer.Source, peer.Account, peer.Workload, peer.Caller.Isolated = t.peer.Source, t.peer.Account, t.peer.Workload, true
	accepted := t.worker.Receive(stream, peer)
	c := t.inbound.newCaller(accepted, t.target)
	c.identity = t.identity
	c.giveVerdict(accepted, secure.Protocol(purpose))
}

func spokenIn(stream secure.Protocol) message.Protocol {
	switch stream {
	case secure.ProtocolHTTP:
		return message.HTTP1
	case secure.ProtocolHTTP2:
		return message.HTTP2
	default:
		return message.TCP
	}
}

// pendingVerdict is a stream whose verdict waits for the application to be dialled.
type pendingVerdict struct {
	*caller
	accepted *accept.Caller
}

// giveVerdict gives a sidecar's stream its verdict, and then serves it.
func (c *caller) giveVerdict(accepted *accept.Caller, protocol secure.Protocol) {
	c.peer.TakesVerdicts, c.peer.Caller.Sidecar = protocol != secure.ProtocolTCP, true
	c.authorize()
	c.count()
	switch refusal := c.peer.Refusal; {
	case refusal != fault.None:
		c.reportRefusal(spokenIn(protocol), fault.Fault{Cause: refusal})
		c.socket.Write(secure.VerdictFor(refusal).Bytes())
		c.closeRefused()
	case protocol == secure.ProtocolHTTP2: // a request's first window keeps it replayable
		c.socket.Write(secure.Accepted.Bytes())
		c.serve(accepted, detect.HTTP2)
	default: // with the dial before the verdict, the caller's sidecar can go elsewhere if nothing listens here
		c.socket.SetHandler(&pendingVerdict{c, accepted})
		accepted.Dial()
		accepted.Tunnel.Confirm()
		c.socket.Wake()
	}
}

// Ready implements [netpoll.Handler].
func (v *pendingVerdict) Ready() {
	switch t := v.accepted.Tunnel; {
	case v.socket.ReadErr() != nil: // the caller has given up on a slow dial
		v.accepted.DiscardTunnel(false)
		v.closeRefused()
	case t.Failure() != fault.None:
		v.socket.Write(secure.VerdictFor(t.Failure()).Bytes())
		v.closeRefused()
	case t.Connected():
		v.socket.Write(secure.Accepted.Bytes())
		v.accepted.Detect(false, v.serve)
	}
}

// Terminate implements [netpoll.Owner].
func (v *pendingVerdict) Terminate() {
	v.socket.Terminate()
	v.accepted.Terminate()
}

// closeRefused lets any alert or verdict that has been written get to the caller.
func (c *caller) closeRefused() {
	c.socket.Linger(refusalLinger)
	c.peer.Close(c.worker.Loop.Now())
}
