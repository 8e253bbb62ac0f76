package h1relay_test

import (
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// Eight callers send 100 requests each to three endpoints, all at once in each round.
func TestDialsDoNotGrowWithRequests(t *testing.T) {
	const callers, rounds, members = 8, 100, 3
	for name, c := range map[string]struct {
		policy, request, reply string
		reconnect              bool
		most                   uint64
	}{
		"kept-alive GET":          {request: get, reply: ok, most: 9},
		"kept-alive POST":         {request: rig.Post("a"), reply: ok, most: 9},
		"kept-alive HEAD":         {request: request("HEAD /"), reply: reply("200 OK", length(1)), most: 9},
		"kept-alive refused POST": {request: rig.Post("a"), reply: rig.Reply(409, "a"), most: callers * members},
		"kept-alive bounded GET":  {policy: "pool.maxConnections=1", request: get, reply: ok, most: members},
		// Until each caller has shown that it keeps alive, in its second request.
		"kept-alive bounded POST":      {policy: "pool.maxConnections=1", request: rig.Post("a"), reply: ok, most: 2 * callers},
		"GET on each connection":       {request: get, reply: ok, reconnect: true, most: 9},
		"the same that asks for close": {request: closingGet, reply: ok, reconnect: true, most: callers + 9},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Config{})
			all := []*rig.Endpoint{r.Endpoint(), r.Endpoint(), r.Endpoint()}
			s := r.Service(endpoints.ProtocolHTTP, "balancer.algorithm=RoundRobin "+c.policy, all...)
			var servers []*rig.Peer
			serve := func() {
				for _, e := range all {
					for p := e.Poll(); p != nil; p = e.Poll() {
						servers = append(servers, p)
					}
				}
				for _, p := range servers {
					p.Poll()
					if len(p.In) > 0 {
						p.In = nil
						p.Send(c.reply)
					}
				}
			}
			peers := make([]*rig.Peer, callers)
			for range rounds {
				for i := range peers {
					if peers[i] == nil || peers[i].Closed() {
						peers[i] = s.Dial()
					}
					peers[i].Send(c.request)
				}
				for _, p := range peers {
					p.Await(func() bool {
						serve()
						return len(p.In) >= len(c.reply)
					})
					if status, _, _ := strings.Cut(c.reply, "\r\n"); !strings.HasPrefix(string(p.In), status) {
						t.Fatalf("received %q", p.In)
					}
					p.In = nil
					if c.reconnect {
						p.Close()
					}
				}
			}
			dials := s.Figures().Stats.Counts[stats.Dials]
			t.Logf("%d dials for %d requests", dials, callers*rounds)
			if dials > c.most {
				t.Errorf("want at most %d", c.most)
			}
		})
	}
}
