package trace

import (
	"encoding/binary"
	"encoding/hex"
)

// The fields of W3C Trace Context.
const (
	ParentField = "traceparent"
	StateField  = "tracestate"
)

// Flags are a traceparent's.
type Flags uint8

// The flags that are defined. Others must not be passed on.
const (
	Sampled  Flags = 1
	randomID Flags = 2
)

// Parent is the value of a traceparent.
type Parent struct {
	Trace ID
	Span  SpanID
	Flags Flags
}

// parentLength is that of version 00: "00-", a trace, "-", a span, "-" and the flags.
const parentLength = 55

// ParseParent follows Trace Context's "Versioning of traceparent": a later version begins as 00 does, and may go on after a dash.
func ParseParent(text string) (p Parent, valid bool) {
	if len(text) < parentLength || text[2] != '-' || text[35] != '-' || text[52] != '-' {
		return Parent{}, false
	}
	var version, flags [1]byte
	var span [8]byte
	isHex := unhex(version[:], text) && unhex(p.Trace[:], text[3:]) && unhex(span[:], text[36:]) && unhex(flags[:], text[53:])
	p.Span, p.Flags = SpanID(binary.BigEndian.Uint64(span[:])), Flags(flags[0])&(Sampled|randomID)
	endsWell := len(text) == parentLength || version[0] > 0 && text[parentLength] == '-'
	if !isHex || !endsWell || version[0] == 0xff || p.Trace == (ID{}) || p.Span == 0 {
		return Parent{}, false
	}
	return p, true
}

// unhex fills to from the start of text. Unlike package hex, it takes no capitals.
func unhex(to []byte, text string) (valid bool) {
	for i, c := range []byte(text[:2*len(to)]) {
		switch {
		case c >= '0' && c <= '9':
			to[i/2] = to[i/2]<<4 | (c - '0')
		case c >= 'a' && c <= 'f':
			to[i/2] = to[i/2]<<4 | (c - 'a' + 10)
		default:
			return false
		}
	}
	return true
}

// String is in version 00.
func (p Parent) String() string {
	var span [8]byte
	binary.BigEndian.PutUint64(span[:], uint64(p.Span))
	text := append(make([]byte, 0, parentLength), "00"...)
	for _, part := range [][]byte{p.Trace[:], span[:], {byte(p.Flags)}} {
		text = hex.AppendEncode(append(text, '-'), part)
	}
	return string(text)
}
