package proxy_test

import (
	"bytes"
	"testing"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

func TestSteadyStateRequestAllocatesNothing(t *testing.T) {
	const chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
	for name, c := range map[string]struct{ policy, request, reply string }{
		"GET":           {"", rig.Get("a"), rig.OK("a")},
		"POST, chunked": {"", rig.Post("a"), chunked},
		"with timeouts": {"timeouts.request=1s timeouts.stall=1s pool.maxLifetime=1h", rig.Get("a"), rig.OK("a")},
		"pipelined":     {"pool.pipelineDepth=8", rig.Get("a"), rig.OK("a")},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Config{})
			e := r.Endpoint()
			caller := r.Service(endpoints.ProtocolAuto, c.policy, e).Call(c.request)
			server := e.Receive(c.request)
			server.Relay(c.reply, caller)

			request, reply := []byte(c.request), []byte(c.reply)
			pass := func(from *rig.Peer, message []byte, to *rig.Peer) {
				if _, err := from.Offer(message); err != nil {
					t.Fatal(err)
				}
				to.In = to.In[:0]
				to.Await(func() bool { return len(to.In) >= len(message) })
				if !bytes.Equal(to.In, message) {
					t.Fatalf("received %q", to.In)
				}
			}
			if n := rig.Allocations(func() {
				for range 500 {
					pass(caller, request, server)
					pass(server, reply, caller)
				}
			}); n != 0 {
				t.Errorf("500 requests made %v allocations", n)
			}
		})
	}
}
