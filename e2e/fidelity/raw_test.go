//go:build linux && e2e

package fidelity

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// sendRaw sends bytes on a connection of their own, and has read take the reply's body from
// it. A server may refuse them in any way, and the body is then nil, but it may not stay silent.
func sendRaw(t *testing.T, server netip.AddrPort, data []byte, read func(*net.TCPConn) ([]byte, error)) []byte {
	t.Helper()
	conn, err := net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(server))
	must(t, err)
	defer conn.Close()
	must(t, conn.SetLinger(0)) // or a fuzzer would leave every port in TIME_WAIT
	must(t, conn.SetDeadline(time.Now().Add(proc.Patience)))
	_, err = conn.Write(data)
	must(t, err)
	body, err := read(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("%s did not answer %q", server, data)
	} else if err != nil {
		return nil
	}
	return body
}

// sendHTTP1 returns the body of a 200.
func sendHTTP1(t *testing.T, server netip.AddrPort, head []byte) []byte {
	t.Helper()
	return sendRaw(t, server, head, func(conn *net.TCPConn) ([]byte, error) {
		if err := conn.CloseWrite(); err != nil { // so that nobody waits for a body
			return nil, err
		}
		return readHTTP1Body(conn)
	})
}

func readHTTP1Body(conn *net.TCPConn) ([]byte, error) {
	for in := bufio.NewReader(conn); ; {
		reply, err := http.ReadResponse(in, nil)
		if err != nil {
			return nil, err
		}
		body, err := io.ReadAll(reply.Body)
		reply.Body.Close()
		if reply.StatusCode == http.StatusOK {
			return body, err
		} else if reply.StatusCode > http.StatusOK {
			return nil, nil
		}
	}
}

// sendHTTP2 returns the body of a 200.
func sendHTTP2(t *testing.T, server netip.AddrPort, fields []hpack.HeaderField) []byte {
	t.Helper()
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, f := range fields {
		must(t, encoder.WriteField(f))
	}
	data := bytes.NewBufferString(http2.ClientPreface)
	out := http2.NewFramer(data, nil)
	must(t, out.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30}))
	must(t, out.WriteWindowUpdate(0, 1<<30))
	must(t, out.WriteSettingsAck()) // ahead of time, since Node takes an extended CONNECT only after it
	must(t, out.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
	return sendRaw(t, server, data.Bytes(), readHTTP2Body)
}

func readHTTP2Body(conn *net.TCPConn) (body []byte, err error) {
	in := http2.NewFramer(nil, bufio.NewReader(conn))
	in.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	for {
		frame, err := in.ReadFrame()
		if err != nil {
			return nil, err
		}
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			if f.StreamEnded() || f.PseudoValue("status") > "200" {
				return nil, nil
			}
		case *http2.DataFrame:
			if body = append(body, f.Data()...); f.StreamEnded() {
				return body, nil
			}
		case *http2.RSTStreamFrame, *http2.GoAwayFrame:
			return nil, nil
		}
	}
}
