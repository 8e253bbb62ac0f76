// Package http1 finds where HTTP/1.x messages begin and end (RFC 9112).
//
// It reads a message for its framing and for the few fields that decide a
// connection's fate, and leaves the bytes to be forwarded as they came. It does
// no I/O and allocates nothing. "Need more input" is an ordinary result, and
// the next call resumes where the last one stopped.
//
// Requests are held to the letter wherever two readers could disagree on their
// framing, because connections to an endpoint are shared among callers.
// Elsewhere the package is as lenient as common servers are.
//
// A reply need only begin like one. Whatever else is wrong with it is for its
// caller to judge, and the package says how sure it is of the reply's end.
package http1

// Error says what is wrong with a message. It never quotes the message, so it
// is safe in a header, a log and a terminal.
type Error string

func (e Error) Error() string { return string(e) }

// The ways in which a message can be wrong.
const (
	ErrHeadTooLarge     Error = "the head is larger than the limit"
	ErrRequestLine      Error = "malformed request line"
	ErrTarget           Error = "whitespace or a control byte in the request target"
	ErrStatusLine       Error = "malformed status line"
	ErrNUL              Error = "a NUL byte in the head"
	ErrBareCR           Error = "a CR without an LF in the head"
	ErrFolded           Error = "a folded or indented field line"
	ErrSpaceBeforeColon Error = "whitespace between a field name and its colon"
	ErrFieldName        Error = "malformed field name"
	ErrLength           Error = "malformed Content-Length"
	ErrLengthConflict   Error = "conflicting Content-Length fields"
	ErrLengthAndCoding  Error = "both Content-Length and Transfer-Encoding"
	ErrCoding           Error = "Transfer-Encoding does not end in one chunked"
	ErrCodingInHTTP10   Error = "Transfer-Encoding in an HTTP/1.0 message"
	ErrChunkSize        Error = "malformed chunk size"
	ErrChunkEnd         Error = "a chunk does not end in CRLF"
	ErrTrailer          Error = "malformed trailer field"
	ErrForbiddenTrailer Error = "a trailer field has a name that is kept for the proxy"
	ErrUnframed         Error = "a reply with no clear end, on a pipelined connection"
)
