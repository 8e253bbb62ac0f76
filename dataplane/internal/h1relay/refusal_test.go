package h1relay_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const (
	maxHead     = 128 << 10
	headTimeout = 30 * time.Second
)

func start(t *testing.T, protocol endpoints.Protocol, cfg rig.Config) (*rig.Rig, *rig.Listener, *rig.Endpoint) {
	r := rig.New(t, cfg)
	e := r.Endpoint()
	return r, r.Service(protocol, "", e), e
}

func eachProtocol(t *testing.T, test func(*testing.T, endpoints.Protocol)) {
	for _, protocol := range []endpoints.Protocol{endpoints.ProtocolHTTP, endpoints.ProtocolAuto} {
		t.Run(string(protocol), func(t *testing.T) { test(t, protocol) })
	}
}

func sendCut(p *rig.Peer, cut cutter, text string) {
	for _, piece := range cut(text) {
		p.Send(string(piece))
	}
}

func expectNamed(t *testing.T, p *rig.Peer, cause fault.Cause, detail error) {
	t.Helper()
	if body := p.ExpectRefusal(cause); !strings.Contains(body, detail.Error()) {
		t.Fatalf("the refusal says %q, want %q in it", body, detail)
	}
}

// padded is a head of exactly size bytes.
func padded(size int, lines ...string) string {
	return head(append(lines, "Pad: "+strings.Repeat("p", size-len(head(append(lines, "Pad: ")...))))...)
}

func TestAmbiguousRequestIsRefusedByNameAndReachesNoEndpoint(t *testing.T) {
	t.Parallel()
	post := func(fields ...string) string { return request("POST /", fields...) }
	for name, c := range map[string]struct {
		head string
		want http1.Error
	}{
		"two lengths":           {post(length(1), length(2)), http1.ErrLengthConflict},
		"list of lengths":       {post("Content-Length: 1, 1"), http1.ErrLength},
		"signed length":         {post("Content-Length: +1"), http1.ErrLength},
		"empty length":          {post("Content-Length:"), http1.ErrLength},
		"huge length":           {post("Content-Length: 18446744073709551617"), http1.ErrLength},
		"length with chunked":   {post(length(5), chunked), http1.ErrLengthAndCoding},
		"chunked is not last":   {post("Transfer-Encoding: chunked, gzip"), http1.ErrCoding},
		"chunked twice":         {post(chunked, chunked), http1.ErrCoding},
		"disguised chunked":     {post("Transfer-Encoding: \vchunked"), http1.ErrCoding},
		"chunked in HTTP/1.0":   {head("POST / HTTP/1.0", chunked), http1.ErrCodingInHTTP10},
		"space before a colon":  {post("Transfer-Encoding : chunked"), http1.ErrSpaceBeforeColon},
		"folded line":           {post("A: b", " Content-Length: 1"), http1.ErrFolded},
		"no colon":              {post("Content-Length 1"), http1.ErrFieldName},
		"bare CR":               {post("A: b\rContent-Length: 1"), http1.ErrBareCR},
		"NUL":                   {post("A: b\x00"), http1.ErrNUL},
		"space in the target":   {request("GET /a b"), http1.ErrTarget},
		"control in the target": {request("GET /\x1b[2J"), http1.ErrTarget},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, protocol endpoints.Protocol, cut cutter) {
				_, s, e := start(t, protocol, rig.Config{})
				refused := func(caller *rig.Peer) {
					sendCut(caller, cut, c.head+rig.Get("smuggled"))
					expectNamed(t, caller, fault.BadRequest, c.want)
					caller.ExpectFIN()
				}
				refused(s.Dial())
				e.ExpectNoDial()

				later := s.Call(get)
				server := e.Receive(get)
				server.Relay(ok, later)
				refused(later)
				server.ExpectSilence()
				if got := s.Figures().Stats.Errors[fault.BadRequest]; got != 2 {
					t.Errorf("%d refusals were counted, want 2", got)
				}
			})
		})
	}
}

