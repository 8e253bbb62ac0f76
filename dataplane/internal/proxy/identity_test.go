package proxy_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"path"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

var naming = endpoints.InboundRule{IdentityHeader: true}

const (
	claim       = "Weir-Caller: forged"
	chunkedBody = "2\r\n{}\r\n0\r\n"
)

// namedCaller is a kind of caller, and the identity that the application should be given for it.
type namedCaller struct {
	*meshedPod
	dial func() *rig.Peer
	id   string
}

func eachNamedCaller(t *testing.T, rule endpoints.InboundRule, test func(*testing.T, namedCaller)) {
	t.Helper()
	eachKindOfCaller(t, rule, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
		c := namedCaller{meshedPod: p, dial: dial}
		if strings.HasPrefix(path.Base(t.Name()), "meshed") {
			c.id = rig.SPIFFE(clientAccount)
		}
		test(t, c)
	})
}

// named is an HTTP/1.1 request as the application should get it.
func (c namedCaller) named(request string) string {
	if c.id == "" {
		return request
	}
	return strings.Replace(request, "\r\n", "\r\nWeir-Caller: "+c.id+"\r\n", 1)
}

// namedFrame is the same for HTTP/2.
func (c namedCaller) namedFrame(frame string) string {
	if c.id == "" {
		return frame
	}
	fields, ends := strings.CutSuffix(frame, " end")
	return fields + " weir-caller=" + c.id + map[bool]string{true: " end"}[ends]
}

// open returns a connection that has had a request, and the application's end of it.
func (c namedCaller) open() (caller, server *rig.Peer) {
	caller = c.dial()
	caller.Send(rig.Get("first"))
	server = c.app.Receive(c.named(rig.Get("first")))
	server.Relay(rig.OK("ok"), caller)
	return caller, server
}

func TestHTTP1RequestNamesItsCallerAndKeepsEveryOtherByte(t *testing.T) {
	eachNamedCaller(t, naming, func(_ *testing.T, c namedCaller) {
		caller, server := c.open()
		others := []string{"x-weir-caller:  a ", "Weir-Caller2: b", "Weir-Calle: c", "Via: Weir-Caller: d", "Connection: keep-alive, weir-callers"}
		for _, name := range []string{"Weir-Caller", "wEIR-cALLER", "Weir_Caller", "weir.caller", "Weir[Caller]", "WeirCaller", "-Weir--Caller", "Grpc-Metadata-Weir-Caller"} {
			caller.Send(publicRequest("GET", name+": forged", others[0], name+":", strings.Join(others[1:], "\r\n"), claim))
			server.Expect(c.named(publicRequest("GET", others...)))
			server.Relay(rig.Reply(200, "", claim), caller)
		}
	})
}

func TestHTTP2RequestAndGRPCCallNameTheirCaller(t *testing.T) {
	eachNamedCaller(t, naming, func(_ *testing.T, c namedCaller) {
		claiming := func(frame string) string {
			return strings.Replace(frame, " end", " weir-caller=forged weir_caller=forged weir.caller!=forged weir-caller=forged end", 1)
		}
		client := c.dial().Client()
		client.Say(claiming(h2Request(1, "GET", "/a")), claiming(grpcCall(3, "/shop.Orders/Get")), h2Request(5, "GET", "/b"))
		c.app.Accept().Server().Hear(c.namedFrame(h2Request(1, "GET", "/a")), c.namedFrame(grpcCall(3, "/shop.Orders/Get")), c.namedFrame(h2Request(5, "GET", "/b")))
	})
}

func TestEachCallerIsNamedByItsOwnCertificate(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(naming)
	s := p.service("")
	for _, account := range []endpoints.Account{clientAccount, serverAccount, {Namespace: "ops", Name: "of/another/form"}} {
		m.give(m.Proxy, m.authority.Issue(account))
		c := namedCaller{p, s.Dial, rig.SPIFFE(account)}
		caller := c.dial()
		caller.Send(rig.Get("a")) // and with no reply, so that the next caller needs another stream
		p.app.Receive(c.named(rig.Get("a")))
	}
	namedCaller{meshedPod: p, dial: func() *rig.Peer { return p.callPlain("") }}.open()
}

func TestHeaderComesAndGoesOnAnOpenConnection(t *testing.T) {
	eachNamedCaller(t, endpoints.InboundRule{}, func(_ *testing.T, c namedCaller) {
		caller, claiming := c.dial(), publicRequest("POST", claim, "Transfer-Encoding: chunked")+chunkedBody+claim+"\r\n\r\n"
		server := c.firstExchange(caller, claiming)
		c.changeRule(naming)
		caller.Send(publicRequest("GET", claim))
		server.Expect(c.named(publicRequest("GET")))
		server.Relay(rig.OK("ok"), caller)
		c.changeRule(endpoints.InboundRule{})
		exchange(caller, claiming, server)
	})
}

