package simulation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 12, "how many seeds to run")
	steps     = flag.Int("steps", 1500, "steps for each seed")
	narrate   = flag.Bool("narrate", false, "log every step")
)

// world is one run.
type world struct {
	t       *testing.T
	rng     *rand.Rand
	rig     *rig.Rig
	service *rig.Listener
	dialled *rig.Listener // the service, or one whose rules lead there
	loops   int

	// strict says that no policy of this run lets a slot go while its work may
	// last, so that work and not only connections must keep to the bound.
	strict bool

	// reacted says that a server acted on what it observed.
	reacted bool

	servers  []*server
	callers  []*caller
	requests int
	replies  int
	tap      *tap.Tap
	records  int             // of the service
	posts    map[string]bool // those that have run
}

// cast is the callers and servers of one version of HTTP.
type cast interface {
	callerActs()
	serverActs()
	changePolicy()
	changeEndpoints()
	// observe has every peer read and check what has come for it.
	observe()
	// rest checks the pool against what the peers see.
	rest()
	// finish lets the servers catch up, after which no caller may be left waiting.
	finish()
}

func TestInvariantsHoldAtEveryStep(t *testing.T) {
	simulate(t, newH1Cast, fault.CallerLeft)
}

func newH1Cast(w *world) cast { return w }

// simulate runs the seeds, which between them must come to every common cause and to those given.
func simulate(t *testing.T, newCast func(*world) cast, causes ...fault.Cause) {
	var total stats.Traffic
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			w.watchRecords()
			c := newCast(w)
			c.changePolicy()
			w.changeEndpoints()
			for range *steps {
				w.step(c)
				w.checkRecords()
			}
			c.finish()
			w.checkCounts()
			total.Add(&w.service.Figures().Stats)
		})
	}
	t.Logf("requests by status class %v, counters %v, errors by cause %v", total.Requests, total.Counts, total.Errors)
	if *seeds < 10 || t.Failed() {
		return
	}
	for _, c := range []stats.Counter{stats.Reuses, stats.Retries, stats.DrainsCompleted, stats.DrainsGivenUp} {
		if total.Counts[c] == 0 {
			t.Errorf("no run moved counter %d", c)
		}
	}
	for _, c := range append(causes,
		fault.NoEndpoints, fault.QueueFull, fault.QueueTimeout, fault.QueueShed,
		fault.ConnectRefused, fault.ConnectionLost, fault.BadReply, fault.RequestTimeout, fault.Stalled,
	) {
		if total.Errors[c] == 0 {
			t.Errorf("no run came to %s", c)
		}
	}
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, rng: rand.New(rand.NewPCG(seed, 0)), loops: 1 + int(seed%3), strict: seed%2 == 0}
	w.rig = rig.New(t, rig.Config{Loops: w.loops, Seed: seed})
	w.addService("server", 3)
	return w
}

func (w *world) addService(serverName string, servers int) {
	w.service, w.posts = w.rig.Service(endpoints.ProtocolHTTP, ""), make(map[string]bool)
	w.dialled = w.service
	for i := range servers {
		w.servers = append(w.servers, &server{world: w, Endpoint: w.rig.Endpoint(), name: fmt.Sprint(serverName, i)})
	}
}

func (w *world) log(format string, args ...any) {
	if *narrate {
		w.t.Logf("%v: %s", w.rig.Now(), fmt.Sprintf(format, args...))
	}
}

func oneOf[T any](w *world, choices ...T) T { return choices[w.rng.IntN(len(choices))] }

func (w *world) chance(percent int) bool { return w.rng.IntN(100) < percent }

// step does one thing. Then either all loops come to rest, or one gets a turn,
// or none does: the next step then races with this one.
func (w *world) step(c cast) {
	switch n := w.rng.IntN(100); {
	case n < 45:
		c.callerActs()
	case n < 82:
		c.serverActs()
	case n < 97:
		d := time.Duration(oneOf(w, 1, 1, 1, 5, 5, 20, 20, 60, 300, 1500)) * time.Millisecond
		w.log("%v passes", d)
		w.rig.Skip(d)
	case n < 99:
		c.changeEndpoints()
	default:
		c.changePolicy()
	}
	switch n := w.rng.IntN(100); {
	case n < 40:
		c.rest()
	case n < 80:
		loop := w.rng.IntN(w.loops)
		w.log("loop %d turns", loop)
		w.rig.Turn(loop)
	}
	c.observe()
}

func (w *world) callerActs() { w.someCaller().act() }

func (w *world) serverActs() { oneOf(w, w.servers...).act() }

func (w *world) someCaller() *caller {
	w.callers = slices.DeleteFunc(w.callers, (*caller).Closed)
	if len(w.callers) == 0 || len(w.callers) < 24 && w.chance(25) {
		w.callers = append(w.callers, &caller{world: w, Peer: w.dialled.Dial()})
		return w.callers[len(w.callers)-1]
	}
	return oneOf(w, w.callers...)
}

func (w *world) changeEndpoints() {
	var members []*rig.Endpoint
	for _, s := range w.servers {
		if w.chance(70) {
			members = append(members, s.Endpoint)
			w.log("%s is an endpoint", s.name)
		}
	}
	w.log("the endpoints change")
	w.service.SetEndpoints(members...)
}

