package oracle

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/live"
)

const (
	// patience is for what must happen at all.
	patience = 90 * time.Second
	// promptly is for what must happen before a drain, an idle timeout or TCP's keep-alive,
	// which all take 30 s, would hide that it had not.
	promptly = 20 * time.Second
)

var (
	// balanced has the paths on which a service's policy applies to all its servers, and the oracle.
	balanced = []live.Path{live.Direct, live.Standalone, live.ByService}
	// frontEnds has a path through each of them, for what does not depend on who chooses the server.
	frontEnds = []live.Path{live.Direct, live.Standalone, live.ByService, live.Unmeshed}
	// pinned has the paths on which the caller chooses its server.
	pinned = []live.Path{live.Direct, live.ByPod, live.Unmeshed}
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so many run at once unless the command line says otherwise.
	if err := flag.Set("test.parallel", "64"); err != nil {
		panic(err)
	}
	// net/http reads this as a process starts, so only the children offer extended CONNECT.
	if err := os.Setenv("GODEBUG", "http2xconnect=1"); err != nil {
		panic(err)
	}
	live.Main(m, map[string]live.Role{httpServerRole: playHTTPServer, grpcServerRole: playGRPCServer, grpcWatcherRole: playGRPCWatcher})
}

// over runs a test on each path, side by side with other tests.
func over(t *testing.T, paths []live.Path, test func(*testing.T, live.Path)) {
	t.Parallel()
	inTurnOver(t, paths, func(t *testing.T, path live.Path) {
		t.Parallel()
		test(t, path)
	})
}

// inTurnOver is for a test that takes much of the process's descriptors.
func inTurnOver(t *testing.T, paths []live.Path, test func(*testing.T, live.Path)) {
	for _, path := range paths {
		t.Run(string(path), func(t *testing.T) { test(t, path) })
	}
}

// overEach is [over] for each of a table's cases.
func overEach[Case any](t *testing.T, paths []live.Path, cases map[string]Case, test func(*testing.T, live.Path, Case)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { over(t, paths, func(t *testing.T, path live.Path) { test(t, path, c) }) })
	}
}

func must(t *testing.T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// within gives a context that ends after d, or with the test.
func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, d time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(d); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain until %s", d, what)
		}
	}
}

// awaitFigures logs the last that it saw if it fails, since the test's peers close before the harness reads its own.
func awaitFigures(t *testing.T, p *live.Proxy, what string, hold func(live.Figures) bool) {
	t.Helper()
	var last live.Figures
	defer func() {
		if !hold(last) {
			t.Logf("it had %+v", last)
		}
	}()
	eventually(t, promptly, p.String()+" "+what, func() bool {
		last = p.Figures()
		return hold(last)
	})
}

func receive[T any](t *testing.T, d time.Duration, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(d):
		t.Fatalf("waited %v in vain until %s", d, what)
	}
	return value
}

// awaitStall waits until writers that have written at least so many bytes get no further.
func awaitStall(t *testing.T, written *atomic.Int64, least int64) {
	t.Helper()
	var last int64
	still := 0
	eventually(t, patience, "the writers stall", func() bool {
		still++
		if now := written.Load(); now != last || now < least {
			last, still = now, 0
		}
		return still == 5
	})
}

// signal is an event that happens once, however often it is raised.
type signal struct {
	raised <-chan struct{}
	raise  func()
}

// newSignal makes one that is raised at the end of the test, if not before.
func newSignal(t *testing.T) signal {
	ctx, cancel := context.WithCancel(t.Context())
	return signal{ctx.Done(), cancel}
}

func newSignals(t *testing.T, n int) []signal {
	all := make([]signal, n)
	for i := range all {
		all[i] = newSignal(t)
	}
	return all
}

// outcomes counts how calls ended.
type outcomes map[string]int

// load is calls that do not wait for each other.
type load struct {
	calls sync.WaitGroup
	mu    sync.Mutex
	ended outcomes
}

func (l *load) start(call func() string) {
	l.calls.Go(func() {
		outcome := call()
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.ended == nil {
			l.ended = make(outcomes)
		}
		l.ended[outcome]++
	})
}

// atOnce starts n calls.
func atOnce(n int, call func(i int) string) *load {
	l, gate := new(load), make(chan struct{})
	for i := range n {
		l.start(func() string {
			<-gate
			return call(i)
		})
	}
	close(gate)
	return l
}

// pace starts n calls at a steady rate, and returns when the last has started.
func (l *load) pace(n, perSecond int, call func(i int) string) *load {
	begin := time.Now()
	for i := range n {
		// Calls start in batches, which spares every process a wake-up for each.
		time.Sleep(time.Until(begin.Add((time.Duration(i) * time.Second / time.Duration(perSecond)).Truncate(20 * time.Millisecond))))
		l.start(func() string { return call(i) })
	}
	return l
}

// finished counts the calls that have ended.
func (l *load) finished() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, count := range l.ended {
		n += count
	}
	return n
}

// expect waits for all the calls.
func (l *load) expect(t *testing.T, want outcomes) {
	t.Helper()
	l.calls.Wait()
	if !maps.Equal(l.ended, want) {
		t.Errorf("the calls ended as\n%s, want\n%s", l.ended, want)
	}
}

func (o outcomes) String() (text string) {
	for outcome, n := range o {
		text += fmt.Sprintf("%6d × %s\n", n, outcome)
	}
	return text
}

func serviceOf(servers ...netip.AddrPort) live.Service { return live.Service{Servers: servers} }