func TestRequestThatIsSentAgainNamesItsCallerOnce(t *testing.T) {
	eachNamedCaller(t, naming, func(_ *testing.T, c namedCaller) {
		caller, server := c.open()
		caller.Send(publicRequest("GET", claim))
		server.Expect(c.named(publicRequest("GET")))
		server.Close()
		c.app.Receive(c.named(publicRequest("GET"))).Relay(rig.OK("ok"), caller)
	})
}

func TestRequestThatCouldHideOrDropTheHeaderIsRefused(t *testing.T) {
	for request, cause := range map[string]fault.Cause{
		publicRequest("GET", "Via: a", " "+claim):                                fault.BadRequest,
		publicRequest("GET", "Via: a\r"+claim):                                   fault.BadRequest,
		publicRequest("GET", "Weir-Caller : forged"):                             fault.BadRequest,
		publicRequest("GET", "We\u0130r-Caller: forged"):                         fault.BadRequest,
		publicRequest("GET", "Via: a\n"+claim):                                   fault.AmbiguousRequest,
		publicRequest("GET", "Connection: Weir-Caller"):                          fault.AmbiguousRequest,
		publicRequest("GET", "Connection: a", "CONNECTION: b,\t\"weir_caller\""): fault.AmbiguousRequest,
		"CONNECT test:80 HTTP/1.1\r\nHost: test:80\r\n\r\n":                      fault.RequestDenied,
	} {
		t.Run(cause.String(), func(t *testing.T) {
			eachNamedCaller(t, naming, func(_ *testing.T, c namedCaller) {
				caller, server := c.open()
				caller.Send(request)
				caller.ExpectRefusal(cause)
				if server.Poll(); len(server.In) > 0 {
					t.Errorf("the application got %q", server.In)
				}
			})
		})
	}
}

func TestHTTP1TrailerCannotNameACallerWhereverItIsCut(t *testing.T) {
	head := publicRequest("POST", "Transfer-Encoding: chunked")
	for _, name := range []string{"weir_CALLER", "Grpc-Metadata-Weir-CALLER"} {
		trailers := "Weir-Callers: a\r\n" + name + ": forged\r\n\r\n"
		eachNamedCaller(t, naming, func(t *testing.T, c namedCaller) {
			for cut := range len(trailers) {
				d := &dialogue{pod: c.meshedPod, caller: c.dial()}
				d.ask(head + chunkedBody + trailers[:cut])
				d.ask(trailers[cut:])
				d.caller.ExpectRefusal(fault.BadRequest)
				for _, server := range d.servers {
					if bytes.Contains(server.In, []byte("CALLER:")) {
						t.Errorf("cut at %d, the application got %q", cut, server.In)
					}
				}
			}
		})
	}
}

func TestOtherHTTP1TrailersPass(t *testing.T) {
	eachNamedCaller(t, naming, func(_ *testing.T, c namedCaller) {
		caller, server := c.open()
		honest := publicRequest("POST", "Transfer-Encoding: chunked") + chunkedBody + "Weir-Callers:a\r\nWeir:b\r\nCaller:c\r\n\r\n"
		caller.Send(honest)
		server.Expect(c.named(honest))
	})
}

func TestHTTP2TrailerCannotNameACaller(t *testing.T) {
	for _, name := range []string{"weir_caller", "grpc-metadata-weir-caller"} {
		eachNamedCaller(t, naming, func(_ *testing.T, c namedCaller) {
			client, second := c.dial().Client(), strings.Replace(h2Post, "1", "3", 1)
			client.Say(h2Post, second)
			server := c.app.Accept().Server()
			server.Hear(c.namedFrame(h2Post), c.namedFrame(second))
			server.Pass(client, "headers 1 :status=200")
			client.Pass(server, "headers 1 checksum=1 end")
			client.Say("headers 3 " + name + "=forged end")
			server.Hear("reset 3 ...")
			client.Hear("reset 3 PROTOCOL_ERROR")
		})
	}
}

