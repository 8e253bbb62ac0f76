package mux_test

import (
	"encoding/hex"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/mux"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/netpoll"
)

// Running pods depend on the bytes in this file. Each frame is its type, value and stream, and then any data.

func wire(frames ...string) string {
	data, err := hex.DecodeString(strings.ReplaceAll(strings.Join(frames, ""), " ", ""))
	if err != nil {
		panic(err)
	}
	return string(data)
}

func filler(n int) string { return strings.Repeat("x", n) }

// expect takes all of a stream's input.
func (s *side) expect(stream *netpoll.Conn, want string, end error) {
	s.t.Helper()
	var got []byte
	s.Await(func() bool {
		got = append(got, stream.Input()...)
		stream.Consume(len(stream.Input()))
		return stream.ReadErr() != nil || end == nil && len(got) >= len(want)
	})
	if string(got) != want || !errors.Is(stream.ReadErr(), end) {
		s.t.Fatalf("read %.40q (%d bytes) and then %v, want %.40q and then %v", got, len(got), stream.ReadErr(), want, end)
	}
}

func TestClientsFrames(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beClient)
	first := s.open(2)
	first.Write([]byte("hi"))
	first.CloseWrite()
	peer.Expect(wire("00 000002 00000001", "01 000002 00000001 6869", "02 000000 00000001"))
	peer.Send(wire("7f 123456 00000001", "01 000001 00000063 21", "01 000002 00000001 6f6b", "02 000000 00000001")) // the first two are ignored
	s.expect(first, "ok", io.EOF)
	first.Close()
	peer.ExpectSilence()

	s.open(0).Close()
	peer.Expect(wire("00 000000 00000002", "03 000000 00000002"))
	s.open(1).Reset()
	peer.Expect(wire("00 000001 00000003", "04 000000 00000003"))

	for _, c := range []struct {
		frame string
		end   error
	}{
		{"03 000000 00000004", io.EOF},
		{"04 000000 00000005", unix.ECONNRESET},
		{"05 000001 00000006", mux.Retired},
		{"05 000002 00000007", mux.Busy},
		{"05 000063 00000008", mux.Busy},
		{"05 000003 00000009", mux.Denied},
	} {
		stream := s.open(0)
		peer.Send(wire(c.frame))
		s.expect(stream, "", c.end)
	}
	before := s.trunk.Retired()
	peer.Send(wire("08 000000 00000000"))
	if before || !s.trunk.Retired() {
		t.Errorf("retired before the frame: %v; after it: %v", before, s.trunk.Retired())
	}
}

func TestServersFrames(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beServer)
	s.onStream = func(stream *netpoll.Conn, purpose int) { stream.Write([]byte{byte(purpose)}) }
	peer.Send(wire("00 000002 01020304"))
	peer.Expect(wire("01 000001 01020304 02"))
	s.refusal = mux.Busy
	peer.Send(wire("00 000000 01020305"))
	peer.Expect(wire("05 000002 01020305"))
	s.refusal = mux.Retired
	peer.Send(wire("00 000000 01020306"))
	peer.Expect(wire("08 000000 00000000", "05 000001 01020306"))
	s.refusal = mux.Admitted
	peer.Send(wire("00 000000 01020307"))
	peer.Expect(wire("05 000001 01020307"))
	s.streams[0].Close()
	peer.Expect(wire("03 000000 01020304"))
	peer.ExpectFIN()
}

func TestSenderKeepsToItsWindows(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beClient)
	s.open(0).Write([]byte(filler(100_000)))
	peer.Expect(wire("00 000000 00000001", "01 010000 00000001") + filler(64<<10))
	for _, step := range [][2]string{
		{"06 000002 00000001", "01 000002 00000001 7878"},   // credit
		{"07 010003 00000001", "01 000003 00000001 787878"}, // a window of its own
		{"07 010004 00000000", "01 000001 00000001 78"},     // a base that is larger
		{"07 000000 00000001 07 000400 00000000 06 00fc04 00000001", ""},
		{"06 000001 00000001", "01 000001 00000001 78"},
	} {
		peer.Send(wire(step[0]))
		peer.Expect(wire(step[1]))
		peer.ExpectSilence()
	}
}

