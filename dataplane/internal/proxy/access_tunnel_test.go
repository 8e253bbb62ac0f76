package proxy_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const (
	webSocketOffer = "GET /public HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n" +
		"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
	webSocketAccept = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n"
)

// dialogue is a caller and an application that go on whatever the sidecar does to their connections.
type dialogue struct {
	pod     *meshedPod
	caller  *rig.Peer
	servers []*rig.Peer
}

// wait lets every pause of the sidecars run out, and has the application take in what has come.
func (d *dialogue) wait() {
	for range 3 {
		d.pod.mesh.Advance(120 * ms)
		for server := d.pod.app.Poll(); server != nil; server = d.pod.app.Poll() {
			d.servers = append(d.servers, server)
		}
	}
	for _, server := range d.servers {
		server.Poll()
	}
	d.caller.Poll()
}

func (d *dialogue) ask(text string) {
	_, _ = d.caller.Offer([]byte(text)) // the sidecar may have closed
	d.wait()
}

// answer is on the connection that last had a request, if any had.
func (d *dialogue) answer(text string) {
	for i := len(d.servers) - 1; i >= 0; i-- {
		if len(d.servers[i].In) > 0 {
			_, _ = d.servers[i].Offer([]byte(text)) // as above
			break
		}
	}
	d.wait()
}

func (d *dialogue) takeOfferOfH2C() {
	if d.delivered("h2c") {
		d.answer("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
	} else {
		d.answer(rig.OK("no offer"))
	}
}

// delivered is as for the laxest of applications. That reads no body, takes whatever follows
// a head for a request, and closes only after a request that asks for nothing else.
func (d *dialogue) delivered(text string) bool {
	for _, server := range d.servers {
		read := server.In
		if before, _, closes := bytes.Cut(read, []byte("\r\nConnection: close\r\n")); closes && !bytes.Contains(read, []byte("keep-alive")) {
			read = before
		}
		if bytes.Contains(read, []byte(text)) {
			return true
		}
	}
	return false
}

func publicRequest(method string, fields ...string) string {
	return method + " /public HTTP/1.1\r\nHost: test\r\n" + strings.Join(append(fields, "\r\n"), "\r\n")
}

// waysPastAnOpenRequest each begin with one request that the sidecar has seen, and try to have the next go unseen.
var waysPastAnOpenRequest = map[string]func(d *dialogue, next string){
	"NTLM": func(d *dialogue, next string) {
		d.ask(publicRequest("GET", "Authorization: NTLM TlRMTVNTUAAB"))
		d.answer(rig.Reply(401, "", "WWW-Authenticate: NTLM TlRMTVNTUAAC"))
		d.ask(next)
	},
	"Negotiate": func(d *dialogue, next string) {
		d.ask(publicRequest("GET", "Authorization: Negotiate YII="))
		d.answer(rig.OK("ok"))
		d.ask(next)
	},
	"an upgrade to h2c": func(d *dialogue, next string) {
		d.ask(publicRequest("GET", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"))
		d.takeOfferOfH2C()
		d.ask(next)
	},
	"h2c offered beside a WebSocket": func(d *dialogue, next string) {
		d.ask(strings.Replace(webSocketOffer, "websocket", "websocket, h2c", 1))
		d.takeOfferOfH2C()
		d.ask(next)
	},
	"a WebSocket that is declined": func(d *dialogue, next string) {
		d.ask(webSocketOffer + next)
		d.answer(rig.Reply(426, ""))
	},
	"a CONNECT that a handler takes for any request": func(d *dialogue, next string) {
		d.ask(publicRequest("CONNECT"))
		d.answer(rig.OK(""))
		d.ask(next)
	},
	"a CONNECT that a handler answers in chunks": func(d *dialogue, next string) {
		d.ask(publicRequest("CONNECT"))
		d.answer("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")
		d.ask(next)
	},
	"a CONNECT that a handler answers with no content": func(d *dialogue, next string) {
		d.ask(publicRequest("CONNECT"))
		d.answer("HTTP/1.1 204 No Content\r\n\r\n")
		d.ask(next)
	},
	"other bytes behind a request": func(d *dialogue, next string) {
		d.ask(publicRequest("POST"))
		d.ask("\x00\r\n" + next)
		d.answer(rig.OK("ok"))
	},
	"other bytes after a reply": func(d *dialogue, next string) {
		d.ask(publicRequest("GET"))
		d.answer(rig.OK("ok"))
		d.ask("\x00\r\n" + next)
	},
	"a pause in the next request's method": func(d *dialogue, next string) {
		d.ask(publicRequest("GET"))
		d.answer(rig.OK("ok"))
		d.ask("purge")
		d.ask(next)
	},
	"a reply that runs until the close": func(d *dialogue, next string) {
		d.ask(publicRequest("POST"))
		d.answer("HTTP/1.1 200 OK\r\n\r\n")
		d.ask(next)
	},
	"a request in place of a body that was only offered": func(d *dialogue, next string) {
		d.ask(publicRequest("POST", "Expect: 100-continue", fmt.Sprint("Content-Length: ", len(next))))
		d.answer(rig.Reply(401, ""))
		d.ask(next)
	},
	"a pipelined request": func(d *dialogue, next string) {
		d.ask(publicRequest("GET") + next)
		d.answer(rig.OK("ok"))
	},
}

// waysThatNeedTheApplication work only if that agrees to a tunnel, or takes a body for requests.
var waysThatNeedTheApplication = map[string]func(d *dialogue, next string){
	"CONNECT": func(d *dialogue, next string) {
		d.ask("CONNECT test:80 HTTP/1.1\r\nHost: test:80\r\n\r\n")
		d.answer("HTTP/1.1 200 OK\r\n\r\n")
		d.ask(next)
	},
	"a body that is sent after its reply": func(d *dialogue, next string) {
		d.ask(publicRequest("POST", fmt.Sprint("Content-Length: ", len(next))))
		d.answer(rig.OK("unread"))
		d.ask(next)
	},
	"a body that is left unread": func(d *dialogue, next string) {
		d.ask(publicRequest("POST", "Connection: keep-alive", fmt.Sprint("Content-Length: ", len(next))) + next)
		d.answer(rig.OK("unread"))
	},
	"an unread body that the next request's head completes": func(d *dialogue, next string) {
		start, _, _ := strings.Cut(next, " HTTP/")
		d.ask(publicRequest("POST", fmt.Sprint("Content-Length: ", len(start)+1)) + start + "?")
		d.answer(rig.OK("unread"))
		d.ask(publicRequest("GET"))
	},
	"an upgrade to another protocol": func(d *dialogue, next string) {
		d.ask(publicRequest("GET", "Connection: Upgrade", "Upgrade: SPDY/3.1"))
		d.answer("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
		d.ask(next)
	},
}

// waysPastDetection try to have the first request go unseen.
var waysPastDetection = map[string]func(d *dialogue, next string){
	"a pause in the method": func(d *dialogue, next string) {
		d.ask(next[:2])
		d.ask(next[2:])
	},
	"silence": func(d *dialogue, next string) {
		d.wait()
		d.ask(next)
	},
	"silence until the application speaks": func(d *dialogue, next string) {
		d.wait()
		for _, server := range d.servers {
			server.Send("hello\r\n")
		}
		d.wait()
		d.ask(next)
	},
	"other bytes": func(d *dialogue, next string) { d.ask("\x00\r\n" + next) },
	"the body of a request that is denied": func(d *dialogue, next string) {
		d.ask(fmt.Sprintf("POST /admin HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n", len(next)))
		d.ask(next)
	},
}

// expectDelivery tries each way. With no rule each must work, or it would show nothing under one.
func expectDelivery(t *testing.T, ways map[string]func(*dialogue, string), rule endpoints.InboundRule, want bool) {
	t.Helper()
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			eachKindOfCaller(t, rule, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
				d := &dialogue{pod: p, caller: dial()}
				way(d, rig.Get("secret"))
				if got := d.delivered("/secret"); got != want {
					t.Errorf("the request was delivered: %t; the caller got %q", got, d.caller.In)
				}
			})
		})
	}
}

