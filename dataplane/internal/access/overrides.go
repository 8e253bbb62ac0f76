package access

import (
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/message"
)

// overrides is what a request's fields could make a server take it for.
type overrides struct {
	// method and path are empty if there is no such field.
	method, path string
	// contentTypes counts those fields. Of two, servers differ on which says whether it is a gRPC call.
	contentTypes int
}

func (o *overrides) read(head *message.Head) {
	for name, value := range head.All {
		switch name[0] {
		case 'x', 'X':
			o.readExtension(name, value)
		case 'h', 'H':
			if isNamed(name, "host") && anyItem(value, movesPath) {
				o.path = unknown
			}
		case 's', 'S', 'p', 'P': // gunicorn cuts the first off the path, and lets the second replace it
			if value != "" && (isNamed(name, "script-name") || isNamed(name, "path-info")) {
				o.path = unknown
			}
		case ':':
			if name == ":authority" && anyItem(value, movesPath) || name == ":scheme" && !isHTTP(value) {
				o.path = unknown
			}
		case 'c':
			if name == "content-type" {
				o.contentTypes++
			}
		}
	}
}

func (o *overrides) readExtension(name, value string) {
	switch {
	case value == "":
	case isNamed(name, "x-http-method-override"), isNamed(name, "x-http-method"), isNamed(name, "x-method-override"):
		override(&o.method, value)
	case isNamed(name, "x-original-url"), isNamed(name, "x-original-uri"), isNamed(name, "x-rewrite-url"):
		override(&o.path, pathOf(value))
	case isNamed(name, "x-forwarded-host"), isNamed(name, "x-forwarded-port"):
		if anyItem(value, movesPath) {
			o.path = unknown
		}
	case isNamed(name, "x-forwarded-proto"):
		if anyItem(value, isOddScheme) {
			o.path = unknown
		}
	}
}

// anyItem looks at each item of a list, since servers differ on which they take. Some split even a Host.
func anyItem(list string, is func(string) bool) bool {
	for item := range strings.SplitSeq(list, ",") {
		if is(strings.Trim(item, " \t")) {
			return true
		}
	}
	return false
}

// override takes a second value for unknown, since a server may use either or join them.
func override(have *string, value string) {
	if *have != "" {
		value = unknown
	}
	*have = value
}

// movesPath reports whether a host would change the path for a server that joins the scheme, the
// host and the target into a URL, and routes by that. It may bring a path of its own. Or it is
// blank, and the target's first segment becomes the host.
func movesPath(host string) bool {
	for i := range len(host) {
		if c := host[i]; c == '/' || c == '\\' || c == '?' || c == '#' {
			return true
		}
	}
	return host == "" || !isVisible(host[0]) // JavaScript trims more than ASCII's spaces
}

// isOddScheme is as [movesPath], for the URL's scheme. In a file URL, the host "c:" becomes part of the path.
func isOddScheme(scheme string) bool {
	return !isToken(scheme) || isNamed(scheme, "file")
}

func isHTTP(scheme string) bool { return isNamed(scheme, "http") || isNamed(scheme, "https") }

// isNamed compares a field's name with one in lower case. Any mark does for a hyphen:
// CGI and its heirs make an underscore of a hyphen, and some of them of other marks.
func isNamed(name, want string) bool {
	if len(name) != len(want) {
		return false
	}
	for i := range len(want) {
		if c := name[i]; want[i] == '-' && isAlphanumeric(c) || want[i] != '-' && c|0x20 != want[i] {
			return false
		}
	}
	return true
}