func TestHTTP2CONNECTIsOnlyForAWebSocketWhereCallersAreNamed(t *testing.T) {
	const extended = "headers %d :method=CONNECT :protocol=%s :scheme=http :path=/ :authority=test"
	eachNamedCaller(t, naming, func(_ *testing.T, c namedCaller) {
		client, webSocket := c.dial().Client(), fmt.Sprintf(extended, 1, "websocket")
		client.Say(webSocket + " weir-caller=forged")
		server := c.app.Accept().Server(http2.Setting{ID: http2.SettingEnableConnectProtocol, Val: 1})
		server.Hear(c.namedFrame(webSocket))
		server.Pass(client, "headers 1 :status=200", "data 1 hello")
		client.Say("headers 3 :method=CONNECT :authority=test:80 end")
		client.Hear("headers 3 :status=403 ...", "data 3 ... end")
		client.Say(fmt.Sprintf(extended, 5, "h2c"))
		client.Hear("headers 5 :status=403 ...")
		server.HearNothing()
	})
}

func TestCallerWhoseSidecarKnowsNoTrunksIsNamed(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p, inside := m.pod(naming), m.Endpoint()
	conn, err := net.Dial("tcp", p.outside.Address.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go unwrap(t, tls.Client(conn, m.oldTLS(clientAccount, "weir.v1.http")), inside)
	inside.Receive("weir.v1.http " + accepted).Send(publicRequest("GET", claim))
	p.app.Receive(namedCaller{id: rig.SPIFFE(clientAccount)}.named(publicRequest("GET")))
}

func TestNoWayToATunnelGetsAForgedHeaderToTheApplication(t *testing.T) {
	for _, ways := range []map[string]func(*dialogue, string){waysPastAnOpenRequest, waysPastDetection, waysThatNeedTheApplication} {
		for name, way := range ways {
			t.Run(name, func(t *testing.T) {
				eachNamedCaller(t, naming, func(t *testing.T, c namedCaller) {
					d := &dialogue{pod: c.meshedPod, caller: c.dial()}
					way(d, "GET /secret HTTP/1.1\r\nHost: test\r\n"+claim+"\r\n\r\n")
					if d.delivered("forged") || d.delivered("/secret") && !d.delivered(c.named(rig.Get("secret"))) {
						t.Errorf("the request was delivered as it was sent; the caller got %q", d.caller.In)
					}
				})
			})
		}
	}
}

func TestCallersAreNamedOnAPortThatIsDeclaredTCP(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.podWithoutRules()
	p.inbound.Apply(&endpoints.Inbound{Default: naming, Protocols: map[uint16]endpoints.Protocol{p.app.Address.Port(): endpoints.ProtocolTCP}})
	p.callPlain(publicRequest("GET", claim))
	p.app.Receive(publicRequest("GET"))
	m.Service(endpoints.ProtocolTCP, "", p.outside).Call(publicRequest("GET", claim))
	p.app.Receive(namedCaller{id: rig.SPIFFE(clientAccount)}.named(publicRequest("GET")))
	p.callPlain(applicationHello(t)).ExpectRefusal(fault.BadRequest)
}

func TestTunnelThatWasOpenBeforeTheHeaderIsReset(t *testing.T) {
	for name, open := range waysToOpenATunnel {
		t.Run(name, func(t *testing.T) {
			eachNamedCaller(t, endpoints.InboundRule{}, func(t *testing.T, c namedCaller) {
				d := &dialogue{pod: c.meshedPod, caller: c.dial()}
				open(d)
				c.changeRule(naming)
				d.ask(publicRequest("GET", claim))
				if d.delivered("forged") || d.caller.Err == nil {
					t.Errorf("the bytes passed: %t, and the caller got %v", d.delivered("forged"), d.caller.Err)
				}
			})
		})
	}
}

func TestWebSocketIsNamedInItsHandshakeAndOutlastsOtherChanges(t *testing.T) {
	eachNamedCaller(t, naming, func(_ *testing.T, c namedCaller) {
		caller := c.dial()
		caller.Send(strings.Replace(webSocketOffer, "Host", claim+"\r\nHost", 1))
		server := c.app.Receive(c.named(webSocketOffer))
		server.Relay(webSocketAccept, caller)
		for _, rule := range []endpoints.InboundRule{naming, {IdentityHeader: true, MaxRequests: 1}, {}} {
			c.changeRule(rule)
			caller.Relay("\x81\x00", server)
			server.Relay("\x81\x00", caller)
		}
	})
}

func TestRequestThatIsNamedAllocatesNothing(t *testing.T) {
	for _, request := range []string{publicRequest("GET", "Connection: keep-alive"), publicRequest("POST", "Transfer-Encoding: chunked") + chunkedBody + "\r\n"} {
		t.Run(fmt.Sprintf("%.4s", request), func(t *testing.T) {
			eachNamedCaller(t, naming, func(t *testing.T, c namedCaller) {
				caller, server := c.open()
				expectNoAllocations(t, caller, strings.Replace(request, "Host", claim+"\r\nHost", 1), server, c.named(request))
			})
		})
	}
}
