// Package detect tells from a caller's first bytes what it speaks.
package detect

import (
	"bytes"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// Finding is what the bytes so far show.
type Finding uint8

// The findings. The first three ask for more input, and differ in how long it
// is worth waiting for: the caller may itself be waiting for an answer.
const (
	Doubtful Finding = iota // HTTP could start so, but so could much else
	Possible                // part of a common method's name, or of the HTTP/2 preface
	Likely                  // a method and the start of a target; only the line's end is missing
	HTTP1
	HTTP2
	Other
	Hello // part of a TLS ClientHello
	Mesh  // a whole one, of a sidecar
)

const preface = http2.Preface

// longestMethod is well above the longest registered name, UPDATEREDIRECTREF.
const longestMethod = 32

var commonMethods = []string{"GET ", "POST ", "PUT ", "HEAD ", "DELETE ", "OPTIONS ", "PATCH ", "CONNECT ", "TRACE "}

// Detector examines a growing input. Each call must be given all the bytes of
// the last one, and looks for the line's end only in the new ones.
type Detector struct{ scanned int }

// Examine says what data is. A first line that has a method in front and an
// HTTP/1 version behind is HTTP whatever lies between, so that a bad target
// meets the same refusal first on a connection as later.
func (d *Detector) Examine(data []byte) Finding {
	if n := min(len(data), len(preface)); n > 0 && string(data[:n]) == preface[:n] {
		if n == len(preface) {
			return HTTP2
		}
		return Possible
	}
	blank := http1.BlankLines(data[:min(len(data), longestMethod)])
	line := data[blank:]
	method := 0
	for method < min(len(line), longestMethod) && http1.IsToken(line[method]) {
		method++
	}
	switch {
	case len(line) == 0, string(line) == "\r":
		return Doubtful
	case method == len(line):
		return unfinished(line, len(line))
	case method == 0 || line[method] != ' ':
		return Other
	}
	from := max(d.scanned, blank)
	end := bytes.IndexByte(data[from:], '\n')
	if end < 0 {
		d.scanned = len(data)
		return unfinished(line, method+1)
	}
	line = bytes.TrimRight(data[blank:from+end], "\r \t")
	if n := len(line) - 1; n > method && bytes.HasSuffix(line[:n], []byte("HTTP/1.")) {
		return HTTP1
	}
	return Other
}

// unfinished examines a line with no end yet, whose target starts at offset target.
func unfinished(line []byte, target int) Finding {
	if bytes.HasPrefix(line[target:], []byte("/")) || bytes.HasPrefix(line[target:], []byte("http://")) {
		return Likely
	}
	for _, m := range commonMethods {
		if strings.HasPrefix(m, string(line[:target])) {
			return Possible
		}
	}
	return Doubtful
}
