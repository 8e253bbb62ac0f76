package netpoll

import "golang.org/x/sys/unix"

const (
	// minBatch is the fewest reads or writes that are worth making together.
	minBatch = 4
	// aheadSize is the room for each read of a batch. Most requests and many replies fit.
	aheadSize = 2 << 10
)

// batch makes a busy turn's reads, and its writes, together. With 64 busy callers
// that saves up to 7% of the CPU, though on some machines it costs 2%. It is only a
// shortcut: a connection that is left out is served singly.
type batch struct {
	aio     *aio // nil until the first batch, or if there is none to be had
	opened  bool
	space   *[aioSize][aheadSize]byte
	reads   [aioSize]reading // by event
	writers [aioSize]*Conn
}

// reading is the result of a read that was made ahead. The zero value stands for none.
type reading struct {
	data  []byte
	errno unix.Errno
}

func (r reading) made() bool { return r.data != nil }

// worthwhile reports whether n calls should be made together.
func (b *batch) worthwhile(n int) bool {
	if n >= minBatch && !b.opened {
		if b.aio, b.opened = openAIO(), true; b.aio != nil {
			b.space = new([aioSize][aheadSize]byte)
		}
	}
	return n >= minBatch && b.aio != nil
}

// readAhead makes the reads for up to aioSize events, and lends a reading for each.
// No handler sees what a read found until that connection's event is handled. If
// it is closed first, that is dropped like any input that was read and not consumed.
func (l *Loop) readAhead(events []unix.EpollEvent) []reading {
	b := &l.batch
	reads := b.reads[:len(events)]
	if clear(reads); l.buffers.Exhausted() || !b.worthwhile(len(events)) {
		return reads
	}
	for i, event := range events {
		if c, ok := l.owner(event).(*Conn); ok && event.Events == unix.EPOLLIN && c.wantsInput() && !c.bulky {
			b.aio.add(i, aioRead, c.fd, b.space[i][:])
		}
	}
	b.aio.submit(func(i, n int, errno unix.Errno) { reads[i] = reading{b.space[i][:n], errno} })
	return reads
}

// sendTogether offers the kernel the queued output of connections that are about
// to be flushed.
func (b *batch) sendTogether(conns []*Conn) {
	if !b.worthwhile(len(conns)) {
		return
	}
	for _, c := range conns { // all of them first, since a panic in a codec closes connections
		c.sealInStep()
	}
	n := 0
	for _, c := range conns {
		if c.maySend() && c.out.Len() > 0 && !c.finWanted {
			b.writers[n] = c
			if n++; n == aioSize {
				b.send(n)
				n = 0
			}
		}
	}
	if n >= minBatch {
		b.send(n)
	}
	clear(b.writers[:])
}

func (b *batch) send(n int) {
	for i, c := range b.writers[:n] {
		b.aio.add(i, aioWrite, c.fd, c.out.Bytes())
	}
	b.aio.submit(func(i, sent int, errno unix.Errno) { b.writers[i].noteSent(sent, errno, nil) })
}

func (b *batch) close() {
	if b.aio != nil {
		b.aio.close()
		b.aio = nil
	}
}
