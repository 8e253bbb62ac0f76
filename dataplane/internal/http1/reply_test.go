package http1

import (
	"cmp"
	"strconv"
	"testing"
	"time"
)

const (
	ok200     = "HTTP/1.1 200 OK\r\n"
	empty     = "Content-Length: 0\r\n\r\n"
	nextReply = "HTTP/1.1 404 Not Found\r\n" + empty
)

var (
	toHead    = Request{Method: MethodHead}
	toConnect = Request{Method: MethodConnect}
	toUpgrade = Request{Upgrade: true}
	toHTTP10  = Request{Head: Head{HTTP10: true}}
)

var goodReplies = map[string]struct {
	to                 Request
	head, body, traits string
	forwarded          string // if that is not the head as it came
}{
	"length":                 {head: ok200 + "Content-Length: 5\r\n\r\n", body: "hello"},
	"same length twice":      {head: ok200 + "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", body: "x"},
	"chunked":                {head: ok200 + chunked + "\r\n", body: chunks},
	"gzip, then chunked":     {head: ok200 + "Transfer-Encoding: gzip, chunked\r\n\r\n", body: chunks},
	"no framing":             {head: ok200 + "\r\n", body: "all\r\n\r\nof it", traits: "closes unbounded"},
	"chunked is not last":    {head: ok200 + "Transfer-Encoding: chunked, gzip\r\n\r\n", body: chunks + "more", traits: "closes unbounded"},
	"no reason":              {head: "HTTP/1.1 200\r\n" + empty},
	"empty reason":           {head: "HTTP/1.1 200 \r\n" + empty},
	"unregistered status":    {head: "HTTP/1.1 999 Caf\xe9 closed\r\n" + empty},
	"bare LF":                {head: "HTTP/1.1 200 OK\nContent-Length: 1\n\n", body: "x"},
	"spelling and repeats":   {head: ok200 + "X-MiXed: 1\r\nSet-Cookie: a\r\nset-cookie: b\r\nOdd name: c\r\n" + empty},
	"close":                  {head: ok200 + "Connection: close\r\n" + empty, traits: "closes"},
	"HTTP/1.0":               {head: "HTTP/1.0 200 OK\r\n" + empty, traits: "1.0 closes"},
	"HTTP/1.0, keep-alive":   {head: "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n" + empty, traits: "1.0"},
	"to HTTP/1.0":            {to: toHTTP10, head: ok200 + empty, traits: "closes"},
	"to HTTP/1.0, agreed":    {to: toHTTP10, head: ok200 + "Connection: keep-alive\r\n" + empty},
	"to HEAD, with a length": {to: toHead, head: ok200 + "Content-Length: 5\r\n\r\n"},
	"to HEAD, chunked":       {to: toHead, head: ok200 + chunked + "\r\n"},
	"to HEAD, no framing":    {to: toHead, head: ok200 + "\r\n"},
	"304 with a length":      {head: "HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n"},
	"304, chunked":           {head: "HTTP/1.1 304 Not Modified\r\n" + chunked + "\r\n"},
	"204 with a length":      {head: "HTTP/1.1 204 No Content\r\nContent-Length: 5\r\n\r\n", traits: "irregular"},
	"100":                    {head: "HTTP/1.1 100 Continue\r\n\r\n", traits: "interim"},
	"103 to CONNECT":         {to: toConnect, head: "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", traits: "interim"},
	"101":                    {to: toUpgrade, head: "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n", traits: "tunnel"},
	"upgrade declined":       {to: toUpgrade, head: ok200 + "Content-Length: 1\r\n\r\n", body: "x"},
	"2xx to CONNECT":         {to: toConnect, head: ok200 + "Content-Length: 5\r\n\r\n", traits: "tunnel"},
	"CONNECT refused":        {to: toConnect, head: "HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\n", body: "no"},
	"event stream":           {head: ok200 + "Content-Type: Text/Event-Stream; charset=utf-8\r\n" + chunked + "\r\n", body: chunks, traits: "events"},
	"NTLM among challenges":  {head: "HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm=a, NTLM\r\n" + empty, traits: "login"},
	"a proxy's challenge":    {head: "HTTP/1.1 407 No\r\nProxy-Authenticate: Negotiate\r\n" + empty, traits: "login"},

	"204, chunked": {
		head:      "HTTP/1.1 204 No Content\r\n" + chunked + "A: b\r\n\r\n",
		forwarded: "HTTP/1.1 204 No Content\r\nA: b\r\n\r\n",
	},
	"length and chunked": {
		head: ok200 + "Content-Length: 3\r\n" + chunked + "\r\n", body: chunks, traits: "irregular",
		forwarded: ok200 + chunked + "\r\n",
	},
	"folded length and chunked": {
		head: ok200 + "Content-Length:\r\n 3\r\n" + chunked + "\r\n", body: chunks, traits: "irregular",
		forwarded: ok200 + chunked + "\r\n",
	},
	"space before a colon": {
		head: ok200 + "Content-Length \t: 1\r\n\r\n", body: "x",
		forwarded: ok200 + "Content-Length:   1\r\n\r\n",
	},
	"folded lines": {
		head:      ok200 + "A: b\r\n c\n\tContent-Length: 9\r\n" + empty,
		forwarded: ok200 + "A: b   c \tContent-Length: 9\r\n" + empty,
	},
	"folded coding": {
		head: ok200 + "Transfer-Encoding:\r\n chunked\r\n\r\n", body: chunks,
		forwarded: ok200 + "Transfer-Encoding:   chunked\r\n\r\n",
	},
}

