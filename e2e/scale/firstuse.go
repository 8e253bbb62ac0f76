//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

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

// measureFirstUse times the way from a write of an EndpointSlice to the first
// reply of its new endpoint, through a sidecar and through kube-proxy's rules.
func measureFirstUse(ctx context.Context, c *cluster, divisor int) (figures, error) {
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
		return nil, err
	}
	endpoints, err := serveEndpoints(ctx)
	if err != nil {
		return nil, err
	}
	defer endpoints.Close()
	if _, err := c.startController(ctx); err != nil {
		return nil, err
	}
	meshed, err1 := c.startSidecar(ctx, 0)
	unmeshed, err2 := newPodNetwork()
	if err := errors.Join(err1, err2, c.startKubeProxy(ctx)); err != nil {
		return nil, err
	}
	kept, err := newCaller(meshed.network, serviceAddress(services))
	if err != nil {
		return nil, err
	}
	defer kept.Close()
	weir.ask = kept.ask
	kube.ask = func() (int, error) { // its rules choose only for a new connection
		fresh, err := newCaller(unmeshed, serviceAddress(services+1))
		if err != nil {
			return 0, err
		}
		defer fresh.Close()
		return fresh.askLast()
	}
	watch, err := c.watch(ctx, plain.slice)
	if err != nil {
		return nil, err
	}
	r := race{weir, kube, plain, watch}
	if err := r.run(ctx, 1, figures{}); err != nil { // to warm up
		return nil, err
	}
	f := figures{}
	for range c.rounds {
		if err := r.run(ctx, int(c.duration.Seconds()), f); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// race is the three ways that a change can take. The plain watch has writes of its
// own, since on the sidecar's the push and the caller would slow it and flatter Weir.
type race struct {
	weir, kube, plain *mover
	watch             plainWatch // of plain
}

func (r race) run(ctx context.Context, seconds int, f figures) error {
	delays := map[string][]time.Duration{}
	note := func(name string, delay time.Duration) {
		delays[name] = append(delays[name], delay)
		time.Sleep(2 * time.Millisecond) // for what the write set off to end
	}
	for range weirWrites * seconds {
		used, err1 := r.weir.untilUsed(ctx)
		note("weir", used)
		seen, err2 := r.plain.untilSeen(ctx, r.watch)
		note("watch", seen)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
	}
	for range kubeProxyWrites * seconds {
		used, err := r.kube.untilUsed(ctx)
		if err != nil {
			return err
		}
		note("kube-proxy", used)
	}
	for name, taken := range delays {
		f.add(name+" p50", percentile(taken, 50))
		f.add(name+" p99", percentile(taken, 99))
	}
	return nil
}

func (m *mover) advance() {
	m.endpoint++
	m.slice.Endpoints[0].Addresses[0] = endpointIP(m.endpoint).String()
}

// untilSeen moves the endpoint, and returns the delay from the start of the write to its event.
func (m *mover) untilSeen(ctx context.Context, watch plainWatch) (time.Duration, error) {
	m.advance()
	start := time.Now()
	version, err := m.write(ctx, m.slice)
	if err != nil {
		return 0, err
	}
	seen, err := watch.saw(version)
	return seen.Sub(start), err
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
		switch at, err := m.ask(); {
		case err != nil || at == m.endpoint:
			return time.Now(), err
		case at != m.endpoint-1:
			return time.Time{}, fmt.Errorf("endpoint %d answered, which is neither the old nor the new one", at)
		}
	}
	return time.Time{}, errors.New("the new endpoint was never used")
}
