package http1

// Writer takes the pieces of a message.
type Writer interface{ Write(data []byte) }

// Body follows a message's body to its end. It holds no bytes, so a body of
// any size, with any extensions and trailers, costs nothing. The zero value is
// a body that has ended.
type Body struct {
	left      int64 // of the body, or of the chunk
	state     bodyState
	spelt     spellings // of forbidden, by the trailer's name so far
	forbidden *LooseNames
}

// bodyState names what the next byte must be. A chunked body (RFC 9112 §7.1) is
//
//	sizeStart → size → [sizeSpace] → [extension] → sizeLF ─ size > 0 → chunk → chunkCR → chunkLF → sizeStart
//	                                                  └──── size = 0 → trailerStart ─ CR → lastLF → ended
//	                                                   trailerStart → trailerName → trailerValue → trailerLF → trailerStart
//
// Every line must end in CRLF: readers disagree on a bare LF here. [Reply.Scan] is laxer.
type bodyState uint8

const (
	ended bodyState = iota
	untilClose
	sized
	chunk
	sizeStart
	size
	sizeSpace
	extension
	sizeLF
	chunkCR
	chunkLF
	trailerStart
	trailerName
	trailerValue
	trailerLF
	lastLF
)

func sizedBody(length int64) Body {
	if length == 0 {
		return Body{}
	}
	return Body{left: length, state: sized}
}

func chunkedBody() Body { return Body{state: sizeStart} }

// Ended reports whether the whole body has been scanned.
func (b *Body) Ended() bool { return b.state == ended }

// UntilClose reports a body that only the connection's end can end.
func (b *Body) UntilClose() bool { return b.state == untilClose }

// ForbidTrailer has Scan fail at the colon of a trailer with either name, so that its value is never passed on.
func (b *Body) ForbidTrailer(names *LooseNames) { b.forbidden = names }

// Scan returns how many of the next bytes belong to the body, with their
// framing. With an error, that is how many were in order before the bad one.
func (b *Body) Scan(data []byte) (n int, err error) {
	for n < len(data) {
		switch b.state {
		case ended:
			return n, nil
		case untilClose:
			return len(data), nil
		case sized, chunk:
			take := min(int64(len(data)-n), b.left)
			n += int(take)
			b.left -= take
			if b.left == 0 && b.state == chunk {
				b.state = chunkCR
			} else if b.left == 0 {
				b.state = ended
			}
		default:
			if data[n] == ':' && b.state == trailerName && b.forbidden.hasWhole(b.spelt) {
				return n, ErrForbiddenTrailer
			}
			valid := b.step(data[n])
			if !valid {
				return n, b.fault()
			}
			n++
		}
	}
	return n, nil
}

// step takes one byte of chunked framing, if it is one that may come now.
func (b *Body) step(c byte) bool {
	text := !isControl(c) || c == '\t'
	afterSize := b.state == size || b.state == sizeSpace
	digit, hex := hexValue(c)
	switch {
	case (b.state == sizeStart || b.state == size) && hex && b.left < 1<<59:
		b.left, b.state = b.left<<4|digit, size
	case afterSize && isSpace(c):
		b.state = sizeSpace
	case afterSize && c == ';', b.state == extension && text:
		b.state = extension
	case (afterSize || b.state == extension) && c == '\r':
		b.state = sizeLF
	case b.state == sizeLF && c == '\n' && b.left > 0:
		b.state = chunk
	case b.state == chunkCR && c == '\r':
		b.state = chunkLF
	case b.state == chunkLF && c == '\n':
		b.state = sizeStart
	case (b.state == sizeLF || b.state == trailerLF) && c == '\n':
		b.state, b.spelt = trailerStart, spellings{}
	case b.state == trailerName && c == ':', b.state == trailerValue && text:
		b.state = trailerValue
	case (b.state == trailerStart || b.state == trailerName) && isVisible(c) && c != ':':
		b.state, b.spelt = trailerName, b.forbidden.next(b.spelt, c)
	case b.state == trailerValue && c == '\r':
		b.state = trailerLF
	case b.state == trailerStart && c == '\r':
		b.state = lastLF
	case b.state == lastLF && c == '\n':
		b.state = ended
	default:
		return false
	}
	return true
}

// tolerate takes a byte that step would not, if it leaves little doubt of where the body
// goes on: a bare LF for a line's end, or anything behind a size or in a trailer.
func (b *Body) tolerate(c byte) bool {
	switch sizeLine := b.state >= size && b.state <= sizeLF; {
	case sizeLine && c == '\n':
		b.state = sizeLF
		return b.step(c)
	case sizeLine && b.state != size:
		b.state = extension
	case b.state == chunkCR && c == '\n':
		b.state = sizeStart
	case b.state == trailerStart && c == '\n':
		b.state = ended
	case b.state >= trailerStart && c == '\n':
		b.state = trailerStart
	case b.state >= trailerStart:
		b.state = trailerValue
	default:
		return false
	}
	return true
}

func (b *Body) fault() error {
	switch {
	case b.state >= trailerStart:
		return ErrTrailer
	case b.state >= chunkCR:
		return ErrChunkEnd
	}
	return ErrChunkSize
}

func hexValue(c byte) (int64, bool) {
	if isDigit(c) {
		return int64(c - '0'), true
	}
	letter := (c | 0x20) - 'a'
	return int64(letter) + 10, letter < 6
}
