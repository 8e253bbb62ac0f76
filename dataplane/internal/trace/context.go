// Package trace is a request's place in a distributed trace. It does no I/O.
package trace

// ID names a trace. The zero value is none.
type ID [16]byte

// Context is what a record knows of its trace.
type Context struct {
	ID ID
	// Sampled says that this proxy makes spans for the request.
	Sampled bool
}
