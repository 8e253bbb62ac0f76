package admin

import (
	"container/list"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
)

// acceptPause is how long the listener rests after a failure. The waiting
// connection keeps it readable, so trying on would spin.
const acceptPause = 50 * time.Millisecond

// patientListener fails only once it is closed. fasthttp stops serving at any
// other error too, so a passing lack of descriptors would end the proxy.
type patientListener struct{ net.Listener }

func (l patientListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		time.Sleep(acceptPause)
	}
}

// clients is a listener that makes room for each new connection by closing the
// one that has gone longest without a reply. Refusing the newcomer would let
// anyone who holds connections open fail the kubelet's probes.
type clients struct {
	net.Listener

	mu     sync.Mutex
	order  list.List // of net.Conn, the next to go in front
	places map[net.Conn]*list.Element
}

func newClients(ln net.Listener) *clients {
	return &clients{Listener: patientListener{ln}, places: make(map[net.Conn]*list.Element)}
}

// track is the server's ConnState hook.
func (c *clients) track(conn net.Conn, state fasthttp.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch place := c.places[conn]; {
	case state == fasthttp.StateNew:
		if len(c.places) == maxClients {
			oldest := c.order.Remove(c.order.Front()).(net.Conn)
			delete(c.places, oldest)
			_ = oldest.Close() // fails only if the server has just closed it
		}
		c.places[conn] = c.order.PushBack(conn)
	case place == nil:
	case state == fasthttp.StateIdle:
		c.order.MoveToBack(place)
	case state == fasthttp.StateClosed:
		c.order.Remove(place)
		delete(c.places, conn)
	}
}
