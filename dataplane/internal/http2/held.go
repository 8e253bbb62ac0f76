package http2

import "github.com/weirmesh/weir/netpoll/buffer"

// smallList is the most fields that a [HeldFields] keeps room for between uses.
const smallList = 32

// HeldFields is a copy of a header list, counted as buffer memory.
type HeldFields struct {
	Fields []Field
	Size   int // as [ListSize] counts
}

// Hold copies a list into an empty HeldFields.
func (h *HeldFields) Hold(memory *buffer.Pool, fields []Field) {
	h.Fields, h.Size = append(h.Fields, fields...), ListSize(fields)
	memory.Reserve(h.Size)
}

// Release empties it.
func (h *HeldFields) Release(memory *buffer.Pool) {
	memory.Reserve(-h.Size)
	clear(h.Fields)
	h.Fields, h.Size = h.Fields[:0], 0
	if cap(h.Fields) > smallList {
		h.Fields = nil
	}
}
