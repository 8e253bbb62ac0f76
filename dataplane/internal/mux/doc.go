// Package mux carries many streams of bytes inside one connection between sidecars, a trunk. Each stream is a
// [netpoll.Conn] that acts as a TCP connection would, with its own half-close, reset and backpressure.
// frame.go has the wire format, on which running pods depend.
//
// Only the client opens streams. A trunk is always read, and only streams have windows, so one that has stalled
// holds up no other. window.go says what bounds their memory, and send.go who writes next.
//
// When a trunk breaks, its streams are reset. Each can tell how many of its last bytes the kernel never took, so a
// request that provably did not leave can be sent again whatever its method.
//
// A trunk and its streams belong to the loop of their [Host].
package mux
