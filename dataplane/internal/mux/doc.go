// Package mux carries many streams of bytes inside one connection between sidecars, a trunk. Each stream is a
// [netpoll.Conn] that acts as a TCP connection would, with its own half-close, reset and backpressure.
// docs/architecture.md has the wire format, on which running pods depend.
//
// Only the client opens streams. A trunk is always read, and only streams have windows, so one that has stalled
// holds up no other. window.go says what bounds their memory, and send.go who writes next.
//
// A trunk and its streams belong to the loop of their [Host].
package mux
