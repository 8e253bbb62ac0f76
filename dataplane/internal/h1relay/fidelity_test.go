package h1relay_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

// These tests play each dialogue with no proxy and then through Weir: with the protocol declared and detected, and
// with the bytes whole, one by one and cut at seeded random points. After each step both sides must have seen the
// same. A step that is meant to differ says how and why with but.

// head joins a start line and fields.
func head(lines ...string) string { return strings.Join(lines, "\r\n") + "\r\n\r\n" }

func request(start string, fields ...string) string {
	return head(append([]string{start + " HTTP/1.1", "Host: test"}, fields...)...)
}

func reply(status string, fields ...string) string {
	return head(append([]string{"HTTP/1.1 " + status}, fields...)...)
}

func length(n int) string { return fmt.Sprint("Content-Length: ", n) }

func chunk(data string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(data), data) }

// noise is bytes of every value, in no order.
func noise(n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return string(data)
}

const (
	chunked   = "Transfer-Encoding: chunked"
	lastChunk = "0\r\n\r\n"
)

var (
	get, ok = rig.Get("a"), rig.OK("a")
	// A further exchange on the same connections shows that the proxy found the
	// ends of the messages before it.
	next, nextOK = calls(rig.Get("next")), answers(rig.OK("next"))
	nextRedialed = next.but(notShared, view{endpoint: redial + next.text})
)

// twice has an exchange come first on its connection, and then again.
func twice(request, reply string) dialogue {
	return dialogue{calls(request), answers(reply), calls(request), answers(reply), next, nextOK}
}

func TestHeadsPassByteForByte(t *testing.T) {
	cookie := func(name string, size int) string { return name + ": a=" + strings.Repeat("v", size) }
	compare(t, 0, map[string]dialogue{
		"case, order and repeats": twice(request("GET /", "X-MiXed-Case: 1", "b: 2", "x-mixed-case: 3"),
			rig.Reply(200, "a", "Set-Cookie: a=1", "ETAG: x", "set-cookie: b=2")),
		"odd values": twice(request("GET /", "Empty:", "Padded: \t a \t ", "Tight:a", "Text: é\xff\x01", "a[b]_c: 1"),
			rig.Reply(200, "a", "Empty:", "Padded: \t a \t ", "Text: é\xff\x01", "a[b]_c: 1")),
		"hop-by-hop fields": twice(request("GET /", "Connection: keep-alive, TE, X-Hop", "TE: trailers", "X-Hop: 1", "Proxy-Connection: keep-alive"),
			rig.Reply(200, "a", "Connection: keep-alive", "Keep-Alive: timeout=5, max=9")),
		"20 KB cookies":       twice(request("GET /", cookie("Cookie", 20_000)), rig.Reply(200, "a", cookie("Set-Cookie", 20_000))),
		"60 KB cookies":       twice(request("GET /", cookie("Cookie", 60_000)), rig.Reply(200, "a", cookie("Set-Cookie", 60_000))),
		"10,000 fields":       twice(request("GET /", strings.Repeat("a: b\r\n", 9999)+"a: b"), rig.Reply(200, "a", strings.Repeat("a: b\r\n", 9999)+"a: b")),
		"100 KB target":       twice(request("GET /"+strings.Repeat("t", 100_000)), ok),
		"raw target":          twice(request(`GET /é/../a//b?q={"x":[1]}&r=%zz|\^#f`), ok),
		"absolute target":     twice(request("GET http://other.test:81/a?b"), ok),
		"asterisk target":     twice(request("OPTIONS *", "Max-Forwards: 0"), ok),
		"no Host":             twice(head("GET / HTTP/1.1"), rig.Reply(400, "no Host")),
		"later minor version": twice(head("GET / HTTP/1.2", "Host: test"), head("HTTP/1.2 200 OK", length(0))),
		"no reason phrase":    twice(get, reply("200 ", length(0))),
		"odd reason phrase":   twice(get, reply("200 très\tbien  ", length(0))),
		"bare LF in a request": {
			calls("GET / HTTP/1.1\nHost: test\n\n"), answers(ok).but(notShared, view{ok, fin}), nextRedialed, nextOK,
		},
	})
}

