package simulation

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

const defaultWindow = 65535

// h2Peer is what both ends of a connection do. It breaks no rule, and checks
// that the proxy keeps to its windows and passes each body unchanged.
type h2Peer struct {
	*rig.H2
	world   *h2World
	name    string
	out     []byte // written, and still on its way
	windows []int  // the initial window in each SETTINGS so far
	streams []*stream
	room    int  // in the connection's window
	tight   bool // which opens only along with a stream's
	// sentAway says that it has had a GOAWAY, and lastServed is from the latest.
	sentAway   bool
	lastServed uint32
}

// begin takes over a connection whose greeting is queued.
func (p *h2Peer) begin(h *rig.H2) {
	p.H2, p.out, p.room = h, slices.Clone(h.Unsent()), defaultWindow
	p.tight = p.world.chance(40)
	if p.tight {
		const windowUpdate = 13
		p.out = p.out[:len(p.out)-windowUpdate]
	}
}

// stream is open until both sides have ended it or one has reset it.
type stream struct {
	id       uint32
	name     string // which the reply must echo
	trailers string // that end this side, if any

	unsent, expected string
	sent, received   int
	granted          int
	sentHead         bool
	gotHead          bool
	sentEnd, gotEnd  bool
	unchecked        bool // it is a reply of the proxy's own
}

// frame is the text of one, taken apart.
type frame struct {
	kind, rest string
	id         uint32
	end        bool
}

func (p *h2Peer) fatal(format string, args ...any) {
	p.world.t.Fatalf("%s: %.500s", p.name, fmt.Sprintf(format, args...))
}

func (p *h2Peer) newWindow() http2.Setting {
	window := oneOf(p.world.world, 0, 3, 5000, defaultWindow, defaultWindow, defaultWindow, 1<<20)
	p.windows = append(p.windows, window)
	return http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(window)}
}

func (p *h2Peer) changeSettings(more ...http2.Setting) {
	// x/net's decoder takes two changes of a table's size in a row only if the first empties it.
	table := http2.Setting{ID: http2.SettingHeaderTableSize, Val: oneOf[uint32](p.world.world, 0, 4096)}
	settings := append([]http2.Setting{p.newWindow(), table}, more...)
	p.world.log("%s sets %v", p.name, settings)
	if err := p.Framer.WriteSettings(settings...); err != nil {
		p.fatal("%v", err)
	}
}

func (p *h2Peer) say(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	p.world.log("%s says %.100s", p.name, text)
	p.Write(text)
}

// send sends what has been said, and now and then stops within a frame.
func (p *h2Peer) send() {
	p.out = append(p.out, p.Unsent()...)
	if p.world.chance(15) {
		p.flush(p.world.rng.IntN(len(p.out) + 1))
	} else {
		p.flush(len(p.out))
	}
}

func (p *h2Peer) flush(n int) {
	if n > 0 && !p.Closed() {
		n, _ = p.Offer(p.out[:n]) // fails only after a reset, which observe then sees
		p.out = p.out[max(n, 0):]
		p.world.reacted = p.world.reacted || n > 0
	}
}

func (p *h2Peer) stream(id uint32) *stream {
	if i := slices.IndexFunc(p.streams, func(s *stream) bool { return s.id == id }); i >= 0 {
		return p.streams[i]
	}
	return nil
}

func (p *h2Peer) forget(s *stream) {
	p.streams = slices.DeleteFunc(p.streams, func(other *stream) bool { return other == s })
}

func (p *h2Peer) forgetIfEnded(s *stream) {
	if s.sentEnd && s.gotEnd {
		p.forget(s)
	}
}

func (p *h2Peer) reset(s *stream, code string) {
	p.say("reset %d %s", s.id, code)
	p.forget(s)
}

// sendSome sends what the proxy's window allows of a body, and perhaps its end.
func (p *h2Peer) sendSome(s *stream) {
	for more := true; more && !s.sentEnd; more = p.world.chance(80) {
		n := min(len(s.unsent), oneOf(p.world.world, 4, 16<<10, 16<<10), defaultWindow+p.Credit[s.id]-s.sent)
		piece := s.unsent[:n]
		s.unsent, s.sent = s.unsent[n:], s.sent+n
		switch {
		case s.unsent == "" && s.trailers == "":
			p.say("data %d %s end", s.id, piece)
			s.sentEnd = true
		case n > 0:
			p.say("data %d %s", s.id, piece)
		case s.unsent == "":
			p.say("headers %d %s end", s.id, s.trailers)
			s.sentEnd = true
		}
	}
	p.forgetIfEnded(s)
}

func (p *h2Peer) grant(s *stream) {
	if n := oneOf(p.world.world, 2, 1000, 1<<17, 1<<17); !s.gotEnd {
		p.say("window %d %d", s.id, n)
		s.granted += n
		if p.tight {
			p.say("window 0 %d", n/2)
			p.room += n / 2
		}
	}
}

func (p *h2Peer) catchUp(advance func(*stream)) {
	for _, s := range slices.Clone(p.streams) {
		p.grant(s)
		advance(s)
	}
	p.send()
}

// take hands each frame that has come to handle, but for those that need only an answer.
func (p *h2Peer) take(handle func(frame)) {
	for text := p.Take(); text != ""; text = p.Take() {
		p.world.reacted = true
		p.world.log("%s hears %.100s", p.name, text)
		text, end := strings.CutSuffix(text, " end")
		words := append(strings.SplitN(text, " ", 3), "", "")
		id, _ := strconv.ParseUint(words[1], 10, 32) // not every frame has one
		switch f := (frame{kind: words[0], id: uint32(id), rest: words[2], end: end}); {
		case f.kind == "probe":
			_ = p.Framer.WriteSettingsAck() // into memory
		case f.kind == "goaway" && f.rest != "NO_ERROR":
			p.fatal("heard %s", text)
		case f.kind == "goaway":
			p.sentAway, p.lastServed = true, f.id
		case f.kind == "data":
			p.room -= len(f.rest)
			if p.tight && p.room < 0 {
				p.fatal("the connection has had more than its window")
			}
			handle(f)
		case f.kind != "ping":
			handle(f)
		}
	}
	p.out = append(p.out, p.Unsent()...)
	p.world.reacted = p.world.reacted || len(p.out) > 0 && p.Err == nil
}

// takeBody takes DATA or trailers.
func (p *h2Peer) takeBody(s *stream, f frame) {
	switch {
	case !s.gotHead || s.gotEnd:
		p.fatal("%s: %+v is out of order", s.name, f)
	case f.kind == "headers":
		s.unchecked = s.unchecked || strings.Contains(f.rest, "proxy-status=")
		if !f.end || !s.unchecked && !strings.HasSuffix(f.rest, "x-name="+s.name) {
			p.fatal("%s has the trailers %+v", s.name, f)
		}
	default:
		var ok bool
		s.expected, ok = strings.CutPrefix(s.expected, f.rest)
		if !ok && !s.unchecked {
			p.fatal("%s has the wrong data: %q", s.name, f.rest)
		}
		s.received += len(f.rest)
		if f.rest != "" && s.received > s.granted+p.windows[p.Acks-1] {
			p.fatal("%s has had %d bytes, which is past its window", s.name, s.received)
		}
	}
	s.gotEnd = f.end
	if f.end && s.expected != "" && !s.unchecked {
		p.fatal("%s ends %d bytes short", s.name, len(s.expected))
	}
	p.forgetIfEnded(s)
}
