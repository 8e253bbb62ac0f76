package http2

import (
	"bytes"
	"encoding/binary"
	"testing"
	"time"

	xhttp2 "golang.org/x/net/http2"
)

func frame(t Type, flags Flags, stream uint32, payload string) []byte {
	return append(AppendHeader(nil, t, flags, stream, len(payload)), payload...)
}

var goodFrames = map[string]struct {
	wire    []byte
	payload string
}{
	"DATA":                  {frame(Data, EndStream, 1, "abc"), "abc"},
	"padded DATA":           {frame(Data, padded, 1, "\x02abc\x00\x00"), "abc"},
	"only padding":          {frame(Data, padded, 1, "\x01\x00"), ""},
	"the largest DATA":      {frame(Data, 0, 1, string(make([]byte, MaxPayload))), string(make([]byte, MaxPayload))},
	"HEADERS with it all":   {frame(Headers, padded|prioritized, 3, "\x01\x80\x00\x00\x01\x10abc\x00"), "abc"},
	"flags of another type": {frame(Continuation, padded|prioritized, 1, "abc"), "abc"},
	"the reserved bit":      {frame(Ping, 0, 1<<31, "12345678"), "12345678"},
	"an unknown type":       {frame(0x77, 0xff, 0, "abc"), "abc"},
	"PRIORITY":              {frame(Priority, 0, 3, "\x00\x00\x00\x01\x10"), ""},
	"GOAWAY":                {AppendGoAway(nil, 5, Violation("why")), "\x00\x00\x00\x05\x00\x00\x00\x01why"},
	"WINDOW_UPDATE":         {AppendNumber(nil, WindowUpdate, 0, 9), "\x00\x00\x00\x09"},
	"SETTINGS":              {AppendSettings(nil, Setting{EnablePush, 1}), "\x00\x02\x00\x00\x00\x01"},
}

var badFrames = map[string]struct {
	wire []byte
	code Code
}{
	"too large, by its header alone": {AppendHeader(nil, Data, 0, 1, MaxPayload+1), FrameSizeError},
	"DATA of no stream":              {frame(Data, 0, 0, ""), ProtocolError},
	"PING of a stream":               {frame(Ping, 0, 1, "12345678"), ProtocolError},
	"short PING":                     {frame(Ping, 0, 0, "1234567"), FrameSizeError},
	"short GOAWAY":                   {frame(GoAway, 0, 0, "1234567"), FrameSizeError},
	"short reset":                    {frame(Reset, 0, 1, "123"), FrameSizeError},
	"long PRIORITY":                  {frame(Priority, 0, 1, "123456"), FrameSizeError},
	"ragged SETTINGS":                {frame(Settings, 0, 0, "12345"), FrameSizeError},
	"acknowledgement with settings":  {frame(Settings, Ack, 0, "123456"), FrameSizeError},
	"no room for the pad length":     {frame(Data, padded, 1, ""), FrameSizeError},
	"too much padding":               {frame(Data, padded, 1, "\x02a"), ProtocolError},
	"depends on itself":              {frame(Headers, prioritized, 1, "\x00\x00\x00\x01\x00"), ProtocolError},
	"empty WINDOW_UPDATE":            {AppendNumber(nil, WindowUpdate, 1, 0), ProtocolError},
	"PUSH_PROMISE":                   {frame(PushPromise, EndHeaders, 1, "\x00\x00\x00\x02"), ProtocolError},
}

func TestFrameIsReadOnlyOnceItIsWhole(t *testing.T) {
	for name, c := range goodFrames {
		for n := range len(c.wire) {
			if f, err := Parse(c.wire[:n]); f.Size != 0 || err != nil {
				t.Errorf("%s: %d bytes gave %+v, %v", name, n, f, err)
			}
		}
		if f, err := Parse(append(bytes.Clone(c.wire), "next"...)); err != nil || f.Size != len(c.wire) || string(f.Payload) != c.payload {
			t.Errorf("%s: got %+v, %v", name, f, err)
		}
	}
}

func TestMisshapenFrameIsRefusedWithItsCode(t *testing.T) {
	for name, c := range badFrames {
		if _, err := Parse(c.wire); err == nil || err.Code != c.code {
			t.Errorf("%s: got %v, want %s", name, err, c.code)
		}
	}
}

