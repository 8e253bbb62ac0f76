package proxy_test

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/otlp"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/trace"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	settings "github.com/weirmesh/weir/internal/mesh"
)

const (
	callersTrace = "5ca1ab1e0000000000000000deadbeef"
	callersSpan  = "00000000c0ffee01"
	sampled      = "00-" + callersTrace + "-" + callersSpan + "-01"
	unsampled    = "00-" + callersTrace + "-" + callersSpan + "-00"
)

func getWith(path string, fields ...string) string {
	return "GET " + path + " HTTP/1.1\r\n" + strings.Join(append([]string{"Host: test"}, fields...), "\r\n") + "\r\n\r\n"
}

var sampledGet = getWith("/a", "traceparent: "+sampled)

// collector reads spans with OpenTelemetry's own generated code.
type collector struct {
	*otlp.Exporter
	t       *testing.T
	batches chan []byte
	spans   []*tracepb.Span
}

func collect(t *testing.T, ratio float64, proxies ...*proxy.Proxy) *collector {
	c := &collector{t: t, batches: make(chan []byte, 1)}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a part would not decode
		c.batches <- body
	}))
	t.Cleanup(server.Close)
	c.Exporter = otlp.New(otlp.Config{
		Collector: settings.Collector{Address: server.Listener.Addr().String(), Path: settings.TracesPath},
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
		Resource: func() []trace.Attribute { return nil }, Log: slog.Default(),
	})
	for _, p := range proxies {
		p.Trace(&c.Queue, ratio)
	}
	return c
}

// take returns the spans that have ended since the last call.
func (c *collector) take() []*tracepb.Span {
	c.t.Helper()
	c.spans = nil
	c.Flush(c.t.Context())
	if len(c.batches) > 0 {
		body := <-c.batches
		var data tracepb.TracesData
		if err := proto.Unmarshal(body, &data); err != nil || strings.Contains(string(body), "secret") {
			c.t.Fatalf("%v in %q", err, body)
		}
		c.spans = data.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()
	}
	return c.spans
}

