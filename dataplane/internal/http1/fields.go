package http1

import "time"

// fields gathers what the fields of one head say about framing and the connection.
type fields struct {
	length     occurrences
	lengthIs   int64
	lengthErr  error
	coding     occurrences
	codings    int  // the items in all its lines
	chunked    int  // how many of them are "chunked"
	endChunked bool // the last one is

	connection     occurrences
	close          bool
	keepAlive      bool
	otherOptions   bool
	idleTimeout    time.Duration
	upgrade        bool
	connectionAuth bool
	eventStream    bool
}

// occurrences counts the lines of one field and remembers the last.
type occurrences struct {
	count int
	line  Span
}

func (o *occurrences) add(line Span) { o.count, o.line = o.count+1, line }

// only is the line if there is exactly one.
func (o *occurrences) only() Span {
	if o.count != 1 {
		return Span{}
	}
	return o.line
}

func (f *fields) add(name, value []byte, line Span) {
	switch name[0] | 0x20 {
	case 'a', 'p', 'w':
		if is(name, "authorization") || is(name, "www-authenticate") ||
			is(name, "proxy-authorization") || is(name, "proxy-authenticate") {
			f.addAuthentication(value)
		}
	case 'c':
		switch {
		case is(name, "content-length"):
			f.addLength(trim(value), line)
		case is(name, "connection"):
			f.addConnection(value, line)
		case is(name, "content-type"):
			f.eventStream = startsWith(trim(value), "text/event-stream")
		}
	case 'k':
		if is(name, "keep-alive") {
			f.addKeepAlive(value)
		}
	case 't':
		if is(name, "transfer-encoding") {
			f.addCodings(value, line)
		}
	case 'u':
		f.upgrade = f.upgrade || is(name, "upgrade")
	}
}

func (f *fields) addLength(value []byte, line Span) {
	n, ok := number(value)
	if !ok {
		f.lengthErr = ErrLength
	} else if f.length.count > 0 && n != f.lengthIs {
		f.lengthErr = ErrLengthConflict
	}
	f.length.add(line)
	f.lengthIs = n
}

func (f *fields) addCodings(list []byte, line Span) {
	f.coding.add(line)
	for more := true; more; more = list != nil {
		var coding []byte
		coding, list = nextItem(list)
		f.codings++
		if f.endChunked = is(coding, "chunked"); f.endChunked {
			f.chunked++
		}
	}
}

func (f *fields) addConnection(list []byte, line Span) {
	f.connection.add(line)
	for len(list) > 0 {
		var option []byte
		switch option, list = nextItem(list); {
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
		if parameter, list = nextItem(list); startsWith(parameter, key) {
			seconds, _ := number(parameter[len(key):])
			f.idleTimeout = time.Duration(min(seconds, longest)) * time.Second
		}
	}
}

func (f *fields) addAuthentication(list []byte) {
	for len(list) > 0 {
		var scheme []byte
		if scheme, list = nextItem(list); startsWith(scheme, "ntlm") || startsWith(scheme, "negotiate") {
			f.connectionAuth = true
		}
	}
}

// head applies RFC 9112 §9.3, on whether a connection persists.
func (f *fields) head(l *lines, http10 bool) Head {
	h := Head{
		Size:           len(l.head),
		HTTP10:         http10,
		Persistent:     !f.close && (!http10 || f.keepAlive),
		ConnectionAuth: f.connectionAuth,
	}
	if !f.otherOptions {
		h.Connection = f.connection.only()
	}
	return h
}
