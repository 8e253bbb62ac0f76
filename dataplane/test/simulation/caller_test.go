package simulation

import (
	"fmt"
	"net/http"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

// caller sends one request at a time, each with a name that its reply must echo.
type caller struct {
	*rig.Peer
	world      *world
	pending    string // the name of the request that it waits for
	unsent     string
	halfClosed bool
}

func (c *caller) waiting() bool { return !c.Closed() && c.pending != "" }

func (c *caller) act() {
	w := c.world
	switch {
	case w.chance(5):
		w.log("the caller of %q resets", c.pending)
		c.Reset()
	case w.chance(3):
		w.log("the caller of %q closes", c.pending)
		c.Close()
	case w.chance(4):
		w.log("the caller of %q half-closes", c.pending)
		c.halfClosed, c.unsent = true, ""
		c.CloseWrite()
	case c.unsent != "":
		c.sendRest()
	case c.pending == "" && !c.halfClosed:
		w.requests++
		c.pending = fmt.Sprint("request", w.requests)
		request := oneOf(w, rig.Get, rig.Get, rig.Post)(c.pending)
		if w.chance(15) {
			request, c.unsent = request[:len(request)-3], request[len(request)-3:]
		}
		w.log("a caller sends %q", request)
		c.offer(request)
	}
}

func (c *caller) sendRest() {
	if c.unsent != "" && !c.Closed() {
		c.world.log("the rest of %s is sent", c.pending)
		c.offer(c.unsent)
		c.unsent = ""
	}
}

func (c *caller) offer(text string) {
	_, _ = c.Offer([]byte(text)) // fails only after a reset, which observe then sees
}

func (c *caller) observe() {
	w := c.world
	if c.Closed() {
		return
	}
	c.Poll()
	if len(c.In) > 0 && c.pending == "" {
		w.t.Fatalf("a caller that waits for nothing received %q", c.In)
	}
	if len(c.In) > 0 {
		c.takeReply()
	}
	if c.Err != nil {
		w.log("the caller of %q sees %v", c.pending, c.Err)
		c.Close()
	}
}

func (c *caller) takeReply() {
	w := c.world
	reply, body := c.TakeReply(http.MethodGet) //nolint:bodyclose // TakeReply has closed it
	if reply == nil {
		return
	}
	w.log("the caller of %s gets %d %q", c.pending, reply.StatusCode, body)
	if body != c.pending && reply.Header.Get("Proxy-Status") == "" || len(c.In) > 0 {
		w.t.Fatalf("the caller of %s received %d %q and then %q", c.pending, reply.StatusCode, body, c.In)
	}
	w.replies++
	c.pending = ""
	if reply.Close {
		c.Close()
	}
}
