package stage

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/netpoll"
)

// RefusalPause delays the close of a silent caller that no endpoint takes. If it sends
// an HTTP request meanwhile, it can be told why.
const RefusalPause = 250 * time.Millisecond

// lingerTime is how long a caller that may still be sending gets to read its
// last reply before the connection is reset (RFC 9112 §9.6).
const lingerTime = 5 * time.Second

// CloseGently ends a caller's connection in stages, so that it gets what was written
// even if it is still sending.
func CloseGently(socket *netpoll.Conn) {
	if socket.ReadErr() == nil {
		socket.Linger(lingerTime)
	}
	socket.Close()
}

// LimitLeftovers gives a connection a deadline for taking what is left of another's input, once that
// other's peer has gone. A reset says EPIPE if the peer had ended its data before. That was a clean
// close, unless the reset was for data of ours, which is more than the one byte that a FIN counts as.
func LimitLeftovers(from, to *netpoll.Conn) {
	if err := from.WriteErr(); errors.Is(err, unix.EPIPE) && from.Unacknowledged() <= 1 {
		to.LimitStall(netpoll.ClosedStallLimit)
	} else if err != nil {
		to.LimitStall(netpoll.ResetStallLimit)
	}
}
