//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/weirmesh/weir/e2e/bench/configs"
	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const fewRules, manyRules = 50, 500

// Under access rules the second of these bodies costs a connection to the application.
var (
	order        = `{"note": "leave it with a neighbour", "items": [` + strings.Repeat(`{"name": "garden chair", "count": 2}, `, 12) + `{}]}`
	suspectOrder = strings.Replace(order, "leave it", "put that", 1)
)

// routesContest is the same requests through two pairs of sidecars, each with so many rules.
// The second pair is the base of the ratios.
type routesContest struct {
	name, title string
	rules       [2]int
	base        string
	released    bool // whether the base is that build
	target      bench.Target
	body        string // that makes POSTs of the requests, if set
}

// routeScenarios compare 50 rules with none, 500 with 50, and today's sidecars with the last release's. Every rule
// sets a header, and the called pod has an access rule for each resource. The requests go round all the rules, and
// each reply must show that its request met the right one.
func routeScenarios() (all []bench.Scenario) {
	for _, k := range []routesContest{
		{"routes-none", "no routes", [2]int{}, "released", true, bench.BesideBestPeer(), ""},
		{"routes-50", "50 rules that each change a header, and access rules", [2]int{fewRules, 0}, "no routes", false, bench.Of("no routes", 1.15), ""},
		{"routes-50-post", "those 50 rules, and POSTs of JSON", [2]int{fewRules, 0}, "no routes", false, bench.Of("no routes", 1.15), order},
		{"routes-50-suspect", "those 50 rules, and POSTs that could hold a request", [2]int{fewRules, 0}, "no routes", false, bench.Of("no routes", 1.15), suspectOrder},
		{"routes-500", "500 rules that each change a header, and access rules", [2]int{manyRules, fewRules}, "50 rules", false, bench.Of("50 rules", 2), ""},
	} {
		all = append(all, bench.Scenario{
			Name:          k.name,
			Title:         "HTTP/1.1 between meshed pods, 64 connections, with " + k.title,
			Programs:      []string{"kubectl"},
			Brief:         true,
			Repeats:       4,
			NeedsReleased: k.released,
			Run:           inCluster(k.run),
		})
	}
	return all
}

func (k routesContest) run(ctx context.Context, c *cluster) (_ bench.Table, err error) {
	if err := errors.Join(c.kubectl(ctx, "create", "--filename", routeCRDsPath), c.pin()); err != nil {
		return nil, err
	}
	var pairs []*pair
	if k.released {
		pairs, err = c.startBesideReleased(ctx, nginxApp)
	} else {
		pairs, err = c.startMeshedPairs(ctx, nginxApp, build{program: proxyPath}, build{program: proxyPath})
	}
	if err != nil {
		return nil, err
	}
	table := bench.Table{{Subject: bench.Weir}, {Subject: k.base, Peer: true}}
	err = c.runPairs(ctx, table, pairs, 2*c.Duration, func(ctx context.Context, p *pair) (pairTrial, error) {
		rules := k.rules[slices.Index(pairs, p)]
		resources := newAPI(max(rules, fewRules))
		requests := apiRequests(resources, rules > 0, k.body)
		if rules > 0 {
			if err := errors.Join(c.applyRules(ctx, p, resources), p.awaitRules(ctx, requests)); err != nil {
				return nil, err
			}
		}
		return p.prepareRequests(requests, k.target)
	})
	if err != nil {
		return nil, err
	}
	return table, errors.Join(pairs[0].checkSecured(ctx), pairs[1].checkSecured(ctx))
}

func (c *cluster) kubectl(ctx context.Context, args ...string) error {
	return execute(exec.CommandContext(ctx, "kubectl", append(args, "--kubeconfig", c.kubeconfig)...))
}

func (c *cluster) applyRules(ctx context.Context, p *pair, resources []apiResource) error {
	path := c.group.Path("routes.yaml")
	err := configs.Write(path, "routes.yaml", struct {
		Namespace, Service, Caller string
		Port                       int
		Resources                  []apiResource
	}{namespaceOf(p.service), serviceName(p.service), serviceName(p.clientPod() / endpointsPerService), servicePort, resources})
	if err != nil {
		return err
	}
	return c.kubectl(ctx, "create", "--filename", path)
}

// awaitRules returns once each request meets its own rule, and the access rules refuse one that a route lets by.
func (p *pair) awaitRules(ctx context.Context, requests []caller.Request) error {
	conn, err := p.dial()
	if err != nil {
		return err
	}
	c := caller.Over(conn, proc.Patience)
	defer c.Close()
	forbidden := caller.Request{Method: http.MethodOptions, Target: "/api/v1/resource-00/48213"}
	check := func() error {
		for _, request := range requests {
			if err := c.Ask(request).Want(bench.Reply); err != nil {
				return fmt.Errorf("%s %s: %w", request.Method, request.Target, err)
			}
		}
		if reply := c.Ask(forbidden); reply.Status != http.StatusForbidden {
			return fmt.Errorf("a forbidden request got %+v", reply)
		}
		return nil
	}
	var last error
	err = proc.Await(ctx, "the rules to reach both sidecars", func() (bool, error) {
		last = check()
		return last == nil, nil
	})
	return errors.Join(err, last)
}

// prepareRequests has each caller go round all of the requests, from a place of its own.
func (p *pair) prepareRequests(requests []caller.Request, target bench.Target) (pairTrial, error) {
	callers, next := make(caller.Callers, connections), make([]int, connections)
	for i := range callers {
		conn, err := p.dial()
		if err != nil {
			return nil, err
		}
		callers[i], next[i] = caller.Over(conn, proc.Patience), i*len(requests)/connections
		if err := callers[i].Ask(requests[0]).Want(bench.Reply); err != nil { // at once, as in [pair.connect]
			return nil, err
		}
	}
	call := func(i int) error {
		next[i] = (next[i] + 1) % len(requests)
		return callers[i].Ask(requests[next[i]]).Want(bench.Reply)
	}
	return func(ctx context.Context, length time.Duration, column *bench.Column) error {
		return p.recordCost(column, target, func() (int, error) { return closedLoop(ctx, length, call) })
	}, nil
}
