package upstream

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/mux"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/endpoints"
)

// This file chooses the trunk for each stream. One trunk is cheapest, since many streams' bytes then share a write.
// But a lost packet holds up all that is behind it for a round trip, and one connection has one congestion
// window. So streams are spread where that matters: over a long path, and away from a bulk transfer.
//
// Each loop has its own trunks to an endpoint, up to maxTrunks that take new streams. A new stream:
//
//   - waits for a handshake if there is no trunk, together with all the streams that come meanwhile;
//   - gets a trunk of its own if the path is long, or each trunk is full or carries a bulk transfer;
//   - takes the least loaded trunk once there are maxTrunks;
//   - leaves a trunk whose peer has stopped acknowledging, as new requests leave its idle streams;
//   - gets a new trunk once either side has new credentials, or a certificate has expired. The old trunk's
//     streams go on, and it closes with the last;
//   - shares no trunk if the call falls back on kube-proxy, which balances connections.
const (
	maxTrunks = 8
	// farRoundTrip is where a path begins to be long. It is about that between two zones.
	farRoundTrip = time.Millisecond
	// nearStreams is how many streams fill a trunk on a shorter path.
	nearStreams = 1024
	// recheckAfter is the age of the last handshake at which a new stream brings another, and at twice that the stream
	// waits for it. So a firewall that has come to refuse new connections also stops new streams.
	recheckAfter = time.Minute
)

// sidecar is one loop's trunks to a meshed endpoint, and its handshakes with it. It is dropped with the last of them.
type sidecar struct {
	dialer     *Dialer
	endpoint   endpoints.Endpoint
	trunks     []*trunk // oldest first
	handshakes []*handshake
	checkedAt  time.Duration // when a handshake last succeeded
	noTrunks   bool          // it is of the last release, and needs a connection for each stream
}

type trunk struct {
	*mux.Trunk
	trust secure.Trust
	idle  int // of its streams, those that are idle links
}

func (d *Dialer) sidecarAt(t *streamTarget) *sidecar {
	if s := d.sidecars[t.endpoint]; s != nil && !t.viaKubeProxy {
		return s
	}
	s := &sidecar{dialer: d, endpoint: t.endpoint}
	if !t.viaKubeProxy {
		d.sidecars[t.endpoint] = s
	}
	return s
}

func (s *sidecar) dropIfUnused() {
	if len(s.trunks)+len(s.handshakes) == 0 && s.dialer.sidecars[s.endpoint] == s {
		delete(s.dialer.sidecars, s.endpoint)
	}
}

func (s *sidecar) sinceCheck() time.Duration { return s.dialer.loop.Now() - s.checkedAt }

func (t *trunk) usable() bool { return !t.Retired() && t.trust.Holds() && !t.Stalled() }

func (t *trunk) far() bool { return t.RoundTrip() >= farRoundTrip }

func (t *trunk) crowded() bool {
	return t.Streams() >= nearStreams || t.Streams() > 0 && (t.far() || t.CarriesBulk())
}

// load ranks crowded trunks.
func (t *trunk) load() int {
	if t.CarriesBulk() {
		return t.Streams() + nearStreams
	}
	return t.Streams()
}

// canCarry reports that a stream could be opened without a handshake.
func (s *sidecar) canCarry() bool {
	best, _ := s.choose()
	return best != nil
}

// choose finds the oldest trunk that is not crowded, so that the others drain, or else the least loaded. It counts those that are usable.
func (s *sidecar) choose() (best *trunk, usable int) {
	if s.sinceCheck() >= 2*recheckAfter {
		return nil, 0
	}
	for _, t := range s.trunks {
		if usable == maxTrunks || !t.usable() { // a recheck's trunk beyond those is left to fall idle
			continue
		}
		usable++
		if best == nil || best.crowded() && (!t.crowded() || t.load() < best.load()) {
			best = t
		}
	}
	return best, usable
}

// place opens a dial's stream, or has it wait for a handshake. Unless it is to spread, it waits only if it must.
func (s *sidecar) place(d *streamDial, spread bool) fault.Fault {
	best, usable := s.choose()
	awaited := s.leastAwaited(&d.streamTarget)
	var f fault.Fault
	switch wantsOther := best != nil && best.crowded() && spread; {
	case best == nil && awaited == nil:
		awaited, f = s.startHandshake(&d.streamTarget)
	case best == nil:
	case wantsOther && usable+len(s.handshakes) < maxTrunks && (awaited == nil || best.far()):
		awaited, _ = s.startHandshake(&d.streamTarget) // there is a trunk to make do with
	case !wantsOther, awaited != nil && awaited.waiters.Len() >= best.load():
		awaited = nil
	}
	switch {
	case awaited != nil:
		awaited.join(d)
	case best != nil:
		d.openOn(best, true)
		if s.sinceCheck() >= recheckAfter && len(s.handshakes) == 0 {
			_, _ = s.startHandshake(&d.streamTarget) // the next stream tries again
		}
	default:
		s.dropIfUnused()
	}
	return f
}

// leastAwaited is the handshake with the fewest waiters among those that a dial could join, or nil.
func (s *sidecar) leastAwaited(t *streamTarget) (least *handshake) {
	for _, h := range s.handshakes {
		if h.takes(t) && (least == nil || h.waiters.Len() < least.waiters.Len()) {
			least = h
		}
	}
	return least
}

// addTrunk takes a connection whose handshake has succeeded.
func (s *sidecar) addTrunk(h *handshake) *trunk {
	for _, old := range slices.Clone(s.trunks) {
		if !old.trust.Holds() {
			old.Retire()
		}
	}
	t := &trunk{trust: h.trust}
	t.Trunk = s.dialer.Trunks.Client(h.dial.Socket, func() {
		s.trunks = slices.DeleteFunc(s.trunks, func(other *trunk) bool { return other == t })
		s.dropIfUnused()
	})
	s.trunks, s.checkedAt = append(s.trunks, t), s.dialer.loop.Now()
	return t
}
