package access

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weirmesh/weir/dataplane/internal/message"
)

// pathOf is the path of a target or of a URL in a field, which begins with a slash, or else [unknown].
func pathOf(target string) string {
	t := message.SplitTarget(target)
	switch {
	case t.Origin == "" && t.Path != "":
		return t.Path
	case !isPlainOrigin(t.Origin):
		return unknown
	case t.Path == "":
		return "/"
	}
	return t.Path
}

// isPlainOrigin takes HTTP's schemes, a host and a port in digits. Parsers differ on where
// anything else ends: Node's url.parse moves a port that is no number into the path.
func isPlainOrigin(origin string) bool {
	scheme, host, _ := strings.Cut(origin, "://")
	if rest, hasPort := strings.CutSuffix(strings.TrimRight(host, "0123456789"), ":"); hasPort {
		host = rest
	}
	if len(host) > 2 && host[0] == '[' && host[len(host)-1] == ']' {
		return isHTTP(scheme) && strings.Trim(host[1:len(host)-1], "0123456789abcdefABCDEF:.") == ""
	}
	return isHTTP(scheme) && host != "" && isAlphanumeric(host[0]) && !strings.ContainsFunc(host, func(r rune) bool { return !isUnreserved(r) || r == '~' })
}

// cutSegment takes the first segment off a path. The rest is empty or begins with a slash.
func cutSegment(path string) (segment, rest string) {
	if end := strings.IndexByte(path[1:], '/'); end >= 0 {
		return path[1 : end+1], path[end+1:]
	}
	return path[1:], ""
}

// isPlain reports whether all servers take a segment for one and the same name. It only
// tells a denied request from an ambiguous one.
func isPlain(segment string, last bool) bool {
	if segment == "" || segment == "." || segment == ".." {
		return segment == "" && last
	}
	for segment != "" {
		c, size := decodeByte(segment, 1)
		if isControl(rune(c)) || isSeparator(rune(c)) || c == '%' || size > 1 && isUnreserved(rune(c)) {
			return false
		}
		segment = segment[size:]
	}
	return true
}

// staysBelow reports whether no server can read the rest of a path as leaving the prefix that it follows.
//
// It keeps the least depth that any reading can have. So it goes up for each part that anybody
// could take for "..", and down only for the first part of a segment, if everybody takes that for a name.
func staysBelow(rest string) bool {
	if !hasMarks(rest) {
		return true
	}
	depth := 0
	for segment := range strings.SplitSeq(rest, "/") {
		for first := true; segment != ""; first = false {
			var p part
			p, segment = cutPart(segment)
			switch {
			case p == unreadable, p == parent && depth == 0:
				return false
			case p == parent:
				depth--
			case p == name && first:
				depth++
			}
		}
	}
	return true
}

// hasMarks is false of most paths, which then need no closer look: they have only visible ASCII, no escape and no two dots together.
func hasMarks(path string) bool {
	var before byte
	for i := range len(path) {
		c := path[i]
		if !isVisible(c) || c == '%' || c == '.' && before == '.' {
			return true
		}
		before = c
	}
	return false
}

// part is the worst that a server could make of the text between two separators.
type part uint8

const (
	name       part = iota
	nothing         // empty, or "."
	parent          // ".."
	unreadable      // there is no telling
)

// cutPart reads a segment up to its first separator.
func cutPart(segment string) (_ part, rest string) {
	dots, named, percent, droppable := 0, false, false, false
	for segment != "" {
		r, size := decodeRune(segment)
		if size == 0 || isControl(r) {
			return unreadable, ""
		}
		segment = segment[size:]
		if isSeparator(r) {
			break
		}
		switch r {
		case '.', '\u2024', '\ufe52', '\uff0e': // with those that NFKC makes dots of
			dots++
		case '\u2025', '\ufe30':
			dots += 2
		case utf8.RuneError, '\ufeff': // which a decoder may drop, as spaces may be trimmed
			droppable = true
		case '%':
			named, percent = true, true
		default:
			named = named || !unicode.IsSpace(r)
		}
	}
	switch {
	case percent && droppable: // dropping it may complete an escape
		return unreadable, ""
	case named || dots > 2:
		return name, segment
	case dots == 2:
		return parent, segment
	}
	return nothing, segment
}

// isSeparator reports whether some server ends a name at r, if only after decoding or NFKC.
func isSeparator(r rune) bool {
	switch r {
	case '/', '\\', ';', '?', '#', '\uff0f', '\uff3c', '\ufe68':
		return true
	}
	return false
}

func isVisible(c byte) bool { return '!' <= c && c <= '~' }

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// isUnreserved is as in RFC 3986 §2.3.
func isUnreserved(r rune) bool {
	return r < utf8.RuneSelf && isAlphanumeric(byte(r)) || r == '-' || r == '.' || r == '_' || r == '~'
}

func isAlphanumeric(c byte) bool { return c-'0' <= 9 || (c|0x20)-'a' <= 'z'-'a' }
