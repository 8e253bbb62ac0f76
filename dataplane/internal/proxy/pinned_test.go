package proxy_test

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
)

// pinnedPair has the caller's sidecar lead to one pod, as if the caller had dialled its address.
func pinnedPair(t *testing.T) (*mesh, *rig.Listener, *meshedPod) {
	m, s, p := meshedPair(t, "")
	s.Pin()
	return m, s, p
}

func TestApplicationsCloseReachesOnlyACallerThatChoseThePod(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (*mesh, *rig.Listener, *meshedPod){
		"pod": pinnedPair, "service": func(t *testing.T) (*mesh, *rig.Listener, *meshedPod) { return meshedPair(t, "") },
	} {
		t.Run(name, func(t *testing.T) {
			m, s, p := start(t)
			first := s.Call(rig.Get("a"))
			server := p.app.Receive(rig.Get("a"))
			server.Relay(rig.OK("a"), first)
			second := s.Dial() // which takes the link from the first
			second.Relay(rig.Get("b"), server)
			server.Relay(rig.OK("b"), second)
			m.Advance(10 * time.Second)
			server.Close()
			if name == "pod" {
				first.ExpectFIN()
				second.ExpectFIN()
				return
			}
			m.Settle()
			first.Send(rig.Post("c"))
			p.app.Receive(rig.Post("c")).Relay(rig.OK("c"), first)
			second.ExpectSilence()
		})
	}
}

func TestPostThatCrossesTheApplicationsCloseBetweenSidecarsIsSentAgain(t *testing.T) {
	_, s, p := meshedPair(t, "")
	caller := s.Call(rig.Post("a"))
	server := p.app.Receive(rig.Post("a"))
	server.Relay(rig.OK("a"), caller)
	server.Close()
	caller.Send(rig.Post("b"))
	p.app.Receive(rig.Post("b")).Relay(rig.OK("b"), caller)
}

func TestCallerThatChoseAPodWhoseApplicationIsAwayGetsNoReplyOfTheProxys(t *testing.T) {
	_, s, p := pinnedPair(t)
	p.app.Stop()
	s.Call(rig.Get("a")).ExpectFIN()
	caller := s.Dial().Client()
	caller.Say(h2Post)
	caller.ExpectReset()
}

// Only the caller's sidecar knows retries.attempts.
func TestCalledSidecarLeavesItToTheCallersToRunARequestAgain(t *testing.T) {
	for name, fail := range map[string]func(server *rig.Peer){
		"a close":     (*rig.Peer).Close,
		"stray bytes": func(server *rig.Peer) { server.Send("tail") },
	} {
		run := func(t *testing.T, policy string) (*rig.Peer, *rig.Endpoint) {
			_, s, p := meshedPair(t, policy)
			caller := s.Call(rig.Get("a"))
			server := p.app.Receive(rig.Get("a"))
			server.Relay(rig.OK("a"), caller)
			caller.Send(rig.Get("b"))
			server.Expect(rig.Get("b"))
			fail(server)
			return caller, p.app
		}
		t.Run(name+" by default", func(t *testing.T) {
			caller, app := run(t, "")
			app.Receive(rig.Get("b")).Relay(rig.OK("b"), caller)
		})
		t.Run(name+" with no retries", func(t *testing.T) {
			caller, app := run(t, "retries.attempts=0")
			app.ExpectNoDial()
			if name == "a close" {
				caller.ExpectFIN()
			} else {
				caller.ExpectRefusal(fault.BadReply)
			}
		})
	}
}
