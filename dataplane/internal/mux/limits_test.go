package mux_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/mux"
	"github.com/weirmesh/weir/dataplane/test/rig"
)

func TestServerKeepsAnIdleTrunkTwiceAsLongAsAClient(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beServer)
	s.Advance(2*mux.IdleLimit - time.Millisecond)
	peer.ExpectSilence()
	s.Advance(time.Millisecond)
	peer.ExpectFIN()
}

func TestOnlyATrunkWithNoStreamIsClosedToMakeRoom(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beClient)
	stream := s.open(0)
	closedBusy := s.host.CloseIdle()
	stream.Abort()
	closedIdle := s.host.CloseIdle()
	if closedBusy || !closedIdle {
		t.Errorf("closed with a stream: %v; with none: %v", closedBusy, closedIdle)
	}
	peer.Expect(wire("00 000000 00000001", "04 000000 00000001"))
	peer.ExpectFIN()
}

func TestStreamThatItsPeerHasClosedFailsToWriteAfter30SecondsAndKeepsItsInput(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beServer)
	piece := wire("01 002000 00000001") + filler(8<<10)
	peer.Send(wire("00 000000 00000001") + piece + piece + wire("03 000000 00000001"))
	s.Advance(30*time.Second - time.Millisecond)
	before := s.streams[0].WriteErr()
	s.Advance(time.Millisecond)
	if after := s.streams[0].WriteErr(); before != nil || !errors.Is(after, unix.EPIPE) {
		t.Errorf("writing had ended with %v, and then with %v", before, after)
	}
	s.expect(s.streams[0], filler(16<<10), io.EOF)
}

func TestPeerThatIgnoresASmallerWindowLosesStreamsAtTwiceTheBufferLimit(t *testing.T) {
	const limit, streams = 256 << 10, 20
	s, peer := facing(t, rig.Config{BufferLimit: limit}, (*side).beServer)
	for id := 1; id <= streams; id++ {
		peer.Send(wire(fmt.Sprintf("00 000000 %08x 01 010000 %08[1]x", id)) + filler(64<<10))
		if held := s.loop.Buffers().InUse(); held > 2*limit+64<<10+id*2<<10 {
			t.Fatalf("%d streams hold %d bytes", id, held)
		}
	}
	s.expect(s.streams[streams-1], "", unix.ECONNABORTED)
	s.expect(s.streams[0], filler(64<<10), nil)
}

func TestPeerThatNeverReadsItsAnswersIsCutOff(t *testing.T) {
	s, peer := facing(t, rig.Config{}, (*side).beServer)
	s.refusal = mux.Busy
	var opens []byte
	for id := uint32(0); s.closes == 0; s.Settle() {
		for len(opens) < 64<<10 {
			id++
			opens = append(opens, 0, 0, 0, 0, byte(id>>24), byte(id>>16), byte(id>>8), byte(id))
		}
		n, _ := peer.Offer(opens) // fails only once it has been cut off
		opens = opens[n:]
		if id > 2<<20 {
			t.Fatalf("the trunk has queued %d bytes", s.socket.Written()-s.socket.Sent())
		}
	}
}
