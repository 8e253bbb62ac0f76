package proxy_test

import (
	"bytes"
	"io"
	"net/netip"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// These tests plant their bugs in what the proxy is given anyway: a codec, a log
// and a clock. At the end of each, the rig checks the count of panics, and that
// every connection, slot and buffer has come back.

// tripwire is a codec that changes nothing, and panics at a word.
type tripwire struct{ conn *netpoll.Conn }

const word = "boom"

func trip(data []byte) []byte {
	if bytes.Contains(data, []byte(word)) {
		panic("tripped")
	}
	return data
}

func (tripwire) Decode(plain, wire []byte) ([]byte, error) { return append(plain, trip(wire)...), nil }
func (w tripwire) Encode(plain []byte)                     { w.conn.WriteWire(trip(plain)) }
func (tripwire) EncodeEnd()                                {}
func (tripwire) Truncated() error                          { return io.EOF }
func (tripwire) Memory() int                               { return 1000 }

// minedPod has a tripwire on every caller, and one service with one endpoint.
type minedPod struct {
	*pod
	clusterIP, member *rig.Endpoint
}

func (p minedPod) Accepted(c *netpoll.Conn) {
	c.SetCodec(tripwire{c})
	p.pod.Accepted(c)
}

// minedAddresses is how many a minedPod can follow.
const minedAddresses = 8

func newMinedPod(t *testing.T, policy string) minedPod {
	p := minedPod{pod: newPodWith(t, rig.Config{MaxConnections: 5 * minedAddresses})}
	p.clusterIP, p.member, p.Panics = p.Endpoint(), p.Endpoint(), 1
	var err error
	if p.listener, err = p.Group.Loops()[0].Listen(netip.MustParseAddrPort("127.0.0.1:0"), p); err != nil {
		t.Fatal(err)
	}
	p.ask("").Reset() // so that the sidecar subscribes
	p.announce(p.clusterIP, web, policy)
	p.Settle()
	p.announce(p.clusterIP, web, policy, p.member)
	return p
}

func (p minedPod) ask(request string) *rig.Peer { return p.call(p.clusterIP, request) }

// panicAtLog has the next line with text in it panic.
func panicAtLog(r *rig.Rig, text string) {
	r.OnLog = func(line string) {
		if strings.Contains(line, text) {
			r.OnLog = nil
			panic("tripped")
		}
	}
}

// expectAddressLetGo fills the table, which gives up the address only if every
// caller's hold on it has ended.
func (p minedPod) expectAddressLetGo(callers ...*rig.Peer) {
	p.t.Helper()
	for _, c := range callers {
		c.Reset()
	}
	p.Advance(time.Hour)
	for range minedAddresses {
		other := p.Endpoint()
		passer := p.call(other, "")
		p.announce(other, web, "")
		passer.Reset()
	}
	if p.subscribed[p.clusterIP.Address] {
		p.t.Errorf("the sidecar still follows %v", p.clusterIP.Address)
	}
}

const unfinishedPost = "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n"

func TestPanicEndsAnHTTP1CallerAndItsLinkAlone(t *testing.T) {
	for name, provoke := range map[string]func(p minedPod, caller, server *rig.Peer){
		"on the caller's event": func(_ minedPod, caller, _ *rig.Peer) { caller.Send(word) },
		"at the turn's end":     func(_ minedPod, _, server *rig.Peer) { server.Send(rig.OK(word)) },
		"on the link's event": func(_ minedPod, _, server *rig.Peer) {
			_, _ = server.Offer([]byte(rig.OK(word + strings.Repeat("x", 20<<10)))) // large enough to be encoded at once
		},
		"in a timer": func(p minedPod, _, _ *rig.Peer) {
			panicAtLog(p.Rig, "request_timeout")
			p.Advance(500 * ms)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newMinedPod(t, "pool.maxConnections=2 timeouts.request=1s")
			caller := p.ask(unfinishedPost)
			server := p.member.Receive(unfinishedPost)
			p.Advance(500 * ms)
			bystander := p.ask(rig.Get("bystander"))
			itsServer := p.member.Receive(rig.Get("bystander"))
			waiter := p.ask(rig.Get("waiter"))

			provoke(p, caller, server)
			caller.ExpectReset()
			server.ExpectReset()
			p.member.Receive(rig.Get("waiter")).Relay(rig.OK("waiter"), waiter)
			itsServer.Relay(rig.OK("bystander"), bystander)
			if log := p.Log(); !strings.Contains(log, "error=tripped") || !strings.Contains(log, "panic_test.go") {
				t.Errorf("the log lacks the panic or its stack:\n%s", log)
			}
			p.expectAddressLetGo(bystander, waiter)
		})
	}
}

