package differential

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"
)

// verdict is what a caller makes of its connection after a dialogue.
type verdict int

const (
	spent verdict = iota
	reusable
	unanswered // it ended before any byte of a reply
)

// callHTTP1 keeps one connection. As real clients do, it replaces one that it sees to be closed,
// and sends an idempotent request again if a used one ends with no reply.
func (w *world) callHTTP1(c caller, to netip.AddrPort) {
	var kept *socket
	for _, batch := range c.batches {
		first := w.records[batch[0].id]
		time.Sleep(first.pause)
		result := unanswered
		if kept != nil && !first.fresh && kept.open() {
			result = w.playBatch(batch, kept)
			if result == unanswered && (len(batch) > 1 || !first.idempotent()) {
				result = spent
			}
		}
		if result == unanswered {
			if kept != nil {
				kept.end(byFIN)
			}
			first.caller.forget()
			var err error
			if kept, err = dial(w.ctx, to); err != nil {
				first.caller.failed("no connection", err)
				continue
			}
			result = w.playBatch(batch, kept)
		}
		if result != reusable {
			kept.end(byFIN)
		}
	}
	if kept != nil {
		kept.end(byFIN)
	}
}

// playBatch reads while it writes.
func (w *world) playBatch(batch []*dialogue, s *socket) (result verdict) {
	var sending sync.WaitGroup
	proceed := newSignal()
	defer proceed.raise()
	sending.Go(func() {
		for _, d := range batch {
			d.sendRequest(s, proceed)
		}
	})
	for _, d := range batch {
		r := w.records[d.id]
		if r.quit.mayNotArrive() {
			sending.Wait()
			s.end(r.quit.how)
			r.caller.saw("it left")
			return spent
		}
		if r.takeover == byReply || r.takeover == byRequest {
			sending.Wait()
		}
		if result = r.readReply(s, proceed); result != reusable {
			s.end(byFIN)
			return result
		}
	}
	sending.Wait()
	return result
}

func (d *dialogue) requestHead() []byte {
	target, version, fields := fmt.Sprint("/", d.id), "1.1", d.request.field()
	switch {
	case d.takeover == byUpgrade:
		fields = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
	case d.takeover == byConnect:
		target = "test:80"
	case d.takeover == byReply:
		fields = "Content-Length: 0\r\n"
	case d.http10 && d.last, d.takeover == byRequest:
		version = "1.0"
	case d.http10:
		version, fields = "1.0", fields+"Connection: keep-alive\r\n"
	case d.last:
		fields += "Connection: close\r\n"
	}
	if d.expects {
		fields += "Expect: 100-continue\r\n"
	}
	return fmt.Appendf(nil, "%s %s HTTP/%s\r\nHost: test\r\nDialogue: %d\r\n%s\r\n", d.method, target, version, d.id, fields)
}

func (d *dialogue) sendRequest(s *socket, proceed signal) {
	head, body := d.requestHead(), d.encode(theCaller, d.request, d.quit.stage == inUpload)
	switch {
	case d.quit.stage == inHead:
		d.send(theCaller, s, head[:1+d.id%(len(head)-1)])
	case d.expects:
		d.send(theCaller, s, head)
		<-proceed.raised.Done()
		d.send(theCaller, s, body)
	default:
		d.send(theCaller, s, slices.Concat(head, body))
	}
	if d.halfClose {
		s.hangUp(byFIN)
	}
}

func (r *record) readReply(s *socket, proceed signal) verdict {
	if r.quit.is(theCaller, inUpload) || r.quit.is(theCaller, beforeReply) {
		defer context.AfterFunc(r.reached.raised, func() { s.end(r.quit.how) })()
	}
	h, err := readHead(s)
	for err == nil && (h.word(1) == "100" || h.word(1) == "103") {
		if r.caller.saw("%s", h); h.word(1) == "100" {
			proceed.raise()
		}
		h, err = readHead(s)
	}
	switch {
	case errors.Is(err, net.ErrClosed) && r.reached.raised.Err() != nil:
		r.caller.saw("it left")
		return spent
	case err != nil && len(h) == 0:
		r.caller.failed("no reply", err)
		return unanswered
	case err != nil, h.field("Proxy-Status") != "": // which no client takes as a reason to send it again
		r.caller.failed("no reply", errors.Join(err, errors.New(h.String())))
		return spent
	case h.field("Dialogue") != strconv.Itoa(r.id):
		r.caller.failed(h.String(), errForeign)
		return spent
	}
	r.caller.saw("%s", h)
	return r.readAfterHead(s, h)
}

func (r *record) readAfterHead(s *socket, h head) verdict {
	switch {
	case r.takeover != noTakeover:
		r.converse(theCaller, s)
		return spent
	case r.quit.is(theCaller, inReply):
		if r.quit.how == byFIN { // with bytes unread, its kernel would send a reset
			r.caller.took(r.take(theServer, exactly(h.body(s), r.reply.size/2)))
		}
		s.end(r.quit.how)
		return spent
	case r.method != http.MethodHead && r.reply.framing != bodiless:
		whole := r.readBody(&r.caller, theServer, h, s)
		if !whole || h.framing() == unsized {
			return spent
		}
	}
	if r.last || r.halfClose { // some clients wait for the close
		rest, err := readHead(s)
		r.caller.failed(fmt.Sprint("the end after ", rest), err)
		return spent
	}
	if !h.persistent() {
		return spent
	}
	return reusable
}