func TestWithNoRuleEveryWayToATunnelDelivers(t *testing.T) {
	expectDelivery(t, waysPastAnOpenRequest, endpoints.InboundRule{}, true)
	expectDelivery(t, waysPastDetection, endpoints.InboundRule{}, true)
	expectDelivery(t, waysThatNeedTheApplication, endpoints.InboundRule{}, true)
}

func TestNoWayToATunnelGetsARequestPastTheRules(t *testing.T) {
	expectDelivery(t, waysPastAnOpenRequest, endpoints.InboundRule{Allow: only(anyPublic)}, false)
	expectDelivery(t, waysPastDetection, endpoints.InboundRule{Allow: only(anyPublic)}, false)
	expectDelivery(t, waysThatNeedTheApplication, endpoints.InboundRule{Allow: only(anyPublic)}, false)
}

func TestCallerAloneCannotGetARequestPastARateLimit(t *testing.T) {
	expectDelivery(t, waysPastAnOpenRequest, endpoints.InboundRule{CallerRate: hourly(1)}, false)
}

func TestRateLimitLeavesBodiesAndAgreedTunnelsAlone(t *testing.T) {
	expectDelivery(t, waysThatNeedTheApplication, endpoints.InboundRule{CallerRate: hourly(1)}, true)
}

