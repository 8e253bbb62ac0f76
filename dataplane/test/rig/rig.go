// Package rig lets a test hold a dialogue with the real proxy. The sockets are
// real ones on loopback. Time moves only when the test says so, and the test's
// own goroutine turns the loops, so every interleaving is the test's choice.
//
// When a test ends, the rig closes its peers and fails the test if the proxy
// has kept a connection, a slot or a buffer.
package rig

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept/standalone"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/netpoll"
)

// patience is how long, in real time, an expectation waits for the kernel.
const patience = 10 * time.Second

// Config is the proxy's set-up. Zero values are the product's defaults, or no limit.
type Config struct {
	Loops          int
	MaxConnections int
	MaxHeadBytes   int
	BufferLimit    int
	Seed           uint64
}

// Rig is a proxy and the peers around it.
type Rig struct {
	Proxy *proxy.Proxy
	Group *netpoll.Group
	// Panics is how many the test has caused. Any other number fails it.
	Panics uint64
	// OnLog, if set, sees each line before it is logged, and may panic.
	OnLog func(line string)

	t          testing.TB
	config     Config
	proxies    []*proxy.Proxy
	now        time.Duration
	standalone *standalone.Standalone
	log        bytes.Buffer
	peers      map[*Peer]struct{}
	endpoints  []*Endpoint
	services   int
	scratch    [64 << 10]byte
}

// New starts a proxy with no services.
func New(t testing.TB, cfg Config) *Rig {
	t.Helper()
	r := &Rig{t: t, config: cfg, now: time.Hour, peers: make(map[*Peer]struct{})}
	var err error
	r.Group, err = netpoll.NewGroup(netpoll.Config{Loops: cfg.Loops, BufferLimit: cfg.BufferLimit, Clock: r.Now, Scribble: true})
	r.must(err)
	r.Proxy = r.NewProxy()
	r.standalone = r.Proxy.Standalone()
	t.Cleanup(r.end)
	return r
}

// NewProxy adds a proxy on the same loops, such as another pod's.
func (r *Rig) NewProxy() *proxy.Proxy { return r.NewProxyWithin(r.config.MaxConnections) }

// NewProxyWithin is [Rig.NewProxy] with a limit of its own, against which all proxies' connections count.
func (r *Rig) NewProxyWithin(maxConnections int) *proxy.Proxy {
	p := proxy.New(r.Group, stage.Limits{
		MaxConnections: cmp.Or(maxConnections, 100_000),
		MaxHeadBytes:   cmp.Or(r.config.MaxHeadBytes, 128<<10),
		HeadTimeout:    30 * time.Second,
	}, slog.New(slog.NewTextHandler(logTail{r}, nil)), r.config.Seed)
	r.proxies = append(r.proxies, p)
	return p
}

func (r *Rig) must(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Fatal(err)
	}
}

// logTail keeps a long simulation's log from growing without end.
type logTail struct{ *Rig }

func (l logTail) Write(line []byte) (int, error) {
	if l.OnLog != nil {
		l.OnLog(string(line))
	}
	l.log.Next(max(l.log.Len()-8<<10, 0))
	return l.log.Write(line)
}

// Log is the last few kilobytes that the proxy has logged.
func (r *Rig) Log() string { return r.log.String() }

// Now is the proxy's clock.
func (r *Rig) Now() time.Duration { return r.now }

// Turn gives one loop one turn, and reports whether it had work.
func (r *Rig) Turn(loop int) bool {
	worked, err := r.Group.Loops()[loop].Turn(false)
	r.must(err)
	return worked
}

// Settle turns the loops until none has work. A proxy that spins fails the test.
func (r *Rig) Settle() {
	for range 100_000 {
		worked := false
		for loop := range r.Group.Loops() {
			turned := r.Turn(loop)
			worked = worked || turned
		}
		if !worked {
			return
		}
	}
	r.t.Fatal("the loops never come to rest")
}

// Skip moves the clock and turns no loop.
func (r *Rig) Skip(d time.Duration) { r.now += d }

// Advance lets the proxy see all that has happened, and then moves the clock.
func (r *Rig) Advance(d time.Duration) {
	r.Settle()
	r.Skip(d)
	r.Settle()
}

// Await turns the loops until done holds, and reports whether it came to. The
// proxy's clock stands still meanwhile.
func (r *Rig) Await(done func() bool) bool {
	deadline := time.Now().Add(patience)
	for r.Settle(); !done(); r.Settle() {
		if time.Now().After(deadline) {
			return false
		}
		runtime.Gosched()
	}
	return true
}

// Snapshot is the proxy's figures once it has come to rest.
func (r *Rig) Snapshot() *proxy.Snapshot { return r.SnapshotOf(r.Proxy) }

// SnapshotOf is [Rig.Snapshot] for any of the proxies.
func (r *Rig) SnapshotOf(p *proxy.Proxy) *proxy.Snapshot {
	r.Settle()
	taken := make(chan *proxy.Snapshot, 1)
	go func() {
		snapshot, _ := p.Snapshot(context.Background()) // fails only when its context ends
		taken <- snapshot
	}()
	if !r.Await(func() bool { return len(taken) > 0 }) {
		r.t.Fatal("no snapshot")
	}
	return <-taken
}

// BeginShutdown has the proxy start to shut down.
func (r *Rig) BeginShutdown() { r.BeginShutdownOf(r.Proxy) }

// BeginShutdownOf is [Rig.BeginShutdown] for any of the proxies.
func (r *Rig) BeginShutdownOf(p *proxy.Proxy) {
	begun := make(chan error, 1)
	go func() { begun <- p.BeginShutdown(context.Background()) }()
	r.Await(func() bool { return len(begun) > 0 })
	r.must(<-begun)
}

func (r *Rig) end() {
	defer r.Group.Close()
	for _, e := range r.endpoints {
		e.close()
	}
	for p := range r.peers {
		p.Reset()
	}
	if r.t.Failed() {
		r.t.Log("the proxy's log ends:\n" + r.Log())
		return
	}
	for range 4 { // one deadline can lead to another
		r.Advance(time.Hour)
	}
	var panics uint64
	for _, p := range r.proxies {
		r.checkEmpty(r.SnapshotOf(p))
		panics += p.Panics().Count()
	}
	if panics != r.Panics {
		r.t.Errorf("%d panics were counted, want %d; the log ends:\n%s", panics, r.Panics, r.Log())
	}
}

func (r *Rig) checkEmpty(s *proxy.Snapshot) {
	if s.Connections|s.Streams|s.Trunks|s.BufferBytes != 0 {
		r.t.Errorf("with every peer gone the proxy holds %d connections, %d trunks, %d streams and %d bytes", s.Connections, s.Trunks, s.Streams, s.BufferBytes)
	}
	for i := range s.Services {
		if p := s.Services[i].Pool; p.Dialing|p.Busy|p.Draining|p.Idle|p.Slots|p.Waiting != 0 {
			r.t.Errorf("with every peer gone the pool of %s has %+v", s.Services[i].ID, p)
		}
	}
}
