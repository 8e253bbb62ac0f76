package h2relay

import (
	"golang.org/x/net/http2/hpack"

	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// headerList is a decoded header block, valid until the loop decodes another.
type headerList struct {
	fields    []http2.Field
	size      int
	limit     int
	endStream bool
	undecoded []byte // the rest of the block, while it is being decoded
}

// tooLarge says that fields lacks some.
func (h *headerList) tooLarge() bool { return h.size > h.limit }

func (h *headerList) add(f http2.Field) {
	h.size += int(f.Size())
	if !h.tooLarge() {
		h.fields = append(h.fields, f)
	}
}

// headerBlock is one that is arriving in pieces.
type headerBlock struct {
	stream    uint32
	endStream bool
	pieces    []byte
}

func (b *headerBlock) open() bool { return b.stream != 0 }

// A list over the limit is refused on its own stream, so that its caller learns
// why. One of twice the limit is not worth decoding, and ends the connection.
var errHugeList = &http2.Error{Code: http2.EnhanceYourCalm, Reason: "a header list is far larger than maxHeadBytes"}

func (c *conn) hugeList() int { return 2 * c.server.worker.Limits.MaxHeadBytes }

func (c *conn) openTables() {
	c.decoder = hpack.NewDecoder(http2.DefaultTableSize, c.takeField)
	c.decoder.SetMaxStringLength(c.hugeList())
	c.encoder = hpack.NewEncoder(encoderOutput{c})
	c.decoderTable = tableUse{entryBytes: decoderEntryBytes, limit: http2.DefaultTableSize}
	c.encoderTable = tableUse{entryBytes: encoderEntryBytes, limit: http2.DefaultTableSize}
}

func (c *conn) takeField(f http2.Field) {
	h := &c.server.decoded
	h.add(f)
	inserted, rest := skipField(h.undecoded)
	h.undecoded = rest
	if inserted {
		c.charge(c.decoderTable.insert(f))
	}
}

// staticField is a whole header block that changes no table.
var staticField = []byte{0x82}

// decode fills [Server.decoded], and reports whether the block is valid.
func (c *conn) decode(block []byte) bool {
	h := &c.server.decoded
	h.undecoded = block
	_, err := c.decoder.Write(block)
	h.undecoded = nil
	if err == nil {
		err = c.decoder.Close()
	}
	if err != nil {
		return false
	}
	// The decoder points into its last input, which would keep memory alive that is
	// no longer counted.
	c.decoder.SetEmitEnabled(false)
	_, err = c.decoder.Write(staticField)
	c.decoder.SetEmitEnabled(true)
	if err == nil {
		err = c.decoder.Close()
	}
	return err == nil
}

func (c *conn) resizeTable(before uint32) {
	if c.limits.SmallestTable != before || c.limits.TableSize != before {
		c.encoder.SetMaxDynamicTableSize(c.limits.SmallestTable)
		c.encoder.SetMaxDynamicTableSize(c.limits.TableSize) // which it caps at the default
	}
}

func (c *conn) takeFragment(f *http2.Frame) *http2.Error {
	if f.Type == http2.Headers && f.Has(http2.EndHeaders) {
		return c.takeBlock(f.Stream, f.Payload, f.Has(http2.EndStream))
	}
	b := &c.block
	if f.Type == http2.Headers {
		b.stream, b.endStream = f.Stream, f.Has(http2.EndStream)
	}
	if len(b.pieces)+len(f.Payload) > c.hugeList() || len(b.pieces) > 0 && c.server.floodedWithFields() {
		return errHugeList
	}
	b.pieces = append(b.pieces, f.Payload...)
	c.charge(len(f.Payload))
	c.server.fieldBytes += len(f.Payload)
	if !f.Has(http2.EndHeaders) {
		if len(f.Payload) < http2.MaxPayload/16 {
			return c.spend(1)
		}
		return nil
	}
	whole := c.takePieces()
	return c.takeBlock(whole.stream, whole.pieces, whole.endStream)
}

func (c *conn) takePieces() headerBlock {
	b := c.block
	c.block = headerBlock{}
	c.charge(-len(b.pieces))
	c.server.fieldBytes -= len(b.pieces)
	return b
}

// takeBlock decodes every block, even of a closed stream, to keep the table in step.
func (c *conn) takeBlock(id uint32, block []byte, endStream bool) *http2.Error {
	h := &c.server.decoded
	clear(h.fields)
	*h = headerList{fields: h.fields[:0], limit: c.server.worker.Limits.MaxHeadBytes, endStream: endStream}
	valid := c.decode(block)
	if !valid {
		return &http2.Error{Code: http2.CompressionError, Reason: "a header block cannot be decoded"}
	}
	if h.size > c.hugeList() {
		return errHugeList
	}
	if h.tooLarge() {
		if err := c.spend(100); err != nil {
			return err
		}
	}
	if s := c.streams[id]; s != nil {
		c.socket.Loop().WorkFor(s.listener.owner())
		return s.takeHeaders(h)
	}
	return c.role.unknownStream(id, h)
}

type encoderOutput struct{ conn *conn }

func (o encoderOutput) Write(field []byte) (int, error) {
	c := o.conn
	c.server.encoded = append(c.server.encoded, field...)
	if len(field) > c.largestField {
		c.charge(len(field) - c.largestField)
		c.largestField = len(field)
	}
	return len(field), nil
}

func (c *conn) writeHeaders(id uint32, fields []http2.Field, endStream bool) {
	c.socket.Loop().Involve(c.socket) // a table that is out of step would decode to other callers' fields
	c.noteTraffic()
	c.server.encoded = c.server.encoded[:0]
	c.limitEncoderTable()
	for _, f := range fields {
		start := len(c.server.encoded)
		_ = c.encoder.WriteField(f) // fails only if its output does
		if inserted, _ := skipField(c.server.encoded[start:]); inserted {
			c.charge(c.encoderTable.insert(f))
		}
	}
	c.budget.Earn()
	block, t, flags := c.server.encoded, http2.Headers, http2.Flags(0)
	if endStream {
		flags = http2.EndStream
	}
	for len(block) > http2.MaxPayload {
		c.write(t, flags, id, block[:http2.MaxPayload])
		block, t, flags = block[http2.MaxPayload:], http2.Continuation, 0
	}
	c.write(t, flags|http2.EndHeaders, id, block)
}

// heldTrailers also count towards [Server.floodedWithFields].
type heldTrailers struct{ http2.HeldFields }

func (t *heldTrailers) hold(s *Server, fields []http2.Field) {
	t.Hold(s.buffers(), fields)
	s.fieldBytes += t.Size
}

func (t *heldTrailers) release(s *Server) {
	s.fieldBytes -= t.Size
	t.Release(s.buffers())
}

var errNoRoomForTrailers = &http2.Error{Code: http2.EnhanceYourCalm, Reason: "too many large trailers are waiting"}

func (s *Server) mayHoldTrailers(h *headerList) bool {
	return h.size <= smallTrailers || !s.floodedWithFields()
}
