// Package message shows the head of a request or a reply in the same way for
// HTTP/1 and HTTP/2, edits it, and makes the proxy's own replies. It does no I/O.
package message

import (
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// Protocol is what a caller speaks.
type Protocol uint8

// The protocols.
const (
	TCP Protocol = iota // a tunnel, which has an empty head
	HTTP1
	HTTP2
	GRPC
)

// String is the protocol's name in logs and taps.
func (p Protocol) String() string { return [...]string{"tcp", "http1", "http2", "grpc"}[p] }

// Head is a view of a head that its parser has accepted. It borrows what it was
// read from, and so is valid for as long as that is.
type Head struct {
	Protocol Protocol
	// Method is a request's.
	Method http1.Method
	// Irregular is as for an [http1.Request].
	Irregular bool
	// Bytes is an HTTP/1 head as it came, and Fields an HTTP/2 one.
	Bytes  []byte
	Fields []http2.Field
}
