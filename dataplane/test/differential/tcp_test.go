package differential

import (
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"
)

const greeting = "220 ready\r\n"

// openings come before a dialogue's id. Some could be the start of a request.
var openings = []string{"\x00\x01 ", "\x16\x03\x01 ", "EHLO ", "GET ", "*1 "}

func (w *world) callTCP(h habits, c caller, to netip.AddrPort) {
	for _, batch := range c.batches {
		r := w.records[batch[0].id]
		s, err := dial(w.ctx, to)
		if err != nil {
			r.caller.failed("no connection", err)
			continue
		}
		if h.greets {
			heard, err := s.input.ReadString('\n')
			r.caller.failed(fmt.Sprintf("the greeting %q", heard), err)
		}
		time.Sleep(r.pause)
		r.send(theCaller, s, fmt.Appendf(nil, "%s%d\r\n", openings[r.id%len(openings)], r.id))
		r.converse(theCaller, s)
		r.caller.saw("done")
		s.end(byFIN)
	}
}

func (w *world) serveTCP(h habits, s *socket) {
	if h.greets {
		_, _ = io.WriteString(s, greeting) // the read finds a failure
	}
	opening, err := s.input.ReadString('\n')
	if err != nil {
		return
	}
	_, id, _ := strings.Cut(strings.TrimSpace(opening), " ")
	if r := w.begin(id); r != nil {
		defer r.served.raise()
		r.server.saw("%q", opening)
		r.converse(theServer, s)
	}
}