func TestBadChunkIsRefusedAndItsRequestNeverCompletes(t *testing.T) {
	t.Parallel()
	upload := request("POST /", chunked) + chunk("good")
	for name, c := range map[string]struct {
		rest string
		want http1.Error
	}{
		"no size":          {"\r\n", http1.ErrChunkSize},
		"prefixed size":    {"0x1\r\na\r\n", http1.ErrChunkSize},
		"negative size":    {"-1\r\n", http1.ErrChunkSize},
		"overflowing size": {"10000000000000001\r\na\r\n", http1.ErrChunkSize},
		"LF in extension":  {"1;a\nb\r\na\r\n", http1.ErrChunkSize},
		"long chunk":       {"1\r\nab\r\n", http1.ErrChunkEnd},
		"bad trailer":      {"0\r\n" + get, http1.ErrTrailer},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, protocol endpoints.Protocol, cut cutter) {
				_, s, e := start(t, protocol, rig.Config{})
				expectNamed(t, s.Call(upload+c.rest+lastChunk), fault.BadRequest, c.want)
				e.ExpectNoDial()

				caller := s.Call(upload)
				server := e.Receive(upload)
				sendCut(caller, cut, c.rest+lastChunk)
				expectNamed(t, caller, fault.BadRequest, c.want)
				caller.ExpectFIN()
				server.Await(func() bool { return false })
				if server.Err == nil || len(server.In) >= len(c.rest) {
					t.Errorf("the endpoint received %q and then %v", server.In, server.Err)
				}
			})
		})
	}
}

func TestBadRequestBehindAGoodOneWaitsItsTurn(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=10") // with no bound, the server would get it
	caller := s.Call(get + "\x16\x03\x01")
	server := e.Receive(get)
	caller.ExpectSilence()
	server.Relay(ok, caller)
	expectNamed(t, caller, fault.BadRequest, http1.ErrRequestLine)
	caller.ExpectFIN()
	server.ExpectSilence()
}

func TestHeadThatEndsEarlyIsRefused(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol endpoints.Protocol) {
		for _, part := range []string{"GET /a HT", "GET /a HTTP/1.1\r\nHost: test\r\n"} {
			_, s, e := start(t, protocol, rig.Config{})
			caller := s.Call(part)
			caller.CloseWrite()
			if protocol == endpoints.ProtocolAuto && !strings.Contains(part, "\n") { // it never showed itself to be HTTP
				e.Receive(part).ExpectFIN()
				continue
			}
			caller.ExpectRefusal(fault.BadRequest)
			e.ExpectNoDial()
		}
	})
}

func TestHeadsPassAtTheLimitAndNotOneByteOver(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]int{"default": maxHead, "lowered": 1 << 10, "raised": 300_000} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, protocol endpoints.Protocol, cut cutter) {
				_, s, e := start(t, protocol, rig.Config{MaxHeadBytes: limit})
				target := func(size int) string { return request("GET /" + strings.Repeat("t", size-len(request("GET /")))) }
				for _, over := range []string{padded(limit+1, "GET / HTTP/1.1"), target(limit + 1), target(2 * limit)} {
					caller := s.Dial()
					sendCut(caller, cut, over)
					caller.ExpectRefusal(fault.HeadTooLarge)
					caller.ExpectFIN()
				}
				e.ExpectNoDial()

				caller, fullReply := s.Dial(), padded(limit, "HTTP/1.1 204 No Content")
				sendCut(caller, cut, target(limit))
				server := e.Receive(target(limit))
				sendCut(server, cut, fullReply)
				caller.Expect(fullReply)

				sendCut(caller, cut, padded(limit, "GET / HTTP/1.1"))
				server.Expect(padded(limit, "GET / HTTP/1.1"))
				over := padded(limit+1, "HTTP/1.1 204 No Content")
				sendCut(server, cut, over[:limit-1])
				caller.ExpectSilence()
				server.Send(over[limit-1:])
				caller.ExpectRefusal(fault.ReplyHeadTooLarge)
			})
		})
	}
}

func TestWhatIsNoReplyIsRefusedByNameAndTheCallerCarriesOn(t *testing.T) {
	t.Parallel()
	for name, sent := range map[string]string{
		"another protocol":             "SSH-2.0-server\r\n",
		"a verdict":                    "\xf7\x02",
		"a verdict after a blank line": "\r\n\xf7\x02",
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, protocol endpoints.Protocol, cut cutter) {
				r, s, e := start(t, protocol, rig.Config{})
				caller := s.Call(get)
				server := e.Receive(get)
				for _, piece := range cut(sent) {
					_, _ = server.Offer(piece) // fails once the proxy has seen enough
					r.Settle()
				}
				expectNamed(t, caller, fault.BadReply, http1.ErrStatusLine)
				caller.Send(get)
				e.Receive(get).Relay(ok, caller)
			})
		})
	}
}

