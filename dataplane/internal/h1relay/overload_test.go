package h1relay_test

import (
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/rig"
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

		var servers []*rig.Peer
		for _, caller := range inside[:limit-callers] {
			caller.Send(get)
			servers = append(servers, e.Receive(get))
		}
		unlucky := inside[limit-callers]
		unlucky.Send(get)
		unlucky.ExpectRefusal(fault.OutOfResources)
		servers[0].Relay(ok, inside[0])
		unlucky.Relay(get, servers[0])
		servers[1].Relay(ok, inside[1])
		servers[0].Relay(ok, unlucky)

		for _, caller := range inside[:3] {
			caller.Close()
		}
		r.Settle()
		newcomer := s.Dial()
		newcomer.Relay(get, servers[0])
		servers[0].Relay(ok, newcomer)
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
					if p.Poll(); len(p.In) > 0 || p.Err != nil {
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

func TestUploadsThatOverrunTheBuffersAreRefusedAndTheProxyRecovers(t *testing.T) {
	t.Parallel()
	const limit, uploads, allowance = 128 << 10, 24, 16 << 10 // each connection may queue a read past the limit
	r, s, e := start(t, endpoints.ProtocolHTTP, rig.Config{BufferLimit: limit})
	upload, piece := request("POST /", length(1<<30)), make([]byte, 64<<10)
	var callers, servers []*rig.Peer
	for range uploads {
		callers, servers = append(callers, s.Call(upload)), append(servers, e.Receive(upload))
	}
	refused := 0
	for _, p := range callers {
		for n := 1; n > 0 && len(p.In) == 0 && p.Err == nil; p.Poll() {
			n, _ = p.Offer(piece) // fails once it has been refused
			r.Settle()
		}
		if len(p.In) > 0 || p.Err != nil {
			p.ExpectRefusal(fault.OutOfResources)
			refused++
		}
		if held := r.Snapshot().BufferBytes; held > limit+uploads*allowance {
			t.Fatalf("the proxy holds %d bytes", held)
		}
	}
	if refused == 0 || refused == uploads {
		t.Errorf("%d of %d were refused", refused, uploads)
	}
	s.Dial().ExpectReset()

	for _, p := range servers {
		p.Reset()
	}
	r.Settle()
	e = r.Endpoint()
	s.SetEndpoints(e)
	caller := s.Call(get)
	e.Receive(get).Relay(ok, caller)
}

func TestCallerThatNeverReadsItsRefusalsIsNotReadEither(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Config{})
	r.Service(endpoints.ProtocolHTTP, "").Dial().Fill([]byte(strings.Repeat(get, 1000)))
	if held := r.Snapshot().BufferBytes; held > 256<<10 {
		t.Errorf("the proxy holds %d bytes", held)
	}
}
