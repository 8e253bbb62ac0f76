package rig

import (
	"bytes"
	"fmt"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// H2 is a peer that speaks HTTP/2 through x/net's framer, and tells frames as text:
//
//	headers 1 :status=200 secret!=x end    ("!" marks a never-indexed field)
//	data 1 hello end
//	reset 1 CANCEL
//	goaway 1 NO_ERROR
//	ping, ping ack, probe                  (a probe is an empty SETTINGS)
//
// It takes other SETTINGS, and WINDOW_UPDATE, by itself.
type H2 struct {
	*Peer
	// Framer writes frames, which go with the next [H2.Flush].
	Framer *http2.Framer
	// Credit is what the proxy has added to each stream's window.
	Credit map[uint32]int
	// InitialWindow is by the proxy's last SETTINGS that have been taken.
	InitialWindow int
	// Acks is how many SETTINGS the proxy has acknowledged.
	Acks int
	// OfferedConnect says that its SETTINGS have offered extended CONNECT.
	OfferedConnect bool

	in, out, block bytes.Buffer
	encoder        *hpack.Encoder
	decoder        *hpack.Decoder
	head           string // the start of a header block's text
	headEnds       bool
	pieces         []byte
}

func newH2(p *Peer) *H2 {
	h := &H2{Peer: p, Credit: make(map[uint32]int), InitialWindow: 65535, decoder: hpack.NewDecoder(4096, nil)}
	h.Framer = http2.NewFramer(&h.out, &h.in)
	h.Framer.AllowIllegalWrites = true
	h.Framer.SetMaxReadFrameSize(16 << 10)
	h.encoder = hpack.NewEncoder(&h.block)
	return h
}

// Client queues the preface. The connection's window is made too large to matter.
func (p *Peer) Client(settings ...http2.Setting) *H2 {
	h := newH2(p)
	h.out.WriteString(http2.ClientPreface)
	h.greet(settings)
	return h
}

// Server expects the preface, and answers it.
func (p *Peer) Server(settings ...http2.Setting) *H2 {
	p.rig.t.Helper()
	p.Expect(http2.ClientPreface)
	h := p.Greet(settings...)
	h.Flush()
	return h
}

// Greet queues a server's answer to a preface that has been taken.
func (p *Peer) Greet(settings ...http2.Setting) *H2 {
	h := newH2(p)
	h.greet(settings)
	return h
}

func (h *H2) greet(settings []http2.Setting) {
	h.rig.must(h.Framer.WriteSettings(settings...))
	h.rig.must(h.Framer.WriteWindowUpdate(0, 1<<30))
}

// Unsent takes what has been written and not flushed.
func (h *H2) Unsent() []byte { return h.out.Next(h.out.Len()) }

// Flush sends what has been written, and lets the proxy act on it.
func (h *H2) Flush() {
	h.rig.t.Helper()
	h.Send(string(h.Unsent()))
}

// Say writes frames and flushes them.
func (h *H2) Say(frames ...string) {
	h.rig.t.Helper()
	h.Write(frames...)
	h.Flush()
}

// Write queues frames that are given as text. "window 1 10" is a WINDOW_UPDATE.
func (h *H2) Write(frames ...string) {
	for _, frame := range frames {
		text, end := strings.CutSuffix(frame, " end")
		words := strings.Split(text, " ")
		var id, number uint32
		_, _ = fmt.Sscan(strings.Join(words[1:], " "), &id, &number) // not every frame has both
		switch words[0] {
		case "headers":
			h.writeHeaders(id, words[2:], end)
		case "data":
			h.rig.must(h.Framer.WriteData(id, end, []byte(strings.Join(words[2:], " "))))
		case "reset":
			h.rig.must(h.Framer.WriteRSTStream(id, codeNamed(words[2])))
		case "goaway":
			h.rig.must(h.Framer.WriteGoAway(id, codeNamed(words[2]), nil))
		case "window":
			h.rig.must(h.Framer.WriteWindowUpdate(id, number))
		case "ping":
			h.rig.must(h.Framer.WritePing(len(words) > 1, [8]byte{}))
		default:
			h.rig.t.Fatalf("%q is no frame", frame)
		}
	}
}

func codeNamed(name string) (code http2.ErrCode) {
	for code.String() != name && code <= http2.ErrCodeHTTP11Required {
		code++
	}
	return code
}

func (h *H2) writeHeaders(id uint32, fields []string, end bool) {
	for _, field := range fields {
		name, value, _ := strings.Cut(field, "=")
		name, sensitive := strings.CutSuffix(name, "!")
		h.rig.must(h.encoder.WriteField(hpack.HeaderField{Name: name, Value: value, Sensitive: sensitive}))
	}
	first := h.block.Next(16 << 10)
	h.rig.must(h.Framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: first, EndStream: end, EndHeaders: h.block.Len() == 0}))
	for h.block.Len() > 0 {
		piece := h.block.Next(16 << 10)
		h.rig.must(h.Framer.WriteContinuation(id, h.block.Len() == 0, piece))
	}
}

