package proxy_test

import (
	"testing"
	"time"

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
