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

	doubtful = "doubtful irregular"
	unframed = "closes doubtful irregular unbounded unframed"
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
	status             int // if it is not where it belongs
}{
	"length":                 {head: ok200 + "Content-Length: 5\r\n\r\n", body: "hello"},
	"same length twice":      {head: ok200 + "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", body: "x", traits: "irregular"},
	"chunked":                {head: ok200 + chunked + "\r\n", body: chunks},
	"gzip, then chunked":     {head: ok200 + "Transfer-Encoding: gzip, chunked\r\n\r\n", body: chunks, traits: doubtful},
	"no framing":             {head: ok200 + "\r\n", body: "all\r\n\r\nof it", traits: "closes unbounded"},
	"chunked is not last":    {head: ok200 + "Transfer-Encoding: chunked, gzip\r\n\r\n", body: "\x1f\x8b" + chunks, traits: unframed},
	"no reason":              {head: "HTTP/1.1 200\r\n" + empty, traits: "irregular"},
	"empty reason":           {head: "HTTP/1.1 200 \r\n" + empty},
	"unregistered status":    {head: "HTTP/1.1 999 Caf\xe9 closed\r\n" + empty},
	"bare LF":                {head: "HTTP/1.1 200 OK\nContent-Length: 1\n\n", body: "x", traits: "irregular"},
	"spelling and repeats":   {head: ok200 + "X-MiXed: 1\r\nSet-Cookie: a\r\nset-cookie: b\r\na[b]: c\r\n" + empty},
	"close":                  {head: ok200 + "Connection: close\r\n" + empty, traits: "closes"},
	"HTTP/1.0":               {head: "HTTP/1.0 200 OK\r\n" + empty, traits: "1.0 closes"},
	"HTTP/1.0, keep-alive":   {head: "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n" + empty, traits: "1.0"},
	"to HTTP/1.0":            {to: toHTTP10, head: ok200 + empty, traits: "closes"},
	"to HTTP/1.0, agreed":    {to: toHTTP10, head: ok200 + "Connection: keep-alive\r\n" + empty},
	"to HEAD, with a length": {to: toHead, head: ok200 + "Content-Length: 5\r\n\r\n"},
	"to HEAD, chunked":       {to: toHead, head: ok200 + chunked + "\r\n"},
	"to HEAD, no framing":    {to: toHead, head: ok200 + "\r\n"},
	"304 with a length":      {head: "HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n"},
	"304, chunked":           {head: "HTTP/1.1 304 Not Modified\r\n" + chunked + "\r\n", traits: doubtful},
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

	"indented":              {head: "\r " + ok200 + empty, status: 200, traits: doubtful},
	"lower case":            {head: "http/1.1 200 OK\r\n" + empty, traits: "irregular"},
	"HTTP/0.9":              {head: "HTTP/0.9 200 OK\r\n" + empty, traits: "1.0 closes irregular"},
	"HTTP/2":                {head: "HTTP/2 204 OK\r\n\r\n", status: 204, traits: "irregular"},
	"padded status":         {head: "HTTP/1.1 \t+0404\tNo\r\n" + empty, status: 404, traits: "irregular"},
	"status with a point":   {head: "HTTP/1.1 404.1 No\r\n" + empty, traits: "irregular"},
	"control in the reason": {head: "HTTP/1.1 200 O\x01K\r\n" + empty, traits: "irregular"},
	"no status":             {head: "HTTP/1.1\r\n" + empty, status: 500, traits: unframed},
	"status below 100":      {head: "HTTP/1.1 099 OK\r\n" + empty, status: 500, traits: unframed},
	"four digits":           {head: "HTTP/1.1 2000 OK\r\n" + empty, status: 500, traits: unframed},

	"no colon":             {head: ok200 + "oops\r\n" + empty, traits: doubtful},
	"no name":              {head: ok200 + ": a\r\n" + empty, traits: doubtful},
	"space in a name":      {head: ok200 + "Odd name: c\r\n" + empty, traits: doubtful},
	"space before a colon": {head: ok200 + "Content-Length \t: 1\r\n\r\n", body: "x", traits: doubtful},
	"folded lines":         {head: ok200 + "A: b\r\n c\n\tContent-Length: 9\r\n" + empty, traits: doubtful},
	"folded coding":        {head: ok200 + "Transfer-Encoding:\r\n chunked\r\n\r\n", body: chunks, traits: unframed},
	"NUL":                  {head: ok200 + "A: \x00\r\n" + empty, traits: doubtful},
	"length behind a CR":   {head: ok200 + "A: b\r" + empty, body: "x", traits: unframed},

	"length with a plus":    {head: ok200 + "Content-Length: +1\r\n\r\n", body: "x", traits: doubtful},
	"list of equal lengths": {head: ok200 + "Content-Length: 1, 1\r\nContent-Length: 1\r\n\r\n", body: "x", traits: doubtful},
	"list of lengths":       {head: ok200 + "Content-Length: 1, 2\r\n\r\n", body: "xyz", traits: unframed},
	"lengths that differ":   {head: ok200 + "Content-Length: 1\r\nContent-Length: 0\r\n" + empty, body: "xyz", traits: unframed},
	"negative length":       {head: ok200 + "Content-Length: -1\r\n\r\n", body: "xyz", traits: unframed},
	"length and chunked":    {head: ok200 + "Content-Length: 3\r\n" + chunked + "\r\n", body: chunks, traits: doubtful},
	"length and identity":   {head: ok200 + "Transfer-Encoding: identity\r\n" + empty, traits: doubtful},
	"chunked in two fields": {head: ok200 + chunked + chunked + "\r\n", body: chunks, traits: "irregular"},
	"chunked and a space":   {head: ok200 + "Transfer-Encoding: chunked \r\n\r\n", body: chunks, traits: doubtful},
	"chunked in HTTP/1.0":   {head: "HTTP/1.0 200 OK\r\n" + chunked + "\r\n", body: chunks, traits: "1.0 closes irregular"},
	"chunked to HTTP/1.0":   {to: toHTTP10, head: ok200 + chunked + "\r\n", body: chunks, traits: "closes doubtful irregular"},
	"204, chunked":          {head: "HTTP/1.1 204 No Content\r\n" + chunked + "\r\n", traits: doubtful},
	"100, chunked":          {head: "HTTP/1.1 100 Continue\r\n" + chunked + "\r\n", traits: "interim irregular"},
	"unasked 101":           {head: "HTTP/1.1 101 Switching Protocols\r\n\r\n", traits: doubtful},
	"unasked upgrade":       {head: "HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n", traits: doubtful + " tunnel unframed"},

	"bare LFs in chunks": {head: ok200 + chunked + "\r\n", body: "1\na\n1;b\n\n\n0\nA: b\n\n", traits: doubtful},
	"odd extensions":     {head: ok200 + chunked + "\r\n", body: "1;\x00\r\na\r\n1 x\r\r\nb\r\n0\r\n\r\n", traits: doubtful},
	"odd trailers":       {head: ok200 + chunked + "\r\n", body: "0\r\noops\r\n: a\r\nA : b\r\n c\x01\r\n\r\n", traits: doubtful},
	"size with 0x":       {head: ok200 + chunked + "\r\n", body: "0x1\r\na\r\n0\r\n\r\n", traits: unframed},
	"chunk too long":     {head: ok200 + chunked + "\r\n", body: "1\r\nab\r\n0\r\n\r\n", traits: unframed},
}

