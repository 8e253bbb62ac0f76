package mux

import "encoding/binary"

// headerSize is that of every frame: a type in one byte, a value in three and a stream in four, each with
// its most significant byte first. Only a data frame has more.
const headerSize = 8

type frameType uint8

// The types, whose numbers are on the wire. A frame of any other type is ignored, and so is one for a stream
// that has been closed.
//
// Only the client sends openFrame, and its streams' numbers rise. A windowFrame for stream 0 sets the least
// window of every stream, which starts at [baseWindow]. An endingFrame gets ahead of data that waits for credit,
// so that a queued upload whose caller has left is not completed.
const (
	openFrame   frameType = iota // its value is the client's, and says what the stream is for
	dataFrame                    // as many bytes follow as its value says
	endFrame                     // the sender has no more data
	closeFrame                   // nor will it read any
	resetFrame                   // the same, and its data is not to be taken for whole
	refuseFrame                  // the server has not opened the stream, for the [Refusal] in its value
	creditFrame                  // so many more bytes have been read
	windowFrame                  // so many may be unread; see window.go
	retireFrame                  // the server will refuse further streams
	endingFrame                  // an end is to follow data that has yet to be sent
)

type frame struct {
	kind   frameType
	value  int // below 1<<24
	stream uint32
}

func (f frame) encode(to *[headerSize]byte) {
	binary.BigEndian.PutUint32(to[:], uint32(f.kind)<<24|uint32(f.value))
	binary.BigEndian.PutUint32(to[4:], f.stream)
}

// parser splits a trunk's input into frames. It passes data on in whatever pieces that
// comes, so it keeps nothing but a part of a header.
type parser struct {
	header    [headerSize]byte
	filled    int // of the header
	remaining int // of the last frame's data
}

// next takes some of a non-empty input, and returns the rest. If found, that was a frame or, in data, a piece of one.
func (p *parser) next(input []byte) (f frame, data, rest []byte, found bool) {
	if p.remaining == 0 {
		n := copy(p.header[p.filled:], input)
		input, p.filled = input[n:], (p.filled+n)%headerSize
		if p.filled > 0 {
			return frame{}, nil, input, false
		}
	}
	word := binary.BigEndian.Uint32(p.header[:])
	f = frame{kind: frameType(word >> 24), value: int(word & (1<<24 - 1)), stream: binary.BigEndian.Uint32(p.header[4:])}
	if f.kind != dataFrame {
		return f, nil, input, true
	}
	if p.remaining == 0 {
		p.remaining = f.value
	}
	n := min(p.remaining, len(input))
	p.remaining -= n
	return f, input[:n:n], input[n:], n > 0
}
