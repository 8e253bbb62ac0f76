package proxy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/otlp"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

// warmPair is a caller and its server, on warm connections.
type warmPair struct{ caller, server *rig.Peer }

func newWarmPair(s *rig.Listener, e *rig.Endpoint) warmPair {
	d := warmPair{caller: s.Call(rig.Get("warm"))}
	d.server = e.Accept()
	takeHead(d.server)
	d.server.Relay(rig.OK(""), d.caller)
	return d
}

// pass returns a request as it arrives.
func (d warmPair) pass(request string) string {
	d.caller.Send(request)
	head := takeHead(d.server)
	d.server.Relay(rig.OK(""), d.caller)
	return head
}

var withoutContext = []string{
	getWith("/a"),
	getWith("/a", "tracestate: a=1"),
	getWith("/a", "traceparent: nonsense", "TraceState: a=1"),
	getWith("/a", "traceparent: "+sampled, "traceparent: "+sampled),
}

func TestWithTracingOffNoByteChangesAndATapHasTheTraceID(t *testing.T) {
	r, s, e := detecting(t, "")
	d := newWarmPair(s, e)
	watcher := openTap(t, r, debugapi.Filter{})
	for i, request := range append([]string{sampledGet, getWith("/a", "TRACEPARENT:\t"+unsampled+" ")}, withoutContext...) {
		got, id := d.pass(request), (<-watcher.Events).TraceID
		if got != request || (id == callersTrace) != (i < 2) || (id == "") != (i >= 2) {
			t.Errorf("%q arrives as %q, with the trace %q", request, got, id)
		}
	}
	head := h2Post + " traceparent=" + sampled + " a=b end"
	s.Dial().Client().Say(head)
	e.Accept().Server().Hear(head)
}

func TestRequestThatGetsNoSpansIsUnchanged(t *testing.T) {
	for ratio, requests := range map[float64][]string{
		0: withoutContext,
		1: {getWith("/a", "traceparent: "+unsampled, "tracestate: a=1"), getWith("/otlp/v1/traces"), getWith(otlp.ExportMethod)},
	} {
		r, s, e := rig.HTTP(t, "")
		d := newWarmPair(s, e)
		c := collect(t, ratio, r.Proxy)
		for _, request := range requests {
			if got, spans := d.pass(request), c.take(); got != request || len(spans) > 0 {
				t.Errorf("%q arrives as %q, with %v", request, got, spans)
			}
		}
	}
}

func TestUnsampledRequestAllocatesNothing(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	d := newWarmPair(s, e)
	collect(t, 0, r.Proxy)
	pass := func(from *rig.Peer, message []byte, to *rig.Peer) {
		_, _ = from.Offer(message) // or nothing arrives
		to.In = to.In[:0]
		to.Await(func() bool { return len(to.In) == len(message) })
	}
	requests, reply := [][]byte{[]byte(rig.Get("a")), []byte(getWith("/a", "traceparent: "+unsampled))}, []byte(rig.OK("a"))
	both := func() {
		for _, request := range requests {
			pass(d.caller, request, d.server)
			pass(d.server, reply, d.caller)
		}
	}
	both()
	if n := rig.Allocations(both); n != 0 {
		t.Errorf("%d allocations", n)
	}
}

func TestNewTraceReplacesAnInvalidContext(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	d := newWarmPair(s, e)
	c := collect(t, 1, r.Proxy)
	seen := map[string]bool{callersTrace: true}
	for _, request := range withoutContext {
		got := d.pass(request)
		c.expect("", "GET service1: INTERNAL 0s", "  GET service1: CLIENT 0s")
		parent := asParent(c.find("weir.outcome="))
		if got != getWith("/a", "traceparent: "+parent) || seen[parent[3:35]] {
			t.Errorf("%q arrives as %q", request, got)
		}
		seen[parent[3:35]] = true
	}
	if got := d.pass(getWith("/a", "traceparent: 7c"+sampled[2:53]+"ff-later")); !strings.Contains(got, ": 00-"+callersTrace) || !strings.HasSuffix(got, "-03\r\n\r\n") {
		t.Errorf("a later version arrives as %q", got)
	}
}

