package accept

import (
	"net/netip"
	"sync"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/secure"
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

// screenOpening is the [tunnel.Balanced.Screen] of a caller that was silent until its endpoint spoke.
func (c *Caller) screenOpening(data []byte) (pass bool) {
	if detect.ExamineHello(data, secure.IsMesh) != detect.Mesh {
		return true
	}
	c.Worker.late.add(c.Peer.Source, c.Worker.Loop.Now())
	return false
}