func TestSettingsAreAppliedInOrderAndChecked(t *testing.T) {
	apply := func(settings ...Setting) (Limits, *Error) {
		l := DefaultLimits()
		err := l.Apply(AppendSettings(nil, settings...)[HeaderSize:])
		return l, err
	}
	got, err := apply(Setting{HeaderTableSize, 0}, Setting{HeaderTableSize, 100}, Setting{MaxConcurrentStreams, 7},
		Setting{InitialWindowSize, 1}, Setting{InitialWindowSize, MaxWindow}, Setting{MaxHeaderListSize, 9}, Setting{0x99, 1})
	if want := (Limits{TableSize: 100, Streams: 7, InitialWindow: MaxWindow, ListSize: 9}); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range []Setting{{EnablePush, 2}, {InitialWindowSize, MaxWindow + 1}, {MaxFrameSize, MaxPayload - 1}, {MaxFrameSize, 1 << 24}} {
		if _, err := apply(bad); err == nil {
			t.Errorf("%+v was taken", bad)
		}
	}
}

func TestBudgetAllowsABurstAndThenWhatIsEarned(t *testing.T) {
	for name, c := range map[string]struct {
		wait         time.Duration
		earned, want int
	}{"nothing": {}, "a second": {wait: time.Second, want: 100}, "traffic": {earned: 5, want: 10}, "no hoarding": {earned: 1e6, want: burst}} {
		var b Budget
		if b.Spend(time.Hour, burst) != nil {
			t.Fatal("the burst was refused")
		}
		for range c.earned {
			b.Earn()
		}
		got := 0
		for b.Spend(time.Hour+c.wait, 1) == nil {
			got++
		}
		if got != c.want {
			t.Errorf("%s allowed %d more frames, want %d", name, got, c.want)
		}
	}
}

// FuzzParse compares with x/net's framer. That takes PUSH_PROMISE and leaves a
// stream's dependence on itself to its caller, and it checks one setting.
func FuzzParse(f *testing.F) {
	for _, c := range goodFrames {
		f.Add(c.wire)
	}
	for _, c := range badFrames {
		f.Add(c.wire)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		ours, ourErr := Parse(wire)
		if ours.Size == 0 && ourErr == nil || wire[3] > byte(Continuation) {
			return
		}
		framer := xhttp2.NewFramer(nil, bytes.NewReader(wire))
		framer.AllowIllegalReads = true // a lone CONTINUATION
		framer.SetMaxReadFrameSize(MaxPayload)
		theirs, theirErr := framer.ReadFrame()
		if ourErr != nil {
			if theirErr == nil && Type(wire[3]) != PushPromise && ourErr.Reason != "a stream depends on itself" {
				t.Fatalf("we refuse %q, and x/net does not: %v", wire, ourErr)
			}
			return
		}
		if limits := DefaultLimits(); ours.Type == Settings && limits.Apply(ours.Payload) != nil {
			return
		}
		if theirErr != nil {
			t.Fatalf("x/net refuses %q, and we do not: %v", wire, theirErr)
		}
		if h := theirs.Header(); h.StreamID != ours.Stream || int(h.Length)+HeaderSize != ours.Size || !samePayload(&ours, theirs) {
			t.Fatalf("we read %+v, and x/net %v", ours, theirs)
		}
	})
}

func samePayload(ours *Frame, theirs xhttp2.Frame) bool {
	switch f := theirs.(type) {
	case *xhttp2.DataFrame:
		return bytes.Equal(ours.Payload, f.Data())
	case *xhttp2.HeadersFrame:
		return bytes.Equal(ours.Payload, f.HeaderBlockFragment())
	case *xhttp2.ContinuationFrame:
		return bytes.Equal(ours.Payload, f.HeaderBlockFragment())
	case *xhttp2.WindowUpdateFrame:
		return ours.Number() == f.Increment
	case *xhttp2.RSTStreamFrame:
		return uint32(ours.Code()) == uint32(f.ErrCode)
	case *xhttp2.GoAwayFrame:
		return ours.Number() == f.LastStreamID && uint32(ours.Code()) == uint32(f.ErrCode)
	case *xhttp2.PingFrame:
		return binary.BigEndian.Uint64(ours.Payload) == binary.BigEndian.Uint64(f.Data[:])
	}
	return true
}
