//go:build linux

package backend

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/e2e/internal/caller"
)

const (
	childArgument = "serve-as-backend"
	listenerFD    = 3 // the first of exec.Cmd.ExtraFiles
)

// Main returns at once unless [Start] started this process. Then it serves
// until its parent has gone, and exits.
func Main() {
	if len(os.Args) != 2 || os.Args[1] != childArgument {
		return
	}
	if err := serve(); !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
	os.Exit(0)
}

type handler struct {
	body string

	mu        sync.Mutex
	behaviour Behaviour
	changed   chan struct{} // closed when behaviour is replaced
	stats     Stats
	posted    map[string]bool
}

func serve() error {
	commands, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var config Config
	if err := commands.Decode(&config); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err != nil {
		return err
	}
	h := &handler{body: config.Body, changed: make(chan struct{}), posted: make(map[string]bool)}
	server := &fasthttp.Server{Handler: h.handle, IdleTimeout: config.IdleTimeout, Logger: log.New(io.Discard, "", 0)}
	server.WriteBufferSize = len(config.Body) + 4096 // a reply is one write
	go func() { log.Fatal(server.Serve(laggingListener{listener.(*net.TCPListener), config.CloseLag})) }()
	for {
		var next *Behaviour
		if err := commands.Decode(&next); err != nil {
			return err
		}
		h.mu.Lock()
		if next != nil {
			close(h.changed)
			h.behaviour, h.changed = *next, make(chan struct{})
		}
		stats := h.stats
		h.mu.Unlock()
		if err := replies.Encode(stats); err != nil {
			return err
		}
	}
}

func (h *handler) handle(ctx *fasthttp.RequestCtx) {
	id := ctx.Request.Header.Peek(caller.IDField)
	b, changed := h.begin(ctx, id)
	if b.Hang {
		<-changed
	}
	cancelled := false
	if b.Work > 0 {
		cancelled = work(ctx.Conn().(laggingConn).TCPConn, b)
	}
	h.end(cancelled)
	ctx.SetStatusCode(cmp.Or(b.Status, fasthttp.StatusOK))
	if len(id) > 0 {
		ctx.Response.Header.SetBytesV(caller.IDField, id)
	}
	ctx.SetBodyString(h.body)
}

func (h *handler) begin(ctx *fasthttp.RequestCtx, id []byte) (b Behaviour, changed <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stats.Requests++
	h.stats.AtWork++
	h.stats.PeakAtWork = max(h.stats.PeakAtWork, h.stats.AtWork)
	if ctx.ConnRequestNum() == 1 {
		h.stats.Connections++
	}
	if ctx.IsPost() && len(id) > 0 {
		if h.posted[string(id)] {
			h.stats.Repeated++
		}
		h.posted[string(id)] = true
	}
	return h.behaviour, h.changed
}

func (h *handler) end(cancelled bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stats.AtWork--
	if cancelled {
		h.stats.Cancelled++
	}
}

// work takes b.Work, unless it is cancelled.
func work(conn *net.TCPConn, b Behaviour) (cancelled bool) {
	done := time.Now().Add(b.Work)
	left := false
	if b.OnFIN != AnswerLate {
		left = callerLeaves(conn, done)
	}
	if left {
		if b.OnFIN == Answer503 {
			// The caller may be gone altogether.
			_, _ = io.WriteString(conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n")
		}
		conn.Close()
		if b.OnFIN == Cancel {
			return true
		}
	}
	time.Sleep(time.Until(done))
	return false
}

// callerLeaves waits until deadline for a FIN or a reset, and reads nothing.
func callerLeaves(conn *net.TCPConn, deadline time.Time) bool {
	raw, err := conn.SyscallConn()
	if err := errors.Join(err, conn.SetReadDeadline(deadline)); err != nil {
		return true
	}
	err = raw.Read(func(fd uintptr) bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		return n > 0
	})
	resetErr := conn.SetReadDeadline(time.Time{})
	return !errors.Is(err, os.ErrDeadlineExceeded) || resetErr != nil
}

// laggingListener gives its connections [Config.CloseLag].
type laggingListener struct {
	*net.TCPListener
	lag time.Duration
}

func (l laggingListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	return laggingConn{conn, l.lag}, err
}

type laggingConn struct {
	*net.TCPConn
	lag time.Duration
}

func (c laggingConn) Close() error {
	time.Sleep(c.lag)
	return c.TCPConn.Close()
}