func TestPanicOfAQueuedCallerGivesUpItsPlace(t *testing.T) {
	p := newMinedPod(t, "pool.maxConnections=1")
	bystander := p.ask(rig.Get("bystander"))
	server := p.member.Receive(rig.Get("bystander"))
	caller, waiter := p.ask(unfinishedPost), p.ask(rig.Get("waiter"))
	caller.Send(word)
	caller.ExpectReset()
	server.Relay(rig.OK("bystander"), bystander)
	server.Expect(rig.Get("waiter"))
	server.Relay(rig.OK("waiter"), waiter)
}

func TestPanicInAPostedTaskSparesTheTasksBehindIt(t *testing.T) {
	p := newMinedPod(t, "pool.maxConnections=1")
	bystander := p.ask(rig.Get("bystander"))
	server := p.member.Receive(rig.Get("bystander"))
	first, second := p.ask(rig.Get("first")), p.ask(rig.Get("second"))
	panicAtLog(p.Rig, "no_endpoints")
	p.announce(p.clusterIP, web, "pool.maxConnections=1")
	first.ExpectReset()
	second.ExpectRefusal(fault.NoEndpoints)
	server.Relay(rig.OK("bystander"), bystander)
}

func TestRequestPipelinedBehindAPanicNeverGetsTheOthersReply(t *testing.T) {
	p := newMinedPod(t, "pool.maxConnections=1 pool.pipelineDepth=2")
	caller := p.ask(rig.Get("guilty"))
	server := p.member.Receive(rig.Get("guilty"))
	bystander := p.ask(rig.Get("bystander"))
	server.Expect(rig.Get("bystander"))
	caller.Send(word)
	caller.ExpectReset()
	server.ExpectReset()
	p.member.Receive(rig.Get("bystander")).Relay(rig.OK("bystander"), bystander)
}

func TestPanicEndsAnHTTP2CallerAndSparesTheLinkThatItShares(t *testing.T) {
	const second = "headers 3 :method=POST :scheme=http :path=/ :authority=test"
	for name, provoke := range map[string]func(p minedPod, caller, server *rig.H2){
		"on the caller's event": func(_ minedPod, caller, _ *rig.H2) { caller.Say("data 1 " + word) },
		"on the link's event": func(_ minedPod, _, server *rig.H2) {
			server.Say("headers 3 :status=200", "data 3 "+word+strings.Repeat("x", 16<<10-len(word)))
		},
		"in a timer": func(p minedPod, _, _ *rig.H2) {
			panicAtLog(p.Rig, "stalled")
			p.Advance(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newMinedPod(t, "timeouts.stall=1s onDisconnect=Close pool.sharing=Always")
			bystander := p.ask("").Client()
			bystander.Say(h2Post + " end")
			server := p.member.Accept().Server()
			server.Hear(h2Post + " end")
			caller := p.ask("").Client()
			caller.Say(h2Post)
			server.Hear(second)
			caller.HearNothing()

			provoke(p, caller, server)
			caller.ExpectReset()
			server.Hear("reset 3 CANCEL")
			server.Pass(bystander, "headers 1 :status=200 end")
			p.expectAddressLetGo(bystander.Peer)
		})
	}
}