func TestReceiverGrantsAWindowToAFlowAndTakesItBack(t *testing.T) {
	const limit = 64 << 20
	s, peer := facing(t, rig.Config{BufferLimit: limit}, (*side).beServer)
	s.onStream = func(stream *netpoll.Conn, _ int) {
		stream.SetHandler(netpoll.HandlerFunc(func() { stream.Consume(len(stream.Input())) }))
	}
	half := wire("01 008000 00000001") + filler(32<<10)
	peer.Send(wire("00 000000 00000001") + half)
	peer.Expect(wire("06 008000 00000001"))
	peer.Send(half)
	peer.Expect(wire("07 040000 00000001", "06 008000 00000001"))
	s.Advance(time.Second)
	peer.Expect(wire("07 000000 00000001", "06 000000 00000001"))

	s.loop.Buffers().Reserve(limit)
	peer.Send(wire("01 000200 00000001") + filler(512))
	peer.Expect(wire("07 000400 00000000", "06 000200 00000001"))
	s.loop.Buffers().Reserve(-limit)
	s.Advance(time.Second)
	peer.Send(wire("01 000001 00000001 78"))
	peer.Expect(wire("07 010000 00000000"))
}

func TestBreachOfTheProtocolResetsTheTrunkAndItsStreams(t *testing.T) {
	for name, breach := range map[string]string{
		"a stream opened twice":  wire("00 000000 00000002"),
		"data after the end":     wire("02 000000 00000002", "01 000001 00000002 78"),
		"data beyond the window": wire("01 000001 00000002 78", "01 001000 00000002") + filler(4<<10) + wire("01 00f000 00000002") + filler(60<<10),
		"credit for nothing":     wire("06 000001 00000002"),
	} {
		t.Run(name, func(t *testing.T) {
			s, peer := facing(t, rig.Config{}, (*side).beServer)
			peer.Send(wire("00 000000 00000001", "00 000000 00000002"))
			peer.Send(breach)
			peer.ExpectReset()
			if err := s.streams[0].ReadErr(); err == nil || errors.Is(err, io.EOF) {
				t.Errorf("the other stream's input has ended with %v", err)
			}
		})
	}
}

// The requests among them may have been sent elsewhere.
func TestBytesThatAnEndingTrunkCallsUnsentNeverLeave(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beClient)
	stream := s.open(0)
	for !s.socket.Congested() {
		s.open(0).Write([]byte(filler(64 << 10)))
	}
	stream.Write([]byte("request"))
	s.Settle()
	taken := stream.Sent()
	peer.CloseWrite()
	s.expect(stream, "", io.ErrUnexpectedEOF)
	peer.Await(func() bool { return false })
	if arrived := strings.Contains(string(peer.In), "request"); taken == 0 || stream.Sent() != 0 || arrived {
		t.Errorf("the trunk took %d bytes, and says that it sent %d; they arrived: %v", taken, stream.Sent(), arrived)
	}
}

func TestEndThatWaitsForCreditIsAnnounced(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beClient)
	stream := s.open(2)
	peer.Send(wire("07 000002 00000000", "09 000000 00000001"))
	if !stream.PeerClosed() || stream.ReadErr() != nil {
		t.Errorf("after the peer's announcement, closed is %v and the input has ended with %v", stream.PeerClosed(), stream.ReadErr())
	}
	stream.Write([]byte("hi!"))
	stream.CloseWrite()
	peer.Expect(wire("00 000002 00000001", "01 000002 00000001 6869", "09 000000 00000001"))
	peer.Send(wire("06 000002 00000001"))
	peer.Expect(wire("01 000001 00000001 21", "02 000000 00000001"))
}
