package h2relay_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
)

func TestFloodEndsThatConnectionAlone(t *testing.T) {
	continuation := func(piece []byte) func(*rig.H2, int) error {
		return func(h *rig.H2, i int) error {
			if i == 0 {
				return h.Framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 3})
			}
			return h.Framer.WriteContinuation(3, false, piece)
		}
	}
	say := func(frames func(id int) []string) func(*rig.H2, int) error {
		return func(h *rig.H2, i int) error { h.Write(frames(2*i + 3)...); return nil }
	}
	for name, write := range map[string]func(h *rig.H2, i int) error{
		"resets": say(func(id int) []string { return []string{get(id), fmt.Sprintf("reset %d CANCEL", id)} }),
		"resets behind DATA": say(func(id int) []string {
			return []string{rpc(id), fmt.Sprintf("data %d m end", id), fmt.Sprintf("reset %d CANCEL", id)}
		}),
		"resets of one stream": say(func(int) []string { return []string{"reset 1 CANCEL"} }),
		"provoked resets":      say(func(id int) []string { return []string{get(id), fmt.Sprintf("window %d %d", id, 1<<31-1)} }),
		"malformed requests":   say(func(id int) []string { return []string{post(id) + " A=b"} }),
		"PING":                 say(func(int) []string { return []string{"ping"} }),
		"empty DATA":           say(func(int) []string { return []string{"data 1"} }),
		"oversized lists":      say(func(id int) []string { return []string{post(id) + strings.Repeat(" a="+strings.Repeat("b", 4000), 40)} }),
		"an HPACK bomb": say(func(id int) []string {
			return []string{post(id) + strings.Repeat(" a="+strings.Repeat("b", 4000), 400)}
		}),
		"SETTINGS":           func(h *rig.H2, _ int) error { return h.Framer.WriteSettings() },
		"PRIORITY":           func(h *rig.H2, _ int) error { return h.Framer.WritePriority(1, http2.PriorityParam{}) },
		"unknown frames":     func(h *rig.H2, _ int) error { return h.Framer.WriteRawFrame(0x77, 0, 0, nil) },
		"empty CONTINUATION": continuation(nil),
		"full CONTINUATION":  continuation(make([]byte, 16<<10)),
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "")
			server := s.begin(get(1))
			flooder := s.service.Dial().Client()
			flooder.Say(post(1))
			flooder.HearNothing()
			last := ""
			for i := 0; flooder.Err == nil; i++ {
				if held := s.Group.Loops()[0].Buffers().InUse(); i > 1010 || held > 2<<20 {
					t.Fatalf("the connection is open after %d frames, and %d bytes are held", i, held)
				}
				if err := write(flooder, i); err != nil {
					t.Fatal(err)
				}
				flooder.Flush()
				for frame := flooder.Take(); frame != ""; frame = flooder.Take() {
					last = frame
				}
			}
			if !strings.HasPrefix(last, "goaway") || !strings.HasSuffix(last, "ENHANCE_YOUR_CALM") {
				t.Errorf("the last frame was %q", last)
			}
			server.Pass(s.caller, ok(1))
		})
	}
}

func TestCancellingManyCallsAndPingingAlongWithDataAreNoFlood(t *testing.T) {
	const streams = 3000
	s := newScene(t, "")
	server := s.begin(rpc(1))
	server.Pass(s.caller, "headers 1 :status=200")
	for i := 1; i <= streams; i++ {
		s.caller.Write(get(2*i + 1))
	}
	s.caller.Flush()
	s.Advance(10 * ms)
	for i := 1; i <= streams; i++ {
		s.caller.Write(fmt.Sprintf("reset %d CANCEL", 2*i+1))
	}
	for range 2000 {
		s.caller.Say("ping")
		server.Say("data 1 m")
		s.caller.Hear("ping ack", "data 1 m")
	}
}

