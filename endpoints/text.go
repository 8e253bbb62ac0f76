package endpoints

import (
	"encoding/hex"
	"fmt"
	"strings"
)

// This file has the syntax of the names and paths that routes, request rules and policies share.

func checkHeaderName(name string) error {
	if !isToken(name) {
		return fmt.Errorf("%q is not a header's name", name)
	}
	return nil
}

func checkHostname(name string) error {
	if !consistsOf(name, "-._") {
		return fmt.Errorf("%q is not a host's name", name)
	}
	return nil
}

// checkPath takes the characters of RFC 3986 §3.3.
func checkPath(path string) error {
	if !strings.HasPrefix(path, "/") || !consistsOf(path, "/-._~%!$&'()*+,;=:@") {
		return fmt.Errorf("%q is not valid: want a path that begins with /, has no query, and is percent-encoded", path)
	}
	return nil
}

// IsAuthority reports whether a text has only the characters of a name or an IP address and a port.
func IsAuthority(text string) bool { return text != "" && consistsOf(text, "-._:[]") }

func isMethod(text string) bool { return isToken(text) && text == strings.ToUpper(text) }

// isToken is as in RFC 9110 §5.6.2.
func isToken(text string) bool { return text != "" && consistsOf(text, "!#$%&'*+-.^_`|~") }

// consistsOf reports whether a text has only ASCII letters, digits and the given marks.
func consistsOf(text, marks string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(marks, r)
	})
}

// IsGRPCName reports whether a text can be a gRPC method's name, or one part of a service's.
func IsGRPCName(text string) bool { return text != "" && consistsOf(text, "_-") }

// unescape is url.PathUnescape, which this package may not import.
func unescape(path string) (string, error) {
	parts := strings.Split(path, "%")
	for i, part := range parts[1:] {
		c, err := hex.DecodeString((part + "  ")[:2])
		if err != nil {
			return "", err
		}
		parts[i+1] = string(c) + part[2:]
	}
	return strings.Join(parts, ""), nil
}