func TestEveryMethodPassesWithOrWithoutABody(t *testing.T) {
	dialogues := make(map[string]dialogue)
	for method := range strings.FieldsSeq("GET POST PUT DELETE OPTIONS TRACE PATCH QUERY PROPFIND M-SEARCH head connect") {
		dialogues[method] = dialogue{
			calls(request(method + " /")), answers(ok),
			calls(request(method+" /", length(4)) + "body"), answers(ok),
			calls(request(method+" /", chunked) + chunk("body") + lastChunk), answers(ok), next, nextOK,
		}
	}
	compare(t, 0, dialogues)
}

func TestBodiesPassInEveryFraming(t *testing.T) {
	both := func(framing, body string) dialogue {
		return twice(request("POST /", framing)+body, reply("200 OK", framing)+body)
	}
	large, repeated := noise(300_000), request("POST /", length(1), length(1))+"a"
	compare(t, 0, map[string]dialogue{
		"empty":                  both(length(0), ""),
		"padded length":          both("content-LENGTH: \t0004 ", "body"),
		"large":                  both(length(len(large)), large),
		"looks like a message":   both(length(len(get+ok)), get+ok),
		"no chunks":              both(chunked, lastChunk),
		"small chunks":           both("transfer-encoding:CHUNKED", strings.Repeat(chunk("a"), 40)+lastChunk),
		"large chunks":           both(chunked, chunk(large)+chunk(lastChunk)+lastChunk),
		"odd chunk sizes":        both(chunked, "00A\r\n0123456789\r\n1 \r\na\r\n000\r\n\r\n"),
		"chunk extensions":       both(chunked, "1;a=b ; c=\"d;\\\"\"\r\na\r\n0;last\r\n\r\n"),
		"trailers":               both("Trailer: X-Sum\r\n"+chunked, chunk("a")+"0\r\nX-Sum: 1\r\nx-more:\r\n\r\n"),
		"length as a trailer":    both(chunked, "0\r\nContent-Length: 5\r\n\r\n"),
		"until close":            {calls(get), answers(reply("200 OK")), answers(ok), answers(large).andCloses()},
		"coded until close":      {calls(get), answers(reply("200 OK", "Transfer-Encoding: gzip") + lastChunk), answers("more").andCloses()},
		"request repeats length": {calls(repeated), answers(ok).but(notShared, view{ok, fin}), nextRedialed, nextOK},
		"coded request": {
			calls(request("POST /", "Transfer-Encoding: gzip", chunked) + chunk("a") + lastChunk),
			answers(ok).but(notShared, view{ok, fin}), nextRedialed, nextOK,
		},
	})
}

func TestStatusAndMethodDecideWhetherAReplyHasABody(t *testing.T) {
	dialogues := map[string]dialogue{
		"HEAD with a length":   twice(request("HEAD /"), reply("200 OK", length(5))),
		"HEAD with chunked":    twice(request("HEAD /"), reply("200 OK", chunked)),
		"HEAD with neither":    twice(request("HEAD /"), reply("404 Not Found")),
		"HEAD of events":       twice(request("HEAD /"), reply("200 OK", "Content-Type: text/event-stream")),
		"204":                  twice(get, reply("204 No Content")),
		"204 with length zero": twice(get, reply("204 No Content", length(0))),
		"304 with a length":    twice(get, reply("304 Not Modified", length(5))),
	}
	for _, status := range []int{201, 205, 206, 301, 400, 408, 426, 431, 500, 503, 599, 999} {
		dialogues[fmt.Sprint(status)] = twice(get, rig.Reply(status, "body"))
	}
	compare(t, 0, dialogues)
}

func TestSloppyReplyPassesAsItCameAndItsConnectionIsNotReused(t *testing.T) {
	chunks, dialogues := chunk("a")+lastChunk, make(map[string]dialogue)
	for name, sent := range map[string]string{
		"no reason phrase":     reply("200", length(0)),
		"odd status line":      head("HTTP/2.0  200\tOK", length(0)),
		"bare LFs":             "HTTP/1.1 200 OK\nContent-Length: 1\n\na",
		"repeated length":      reply("200 OK", length(1), length(1)) + "a",
		"repeated coding":      reply("200 OK", chunked, chunked) + chunks,
		"chunked in HTTP/1.0":  head("HTTP/1.0 200 OK", "Connection: keep-alive", chunked) + chunks,
		"204 with a length":    reply("204 No Content", length(5)),
		"sloppy interim reply": reply("100 Continue", chunked) + ok,
	} {
		dialogues[name] = dialogue{calls(get), answers(sent).but(notShared, view{sent, fin}), nextRedialed, nextOK}
	}
	compare(t, 0, dialogues)
}