var notReplies = map[string]string{
	"at once":            "S",
	"another protocol":   "RTSP/1.0 200 OK\r\n" + empty,
	"leading blank line": "\r\n" + ok200 + empty,
	"long indent":        "         ",
	"verdict":            "\xf7\x00",
	"indented verdict":   " \xf7\x00",
}

func TestReplyIsFramedByItsStatusItsFieldsAndTheRequest(t *testing.T) {
	for name, c := range goodReplies {
		t.Run(name, func(t *testing.T) {
			got := readEveryWay(t, replyHead(c.to), c.head+c.body, nextReply)
			if got.err != nil || got.head == "" {
				t.Fatalf("no head: %v", got.err)
			}
			r := &got.reply
			status, _ := strconv.Atoi(c.head[9:min(12, len(c.head))])
			equal(t, "status", r.Status, cmp.Or(c.status, status))
			equal(t, "head", got.head, c.head)
			equal(t, "body", got.body, c.body)
			equal(t, "ended", got.ended, !r.Body.UntilClose())
			equal(t, "traits", traits(r.Head, map[string]bool{
				"interim": r.Interim(), "tunnel": r.Tunnel, "events": r.EventStream, "unbounded": r.Body.UntilClose(),
				"doubtful": r.Doubtful, "unframed": r.Unframed(),
			}), c.traits)
		})
	}
}

func TestWhatDoesNotBeginLikeAReplyIsRefused(t *testing.T) {
	for name, stream := range notReplies {
		t.Run(name, func(t *testing.T) {
			equal(t, "reading", readEveryWay(t, replyHead(Request{}), stream, nextReply), reading{err: ErrStatusLine})
		})
	}
}

func TestIrregularInterimReplyMakesTheFinalOneIrregular(t *testing.T) {
	var (
		parser Parser
		r      Reply
	)
	for _, head := range []string{"HTTP/1.1 100 Continue\r\noops\r\n\r\n", ok200 + empty} {
		whole, _ := parser.Reply(&r, &Request{}, []byte(head), testLimit)
		equal(t, "whole and irregular", whole && r.Irregular, true)
	}
	equal(t, "doubtful", r.Doubtful, false)
}

func TestUnendedHeadIsAReplyIfItHasAFinalStatusLine(t *testing.T) {
	for part, status := range map[string]int{
		ok200 + "Content-Length: 0\r\n": 200,
		"HTTP/1.1 404\r\nA":             404,
		"HTTP/1.1 404":                  0,
		"HTTP/1.1 40\r\n":               0,
		"HTTP/1.1 100 Continue\r\n":     0,
		"":                              0,
	} {
		var r Reply
		equal(t, part, r.Unended([]byte(part)), status != 0)
		equal(t, "status", r.Status, status)
		equal(t, "all of it, and then the close", r.Size == len(part) && r.Unframed() && !r.Persistent, status != 0)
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
