// Package pattern is a protocol that no proxy parses: the caller sends a count, and
// the server sends back that many bytes, all of which the caller checks.
package pattern

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"time"
)

// period is prime, so that no lost or repeated buffer goes unseen.
const period = 262_139

// repeated is the random bytes that a reply repeats.
var repeated = func() []byte {
	p := make([]byte, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return p
}()

// Serve answers each caller until it closes. The caller sees any failure.
func Serve(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for err := error(nil); err == nil; {
				var size int64
				if err = binary.Read(conn, binary.BigEndian, &size); err == nil {
					err = Write(conn, size)
				}
			}
		}()
	}
}

// Write sends a reply.
func Write(w io.Writer, size int64) (err error) {
	for ; err == nil && size > 0; size -= period {
		_, err = w.Write(repeated[:min(size, period)])
	}
	return err
}

// Check reads a reply, and compares every byte. It returns how many were right.
func Check(reply io.Reader, size int64) (at int64, err error) {
	piece := make([]byte, min(size, period))
	for at < size {
		want := repeated[at%period:]
		n, err := reply.Read(piece[:min(int64(len(want)), size-at)])
		if !bytes.Equal(piece[:n], want[:n]) {
			return at, fmt.Errorf("the %d bytes at %d are not those that were sent", n, at)
		}
		at += int64(n)
		if err != nil && at < size {
			return at, fmt.Errorf("after %d bytes of %d: %w", at, size, err)
		}
	}
	return at, nil
}

// Exchange asks for a reply and checks it.
func Exchange(conn net.Conn, size int64, deadline time.Time) error {
	if err := errors.Join(conn.SetDeadline(deadline), binary.Write(conn, binary.BigEndian, size)); err != nil {
		return err
	}
	_, err := Check(conn, size)
	return err
}

// Download is a connection's last [Exchange]. It fails if more bytes follow.
func Download(conn *net.TCPConn, size int64, deadline time.Time) error {
	defer conn.Close()
	if err := errors.Join(Exchange(conn, size, deadline), conn.CloseWrite()); err != nil {
		return err
	}
	more, err := io.Copy(io.Discard, conn)
	if more > 0 {
		return fmt.Errorf("%d bytes followed the %d that were sent", more, size)
	}
	return err
}
