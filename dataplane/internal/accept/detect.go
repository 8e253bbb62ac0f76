package accept

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// headStart is how long only the caller is listened to. After that an
	// endpoint is dialled too, in case it is the one that speaks first.
	headStart = 5 * time.Millisecond
	// httpHeadStart replaces it for a service that is answering HTTP, and so hardly
	// speaks first. A busy caller often takes over 5 ms to write, and the needless
	// dials then cost a sixth of the CPU with a connection for each request.
	httpHeadStart = 50 * time.Millisecond
	// possiblePause is how long a caller may pause inside a method's name.
	possiblePause = 100 * time.Millisecond
	// prefacePause is how long a caller may be silent though its endpoint has
	// opened like an HTTP/2 server, as gRPC servers do without being asked.
	prefacePause = time.Second
	// helloPause is how long a ClientHello may take, which allows for a lost segment.
	helloPause = time.Second
	// unadmittedPause is how long a caller that would be refused in plaintext may be silent.
	unadmittedPause = 10 * time.Second
)

// detection is the state of [Caller.Detect].
type detection struct {
	declared     endpoints.Protocol
	mayBeSidecar bool
	detected     func(*Caller, detect.Finding)

	detector detect.Detector
	timer    *netpoll.Timer
	seen     int // bytes of input
	began    time.Duration
	lastByte time.Duration
}

// Detect holds the connection until one side shows what protocol it speaks, and then calls
// detected with [detect.HTTP1], [detect.HTTP2] or [detect.Other], or with [detect.Mesh] if
// mayBeSidecar. On a port that is declared HTTP it only tells the versions apart, since many
// servers take both.
func (c *Caller) Detect(mayBeSidecar bool, detected func(*Caller, detect.Finding)) {
	loop := c.Worker.Loop
	c.detection = detection{
		declared: c.Peer.Protocol(c.Route()), mayBeSidecar: mayBeSidecar, detected: detected,
		timer: loop.NewTimer(c.Socket.Wake), began: loop.Now(),
	}
	c.Socket.SetHandler(c)
	c.Socket.SetReadLimit(c.Worker.Limits.MaxHeadBytes)
	c.Ready()
}

// Ready implements [netpoll.Handler].
func (c *Caller) Ready() {
	now, data := c.Worker.Loop.Now(), c.Socket.Input()
	if len(data) > c.seen {
		if c.seen == 0 {
			c.firstByte = now
		}
		c.seen, c.lastByte = len(data), now
	}
	finding := c.examine(data)
	deadline, limited := c.deadline(finding)
	late := limited && now >= deadline || len(data) >= c.Worker.Limits.MaxHeadBytes ||
		len(data) > 0 && c.Worker.Loop.Buffers().Scarce()
	switch {
	case finding == detect.Mesh, finding == detect.HTTP1, finding == detect.HTTP2:
		c.endDetection(finding)
	case finding == detect.Likely && late: // to be refused by name
		c.endDetection(detect.HTTP1)
	case finding == detect.Other, late, c.Socket.ReadErr() != nil, c.endpointSpoke() && !c.awaitsPreface():
		c.endDetection(c.assumed())
	case c.mayDial(finding) && now < c.dialTime():
		c.timer.Set(c.dialTime())
	case c.mayDial(finding):
		c.Dial()
		c.Socket.Wake()
	case limited:
		c.timer.Set(deadline)
	default:
		c.timer.Stop()
	}
}

func (c *Caller) examine(data []byte) detect.Finding {
	if c.mayBeSidecar {
		if finding := detect.ExamineHello(data, secure.IsMesh); finding != detect.Other {
			return finding
		}
	}
	if c.declared == endpoints.ProtocolTCP && len(data) > 0 {
		return detect.Other
	}
	return c.detector.Examine(data)
}

// assumed is the protocol of a caller that has shown none.
func (c *Caller) assumed() detect.Finding {
	switch c.declared {
	case endpoints.ProtocolHTTP:
		return detect.HTTP1
	case endpoints.ProtocolHTTP2:
		return detect.HTTP2
	default:
		return detect.Other
	}
}

// mayDial reports whether the endpoint may be the one to speak first.
func (c *Caller) mayDial(finding detect.Finding) bool {
	return c.Tunnel == nil && finding != detect.Hello && c.Peer.Refusal == fault.None && c.assumed() == detect.Other
}

func (c *Caller) dialTime() time.Duration {
	if c.mayBeSidecar && c.Worker.late.has(c.Peer.Source, c.began) {
		return c.began + helloPause
	}
	if c.route.Backend.SpeaksHTTP(c.began) {
		return c.began + httpHeadStart
	}
	return c.began + headStart
}

// deadline is when to stop waiting for the caller to say more.
func (c *Caller) deadline(finding detect.Finding) (when time.Duration, limited bool) {
	switch {
	// Its requests may be for other endpoints than the one that was dialled, whose news is thus no reason to give up.
	case c.seen == 0 && c.Peer.Destination.HasRules():
		return 0, false
	case c.seen == 0 && c.endpointSpoke():
		return c.began + prefacePause, true
	case c.seen == 0 && c.Peer.Refusal != fault.None:
		return c.began + unadmittedPause, true
	case c.seen == 0:
		return c.began + stage.RefusalPause, c.Tunnel != nil && c.Tunnel.Failure() != fault.None
	case finding == detect.Likely:
		return c.firstByte + c.Worker.Limits.HeadTimeout, c.Worker.Limits.HeadTimeout > 0
	case finding == detect.Hello:
		return c.firstByte + helloPause, true
	case finding == detect.Possible:
		return c.lastByte + possiblePause, true
	}
	return c.lastByte + headStart, true
}

func (c *Caller) endpointSpoke() bool { return c.Tunnel != nil && c.Tunnel.Spoke() }

func (c *Caller) awaitsPreface() bool {
	return c.declared != endpoints.ProtocolTCP && c.Tunnel.OpenedLikeHTTP2()
}

func (c *Caller) endDetection(protocol detect.Finding) {
	c.timer.Stop()
	c.Socket.SetReadLimit(netpoll.DefaultReadLimit)
	c.detected(c, protocol)
}
