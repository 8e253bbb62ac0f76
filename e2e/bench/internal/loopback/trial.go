//go:build linux

// Package loopback has the scenarios that put one proxy between a load and some
// backends, with new processes for each trial. The proxy has one core, and the
// load and the backends share another.
//
// The backends are fasthttp servers that count what reaches them. HTTP/2 has nginx in their place, and large bodies
// and trickled heads have net/http. The callers never retry, so every failure shows. CPU is the user and kernel time
// of all the proxy's processes and threads, by the scheduler's clock.
package loopback

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/testport"
)

// Scenarios returns them all, in the order that they run.
func Scenarios() []bench.Scenario {
	return slices.Concat(
		[]bench.Scenario{latencyScenario(1000, 1, httputilName), latencyScenario(10_000, 4), http2Scenario(), bulkScenario(), workersScenario()},
		costScenarios(),
		faultScenarios(),
		[]bench.Scenario{idleCloseScenario()},
		overloadScenarios(),
		[]bench.Scenario{idleMemoryScenario(), scrapeScenario()},
		memoryScenarios(),
		[]bench.Scenario{trickleScenario()},
	)
}

// patience is how long a caller waits when its timeout is not what is measured.
const patience = 10 * time.Second

// trial is one subject's turn. All that it starts ends with it.
type trial struct {
	bench.Settings
	*bench.Column
	subject bench.Subject
	group   *proc.Group
}

type trialFunc func(context.Context, *trial) error

// subjects says which of the chosen ones take part in a scenario.
type subjects struct {
	also    []string // optional ones
	without string
	direct  bool // a last column has no proxy at all
}

// each returns a [bench.Scenario.Run] that gives each subject a trial in each round.
func (which subjects) each(run trialFunc) func(context.Context, bench.Settings) (bench.Table, error) {
	return func(ctx context.Context, s bench.Settings) (table bench.Table, err error) {
		chosen := slices.DeleteFunc(slices.Clone(s.Subjects), func(subject bench.Subject) bool {
			return subject.Name == which.without || subject.Optional && !slices.Contains(which.also, subject.Name)
		})
		if len(chosen) == 0 {
			return nil, bench.ErrNoSubject
		}
		if which.direct {
			chosen = append(chosen, bench.Subject{Name: "direct"})
		}
		for _, subject := range chosen {
			table = append(table, &bench.Column{Subject: subject.Name, Peer: subject.Peer})
		}
		return table, s.RunRounds(ctx, table, func(ctx context.Context, i int) error {
			group, err := proc.NewGroup()
			if err != nil {
				return err
			}
			return errors.Join(run(ctx, &trial{s, table[i], chosen[i], group}), group.Close())
		})
	}
}

// rig is a running proxy and its backends.
type rig struct {
	address, admin netip.AddrPort
	proxy          *proc.Process
	backends       []*backend.Server
}

// layout is what a scenario wants running.
type layout struct {
	backends  int
	config    backend.Config // an empty Body means [bench.Reply]
	behaviour backend.Behaviour
	handler   http.Handler     // if set, an endpoint inside this process
	running   []netip.AddrPort // endpoints that the scenario has started
	needs     needs
}

func (t *trial) start(ctx context.Context, l layout) (*rig, error) {
	l.config.Program, l.config.Body = bench.Built(bench.PeerPackage), cmp.Or(l.config.Body, bench.Reply)
	r := &rig{}
	v := configValues{needs: l.needs, Workers: t.subject.Workers, Dir: t.group.Path(""), Endpoints: l.running}
	for range l.backends {
		server, err := backend.Start(t.group, l.config, l.behaviour)
		if err != nil {
			return nil, err
		}
		r.backends, v.Endpoints = append(r.backends, server), append(v.Endpoints, server.Address)
	}
	if l.handler != nil {
		listener, address, err := proc.Listen()
		if err != nil {
			return nil, err
		}
		server := &http.Server{Handler: l.handler}
		go func() { _ = server.Serve(listener) }() // a failure shows in the replies
		context.AfterFunc(ctx, func() { server.Close() })
		v.Endpoints = append(v.Endpoints, address)
	}
	if t.subject.Program == "" {
		r.address = v.Endpoints[0]
		return r, nil
	}
	var err, adminErr error
	v.Listen, err = testport.Reserve()
	v.Admin, adminErr = testport.Reserve()
	if err := errors.Join(err, adminErr); err != nil {
		return nil, err
	}
	argv, err := configure(t.group, t.subject, v)
	if err != nil {
		return nil, err
	}
	if r.proxy, err = t.group.StartArgs(t.subject.Name, proc.Pinned(t.ProxyCores(t.subject.Workers), argv...)...); err != nil {
		return nil, err
	}
	r.address, r.admin = v.Listen, v.Admin
	if t.subject.LateRoutes {
		return r, standalone.AwaitReady(ctx, r.proxy, r.admin)
	}
	return r, r.proxy.AwaitListening(ctx, r.address)
}
