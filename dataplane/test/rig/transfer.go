package rig

import (
	"fmt"
	"strconv"
	"strings"
)

// Transfer moves a body on each of many open HTTP/2 streams, which have the same
// identifiers at both ends. The writer sends all that the proxy's windows allow.
// Any frame but DATA fails the test, and so does a wrong byte.
type Transfer struct {
	Writer, Reader *H2
	// Size is each body's.
	Size int
	// Stalled reports the streams for which the reader gives no window.
	Stalled func(id int) bool
	// Peak is the most buffer memory that any loop has had on loan or promised.
	Peak int
	// Sent and Received are by stream.
	Sent, Received map[int]int

	ids  []int
	owed map[int]int // window that the reader has yet to give back
}

// NewTransfer is for the streams 1, 3, 5 and so on.
func NewTransfer(writer, reader *H2, streams, size int) *Transfer {
	x := &Transfer{
		Writer: writer, Reader: reader, Size: size, Stalled: func(int) bool { return false },
		Sent: make(map[int]int), Received: make(map[int]int), owed: make(map[int]int),
	}
	for i := range streams {
		x.ids = append(x.ids, 2*i+1)
	}
	return x
}

var alphabets = strings.Repeat("abcdefghijklmnopqrstuvwxyz", 1000)

func bodyPiece(id, offset, n int) string { return alphabets[(id+offset)%26:][:n] }

// Run goes on until each stream that is not stalled has arrived whole, and each
// that is has filled its windows.
func (x *Transfer) Run() {
	r := x.Writer.rig
	r.t.Helper()
	for moved := true; moved; {
		var whole bool
		if !r.Await(func() bool {
			wrote := x.write()
			x.notePeak()
			read := x.read()
			moved, whole = wrote || read, x.isWhole()
			return moved || whole
		}) {
			r.t.Fatalf("the transfer has stopped with %.300s received", fmt.Sprint(x.Received))
		}
	}
}

func (x *Transfer) isWhole() bool {
	for _, id := range x.ids {
		if !x.Stalled(id) && x.Received[id] < x.Size {
			return false
		}
	}
	return true
}

func (x *Transfer) notePeak() {
	for _, loop := range x.Writer.rig.Group.Loops() {
		x.Peak = max(x.Peak, loop.Buffers().Committed())
	}
}

func (x *Transfer) write() (wrote bool) {
	h := x.Writer
	h.rig.t.Helper()
	h.HearNothing()
	for _, id := range x.ids {
		sent := x.Sent[id]
		if n := min(h.InitialWindow+h.Credit[uint32(id)]-sent, x.Size-sent, 16<<10); n > 0 {
			h.rig.must(h.Framer.WriteData(uint32(id), false, []byte(bodyPiece(id, sent, n))))
			x.Sent[id] += n
		}
	}
	wrote = h.out.Len() > 0
	h.Flush()
	return wrote
}

func (x *Transfer) read() (read bool) {
	h := x.Reader
	h.rig.t.Helper()
	for frame := h.Take(); frame != ""; frame = h.Take() {
		rest, isData := strings.CutPrefix(frame, "data ")
		number, data, _ := strings.Cut(rest, " ")
		id, _ := strconv.Atoi(number) // zero, if it is no DATA
		if !isData || data != bodyPiece(id, x.Received[id], len(data)) {
			h.rig.t.Fatalf("received %.80q after %d bytes", frame, x.Received[id])
		}
		x.Received[id] += len(data)
		x.owed[id] += len(data)
		read = true
	}
	h.rig.must(h.Err)
	for _, id := range x.ids {
		if x.owed[id] > 0 && !x.Stalled(id) {
			h.rig.must(h.Framer.WriteWindowUpdate(uint32(id), uint32(x.owed[id])))
			x.owed[id], read = 0, true
		}
	}
	h.Flush()
	return read
}
