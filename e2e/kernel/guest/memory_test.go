//go:build e2e

package guest

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

const (
	leastLimit = 32 << 20
	chartLimit = 256 << 20
	// patience is for moving all that a load has in flight, under emulation.
	patience = 4 * time.Minute
)

// A load is flows to one port, whose writers never pause and whose readers read only when told.
type load struct {
	node       *node
	port       string
	accepted   chan arrival
	flows      []*flow
	turnedAway *flow
	writing    int // how many of them have begun
	writers    errgroup.Group
	stop       atomic.Bool
}

func (n *node) newLoad(port int) *load {
	l := &load{node: n, port: fmt.Sprint(":", port), accepted: make(chan arrival, 1)}
	listener := n.server.listen(n.t, l.port)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			// A sidecar that is detecting a protocol may dial a connection that it never uses.
			go func() {
				input := bufio.NewReader(conn)
				if _, err := input.Peek(1); err != nil {
					_ = conn.Close()
					return
				}
				l.accepted <- arrival{conn, input}
			}()
		}
	}()
	return l
}

// open adds flows of each kind in turn.
func (l *load) open(count int) error {
	for range count {
		f := &flow{number: len(l.flows)}
		if err := f.open(l.node, l.accepted, l.port); err != nil {
			l.turnedAway = f
			return fmt.Errorf("opening %s: %w", f, err)
		}
		l.flows = append(l.flows, f)
	}
	return nil
}

// write has all the new flows begin at once.
func (l *load) write() {
	for _, f := range l.flows[l.writing:] {
		l.writers.Go(func() error { return f.write(&l.stop) })
	}
	l.writing = len(l.flows)
}

// awaitStall returns when no writer has got anywhere for a second.
func (l *load) awaitStall() {
	t := l.node.t
	t.Helper()
	before := int64(-1)
	proxytest.Must(t, proc.AwaitWithin(t.Context(), patience, time.Second, "the writers to be held up", func() (bool, error) {
		var written int64
		for _, f := range l.flows {
			written += f.written.Load()
		}
		stalled := written == before
		before = written
		return stalled, nil
	}))
}

func (l *load) read(flows []*flow, read func(*flow) error) {
	l.node.t.Helper()
	var readers errgroup.Group
	deadline := time.Now().Add(patience)
	for _, f := range flows {
		readers.Go(func() error {
			return errors.Join(f.caller.SetReadDeadline(deadline), f.server.SetReadDeadline(deadline), read(f))
		})
	}
	proxytest.Must(l.node.t, readers.Wait())
}

// finish checks that every byte arrives.
func (l *load) finish() {
	l.node.t.Helper()
	l.stop.Store(true)
	l.read(l.flows, (*flow).checkRest)
	proxytest.Must(l.node.t, l.writers.Wait())
	for _, f := range l.flows {
		f.close()
	}
}

// expectHealthyCalls makes a new call of each kind, and moves a megabyte on it.
func (n *node) expectHealthyCalls(port int) {
	n.t.Helper()
	began, l := time.Now(), n.newLoad(port)
	proxytest.Must(n.t, l.open(4))
	l.write()
	l.read(l.flows, func(f *flow) error { return f.check(1 << 20) })
	l.finish()
	n.t.Logf("Four healthy calls took %s", time.Since(began).Round(time.Millisecond))
}

func (n *node) logMemory() {
	n.t.Helper()
	for _, s := range n.sidecars {
		s.logMemory()
	}
}

func TestSidecarWithSlowReadersStaysWithinItsLimit(t *testing.T) {
	for _, c := range []struct{ limit, flows int }{{leastLimit, 100}, {chartLimit, 800}} {
		for _, p := range []path{plainOutbound, plainInbound, betweenSidecars} {
			t.Run(fmt.Sprint(c.limit>>20, "Mi ", p.name), func(t *testing.T) {
				n := newNode(t, p, c.limit)
				n.expectHealthyCalls(8001)
				slow := n.newLoad(8000)
				proxytest.Must(t, slow.open(c.flows))
				slow.write()
				// Some are fast at first, which is when their sockets grow.
				slow.read(slow.flows[:12], func(f *flow) error { return f.check(1 << 20) })
				slow.awaitStall()
				slow.read(slow.flows, func(f *flow) error { return f.check(piece) })
				slow.awaitStall()
				n.logMemory()
				n.expectHealthyCalls(8002)
				slow.finish()
			})
		}
	}
}