func TestReplyWhoseEndIsAGuessRunsUntilTheNextRequestOrTheClose(t *testing.T) {
	chunks, dialogues := chunk("a")+lastChunk, make(map[string]dialogue)
	for name, sent := range map[string]string{
		"no colon":             rig.Reply(200, "a", "oops"),
		"folded line":          rig.Reply(200, "a", "A: b", "\tc"),
		"bare CR and NUL":      rig.Reply(200, "a", "A: b\rc\x00"),
		"space before a colon": reply("200 OK", "Content-Length : 1") + "a",
		"list of lengths":      reply("200 OK", "Content-Length: 1, 1") + "a",
		"length with chunked":  reply("200 OK", length(99), chunked) + chunks,
		"two codings":          reply("200 OK", "Transfer-Encoding: gzip, chunked") + chunks,
		"bare LFs in chunks":   reply("200 OK", chunked) + "1\na\n0\n\n",
		"304 with chunked":     reply("304 Not Modified", chunked),
		"unasked 101":          reply("101 Switching Protocols"),
	} {
		dialogues[name+", and a request"] = dialogue{
			calls(get), answers(sent), answers(lastChunk), next.but(notShared, view{endpoint: fin + redial + next.text}), nextOK,
		}
		dialogues[name+", and the close"] = dialogue{calls(get), answers(sent).andCloses()}
	}
	empty := reply("204 No Content", chunked)
	dialogues["the caller leaves"] = dialogue{calls(get), answers(empty), calls("").andCloses()}
	dialogues["the caller has asked for a close"] = dialogue{
		calls(get), answers(ok), calls(request("GET /", "Connection: close")).but(closeIsPerHop, view{endpoint: request("GET /")}),
		answers(empty).but(closeIsPerHop, view{reply("204 No Content", chunked, "Connection: close"), fin}), answers(lastChunk).andCloses(),
	}
	compare(t, 0, dialogues)
}

func TestReplyThatCannotBeFollowedRunsUntilTheClose(t *testing.T) {
	badChunk := reply("200 OK", chunked) + chunk("good") + "zz\r\n"
	compare(t, 0, map[string]dialogue{
		"two lengths":        {calls(get), answers(reply("200 OK", length(1), length(2)) + "abc"), answers(ok).andCloses()},
		"no status":          {calls(get), answers(reply("OK", length(1)) + "abc").andCloses()},
		"bad chunk":          {calls(get), answers(badChunk), answers(lastChunk + ok).andCloses()},
		"bad chunk, a reset": {calls(get), answers(badChunk), answers("").andResets()},
		"no blank line":      {calls(get), answers("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n").andCloses()},
	})
}

func TestInterimRepliesComeFromTheEndpointAlone(t *testing.T) {
	expecting, proceed := request("PUT /", "Expect: 100-continue", length(4)), reply("100 Continue")
	hints := reply("103 Early Hints", "Link: </a.css>")
	compare(t, 0, map[string]dialogue{
		"continue":                {calls(expecting), answers(proceed), calls("body"), answers(ok), next, nextOK},
		"caller tires of waiting": {calls(expecting), calls("body").after(time.Second), answers(proceed + ok), next, nextOK},
		"redirected with no body": {calls(expecting), answers(rig.Reply(307, "", "Location: /b")), calls("").andCloses()},
		"refused, and the body is sent anyway": {
			calls(expecting), answers(rig.Reply(401, "no")), calls("body").but(notShared, view{endpoint: "body" + fin}), nextRedialed, nextOK,
		},
		"refused with a close":     {calls(expecting), answers(rig.Reply(417, "no", "Connection: close")).andCloses()},
		"several, one by one":      {calls(get), answers(reply("102 Processing")), answers(hints), answers(reply("199 Other")), answers(ok), next, nextOK},
		"several, with the reply":  twice(get, proceed+hints+hints+ok),
		"before the reply to HEAD": twice(request("HEAD /"), hints+reply("200 OK", length(5))),
	})
}

