package mux_test

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/netpoll"
)

// A stream's number says what it does: the first echoes, the second never reads, the third has more to
// send than its window, the fourth closes at its first news, and so on round.
func behave(stream *netpoll.Conn, number int) {
	switch number % 4 {
	case 1:
		stream.SetHandler(netpoll.HandlerFunc(func() {
			if !stream.Congested() {
				stream.Write(stream.Input())
				stream.Consume(len(stream.Input()))
			}
			if stream.ReadErr() != nil {
				stream.Close()
			}
		}))
	case 3:
		if number == 3 { // only one, or the test's own writes would fill the buffers
			stream.Write(make([]byte, 70<<10))
		}
	case 0:
		stream.SetHandler(netpoll.HandlerFunc(stream.Close))
	}
}

// The rig fails a trunk that panics or spins, and the side one that keeps anything. The byte 0xEE stands
// for 4 KiB of data, so that a short input can fill a window, and 0xEF for a pause of a second.
func FuzzTrunkSurvivesAnyInput(f *testing.F) {
	for _, frames := range [][]string{
		{"01 000002 00000001 6869", "02 000000 00000001", "03 000000 00000002", "04 000000 00000003", "01 000001 00000004 78"},
		{"01 008000 00000001 eeeeeeeeeeeeeeee", "01 008000 00000001 eeeeeeeeeeeeeeee", "ef", "06 008000 00000001"},
		{"01 ffffff 00000002 eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee"},
		{"07 ffffff 00000003", "07 000000 00000000", "06 010000 00000003", "06 ffffff 00000003"},
		{"00 000000 00000005", "08 000000 00000000", "00 000000 00000006", "05 000001 00000003", "05 000000 00000003"},
		{"03 000000 00000003", "ef", "03 000000 00000003", "01 000001 00000003 78", "00 000000 ffffffff"},
	} {
		for _, server := range []bool{false, true} {
			f.Add([]byte(wire(frames...)), server, false)
			f.Add([]byte(wire(frames...)), server, true)
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, server, tight bool) {
		limit, role := 64<<20, (*side).beClient
		if tight {
			limit = 128 << 10
		}
		if server {
			role = (*side).beServer
		}
		s, peer := facing(t, rig.Config{BufferLimit: limit}, role)
		s.onStream = func(stream *netpoll.Conn, _ int) { behave(stream, len(s.streams)) }
		if server {
			peer.Send(wire("00 000000 00000001", "00 000000 00000002", "00 000000 00000003", "00 000000 00000004"))
		}
		for !server && len(s.streams) < 4 {
			s.open(0)
		}
		var unsent []byte
		flush := func() {
			s.Await(func() bool {
				peer.Poll()
				n, err := peer.Offer(unsent)
				unsent = unsent[n:]
				return len(unsent) == 0 || err != nil
			})
			s.Settle()
			// Each stream may hold a window of input, and a read of it and its echo.
			if held := s.loop.Buffers().InUse(); held > min(len(s.streams)*(512<<10), 2*limit+512<<10) {
				t.Fatalf("%d streams hold %d bytes", len(s.streams), held)
			}
		}
		for _, b := range input[:min(len(input), 1<<10)] {
			switch b {
			case 0xEE:
				unsent = append(unsent, filler(4<<10)...)
				flush()
			case 0xEF:
				flush()
				s.Advance(time.Second)
			default:
				unsent = append(unsent, b)
			}
		}
		flush()
		peer.Reset()
	})
}
