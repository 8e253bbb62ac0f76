package http1

import (
	"bytes"
	"errors"
	"time"
)

// Reply is a reply's head.
type Reply struct {
	Head
	// Status is 500 if the reply has no valid one (RFC 9110 §15).
	Status int
	// Tunnel says that what follows the head is no longer HTTP.
	Tunnel bool
	// EventStream marks server-sent events.
	EventStream bool
	// IdleTimeout is the server's "Keep-Alive: timeout=", or zero.
	IdleTimeout time.Duration
	// Doubtful marks an irregular reply whose end is a guess: its caller may read on past it.
	Doubtful bool
	// BodyMayFollow marks a reply that has no body by rule alone, and that a careless
	// server gives one all the same.
	BodyMayFollow bool
	// CloseUnannounced marks a body that runs until a close that the head does not
	// announce. The server may close by itself, or only if the request asked it to.
	CloseUnannounced bool
}

// Stray reports whether data, which came when no reply was due, is something left
// over. Blank lines are not, nor is the 408 with which some servers close an idle
// connection (RFC 9110 §15.5.9).
func Stray(data []byte) bool {
	if IsBlank(data) {
		return false
	}
	data = data[BlankLines(data):]
	return !bytes.HasPrefix(data, []byte("HTTP/1.1 408")) && !bytes.HasPrefix(data, []byte("HTTP/1.0 408"))
}

// Interim reports whether the final reply is still to come.
func (r *Reply) Interim() bool { return r.Status/100 == 1 && r.Status != 101 }

// Unframed reports a reply that is given the rest of the connection for want of a guess at
// its end. Its server may see an end all the same, and send other replies behind it.
func (r *Reply) Unframed() bool { return r.Doubtful && (r.Tunnel || r.Body.UntilClose()) }

// Reply reads the head that data starts with into r, and reports whether all of it is there.
// r must be zero, or the interim reply before this one. A head may have up to limit bytes.
// Skip [BlankLines] first.
//
// Data that does not begin with "HTTP/" is refused: it may be the tail of an earlier
// reply, or pass for a sidecar's verdict.
func (p *Parser) Reply(r *Reply, to *Request, data []byte, limit int) (whole bool, err error) {
	if string(data) == "\r" { // it may yet be a blank line
		return false, nil
	}
	start := data[indent(data):]
	if n := min(len(start), len(replyStart)); !is(start[:n], replyStart[:n]) {
		return false, ErrStatusLine
	}
	size, _, err := p.findEnd(data, limit)
	if size == 0 {
		return false, err
	}
	r.read(data[:size], to)
	return true, nil
}

// Unended takes for a final reply the part of a head that [Parser.Reply] was given before
// the connection's end, if it has a whole status line. Some clients need no more.
func (r *Reply) Unended(data []byte) (whole bool) {
	cut := Reply{Head: Head{Size: len(data)}}
	line, _, hasLine := bytes.Cut(data, []byte("\n"))
	hasStatus := cut.readLine(line)
	if !hasLine || !hasStatus || cut.Interim() {
		return false
	}
	cut.loseFraming()
	*r = cut
	return true
}

// Scan is [Body.Scan] for a caller that is to judge the body for itself. Faulty chunks
// make the reply Doubtful, and if they cannot be followed it runs until the close.
func (r *Reply) Scan(data []byte) (n int) {
	for {
		taken, err := r.Body.Scan(data[n:])
		n += taken
		if err == nil {
			return n
		}
		r.doubt()
		tolerated := r.Body.tolerate(data[n])
		if !tolerated {
			r.loseFraming()
		}
		n++
	}
}

const replyStart = "http/"

// indent is the length of the whitespace before a status line, of which there may be a little.
func indent(data []byte) (n int) {
	const most = 8
	for n < min(len(data), most) && (isSpace(data[n]) || data[n] == '\r') {
		n++
	}
	return n
}

