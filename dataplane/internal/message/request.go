package message

import (
	"strings"
	"unsafe"

	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// The strings that this file returns are borrowed, as the head itself is: clone one to keep it.
// None of its functions allocates, but for a header that is repeated.

// text is an HTTP/1 head without a copy.
func (h *Head) text() string { return unsafe.String(unsafe.SliceData(h.Bytes), len(h.Bytes)) }

// MethodAndTarget are a request's, as they were sent.
func (h *Head) MethodAndTarget() (method, target string) {
	if h.Protocol != HTTP1 {
		return http2.Value(h.Fields, ":method"), http2.Value(h.Fields, ":path")
	}
	method, rest, _ := strings.Cut(h.text(), " ")
	target, _, _ = strings.Cut(rest, " ")
	return method, target
}

// IsWebSocketConnect reports an HTTP/2 request that opens a WebSocket (RFC 8441 §5).
func (h *Head) IsWebSocketConnect() bool {
	return http2.Value(h.Fields, ":method") == "CONNECT" && strings.EqualFold(http2.Value(h.Fields, ":protocol"), "websocket")
}

// Target is a request's target in its parts, which joined give it back.
type Target struct {
	// Origin is the "http://host" of the absolute form (RFC 9112 §3.2.2). It is all of a
	// target that has no path, as those of CONNECT and "OPTIONS *".
	Origin string
	Path   string
	// Query begins with its "?".
	Query string
}

// SplitTarget decodes and checks nothing.
func SplitTarget(target string) (t Target) {
	if i := strings.IndexByte(target, '?'); i >= 0 {
		target, t.Query = target[:i], target[i:]
	}
	if strings.HasPrefix(target, "/") {
		t.Path = target
		return t
	}
	t.Origin = target
	if _, rest, absolute := strings.Cut(target, "://"); absolute {
		if i := strings.IndexByte(rest, '/'); i >= 0 {
			t.Origin, t.Path = target[:len(target)-len(rest)+i], rest[i:]
		}
	}
	return t
}

// Authority is the host and port that a request is for, or empty.
func (h *Head) Authority() string {
	if h.Protocol == HTTP1 {
		_, target := h.MethodAndTarget()
		if _, authority, absolute := strings.Cut(SplitTarget(target).Origin, "://"); absolute {
			return authority
		}
	} else if authority := http2.Value(h.Fields, ":authority"); authority != "" {
		return authority
	}
	for value := range h.Values("host") {
		return value
	}
	return ""
}

// All yields a head's fields in order, with HTTP/1's names in the sender's letter case and no space around the values.
func (h *Head) All(yield func(name, value string) bool) {
	if h.Protocol != HTTP1 {
		for i := range h.Fields {
			if !yield(h.Fields[i].Name, h.Fields[i].Value) {
				return
			}
		}
		return
	}
	_, rest, _ := strings.Cut(h.text(), "\n")
	for line := range strings.Lines(rest) {
		if name, value, isField := strings.Cut(line, ":"); isField && !yield(name, trimValue(value)) {
			return
		}
	}
}

func trimValue(value string) string {
	for len(value) > 0 && value[0] <= ' ' {
		value = value[1:]
	}
	for len(value) > 0 && value[len(value)-1] <= ' ' {
		value = value[:len(value)-1]
	}
	return value
}

// Values yields the value of each field of a name, in any letter case.
func (h *Head) Values(name string) func(yield func(string) bool) {
	return func(yield func(string) bool) {
		if h.Protocol == HTTP1 {
			h.valuesOfLines(name, yield)
			return
		}
		for have, value := range h.All {
			if len(have) == len(name) && strings.EqualFold(have, name) && !yield(value) {
				return
			}
		}
	}
}

// valuesOfLines passes over most lines by one byte, since a sidecar that traces looks in every head.
func (h *Head) valuesOfLines(name string, yield func(string) bool) {
	_, rest, _ := strings.Cut(h.text(), "\n")
	for line := range strings.Lines(rest) {
		if n := len(name); len(line) > n && line[n] == ':' && strings.EqualFold(line[:n], name) && !yield(trimValue(line[n+1:])) {
			return
		}
	}
}

// Header joins the values of a name, which must be in lower case, as RFC 9110 §5.3 and RFC 9113 §8.2.3 do.
// "host" is the [Head.Authority].
func (h *Head) Header(name string) (joined string, found bool) {
	if name == "host" {
		joined = h.Authority()
		return joined, joined != ""
	}
	var all []string
	for value := range h.Values(name) {
		switch {
		case !found:
			joined, found = value, true
		case all == nil:
			all = []string{joined, value}
		default:
			all = append(all, value)
		}
	}
	switch {
	case all == nil:
		return joined, found
	case name == "cookie":
		return strings.Join(all, "; "), true
	}
	return strings.Join(all, ","), true
}

// Cookie is the value of a request's first cookie of a name, which is case-sensitive.
func (h *Head) Cookie(name string) (value string, found bool) {
	for list := range h.Values("cookie") {
		for pair := range strings.SplitSeq(list, ";") {
			if have, value, _ := strings.Cut(pair, "="); trimValue(have) == name {
				return trimValue(value), true
			}
		}
	}
	return "", false
}
