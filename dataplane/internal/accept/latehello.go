package accept

import (
	"errors"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/tunnel"
)

// A busy sidecar's ClientHello can come after the application has greeted it in plaintext, and it then
// dials again. The application must not get that ClientHello, and the next is given longer.

const (
	// lateMemory is short, since the address may pass to a pod with no sidecar.
	lateMemory     = 10 * time.Second
	maxLateSources = 1024
)

// lateSources has when each source's ClientHello was last late. All loops share it.
type lateSources struct {
	mu   sync.Mutex
	when map[netip.Addr]time.Duration
}

func (l *lateSources) add(source netip.Addr, now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.when == nil || len(l.when) >= maxLateSources {
		l.when = make(map[netip.Addr]time.Duration)
	}
	l.when[source] = now
}

func (l *lateSources) has(source netip.Addr, now time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	when, found := l.when[source]
	return found && now-when < lateMemory
}

// screenOpening is the [tunnel.Balanced.Screen] of a caller that may be a sidecar whose ClientHello had not
// all come when its endpoint spoke. A ClientHello is longer than a segment, so its start is held for the rest.
func (c *Caller) screenOpening(data []byte) tunnel.Screening {
	now, err := c.Worker.Loop.Now(), c.Socket.ReadErr()
	if c.seen == 0 {
		c.seen, c.firstByte = len(data), now
	}
	c.timer.Stop()
	switch finding := detect.ExamineHello(data, secure.IsMesh); {
	case finding == detect.Other, finding == detect.Hello && errors.Is(err, io.EOF):
		return tunnel.Pass
	case finding == detect.Mesh, err != nil: // a sidecar resets the connection when it reads plaintext
		c.Worker.late.add(c.Peer.Source, now)
		return tunnel.Block
	case now >= c.firstByte+helloPause:
		return tunnel.Pass
	}
	c.timer.Set(c.firstByte + helloPause)
	return tunnel.Hold
}