func TestSidecarTurnsCallersAwayBeforeItsMemoryRunsOut(t *testing.T) {
	for _, p := range []path{plainOutbound, plainInbound, betweenSidecars} {
		t.Run(p.name, func(t *testing.T) {
			n := newNode(t, p, leastLimit)
			slow := n.newLoad(8000)
			var refusal error
			for refusal == nil {
				refusal = slow.open(40)
				slow.write()
				slow.awaitStall()
			}
			t.Logf("After %d flows: %v", len(slow.flows), refusal)
			n.logMemory()
			// A call that finds its service's share taken waits, where others are refused.
			refused := 0
			for _, s := range n.sidecars {
				refused += s.metric("weir_errors_total", model.LabelSet{"cause": "out_of_resources"}) + s.metric("weir_pool_pending_requests", nil)
			}
			if refused == 0 {
				t.Error("no sidecar has refused the call or queued it")
			}
			slow.turnedAway.close()
			slow.finish()
			n.expectHealthyCalls(8001)
		})
	}
}

func TestSidecarFollowsAResize(t *testing.T) {
	n := newNode(t, plainOutbound, leastLimit)
	s := n.sidecars[0]

	s.enforce(chartLimit)
	s.announce(chartLimit)
	// The lower limit has no room for so many.
	many := n.newLoad(8000)
	proxytest.Must(t, many.open(400))
	many.write()
	many.awaitStall()
	n.expectHealthyCalls(8001)

	// The kubelet lowers a limit only once what is in use fits.
	s.announce(leastLimit)
	many.finish()
	proxytest.Must(t, proc.Await(t.Context(), "the sidecar to fit", func() (bool, error) {
		return s.figure("memory.current", "") < leastLimit/2, s.Err()
	}))
	s.enforce(leastLimit)
	few := n.newLoad(8002)
	proxytest.Must(t, few.open(100))
	few.write()
	few.awaitStall()
	n.logMemory()
	n.expectHealthyCalls(8003)
	few.finish()
}

// The windows that so many have been offered are more than the limit, so some must be reset. They begin in groups,
// with a turn of the sidecar's loop after each. If too many write within one turn, it is still killed.
func TestSidecarOutlivesIdleConnectionsThatAllStall(t *testing.T) {
	for _, p := range []path{plainOutbound, betweenSidecars} {
		t.Run(p.name, func(t *testing.T) {
			n := newNode(t, p, leastLimit)
			for _, s := range n.sidecars {
				s.overloaded = true
			}
			bystanders, crowds := n.newLoad(8000), []*load{n.newLoad(8001), n.newLoad(8002), n.newLoad(8003)}
			proxytest.Must(t, bystanders.open(4))
			for _, crowd := range crowds {
				proxytest.Must(t, crowd.open(300))
			}
			n.logMemory()
			for _, crowd := range crowds {
				for group := range slices.Chunk(crowd.flows, 20) {
					for _, f := range group {
						crowd.writers.Go(func() error { return f.write(&crowd.stop) })
					}
					for _, s := range n.sidecars {
						s.metric("weir_open_connections", nil) // a scrape waits for a turn of the loop
					}
				}
			}
			for _, crowd := range crowds {
				crowd.awaitStall()
			}
			n.logMemory()
			for _, crowd := range crowds {
				for _, f := range crowd.flows {
					f.close()
				}
			}
			bystanders.write()
			bystanders.read(bystanders.flows, func(f *flow) error { return f.check(1 << 20) })
			bystanders.finish()
		})
	}
}