// expect takes the spans, which must be one trace below parent. A line has a span's
// name, its kind, its length by the rig's clock, and any error.
func (c *collector) expect(parent string, want ...string) {
	c.t.Helper()
	all := c.take()
	slices.SortStableFunc(all, func(a, b *tracepb.Span) int { return cmp.Compare(a.GetStartTimeUnixNano(), b.GetStartTimeUnixNano()) })
	var got []string
	var draw func(parent, indent string)
	draw = func(parent, indent string) {
		for _, s := range all {
			if hex.EncodeToString(s.GetParentSpanId()) != parent || !slices.Equal(s.GetTraceId(), all[0].GetTraceId()) {
				continue
			}
			failure := attribute(s, "error.type")
			if failed := s.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR; failed != (failure != "") {
				c.t.Errorf("%v", s)
			}
			got = append(got, indent+strings.TrimSpace(fmt.Sprint(s.GetName(), ": ", strings.TrimPrefix(s.GetKind().String(), "SPAN_KIND_"), " ",
				time.Duration(s.GetEndTimeUnixNano()-s.GetStartTimeUnixNano()), " ", failure)))
			draw(hex.EncodeToString(s.GetSpanId()), indent+"  ")
		}
	}
	draw(parent, "")
	if !slices.Equal(got, want) || len(got) != len(all) {
		c.t.Fatalf("of %d spans, got\n%s\nwant\n%s", len(all), strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// find returns the span that has all of these attributes, each as "key=value".
func (c *collector) find(attributes ...string) *tracepb.Span {
	c.t.Helper()
	for _, s := range c.spans {
		if !slices.ContainsFunc(attributes, func(a string) bool { key, value, _ := strings.Cut(a, "="); return attribute(s, key) != value }) {
			return s
		}
	}
	c.t.Fatalf("no span has %q: %v", attributes, c.spans)
	return nil
}

func attribute(s *tracepb.Span, key string) string {
	for _, a := range s.GetAttributes() {
		if a.GetKey() == key {
			value := a.GetValue().ProtoReflect()
			return value.Get(value.WhichOneof(value.Descriptor().Oneofs().Get(0))).String()
		}
	}
	return ""
}

func asParent(s *tracepb.Span) string {
	return fmt.Sprintf("00-%x-%x-01", s.GetTraceId(), s.GetSpanId())
}

// takeHead waits for an HTTP/1 request that has no body.
func takeHead(server *rig.Peer) string {
	server.Await(func() bool { return strings.HasSuffix(string(server.In), "\r\n\r\n") })
	head := string(server.In)
	server.In = nil
	return head
}

func TestCallBetweenSidecarsIsOneChainOfSpans(t *testing.T) {
	m, s, p := meshedPair(t, "")
	c := collect(t, 0, m.Proxy, p.sidecar)
	caller := s.Call(getWith("/a?key=secret", "TraceParent: "+sampled, "tracestate: a=secret", "Authorization: secret"))
	server := p.app.Accept()
	head := takeHead(server)
	server.Relay(rig.Reply(404, "none"), caller)
	c.expect(callersSpan,
		"GET service1: INTERNAL 0s 404",
		"  GET service1: CLIENT 0s 404",
		"    GET: SERVER 0s",
		"      application: INTERNAL 0s")
	c.find("url.full=http://service1/a", "network.peer.address=127.0.0.1", fmt.Sprint("network.peer.port=", p.outside.Address.Port()), "tls.established=true")
	inbound := c.find("weir.caller.namespace=shop", "weir.caller.account=client", "client.address=10.0.0.7", "url.path=/a",
		"http.request.method=GET", "http.response.status_code=404", "http.response.body.size=4", "weir.outcome=completed")
	last := c.spans[slices.IndexFunc(c.spans, func(s *tracepb.Span) bool { return s.GetName() == "application" })]
	if want := getWith("/a?key=secret", "tracestate: a=secret", "Authorization: secret", "traceparent: "+asParent(last)); head != want || head[len(head)-56:][:32] != callersTrace {
		t.Errorf("got %q, want %q", head, want)
	}
	if began := time.Unix(0, int64(inbound.GetStartTimeUnixNano())); time.Since(began).Abs() > time.Minute {
		t.Errorf("it began at %s", began)
	}
}

func TestQueueRetryAndDrainHaveSpans(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 retries.onStatus=503 timeouts.request=10s")
	c := collect(t, 0, r.Proxy)
	first := s.Call(rig.Get("first"))
	server := e.Receive(rig.Get("first"))
	caller := s.Call(sampledGet)
	r.Advance(time.Second)
	server.Relay(rig.OK(""), first)
	heads := []string{takeHead(server)}
	r.Advance(2 * time.Second)
	server.Send(rig.Reply(503, ""))
	heads = append(heads, takeHead(server))
	r.Advance(7 * time.Second)
	caller.ExpectRefusal(fault.RequestTimeout)
	r.Advance(4 * time.Second)
	server.Send(rig.OK("late"))
	r.Settle()
	c.expect(callersSpan,
		"GET service1: INTERNAL 10s request_timeout",
		"  queue: INTERNAL 1s",
		"  GET service1: CLIENT 2s 503",
		"  GET service1: CLIENT 11s request_timeout",
		"    drain: INTERNAL 4s")
	for i, attempt := range []*tracepb.Span{c.find("error.type=503", "http.request.resend_count="), c.find("http.request.resend_count=1")} {
		if want := getWith("/a", "traceparent: "+asParent(attempt)); heads[i] != want {
			t.Errorf("got %q, want %q", heads[i], want)
		}
	}
}

func TestDialThatFailsAndQueueThatIsLeftHaveSpans(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 timeouts.connect=1s retries.attempts=0")
	c := collect(t, 0, r.Proxy)
	e.Blackhole()
	s.Call(sampledGet)
	leaving := s.Call(sampledGet)
	r.Advance(100 * ms)
	leaving.Reset()
	r.Settle()
	c.expect(callersSpan, "GET service1: INTERNAL 100ms abandoned", "  queue: INTERNAL 100ms")
	r.Advance(900 * ms)
	c.expect(callersSpan, "GET service1: INTERNAL 1s connect_timeout", "  GET service1: CLIENT 1s connect_timeout", "    dial: INTERNAL 1s connect_timeout")
}

func TestAttemptThatTimesOutKeepsItsSpanBesideTheRetry(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	c := collect(t, 0, r.Proxy)
	s.SetRules(endpoints.Rule{
		Route: "HTTPRoute shop/web", Name: "slow", Backends: s.Only(),
		Timeouts: endpoints.RuleTimeouts{BackendRequest: new(time.Second)}, Retry: new(endpoints.RuleRetry),
	})
	s.Call(sampledGet)
	slow := e.Accept()
	head := takeHead(slow)
	e.Stop() // so that the retry is never sent
	r.Advance(time.Second)
	r.Advance(2 * time.Second)
	slow.Send(rig.OK("late"))
	r.Settle()
	c.take()
	c.find("weir.route=HTTPRoute shop/web", "weir.rule=slow")
	drained, retry := c.find("error.type=attempt_timeout", "weir.outcome="), c.find("error.type=connect_refused", "weir.outcome=")
	if !strings.Contains(head, asParent(drained)) || asParent(retry) == asParent(drained) || !slices.Equal(retry.GetParentSpanId(), drained.GetParentSpanId()) {
		t.Errorf("%q was sent, and the attempts are %v and %v", head, drained, retry)
	}
}

func TestReplyThatBreaksOffIsAnError(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	c := collect(t, 0, r.Proxy)
	caller := s.Call(strings.Replace(sampledGet, "GET", "PURGE", 1))
	server := e.Accept()
	takeHead(server)
	server.Relay("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart", caller)
	server.Close()
	r.Settle()
	c.expect(callersSpan, "HTTP service1: INTERNAL 0s connection_lost", "  HTTP service1: CLIENT 0s connection_lost")
	c.find("weir.outcome=broken", "http.response.status_code=200", "http.request.method=_OTHER", "http.request.method_original=PURGE")
}

func TestHTTP2AndGRPCHaveSpans(t *testing.T) {
	r, s, e := detecting(t, "")
	c := collect(t, 0, r.Proxy)
	client := s.Dial().Client()
	client.Say(h2Post + " traceparent=" + sampled + " tracestate=a=1 end")
	server := e.Accept().Server()
	head := server.Next()
	server.Pass(client, "headers 1 :status=500 end")
	c.expect(callersSpan, "POST service1: INTERNAL 0s 500", "  POST service1: CLIENT 0s 500")
	if want := h2Post + " tracestate=a=1 traceparent=" + asParent(c.find("weir.outcome=")) + " end"; head != want {
		t.Errorf("got %q, want %q", head, want)
	}

	for i, call := range []struct{ status, name, failure, attribute string }{
		{"0", "shop.Cart/Add", "", "rpc.response.status_code=OK"},
		{"5", "shop.Cart/Add", " NOT_FOUND", "rpc.method=shop.Cart/Add"},
		{"12", "grpc", " UNIMPLEMENTED", "rpc.method_original=shop.Cart/Add"},
	} {
		id := 3 + 2*i
		client.Say(strings.Replace(grpcCall(id, "/shop.Cart/Add"), " end", " traceparent="+sampled+" end", 1))
		server.Hear("headers ... traceparent=00-" + callersTrace + "-...")
		server.Pass(client, fmt.Sprintf("headers %d :status=200", id), fmt.Sprintf("headers %d grpc-status=%s end", id, call.status))
		c.expect(callersSpan, call.name+" service1: INTERNAL 0s"+call.failure, "  "+call.name+" service1: CLIENT 0s"+call.failure)
		c.find("rpc.system.name=grpc", call.attribute, "http.response.status_code=")
	}
}

func TestDeniedRequestIsTheCallersError(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{Allow: only(getHealth)})
	s := p.serviceWithTrunk()
	c := collect(t, 0, m.Proxy, p.sidecar)
	s.Call(sampledGet).ExpectRefusal(fault.RequestDenied)
	c.expect(callersSpan, "GET service1: INTERNAL 0s 403", "  GET service1: CLIENT 0s 403", "    GET: SERVER 0s")
	c.find("weir.outcome=refused", "weir.cause=request_denied", "weir.caller.account=client")
}

func TestMirrorsCopyIsAChildOfItsRequest(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	c := collect(t, 1, r.Proxy)
	shadow := r.Endpoint()
	mirror := &endpoints.Mirror{Service: r.Service(endpoints.ProtocolHTTP, "", shadow).ID, Numerator: 1, Denominator: 1}
	s.SetRules(endpoints.Rule{Route: "HTTPRoute shop/web", Backends: s.Only(), Filters: []endpoints.Filter{{Mirror: mirror}}})
	caller := s.Call(rig.Get("a"))
	server, copied := e.Accept(), shadow.Accept()
	takeHead(server)
	head := takeHead(copied)
	server.Relay(rig.OK(""), caller)
	copied.Send(rig.Reply(500, ""))
	r.Settle()
	c.expect("",
		"GET service1 HTTPRoute shop/web: INTERNAL 0s",
		"  GET service1: CLIENT 0s",
		"  mirror GET service2: INTERNAL 0s 500",
		"    GET service2: CLIENT 0s 500")
	if want := asParent(c.find("url.full=http://service2/a")); !strings.Contains(head, want) {
		t.Errorf("got %q, want %s", head, want)
	}
}

func TestAttemptThatTimesOutAndIsRetriedShowsItsDrain(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=2")
	c := collect(t, 0, r.Proxy)
	s.SetRules(endpoints.Rule{Backends: s.Only(), Timeouts: endpoints.RuleTimeouts{BackendRequest: new(time.Second)}, Retry: new(endpoints.RuleRetry)})
	caller, slow := s.Call(sampledGet), e.Accept()
	takeHead(slow)
	r.Advance(time.Second)
	second := e.Accept()
	takeHead(second)
	second.Relay(rig.OK("ok"), caller)
	r.Advance(5 * time.Second)
	slow.Send(rig.OK("late"))
	var drained time.Duration
	for _, span := range c.take() {
		if span.GetName() == "drain" {
			drained += time.Duration(span.GetEndTimeUnixNano() - span.GetStartTimeUnixNano())
		}
	}
	if drained != 5*time.Second {
		t.Errorf("the spans show %s of draining", drained)
	}
}

func TestAttemptHasThePathThatWasSent(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	c := collect(t, 0, r.Proxy)
	s.SetRules(endpoints.Rule{Backends: s.Only(), Filters: []endpoints.Filter{{Rewrite: &endpoints.Rewrite{Path: &endpoints.PathChange{Value: "/v2"}}}}})
	caller, server := s.Call(sampledGet), e.Accept()
	takeHead(server)
	server.Relay(rig.OK("ok"), caller)
	c.take()
	if got := attribute(c.find("url.path=/v2"), "url.full"); got != "http://service1/v2" {
		t.Errorf("url.full is %s", got)
	}
}

func TestCancellingAStreamThatHasRepliedIsNoError(t *testing.T) {
	r, s, e := detecting(t, "")
	c := collect(t, 1, r.Proxy)
	client := s.Dial().Client()
	client.Say(grpcCall(1, "/shop.Cart/Watch"))
	e.Accept().Server().Say("headers 1 :status=200", "data 1 abc")
	client.Say("reset 1 CANCEL")
	c.take()
	if span := c.find("weir.outcome=abandoned"); attribute(span, "error.type") != "" || span.GetName() != "shop.Cart/Watch service1" {
		t.Errorf("got %v", span)
	}
}

// A gRPC client opens no stream once it has a GOAWAY, and that is how the last spans leave a sidecar.
func TestProxyThatResumesAfterShutdownGreetsAnHTTP2CallerAndKeepsIt(t *testing.T) {
	m, s, p := meshedPair(t, "")
	m.BeginShutdown()
	resumed := make(chan error, 1)
	go func() { resumed <- m.Proxy.Resume(t.Context()) }()
	m.Await(func() bool { return len(resumed) > 0 })
	caller := s.Dial().Client()
	caller.Flush()
	server := p.app.Accept().Server()
	caller.HearNothing()
	caller.Pass(server, grpcCall(1, "/a.B/C"))
}
