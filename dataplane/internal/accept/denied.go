package accept

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
)

// serveForwarded is [Caller.Serve], but takes a denial of the dial that was made while the caller was silent for
// the answer to what it has now sent. That came within [refusalPause], and to ask again would have the called pod
// count two. It is no answer where rules may choose another backend, or for HTTP/2, whose first request may be far off.
func (c *Caller) serveForwarded(protocol detect.Finding) {
	switch {
	case c.Tunnel == nil, c.Tunnel.Failure() != fault.Denied, c.Peer.Destination.HasRules(), protocol == detect.HTTP2:
		c.Serve(protocol)
	case protocol == detect.HTTP1:
		c.Peer.Guard = deniedOnce{c.Peer}
		c.Serve(protocol)
	default:
		c.Tunnel.Commit(c.Peer)
	}
}

// deniedOnce refuses a peer's next request, and leaves the later ones to the called pod.
type deniedOnce struct{ peer *route.Peer }

// Admit implements [route.Guard].
func (d deniedOnce) Admit(*message.Head, time.Duration) (refusal fault.Cause, retryAfter time.Duration) {
	d.peer.Guard = nil
	return fault.Denied, 0
}
