package http2

import (
	"strconv"
	"strings"

	"golang.org/x/net/http2/hpack"

	"github.com/weirmesh/weir/dataplane/internal/http1"
)

// Field is one field of a header list.
type Field = hpack.HeaderField

// NoLength stands for a Content-Length that was not given.
const NoLength = -1

const connect = "CONNECT"

// Request is what a proxy needs of a request's header list.
type Request struct {
	Method      string
	ContentType string
	Length      int64
	// Extended marks a CONNECT that names a protocol, such as WebSocket (RFC 8441 §4).
	Extended bool
}

// ReadRequest checks a request's header list (§8.2, §8.3.1 and §8.5). It is strict,
// since a server may end a connection for a malformed request, and other
// callers share that connection.
func ReadRequest(list []Field) (Request, *Error) {
	r := Request{Length: NoLength}
	var scheme, path, authority string
	var seen [5]bool
	pseudo, regular := split(list)
	for _, f := range pseudo {
		var i int
		switch f.Name {
		case ":method":
			i, r.Method = 0, f.Value
		case ":scheme":
			i, scheme = 1, f.Value
		case ":path":
			i, path = 2, f.Value
		case ":authority":
			i, authority = 3, f.Value
		case ":protocol":
			i, r.Extended = 4, true
		default:
			return r, Violation("an unknown pseudo-header field")
		}
		if seen[i] || !validValue(f.Value) {
			return r, Violation("a repeated or malformed pseudo-header field")
		}
		seen[i] = true
	}
	toHost := r.Method == connect && !r.Extended
	if r.Extended && r.Method != connect || toHost && (seen[1] || seen[2] || authority == "") ||
		!toHost && (r.Method == "" || scheme == "" || path == "") {
		return r, Violation("the pseudo-header fields do not fit the method")
	}
	for _, f := range regular {
		if err := r.add(f); err != nil {
			return r, err
		}
	}
	return r, CheckFields(regular)
}

func (r *Request) add(f Field) *Error {
	switch f.Name {
	case "connection", "proxy-connection", "keep-alive", "transfer-encoding", "upgrade":
		return Violation("a connection-specific field")
	case "te":
		if !strings.EqualFold(f.Value, "trailers") {
			return Violation("TE is not \"trailers\"")
		}
	case "content-type":
		r.ContentType = f.Value
	case "content-length":
		n, err := strconv.ParseUint(f.Value, 10, 63)
		if err != nil || r.Length != NoLength && r.Length != int64(n) {
			return Violation("a malformed or conflicting Content-Length")
		}
		r.Length = int64(n)
	}
	return nil
}

// ReadStatus checks a reply's header list, and returns its status (§8.3.2).
func ReadStatus(list []Field) (int, *Error) {
	pseudo, regular := split(list)
	if len(pseudo) != 1 || pseudo[0].Name != ":status" || len(pseudo[0].Value) != 3 {
		return 0, Violation("a reply has no single :status")
	}
	status, err := strconv.Atoi(pseudo[0].Value)
	if err != nil || status < 100 || status == 101 { // §8.6
		return 0, Violation("a malformed :status")
	}
	return status, CheckFields(regular)
}

// CheckFields checks a list that may have no pseudo-header field, such as
// trailers (§8.2.1), by the rules of RFC 9110 §5 that servers apply. Whitespace around a value passes: real clients send it, and
// it cannot change framing in HTTP/2.
func CheckFields(list []Field) *Error {
	for _, f := range list {
		if !validName(f.Name) {
			return Violation("a malformed or misplaced field name")
		}
		if !validValue(f.Value) {
			return Violation("a control byte in a field's value")
		}
	}
	return nil
}

// Value is that of the last field of a name, or empty.
func Value(list []Field, name string) string {
	for i := len(list) - 1; i >= 0; i-- {
		if list[i].Name == name {
			return list[i].Value
		}
	}
	return ""
}

// ListSize is a list's size as SETTINGS_MAX_HEADER_LIST_SIZE counts it.
func ListSize(list []Field) (size int) {
	for _, f := range list {
		size += int(f.Size())
	}
	return size
}

func split(list []Field) (pseudo, regular []Field) {
	n := 0
	for n < len(list) && list[n].IsPseudo() {
		n++
	}
	return list[:n], list[n:]
}

func validName(name string) bool {
	for i := range len(name) {
		if c := name[i]; !http1.IsToken(c) || c-'A' <= 'Z'-'A' {
			return false
		}
	}
	return name != ""
}

func validValue(value string) bool {
	for i := range len(value) {
		if c := value[i]; c < ' ' && c != '\t' || c == 0x7f {
			return false
		}
	}
	return true
}
