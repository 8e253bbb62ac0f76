package secure

import (
	"bytes"
	"slices"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

// This file and package mux are all of the protocol between sidecars, and running pods depend on it.

// TrunkName is the ALPN name of a connection that carries streams.
const TrunkName = "weir.v2"

// Protocol is what a stream between sidecars is for.
type Protocol uint8

// The protocols. On the first two, a request may get a [Verdict]. The last carries any bytes.
const (
	ProtocolHTTP Protocol = iota
	ProtocolHTTP2
	ProtocolTCP
	Protocols // their number
)

// soleNames are the ALPN names that a sidecar of the last release knows. With one of
// them, the connection itself is the only stream, and has no frames. Sidecars offer and accept them beside [TrunkName].
var soleNames = [Protocols]string{"weir.v1.http", "weir.v1.http2", "weir.v1.tcp"}

// SoleProtocol is that of a connection with an ALPN name, unless it is a trunk or not the mesh's.
func SoleProtocol(name string) (p Protocol, ok bool) {
	i := slices.Index(soleNames[:], name)
	return Protocol(i), i >= 0
}

// IsMesh reports whether an ALPN name is one of the mesh's.
func IsMesh(name string) bool { return name == TrunkName || slices.Contains(soleNames[:], name) }

// Verdict is the receiving sidecar's word on whether its application was reached.
// One begins each stream, before any byte of the applications'. On HTTP/1.1
// one can stand in place of a reply, and on HTTP/2 it is a reset's code.
//
// It cannot begin an HTTP reply, and a sidecar relays nothing else from its
// application. So no application can forge one, and no caller sees one.
//
// A verdict is honoured only over the mesh's TLS. The called sidecar dials the application before it gives
// a stream's first one, and the caller sends nothing until it has read that. HTTP/2 differs: the called sidecar
// holds back its SETTINGS until it has the application's, and closes if there are none.
type Verdict byte

// The verdicts, whose numbers are on the wire. Any but the first says that nothing was delivered, so even a POST
// may go to another pod. The caller's sidecar answers denied with 403. After the rest it tries another pod, and
// only notListening and notHTTP2 count as a failure of this one.
const (
	Accepted Verdict = iota
	busy
	notListening
	denied
	notReady
	notHTTP2 // the application has answered the preface with something else

	// Closing is added when the connection takes no further request.
	Closing Verdict = 0x80
	// Closed also announces that the application has closed an idle connection. A sidecar of the
	// last release sends a request that has crossed it again.
	Closed = notListening | Closing
)

const (
	// VerdictMark comes before a verdict on the wire.
	VerdictMark = 0xF7
	// VerdictSize is the length of both.
	VerdictSize = 2
	// verdictCodes is far from the registered HTTP/2 error codes.
	verdictCodes = 0x57454900
)

// VerdictFor tells a caller's sidecar of a failure that kept a request from the application.
func VerdictFor(cause fault.Cause) Verdict {
	switch cause {
	case fault.ConnectRefused, fault.ConnectTimeout, fault.HandshakeTimeout, fault.Unreachable, fault.ConnectionLost:
		return notListening
	case fault.BadReply:
		return notHTTP2
	case fault.Denied:
		return denied
	case fault.NoPolicy:
		return notReady
	default:
		return busy
	}
}

// Cause is what a verdict means to the caller's sidecar. One of a later release counts as busy.
func (v Verdict) Cause() fault.Cause {
	switch v &^ Closing {
	case Accepted:
		return fault.None
	case notListening:
		return fault.ConnectRefused
	case denied:
		return fault.Denied
	case notReady:
		return fault.NoPolicy
	case notHTTP2:
		return fault.BadReply
	default:
		return fault.PeerBusy
	}
}

// Fault is [Verdict.Cause] with what the verdict adds to it.
func (v Verdict) Fault() fault.Fault {
	if v&^Closing == notHTTP2 {
		return fault.NotHTTP2
	}
	return fault.Fault{Cause: v.Cause()}
}

// Bytes is the verdict on the wire.
func (v Verdict) Bytes() []byte { return []byte{VerdictMark, byte(v)} }

// IsClose reports whether data, which came on an idle connection, only announces its close.
func IsClose(data []byte) bool { return bytes.Equal(data, Closed.Bytes()) }

// Code is the verdict as the code of an HTTP/2 reset.
func (v Verdict) Code() uint32 { return verdictCodes | uint32(v) }

// VerdictOfCode undoes [Verdict.Code], if the code is a verdict's.
func VerdictOfCode(code uint32) (v Verdict, ok bool) {
	return Verdict(code), code&^0xff == verdictCodes && Verdict(code).Cause() != fault.None
}
