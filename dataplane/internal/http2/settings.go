package http2

import (
	"encoding/binary"
	"math"
)

const settingSize = 6

// SettingID names a setting (§6.5.2).
type SettingID uint16

// The settings.
const (
	HeaderTableSize SettingID = iota + 1
	EnablePush
	MaxConcurrentStreams
	InitialWindowSize
	MaxFrameSize
	MaxHeaderListSize
	EnableConnectProtocol SettingID = 8 // RFC 8441 §3
)

// Setting is one entry of a SETTINGS frame.
type Setting struct {
	ID    SettingID
	Value uint32
}

// AppendSettings appends a SETTINGS frame.
func AppendSettings(to []byte, settings ...Setting) []byte {
	to = AppendHeader(to, Settings, 0, 0, settingSize*len(settings))
	for _, s := range settings {
		to = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(to, uint16(s.ID)), s.Value)
	}
	return to
}

// Limits are what a peer has said that it takes.
type Limits struct {
	TableSize     uint32
	Streams       int
	InitialWindow int
	ListSize      int
	// ConnectProtocol says that a server takes extended CONNECT.
	ConnectProtocol bool
	// SmallestTable is the least that TableSize was in the last frame, which the
	// encoder must pass through (RFC 7541 §4.2).
	SmallestTable uint32
}

// DefaultTableSize is the size of a header table until the peer says otherwise.
const DefaultTableSize = 4096

// DefaultLimits hold until the peer's first SETTINGS.
func DefaultLimits() Limits {
	return Limits{TableSize: DefaultTableSize, Streams: math.MaxInt32, InitialWindow: DefaultWindow, ListSize: math.MaxInt32}
}

// Apply takes the payload of a SETTINGS frame.
func (l *Limits) Apply(payload []byte) *Error {
	l.SmallestTable = l.TableSize
	for ; len(payload) >= settingSize; payload = payload[settingSize:] {
		switch value := binary.BigEndian.Uint32(payload[2:]); SettingID(binary.BigEndian.Uint16(payload)) {
		case HeaderTableSize:
			l.TableSize, l.SmallestTable = value, min(l.SmallestTable, value)
		case EnablePush:
			if value > 1 {
				return Violation("SETTINGS_ENABLE_PUSH is neither 0 nor 1")
			}
		case MaxConcurrentStreams:
			l.Streams = int(min(value, math.MaxInt32))
		case InitialWindowSize:
			if value > MaxWindow {
				return &Error{FlowControlError, "SETTINGS_INITIAL_WINDOW_SIZE is too large"}
			}
			l.InitialWindow = int(value)
		case MaxFrameSize:
			if value < MaxPayload || value >= 1<<24 {
				return Violation("SETTINGS_MAX_FRAME_SIZE is out of range")
			}
		case EnableConnectProtocol:
			l.ConnectProtocol = value == 1
		case MaxHeaderListSize:
			l.ListSize = int(min(value, math.MaxInt32))
		}
	}
	return nil
}

// OpensLikeAServer reports whether data could be the start of the SETTINGS
// frame that a server sends first, perhaps before its client has said anything.
func OpensLikeAServer(data []byte) bool {
	return len(data) >= HeaderSize && data[0] == 0 && data[1] == 0 && data[2]%settingSize == 0 &&
		Type(data[3]) == Settings && string(data[4:HeaderSize]) == "\x00\x00\x00\x00\x00"
}
