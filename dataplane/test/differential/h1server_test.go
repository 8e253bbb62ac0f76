package differential

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

func (w *world) serveHTTP1(h habits, s *socket) {
	for {
		request, err := readHead(s)
		if err != nil {
			return
		}
		r := w.begin(request.field("Dialogue"))
		if r == nil {
			return
		}
		keep := r.answer(h, s, request)
		r.served.raise()
		if !keep {
			return
		}
		if h.closes == closesIdle {
			_ = s.SetReadDeadline(time.Now().Add(h.idleLimit))
			if _, err := s.input.Peek(1); err != nil {
				return
			}
			deadline, _ := w.ctx.Deadline()
			_ = s.SetReadDeadline(deadline)
		}
	}
}

var takeoverHeads = map[takeover]string{
	byUpgrade: "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket",
	byConnect: "HTTP/1.1 200 Connection established",
	byReply:   "HTTP/1.1 200 OK\r\nContent-Type: application/vnd.docker.raw-stream",
	byRequest: "HTTP/1.0 200 OK",
}

// answer reports whether the connection is to go on.
func (r *record) answer(h habits, s *socket, request head) bool {
	r.server.saw("%s", request)
	switch {
	case r.takeover != noTakeover:
		r.send(theServer, s, fmt.Appendf(nil, "%s\r\nDialogue: %d\r\n\r\n", takeoverHeads[r.takeover], r.id))
		r.converse(theServer, s)
		return false
	case r.quit.is(theCaller, inUpload), r.quit.is(theCaller, atOnce):
		r.awaitLeaving(s)
		return false
	case r.early == notEarly:
		if r.expects {
			r.send(theServer, s, []byte("HTTP/1.1 100 Continue\r\n\r\n"))
		}
		whole := r.readBody(&r.server, theCaller, request, s)
		if !whole {
			return false
		}
	}
	time.Sleep(r.work)
	closing := !request.persistent() || h.closes == closesSaying || r.reply.framing == unsized || r.early == lingers || r.early == leavesUnread
	if r.quit.stage != beforeReply {
		r.send(theServer, s, r.replyBytes(closing))
	}
	switch {
	case r.quit.who == theCaller:
		r.awaitLeaving(s)
		return false
	case r.quit.who == theServer:
		s.flush()
		s.end(r.quit.how)
		return false
	case r.early == readsOn:
		return r.readBody(&r.server, theCaller, request, s)
	case r.early == lingers:
		s.hangUp(byFIN)
		r.awaitLeaving(s)
	case r.early == leavesUnread:
		s.flush()
	}
	return !closing && h.closes != closesSilently
}

func (r *record) awaitLeaving(s *socket) {
	r.reached.raise()
	_ = s.SetReadDeadline(time.Now().Add(promptly))
	_, err := io.Copy(io.Discard, s.input)
	r.server.failed("the caller left", err)
}

func (d *dialogue) replyBytes(closing bool) []byte {
	reason, fields := " "+http.StatusText(d.status), d.reply.field()
	if closing {
		fields += "Connection: close\r\n"
	} else if d.http10 {
		fields += "Connection: keep-alive\r\n"
	}
	var hints, body, tail []byte
	if d.hints {
		hints = []byte("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
	}
	if d.method != http.MethodHead {
		body = d.encode(theServer, d.reply, d.quit.stage == inReply)
	}
	newline := "\r\n"
	switch d.sloppy {
	case bareLineFeeds:
		newline = "\n"
	case noReason:
		reason = ""
	case foldedLine:
		fields = "Note: a\r\n b\r\n" + fields
	case rawBytes:
		fields += "Note: caf\xe9\r\n"
	case blankLine:
		if d.reply.framing != unsized && d.quit.stage != inReply {
			tail = []byte("\r\n")
		}
	}
	head := fmt.Sprintf("HTTP/1.1 %d%s\r\nDialogue: %d\r\n%s\r\n", d.status, reason, d.id, fields)
	return slices.Concat(hints, []byte(strings.ReplaceAll(head, "\r\n", newline)), body, tail)
}
