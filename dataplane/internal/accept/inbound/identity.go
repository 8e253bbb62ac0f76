package inbound

import (
	"crypto/tls"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
)

// identity is what a caller's certificate has proved, and is nil for an unmeshed caller. The streams
// of a trunk share one, which belongs to their loop.
type identity struct {
	id       string
	prepared []message.Edit // nil until it is needed
}

// provedIdentity follows a handshake that has verified the peer's SPIFFE ID, whose syntax
// allows no byte that could end a field.
func provedIdentity(state *tls.ConnectionState) *identity {
	return &identity{id: state.PeerCertificates[0].URIs[0].String()}
}

// edits name the caller in a request, and take out whatever it has said of itself.
func (i *identity) edits() []message.Edit {
	if i == nil {
		return message.SetIdentity("")
	}
	if i.prepared == nil {
		i.prepared = message.SetIdentity(i.id)
	}
	return i.prepared
}

// identityRefusal is for a request that could have the application miss the identity header, or find another.
func (c *caller) identityRefusal(head *message.Head) fault.Cause {
	switch {
	case !c.peer.Named():
		return fault.None
	case head.Irregular, head.DropsIdentity():
		return fault.AmbiguousRequest
	case head.Method == http1.MethodConnect && !head.IsWebSocketConnect():
		return fault.RequestDenied
	}
	return fault.None
}
