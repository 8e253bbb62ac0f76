package differential

import (
	"fmt"
	"io"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
)

// head is a message's lines as they came. Only those that the test itself writes need be understood.
type head []string

// readHead passes over blank lines before the message.
func readHead(s *socket) (h head, err error) {
	for len(h) == 0 && err == nil {
		h, err = readLines(s)
	}
	return h, err
}

func readLines(s *socket) (h head, err error) {
	for {
		line, err := s.input.ReadString('\n')
		if strings.TrimSpace(line) == "" {
			return h, err
		}
		if h = append(h, line); err != nil {
			return h, err
		}
	}
}

// word is one of the first line's.
func (h head) word(i int) string { return append(strings.Fields(h[0]), "", "")[i] }

func (h head) field(name string) string {
	for _, line := range h {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (h head) persistent() bool {
	http10 := strings.Contains(h[0], "HTTP/1.0")
	return h.field("Connection") == "keep-alive" || !http10 && h.field("Connection") != "close"
}

// String leaves out "Connection: close", which is each hop's own.
func (h head) String() string {
	return strconv.Quote(strings.Join(slices.DeleteFunc(slices.Clone(h), func(line string) bool {
		return strings.TrimSpace(line) == "Connection: close"
	}), ""))
}

func (h head) framing() framing {
	switch {
	case h.field("Transfer-Encoding") == "chunked":
		return chunked
	case h.field("Content-Length") != "":
		return sized
	case strings.HasPrefix(h[0], "HTTP/"):
		return unsized
	}
	return bodiless
}

// body is the content that follows the head.
func (h head) body(s *socket) io.Reader {
	switch h.framing() {
	case chunked:
		return httputil.NewChunkedReader(s.input)
	case unsized:
		return s
	default:
		length, _ := strconv.Atoi(h.field("Content-Length")) // or none
		return exactly(s, length)
	}
}

// readBody notes a body and its trailers, and reports whether they were whole.
func (r *record) readBody(v *view, from side, h head, s *socket) bool {
	whole := v.took(r.take(from, h.body(s)))
	if !whole || h.framing() != chunked {
		return whole
	}
	trailers, err := readLines(s)
	v.failed(fmt.Sprint("trailers ", trailers, ", whole: ", err == nil), err)
	return err == nil
}

func (b body) field() string {
	switch b.framing {
	case sized:
		return fmt.Sprintf("Content-Length: %d\r\n", b.size)
	case chunked:
		return "Transfer-Encoding: chunked\r\n"
	default:
		return ""
	}
}

// encode gives a body as it is sent, or else its first half.
func (d *dialogue) encode(from side, b body, half bool) (wire []byte) {
	data := d.content(from, b.size)
	if half {
		data = data[:b.size/2]
	}
	if b.framing != chunked {
		return data
	}
	for r := newDice(1, d.stream(from)); len(data) > 0; {
		n := min(1+r.size(), len(data))
		wire = fmt.Appendf(wire, "%x%s\r\n%s\r\n", n, oneOf(r, "", "", ";a=b"), data[:n])
		data = data[n:]
	}
	switch {
	case half:
		return wire
	case b.trailers:
		return fmt.Appendf(wire, "0\r\nSum: %d\r\n\r\n", d.id)
	}
	return append(wire, "0\r\n\r\n"...)
}
