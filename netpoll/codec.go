package netpoll

import (
	"errors"
	"io"
	"time"

	"github.com/weirmesh/weir/netpoll/buffer"
)

const (
	// sealSize is how much output is gathered for a codec: a TLS record's worth.
	sealSize = 16 << 10
	// sealOverhead is how many bytes a codec is taken to encode for each that it adds.
	sealOverhead = 256
	// codecLinger is how long a closed connection waits for its peer's last record.
	codecLinger = 5 * time.Second
)

// Codec stands between a connection's handler and the wire, as TLS does. Its
// methods run on the loop, and send with [Conn.WriteWire].
type Codec interface {
	// Decode takes all of wire, and appends what can now be read to plain. It
	// returns [io.EOF] once the peer has said that it has no more to send.
	Decode(plain, wire []byte) ([]byte, error)
	Encode(plain []byte)
	// EncodeEnd tells the peer that nothing more will be sent.
	EncodeEnd()
	// Truncated is what a FIN means that comes before the peer has said so.
	Truncated() error
	// Memory is about how much the codec holds. It counts as buffer memory.
	Memory() int
}

// coding is the state of a connection that has a codec.
type coding struct {
	codec   Codec
	plain   buffer.Buffer // written in this turn, and not yet encoded
	charged int
	ended   bool
	busy    bool // Encode has not returned
}

// SetCodec has all further output encoded, and all input decoded, the unconsumed
// input included. [Conn.Sent] and [Conn.Written] go on counting bytes on the
// wire, so Sent passes an earlier Written no later than what followed it is sent.
func (c *Conn) SetCodec(codec Codec) {
	if c.ending != open {
		return
	}
	c.coding = &coding{codec: codec}
	ended := c.readErr
	c.readErr = nil
	plain := c.decode(c.Input())
	c.Consume(c.in.Len())
	c.dropInput()
	c.in.Append(&c.loop.buffers, plain)
	if c.readErr == nil && ended != nil {
		c.endInput(ended)
	}
	c.Wake()
}

// WriteWire is [Conn.Write] without the codec.
func (c *Conn) WriteWire(data []byte) {
	if c.writeErr == nil && !c.finSent {
		c.out.Append(&c.loop.buffers, data)
		c.markDirty()
	}
}

// decode lends the result until the loop next decodes.
func (c *Conn) decode(wire []byte) []byte {
	plain, err := c.coding.codec.Decode(c.loop.decoded[:0], wire)
	c.loop.decoded = plain
	if err != nil {
		c.readErr = err
		if !errors.Is(err, io.EOF) {
			c.failWriting(err)
		}
	}
	memory := c.coding.codec.Memory()
	c.loop.buffers.Reserve(memory - c.coding.charged)
	c.coding.charged = memory
	return plain
}

func (c *Conn) endInput(err error) {
	c.readErr = err
	if c.coding != nil && c.ending == open && errors.Is(err, io.EOF) {
		c.readErr = c.coding.codec.Truncated()
	}
}

// encode gathers small writes, so that a head and its body share one record. A large one
// goes out at once, with all of its records in one system call.
func (c *Conn) encode(data []byte) {
	plain, pool := &c.coding.plain, &c.loop.buffers
	size := plain.Len() + len(data)
	if size < sealSize {
		plain.Append(pool, data)
		c.markDirty()
		return
	}
	c.out.Grow(pool, size+size/sealOverhead)
	if plain.Len() > 0 {
		n := sealSize - plain.Len()
		plain.Append(pool, data[:n])
		c.seal()
		data = data[n:]
	}
	if len(data) > 0 {
		c.coding.encode(data)
	}
	if c.out.Len() == 0 { // the codec has failed
		c.out.Release(pool)
	} else if !c.blocked && !c.connecting {
		c.send(nil, 0)
	}
}

// sealInStep is for the end of a turn, where no other step is under way.
func (c *Conn) sealInStep() {
	if c.fd >= 0 && c.coding != nil {
		c.loop.Step(c, c.seal)
	}
}

// seal encodes what has been gathered, and then the end if that is wanted.
func (c *Conn) seal() {
	k := c.coding
	if k == nil {
		return
	}
	if k.plain.Len() > 0 {
		k.encode(k.plain.Bytes())
		k.plain.Release(&c.loop.buffers)
	}
	if c.finWanted && !k.ended && c.ending != resetEnding {
		k.ended = true
		k.codec.EncodeEnd()
	}
}

// encode spares a codec that has panicked from what is written before its
// connection is terminated.
func (k *coding) encode(plain []byte) {
	if !k.busy {
		k.busy = true
		k.codec.Encode(plain)
		k.busy = false
	}
}

func (k *coding) pending() int {
	if k == nil {
		return 0
	}
	return k.plain.Len()
}

func (k *coding) memory() int {
	if k == nil {
		return 0
	}
	return k.charged + k.plain.Cap()
}

func (k *coding) release(p *buffer.Pool) {
	if k != nil {
		k.plain.Release(p)
		p.Reserve(-k.charged)
		k.charged = 0
	}
}
