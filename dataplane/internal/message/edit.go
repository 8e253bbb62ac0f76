package message

import (
	"bytes"
	"slices"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// Edit is one change to a head. Making one allocates, and applying it does not,
// so make it once and use it for every message.
type Edit struct {
	remove bool
	field  http2.Field // with the name in lower case
	line   []byte      // the same field in HTTP/1
}

// Add puts a field behind those that a head has. The name must be a token, and
// the value must have no control byte.
func Add(name, value string) Edit {
	return Edit{field: http2.Field{Name: strings.ToLower(name), Value: value}, line: []byte(name + ": " + value + "\r\n")}
}

// Remove takes out every field of a name, in any letter case, that a head came with.
func Remove(name string) Edit {
	return Edit{remove: true, field: http2.Field{Name: strings.ToLower(name)}}
}

// WriteHTTP1 writes an HTTP/1 head. Every byte that no edit names is as it came.
func (h *Head) WriteHTTP1(w http1.Writer, edits []Edit) {
	if len(edits) == 0 {
		w.Write(h.Bytes)
		return
	}
	blank := bytes.LastIndexByte(h.Bytes[:len(h.Bytes)-1], '\n') + 1
	written := 0
	for at := bytes.IndexByte(h.Bytes, '\n') + 1; at < blank; {
		end := at + bytes.IndexByte(h.Bytes[at:], '\n') + 1
		if slices.ContainsFunc(edits, func(e Edit) bool { return e.remove && http1.HasName(h.Bytes[at:end], e.field.Name) }) {
			w.Write(h.Bytes[written:at])
			written = end
		}
		at = end
	}
	w.Write(h.Bytes[written:blank])
	for i := range edits {
		w.Write(edits[i].line)
	}
	w.Write(h.Bytes[blank:])
}

// HTTP2Fields returns the fields of an HTTP/2 head. If there are edits it builds
// them in scratch, whose next use ends them.
func (h *Head) HTTP2Fields(scratch *[]http2.Field, edits []Edit) []http2.Field {
	if len(edits) == 0 {
		return h.Fields
	}
	fields := slices.DeleteFunc(append((*scratch)[:0], h.Fields...), func(f http2.Field) bool {
		return slices.ContainsFunc(edits, func(e Edit) bool { return e.remove && e.field.Name == f.Name })
	})
	for i := range edits {
		if !edits[i].remove {
			fields = append(fields, edits[i].field)
		}
	}
	*scratch = fields
	return fields
}
