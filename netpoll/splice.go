package netpoll

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	// BulkSize is the size of a read from which [Conn.SpliceTo] pays.
	BulkSize = 16 << 10
	// maxSplice is the most that a connection splices in one turn, and so the
	// most that is queued when its receiver turns out to have no room.
	maxSplice = 256 << 10
)

// splicing is where a connection's input goes without being read.
type splicing struct {
	to    *Conn
	moved *uint64
	total uint64
	size  int // of the next splice, or zero to read as usual
}

// SpliceTo lets further input pass to another connection of the same loop inside
// the kernel, unseen by the handler, and adds its size to moved. That stops by
// itself when input comes in small pieces or the receiver falls behind, and it
// never starts on a stream or with a codec. So the handler must go on relaying
// whatever input it is shown, and the order of all bytes is kept. Neither
// connection may be moved afterwards.
//
// If the receiver is a stream, the handler is instead shown as much at once as that can take.
func (c *Conn) SpliceTo(to *Conn, moved *uint64) {
	if c.coding != nil || to.coding != nil || c.transport != nil {
		return
	}
	if c.splicing == nil {
		c.splicing = new(splicing)
	}
	*c.splicing = splicing{to: to, moved: moved, total: c.splicing.total, size: readSize}
}

// Spliced is all that [Conn.SpliceTo] has moved from this connection.
func (c *Conn) Spliced() uint64 {
	if c.splicing == nil {
		return 0
	}
	return c.splicing.total
}

// ampleRead is how much to read at once while there is memory to spare.
func (c *Conn) ampleRead() int {
	switch s := c.splicing; {
	case c.bulkReads:
		return bulkRead
	case s != nil && s.to.transport != nil && s.to.out.Len() == 0:
		return min(max(s.to.transport.Room(), readSize), bulkRead)
	}
	return readSize
}

func (c *Conn) maySplice() bool {
	s := c.splicing
	return s != nil && s.size > 0 && c.ending == open && c.in.Len() == 0 && !c.loop.buffers.Tight() &&
		s.to.fd >= 0 && s.to.out.Len() == 0 && s.to.writeErr == nil && !s.to.finWanted && !s.to.connecting && !s.to.hasLeastOutput()
}

// splice takes the place of a read, unless it reports false. Splicing nothing can
// mean a FIN or urgent data, which only a read tells apart.
func (c *Conn) splice() (done bool) {
	s, pipe := c.splicing, &c.loop.pipe
	pipe.grow()
	n, errno := splice(int(c.fd), pipe.in, c.unlockedRead(s.size))
	if errno != 0 && errno != unix.EAGAIN {
		c.fail(errno)
		return true
	} else if n == 0 {
		return false
	}
	*s.moved += uint64(n)
	s.total += uint64(n)
	c.noteInput(n)
	s.to.noteOutput(n)
	sent, errno := splice(pipe.out, int(s.to.fd), n)
	if errno != 0 && errno != unix.EAGAIN {
		s.to.failWriting(errno)
	}
	s.to.sent += uint64(sent)
	if sent > 0 {
		s.to.awaitAcknowledgement()
	}
	for left := n - sent; left > 0; {
		piece := pipe.read(c.loop.scratch)
		s.to.Write(piece)
		left -= len(piece)
	}
	if sent < n || n < BulkSize {
		s.size = 0
	} else {
		s.size = min(2*s.size, maxSplice)
	}
	return true
}

// pipe is the kernel's buffer that spliced bytes pass through. It is left empty
// after each use, so one serves a whole loop.
type pipe struct {
	out, in int
	grown   bool
}

func (p *pipe) open() error {
	ends := [2]int{-1, -1}
	err := unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC)
	p.out, p.in = ends[0], ends[1]
	if err != nil {
		return fmt.Errorf("create pipe: %w", err)
	}
	return nil
}

// grow makes room for a whole splice. A pipe's usual 64 KiB cuts most of them short,
// which costs a sixth more CPU. The room counts against fs.pipe-user-pages-soft, so
// only a loop that splices asks for it, and does without if it is refused.
func (p *pipe) grow() {
	if !p.grown {
		p.grown = true
		_, _ = unix.FcntlInt(uintptr(p.in), unix.F_SETPIPE_SZ, maxSplice)
	}
}

// read must be called only on a pipe that holds something, and then cannot fail.
func (p *pipe) read(into []byte) []byte {
	n, _ := unix.Read(p.out, into)
	return into[:n]
}

func (p *pipe) close() {
	closeFD(p.out)
	closeFD(p.in)
	p.out, p.in = -1, -1
}
