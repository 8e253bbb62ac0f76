package mux_test

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/netpoll"
)

func TestCloseThatOnlyAnswersWaitsBrieflyForTheNextFrameWhileStreamsOpenInSuccession(t *testing.T) {
	const closeDelay, burstOpens = 2 * time.Millisecond, 8
	s, peer := facing(t, rig.Config{}, (*side).beServer)
	frame := func(kind string, id int) string { return wire(fmt.Sprintf("%s 000000 %08x", kind, id)) }
	// ended opens a stream whose caller has said all.
	ended := func() (*netpoll.Conn, int) {
		id := len(s.streams) + 1
		peer.Send(frame("00", id) + frame("02", id))
		s.Await(func() bool { return len(s.streams) == id })
		s.expect(s.streams[id-1], "", io.EOF)
		return s.streams[id-1], id
	}
	closesAtOnce := func() {
		stream, id := ended()
		stream.Close()
		peer.Expect(frame("03", id))
	}
	hold := func() int {
		stream, id := ended()
		stream.Close()
		peer.ExpectSilence()
		return id
	}
	for range burstOpens - 1 {
		closesAtOnce()
	}

	held := hold()
	stream, id := ended()
	stream.Write([]byte("!")) // a reply to a half-close, whose end the caller waits for
	peer.Expect(frame("03", held) + wire(fmt.Sprintf("01 000001 %08x 21", id)))
	stream.Close()
	peer.Expect(frame("03", id))

	held = hold()
	stream, id = ended()
	stream.Close()
	peer.Expect(frame("03", held) + frame("03", id))

	held = hold()
	s.Advance(closeDelay + 1)
	peer.Expect(frame("03", held))
	for range burstOpens - 1 {
		closesAtOnce()
	}

	held = hold()
	s.host.BeginShutdown()
	s.loop.WakeAll()
	peer.Expect(frame("03", held))
}
