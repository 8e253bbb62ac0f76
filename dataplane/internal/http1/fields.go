package http1

import (
	"bytes"
	"cmp"
	"time"
)

// fields gathers what the fields of one head say about framing and the connection.
type fields struct {
	lengthLines int
	lengthIs    int64 // negative if there is no telling
	lengthErr   error
	codingLines int
	codings     int  // the items in all its lines
	chunked     int  // how many of them are "chunked"
	endChunked  bool // the last one is
	oddCoding   bool // a line has something else than that one word, if only a space behind it

	connectionLines int
	close           bool
	keepAlive       bool
	otherOptions    bool
	idleTimeout     time.Duration
	upgrade         bool
	connectionAuth  bool
	eventStream     bool
	offersHTTP2     bool
	expect          bool
}

func (f *fields) add(name, value []byte) {
	switch name[0] | 0x20 {
	case 'a', 'p', 'w':
		if is(name, "authorization") || is(name, "www-authenticate") ||
			is(name, "proxy-authorization") || is(name, "proxy-authenticate") {
			f.addAuthentication(value)
		}
	case 'c':
		switch {
		case is(name, "content-length"):
			f.addLength(trim(value))
		case is(name, "connection"):
			f.addConnection(value)
		case is(name, "content-type"):
			f.eventStream = startsWith(trim(value), "text/event-stream")
		}
	case 'e':
		f.expect = f.expect || is(name, "expect")
	case 'k':
		if is(name, "keep-alive") {
			f.addKeepAlive(value)
		}
	case 't':
		if is(name, "transfer-encoding") {
			f.addCodings(value)
		}
	case 'u':
		if is(name, "upgrade") {
			f.upgrade, f.offersHTTP2 = true, !f.upgrade && is(trim(value), "h2c")
		}
	}
}

func (f *fields) addLength(value []byte) {
	n, ok := number(value)
	if !ok {
		n, f.lengthErr = likelyLength(value), ErrLength
	}
	if f.lengthLines > 0 && n != f.lengthIs {
		n, f.lengthErr = -1, cmp.Or[error](f.lengthErr, ErrLengthConflict)
	}
	f.lengthLines++
	f.lengthIs = n
}

// likelyLength reads a list of equal numbers, which may have a plus. Anything else is -1.
func likelyLength(list []byte) int64 {
	length := int64(-1)
	for len(list) > 0 {
		var item []byte
		item, list = nextItem(list)
		n, ok := number(bytes.TrimPrefix(item, []byte("+")))
		if !ok || length >= 0 && n != length {
			return -1
		}
		length = n
	}
	return length
}

func (f *fields) addCodings(list []byte) {
	f.codingLines++
	f.oddCoding = f.oddCoding || !is(trim(list), "chunked") || isSpace(list[len(list)-1])
	for more := true; more; more = list != nil {
		var coding []byte
		coding, list = nextItem(list)
		f.codings++
		f.endChunked = is(coding, "chunked")
		if f.endChunked {
			f.chunked++
		}
	}
}

func (f *fields) addConnection(list []byte) {
	f.connectionLines++
	for len(list) > 0 {
		var option []byte
		option, list = nextItem(list)
		switch {
		case is(option, "close"):
			f.close = true
		case is(option, "keep-alive"):
			f.keepAlive = true
		default:
			f.otherOptions = true
		}
	}
}

func (f *fields) addKeepAlive(list []byte) {
	const key, longest = "timeout=", 1 << 20
	for len(list) > 0 {
		var parameter []byte
		parameter, list = nextItem(list)
		if startsWith(parameter, key) {
			seconds, _ := number(parameter[len(key):])
			f.idleTimeout = time.Duration(min(seconds, longest)) * time.Second
		}
	}
}

func (f *fields) addAuthentication(list []byte) {
	for len(list) > 0 {
		var scheme []byte
		scheme, list = nextItem(list)
		if startsWith(scheme, "ntlm") || startsWith(scheme, "negotiate") {
			f.connectionAuth = true
		}
	}
}

// head applies RFC 9112 §9.3, on whether a connection persists.
func (f *fields) head(l *lines, http10 bool) Head {
	return Head{
		Size:            len(l.head),
		HTTP10:          http10,
		Persistent:      !f.close && (!http10 || f.keepAlive),
		ConnectionAuth:  f.connectionAuth,
		PlainConnection: f.connectionLines == 1 && !f.otherOptions,
	}
}
