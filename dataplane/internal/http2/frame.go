package http2

import "encoding/binary"

const (
	// HeaderSize is the size of what comes before a frame's payload.
	HeaderSize = 9
	// MaxPayload is the largest payload that every peer takes, and that we do (§4.2).
	MaxPayload = 16 << 10
	// MaxStreamID is the last stream that a connection can have.
	MaxStreamID = 1<<31 - 1
	// MaxWindow is the most that a flow-control window may hold (§6.9.1).
	MaxWindow = 1<<31 - 1
	// DefaultWindow is what a window holds at first.
	DefaultWindow = 65535
)

// Type is a frame's type (§6). Others than these are to be ignored.
type Type uint8

// The types.
const (
	Data Type = iota
	Headers
	Priority
	Reset
	Settings
	PushPromise
	Ping
	GoAway
	WindowUpdate
	Continuation
)

// Flags are a frame's flags.
type Flags uint8

// The flags.
const (
	EndStream   Flags = 0x01
	Ack         Flags = 0x01
	EndHeaders  Flags = 0x04
	padded      Flags = 0x08
	prioritized Flags = 0x20
)

// Frame is a frame of a valid shape.
type Frame struct {
	Type   Type
	Flags  Flags
	Stream uint32
	// Payload is borrowed from the input. It has neither padding nor priority.
	Payload []byte
	// Size is the length of the whole frame, or zero if it has yet to come whole.
	Size int
}

// Has reports whether a flag is set.
func (f *Frame) Has(flag Flags) bool { return f.Flags&flag != 0 }

// Number is the payload's first 31 bits: a window's increment, or a GOAWAY's last stream.
func (f *Frame) Number() uint32 { return binary.BigEndian.Uint32(f.Payload) & MaxStreamID }

// Code is the reason of a reset or a GOAWAY.
func (f *Frame) Code() Code {
	if f.Type == GoAway {
		return Code(binary.BigEndian.Uint32(f.Payload[4:]))
	}
	return Code(binary.BigEndian.Uint32(f.Payload))
}

// Parse reads the frame that data starts with. It treats every fault in a
// frame's shape as one of the connection, which §5.4.1 allows.
func Parse(data []byte) (Frame, *Error) {
	if len(data) < HeaderSize {
		return Frame{}, nil
	}
	length := int(binary.BigEndian.Uint32(data) >> 8)
	if length > MaxPayload {
		return Frame{}, &Error{FrameSizeError, "a frame is larger than 16 KiB"}
	}
	if len(data) < HeaderSize+length {
		return Frame{}, nil
	}
	f := Frame{
		Type:    Type(data[3]),
		Flags:   Flags(data[4]),
		Stream:  binary.BigEndian.Uint32(data[5:]) & MaxStreamID,
		Payload: data[HeaderSize : HeaderSize+length],
		Size:    HeaderSize + length,
	}
	if err := f.checkShape(); err != nil {
		return Frame{}, err
	}
	if err := f.unwrap(); err != nil {
		return Frame{}, err
	}
	return f, nil
}

func (f *Frame) checkShape() *Error {
	n, sized := len(f.Payload), true
	switch f.Type {
	case Priority:
		sized = n == 5
	case Reset, WindowUpdate:
		sized = n == 4
	case Settings:
		sized = n%settingSize == 0 && (n == 0 || !f.Has(Ack))
	case Ping:
		sized = n == 8
	case GoAway:
		sized = n >= 8
	default:
	}
	ofConnection := f.Type == Settings || f.Type == Ping || f.Type == GoAway
	switch {
	case f.Type > Continuation:
	case !sized:
		return &Error{FrameSizeError, "a frame has the wrong size for its type"}
	case f.Type == PushPromise:
		return Violation("PUSH_PROMISE, which is turned off")
	case f.Type == WindowUpdate && f.Number() == 0:
		return Violation("a WINDOW_UPDATE of zero")
	case f.Type != WindowUpdate && ofConnection != (f.Stream == 0):
		return Violation("a frame has the wrong stream for its type")
	}
	return nil
}

// unwrap takes off padding, and the priority that RFC 9113 has deprecated (§5.3.2).
func (f *Frame) unwrap() *Error {
	front, back := 0, 0
	if f.Type <= Headers && f.Has(padded) {
		front = 1
	}
	hasPriority := f.Type == Priority || f.Type == Headers && f.Has(prioritized)
	if hasPriority {
		front += 5
	}
	if front > len(f.Payload) {
		return &Error{FrameSizeError, "a frame is too short for its flags"}
	}
	if f.Type <= Headers && f.Has(padded) {
		back = int(f.Payload[0])
	}
	if front+back > len(f.Payload) {
		return Violation("a frame has more padding than payload")
	}
	if hasPriority && binary.BigEndian.Uint32(f.Payload[front-5:])&MaxStreamID == f.Stream {
		return Violation("a stream depends on itself")
	}
	f.Payload = f.Payload[front : len(f.Payload)-back]
	return nil
}

// AppendHeader appends what comes before a payload of the given length.
func AppendHeader(to []byte, t Type, flags Flags, stream uint32, length int) []byte {
	to = binary.BigEndian.AppendUint32(to, uint32(length)<<8|uint32(t))
	return binary.BigEndian.AppendUint32(append(to, byte(flags)), stream)
}

// AppendNumber appends a frame whose payload is one number: a reset or a WINDOW_UPDATE.
func AppendNumber(to []byte, t Type, stream, number uint32) []byte {
	return binary.BigEndian.AppendUint32(AppendHeader(to, t, 0, stream, 4), number)
}

// AppendGoAway appends a GOAWAY.
func AppendGoAway(to []byte, lastStream uint32, why *Error) []byte {
	to = binary.BigEndian.AppendUint32(AppendHeader(to, GoAway, 0, 0, 8+len(why.Reason)), lastStream)
	return append(binary.BigEndian.AppendUint32(to, uint32(why.Code)), why.Reason...)
}
