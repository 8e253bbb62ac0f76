package exchange

import (
	"context"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/netpoll"
)

// maxOverdraft is well within the descriptors that the process keeps in reserve.
const maxOverdraft = 128

// Limits are the proxy's own, as opposed to a service's.
type Limits struct {
	MaxConnections int // callers' and endpoints' together
	MaxHeadBytes   int
	HeadTimeout    time.Duration // zero means none
}

// Dialer is [netpoll.Loop.Dial] for a connection that is to seem to come from source.
type Dialer func(loop *netpoll.Loop, source netip.Addr, to netip.AddrPort, h netpoll.Handler) (*netpoll.Conn, error)

// Worker is what the exchanges of one loop share. Only that loop may use it.
type Worker struct {
	Loop   *netpoll.Loop
	Limits Limits
	// Stats counts traffic that belongs to no service.
	Stats stats.Traffic
	// OpenSession starts to speak HTTP/2 on a link that has just connected.
	OpenSession func(*Link) Session
	// Detour, if set, gives the address to dial for a meshed endpoint.
	Detour func(netip.AddrPort) netip.AddrPort
	// DialAs, if set, opens the links of routes that have a Source.
	DialAs Dialer
	// Lag counts how long the loop's turns take.
	Lag stats.Histogram
	// All workers share these.
	Taps       *tap.Hub
	Identity   *secure.Identity
	Handshakes *secure.Handshakes
	Panics     *Panics

	group   *netpoll.Group
	all     []*Worker
	log     *slog.Logger
	idle    list.List[Link] // of every service, oldest first
	closing bool

	// Other loops use these two.
	idleCount atomic.Int32
	trimming  atomic.Bool // one has asked for room
}

// NewWorkers makes one for each loop. Writing to log must never block.
func NewWorkers(group *netpoll.Group, limits Limits, log *slog.Logger) []*Worker {
	all := make([]*Worker, len(group.Loops()))
	taps, identity, handshakes := new(tap.Hub), new(secure.Identity), secure.NewHandshakes(len(all))
	panics := &Panics{log: log}
	for i, loop := range group.Loops() {
		all[i] = &Worker{
			Loop: loop, Limits: limits, Taps: taps, Identity: identity, Handshakes: handshakes, Panics: panics,
			group: group, all: all, log: log,
		}
		loop.OnPanic(panics.Survive)
		loop.OnTurn(all[i].Lag.Observe)
	}
	return all
}

// StatsOf is this loop's counts for a service.
func (w *Worker) StatsOf(s *Service) *stats.Traffic { return &s.Stats[w.Loop.Index()] }

// Log writes a line about a service, which may be nil.
func (w *Worker) Log(level slog.Level, s *Service, message string, attrs ...slog.Attr) {
	if s != nil && s.Inbound {
		attrs = append(attrs, slog.Int("inboundPort", int(s.ID.Port)))
	} else if s != nil {
		attrs = append(attrs, slog.String("service", s.ID.String()))
	}
	w.log.LogAttrs(context.Background(), level, message, attrs...)
}

// Reject counts and logs a request that is refused before it becomes an exchange.
func (w *Worker) Reject(s *Service, protocol string, f fault.Fault) {
	w.StatsOf(s).CountRequest(f.Cause.Status())
	w.report(s, protocol, f.Cause.Status(), f, "Request refused")
}

// TunnelFailed counts and logs the failure of a tentative exchange that was needed after all.
func (w *Worker) TunnelFailed(s *Service, f fault.Fault) { w.report(s, "tcp", 0, f, "Exchange failed") }

func (w *Worker) report(s *Service, protocol string, status int, f fault.Fault, message string) {
	if w.Watched() {
		w.Taps.Publish(newEvent(s, &tap.Subject{Protocol: protocol}, status, f.Cause))
	}
	w.StatsOf(s).Errors[f.Cause]++
	w.Log(slog.LevelWarn, s, message, slog.String("cause", f.Cause.String()), slog.String("error", f.Error()))
}

// AdmitCaller reports whether a connection that was just accepted may stay. An
// eighth of the limit is kept from callers, so that those inside can be served.
func (w *Worker) AdmitCaller() bool {
	limit := w.Limits.MaxConnections
	return w.makeRoom(limit-limit/8) && !w.Loop.Buffers().Scarce()
}

// AdmitDial reports whether there is room for one more connection.
func (w *Worker) AdmitDial() bool { return w.makeRoom(w.Limits.MaxConnections - 1) }

// makeRoom closes this loop's oldest idle connections until at most limit
// connections are open. If it has too few, it counts on those of the other
// loops, and the limit is passed by up to maxOverdraft until they have acted.
func (w *Worker) makeRoom(limit int) bool {
	excess, promised := w.trim(limit), 0
	if excess <= 0 {
		return true
	}
	for _, other := range w.all {
		if idle := int(other.idleCount.Load()); other != w && idle > 0 {
			promised += idle
			if !other.trimming.Swap(true) {
				other.Loop.Post(func() {
					other.trimming.Store(false)
					other.trim(limit)
				})
			}
		}
	}
	return excess <= min(promised, maxOverdraft)
}

// trim returns by how many the open connections still pass limit.
func (w *Worker) trim(limit int) (excess int) {
	for closed := true; closed && w.group.Conns() > limit; {
		closed = w.closeOldestIdle()
	}
	return w.group.Conns() - limit
}

// setIdle puts a link among the idle ones, or takes it out.
func (w *Worker) setIdle(l *Link, idle bool) {
	if l.idleNode.Remove(); idle {
		w.idle.PushBack(&l.idleNode, l)
	}
	if len(w.all) > 1 {
		w.idleCount.Store(int32(w.idle.Len()))
	}
}

func (w *Worker) closeOldestIdle() bool {
	for w.idle.Len() > 0 {
		l := w.idle.Front()
		w.setIdle(l, false)
		if l.entry.Withdraw(w.Loop.Now(), false) {
			l.Close()
			return true
		}
	}
	return false
}

// BeginShutdown has connections close as soon as they have nothing to do.
func (w *Worker) BeginShutdown() {
	w.closing = true
	w.trim(0)
	w.Loop.WakeAll()
}

// ShuttingDown reports whether [Worker.BeginShutdown] was called.
func (w *Worker) ShuttingDown() bool { return w.closing }
