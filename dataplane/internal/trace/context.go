// Package trace is a request's place in a distributed trace: W3C Trace Context, and spans as OTLP encodes them.
// It does no I/O.
package trace

import (
	"encoding/binary"
	"math/rand/v2"
	"time"
)

// ID names a trace. The zero value is none.
type ID [16]byte

// SpanID names a span. Zero is none.
type SpanID uint64

// NewID returns a random one.
func NewID() (id ID) {
	binary.BigEndian.PutUint64(id[:8], uint64(NewSpanID()))
	binary.BigEndian.PutUint64(id[8:], rand.Uint64())
	return id
}

// NewSpanID returns a random one.
func NewSpanID() SpanID { return SpanID(max(rand.Uint64(), 1)) }

// Context is what a record knows of its trace. Unless it is Sampled, it has at most an ID.
type Context struct {
	ID ID
	// Span is the request's, and Parent the one above it, if any.
	Span, Parent SpanID
	// Attempt is the span of the present attempt, once that has been sent.
	Attempt SpanID
	// Epoch is the Unix time at which the loop's clock read zero.
	Epoch time.Duration
	// Sent counts the attempts that have been.
	Sent  uint16
	Flags Flags
	// Sampled says that this proxy makes spans for the request.
	Sampled bool
	// Started says that the trace began in this proxy.
	Started bool
	// Signed says that a signature may cover the request's trace fields, which must then stay as they are.
	Signed bool
}

// Child is the context of another request that is made for this one.
func (c Context) Child() Context {
	if c.Sampled {
		c.Span, c.Parent, c.Attempt, c.Sent = NewSpanID(), c.Span, 0, 0
	}
	return c
}
