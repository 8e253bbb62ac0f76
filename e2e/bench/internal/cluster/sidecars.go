//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/controller"
)

// subscriptionsEach is the shared Service and ten others.
const subscriptionsEach = 11

// sidecars is the discovery clients of many sidecars, in this process. Each has
// its own connection, pod, token and certificate, and checks all that it is told.
type sidecars struct {
	count    int
	stop     func()
	expected atomic.Pointer[expectation]
}

// expectation is some updates that every sidecar should get, and nothing else.
type expectation struct {
	sharedSize int // of the shared Service afterwards
	missing    atomic.Int64
	complete   chan time.Time
	wrong      chan error // the first fault

	mu       sync.Mutex
	accepted []time.Time // when streams were
}

// expect must come before what sets off the updates.
func (s *sidecars) expect(sharedSize, updatesEach int) *expectation {
	n := &expectation{sharedSize: sharedSize, complete: make(chan time.Time, 1), wrong: make(chan error, 1)}
	n.missing.Store(int64(s.count * updatesEach))
	earlier := s.expected.Swap(n)
	if earlier != nil {
		select {
		case err := <-earlier.wrong: // too late for its own await
			n.fail(err)
		default:
		}
	}
	return n
}

func (n *expectation) fail(err error) {
	select {
	case n.wrong <- err:
	default:
	}
}

// await returns when the last update came.
func (n *expectation) await() (time.Time, error) {
	select {
	case at := <-n.complete:
		return at, nil
	case err := <-n.wrong:
		return time.Time{}, err
	case <-time.After(loadPatience):
		return time.Time{}, fmt.Errorf("%d updates never came", n.missing.Load())
	}
}

// busiestSecond is the most streams that were accepted within any one second.
func (n *expectation) busiestSecond() (most int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, at := range n.accepted {
		end, _ := slices.BinarySearchFunc(n.accepted, at.Add(time.Second), time.Time.Compare)
		most = max(most, end-i)
	}
	return most
}

// startSidecars returns once each has its certificate and its endpoints.
func (c *cluster) startSidecars(ctx context.Context, count, services int) (*sidecars, error) {
	tokens := make([]string, count)
	var asking errgroup.Group
	asking.SetLimit(8)
	for i := range tokens {
		asking.Go(func() (err error) {
			tokens[i], err = c.podToken(ctx, i*services*endpointsPerService/count)
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}

	var running sync.WaitGroup
	var certified atomic.Int64
	ctx, cancel := context.WithCancel(ctx)
	s := &sidecars{count: count, stop: func() { cancel(); running.Wait() }}
	first := s.expect(endpointsPerService, subscriptionsEach)
	for i, token := range tokens {
		known := view{}
		client := controller.NewClient(controller.Config{
			Address: controllerAddress, TrustFile: trustFile, TokenFile: token, Log: slog.New(slog.DiscardHandler),
			OnUpdate:      func(u endpoints.Update) { s.expected.Load().take(known, &u) },
			OnConnection:  func(connected bool) { s.expected.Load().noteStream(connected) },
			OnCredentials: func(endpoints.Credentials) { certified.Add(1) },
		})
		client.Subscribe(serviceAddress(sharedService))
		for j := range subscriptionsEach - 1 {
			const others = unsubscribedService + 1
			client.Subscribe(serviceAddress(others + (i*(subscriptionsEach-1)+j)%(services-others)))
		}
		running.Go(func() { client.Run(ctx) })
	}
	_, err := first.await()
	err = errors.Join(err, proc.Await(ctx, "every certificate", func() (bool, error) { return certified.Load() >= int64(count), nil }))
	if err != nil {
		s.stop()
	}
	return s, err
}

func (n *expectation) noteStream(connected bool) {
	if connected {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.accepted = append(n.accepted, time.Now())
	}
}

func (n *expectation) take(known view, u *endpoints.Update) {
	if err := known.apply(u, n.sharedSize); err != nil {
		n.fail(err)
		return
	}
	missing := n.missing.Add(-1)
	if missing == 0 {
		n.complete <- time.Now()
	} else if missing < 0 {
		n.fail(fmt.Errorf("an update of %s came that no change called for", u.Address))
	}
}

// view is one sidecar's endpoints of each Service, as a bit for each of the ten.
type view map[netip.AddrPort]uint16

// apply fails unless the update leaves the Service with just its ready, meshed pods.
func (v view) apply(u *endpoints.Update, sharedSize int) error {
	service := number(u.Address.Addr()) - number(firstService)
	has := v[u.Address]
	if u.Snapshot {
		has = 0
	}
	for _, e := range slices.Concat(u.Removed, u.Added) {
		pod := endpointNumber(e.Address.Addr())
		if pod/endpointsPerService != service || e.Identity == "" {
			return fmt.Errorf("a sidecar was told that %s has the endpoint %+v", u.Address, e)
		}
		has ^= 1 << (pod % endpointsPerService)
	}
	v[u.Address] = has
	want := uint16(1<<endpointsPerService - 1)
	if service == sharedService && sharedSize < endpointsPerService {
		want &^= 1
	}
	if has != want {
		return fmt.Errorf("a sidecar was left with the endpoints %010b of %s, and not %010b", has, u.Address, want)
	}
	return nil
}
