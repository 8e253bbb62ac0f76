//go:build linux

package caller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// pacedPatience is how far the replies to a paced load may fall behind.
	pacedPatience = 10 * time.Second
	// pacedReplyLimit is the most bytes in a reply to a paced load.
	pacedReplyLimit = 4096
	timerEvent      = -1 // in place of a connection's index
)

// Paced is an open-loop load: GETs fall due at even intervals, whatever became
// of the earlier ones. A latency counts from when the request was due, so a
// stall shows in every request that it held up.
//
// It waits in the kernel, on a timerfd, because Go's timers can be a millisecond
// late. It keeps its processor meanwhile, so with GOMAXPROCS at 1 the server
// belongs in another process.
type Paced struct {
	Dial func() (*net.TCPConn, error)
	// Connections take turns. A request that finds all of them busy waits.
	Connections int
	Rate        int    // requests a second
	Body        string // of every reply, which must also be a 200 and repeat [IDField]
}

// Run is [OpenPaced.Run] on connections of its own.
func (p Paced) Run(ctx context.Context, d time.Duration) ([]time.Duration, error) {
	r, err := p.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return r.Run(ctx, d)
}

// Open dials the connections. The caller must close the result.
func (p Paced) Open() (*OpenPaced, error) {
	r := &OpenPaced{body: p.Body, interval: time.Second / time.Duration(p.Rate), free: make(chan *pacedConn, p.Connections)}
	if err := r.open(p); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Run sends the requests that fall due in d, and returns their latencies in
// that order. Any failure ends it, and then only [OpenPaced.Close] may follow.
func (r *OpenPaced) Run(ctx context.Context, d time.Duration) ([]time.Duration, error) {
	r.latencies, r.sent, r.answered = make([]time.Duration, d/r.interval), 0, 0
	r.start = monotonic() + r.interval
	ticks := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(r.start)), Interval: unix.NsecToTimespec(int64(r.interval))}
	if err := unix.TimerfdSettime(r.timer, unix.TFD_TIMER_ABSTIME, &ticks, nil); err != nil {
		return nil, err
	}
	for r.answered < len(r.latencies) {
		if err := errors.Join(ctx.Err(), r.sendDue(), r.receive()); err != nil {
			return nil, err
		}
	}
	return r.latencies, unix.TimerfdSettime(r.timer, 0, &unix.ItimerSpec{}, nil)
}

// OpenPaced is a [Paced] that keeps its connections from one run to the next.
type OpenPaced struct {
	body            string
	start, interval time.Duration // on the monotonic clock
	latencies       []time.Duration
	sent, answered  int

	epoll, timer int
	descriptors  []int
	conns        []*pacedConn
	free         chan *pacedConn
	request      []byte
}

type pacedConn struct {
	fd      int
	request int    // the index of the one under way
	id      []byte // what follows the colon of its IDField; empty if there is none
	reply   []byte
}

func (r *OpenPaced) open(p Paced) (err error) {
	if r.epoll, err = r.own(unix.EpollCreate1(unix.EPOLL_CLOEXEC)); err != nil {
		return err
	}
	if r.timer, err = r.own(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)); err != nil {
		return err
	}
	for i := range p.Connections {
		fd, err := r.own(dialDescriptor(p.Dial))
		if err != nil {
			return err
		}
		if err := r.watch(fd, i); err != nil {
			return err
		}
		c := &pacedConn{fd: fd, reply: make([]byte, 0, pacedReplyLimit)}
		r.conns = append(r.conns, c)
		r.free <- c
	}
	return r.watch(r.timer, timerEvent)
}

// dialDescriptor returns a non-blocking socket that Go's poller does not watch.
func dialDescriptor(dial func() (*net.TCPConn, error)) (fd int, err error) {
	conn, err := dial()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}

func (r *OpenPaced) own(fd int, err error) (int, error) {
	if err == nil {
		r.descriptors = append(r.descriptors, fd)
	}
	return fd, err
}

// Close drops the connections.
func (r *OpenPaced) Close() {
	for _, fd := range r.descriptors {
		unix.Close(fd)
	}
}

func (r *OpenPaced) watch(fd, event int) error {
	return unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(event)})
}

func (r *OpenPaced) due(request int) time.Duration {
	return r.start + time.Duration(request)*r.interval
}

func (r *OpenPaced) sendDue() error {
	now := monotonic()
	if now-r.due(r.answered) > pacedPatience {
		return fmt.Errorf("only %d replies came, which is %s behind", r.answered, pacedPatience)
	}
	for ; r.sent < len(r.latencies) && r.due(r.sent) <= now && len(r.free) > 0; r.sent++ {
		c := <-r.free
		c.request, c.id = r.sent, append(strconv.AppendInt(append(c.id, " paced-"...), int64(r.sent), 10), "\r\n"...)
		r.request = append(append(append(r.request[:0], "GET / HTTP/1.1\r\nHost: paced\r\n"+IDField+":"...), c.id...), "\r\n"...)
		n, err := unix.Write(c.fd, r.request)
		if err != nil || n < len(r.request) {
			return errors.Join(fmt.Errorf("request %d was not sent whole", r.sent), err)
		}
	}
	return nil
}

// receive waits for a reply or for the timer, which ticks until the run ends.
func (r *OpenPaced) receive() error {
	var events [64]unix.EpollEvent
	// A raw call, or the runtime would hand the processor off and back each time.
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(r.epoll), uintptr(unsafe.Pointer(&events)), uintptr(len(events)), ^uintptr(0), 0, 0)
	if errno == unix.EINTR {
		return nil
	} else if errno != 0 {
		return errno
	}
	for _, event := range events[:n] {
		var err error
		if event.Fd == timerEvent {
			var ticks [8]byte
			_, err = unix.Read(r.timer, ticks[:])
		} else {
			err = r.read(r.conns[event.Fd])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *OpenPaced) read(c *pacedConn) error {
	n, err := unix.Read(c.fd, c.reply[len(c.reply):cap(c.reply)])
	if err != nil || n == 0 {
		return errors.Join(fmt.Errorf("a connection ended, or passed %d bytes, after %.300q", pacedReplyLimit, c.reply), err)
	}
	c.reply = c.reply[:len(c.reply)+n]
	head, body, whole := bytes.Cut(c.reply, []byte("\r\n\r\n"))
	switch {
	case !whole:
		return nil
	case !bytes.HasPrefix(head, []byte("HTTP/1.1 200 ")):
		return fmt.Errorf("the reply is not a 200: %.300q", c.reply)
	case len(c.id) == 0 || !bytes.Contains(c.reply[:len(head)+2], c.id):
		return fmt.Errorf("%w: %.300q", ErrWrongReply, c.reply)
	case len(body) < len(r.body):
		return nil
	case string(body) != r.body:
		return fmt.Errorf("got the body %.80q, which the backend does not send", body)
	}
	r.latencies[c.request] = monotonic() - r.due(c.request)
	r.answered++
	c.id, c.reply = c.id[:0], c.reply[:0]
	r.free <- c
	return nil
}

// monotonic reads the timer's clock, whose zero the time package hides.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every kernel has this clock
	return time.Duration(now.Nano())
}