// Take returns the next frame that has come whole, or "". It turns no loop.
func (h *H2) Take() string {
	for h.Poll(); len(h.In) >= 9; {
		size := 9 + int(h.In[0])<<16 + int(h.In[1])<<8 + int(h.In[2])
		if len(h.In) < size {
			break
		}
		h.in.Write(h.In[:size])
		h.In = h.In[size:]
		frame, err := h.Framer.ReadFrame()
		h.rig.must(err)
		if text := h.tell(frame); text != "" {
			return text
		}
	}
	return ""
}

func marked(text, mark string, on bool) string {
	if on {
		return text + mark
	}
	return text
}

func (h *H2) tell(frame http2.Frame) string {
	id := frame.Header().StreamID
	switch f := frame.(type) {
	case *http2.HeadersFrame:
		h.head, h.headEnds = fmt.Sprint("headers ", id), f.StreamEnded()
		return h.tellHeaders(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.ContinuationFrame:
		return h.tellHeaders(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.DataFrame:
		return marked(fmt.Sprintf("data %d %s", id, f.Data()), " end", f.StreamEnded())
	case *http2.RSTStreamFrame:
		return fmt.Sprintf("reset %d %s", id, f.ErrCode)
	case *http2.GoAwayFrame:
		return fmt.Sprintf("goaway %d %s", f.LastStreamID, f.ErrCode)
	case *http2.PingFrame:
		return marked("ping", " ack", f.IsAck())
	case *http2.WindowUpdateFrame:
		h.Credit[id] += int(f.Increment)
	case *http2.SettingsFrame:
		switch {
		case f.IsAck():
			h.Acks++
		case f.NumSettings() == 0:
			return "probe"
		default:
			if size, ok := f.Value(http2.SettingInitialWindowSize); ok {
				h.InitialWindow = int(size)
			}
			if _, ok := f.Value(http2.SettingEnableConnectProtocol); ok {
				h.OfferedConnect = true
			}
			h.rig.must(h.Framer.WriteSettingsAck())
		}
	}
	return ""
}

func (h *H2) tellHeaders(piece []byte, last bool) string {
	h.pieces = append(h.pieces, piece...)
	if !last {
		return ""
	}
	fields, err := h.decoder.DecodeFull(h.pieces)
	h.rig.must(err)
	h.pieces = nil
	words := []string{h.head}
	for _, f := range fields {
		words = append(words, marked(f.Name, "!", f.Sensitive)+"="+f.Value)
	}
	return marked(strings.Join(words, " "), " end", h.headEnds)
}

// Next waits for a frame. It is "" if the connection ends first.
func (h *H2) Next() (frame string) {
	h.rig.Await(func() bool {
		frame = h.Take()
		return frame != "" || h.Err != nil
	})
	return frame
}

// Hear expects frames. In each, "..." stands for any text.
func (h *H2) Hear(frames ...string) {
	h.rig.t.Helper()
	for _, want := range frames {
		if got := h.Next(); !matches(got, want) {
			h.rig.t.Fatalf("received %.300q (then %v)\nwant     %.300q", got, h.Err, want)
		}
	}
}

func matches(text, pattern string) bool {
	first, pattern, wild := strings.Cut(pattern, "...")
	rest, ok := strings.CutPrefix(text, first)
	if !ok || !wild {
		return ok && rest == ""
	}
	for i := range len(rest) + 1 {
		if matches(rest[i:], pattern) {
			return true
		}
	}
	return false
}

// Pass has h say frames, and expects them at to.
func (h *H2) Pass(to *H2, frames ...string) {
	h.rig.t.Helper()
	h.Say(frames...)
	to.Hear(frames...)
}

// HearNothing fails if a frame has come, or the connection has ended.
func (h *H2) HearNothing() {
	h.rig.t.Helper()
	h.rig.Settle()
	if got := h.Take(); got != "" || h.Err != nil {
		h.rig.t.Fatalf("received %.300q and then %v, want nothing", got, h.Err)
	}
}