var badReplies = map[string]struct {
	head string
	err  Error
}{
	"not HTTP, at once":       {"S", ErrStatusLine},
	"leading blank line":      {"\r\n" + ok200 + empty, ErrStatusLine},
	"HTTP/2":                  {"HTTP/2.0 200 OK\r\n\r\n", ErrStatusLine},
	"letter in the version":   {"HTTP/1.x 200 OK\r\n\r\n", ErrStatusLine},
	"no status":               {"HTTP/1.1\r\n\r\n", ErrStatusLine},
	"two digits":              {"HTTP/1.1 20 OK\r\n\r\n", ErrStatusLine},
	"four digits":             {"HTTP/1.1 2000\r\n\r\n", ErrStatusLine},
	"status below 100":        {"HTTP/1.1 099 OK\r\n\r\n", ErrStatusLine},
	"signed status":           {"HTTP/1.1 +20 OK\r\n\r\n", ErrStatusLine},
	"no colon":                {ok200 + "oops\r\n\r\n", ErrFieldName},
	"no name":                 {ok200 + ": a\r\n\r\n", ErrFieldName},
	"indented first field":    {ok200 + " " + empty, ErrFieldName},
	"bare CR in the reason":   {"HTTP/1.1 200 O\rK\r\n" + empty, ErrBareCR},
	"bare CR in a value":      {ok200 + "A: b\rSet-Cookie: c\r\n" + empty, ErrBareCR},
	"bare CR before a fold":   {ok200 + "A: b\r\r\n c\r\n" + empty, ErrBareCR},
	"NUL":                     {ok200 + "A: \x00\r\n" + empty, ErrNUL},
	"two lengths":             {ok200 + "Content-Length: 1\r\n" + empty, ErrLengthConflict},
	"negative length":         {ok200 + "Content-Length: -1\r\n\r\n", ErrLength},
	"length across a fold":    {ok200 + "Content-Length: 1\r\n 0\r\n\r\n", ErrLength},
	"two lengths and chunked": {ok200 + chunked + "Content-Length: 0\r\n" + empty, ErrLengthAndCoding},
	"chunked twice":           {ok200 + "Transfer-Encoding: chunked, chunked\r\n\r\n", ErrCoding},
	"chunked in HTTP/1.0":     {"HTTP/1.0 200 OK\r\n" + chunked + "\r\n", ErrCodingInHTTP10},
	"unasked upgrade":         {"HTTP/1.1 101 Switching Protocols\r\n\r\n", ErrUnaskedUpgrade},
}

func TestReplyIsFramedByItsStatusItsFieldsAndTheRequest(t *testing.T) {
	for name, c := range goodReplies {
		t.Run(name, func(t *testing.T) {
			got := readEveryWay(t, replyHead(c.to), c.head+c.body, nextReply)
			if got.err != nil || got.head == "" {
				t.Fatalf("no head: %v", got.err)
			}
			r := &got.reply
			equal(t, "status", strconv.Itoa(r.Status), c.head[9:12])
			equal(t, "forwarded head", withoutMisleading(got.head, *r), cmp.Or(c.forwarded, c.head))
			equal(t, "body", got.body, c.body)
			equal(t, "ended", got.ended, !r.Body.UntilClose())
			equal(t, "traits", traits(r.Head, map[string]bool{
				"interim": r.Interim(), "tunnel": r.Tunnel, "events": r.EventStream, "unbounded": r.Body.UntilClose(),
			}), c.traits)
		})
	}
}

func TestBadReplyIsRefusedByName(t *testing.T) {
	for name, c := range badReplies {
		t.Run(name, func(t *testing.T) {
			equal(t, "reading", readEveryWay(t, replyHead(Request{}), c.head, nextReply), reading{err: c.err})
		})
	}
}

func TestKeepAliveFieldGivesTheIdleTimeout(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"timeout=5":                   5 * time.Second,
		"max=100, Timeout=75":         75 * time.Second,
		"max=100":                     0,
		"timeout=":                    0,
		"timeout=-1":                  0,
		"timeout=9000000000000000000": 1 << 20 * time.Second,
	} {
		equal(t, value, read(replyHead(Request{}), ok200+"Keep-Alive: "+value+"\r\n"+empty).reply.IdleTimeout, want)
	}
}