func TestRulesHoldOnAPortThatIsDeclaredTCP(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.podWithoutRules()
	p.inbound.Apply(&endpoints.Inbound{
		Default:   endpoints.InboundRule{Allow: only(getHealth)},
		Protocols: map[uint16]endpoints.Protocol{p.app.Address.Port(): endpoints.ProtocolTCP},
	})
	plain := p.callPlain(rig.Get("admin"))
	plain.ExpectRefusal(fault.RequestDenied)
	p.firstExchange(plain, rig.Get("health"))
	m.Service(endpoints.ProtocolTCP, "", p.outside).Call(rig.Get("admin")).ExpectRefusal(fault.RequestDenied)
}

func TestRulesThatComeDuringDetectionHold(t *testing.T) {
	eachKindOfCaller(t, endpoints.InboundRule{}, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
		d := &dialogue{pod: p, caller: dial()}
		d.wait()
		p.changeRule(endpoints.InboundRule{Allow: only(getHealth)})
		d.ask("\x00\r\n" + rig.Get("secret"))
		d.caller.ExpectRefusal(fault.BadRequest)
		if d.delivered("secret") {
			t.Error("the request was delivered")
		}
	})
}

func TestHTTP2CONNECTIsDeniedUnderRules(t *testing.T) {
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Allow: only(endpoints.RequestRule{})})
	client := p.callPlain("").Client()
	client.Say("headers 1 :method=CONNECT :authority=test:80")
	client.Hear("headers 1 :status=403 ...")
}

// waysToOpenATunnel leave one open, under no rule.
var waysToOpenATunnel = map[string]func(d *dialogue){
	"other bytes": func(d *dialogue) { d.ask("\x00bytes") },
	"NTLM":        func(d *dialogue) { waysPastAnOpenRequest["NTLM"](d, rig.Get("a")) },
	"h2c":         func(d *dialogue) { waysPastAnOpenRequest["an upgrade to h2c"](d, "frames") },
	"CONNECT":     func(d *dialogue) { waysThatNeedTheApplication["CONNECT"](d, "bytes") },
	"a takeover":  func(d *dialogue) { waysPastAnOpenRequest["other bytes after a reply"](d, "bytes") },
	"a WebSocket": func(d *dialogue) { d.ask(webSocketOffer); d.answer(webSocketAccept) },
}

func TestNewRulesEndTheTunnelsOfTheCallersThatTheyRestrict(t *testing.T) {
	restrictsPlain := only(anyPublic)
	restrictsPlain.Accounts = onlyClient.Accounts
	for name, open := range waysToOpenATunnel {
		t.Run(name, func(t *testing.T) {
			m := newMesh(t, rig.Config{})
			p := m.pod(endpoints.InboundRule{})
			s := p.serviceWithTrunk()
			plain := &dialogue{pod: p, caller: p.callPlain("")}
			open(plain)
			meshed := &dialogue{pod: p, caller: s.Dial()}
			open(meshed)
			p.changeRule(endpoints.InboundRule{Allow: restrictsPlain})
			plain.ask(rig.Get("secret"))
			meshed.ask(rig.Get("secret"))
			if plain.delivered("secret") || plain.caller.Err == nil || !meshed.delivered("secret") {
				t.Errorf("the restricted caller's bytes passed: %t, and it got %v; the other's passed: %t", plain.delivered("secret"), plain.caller.Err, meshed.delivered("secret"))
			}
			p.expectRefusals(fault.RequestDenied)
		})
	}
}

func TestRulesThatComeWhileAnUpgradeIsPendingHold(t *testing.T) {
	eachKindOfCaller(t, endpoints.InboundRule{}, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
		d := &dialogue{pod: p, caller: dial()}
		d.ask(publicRequest("GET", "Connection: Upgrade", "Upgrade: h2c"))
		p.changeRule(endpoints.InboundRule{Allow: only(anyPublic)})
		d.wait()
		d.takeOfferOfH2C()
		d.ask(rig.Get("secret"))
		if !d.delivered("h2c") || d.delivered("secret") {
			t.Errorf("the offer was delivered: %t, and the request behind it: %t", d.delivered("h2c"), d.delivered("secret"))
		}
	})
}

func TestWebSocketThatARuleAllowsLastsUntilItsCallerLosesAnEntry(t *testing.T) {
	eachKindOfCaller(t, endpoints.InboundRule{Allow: only(anyPublic)}, func(_ *testing.T, p *meshedPod, dial func() *rig.Peer) {
		caller := dial()
		caller.Send(webSocketOffer)
		server := p.app.Receive(webSocketOffer)
		server.Relay(webSocketAccept, caller)
		caller.Relay("\x81\x00", server)

		p.changeRule(endpoints.InboundRule{Allow: only(getHealth, anyPublic), TotalRate: hourly(1)})
		p.mesh.Advance(time.Second)
		caller.Relay("\x81\x00", server)

		p.changeRule(endpoints.InboundRule{Allow: only(getHealth)})
		caller.ExpectReset()
		server.ExpectReset()
	})
}