// longestWork is how long a server stays on a request whose connection has closed.
const longestWork = 2 * time.Second

func (w *world) changePolicy() { w.setPolicy(time.Hour) }

// setPolicy is given a drain that outlasts any work.
func (w *world) setPolicy(longDrain time.Duration, more ...string) {
	settings := []string{
		"pool.maxConnections=" + oneOf(w, "1", "2", "5", "5"),
		"pool.maxIdle=" + oneOf(w, "0", "1", "9", "9"),
		"pool.maxDialing=" + oneOf(w, "1", "9"),
		"pool.idleTimeout=" + oneOf(w, "0s", "100ms", "30s"),
		"pool.maxLifetime=" + oneOf(w, "0s", "0s", "500ms"),
		"pool.maxPending=" + oneOf(w, "0", "3", "99", "99"),
		"pool.pendingTimeout=" + oneOf(w, "0s", "300ms", "5s"),
		"pool.pipelineDepth=" + oneOf(w, "1", "1", "3"),
		"pool.sharing=" + oneOf(w, "Safe", "Safe", "Always"),
		"timeouts.request=" + oneOf(w, "0s", "50ms", "1s"),
		"balancer.algorithm=" + oneOf(w, "PeakEWMA", "LeastRequest", "RoundRobin"),
		"balancer.slowStart=" + oneOf(w, "0s", "1s"),
		"ejection.consecutiveFailures=" + oneOf(w, "0", "1", "3"),
		"ejection.baseDuration=" + oneOf(w, "100ms", "2s"),
		"ejection.maxPercent=" + oneOf(w, "50", "100"),
		"retries.attempts=" + oneOf(w, "0", "2"),
		"retries.onStatus=" + oneOf(w, "", "503"),
		"timeouts.stall=" + oneOf(w, "0s", "200ms"),
	}
	if w.strict {
		settings = append(settings, "timeouts.drain="+longDrain.String(), "onDisconnect="+oneOf(w, "Auto", "Drain"))
	} else {
		settings = append(settings, "timeouts.drain="+oneOf(w, "0s", "200ms", "2s"),
			"onTimeout="+oneOf(w, "Drain", "Close"), "onDisconnect="+oneOf(w, "Auto", "Drain", "Close"))
	}
	settings = append(settings, more...)
	w.log("the policy is %v", settings)
	w.service.SetPolicy(strings.Join(settings, " "))
	for _, s := range w.servers {
		s.bound = max(s.bound, w.service.Policy.Pool.MaxConnections)
	}
}

func (w *world) observe() {
	for _, s := range w.servers {
		s.observe()
	}
	for _, c := range w.callers {
		c.observe()
	}
}

func (w *world) rest() {
	w.log("the loops come to rest")
	var snapshot *proxy.Snapshot
	for w.reacted = true; w.reacted; w.observe() {
		w.reacted = false
		snapshot = w.rig.Snapshot()
	}
	open, unanswered, waiting := 0, 0, 0
	for _, s := range w.servers {
		open += len(s.conns)
		unanswered += s.unanswered()
		s.lowerBound()
	}
	for _, c := range w.callers {
		if c.waiting() {
			waiting++
		}
	}
	pool := w.figuresIn(snapshot).Pool
	if pool.Busy+pool.Idle > open || pool.Slots-pool.Draining > unanswered+pool.Dialing*3 {
		w.t.Fatalf("the pool has %+v, but the servers have %d connections and %d requests", pool, open, unanswered)
	}
	if pool.Waiting > waiting {
		w.t.Fatalf("%d requests are queued for %d waiting callers", pool.Waiting, waiting)
	}
	if pool.Waiting > 0 && pool.Slots == 0 && pool.Dialing == 0 {
		w.t.Fatalf("requests are queued though no slot is taken: %+v", pool)
	}
	busy := func(s proxy.BackendSnapshot) bool { return s.Pool.Slots+s.Pool.Waiting > 0 }
	if waiting+unanswered == 0 && !slices.ContainsFunc(snapshot.Services, busy) && snapshot.BufferBytes > 0 {
		w.t.Fatalf("%d bytes are on loan with no request in the proxy", snapshot.BufferBytes)
	}
}

func (w *world) finish() {
	for round := 0; slices.ContainsFunc(w.callers, (*caller).waiting); round++ {
		if round == 200 {
			w.t.Fatalf("a request never ends: %+v", w.service.Figures().Pool)
		}
		for _, c := range w.callers {
			c.sendRest()
		}
		w.rest()
		for _, s := range w.servers {
			s.catchUp()
		}
		w.rig.Skip(time.Duration(round) * time.Minute)
	}
}

func (w *world) checkCounts() {
	var counted uint64
	for _, n := range w.service.Figures().Stats.Requests {
		counted += n
	}
	w.checkRecords()
	if counted < uint64(w.replies) || counted > uint64(w.requests) || counted != uint64(w.records) {
		w.t.Errorf("%d requests were counted and %d recorded, of %d sent and %d answered", counted, w.records, w.requests, w.replies)
	}
}

func (w *world) figuresIn(s *proxy.Snapshot) *proxy.BackendSnapshot {
	return &s.Services[slices.IndexFunc(s.Services, func(b proxy.BackendSnapshot) bool { return b.ID == w.service.ID })]
}
