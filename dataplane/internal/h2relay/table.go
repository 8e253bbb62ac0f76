package h2relay

import (
	"encoding/binary"

	"github.com/weirmesh/weir/dataplane/internal/http2"
)

const (
	// decoderEntryBytes and encoderEntryBytes are about what an entry of a header table
	// costs in the heap, beyond its size by RFC 7541 §4.1. An encoder indexes its entries.
	decoderEntryBytes, encoderEntryBytes = 32, 160
	// smallTable is what an encoder's table may grow to however short memory is.
	smallTable = 512
)

// tableUse estimates the memory of a header table, which package hpack does not
// report. It never falls, since a table keeps the room of entries that it evicts.
type tableUse struct {
	entryBytes int
	limit      int // of the table's size
	size       int // the most that it can have reached
	entries    int // the most that it can have held at once
	smallest   int // of the entries' sizes
}

// insert notes a new entry, and returns by how much the estimate has grown.
func (t *tableUse) insert(f http2.Field) int {
	before, size := t.bytes(), int(f.Size())
	if t.smallest == 0 || size < t.smallest {
		t.smallest = size
	}
	t.size = min(t.size+size, t.limit)
	t.entries = min(t.entries+1, t.limit/t.smallest+1) // it is added before others are evicted
	return t.bytes() - before
}

func (t *tableUse) bytes() int { return t.size + t.entries*t.entryBytes }

// limitEncoderTable ends the growth of the encoder's table for good once a quarter
// of the memory is in use, since compression is worth less than room for streams.
// It must be called between header blocks (RFC 7541 §4.2).
func (c *conn) limitEncoderTable() {
	t, pool := &c.encoderTable, c.server.buffers()
	if t.size >= smallTable && t.size < t.limit && pool.InUse() > pool.Limit()/4 {
		t.limit = t.size
		c.encoder.SetMaxDynamicTableSizeLimit(uint32(t.limit))
	}
}

// skipField passes over the first field of a block, which must be valid that far,
// and reports whether it is one that enters the table (RFC 7541 §6).
func skipField(block []byte) (inserted bool, rest []byte) {
	for block[0]&0xe0 == 0x20 { // an update of the table's size
		_, block = readInteger(block, 5)
	}
	if block[0]&0x80 != 0 { // an index alone
		_, block = readInteger(block, 7)
		return false, block
	}
	prefix := 4
	inserted = block[0]&0x40 != 0
	if inserted {
		prefix = 6
	}
	nameIndex, block := readInteger(block, prefix)
	if nameIndex == 0 {
		block = skipString(block)
	}
	return inserted, skipString(block)
}

func skipString(block []byte) []byte {
	length, block := readInteger(block, 7)
	return block[length:]
}

// readInteger reads one that begins in the low bits of the first byte (RFC 7541 §5.1).
func readInteger(block []byte, prefix int) (n int, rest []byte) {
	full := 1<<prefix - 1
	n = int(block[0]) & full
	if n < full {
		return n, block[1:]
	}
	more, size := binary.Uvarint(block[1:])
	return n + int(more), block[1+size:]
}