func TestHTTP10KeepsItsVersionAndItsRules(t *testing.T) {
	get10, keptAlive := head("GET / HTTP/1.0"), head("GET / HTTP/1.0", "Connection: Keep-Alive")
	ok10 := head("HTTP/1.0 200 OK", length(1)) + "a"
	compare(t, 0, map[string]dialogue{
		"chunks all the same":  {calls(keptAlive), answers(reply("200 OK", chunked) + chunk("one") + lastChunk), answers("").andCloses()},
		"GET with no Host":     {calls(get10), answers(head("HTTP/1.0 200 OK") + "a").andCloses()},
		"HEAD with a Host":     {calls(head("HEAD / HTTP/1.0", "Host: test")), answers(reply("200 OK", length(5))).andCloses()},
		"POST":                 {calls(head("POST / HTTP/1.0", length(4)) + "body"), answers(ok10).andCloses()},
		"keep-alive agreed":    twice(keptAlive, head("HTTP/1.0 200 OK", "Connection: keep-alive", length(0))),
		"keep-alive declined":  {calls(keptAlive), answers(ok).andCloses()},
		"old server":           {calls(get), answers(ok10).andCloses()},
		"server slow to close": {calls(get10), answers(ok).but(closeIsPerHop, view{ok + fin, fin})},
		"interim reply":        {calls(get10), answers(reply("100 Continue")), answers(ok).andCloses()},
	})
}

func TestEachSideKeepsOrClosesItsOwnConnection(t *testing.T) {
	closing, lastReply := request("GET /", "Connection: close"), rig.Reply(200, "a", "Connection: close")
	hidden := calls(closing).but(closeIsPerHop, view{endpoint: request("GET /")})
	compare(t, 0, map[string]dialogue{
		"caller asks to close": {
			calls(get), answers(ok), hidden, answers(rig.Reply(200, "a", "Connection: keep-alive")).but(closeIsPerHop, view{caller: lastReply + fin}),
		},
		"caller asks an unknown server to close": {calls(closing), answers(lastReply).andCloses()},
		"both ask to close":                      {calls(get), answers(ok), hidden, answers(lastReply).andCloses()},
		"close among options":                    {calls(request("GET /", "Connection: TE, close", "TE: trailers")), answers(lastReply).andCloses()},
		"server asks to close":                   {calls(get), answers(lastReply).andCloses()},
		"idle caller leaves":                     {calls(get), answers(ok), calls("").andCloses().but(closeIsPerHop, view{})},
		"idle server leaves":                     {calls(get), answers(ok), answers("").andHalfCloses().but(closeIsPerHop, view{endpoint: fin}), nextRedialed},
		"both idle for a day": {
			calls(get), answers(ok), next.after(24*time.Hour).but(closeIsPerHop, view{endpoint: fin + redial + next.text}), nextOK,
		},
	})
}

func TestPipeliningCallerIsServedInOrder(t *testing.T) {
	post, peek := rig.Post("b"), request("HEAD /")
	upload, sized := request("PUT /", chunked)+chunk(noise(100_000))+lastChunk, reply("200 OK", length(5))
	lastReply := rig.Reply(200, "a", "Connection: close")
	compare(t, 0, map[string]dialogue{
		"mixed methods": {
			calls(get+post+peek+get).but(oneAtATime, view{endpoint: get}),
			answers(ok).but(oneAtATime, view{ok, post}),
			answers(ok).but(oneAtATime, view{ok, peek}),
			answers(sized).but(oneAtATime, view{sized, get}),
			answers(ok), next, nextOK,
		},
		"an upload behind a GET": {
			calls(get+upload).but(oneAtATime, view{endpoint: get}), answers(ok).but(oneAtATime, view{ok, upload}), answers(ok), next, nextOK,
		},
		"and then a FIN": {
			calls(get+post).andHalfCloses().but(oneAtATime, view{endpoint: get}),
			answers(ok).but(oneAtATime, view{ok, post + fin}), answers(ok).andCloses(),
		},
		"server closes after the first": {calls(get+post).but(oneAtATime, view{endpoint: get}), answers(lastReply).andCloses()},
	})
}