// Both ends of a gRPC call act on its deadline, so their frames cross.
func TestFramesThatCrossManyResetsAreNoFlood(t *testing.T) {
	const streams = 3000
	for _, first := range []string{"caller", "server"} {
		t.Run("the "+first+" is first", func(t *testing.T) {
			s := newScene(t, "")
			server := s.begin(get(1))
			each := func(h *rig.H2, format string) {
				for i := 1; i <= streams; i++ {
					h.Write(fmt.Sprintf(format, 2*i+1))
				}
				h.Flush()
			}
			each(s.caller, "headers %d :method=POST :scheme=http :path=/")
			s.Advance(10 * ms)
			early, late, lateHead := s.caller, server, "headers %d :status=200 end"
			if first == "server" {
				early, late, lateHead = server, s.caller, "headers %d x-sum=1 end"
			}
			each(early, "reset %d CANCEL")
			each(late, lateHead)
			each(late, "reset %d CANCEL")
			server.Say(ok(1))
			for frame := s.caller.Next(); frame != ok(1); frame = s.caller.Next() {
				if !strings.HasPrefix(frame, "reset") {
					t.Fatalf("the stream that was left alone came to %q", frame)
				}
			}
		})
	}
}

func TestTrickledHeadTimesOutAndAnIdleCallerDoesNot(t *testing.T) {
	s := newScene(t, "")
	s.caller.Flush()
	s.endpoint.Accept().Server()
	s.Advance(time.Hour)
	s.caller.HearNothing()
	s.caller.Write(get(1))
	for _, c := range s.caller.Unsent()[9:][:15] { // after the acknowledgement of SETTINGS
		s.caller.Send(string([]byte{c}))
		s.Advance(2 * time.Second)
	}
	s.caller.Hear("goaway 0 ENHANCE_YOUR_CALM")
	if n := s.service.Figures().Stats.Errors[fault.HeadTimeout]; n != 1 {
		t.Errorf("%d timeouts were counted", n)
	}
}

// FuzzCaller and FuzzEndpoint look for a panic, a spin or a leak; see package rig.
func FuzzCaller(f *testing.F) {
	fuzzPeer(f, func(s *scene, _ *rig.H2) *rig.H2 { return s.caller })
}

func FuzzEndpoint(f *testing.F) {
	fuzzPeer(f, func(_ *scene, server *rig.H2) *rig.H2 { return server })
}

func fuzzPeer(f *testing.F, choose func(*scene, *rig.H2) *rig.H2) {
	frame := func(kind, flags, stream byte, payload string) string {
		return string([]byte{0, 0, byte(len(payload)), kind, flags, 0, 0, 0, stream}) + payload
	}
	const status200, getRoot = "\x88", "\x82\x86\x84"
	for _, seed := range []string{
		frame(1, 4, 1, status200) + frame(0, 8, 1, "\x01ab") + frame(1, 5, 1, "\x00\x01a\x01b") + frame(1, 5, 3, status200),
		frame(1, 1, 5, getRoot[:1]) + frame(9, 4, 5, getRoot[1:]) + frame(0, 1, 1, "end") + frame(3, 0, 5, "\x00\x00\x00\x08"),
		frame(4, 0, 0, "\x00\x04\x00\x00\x00\x01\x00\x03\x00\x00\x00\x01") + frame(8, 0, 1, "\x00\x00\x00\x09") + frame(6, 0, 0, "12345678"),
		frame(3, 0, 3, "\x00\x00\x00\x07") + frame(7, 0, 0, "\x00\x00\x00\x01\x00\x00\x00\x00"),
	} {
		f.Add([]byte(seed), uint8(7))
	}
	f.Fuzz(func(t *testing.T, input []byte, cut uint8) {
		s := newScene(t, "timeouts.request=100ms pool.maxStreams=5")
		peer := choose(s, s.begin(rpc(1), "data 1 m", get(3)))
		for len(input) > 0 {
			n := min(len(input), int(cut)+1)
			_, _ = peer.Offer(input[:n]) // the proxy may have closed the connection
			input = input[n:]
			s.Advance(10 * ms)
		}
	})
}
