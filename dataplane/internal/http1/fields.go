package http1

import "time"

// fields gathers what the fields of one head say about framing and the connection.
type fields struct {
	lengthLines int
	lengthIs    int64
	lengthErr   error
	codingLines int
	codings     int  // the items in all its lines
	chunked     int  // how many of them are "chunked"
	endChunked  bool // the last one is

	connectionLines int
	close           bool
	keepAlive       bool
	otherOptions    bool
	idleTimeout     time.Duration
	upgrade         bool
	connectionAuth  bool
	eventStream     bool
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
	case 'k':
		if is(name, "keep-alive") {
			f.addKeepAlive(value)
		}
	case 't':
		if is(name, "transfer-encoding") {
			f.addCodings(value)
		}
	case 'u':
		f.upgrade = f.upgrade || is(name, "upgrade")
	}
}

func (f *fields) addLength(value []byte) {
	n, ok := number(value)
	if !ok {
		f.lengthErr = ErrLength
	} else if f.lengthLines > 0 && n != f.lengthIs {
		f.lengthErr = ErrLengthConflict
	}
	f.lengthLines++
	f.lengthIs = n
}

func (f *fields) addCodings(list []byte) {
	f.codingLines++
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