func TestBytesBetweenMessagesAreDropped(t *testing.T) {
	post := rig.Post("b")
	compare(t, 0, map[string]dialogue{
		"before a request": {calls("\r\n\n"+get).but(blankLinesDropped, view{endpoint: get}), answers(ok), next, nextOK},
		"after a request":  {calls(post+"\r\n").but(blankLinesDropped, view{endpoint: post}), answers(ok), next, nextOK},
		"before a reply":   {calls(get), answers("\r\n"+ok).but(blankLinesDropped, view{caller: ok}), next, nextOK},
		"after an interim reply": {
			calls(get), answers(reply("100 Continue")+"\r\n"+ok).but(blankLinesDropped, view{caller: reply("100 Continue") + ok}), next, nextOK,
		},
		"after a reply": {calls(get), answers(ok+rig.OK("forged")).but(strayBytesDropped, view{ok, fin}), nextRedialed, nextOK},
	})
}

func TestStreamsFlowAsTheyComeAndHaveNoDeadline(t *testing.T) {
	const day = 24 * time.Hour
	event := "data: 0123456789ab\n\n"
	compare(t, 0, map[string]dialogue{
		"long poll":     {calls(get), answers(ok).after(day), next, nextOK},
		"slow chunks":   {calls(get), answers(reply("200 OK", chunked)), answers("2\r\na").after(day), answers("b\r\n").after(day), answers(lastChunk), next, nextOK},
		"slow upload":   {calls(request("POST /", length(2))), calls("a").after(day), calls("b").after(day), answers(ok), next, nextOK},
		"slow reply":    {calls(get), answers(reply("200 OK", length(2))), answers("a").after(day), answers("b").after(day), next, nextOK},
		"caller leaves": {calls(get), answers(reply("200 OK", chunked) + chunk(event)), calls("").andCloses()},
		"events": {
			calls(get), answers(reply("200 OK", "Content-Type: text/event-stream", chunked)),
			answers(chunk(event)).after(time.Second), answers(chunk(event)).after(day),
			answers(lastChunk).but(closeIsPerHop, view{lastChunk, fin}), nextRedialed, nextOK,
		},
	})
}

func TestBodiesFlowBothWaysAtOnce(t *testing.T) {
	upload, download, large := request("POST /", chunked), reply("200 OK", chunked), noise(200_000)
	compare(t, 0, map[string]dialogue{
		"echo": {
			calls(upload), answers(download), calls(chunk("a")), answers(chunk("a")), calls(chunk(large)), answers(chunk(large)),
			calls(lastChunk), answers(lastChunk), next, nextOK,
		},
		"the reply ends first": {
			calls(upload + chunk("a")), answers(ok), calls(chunk(large)),
			calls(lastChunk).but(notShared, view{endpoint: lastChunk + fin}), nextRedialed, nextOK,
		},
		"the server half-closes after a sized reply": {
			calls(upload), answers(ok).andHalfCloses(), calls(chunk(large)), calls(lastChunk).andCloses(),
		},
		"the server half-closes to end its reply": {
			calls(upload), answers(reply("200 OK") + "a").andHalfCloses(), calls(chunk(large)), calls(lastChunk).andCloses(),
		},
	})
}

func TestHalfClosedCallerIsAnswered(t *testing.T) {
	large := noise(200_000)
	compare(t, 0, map[string]dialogue{
		"after a GET":      {calls(get).andHalfCloses(), answers(ok).after(time.Second).andCloses()},
		"after an upload":  {calls(request("POST /", length(len(large))) + large).andHalfCloses(), answers(rig.OK(large)).andCloses()},
		"inside an upload": {calls(request("POST /", length(9)) + "part").andHalfCloses(), answers(rig.Reply(400, "short")).andCloses()},
		"inside the reply": {calls(get), answers(reply("200 OK")), calls("").andHalfCloses(), answers(large).after(time.Hour).andCloses()},
		"with no reply":    {calls(get).andHalfCloses(), answers("").andCloses()},
	})
}

