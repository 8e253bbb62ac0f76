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
	watch    plainWatch
	ask      func() (endpoint int, err error)
}

// measureFirstUse times the way from a write of an EndpointSlice to the first
// reply of its new endpoint, through a sidecar and through kube-proxy's rules.
func measureFirstUse(ctx context.Context, c *cluster, divisor int) (figures, error) {
	services := fullServices / divisor
	// The last two Services move. kube-proxy ignores a slice with this label, so
	// it takes no CPU from the sidecar's turn.
	weir, kube := &mover{cluster: c, endpoint: 1 << 18}, &mover{cluster: c, endpoint: 1 << 19}
	weir.slice, kube.slice = newSlice(services, "moving", weir.endpoint, 1), newSlice(services+1, "moving-too", kube.endpoint, 1)
	weir.slice.Labels[corev1.IsHeadlessService] = ""
	err := errors.Join(c.addServices(ctx, services+2), c.addPods(ctx, 1), c.addSlices(ctx, services+2, func(i int) *discoveryv1.EndpointSlice {
		if i >= services {
			return []*mover{weir, kube}[i-services].slice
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
		return fresh.ask()
	}
	for _, m := range []*mover{weir, kube} {
		if m.watch, err = c.watch(ctx, m.slice); err != nil {
			return nil, err
		}
		if _, _, err := m.move(ctx, 2); err != nil { // to warm up
			return nil, err
		}
	}

	f, seconds := figures{}, int(c.duration.Seconds())
	for range c.rounds {
		used, watched, err1 := weir.move(ctx, weirWrites*seconds)
		kubeUsed, _, err2 := kube.move(ctx, kubeProxyWrites*seconds)
		if err := errors.Join(err1, err2); err != nil {
			return nil, err
		}
		for name, delays := range map[string][]time.Duration{"weir": used, "watch": watched, "kube-proxy": kubeUsed} {
			f.add(name+" p50", percentile(delays, 50))
			f.add(name+" p99", percentile(delays, 99))
		}
	}
	return f, nil
}

// move returns the delays from the start of each write to the first use, and to
// the plain watch's event.
func (m *mover) move(ctx context.Context, times int) (used, watched []time.Duration, err error) {
	for range times {
		if at, err := m.ask(); err != nil || at != m.endpoint {
			return nil, nil, errors.Join(err, fmt.Errorf("before a write, want a reply of endpoint %d and got one of %d", m.endpoint, at))
		}
		m.endpoint++
		m.slice.Endpoints[0].Addresses[0] = endpointIP(m.endpoint).String()
		var writing errgroup.Group
		var seen time.Time
		start := time.Now()
		writing.Go(func() error {
			version, err := m.write(ctx, m.slice)
			if err == nil {
				seen, err = m.watch.saw(version)
			}
			return err
		})
		reached, err := m.awaitUse(start.Add(proc.Patience))
		if err := errors.Join(writing.Wait(), err); err != nil {
			return nil, nil, err
		}
		used, watched = append(used, reached.Sub(start)), append(watched, seen.Sub(start))
		time.Sleep(2 * time.Millisecond) // for what the write set off to end
	}
	return used, watched, nil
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
