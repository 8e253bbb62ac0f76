package h1relay_test

import (
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

func TestCallersBeyondTheCapAreResetWhileThoseInsideAreServed(t *testing.T) {
	const limit, callers = 16, 14 // an eighth is kept for endpoints
	eachProtocol(t, func(t *testing.T, protocol endpoints.Protocol) {
		r, s, e := start(t, protocol, rig.Config{MaxConnections: limit})
		var inside []*rig.Peer
		for range callers {
			inside = append(inside, s.Dial())
			inside[len(inside)-1].ExpectSilence()
		}
		s.Dial().ExpectReset()

		inside[0].Send(get)
		server := e.Receive(get)
		for _, caller := range inside[1:] { // beyond the endpoint's share, so they wait
			caller.Send(get)
			caller.ExpectSilence()
		}
		server.Relay(ok, inside[0])
		for _, caller := range inside[1:] {
			server.Expect(get)
			server.Relay(ok, caller)
		}

		for _, caller := range inside[:3] {
			caller.Close()
		}
		r.Settle()
		newcomer := s.Dial()
		newcomer.Relay(get, server)
		server.Relay(ok, newcomer)
	})
}

const bufferLimit = 1 << 20

func TestUnfinishedHeadsAreRefusedBeforeTheyFillTheBuffers(t *testing.T) {
	for name, begun := range map[string]string{"in the target": "GET /", "in a field": "GET / HTTP/1.1\r\nA: "} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, protocol endpoints.Protocol) {
				r, s, e := start(t, protocol, rig.Config{BufferLimit: bufferLimit})
				download := s.Call(get)
				server := e.Receive(get)
				server.Relay(reply("200 OK"), download)

				var hoarders []*rig.Peer
				for range 40 {
					hoarders = append(hoarders, s.Dial())
				}
				r.Settle()
				refused := 0
				for _, p := range hoarders {
					p.Send(begun + strings.Repeat("a", 100_000))
					if held := r.Snapshot().BufferBytes; held > bufferLimit {
						t.Fatalf("the proxy holds %d bytes", held)
					}
					p.Poll()
					if len(p.In) > 0 || p.Err != nil {
						p.ExpectRefusal(fault.OutOfResources)
						refused++
					}
				}
				if refused < 30 || refused == len(hoarders) {
					t.Errorf("%d of %d were refused", refused, len(hoarders))
				}
				e.ExpectNoDial()
				server.Relay(noise(200_000), download)

				r.Advance(headTimeout)
				e = r.Endpoint()
				s.SetEndpoints(e)
				full := padded(maxHead, "GET / HTTP/1.1")
				s.Call(full)
				e.Receive(full)
			})
		})
	}
}

func TestReadersThatStallHoldBoundedMemoryAndLoseNothing(t *testing.T) {
	t.Parallel()
	r, s, e := start(t, endpoints.ProtocolHTTP, rig.Config{BufferLimit: bufferLimit})
	type download struct {
		caller, server *rig.Peer
		sent           int
	}
	downloads, piece := make([]download, 16), noise(64<<10)
	for i := range downloads {
		d := &downloads[i]
		d.caller, d.server = s.Call(get), e.Receive(get)
		d.server.Relay(reply("200 OK"), d.caller)
	}
	for i := range downloads {
		downloads[i].sent = downloads[i].server.Fill([]byte(piece))
	}
	if held := r.Snapshot().BufferBytes; held <= bufferLimit/2 || held > bufferLimit {
		t.Errorf("the proxy holds %d bytes, want it pressed but within %d", held, bufferLimit)
	}
	for _, d := range downloads {
		d.caller.Expect(strings.Repeat(piece, d.sent/len(piece)+1)[:d.sent])
	}
	caller := s.Call(get)
	e.Receive(get).Relay(ok, caller)
}

func TestBodiesAndTunnelsThatOverrunTheBuffersAreSlowedAndLoseNothing(t *testing.T) {
	const limit, transfers, allowance = 64 << 10, 6, 8 << 10 // which each may hold past the limit
	upload, piece := request("POST /", length(1<<30)), noise(64<<10)
	for name, begin := range map[string]func(*rig.Listener, *rig.Endpoint) (from, to *rig.Peer){
		"uploads": func(s *rig.Listener, e *rig.Endpoint) (from, to *rig.Peer) { return s.Call(upload), e.Receive(upload) },
		"downloads": func(s *rig.Listener, e *rig.Endpoint) (from, to *rig.Peer) {
			to, from = s.Call(get), e.Receive(get)
			from.Relay(reply("200 OK"), to)
			return from, to
		},
		"tunnels": func(s *rig.Listener, e *rig.Endpoint) (from, to *rig.Peer) { return s.Call("\x00"), e.Receive("\x00") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, s, e := start(t, endpoints.ProtocolAuto, rig.Config{BufferLimit: limit})
			var from, to [transfers]*rig.Peer
			for i := range transfers {
				from[i], to[i] = begin(s, e)
			}
			pool := r.Group.Loops()[0].Buffers()
			pool.Reserve(limit) // as if others had stalled
			var sent [transfers]int
			for i := range transfers {
				sent[i] = from[i].Fill([]byte(piece))
			}
			if held := r.Snapshot().BufferBytes; held <= limit || held > limit+transfers*allowance {
				t.Errorf("the proxy holds %d bytes", held)
			}
			s.Dial().ExpectReset()
			for i := range transfers { // each while the later ones are stalled
				to[i].Expect(strings.Repeat(piece, sent[i]/len(piece)+1)[:sent[i]])
			}

			pool.Reserve(-limit)
			caller := s.Call(get)
			e.Receive(get).Relay(ok, caller)
		})
	}
}

func TestCallerThatNeverReadsItsRefusalsIsNotReadEither(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Config{})
	r.Service(endpoints.ProtocolHTTP, "").Dial().Fill([]byte(strings.Repeat(get, 1000)))
	if held := r.Snapshot().BufferBytes; held > 256<<10 {
		t.Errorf("the proxy holds %d bytes", held)
	}
}