func TestBrokenMessageNeverLooksWhole(t *testing.T) {
	sized, inChunks := reply("200 OK", length(9))+"part", reply("200 OK", chunked)+chunk("part")
	compare(t, 0, map[string]dialogue{
		"sized reply closes":      {calls(get), answers(sized).andCloses()},
		"chunked reply closes":    {calls(get), answers(inChunks).andCloses()},
		"trailers are cut short":  {calls(get), answers(inChunks + "0\r\nX-Sum: 1\r\n").andCloses()},
		"unframed reply is reset": {calls(get), answers(reply("200 OK") + "part"), answers("").andResets()},
		"sized reply is reset":    {calls(get), answers(sized), answers("").andResets()},
		"upload closes":           {calls(request("POST /", chunked) + chunk("part")), calls("").andCloses()},
		"upload is reset":         {calls(request("POST /", length(9)) + "part"), calls("").andResets()},
	})
}

var (
	upgrade  = request("GET /chat", "Connection: keep-alive, Upgrade", "Upgrade: websocket")
	switched = reply("101 Switching Protocols", "Connection: Upgrade", "Upgrade: websocket")
	connect  = request("CONNECT other.test:443")
)

func TestUpgradeAndConnectBecomeTunnels(t *testing.T) {
	frame, large, established := "\x81\x02hi", noise(200_000), reply("200 Connection Established")
	compare(t, 1, map[string]dialogue{
		"a frame with the 101":    {calls(upgrade), answers(switched + frame), calls(large).after(24 * time.Hour), answers(large).andCloses()},
		"after other requests":    {calls(get), answers(ok), calls(upgrade), answers(switched), calls("GET /\x00\r\n\r\n"), answers(frame).andResets()},
		"with a body and a 100":   {calls(request("POST /", "Upgrade: x", length(4))), answers(reply("100 Continue")), calls("body"), answers(switched), calls(frame)},
		"101 with a length":       {calls(upgrade), answers(reply("101 Switching Protocols", length(1), chunked) + frame), calls(frame)},
		"unasked":                 {calls(get), answers(switched + frame), calls(frame)},
		"FIN before the 101":      {calls(upgrade).andHalfCloses(), answers(switched + frame), answers(frame).after(time.Hour).andCloses()},
		"CONNECT":                 {calls(connect), answers(established + "banner"), calls(large).andHalfCloses(), answers(large).andCloses()},
		"CONNECT in HTTP/1.0":     {calls(head("CONNECT other.test:443 HTTP/1.0")), answers(head("HTTP/1.0 200 OK")), calls(frame), answers(frame)},
		"CONNECT with a length":   {calls(connect), answers(reply("204 OK", length(1)) + frame).andHalfCloses(), calls(frame).andCloses()},
		"CONNECT with early data": {calls(connect + "\x16\x03\x01"), answers(established)},
		"CONNECT with early data that could begin a request": {
			calls(connect+"\r\nhello").but(oneAtATime, view{endpoint: connect}), answers(established).but(oneAtATime, view{established, "\r\nhello"}),
		},
	})
}

func TestDeclinedUpgradeAndConnectStayHTTP(t *testing.T) {
	compare(t, 0, map[string]dialogue{
		"upgrade ignored": twice(upgrade, ok),
		"upgrade offered": twice(get, rig.Reply(426, "a", "Upgrade: websocket", "Connection: Upgrade")),
		"CONNECT refused": twice(connect, rig.Reply(407, "who?", "Proxy-Authenticate: Basic")),
	})
}

func TestConnectionLoginKeepsItsConnection(t *testing.T) {
	login := func(challenge, credentials string) dialogue {
		return dialogue{
			calls(get), answers(rig.Reply(401, "", challenge)),
			calls(request("GET /", credentials+" one")), answers(rig.Reply(401, "", challenge+" two")),
			calls(request("GET /", credentials+" three")), answers(ok),
			next.after(time.Hour), nextOK, calls("").andCloses(),
		}
	}
	compare(t, 1, map[string]dialogue{
		"NTLM":              login("WWW-Authenticate: NTLM", "Authorization: NTLM"),
		"Negotiate":         login("Proxy-Authenticate: Basic, Negotiate", "Proxy-Authorization: Negotiate"),
		"with no challenge": {calls(request("GET /", "Authorization: Negotiate one")), answers(ok), next.after(time.Hour), nextOK, calls("").andCloses()},
	})
}
