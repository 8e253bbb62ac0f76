package access

import (
	"strings"
	"unicode"

	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
)

// Judgement is what the rules say of a request.
type Judgement uint8

// The judgements. All but Allowed refuse the request.
const (
	Denied Judgement = iota
	// Ambiguous is of a request that servers read differently, where the rules may not allow each reading.
	Ambiguous
	Allowed
)

func (j Judgement) String() string { return [...]string{"denied", "ambiguous", "allowed"}[j] }

// unknown stands for a method or a path that a server might take for any. No rule can name it, so
// only one for all methods, or for all paths, allows it.
const unknown = "?"

// Judge takes time for each header and each byte of the path, and none for each rule.
func (r *Rules) Judge(head *message.Head) Judgement {
	method, target := head.MethodAndTarget()
	switch {
	case method == "CONNECT" && head.IsWebSocketConnect():
		method = "GET" // as the same handshake is in HTTP/1.1 (RFC 8441 §5)
	case strings.EqualFold(method, "CONNECT"):
		return Denied
	case !isToken(method): // HTTP/2 can carry a whole request line there
		return Ambiguous
	}
	var o overrides
	o.read(head)
	if head.Protocol == message.GRPC && method == "POST" && r.allowsCall(target) {
		if o.method == "" && o.path == "" && o.contentTypes == 1 {
			return Allowed
		}
		if r.judgeHTTP(method, target, &o) != Allowed {
			return Ambiguous
		}
	}
	if !strings.HasPrefix(target, "/") {
		// Node's manual has applications append the target to "http://host", and "http://admin/a" then has the path "//admin/a".
		target = unknown
	}
	return r.judgeHTTP(method, target, &o)
}

func (r *Rules) judgeHTTP(method, target string, o *overrides) Judgement {
	path := pathOf(target)
	j := r.judge(method, path)
	switch {
	case j == Denied && strings.ContainsFunc(method, unicode.IsLower): // some servers put it in capitals
		return Ambiguous
	case j != Allowed:
		return j
	case o.method != "" && r.judge(o.method, path) != Allowed,
		o.path != "" && r.judge(method, o.path) != Allowed,
		o.method != "" && o.path != "" && r.judge(o.method, o.path) != Allowed:
		return Ambiguous
	}
	return Allowed
}

func isToken(text string) bool {
	for i := range len(text) {
		if !http1.IsToken(text[i]) {
			return false
		}
	}
	return text != ""
}
