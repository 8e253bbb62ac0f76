package http1

import "bytes"

// Method sorts request methods by what a proxy may do with them.
type Method uint8

// The kinds of method.
const (
	MethodOther      Method = iota // POST, PATCH and any that is not known
	MethodConnect                  // a 2xx reply opens a tunnel
	MethodIdempotent               // PUT and DELETE (RFC 9110 §9.2.2)
	MethodGet                      // safe
	MethodHead                     // safe, and its reply has no body
	MethodSafe                     // the other safe methods of RFC 9110 §9.2.1
)

// Idempotent reports whether a request may be sent twice.
func (m Method) Idempotent() bool { return m >= MethodIdempotent }

// Safe reports whether a request asks for no change.
func (m Method) Safe() bool { return m >= MethodGet }

// MethodOf sorts a method's name, which is case-sensitive.
func MethodOf(name []byte) Method {
	switch string(name) {
	case "GET":
		return MethodGet
	case "HEAD":
		return MethodHead
	case "OPTIONS", "TRACE":
		return MethodSafe
	case "PUT", "DELETE":
		return MethodIdempotent
	case "CONNECT":
		return MethodConnect
	}
	return MethodOther
}

// Request is a request's head.
type Request struct {
	Head
	Method Method
	// Upgrade says that a 101 reply would be in order.
	Upgrade bool
	// OffersHTTP2 says that the upgrade is only to h2c, which the caller can do without.
	OffersHTTP2 bool
	// Unsized marks a method that usually has a body, in a request that gives no length. By the rules
	// it has none, but its caller may mean all that it sends from now on.
	Unsized bool
	// Expect says that the caller may wait for an interim reply, and send no body after a final one.
	Expect bool
}

// RunUntilClose takes all that follows on the connection for the request's body.
func (r *Request) RunUntilClose() { r.Body, r.Irregular = Body{state: untilClose}, true }

// BlankLines is the length of the empty lines that data starts with. A server
// skips them before a request (RFC 9112 §2.2).
func BlankLines(data []byte) int {
	n := 0
	for {
		switch {
		case len(data) > n && data[n] == '\n':
			n++
		case len(data) > n+1 && data[n] == '\r' && data[n+1] == '\n':
			n += 2
		default:
			return n
		}
	}
}

// IsBlank reports that data has only empty lines, of which the last may still lack its LF.
func IsBlank(data []byte) bool {
	rest := data[BlankLines(data):]
	return len(rest) == 0 || string(rest) == "\r"
}

// Request reads the head that data starts with into r, and reports whether all
// of it is there. A head may have up to limit bytes. Skip [BlankLines] first.
func (p *Parser) Request(r *Request, data []byte, limit int) (whole bool, err error) {
	if len(data) == 0 || string(data) == "\r" {
		return false, nil
	}
	if !IsToken(data[0]) {
		return false, ErrRequestLine
	}
	size, firstLine, err := p.findEnd(data, limit)
	if firstLine != nil { // no need to wait for the rest to refuse what is not HTTP
		return false, r.readLine((&lines{head: firstLine}).next())
	}
	if size == 0 {
		return false, err
	}
	err = r.read(data[:size])
	return err == nil, err
}

func (r *Request) read(head []byte) error {
	l := lines{head: head}
	if err := r.readLine(l.next()); err != nil {
		return err
	}
	var f fields
	for {
		line := l.next()
		if len(line) == 0 {
			break
		}
		colon, err := fieldName(line)
		if err != nil {
			return err
		}
		f.add(line[:colon], line[colon+1:])
	}
	if err := l.checkBytes(); err != nil {
		return err
	}
	r.Head = f.head(&l, r.HTTP10)
	// Servers are known to miss a "chunked" that is not alone, and to join
	// repeated lengths into one that they then ignore.
	r.Irregular = l.bareLF || f.codings > 1 || f.lengthLines > 1
	r.Upgrade, r.OffersHTTP2, r.Expect = f.upgrade, f.offersHTTP2, f.expect
	r.Unsized = f.lengthLines+f.codingLines == 0 && (r.Method == MethodOther || bytes.HasPrefix(head, []byte("PUT ")))
	return r.frame(&f)
}

// readLine takes the target as opaque bytes, which is laxer than RFC 9112 §3.2,
// because applications do send raw UTF-8, quotes and braces.
func (r *Request) readLine(line []byte) error {
	first, last := bytes.IndexByte(line, ' '), len(line)-len(" HTTP/1.1")
	if first <= 0 || last <= first+1 || line[last] != ' ' {
		return ErrRequestLine
	}
	var ok bool
	r.HTTP10, ok = version(line[last+1:])
	if !ok {
		return ErrRequestLine
	}
	for _, c := range line[:first] {
		if !IsToken(c) {
			return ErrRequestLine
		}
	}
	r.Method = MethodOf(line[:first])
	for _, c := range line[first+1 : last] {
		if c <= ' ' || c == 0x7f {
			return ErrTarget
		}
	}
	return nil
}

// fieldName finds the colon. Any visible ASCII may come before it: a
// name with brackets is no token, but nobody takes it for a framing field.
func fieldName(line []byte) (colon int, err error) {
	for colon < len(line) && line[colon] != ':' && isVisible(line[colon]) {
		colon++
	}
	switch {
	case isSpace(line[0]):
		return 0, ErrFolded
	case colon == 0 || colon == len(line):
		return 0, ErrFieldName
	case line[colon] == ':':
		return colon, nil
	case bytes.HasPrefix(trim(line[colon:]), []byte{':'}):
		return 0, ErrSpaceBeforeColon
	}
	return 0, ErrFieldName
}

// frame applies RFC 9112 §6.3 to a request.
func (r *Request) frame(f *fields) error {
	switch {
	case f.codingLines == 0: // rules 5 to 7
		r.Body = sizedBody(f.lengthIs)
		return f.lengthErr
	case r.HTTP10: // §6.1
		return ErrCodingInHTTP10
	case f.lengthLines > 0: // rule 3
		return ErrLengthAndCoding
	case !f.endChunked || f.chunked > 1: // rule 4
		return ErrCoding
	}
	r.Body = chunkedBody()
	return nil
}
