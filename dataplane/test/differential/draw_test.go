package differential

import (
	"math/rand/v2"
	"net/http"
	"time"
)

// roomy is a limit on streams that no caller reaches.
const roomy = 250

type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (r dice) percent(p int) bool { return r.IntN(100) < p }

func oneOf[T any](r dice, choices ...T) T { return choices[r.IntN(len(choices))] }

// size favours small ones, and those about the size of a buffer or a window.
func (r dice) size() int {
	switch n := r.IntN(100); {
	case n < 8:
		return 0
	case n < 70:
		return r.IntN(2000)
	case n < 85:
		return oneOf(r, 4<<10, 16<<10, 32<<10, 64<<10) - 2 + r.IntN(5)
	case n < 98:
		return r.IntN(300 << 10)
	}
	return r.IntN(largest)
}

// pause now and then outlasts the proxy's short timers.
func (r dice) pause() time.Duration {
	switch n := r.IntN(100); {
	case n < 70:
		return 0
	case n < 98:
		return time.Duration(r.IntN(8000)) * time.Microsecond
	}
	return time.Duration(r.IntN(300)) * time.Millisecond
}

func drawPlan(seed uint64) *plan {
	r := newDice(seed, 0)
	p := &plan{workers: 1 + int(seed%2)}
	for _, speaks := range []protocol{http1, http1, http1, http1, http2, http2, tcp} {
		s := &service{habits: r.habits(speaks)}
		callers := 2 + r.IntN(8)
		if !s.oneThread && !s.smallBacklog && speaks != http2 {
			callers *= oneOf(r, 1, 1, 4)
		}
		for range callers {
			s.callers = append(s.callers, r.caller(p, s.habits))
		}
		p.services = append(p.services, s)
	}
	return p
}

func (r dice) habits(speaks protocol) habits {
	h := habits{protocol: speaks, declared: r.percent(30), endpoints: oneOf(r, 1, 1, 2, 3)}
	switch speaks {
	case http1:
		h.oneThread, h.smallBacklog = r.percent(20), r.percent(15)
		h.closes = oneOf(r, keepsAlive, keepsAlive, keepsAlive, closesSaying, closesSilently, closesIdle)
		h.idleLimit = time.Duration(oneOf(r, 2, 20, 100)) * time.Millisecond
	case http2:
		h.streamLimit, h.window = oneOf(r, 1, 2, 5, roomy), r.window()
	case tcp:
		h.oneThread, h.greets = r.percent(20), r.percent(50)
	}
	return h
}

// window is never under HTTP/2's first, which net/http enforces before its peer can know of it.
func (r dice) window() int { return oneOf(r, 65535, 100_000, 1<<20) }

func (r dice) caller(p *plan, h habits) caller {
	c := caller{window: r.window()}
	http10, connectsForEach := r.percent(15), r.percent(25)
	for range 1 + r.IntN(6) {
		batch := make([]*dialogue, 1)
		if h.protocol == http2 && r.percent(50) || h.closes == keepsAlive && !http10 && !connectsForEach && r.percent(20) {
			batch = make([]*dialogue, 2+r.IntN(5))
		}
		for i := range batch {
			d := &dialogue{id: len(p.dialogues), pause: r.pause()}
			switch h.protocol {
			case http1:
				d.http10, d.fresh, d.last = http10, connectsForEach, connectsForEach && r.percent(70)
				r.http1(d, h, len(batch) == 1)
			case http2:
				r.http2(d, h, len(batch) == 1)
			case tcp:
				d.talk = r.conversation()
			}
			batch[i], p.dialogues = d, append(p.dialogues, d)
		}
		c.batches = append(c.batches, batch)
	}
	return c
}

// exchange draws what the versions of HTTP have in common.
func (r dice) exchange(d *dialogue) {
	d.method = oneOf(r, http.MethodGet, http.MethodGet, http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPost, http.MethodPut)
	d.work, d.status, d.hints = r.pause(), http.StatusOK, !d.http10 && r.percent(5)
	if r.percent(20) {
		d.status = oneOf(r, 201, 204, 304, 404, 413, 500)
	}
	if d.method == http.MethodPost || d.method == http.MethodPut {
		d.request = r.body(d)
	}
	if d.status != http.StatusNoContent && d.status != http.StatusNotModified {
		d.reply = r.body(d)
	}
}

