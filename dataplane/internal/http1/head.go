package http1

import "bytes"

// Head is what requests and replies have in common.
type Head struct {
	// Size is the length of the head, with its blank line.
	Size int
	Body Body
	// HTTP10 marks version 1.0.
	HTTP10 bool
	// Persistent says that the sender keeps the connection for another message.
	Persistent bool
	// Irregular marks a message that breaks a rule, or that the peer might frame otherwise
	// than we do. It is forwarded, but the endpoint's connection serves no further request.
	Irregular bool
	// ConnectionAuth marks NTLM and Negotiate, which log in a connection and
	// not a request (RFC 4559 §6).
	ConnectionAuth bool
	// PlainConnection marks a head with one Connection field, which says only
	// "close" or "keep-alive".
	PlainConnection bool
}

// Parser finds and reads heads. The zero value is ready, and it is ready again
// after each whole head. Until then, each call must be given all the bytes of
// the last one and any that came since.
type Parser struct {
	scanned     int32
	firstLineOK bool
}

// findEnd returns the size of the head, or zero if it has not ended yet. A
// line may end in a bare LF (RFC 9112 §2.2). firstLine is set on the one call
// that sees the end of the first line but not of the head.
func (p *Parser) findEnd(data []byte, limit int) (size int, firstLine []byte, err error) {
	window := data[:min(len(data), limit)]
	for at := int(p.scanned); ; {
		i := bytes.IndexByte(window[at:], '\n')
		if i < 0 {
			break
		}
		at += i + 1
		if at >= 2 && window[at-2] == '\n' || at >= 3 && window[at-2] == '\r' && window[at-3] == '\n' {
			*p = Parser{}
			return at, nil, nil
		}
		if !p.firstLineOK {
			p.firstLineOK = true
			firstLine = window[:at]
		}
	}
	p.scanned = int32(len(window))
	if len(data) >= limit {
		return 0, nil, ErrHeadTooLarge
	}
	return 0, firstLine, nil
}

// lines walks the lines of a whole head.
type lines struct {
	head   []byte
	at     int
	crlfs  int
	bareLF bool
}

// next returns the next line without its ending.
func (l *lines) next() []byte {
	rest := l.head[l.at:]
	end := bytes.IndexByte(rest, '\n')
	l.at += end + 1
	if end > 0 && rest[end-1] == '\r' {
		l.crlfs++
		return rest[:end-1]
	}
	l.bareLF = true
	return rest[:end]
}

// checkBytes runs after the last line. Two vectorised passes over the head are
// much quicker than a look at each byte of each value.
func (l *lines) checkBytes() error {
	if bytes.IndexByte(l.head, 0) >= 0 {
		return ErrNUL
	}
	if bytes.Count(l.head, []byte{'\r'}) != l.crlfs {
		return ErrBareCR
	}
	return nil
}

// version reads "HTTP/1.x".
func version(text []byte) (http10, ok bool) {
	if len(text) != len("HTTP/1.1") || string(text[:7]) != "HTTP/1." || !isDigit(text[7]) {
		return false, false
	}
	return text[7] == '0', true
}
