package http1

import (
	"bytes"
	"time"
)

// Reply is a reply's head.
type Reply struct {
	Head
	Status int
	// Tunnel says that what follows the head is no longer HTTP.
	Tunnel bool
	// EventStream marks server-sent events.
	EventStream bool
	// IdleTimeout is the server's "Keep-Alive: timeout=", or zero.
	IdleTimeout time.Duration
	// MisleadingLength and MisleadingCoding mark a Content-Length and a
	// Transfer-Encoding that do not apply to this reply and must not be forwarded.
	MisleadingLength, MisleadingCoding bool
	// Unchunk says that the caller cannot read the body's chunks, and must be
	// given their content and then a close (RFC 9112 §6.1).
	Unchunk bool
	// BodyMayFollow marks a reply that has no body by rule alone, and that a careless
	// server gives one all the same.
	BodyMayFollow bool
	// CloseUnannounced marks a body that runs until a close that the head does not
	// announce. The server may close by itself, or only if the request asked it to.
	CloseUnannounced bool
}

// Stray reports whether data, which came when no reply was due, is something left
// over. Blank lines are not, nor is the 408 with which some servers close an idle
// connection (RFC 9110 §15.5.9).
func Stray(data []byte) bool {
	data = data[BlankLines(data):]
	if len(data) == 0 || string(data) == "\r" {
		return false
	}
	return !bytes.HasPrefix(data, []byte("HTTP/1.1 408")) && !bytes.HasPrefix(data, []byte("HTTP/1.0 408"))
}

// Interim reports whether the final reply is still to come.
func (r *Reply) Interim() bool { return r.Status < 200 && !r.Tunnel }

// Reply reads the head that data starts with into r, and reports whether all
// of it is there. A head may have up to limit bytes. Skip [BlankLines] first.
//
// Two faults that a proxy must mend in a reply are mended in data itself, with
// no change of size: a folded line, and whitespace before a colon (RFC 9112 §5).
func (p *Parser) Reply(r *Reply, to *Request, data []byte, limit int) (whole bool, err error) {
	const start = "HTTP/1."
	if string(data) == "\r" {
		return false, nil
	}
	if n := min(len(data), len(start)); string(data[:n]) != start[:n] {
		return false, ErrStatusLine
	}
	size, _, err := p.findEnd(data, limit)
	if size == 0 {
		return false, err
	}
	err = r.read(data[:size], to)
	return err == nil, err
}

func (r *Reply) read(head []byte, to *Request) error {
	l := lines{head: head}
	*r = Reply{}
	if err := r.readLine(l.next()); err != nil {
		return err
	}
	var f fields
	for {
		line := l.nextUnfolded()
		if len(line) == 0 {
			break
		}
		colon := bytes.IndexByte(line, ':')
		if colon <= 0 || isSpace(line[0]) {
			return ErrFieldName
		}
		for ; isSpace(line[colon-1]); colon-- {
			line[colon-1], line[colon] = ':', ' '
		}
		f.add(line[:colon], line[colon+1:])
	}
	if err := l.checkBytes(); err != nil {
		return err
	}
	r.Head = f.head(&l, r.HTTP10)
	if to.HTTP10 && !f.keepAlive { // RFC 9112 appendix C.2.2
		r.Persistent = false
	}
	r.EventStream, r.IdleTimeout = f.eventStream, f.idleTimeout
	return r.frame(&f, to)
}

// nextUnfolded joins the next line and those that continue it, with spaces.
func (l *lines) nextUnfolded() []byte {
	start := l.at
	end := start + len(l.next())
	for end > start && isSpace(l.head[l.at]) {
		if l.head[end] == '\r' {
			l.crlfs--
		}
		copy(l.head[end:l.at], "  ")
		end = l.at
		end += len(l.next())
	}
	return l.head[start:end]
}

func (r *Reply) readLine(line []byte) error {
	const codeAt, codeEnd = len("HTTP/1.1 "), len("HTTP/1.1 200")
	if len(line) < codeEnd || line[codeAt-1] != ' ' || len(line) > codeEnd && line[codeEnd] != ' ' {
		return ErrStatusLine
	}
	http10, knownVersion := version(line[:codeAt-1])
	status, numeric := number(line[codeAt:codeEnd])
	if !knownVersion || !numeric || status < 100 {
		return ErrStatusLine
	}
	r.HTTP10, r.Status = http10, int(status)
	return nil
}

// frame applies RFC 9112 §6.3 to a reply.
func (r *Reply) frame(f *fields, to *Request) error {
	saysEmpty := f.codingLines == 0 && f.lengthLines > 0 && f.lengthErr == nil && f.lengthIs == 0
	switch {
	case r.Status == 101 && !to.Upgrade:
		return ErrUnaskedUpgrade
	case r.Status == 101, to.Method == MethodConnect && r.Status/100 == 2: // RFC 9110 §7.8; rule 2
		r.Tunnel = true
	case r.Status < 200, r.Status == 204: // rule 1; §6.1 forbids the field here
		r.MisleadingCoding = f.codingLines > 0
		r.Irregular = f.lengthIs > 0 // the body may follow all the same
		r.BodyMayFollow = r.Status == 204 && !saysEmpty
	case r.Status == 304, to.Method == MethodHead: // rule 1
		r.BodyMayFollow = !saysEmpty
	case f.codingLines > 0:
		return r.frameCoded(f, to)
	case f.lengthLines > 0: // rules 5 and 6
		r.Body = sizedBody(f.lengthIs)
		return f.lengthErr
	default: // rule 8
		r.runUntilClose()
	}
	return nil
}

func (r *Reply) runUntilClose() {
	r.Body, r.CloseUnannounced, r.Persistent = Body{state: untilClose}, r.Persistent, false
}

func (r *Reply) frameCoded(f *fields, to *Request) error {
	switch {
	case r.HTTP10: // §6.1
		return ErrCodingInHTTP10
	case f.lengthLines > 1:
		return ErrLengthAndCoding
	case f.chunked > 1:
		return ErrCoding
	case f.endChunked: // rule 4
		r.Body = chunkedBody()
	default:
		r.runUntilClose()
	}
	// Rule 3: the coding wins, and the length must go.
	r.MisleadingLength, r.Irregular = f.lengthLines > 0, f.lengthLines > 0
	if to.HTTP10 && f.endChunked && f.codings == 1 && f.lengthLines == 0 {
		r.MisleadingCoding, r.Unchunk, r.Persistent = true, true, false
	}
	return nil
}
