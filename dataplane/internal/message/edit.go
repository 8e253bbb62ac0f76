package message

import (
	"bytes"
	"slices"
	"strings"
	"unsafe"

	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// Edit is one change to a head. Making one allocates, and applying it does not, but for a
// new path in HTTP/2. So make it once and use it for every message.
type Edit struct {
	kind  editKind
	field http2.Field // with the name in lower case
	line  []byte      // the same field in HTTP/1
	path  *PathChange
}

type editKind uint8

const (
	add editKind = iota
	addFirst
	remove
	removeAlike // whose field's name is a [http1.LooseName]
	setHost
	changePath
)

// Add puts a field behind those that a head has. The name must be a token, and
// the value must have no control byte.
func Add(name, value string) Edit {
	return Edit{field: http2.Field{Name: strings.ToLower(name), Value: value}, line: []byte(name + ": " + value + "\r\n")}
}

// Remove takes out every field of a name, in any letter case, that a head came with.
func Remove(name string) Edit {
	return Edit{kind: remove, field: http2.Field{Name: strings.ToLower(name)}}
}

// SetHost replaces a request's [Head.Authority] wherever it stands, or adds it.
func SetHost(authority string) Edit {
	e := Add("Host", authority)
	e.kind = setHost
	return e
}

// ChangePath keeps a request's query. It does nothing to a target that can have no path.
func ChangePath(change *PathChange) Edit { return Edit{kind: changePath, path: change} }

func (e *Edit) adds() bool { return e.kind == add || e.kind == addFirst }

// Then returns a new list, whose effect is that of applying e after the others.
func Then(edits []Edit, e Edit) []Edit {
	return append(slices.DeleteFunc(slices.Clone(edits), func(earlier Edit) bool {
		return !e.adds() && earlier.field.Name == e.field.Name
	}), e)
}

// PathChange replaces the start of a path.
type PathChange struct {
	whole  bool
	length int // of the prefix
	value  string
}

// ReplacePath changes any path to this one.
func ReplacePath(path string) *PathChange { return &PathChange{whole: true, value: path} }

// ReplacePrefix is only for paths that begin with the whole segments of prefix. A slash at the end of either counts for nothing.
func ReplacePrefix(prefix, with string) *PathChange {
	return &PathChange{length: len(strings.TrimSuffix(prefix, "/")), value: strings.TrimSuffix(with, "/")}
}

// Apply returns the new path in two parts. c may be nil.
func (c *PathChange) Apply(path string) (start, rest string) {
	switch {
	case c == nil:
		rest = path
	case c.whole:
		start = c.value
	default:
		start, rest = c.value, path[c.length:]
	}
	if start == "" && rest == "" {
		return "/", ""
	}
	return start, rest
}

// summary is what a list of edits does beside adding fields.
type summary struct {
	removes bool
	first   *Edit
	host    *Edit
	path    *PathChange
}

func summarize(edits []Edit) (s summary) {
	for i := range edits {
		switch e := &edits[i]; e.kind {
		case add:
		case addFirst:
			s.first = e
		case remove, removeAlike:
			s.removes = true
		case setHost:
			s.host = e
		case changePath:
			s.path = e.path
		}
	}
	return s
}

// ChangedPath is a request's path after the edits, if they change it.
func (h *Head) ChangedPath(edits []Edit) (path string, changed bool) {
	change := summarize(edits).path
	_, target := h.MethodAndTarget()
	if path = SplitTarget(target).Path; change == nil || path == "" {
		return "", false
	}
	start, rest := change.Apply(path)
	return start + rest, true
}

// WriteHTTP1 writes an HTTP/1 head. Every byte that no edit names is as it came.
func (h *Head) WriteHTTP1(w http1.Writer, edits []Edit) {
	if len(edits) == 0 {
		w.Write(h.Bytes)
		return
	}
	s, out := summarize(edits), splicer{w: w, head: h.Bytes}
	if s.host != nil || s.path != nil {
		h.editTarget(&out, s)
	}
	fields, blank := bytes.IndexByte(h.Bytes, '\n')+1, bytes.LastIndexByte(h.Bytes[:len(h.Bytes)-1], '\n')+1
	if s.first != nil {
		out.replace(fields, fields, "")
		w.Write(s.first.line)
	}
	hasHost, removing := false, false
	for at := fields; at < blank && (s.removes || s.host != nil); {
		end := at + bytes.IndexByte(h.Bytes[at:], '\n') + 1
		line := h.Bytes[at:end]
		if folded := line[0] == ' ' || line[0] == '\t'; !folded { // which is a part of the field before
			removing = removesLine(edits, line)
		}
		if removing {
			out.replace(at, end, "")
		} else if s.host != nil && http1.HasName(line, "host") {
			hasHost = true
			value := bytes.TrimLeft(line[len("host:"):], " \t")
			from := end - len(value)
			out.replace(from, from+len(bytes.TrimRight(value, " \t\r\n")), s.host.field.Value)
		}
		at = end
	}
	out.replace(blank, blank, "")
	for i := range edits {
		if e := &edits[i]; e.kind == add || e == s.host && !hasHost {
			w.Write(e.line)
		}
	}
	w.Write(h.Bytes[blank:])
}

func removesLine(edits []Edit, line []byte) bool {
	for i := range edits {
		e := &edits[i]
		if e.kind == remove && http1.HasName(line, e.field.Name) ||
			e.kind == removeAlike && http1.LooseName(e.field.Name).Names(unsafe.String(unsafe.SliceData(line), len(line))) {
			return true
		}
	}
	return false
}

func (h *Head) editTarget(out *splicer, s summary) {
	method, target := h.MethodAndTarget()
	t := SplitTarget(target)
	pathAt := len(method) + len(" ") + len(t.Origin)
	_, authority, absolute := strings.Cut(t.Origin, "://")
	if s.host != nil && absolute {
		out.replace(pathAt-len(authority), pathAt, s.host.field.Value)
	}
	if s.path != nil && (t.Path != "" || absolute) {
		start, rest := s.path.Apply(t.Path)
		out.replace(pathAt, pathAt+len(t.Path)-len(rest), start)
	}
}

// splicer writes a head from its start, with parts replaced.
type splicer struct {
	w       http1.Writer
	head    []byte
	written int
}

func (s *splicer) replace(from, to int, with string) {
	s.w.Write(s.head[s.written:from])
	if with != "" {
		s.w.Write(unsafe.Slice(unsafe.StringData(with), len(with))) // a writer only reads
	}
	s.written = to
}

// HTTP2Fields returns the fields of an HTTP/2 head. If there are edits it builds
// them in scratch, whose next use ends them.
func (h *Head) HTTP2Fields(scratch *[]http2.Field, edits []Edit) []http2.Field {
	if len(edits) == 0 {
		return h.Fields
	}
	s, fields, hasHost := summarize(edits), (*scratch)[:0], false
	for _, f := range h.Fields {
		switch {
		case s.removes && Removes(edits, f.Name):
			continue
		case s.host != nil && (f.Name == ":authority" || f.Name == "host"):
			f.Value, hasHost = s.host.field.Value, true
		case s.path != nil && f.Name == ":path" && strings.HasPrefix(f.Value, "/"):
			t := SplitTarget(f.Value)
			start, rest := s.path.Apply(t.Path)
			f.Value = start + rest + t.Query
		}
		fields = append(fields, f)
	}
	if s.host != nil && !hasHost {
		fields = slices.Insert(fields, 0, http2.Field{Name: ":authority", Value: s.host.field.Value})
	}
	for i := range edits {
		if edits[i].adds() {
			fields = append(fields, edits[i].field)
		}
	}
	*scratch = fields
	return fields
}

// Removes reports whether edits take out, or replace, the fields of a name in lower case.
func Removes(edits []Edit, name string) bool {
	for i := range edits {
		if e := &edits[i]; e.kind == remove && e.field.Name == name || e.kind == removeAlike && http1.LooseName(e.field.Name).Names(name) {
			return true
		}
	}
	return false
}
