package proxy

import (
	"crypto/tls"
	"log/slog"
	"net/netip"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/tunnel"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// greetingTimeout limits a handshake, and how long a caller that would be
	// refused in plaintext may be silent.
	greetingTimeout = 10 * time.Second
	// refusalLinger is how long a refused sidecar gets to read why.
	refusalLinger = time.Second
)

// visit is one inbound connection, and who is behind it. Its route is its own,
// and refuses everything if its caller is not admitted.
//
//	sniffed ─ plaintext ───────────────────────────────────────────▶ served
//	   └─ the mesh's ClientHello ─▶ handshake ─▶ [dial] ─▶ verdict ─▶ served
type visit struct {
	exchange.Destination
	worker  *worker
	conn    *netpoll.Conn
	inbound *Inbound
	target  *target
	rule    *endpoints.InboundRule // that it was last judged by
	// pooled keeps its connections to the application from every other caller.
	pooled pool.Caller
	node   list.Node[visit]

	// These greet a sidecar.
	handshake *secure.Handshake
	timer     *netpoll.Timer
	tunnel    *tunnel.Balanced
	dialled   *exchange.Route // by tunnel

	source  netip.Addr
	account endpoints.Account
	secured bool
	served  bool
	audited bool
}

func (w *worker) receive(c *netpoll.Conn, source netip.Addr, in *Inbound, t *target) {
	v := &visit{worker: w, conn: c, inbound: in, pooled: pool.Caller{Isolated: true}, target: t, source: source}
	v.Address, v.Listening, v.OnRelease = t.address, true, v.leave
	w.visits.PushBack(&v.node, v)
	w.Loop.Involve(v)
	v.judge()
	w.sniff(&sniffer{conn: c, destination: &v.Destination, route: v.Route(), visit: v})
}

func (v *visit) leave() {
	if v.node.Listed() {
		v.node.Remove()
		v.target.visits.Add(-1)
		v.pooled.Close(v.worker.Loop.Now())
	}
}

// Terminate implements [netpoll.Party].
func (v *visit) Terminate() {
	v.conn.Terminate()
	if v.handshake != nil {
		v.handshake.Abort()
		v.timer.Stop()
	}
	if v.tunnel != nil {
		v.tunnel.Terminate()
	}
	v.leave()
}

// judge sets the route by the present rules.
func (v *visit) judge() {
	route, rule := *v.target.route.Load(), v.inbound.rule(v.Address.Port())
	v.rule, route.Caller, route.Source = rule, &v.pooled, v.source
	if v.Meshed && route.Protocol != endpoints.ProtocolHTTP2 {
		route.Protocol = endpoints.ProtocolHTTP
	}
	switch {
	case rule == nil:
		route.Refusal = fault.NoPolicy
	case rule.Strict && !v.secured:
		route.Refusal = fault.Plaintext
	case !rule.Admits(v.account, v.source):
		route.Refusal = fault.Denied
	}
	v.SetRoute(&route)
}

func (v *visit) stats() *stats.Traffic { return v.worker.StatsOf(v.Route().Service) }

func (v *visit) log(message string, attrs ...slog.Attr) {
	attrs = append(attrs, slog.String("source", v.source.String()))
	if v.secured {
		attrs = append(attrs, slog.String("account", v.account.Namespace+"/"+v.account.Name))
	}
	if v.rule != nil && v.rule.AccessPolicies != "" {
		attrs = append(attrs, slog.String("policy", v.rule.AccessPolicies))
	}
	v.worker.Log(slog.LevelWarn, v.Route().Service, message, attrs...)
}

func (v *visit) logRefusal(f fault.Fault) {
	v.log("Caller refused", slog.String("cause", f.Cause.String()), slog.String("error", f.Error()))
}

// admit counts the caller, once it is known who that is. One in plaintext is
// served even if it is refused, so that each of its requests can be told why.
func (v *visit) admit() {
	v.served = true
	switch refusal := v.Route().Refusal; {
	case refusal != fault.None:
		v.logRefusal(fault.Fault{Cause: refusal})
		return
	case v.secured:
		v.stats().Counts[stats.Handshakes]++
	default:
		v.stats().Counts[stats.PlaintextCallers]++
	}
	v.audit()
}