func TestSloppyReplyNeverTakesThePipelinedOnesBehindIt(t *testing.T) {
	good, empty := reply("200 OK", chunked)+chunk("good"), reply("204 No Content", chunked)
	refused := func(caller *rig.Peer) { expectNamed(t, caller, fault.BadReply, http1.ErrUnframed) }
	for sent, check := range map[string]func(caller *rig.Peer){
		reply("200 OK", length(1), length(2)) + "a": refused,
		switched:        refused,
		good + "zz\r\n": func(caller *rig.Peer) { caller.Expect(good); caller.ExpectFIN() },
		empty:           func(caller *rig.Peer) { caller.Expect(empty); caller.ExpectSilence() },
	} {
		_, s, e := rig.HTTP(t, "pool.maxConnections=1 pool.pipelineDepth=2 pool.sharing=Always")
		first, server := keptAlive(s, e)
		first.Relay(get, server)
		second := s.Call(rig.Get("secret"))
		server.Expect(rig.Get("secret"))
		server.Send(sent + rig.OK("secret"))
		check(first)
		e.Receive(rig.Get("secret")).Relay(rig.OK("secret"), second)
	}
}

func TestTrickledHeadTimesOutFromItsFirstByte(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol endpoints.Protocol) {
		for _, begun := range []string{"GET /", "GET / HTTP/1.1\r\nA: "} {
			r, s, e := start(t, protocol, rig.Config{})
			caller := s.Call(begun)
			for range 3 {
				r.Advance(headTimeout/3 - time.Millisecond)
				caller.Send("a")
			}
			r.Advance(3*time.Millisecond - 1)
			caller.ExpectSilence()
			r.Advance(1)
			caller.ExpectRefusal(fault.HeadTimeout)
			caller.ExpectFIN()
			if spare := e.Poll(); spare != nil { // dialled in case the server speaks first
				spare.Poll()
				if len(spare.In) > 0 {
					t.Errorf("the endpoint received %q", spare.In)
				}
			}
		}
	})
}

func TestHeadTimeoutStartsAfreshForEachRequest(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.idleTimeout=24h")
	caller := s.Call(get + get[:9])
	server := e.Receive(get)
	r.Advance(time.Hour) // the second head is not being waited for yet
	server.Relay(ok, caller)
	for range 2 {
		r.Advance(headTimeout - 1)
		caller.Send(get[9:])
		server.Expect(get)
		server.Relay(ok, caller)
		r.Advance(time.Hour)
		caller.Send(get[:9])
	}
	r.Advance(headTimeout)
	caller.ExpectRefusal(fault.HeadTimeout)
}

func TestRefusalReachesACallerThatIsStillSending(t *testing.T) {
	t.Parallel()
	more := strings.Repeat("m", 16<<20) // more than the kernel would hold
	upload := request("POST /", length(len(more)))
	for cause, provoke := range map[fault.Cause]func(*rig.Rig, *rig.Listener, *rig.Endpoint) *rig.Peer{
		fault.BadRequest: func(_ *rig.Rig, s *rig.Listener, _ *rig.Endpoint) *rig.Peer {
			return s.Call(request("POST /", length(1), length(2)))
		},
		fault.HeadTooLarge: func(_ *rig.Rig, s *rig.Listener, _ *rig.Endpoint) *rig.Peer { return s.Call("GET /") },
		fault.HeadTimeout: func(r *rig.Rig, s *rig.Listener, _ *rig.Endpoint) *rig.Peer {
			defer r.Advance(headTimeout)
			return s.Call("GET /")
		},
		fault.BadReply: func(_ *rig.Rig, s *rig.Listener, e *rig.Endpoint) *rig.Peer {
			caller := s.Call(upload)
			e.Receive(upload).Send("nonsense")
			return caller
		},
	} {
		t.Run(cause.String(), func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, protocol endpoints.Protocol) {
				caller := provoke(start(t, protocol, rig.Config{}))
				caller.Send(more)
				caller.ExpectRefusal(cause)
				caller.ExpectFIN()
			})
		})
	}
}

func TestRefusedCallerThatNeverStopsIsCutOffAfterFiveSeconds(t *testing.T) {
	r, s, _ := rig.HTTP(t, "")
	caller := s.Call("\x00")
	r.Advance(5*time.Second - 1)
	caller.Send("more")
	caller.Send("more")
	r.Advance(1)
	if !r.Await(func() bool {
		_, err := caller.Offer([]byte("more"))
		return errors.Is(err, unix.EPIPE)
	}) {
		t.Error("the connection is still open")
	}
}
