package routes

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// With [endpoints.MaxRules], these bound what one port's routes ask of each sidecar that calls it.
const (
	// maxBytes is a quarter of the largest message that a sidecar takes.
	maxBytes = 1 << 20
	// maxSteps of compiled expressions take about 4 MB. A few bytes can compile to a thousand steps.
	maxSteps = 100_000
	// maxServices is a quarter of the subscriptions that a sidecar holds.
	maxServices = 1000
)

// cost is what some rules count for against the limits. It takes every backend to
// exist, so that the coming of a Service puts no route out.
type cost struct {
	rules, bytes, steps int
	services            sets.Set[endpoints.ServiceID]
}

func costOf(rules []endpoints.Rule) cost {
	wire := &discoveryv1.Routes{Rules: each(rules, encoder{usable: func(endpoints.ServiceID) bool { return true }}.rule)}
	c := cost{rules: len(rules), bytes: proto.Size(wire), services: sets.New(slices.Collect((&endpoints.Routes{Rules: rules}).Services)...)}
	for _, rule := range rules {
		for _, m := range rule.Matches {
			c.steps += m.Path.Steps() + m.GRPCService.Steps() + m.GRPCMethod.Steps()
			for _, named := range slices.Concat(m.Headers, m.Query) {
				c.steps += named.Steps()
			}
		}
	}
	return c
}

// limitExceeded names the limit that the sum of two costs is past, or is empty.
func (c *cost) limitExceeded(more cost) string {
	switch {
	case c.rules+more.rules > endpoints.MaxRules:
		return fmt.Sprintf("%d rules", endpoints.MaxRules)
	case c.bytes+more.bytes > maxBytes:
		return fmt.Sprintf("%d bytes of rules", maxBytes)
	case c.steps+more.steps > maxSteps:
		return fmt.Sprintf("%d steps of regular expressions", maxSteps)
	case len(c.services)+len(more.services.Difference(c.services)) > maxServices:
		return fmt.Sprintf("%d backends", maxServices)
	}
	return ""
}

func (c *cost) add(more cost) {
	c.rules, c.bytes, c.steps = c.rules+more.rules, c.bytes+more.bytes, c.steps+more.steps
	if c.services == nil {
		c.services = sets.Set[endpoints.ServiceID]{}
	}
	for id := range more.services {
		c.services.Insert(id)
	}
}

// fallback is for a route that is past a limit: one rule that answers all its requests with
// 500. Being one, it has room wherever the route had before the edit that added rules.
type fallback struct {
	rules []endpoints.Rule
	cost  cost
}

func fallbackFor(rules []endpoints.Rule) fallback {
	if len(rules) == 0 {
		return fallback{}
	}
	all := endpoints.Rule{Route: rules[0].Route, Name: rules[0].Name, GRPC: rules[0].GRPC}
	for _, rule := range rules {
		if len(rule.Matches) == 0 {
			all.Matches = append(all.Matches, endpoints.Match{})
		}
		all.Matches = append(all.Matches, rule.Matches...)
	}
	one := []endpoints.Rule{all}
	return fallback{rules: one, cost: costOf(one)}
}
