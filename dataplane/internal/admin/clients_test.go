package admin

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

func TestProbesGetPastAClientThatHoldsManyConnections(t *testing.T) {
	for name, text := range map[string]string{
		"silent":        "",
		"inside a head": "GET /live HTTP/1.1\r\n",
		"kept alive":    "GET /live HTTP/1.1\r\nHost: a\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			held := make([]net.Conn, 3*maxClients)
			for i := range held {
				held[i] = r.dial()
				_, err := io.WriteString(held[i], text)
				check(t, err)
			}
			r.want("GET /live", 200, "live")
			r.want("GET /metrics", 200, "weir_open_connections")
			if _, err := io.ReadAll(held[0]); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Error("the oldest connection is still open")
			}
		})
	}
}

func TestConnectionInUseOutlastsNewerSilentOnes(t *testing.T) {
	r := newRig(t)
	scraper := r.dial()
	replies := bufio.NewReader(scraper)
	for range 8 {
		for range maxClients / 4 {
			r.dial()
		}
		r.want("GET /live", 200, "live") // so those have all been accepted
		_, err := io.WriteString(scraper, "HEAD /live HTTP/1.1\r\nHost: a\r\n\r\n")
		check(t, err)
		reply, err := http.ReadResponse(replies, &http.Request{Method: http.MethodHead})
		check(t, err)
		check(t, reply.Body.Close())
	}
}

func TestLargeHeadIsRefused(t *testing.T) {
	r := newRig(t)
	r.want("GET /live?"+strings.Repeat("a", 4000), 200, "live")
	r.want("GET /live?"+strings.Repeat("a", 4096), 431, "")
}

// dial opens a connection that gives up before the server's own timeout.
func (r *rig) dial() net.Conn {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.address)
	check(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	check(r.t, conn.SetDeadline(time.Now().Add(ioTimeout-time.Second)))
	return conn
}