func (r dice) body(d *dialogue) body {
	if d.http10 || r.percent(60) {
		return body{framing: sized, size: r.size()}
	}
	return body{framing: chunked, size: r.size(), trailers: r.percent(30)}
}

// quit leaves the dialogue whole if it has no such stage.
func (r dice) quit(d *dialogue, how ending, stages ...stage) {
	q := quit{theCaller, oneOf(r, stages...), how}
	switch q.stage {
	case inUpload:
		if d.request.size < 2 {
			return
		}
	case inReply:
		if d.reply.size < 2 || d.method == http.MethodHead {
			return
		}
		q.who = oneOf(r, theCaller, theServer)
	case beforeReply:
		if d.method == http.MethodPost { // which nobody may send again
			q.who = oneOf(r, theCaller, theServer)
		}
	default:
	}
	d.quit = q
}

func (r dice) http1(d *dialogue, h habits, alone bool) {
	r.exchange(d)
	if r.percent(10) {
		d.sloppy = oneOf(r, bareLineFeeds, noReason, foldedLine, rawBytes, blankLine)
	}
	if !alone {
		return
	}
	if d.reply.framing != bodiless && r.percent(10) {
		d.reply = body{framing: unsized, size: d.reply.size}
	}
	uploads := d.request.size > 0
	d.expects = uploads && !d.http10 && r.percent(20)
	switch n := r.IntN(100); {
	case n < 20:
		d.expects = false
		r.quit(d, oneOf(r, byFIN, byReset), inHead, inUpload, inUpload, atOnce, beforeReply, inReply, inReply)
	case n < 28:
		d.halfClose = true
	case n < 36:
		*d = dialogue{id: d.id, pause: d.pause, fresh: d.fresh, talk: r.conversation()}
		d.takeover = oneOf(r, byUpgrade, byUpgrade, byConnect, byReply, byRequest)
		d.method = map[takeover]string{byUpgrade: "GET", byConnect: "CONNECT", byReply: "POST", byRequest: "SOURCE"}[d.takeover]
	case n < 55 && uploads:
		d.early = oneOf(r, lingers, leavesUnread)
		if h.closes == keepsAlive && !d.expects && !d.last && d.reply.framing != unsized && r.percent(50) {
			d.early = readsOn
		} else if d.reply.framing == unsized { // a reset would leave its end in doubt
			d.early = lingers
		}
	}
	// A request that may not be sent again would race with the server's close, with no proxy too.
	if (h.closes == closesSilently || h.closes == closesIdle) && !d.idempotent() {
		d.fresh = true
	}
}

func (d *dialogue) idempotent() bool {
	return d.method == http.MethodGet || d.method == http.MethodHead || d.method == http.MethodPut
}

func (r dice) http2(d *dialogue, h habits, alone bool) {
	r.exchange(d)
	d.goAway = r.percent(4)
	switch n := r.IntN(100); {
	case n < 20:
		r.quit(d, byStreamReset, inUpload, atOnce, beforeReply, inReply)
		if alone && d.quit.who == theCaller {
			d.quit.how = oneOf(r, byStreamReset, byFIN, byReset)
		}
	case n < 45:
		*d = dialogue{id: d.id, pause: d.pause, goAway: d.goAway, method: http.MethodPost, grpc: true, takeover: byStream, talk: r.conversation()}
		if d.talk.how == byReset { // which may overtake what the sender has queued
			d.talk.parting = 0
		}
		if d.talk.ender == theServer { // it cannot half-close
			d.talk.lastWord = 0
		}
	case n < 60 && d.request.size > 0:
		d.early = leavesUnread
	}
	// net/http ends the whole connection for trailers that cross its reset of their stream.
	if d.early != notEarly || h.streamLimit < roomy {
		d.request.trailers = false
	}
}

func (r dice) conversation() conversation {
	c := conversation{ender: oneOf(r, theCaller, theServer), how: oneOf(r, byFIN, byFIN, byReset), parting: r.size()}
	for range r.IntN(4) {
		c.rounds = append(c.rounds, oneOf(r, round{caller: r.size()}, round{server: r.size()}, round{r.size(), r.size()}))
	}
	if c.how == byFIN {
		c.lastWord = r.size()
		return c
	}
	// A reset waits for a byte that shows that nothing else is on its way.
	if c.ender == theCaller {
		c.rounds = append(c.rounds, round{caller: 1}, round{server: 1})
	} else {
		c.rounds = append(c.rounds, round{server: 1}, round{caller: 1})
	}
	return c
}
