package http1

// MayHoldRequest reports whether a server that leaves some of a body unread could find a request in it, alone
// or joined to the head that follows. body is as it is on the wire.
//
// A request line needs a version, or else is of HTTP/0.9 or borrows that head's version. Then it still
// needs a target that a server knows for one, or a method that it knows. And a body's last
// letters could make another method of the next, as PROP does of PATCH.
func MayHoldRequest(body []byte) bool {
	if len(body) > 0 && IsToken(body[len(body)-1]) {
		return true
	}
	for i, c := range body {
		switch {
		case c == '/' && (i > 0 && separates(body[i-1]) || endsWith(body[:i], "http")):
			return true
		case separates(c) && (startsWith(body[i+1:], "http") || endsWithMethod(body[:i])):
			return true
		}
	}
	return false
}

// separates is true of all that any server takes for a space. Python's also splits at 0x1c, 0x85 and 0xa0.
func separates(c byte) bool { return c <= ' ' || c >= 0x7f }

func endsWithMethod(text []byte) bool {
	if len(text) == 0 {
		return false
	}
	switch text[len(text)-1] | 0x20 {
	case 't':
		return endsWith(text, "get") || endsWith(text, "put") || endsWith(text, "post") || endsWith(text, "connect")
	case 'e':
		return endsWith(text, "delete") || endsWith(text, "trace")
	case 'd':
		return endsWith(text, "head")
	case 'h':
		return endsWith(text, "patch")
	case 's':
		return endsWith(text, "options")
	}
	return false
}

// endsWith takes a word in lower case, and text in any.
func endsWith(text []byte, word string) bool {
	return len(text) >= len(word) && is(text[len(text)-len(word):], word)
}
