package proxy

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/tunnel"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// headStart is how long the caller has the floor to itself. After that an
	// endpoint is dialled too, in case it is the one that speaks first.
	headStart = 5 * time.Millisecond
	// httpHeadStart replaces it for a service that is answering HTTP, and so hardly
	// speaks first. A busy caller often takes over 5 ms to write, and the needless
	// dials then cost a sixth of the CPU with a connection for each request.
	httpHeadStart = 50 * time.Millisecond
	// possiblePause is how long a caller may pause inside a method's name.
	possiblePause = 100 * time.Millisecond
	// refusalPause delays the reset of a silent caller that no endpoint takes,
	// because if it turns out to speak HTTP it can be told why.
	refusalPause = 250 * time.Millisecond
	// prefacePause is how long a caller may be silent though its endpoint has
	// opened like an HTTP/2 server, as gRPC servers do without being asked.
	prefacePause = time.Second
	// helloPause is how long a ClientHello may take, which allows for a lost segment.
	helloPause = time.Second
)

// sniffer holds a connection until one side shows what protocol it speaks. On a
// port that is declared HTTP it only tells the versions apart, since many
// servers take both.
type sniffer struct {
	worker      *worker
	conn        *netpoll.Conn
	destination *exchange.Destination
	route       *exchange.Route
	detector    detect.Detector
	timer       *netpoll.Timer
	tunnel      *tunnel.Balanced // once the head start is over
	visit       *visit           // while an inbound caller may yet turn out to be a sidecar

	terminated bool
	unread     bool // see [Proxy.dispatchWaiter]
	seen       int  // bytes of input
	accepted   time.Duration
	firstByte  time.Duration
	lastByte   time.Duration
}

func (w *worker) sniff(s *sniffer) {
	c := s.conn
	s.worker, s.accepted = w, w.Loop.Now()
	s.timer = w.Loop.NewTimer(c.Wake)
	c.SetHandler(s)
	c.SetReadLimit(w.Limits.MaxHeadBytes)
	s.Ready()
}

// Ready implements [netpoll.Handler].
func (s *sniffer) Ready() {
	now, data := s.worker.Loop.Now(), s.conn.Input()
	if len(data) > s.seen {
		if s.seen == 0 {
			s.firstByte = now
		}
		s.seen, s.lastByte = len(data), now
	}
	finding := s.examine(data)
	deadline, limited := s.deadline(finding)
	late := limited && now >= deadline || len(data) >= s.worker.Limits.MaxHeadBytes ||
		len(data) > 0 && s.worker.Loop.Buffers().Scarce()
	switch {
	case finding == detect.Mesh:
		s.serveMesh()
	case finding == detect.HTTP1, finding == detect.Likely && late: // to be refused by name
		s.serveHTTP1()
	case finding == detect.HTTP2:
		s.serveHTTP2()
	case finding == detect.Other, late, s.conn.ReadErr() != nil, s.endpointSpoke() && !s.awaitsPreface():
		s.serveUndetected()
	case s.mayDial(finding) && now < s.dialTime():
		s.timer.Set(s.dialTime())
	case s.mayDial(finding):
		s.tunnel = tunnel.Dial(s.worker.Worker, s.currentRoute(), s.conn)
		s.conn.Wake()
	case limited:
		s.timer.Set(deadline)
	default:
		s.timer.Stop()
	}
}

func (s *sniffer) examine(data []byte) detect.Finding {
	if s.visit != nil {
		if finding := detect.ExamineHello(data, secure.IsMesh); finding != detect.Other {
			return finding
		}
	}
	if s.route.Protocol == endpoints.ProtocolTCP && len(data) > 0 {
		return detect.Other
	}
	return s.detector.Examine(data)
}

// mayDial reports whether the endpoint may be the one to speak first.
func (s *sniffer) mayDial(finding detect.Finding) bool {
	return s.tunnel == nil && finding != detect.Hello && s.currentRoute().Refusal == fault.None &&
		(s.route.Protocol == endpoints.ProtocolAuto || s.route.Protocol == endpoints.ProtocolTCP)
}

func (s *sniffer) dialTime() time.Duration {
	if s.route.Service.SpeaksHTTP(s.accepted) {
		return s.accepted + httpHeadStart
	}
	return s.accepted + headStart
}

// deadline is when to stop waiting for the caller to say more.
func (s *sniffer) deadline(finding detect.Finding) (when time.Duration, limited bool) {
	switch {
	case s.seen == 0 && s.endpointSpoke():
		return s.accepted + prefacePause, true
	case s.seen == 0 && s.currentRoute().Refusal != fault.None:
		return s.accepted + greetingTimeout, true
	case s.seen == 0:
		return s.accepted + refusalPause, s.tunnel != nil && s.tunnel.Failed()
	case finding == detect.Likely:
		return s.firstByte + s.worker.Limits.HeadTimeout, s.worker.Limits.HeadTimeout > 0
	case finding == detect.Hello:
		return s.firstByte + helloPause, true
	case finding == detect.Possible:
		return s.lastByte + possiblePause, true
	}
	return s.lastByte + headStart, true
}

func (s *sniffer) endpointSpoke() bool { return s.tunnel != nil && s.tunnel.Spoke() }

func (s *sniffer) awaitsPreface() bool {
	return s.route.Protocol != endpoints.ProtocolTCP && s.tunnel.OpenedLikeHTTP2()
}

// currentRoute keeps the old route if there is none, and that refuses everything.
func (s *sniffer) currentRoute() *exchange.Route {
	if route := s.destination.Route(); route != nil {
		return route
	}
	return s.route
}

func (s *sniffer) end() {
	s.timer.Stop()
	s.conn.SetReadLimit(netpoll.DefaultReadLimit)
	if s.visit != nil {
		s.visit.admit()
	}
}

// Terminate implements [netpoll.Party]. It is reached only through the connection,
// and so not once another handler has that and the hold.
func (s *sniffer) Terminate() {
	if s.terminated {
		return
	}
	s.terminated = true
	s.timer.Stop()
	if s.tunnel != nil {
		s.tunnel.Terminate()
	}
	s.destination.Release()
}

// yield gives up the tunnel, if one was dialled. keep is as for [tunnel.Balanced.Yield].
func (s *sniffer) yield(keep bool) {
	if s.tunnel != nil {
		s.tunnel.Yield(keep)
		s.tunnel = nil
	}
}

func (s *sniffer) serveMesh() {
	v := s.visit
	s.visit = nil
	s.end()
	s.yield(false)
	v.shakeHands()
}

func (s *sniffer) serveHTTP1() {
	s.end()
	s.yield(true)
	s.worker.http1.Serve(s.conn, s.destination, s.firstByte, s.unread)
}

func (s *sniffer) serveHTTP2() {
	s.end()
	s.yield(false)
	s.worker.http2.Serve(s.conn, s.destination)
}

func (s *sniffer) serveUndetected() {
	switch s.route.Protocol {
	case endpoints.ProtocolHTTP:
		s.serveHTTP1()
	case endpoints.ProtocolHTTP2:
		s.serveHTTP2()
	default:
		s.serveTunnel()
	}
}

func (s *sniffer) serveTunnel() {
	s.end()
	if s.currentRoute().Refusal != fault.None { // the rules may have changed since the dial
		s.yield(false)
	}
	if s.tunnel == nil || s.tunnel.Failed() && s.seen > 0 {
		s.tunnel = tunnel.Dial(s.worker.Worker, s.currentRoute(), s.conn)
	}
	s.tunnel.Commit(s.destination)
}
