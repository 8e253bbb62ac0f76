package trace

import (
	"encoding/binary"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// This file writes the messages of opentelemetry/proto/trace/v1 by their fields' numbers.
// Generated code would be resident in every sidecar, with tracing on or off.

// Kind is a span's part in a call.
type Kind uint8

// The kinds, as OTLP numbers them.
const (
	Internal Kind = 1
	Server   Kind = 2
	Client   Kind = 3
)

// Span has only text that is valid UTF-8, or a collector would refuse its whole batch.
type Span struct {
	Name       string
	Kind       Kind
	ID, Parent SpanID
	// Start and End are by the loop's clock.
	Start, End time.Duration
	Attributes []Attribute
	// Error, if set, is the span's error.type, and Message may explain it.
	Error, Message string
}

// Attribute is left out if its value is empty text.
type Attribute struct {
	key, text string
	number    int64
	field     protowire.Number // of AnyValue
}

// The fields of AnyValue.
const stringValue, boolValue, intValue = 1, 2, 3

// String makes an attribute.
func String(key, value string) Attribute { return Attribute{key: key, text: value, field: stringValue} }

// Int makes an attribute.
func Int[T ~int | ~uint16 | ~uint64](key string, value T) Attribute {
	return Attribute{key: key, number: int64(value), field: intValue}
}

// Bool makes an attribute.
func Bool(key string, value bool) Attribute {
	return Attribute{key: key, number: int64(protowire.EncodeBool(value)), field: boolValue}
}

// AppendSpan adds a span of this trace to those in b, as one of a ScopeSpans.
func (c *Context) AppendSpan(b []byte, s *Span) []byte {
	const spans, traceID, spanID, parentID, name, kind, start, end, attributes, status, flags = 2, 1, 2, 4, 5, 6, 7, 8, 9, 15, 16
	const statusMessage, statusCode, codeError = 2, 3, 2
	b, span := openMessage(b, spans)
	b = protowire.AppendBytes(protowire.AppendTag(b, traceID, protowire.BytesType), c.ID[:])
	b = appendSpanID(b, spanID, s.ID)
	b = appendSpanID(b, parentID, s.Parent)
	b = appendString(b, name, s.Name)
	b = appendVarint(b, kind, int64(s.Kind))
	b = protowire.AppendFixed64(protowire.AppendTag(b, start, protowire.Fixed64Type), uint64(c.Epoch+s.Start))
	b = protowire.AppendFixed64(protowire.AppendTag(b, end, protowire.Fixed64Type), uint64(c.Epoch+s.End))
	b = protowire.AppendFixed32(protowire.AppendTag(b, flags, protowire.Fixed32Type), uint32(c.Flags))
	b = appendAttributes(b, attributes, s.Attributes...)
	if s.Error != "" {
		var at int
		b, at = openMessage(appendAttributes(b, attributes, String("error.type", s.Error)), status)
		b = closeMessage(appendVarint(appendString(b, statusMessage, s.Message), statusCode, codeError), at)
	}
	return closeMessage(b, span)
}

// RequestStart is what makes an ExportTraceServiceRequest of so many bytes of spans, which are to follow it.
func RequestStart(resource []Attribute, scope, version string, spanBytes int) []byte {
	const resourceSpans, resourceField, attributes, scopeSpans, scopeField, nameField, versionField = 1, 1, 1, 2, 1, 1, 2
	withSpans := func(b []byte, field protowire.Number, start []byte) []byte {
		return append(protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(len(start)+spanBytes)), start...)
	}
	inner, at := openMessage(nil, scopeField)
	inner = closeMessage(appendString(appendString(inner, nameField, scope), versionField, version), at)
	outer, at := openMessage(nil, resourceField)
	outer = closeMessage(appendAttributes(outer, attributes, resource...), at)
	return withSpans(nil, resourceSpans, withSpans(outer, scopeSpans, inner))
}

func appendAttributes(b []byte, field protowire.Number, all ...Attribute) []byte {
	const key, value = 1, 2
	for _, a := range all {
		if a.field == stringValue && a.text == "" {
			continue
		}
		var pairAt, valueAt int
		b, pairAt = openMessage(b, field)
		b, valueAt = openMessage(appendString(b, key, a.key), value)
		if a.field == stringValue {
			b = appendString(b, a.field, a.text)
		} else {
			b = appendVarint(b, a.field, a.number)
		}
		b = closeMessage(closeMessage(b, valueAt), pairAt)
	}
	return b
}

func appendSpanID(b []byte, field protowire.Number, id SpanID) []byte {
	if id == 0 {
		return b
	}
	return binary.BigEndian.AppendUint64(append(protowire.AppendTag(b, field, protowire.BytesType), 8), uint64(id))
}

func appendString(b []byte, field protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), text)
}

func appendVarint(b []byte, field protowire.Number, n int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), uint64(n))
}

// openMessage leaves one byte for a message's length, and returns where its content begins.
func openMessage(b []byte, field protowire.Number) (_ []byte, at int) {
	b = append(protowire.AppendTag(b, field, protowire.BytesType), 0)
	return b, len(b)
}

func closeMessage(b []byte, at int) []byte {
	var room [binary.MaxVarintLen64]byte
	return slices.Replace(b, at-1, at, protowire.AppendVarint(room[:0], uint64(len(b)-at))...)
}