func TestHTTP2LinkThatWasWrittenToEndsAndItsOtherCallersAreTold(t *testing.T) {
	p := newMinedPod(t, "pool.sharing=Always")
	bystander := p.ask("").Client()
	bystander.Say(h2Post + " end")
	server := p.member.Accept().Server()
	server.Hear(h2Post + " end")
	caller := p.ask("").Client()
	caller.Say(h2Post)
	server.Hear("headers 3 ...")
	caller.HearNothing()

	panicAtLog(p.Rig, "bad_reply") // which follows the stream's reset
	server.Say("data 3 early")
	caller.ExpectReset()
	server.ExpectReset()
	bystander.Hear("headers 1 :status=500 ...proxy_internal_error...", "data 1 weir: a bug... end")
	bystander.Say("headers 3 :method=GET :scheme=http :path=/ :authority=test end")
	p.member.Accept().Server().Hear("headers 1 :method=GET ...")
}

func TestPanicResetsBothEndsOfItsTunnelAlone(t *testing.T) {
	const upgrade, switched = "GET / HTTP/1.1\r\nHost: test\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "HTTP/1.1 101 OK\r\nUpgrade: x\r\n\r\n"
	for name, open := range map[string]func(minedPod) (caller, server *rig.Peer){
		"balanced": func(p minedPod) (caller, server *rig.Peer) { return p.ask("\x00"), p.member.Receive("\x00") },
		"direct": func(p minedPod) (caller, server *rig.Peer) {
			p.disown(p.clusterIP)
			return p.ask("\x00"), p.clusterIP.Receive("\x00")
		},
		"upgraded": func(p minedPod) (caller, server *rig.Peer) {
			caller, server = p.ask(upgrade), p.member.Receive(upgrade)
			server.Relay(switched, caller)
			return caller, server
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newMinedPod(t, "")
			p.Panics = 2
			bystander, itsServer := open(p)
			for _, fromCaller := range []bool{true, false} {
				caller, server := open(p)
				if fromCaller {
					caller.Send(word)
				} else {
					_, _ = server.Offer([]byte(word + strings.Repeat("x", 20<<10)))
				}
				caller.ExpectReset()
				server.ExpectReset()
			}
			bystander.Relay("ping", itsServer)
			itsServer.Relay("pong", bystander)
			p.expectAddressLetGo(bystander)
		})
	}
}

func TestPanicBeforeTheProtocolIsKnownEndsTheTentativeDial(t *testing.T) {
	p := newMinedPod(t, "")
	caller := p.ask("")
	p.Advance(5 * ms)
	server := p.member.Accept()
	caller.Send(word)
	caller.ExpectReset()
	server.ExpectReset()
	p.expectAddressLetGo()
}

func TestPanicInACallingHandshakeCostsOnlyAnAttempt(t *testing.T) {
	m, s, p := meshedPair(t, "")
	m.Panics = 1
	bystander := s.Call(rig.Post("bystander"))
	server := p.app.Receive(rig.Post("bystander"))
	m.renew(m.Proxy)
	m.Proxy.Identity().Now = panicsOnce("crypto/tls")
	caller := s.Call(rig.Post("a"))
	p.app.Receive(rig.Post("a")).Relay(rig.OK("a"), caller)
	server.Relay(rig.OK("bystander"), bystander)
}

func TestPanicInACalledHandshakeEndsThatConnection(t *testing.T) {
	m, s, p := meshedPair(t, "retries.attempts=0")
	m.Panics = 1
	bystander := s.Call(rig.Post("bystander"))
	server := p.app.Receive(rig.Post("bystander"))
	m.renew(m.Proxy)
	p.sidecar.Identity().Now = panicsOnce("crypto/tls")
	s.Call(rig.Post("a")).ExpectRefusal(fault.HandshakeFailed)
	caller := s.Call(rig.Post("b"))
	p.app.Receive(rig.Post("b")).Relay(rig.OK("b"), caller)
	server.Relay(rig.OK("bystander"), bystander)
}