func TestRatioIsTheShareThatBeginsATrace(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	d := newWarmPair(s, e)
	c := collect(t, 0.25, r.Proxy)
	changed := 0
	for range 2000 {
		if d.pass(rig.Get("a")) != rig.Get("a") {
			changed++
		}
	}
	// Chance goes 6.7 standard deviations out less than once in ten billion times.
	if spans := len(c.take()); changed < 500-130 || changed > 500+130 || spans != 2*changed {
		t.Errorf("%d requests were changed, and there are %d spans", changed, spans)
	}
}

func TestCalledSidecarDrawsOnlyForUnmeshedCallers(t *testing.T) {
	_, s, p := meshedPair(t, "")
	p.changeRule(endpoints.InboundRule{})
	c := collect(t, 1, p.sidecar)
	newWarmPair(s, p.app)
	c.expect("")
	caller := p.callPlain(rig.Get("a"))
	server := p.app.Accept()
	takeHead(server)
	server.Relay(rig.Reply(500, ""), caller)
	c.expect("", "GET: SERVER 0s 500", "  application: INTERNAL 0s 500")
	c.find("tls.established=false", "client.address=10.0.0.7", "weir.caller.account=")
}

func TestSignedRequestGetsSpansAndKeepsItsBytes(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	d := newWarmPair(s, e)
	c := collect(t, 1, r.Proxy)
	for request, parent := range map[string]string{
		getWith("/a", "traceparent: "+sampled, "Authorization: AWS4-HMAC-SHA256 SignedHeaders=host;traceparent, Signature=secret"): callersSpan,
		getWith("/a?X-Amz-SignedHeaders=host%3Btraceparent", "traceparent: "+sampled):                                              callersSpan,
		getWith("/a", "tracestate: a=1", `Signature-Input: sig=("@method" "TraceState")`):                                          "",
	} {
		if got := d.pass(request); got != request {
			t.Errorf("%q arrives as %q", request, got)
		}
		c.expect(parent, "GET service1: INTERNAL 0s", "  GET service1: CLIENT 0s")
	}
}

func TestRoutesFilterHasTheLastWordOnTraceparent(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	d := newWarmPair(s, e)
	collect(t, 1, r.Proxy)
	s.SetRules(endpoints.Rule{Backends: s.Only(), Filters: []endpoints.Filter{{RequestHeaders: &endpoints.HeaderChanges{Remove: []string{"TraceParent"}}}}})
	if got := d.pass(sampledGet); got != getWith("/a") {
		t.Errorf("got %q", got)
	}
}

func TestCallersCanAskForOnlySoManyTraces(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	d := newWarmPair(s, e)
	c := collect(t, 0, r.Proxy)
	for i := range observe.MaxFollowed + 1 {
		if unchanged := d.pass(sampledGet) == sampledGet; unchanged != (i == observe.MaxFollowed) {
			t.Fatalf("request %d is unchanged: %t", i, unchanged)
		}
		if i%500 == 0 {
			c.take()
		}
	}
	r.Advance(time.Second / observe.MaxFollowed)
	if got, counts := d.pass(sampledGet), c.Counts(); got == sampledGet || counts.Dropped != [otlp.Reasons]uint64{otlp.RateLimit: 1} {
		t.Errorf("got %q and %+v", got, counts)
	}
}

// Nothing empties the queue here, as with a collector that is stuck.
func TestRequestsPassUnchangedWhileTheQueueIsFull(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	d := newWarmPair(s, e)
	c := collect(t, 1, r.Proxy)
	traced := 0
	for ; d.pass(rig.Get("a")) != rig.Get("a"); traced++ {
		if traced > 5000 {
			t.Fatal("the queue has no end")
		}
	}
	if got, spans, counts := d.pass(sampledGet), c.take(), c.Counts(); got != sampledGet || len(spans) != 2*traced || counts.Dropped != [otlp.Reasons]uint64{otlp.QueueFull: 2} {
		t.Errorf("got %q, %d spans of %d requests, and %+v", got, len(spans), traced, counts)
	}
	t.Logf("the queue held %d spans", 2*traced)
}