func (v *visit) audit() {
	if !v.audited && v.rule.Audits(v.account, v.source) {
		v.audited = true
		v.stats().Counts[stats.Audited]++
		v.log("Caller let in by audit mode")
	}
}

// reviewVisits applies new rules to open connections.
func (w *worker) reviewVisits() {
	var next *visit
	for v := w.visits.Front(); v != nil; v = next {
		next = v.node.Next() // a panic takes v off the list
		w.Loop.Guard(v, v.review)
	}
}

func (v *visit) review() {
	wasAdmitted := v.served && v.Route().Refusal == fault.None
	v.judge()
	if refusal := v.Route().Refusal; refusal == fault.None && v.served {
		v.audit()
	} else if wasAdmitted {
		v.stats().Errors[refusal]++
		v.logRefusal(fault.Fault{Cause: refusal})
		v.conn.Break()
	}
}

// turnAway ends a visit that nothing serves yet. Any alert or verdict that has
// been written still gets to the caller.
func (v *visit) turnAway(f fault.Fault) {
	v.stats().Errors[f.Cause]++
	v.conn.Linger(refusalLinger)
	v.Release()
}

func (v *visit) shakeHands() {
	refuse := func(f fault.Fault, attrs ...slog.Attr) {
		v.log("TLS handshake failed", append(attrs, slog.String("cause", f.Cause.String()))...)
		v.turnAway(f)
	}
	config := v.worker.Identity.ServerConfig()
	if config == nil {
		refuse(fault.Fault{Cause: fault.NoIdentity})
		return
	}
	v.timer = v.worker.Loop.NewTimer(func() {
		v.worker.Loop.Guard(v, func() {
			v.handshake.Abort()
			refuse(fault.Fault{Cause: fault.HandshakeTimeout})
		})
	})
	v.handshake = v.worker.Handshakes.Server(v.conn, v, config, func(state *tls.ConnectionState, err error) {
		v.timer.Stop()
		if v.handshake, v.timer = nil, nil; err != nil {
			refuse(secure.FaultOf(err), slog.String("error", err.Error()))
		} else {
			v.shookHands(state)
		}
	})
	if v.handshake == nil {
		refuse(fault.Fault{Cause: fault.OutOfResources})
		return
	}
	v.conn.SetHandler(v.handshake)
	v.timer.Set(v.worker.Loop.Now() + greetingTimeout)
}

func (v *visit) shookHands(state *tls.ConnectionState) {
	v.secured, v.account, v.Meshed = true, secure.Peer(state), state.NegotiatedProtocol != secure.ProtocolTCP
	v.judge()
	v.admit()
	route := v.Route()
	switch {
	case route.Refusal != fault.None:
		v.conn.Write(secure.VerdictFor(route.Refusal).Bytes())
		v.turnAway(fault.Fault{Cause: route.Refusal})
	case state.NegotiatedProtocol == secure.ProtocolHTTP2: // a stream's first window keeps it replayable
		v.conn.Write(secure.Accepted.Bytes())
		v.worker.http2.Serve(v.conn, &v.Destination)
	default:
		v.reachApplication(route)
	}
}

// reachApplication dials before the verdict, so that the caller's sidecar can
// go elsewhere, with nothing sent, if nothing listens here.
func (v *visit) reachApplication(route *exchange.Route) {
	v.conn.SetHandler(v)
	v.dialled, v.tunnel = route, tunnel.Dial(v.worker.Worker, route, v.conn)
	v.tunnel.Need()
	v.conn.Wake()
}

// Ready gives the verdict once the application has been dialled.
func (v *visit) Ready() {
	switch t := v.tunnel; {
	case t.Failed():
		v.conn.Write(secure.VerdictFor(t.Cause()).Bytes())
		v.conn.Linger(refusalLinger)
		v.Release()
	case t.Connected():
		v.conn.Write(secure.Accepted.Bytes())
		v.tunnel = nil
		v.worker.sniff(&sniffer{conn: v.conn, destination: &v.Destination, route: v.dialled, tunnel: t})
	}
}
