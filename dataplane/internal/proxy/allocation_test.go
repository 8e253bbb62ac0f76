package proxy_test

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

func TestSteadyStateRequestAllocatesNothing(t *testing.T) {
	const chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
	for name, c := range map[string]struct{ policy, request, reply string }{
		"GET":           {"", rig.Get("a"), rig.OK("a")},
		"POST, chunked": {"", rig.Post("a"), chunked},
		"with timeouts": {"timeouts.request=1s timeouts.stall=1s pool.maxLifetime=1h", rig.Get("a"), rig.OK("a")},
		"pipelined":     {"pool.pipelineDepth=8", rig.Get("a"), rig.OK("a")},
	} {
		for way, build := range waysToAnApplication {
			t.Run(name+", "+way, func(t *testing.T) {
				m := newMesh(t, rig.Config{})
				s, app := build(m)
				s.SetPolicy(c.policy)
				caller := s.Call(c.request)
				server := app.Receive(c.request)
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
				const requests = 1100 // enough for a stream to be given credit
				if n := rig.Allocations(func() {
					for range requests {
						m.Skip(ms / 10) // or the stream would count as bulk, and be given a window once
						pass(caller, request, server)
						pass(server, reply, caller)
					}
				}); n != 0 {
					t.Errorf("%d requests made %d allocations", requests, n)
				}
			})
		}
	}
}

// Each write is one segment, since the sockets are on loopback and do not delay.
func TestRequestsOfOneTurnCostOneWriteOnTheTrunk(t *testing.T) {
	_, s, p := meshedPair(t, "")
	var callers, servers []*rig.Peer
	for range 32 {
		callers, servers = append(callers, s.Call(rig.Get("a"))), append(servers, p.app.Receive(rig.Get("a")))
	}
	passAll := func(from []*rig.Peer, message string, to []*rig.Peer, sender int) {
		t.Helper()
		writes := func() uint32 { info := kernelState(sender); return info.Data_segs_out - info.Total_retrans }
		before := writes()
		for _, peer := range from {
			offer(t, peer, message)
		}
		for _, peer := range to {
			peer.Expect(message)
		}
		if n := writes() - before; n != 1 {
			t.Errorf("%d of %q took %d writes", len(from), message, n)
		}
	}
	passAll(servers, rig.OK("a"), callers, socketWith(t, unix.Getsockname, p.outside.Address))
	passAll(callers, rig.Get("b"), servers, socketWith(t, unix.Getpeername, p.outside.Address))
}