func (r *Reply) read(head []byte, to *Request) {
	l := lines{head: head}
	*r = Reply{Head: Head{Irregular: r.Irregular}}
	hasStatus := r.readLine(l.next())
	var f fields
	for line := l.next(); len(line) > 0; line = l.next() {
		colon, err := fieldName(line)
		if err == nil {
			f.add(line[:colon], line[colon+1:])
			continue
		}
		r.doubt() // some clients skip the line, some mend it, and some read no field behind it
		if errors.Is(err, ErrSpaceBeforeColon) {
			name, value, _ := bytes.Cut(line, []byte(":"))
			f.add(trim(name), value)
		}
	}
	if l.checkBytes() != nil {
		r.doubt()
	}
	irregular := r.Irregular || l.bareLF
	r.Head = f.head(&l, r.HTTP10)
	r.Irregular = irregular
	r.PlainConnection = r.PlainConnection && !r.Doubtful // the field may be folded
	if to.HTTP10 && !f.keepAlive {                       // RFC 9112 appendix C.2.2
		r.Persistent = false
	}
	r.EventStream, r.IdleTimeout = f.eventStream, f.idleTimeout
	if hasStatus {
		r.frame(&f, to)
	} else {
		r.Status = 500
		r.loseFraming()
	}
}

// readLine takes the first number behind the version for the status.
func (r *Reply) readLine(line []byte) (hasStatus bool) {
	const codeAt, reasonAt = len("HTTP/1.1 "), len("HTTP/1.1 200 ")
	if len(line) >= reasonAt && line[codeAt-1] == ' ' && line[reasonAt-1] == ' ' {
		http10, knownVersion := version(line[:codeAt-1])
		status, _ := number(line[codeAt : reasonAt-1])
		if knownVersion && status >= 100 && isText(line[reasonAt:]) {
			r.HTTP10, r.Status = http10, int(status)
			return true
		}
	}
	line = line[indent(line):]
	r.Irregular, r.HTTP10 = true, startsWith(line, "http/1.0") || startsWith(line, "http/0.")
	space := bytes.IndexAny(line, " \t")
	if space < 0 {
		return false
	}
	code := bytes.TrimLeft(line[space:], " \t+")
	status, _ := number(code[:len(code)-len(bytes.TrimLeft(code, "0123456789"))])
	if status < 100 || status > 999 {
		return false
	}
	r.Status = int(status)
	return true
}

// frame applies RFC 9112 §6.3 to a reply.
func (r *Reply) frame(f *fields, to *Request) {
	coded := f.codingLines > 0
	saysEmpty := !coded && f.lengthLines > 0 && f.lengthErr == nil && f.lengthIs == 0
	r.Irregular = r.Irregular || f.lengthErr != nil || f.lengthLines > 1 || f.codingLines > 1 || coded && (r.HTTP10 || to.HTTP10)
	switch {
	case r.Status == 101 && !to.Upgrade: // clients take it for an empty reply, unless it names a protocol
		r.Tunnel = f.upgrade
		r.doubt()
	case r.Status == 101, to.Method == MethodConnect && r.Status/100 == 2: // RFC 9110 §7.8; rule 2
		r.Tunnel = true
	case r.Status < 200: // rule 1
		r.Irregular = r.Irregular || coded || f.lengthIs > 0
	case r.Status == 204, r.Status == 304, to.Method == MethodHead: // rule 1
		r.BodyMayFollow = !saysEmpty
		r.Irregular = r.Irregular || r.Status == 204 && (coded || f.lengthIs > 0)
		if coded && to.Method != MethodHead { // Python reads chunks all the same
			r.doubt()
		}
	default:
		r.frameBody(f)
		if to.HTTP10 && coded { // its caller may know no chunks, and read until the close
			r.doubt()
		}
	}
}

// frameBody departs from rules 3 to 5 where they make a reply an error or leave it without
// an end, and takes the framing that its server most likely meant.
func (r *Reply) frameBody(f *fields) {
	if f.oddCoding || f.lengthErr != nil || f.codingLines > 0 && f.lengthLines > 0 {
		r.doubt()
	}
	switch {
	case f.chunked > 0:
		r.Body = chunkedBody()
	case f.lengthLines > 0 && f.lengthIs >= 0:
		r.Body = sizedBody(f.lengthIs)
	default:
		r.runUntilClose()
	}
}

func (r *Reply) doubt() { r.Irregular, r.Doubtful = true, true }

func (r *Reply) loseFraming() {
	r.doubt()
	r.runUntilClose()
}

func (r *Reply) runUntilClose() {
	r.Body, r.CloseUnannounced, r.Persistent = Body{state: untilClose}, r.Persistent, false
}
