package h1relay

import (
	"errors"
	"io"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/netpoll"
)

// A sloppy reply is passed on as it came, for the caller to judge. It must never end
// sooner than the caller expects, since the caller would wait for ever, nor run on where
// other callers' replies may be pipelined behind it.

// readHead is [http1.Parser.Reply] on the socket's input.
func (c *call) readHead(socket *netpoll.Conn, limit int) (whole bool, err error) {
	whole, err = c.parser.Reply(&c.reply, &c.request, socket.Input(), limit)
	closed := !whole && err == nil && errors.Is(socket.ReadErr(), io.EOF)
	if closed && !c.pipelined && len(c.r.Decision.ReplyEdits) == 0 { // only a whole head can be edited
		return c.reply.Unended(socket.Input()), nil
	}
	if whole && c.pipelined && c.reply.Unframed() {
		return false, http1.ErrUnframed
	}
	return whole, err
}

// scanBody is [http1.Body.Scan] on the reply.
func (c *call) scanBody(data []byte) (n int, err error) {
	if c.pipelined {
		return c.reply.Body.Scan(data)
	}
	n = c.reply.Scan(data)
	c.closeCaller = c.closeCaller || c.reply.Unframed()
	return n, nil
}

// overrun passes on what follows the likely end of a reply, the endpoint's close included,
// until the caller shows with another request that it has had all. It reports whether the
// reply goes on.
func (c *call) overrun(socket *netpoll.Conn) (more bool) {
	if !c.reply.Doubtful && !c.mayBeOpening() || c.pipelined || c.caller == nil || !c.request.Body.Ended() || !c.callerSaidAll() {
		return false
	}
	if data := socket.Input(); len(data) > 0 {
		if c.CallerBehind() {
			return true
		}
		c.caller.conn.Write(data)
		socket.Consume(len(data))
	}
	if socket.ReadErr() != nil || c.server.worker.ShuttingDown() {
		c.closeCaller = true
		return false
	}
	if c.hideClose { // so nothing else would make the endpoint close
		socket.CloseWrite()
	}
	c.r.Handle(exchange.Event{Kind: exchange.ReplyUnbounded})
	return true
}
