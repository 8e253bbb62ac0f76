package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// The queue reads 4 MiB ahead. The rest waits in the stream, in the caller's sidecar or in its kernel.
func TestUploadThatIsAbandonedInThePodsQueueIsNeverCompleted(t *testing.T) {
	for _, kib := range []int{4130, 4300, 4400, 4600} {
		t.Run(fmt.Sprint(kib), func(t *testing.T) {
			m := newMesh(t, rig.Config{})
			p := m.pod(endpoints.InboundRule{MaxRequests: 1, Policy: "p"})
			s := m.Service(endpoints.ProtocolHTTP, "", p.outside)
			first := s.Call(rig.Get("a"))
			server := p.app.Receive(rig.Get("a"))
			request := fmt.Sprintf("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", kib<<10, strings.Repeat("x", kib<<10))
			caller := s.Dial()
			m.Settle()
			// Left to itself, the kernel would size the buffer by how fast the proxy reads. This is the most that it allows by default.
			setSocketOption(t, socketsWith(t, unix.Getsockname, s.Address()), unix.SOL_SOCKET, unix.SO_RCVBUF, 208<<10)
			setSocketOption(t, socketsWith(t, unix.Getsockname, s.Address()), unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, 416<<10)
			caller.Send(request)
			caller.CloseWrite()
			caller.AwaitDelivery()
			server.Relay(rig.OK("a"), first)

			var upload *rig.Peer
			ended := m.Await(func() bool {
				if upload == nil {
					upload = p.app.Poll()
				} else {
					upload.Poll()
				}
				return p.stats().Errors[fault.CallerLeft] > 0 || upload != nil && len(upload.In) == len(request)
			})
			if !ended || p.stats().Errors[fault.CallerLeft] != 1 {
				t.Errorf("the upload was not aborted: %v", p.stats().Errors)
			}
		})
	}
}

func TestLaterCallsDoNotWaitForAHandshakeThatIsStuck(t *testing.T) {
	m := newMesh(t, rig.Config{})
	stuck := m.Endpoint()
	stuck.Identity = rig.SPIFFE(serverAccount)
	s := m.Service(endpoints.ProtocolHTTP, "", stuck)
	for _, patience := range []time.Duration{2 * time.Second, 4 * time.Second} {
		s.Call(rig.Get("a"))
		stuck.Accept().Expect(clientHello)
		m.Advance(patience / 2)
		s.Call(rig.Get("a"))
		stuck.ExpectNoDial()
		m.Advance(patience)
	}
	s.Call(rig.Get("a"))
	stuck.Accept().Expect(clientHello)
}

func TestHandshakeThatTheProxyHasHeldUpEjectsNoEndpointThroughItsLaterWaiters(t *testing.T) {
	for _, starved := range []bool{true, false} {
		m := newMesh(t, rig.Config{})
		p, slow := m.pod(endpoints.InboundRule{}), m.Endpoint()
		slow.Identity = p.outside.Identity
		s := m.Service(endpoints.ProtocolHTTP, "balancer.algorithm=RoundRobin retries.attempts=0 timeouts.tlsHandshake=400ms", p.outside, slow)
		callBoth := func() {
			s.Call(rig.Get("a"))
			s.Call(rig.Get("a"))
			server := p.app.Receive(rig.Get("a"))
			server.Send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
			server.ExpectFIN()
		}
		starve := func(d time.Duration) {
			m.Group.Loops()[0].Post(func() { m.Skip(d) })
			m.Settle()
		}
		for range 2 { // an ejection takes a sibling's success between failures
			callBoth()
			slow.Accept().Expect(clientHello)
			if starved {
				starve(400 * ms) // after which the timeout starts over
				starve(300 * ms)
			} else {
				m.Advance(300 * ms)
			}
			for range 10 {
				callBoth()
			}
			m.Advance(100 * ms)
		}
		if ejected := strings.Contains(m.Log(), "Endpoint ejected"); ejected == starved {
			t.Errorf("starved: %t, ejected: %t", starved, ejected)
		}
	}
}
