package secure

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/weirmesh/weir/netpoll"
)

const (
	maxRecord = 16 << 10
	// A tls.Conn holds its keys, its peer's certificates, and room for the largest
	// record that it has read.
	quietBytes = 12 << 10
	busyBytes  = quietBytes + 2*maxRecord
)

// ConnectionsIn is how many quiet connections fit in so much memory.
func ConnectionsIn(bytes int) int { return bytes / quietBytes }

// transport is the connection that crypto/tls believes it has. During the
// handshake it blocks a goroutine. Afterwards it is the loop's, and never blocks.
type transport struct {
	handshake *Handshake
	conn      *netpoll.Conn
	wire      []byte
}

// errWouldBlock is a temporary [net.Error], the one kind of read error that
// crypto/tls does not take for final.
var errWouldBlock error = net.Error(wouldBlockError{})

type wouldBlockError struct{}

func (wouldBlockError) Error() string   { return "no more input for now" }
func (wouldBlockError) Timeout() bool   { return true }
func (wouldBlockError) Temporary() bool { return true }

func (t *transport) Read(into []byte) (int, error) {
	if t.handshake != nil {
		return t.handshake.read(into)
	}
	if len(t.wire) == 0 {
		return 0, errWouldBlock
	}
	n := copy(into, t.wire)
	t.wire = t.wire[n:]
	return n, nil
}

// Write never fails, which would end the session. The loop's connection keeps its own errors.
func (t *transport) Write(data []byte) (int, error) {
	if t.handshake != nil {
		t.handshake.write(data)
	} else {
		t.conn.WriteWire(data)
	}
	return len(data), nil
}

func (*transport) Close() error                     { return nil }
func (*transport) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*transport) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*transport) SetDeadline(time.Time) error      { return nil }
func (*transport) SetReadDeadline(time.Time) error  { return nil }
func (*transport) SetWriteDeadline(time.Time) error { return nil }

// records implements [netpoll.Codec].
type records struct {
	tls       *tls.Conn
	transport *transport
	mesh      bool
	busy      bool
}

func newRecords(session *tls.Conn, t *transport, conn *netpoll.Conn, mesh bool) *records {
	*t = transport{conn: conn}
	return &records{tls: session, transport: t, mesh: mesh}
}

func (r *records) Decode(plain, wire []byte) ([]byte, error) {
	r.transport.wire, r.busy = wire, r.busy || len(wire) > maxRecord/4
	for {
		plain = slices.Grow(plain, maxRecord)
		n, err := r.tls.Read(plain[len(plain):cap(plain)])
		plain = plain[:len(plain)+n]
		if err != nil {
			r.transport.wire = nil
			if errors.Is(err, errWouldBlock) {
				return plain, nil
			}
			return plain, err
		}
	}
}

// Encode and EncodeEnd fail only after an alert, which Decode has reported.

func (r *records) Encode(plain []byte) { _, _ = r.tls.Write(plain) }

func (r *records) EncodeEnd() { _ = r.tls.CloseWrite() }

// Truncated lets nobody cut a stream between sidecars short and have it look
// whole. Other servers often close without close_notify.
func (r *records) Truncated() error {
	if r.mesh {
		return io.ErrUnexpectedEOF
	}
	return io.EOF
}

func (r *records) Memory() int {
	if r.busy {
		return busyBytes
	}
	return quietBytes
}
