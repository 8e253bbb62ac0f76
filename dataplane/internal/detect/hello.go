package detect

// ExamineHello looks for an ALPN name in a ClientHello (RFC 8446 §4.1.2, RFC 7301
// §3.1). It reads only the first record, which holds all of a sidecar's. It
// finds [Hello], [Mesh] or [Other].
func ExamineHello(data []byte, wanted func(protocol string) bool) Finding {
	const handshake, clientHello, alpn, recordHeader = 22, 1, "\x00\x10", 5
	switch {
	case len(data) == 0, data[0] != handshake, len(data) > 1 && data[1] != 3, len(data) > recordHeader && data[recordHeader] != clientHello:
		return Other
	case len(data) < recordHeader || len(data) < recordHeader+int(data[3])<<8+int(data[4]):
		return Hello
	}
	r := vectors(data[3:])
	r = r.vector(2)
	r.take(1)
	r = r.vector(3)
	r.take(2 + 32) // version and random
	r.vector(1)    // session
	r.vector(2)    // cipher suites
	r.vector(1)    // compression methods
	for extensions := r.vector(2); len(extensions) > 0; {
		if kind, body := extensions.take(2), extensions.vector(2); string(kind) == alpn {
			for names := body.vector(2); len(names) > 0; {
				name := names.vector(1)
				if wanted(string(name)) {
					return Mesh
				}
			}
		}
	}
	return Other
}

// vectors reads TLS's length-prefixed fields. Reading past the end empties it.
type vectors []byte

func (v *vectors) take(n int) (taken vectors) {
	if n > len(*v) {
		*v = nil
		return nil
	}
	taken, *v = (*v)[:n], (*v)[n:]
	return taken
}

func (v *vectors) vector(lengthSize int) vectors {
	n := 0
	for _, b := range v.take(lengthSize) {
		n = n<<8 | int(b)
	}
	return v.take(n)
}