func TestPanicInOneStreamSparesTheTrunksOthers(t *testing.T) {
	for name, provoke := range map[string]func(m *mesh, s *rig.Listener, p *meshedPod){
		"as it is opened": func(m *mesh, s *rig.Listener, p *meshedPod) {
			p.setRule(endpoints.InboundRule{Audit: new(endpoints.AllowList)})
			m.Settle()
			panicAtLog(m.Rig, "Caller let in by audit mode")
			p.answer(s.Call(rig.Post("a")), "a") // on another stream, since that one had no verdict
		},
		"as the trunk lends it data": func(m *mesh, s *rig.Listener, p *meshedPod) {
			p.app.Stop()
			panicAtLog(m.Rig, "service="+s.ID.Name)
			s.Call(rig.Post("a")).ExpectReset()
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, s, p := meshedPair(t, "retries.attempts=0")
			m.Panics = 1
			bystander := p.tunnel(s)
			provoke(m, s, p)
			bystander.expectOpen()
			p.expectHandshakes(1)
		})
	}
}

func TestPanicUnderANewRuleLeavesItToBeAppliedToTheOtherCallers(t *testing.T) {
	m := newMesh(t, rig.Config{})
	m.Panics = 1
	p := m.pod(endpoints.InboundRule{})
	first := p.callPlain("\x00first")
	p.app.Receive("\x00first")
	second := p.callPlain("\x00second")
	server := p.app.Receive("\x00second")

	panicAtLog(m.Rig, "Caller let in by audit mode")
	p.setRule(endpoints.InboundRule{Audit: new(endpoints.AllowList)})
	first.ExpectReset()
	second.Relay("on", server)
	if n := p.stats().Counts[stats.Audited]; n != 2 {
		t.Errorf("%d callers were audited, want both", n)
	}
}

// panicsOnce is a clock that fails at its first reading with reader on the stack.
// crypto/tls reads it on a handshake's goroutine, to verify the peer.
func panicsOnce(reader string) func() time.Time {
	var once sync.Once
	return func() time.Time {
		if bytes.Contains(debug.Stack(), []byte(reader)) {
			once.Do(func() { panic("tripped") })
		}
		return time.Now()
	}
}

func TestPanicAsTheOldestWaiterMakesRoom(t *testing.T) {
	const waiters = 10
	p := newPodWith(t, rig.Config{MaxConnections: 4 * waiters})
	p.Panics = 1
	dead := p.Endpoint()
	var callers []*rig.Peer
	for range waiters {
		callers = append(callers, p.call(dead, rig.Get("a")))
	}
	panicAtLog(p.Rig, "Connection refused")
	p.call(dead, rig.Get("b"))
	callers[0].ExpectReset()
	callers[1].ExpectSilence()
}

func twoCallersOnALink(t *testing.T) (p minedPod, first, second, server *rig.H2) {
	p = newMinedPod(t, "pool.sharing=Always")
	first = p.ask("").Client()
	first.Say(h2Post + " end")
	server = p.member.Accept().Server()
	server.Hear(h2Post + " end")
	second = p.ask("").Client()
	second.Say(h2Post + " end")
	server.Hear("headers 3 ...")
	first.HearNothing()
	second.HearNothing()
	return p, first, second, server
}

// A bug on the failure path is hit by each request that takes it, and not only once.
func TestBugThatEveryStreamOfAFailedLinkHits(t *testing.T) {
	p, first, second, server := twoCallersOnALink(t)
	p.Panics = 2
	p.OnLog = func(line string) {
		if strings.Contains(line, "Exchange failed") {
			panic("tripped")
		}
	}
	server.Reset()
	first.ExpectReset()
	second.ExpectReset()
	p.OnLog = nil
}

func TestPanicOfTheSecondStreamOfAFailedLinkSparesTheFirstsCaller(t *testing.T) {
	p, first, second, server := twoCallersOnALink(t)
	lines := 0
	p.OnLog = func(line string) {
		if strings.Contains(line, "Exchange failed") {
			lines++
			if lines == 2 {
				panic("tripped")
			}
		}
	}
	server.Reset()
	second.ExpectReset()
	first.Hear("headers 1 :status=502 ...", "data 1 weir: ... end")
	first.HearNothing()
}
