package netpoll

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// brackets is a codec that sends each piece between brackets, and reads capitals
// as small letters. A full stop is the end, and "?" is nonsense.
type brackets struct {
	conn    *Conn
	encoded int // calls of Encode
}

var errNonsense = errors.New("nonsense")

func (*brackets) Decode(plain, wire []byte) ([]byte, error) {
	text, _, ended := bytes.Cut(bytes.ToLower(wire), []byte("."))
	switch {
	case bytes.Contains(text, []byte("?")):
		return plain, errNonsense
	case ended:
		return append(plain, text...), io.EOF
	}
	return append(plain, text...), nil
}

func (b *brackets) Encode(plain []byte) {
	b.encoded++
	if bytes.HasPrefix(plain, []byte("boom")) {
		panic("a bug")
	}
	b.conn.WriteWire([]byte("[" + string(plain) + "]"))
}

func (b *brackets) EncodeEnd()     { b.conn.WriteWire([]byte(".")) }
func (*brackets) Truncated() error { return io.ErrUnexpectedEOF }
func (*brackets) Memory() int      { return 1000 }

func (r *rig) codedPair() (*Conn, *net.TCPConn, *brackets) {
	c, peer := r.pair()
	codec := &brackets{conn: c}
	c.SetCodec(codec)
	return c, peer, codec
}

func TestCodecGetsATurnsWritesInAsFewPiecesAsFitAndThenTheEnd(t *testing.T) {
	r := newRig(t, Config{})
	c, peer, _ := r.codedPair()
	c.Write([]byte("head"))
	c.Write([]byte("body"))
	equal(t, "bytes written", c.Written(), 8)
	r.settle()
	full := strings.Repeat("x", sealSize-1)
	c.Write([]byte("a"))
	c.Write([]byte(full + "rest"))
	c.Close()
	got, err := r.readAll(peer)
	if want := "[headbody][a" + full + "][rest]."; string(got) != want || err != nil {
		t.Errorf("the peer got %.30q…%q, %v", got, got[max(len(got)-30, 0):], err)
	}
	equal(t, "connections while the peer's end is awaited", r.group.Conns(), 1)
	r.advance(codecLinger)
	equal(t, "connections after that", r.group.Conns(), 0)
}

func TestCodecDecodesInputThatCameBeforeItAndSaysHowTheInputEnded(t *testing.T) {
	for rest, want := range map[string]error{"B.": io.EOF, "B": io.ErrUnexpectedEOF, "?": errNonsense} {
		r := newRig(t, Config{})
		c, peer := r.pair()
		say(peer, "A")
		r.until("input", func() bool { return len(c.Input()) > 0 })
		c.SetCodec(&brackets{conn: c})
		got := collect(c)
		say(peer, rest)
		check(peer.CloseWrite())
		r.until("the end", func() bool { return c.ReadErr() != nil })
		equal(t, "the input", string(*got), "a"+strings.ToLower(strings.Trim(rest, ".?")))
		equal(t, "its end", c.ReadErr(), want)
		equal(t, "writing has failed", c.WriteErr() != nil, rest == "?")
		equal(t, "bytes on loan", r.loop.Buffers().InUse(), 1000)
	}
}

func TestCodecThatHasPanickedIsNotCalledAgain(t *testing.T) {
	r := newRig(t, Config{})
	r.survive()
	c, peer, codec := r.codedPair()
	write := func() { c.Write(bytes.Repeat([]byte("boom"), sealSize)) }
	r.loop.Step(owner(write), write)
	equal(t, "calls of Encode", codec.encoded, 1)
	r.expectReset(peer)
}

func TestBreakResetsThePeerOnceTheHandlerHasSeenTheFailureAndClosed(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	local, remote, err := c.Addresses()
	if local != r.listener.Addr() || remote != netip.MustParseAddrPort(peer.LocalAddr().String()) || err != nil {
		t.Errorf("the connection is from %s to %s (%v)", remote, local, err)
	}
	var seen error
	c.SetHandler(HandlerFunc(func() {
		seen = c.ReadErr()
		c.Close()
	}))
	c.Write([]byte("never sent"))
	c.Break()
	r.expectReset(peer)
	equal(t, "what the handler saw", seen, error(unix.ECONNABORTED))
}
