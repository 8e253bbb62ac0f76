//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	// Each second of a usual trial is worth this many writes. kube-proxy gets few,
	// since it is slow. That can only lower its 99th percentile.
	weirWrites, kubeProxyWrites = 60, 1
	// probePause lies between a caller's requests, and so blurs the first use.
	probePause = 200 * time.Microsecond
)

// mover moves a Service's one endpoint to an address that was never used, and
// times how soon a caller gets there.
type mover struct {
	*cluster
	slice    *discoveryv1.EndpointSlice
	endpoint int
	ask      func() (endpoint int, err error)
}

// firstUseScenario times the way from a write of an EndpointSlice to the first
// reply of its new endpoint, through a sidecar and through kube-proxy's rules.
func firstUseScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "first-use",
		Title: "from the write of an EndpointSlice to the first reply of its new endpoint, among 5,000 Services",
		Run:   atEachSize(measureFirstUse),
	}
}

func measureFirstUse(ctx context.Context, c *cluster, divisor int, column *bench.Column) error {
	services := fullServices / divisor
	// The last three Services move. kube-proxy ignores a slice with this label, so
	// it takes no CPU from the others' turns.
	weir, kube, plain := &mover{cluster: c, endpoint: 1 << 18}, &mover{cluster: c, endpoint: 1 << 19}, &mover{cluster: c, endpoint: 3 << 18}
	movers := []*mover{weir, kube, plain}
	for i, m := range movers {
		m.slice = newSlice(services+i, fmt.Sprint("moving-", i), m.endpoint, 1)
	}
	weir.slice.Labels[corev1.IsHeadlessService], plain.slice.Labels[corev1.IsHeadlessService] = "", ""
	all := services + len(movers)
	err := errors.Join(c.addServices(ctx, all), c.addPods(ctx, 1), c.addSlices(ctx, all, func(i int) *discoveryv1.EndpointSlice {
		if i >= services {
			return movers[i-services].slice
		}
		return usualSlice(i)
	}))
	if err != nil {
		return err
	}
	endpoints, err := serveEndpoints(ctx)
	if err != nil {
		return err
	}
	defer endpoints.Close()
	if _, err := c.startController(ctx); err != nil {
		return err
	}
	meshed, err1 := c.startSidecar(ctx, 0)
	unmeshed, err2 := newPodNetwork()
	if err := errors.Join(err1, err2, c.startKubeProxy(ctx)); err != nil {
		return err
	}
	kept, err := meshed.network.caller(services)
	if err != nil {
		return err
	}
	defer kept.Close()
	weir.ask = func() (int, error) { return endpointOf(kept.Do(http.MethodGet)) }
	kube.ask = func() (int, error) { // its rules choose only for a new connection
		fresh, err := unmeshed.caller(services + 1)
		if err != nil {
			return 0, err
		}
		return endpointOf(fresh.Last())
	}
	watch, err := c.watch(ctx, plain.slice)
	if err != nil {
		return err
	}
	p := paths{weir, kube, plain, watch}
	if err := p.measure(ctx, 1, &bench.Column{}); err != nil {
		return fmt.Errorf("warming up: %w", err)
	}
	for range c.Rounds {
		if err := p.measure(ctx, int(c.Duration.Seconds()), column); err != nil {
			return err
		}
	}
	return nil
}

// paths is the three ways that a change can take. The plain watch has writes of its
// own, since on the sidecar's the push and the caller would slow it and flatter Weir.
type paths struct {
	weir, kube, plain *mover
	watch             plainWatch // of plain
}

func (p paths) measure(ctx context.Context, seconds int, c *bench.Column) error {
	var weir, watch, kube []time.Duration
	note := func(delays *[]time.Duration, delay time.Duration) {
		*delays = append(*delays, delay)
		time.Sleep(2 * time.Millisecond) // for what the write set off to end
	}
	for range weirWrites * seconds {
		used, err1 := p.weir.untilUsed(ctx)
		note(&weir, used)
		p.plain.advance()
		seen, err2 := p.watch.timeWrite(ctx)
		note(&watch, seen)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
	}
	for range kubeProxyWrites * seconds {
		used, err := p.kube.untilUsed(ctx)
		if err != nil {
			return err
		}
		note(&kube, used)
	}
	record := func(path string, delays []time.Duration) (p50, p99 float64) {
		p50, p99 = bench.Millis(bench.Percentile(delays, 50)), bench.Millis(bench.Percentile(delays, 99))
		c.Record(path+", p50, ms", p50)
		c.Record(path+", p99, ms", p99)
		return p50, p99
	}
	p50, p99 := record("through a sidecar", weir)
	_, watchP99 := record("a plain watch's event", watch)
	_, kubeP99 := record("through kube-proxy", kube)
	c.Record("p99 over the plain watch's", p99/watchP99).Want(bench.MedianAtMost(2))
	c.Record("p99 over kube-proxy's", p99/kubeP99).Want(bench.MedianAtMost(1))
	c.Record("growth of p50 from a tenth of the size", p50).OverLast().Want(bench.MedianAtMost(sameCost))
	return nil
}

func (m *mover) advance() {
	m.endpoint++
	m.slice.Endpoints[0].Addresses[0] = endpointIP(m.endpoint).String()
}

// untilUsed moves the endpoint, and returns the delay from the start of the write to its first reply.
func (m *mover) untilUsed(ctx context.Context) (time.Duration, error) {
	if at, err := m.ask(); err != nil || at != m.endpoint {
		return 0, errors.Join(err, fmt.Errorf("before a write, want a reply of endpoint %d and got one of %d", m.endpoint, at))
	}
	m.advance()
	var writing errgroup.Group
	start := time.Now()
	writing.Go(func() error { _, err := m.write(ctx, m.slice); return err })
	reached, err := m.awaitUse(start.Add(proc.Patience))
	return reached.Sub(start), errors.Join(writing.Wait(), err)
}

func (m *mover) awaitUse(deadline time.Time) (time.Time, error) {
	for time.Now().Before(deadline) {
		// Go's timers round up to a millisecond. A signal only shortens the pause.
		_ = unix.Nanosleep(new(unix.NsecToTimespec(probePause.Nanoseconds())), nil)
		at, err := m.ask()
		switch {
		case err != nil || at == m.endpoint:
			return time.Now(), err
		case at != m.endpoint-1:
			return time.Time{}, fmt.Errorf("endpoint %d answered, which is neither the old nor the new one", at)
		}
	}
	return time.Time{}, errors.New("the new endpoint was never used")
}
