package rig

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/internal/testenv"
)

// Peer is the test's end of a connection: a caller's, or an endpoint's.
type Peer struct {
	// In is what has been received and not yet taken.
	In []byte
	// Err is how the input ended: [io.EOF], or the error of a reset.
	Err error

	rig *Rig
	fd  int // or -1
}

func (r *Rig) socket() int {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	r.must(err)
	return fd
}

func sockaddr(a netip.AddrPort) unix.Sockaddr {
	return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
}

func (r *Rig) newPeer(fd int) *Peer {
	r.must(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	p := &Peer{rig: r, fd: fd}
	r.peers[p] = struct{}{}
	return p
}

// Dial connects to a listener on loopback. It turns no loop.
func (r *Rig) Dial(to netip.AddrPort) *Peer {
	p := r.newPeer(r.socket())
	if err := unix.Connect(p.fd, sockaddr(to)); !errors.Is(err, unix.EINPROGRESS) {
		r.must(err)
	}
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLOUT}}, int(patience.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			r.must(err)
			return p
		}
	}
}

// Offer writes what the kernel will take now, and turns no loop.
func (p *Peer) Offer(data []byte) (int, error) {
	n, err := unix.SendmsgN(p.fd, data, nil, nil, unix.MSG_NOSIGNAL)
	if errors.Is(err, unix.EAGAIN) {
		return 0, nil
	}
	return n, err
}

// Send writes all of text, and lets the proxy act on it.
func (p *Peer) Send(text string) {
	p.rig.t.Helper()
	data := []byte(text)
	var err error
	if !p.rig.Await(func() bool {
		var n int
		n, err = p.Offer(data)
		data = data[n:]
		return len(data) == 0 || err != nil
	}) || err != nil {
		p.rig.t.Fatalf("could not send the last %d bytes of %.80q: %v", len(data), text, err)
	}
	p.rig.Settle()
}

// Fill sends copies of piece until the proxy takes no more, and returns how many bytes went.
func (p *Peer) Fill(piece []byte) (sent int) {
	p.rig.t.Helper()
	for {
		p.rig.Settle()
		n, err := p.Offer(piece[sent%len(piece):])
		p.rig.must(err)
		sent += n
		if n == 0 {
			return sent
		}
		if sent > 256<<20 {
			p.rig.t.Fatal("the proxy takes input without end")
		}
	}
}

// Poll adds what has arrived to In. It turns no loop.
func (p *Peer) Poll() {
	for p.Err == nil && p.fd >= 0 {
		n, err := unix.Read(p.fd, p.rig.scratch[:])
		switch {
		case errors.Is(err, unix.EAGAIN):
			return
		case err != nil:
			p.Err = err
		case n == 0:
			p.Err = io.EOF
		default:
			p.In = append(p.In, p.rig.scratch[:n]...)
		}
	}
}

// Await reads until done holds or the input ends.
func (p *Peer) Await(done func() bool) {
	p.rig.Await(func() bool {
		p.Poll()
		return done() || p.Err != nil
	})
}

// Expect takes exactly text from the input.
func (p *Peer) Expect(text string) {
	p.rig.t.Helper()
	p.Await(func() bool { return len(p.In) >= len(text) })
	if !bytes.HasPrefix(p.In, []byte(text)) {
		p.rig.t.Fatalf("received %.300q (%d bytes, then %v)\nwant     %.300q (%d bytes)", p.In, len(p.In), p.Err, text, len(text))
	}
	p.In = p.In[len(text):]
}

// TakeReply takes a whole reply from In, if there is one.
func (p *Peer) TakeReply(method string) (reply *http.Response, body string) {
	rest := bytes.NewReader(p.In)
	buffered := bufio.NewReader(rest)
	reply, err := http.ReadResponse(buffered, &http.Request{Method: method})
	if err != nil {
		return nil, ""
	}
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	if err != nil {
		return nil, ""
	}
	p.In = p.In[len(p.In)-rest.Len()-buffered.Buffered():]
	return reply, string(content)
}

// ExpectRefusal takes a reply of the proxy's own, and returns its text.
func (p *Peer) ExpectRefusal(cause fault.Cause) (body string) {
	p.rig.t.Helper()
	var reply *http.Response
	p.Await(func() bool {
		reply, body = p.TakeReply(http.MethodGet) //nolint:bodyclose // TakeReply has closed it
		return reply != nil
	})
	want := fault.Fault{Cause: cause}
	if reply == nil {
		p.rig.t.Fatalf("received %.300q and then %v, want a refusal for %s", p.In, p.Err, cause)
	} else if reply.StatusCode != cause.Status() || !strings.Contains(body, want.Error()) ||
		!strings.HasSuffix(reply.Header.Get("Proxy-Status"), "; cause="+cause.String()) {
		p.rig.t.Fatalf("received %d %v %q, want a refusal for %s", reply.StatusCode, reply.Header, body, cause)
	}
	return body
}

// ExpectSilence fails if there is input, or the input has ended.
func (p *Peer) ExpectSilence() {
	p.rig.t.Helper()
	p.rig.Settle()
	p.Poll()
	if len(p.In) > 0 || p.Err != nil {
		p.rig.t.Fatalf("received %.300q and then %v, want nothing", p.In, p.Err)
	}
}

// ExpectFIN expects the input to end cleanly with nothing more.
func (p *Peer) ExpectFIN() {
	p.rig.t.Helper()
	p.expectEnd(io.EOF)
}

// ExpectReset expects a reset with nothing more before it.
func (p *Peer) ExpectReset() {
	p.rig.t.Helper()
	p.expectEnd(unix.ECONNRESET)
}

func (p *Peer) expectEnd(want error) {
	p.rig.t.Helper()
	p.Await(func() bool { return len(p.In) > 0 })
	if len(p.In) > 0 || !errors.Is(p.Err, want) {
		p.rig.t.Fatalf("received %.300q and then %v, want only %v", p.In, p.Err, want)
	}
}

// CloseWrite sends a FIN and goes on reading. Like Close and Reset it turns no loop.
func (p *Peer) CloseWrite() {
	_ = unix.Shutdown(p.fd, unix.SHUT_WR) // fails only after a reset, which Poll reports
}

// Close closes the socket.
func (p *Peer) Close() {
	if p.fd >= 0 {
		p.rig.must(unix.Close(p.fd))
		p.fd = -1
		delete(p.rig.peers, p)
	}
}

// Reset closes the socket with a reset.
func (p *Peer) Reset() {
	if p.fd >= 0 {
		p.rig.must(unix.SetsockoptLinger(p.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
		p.Close()
	}
}

// Acknowledge has the kernel confirm what has arrived, without its usual delay.
func (p *Peer) Acknowledge() {
	p.rig.must(unix.SetsockoptInt(p.fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1))
}

// Vanish drops every packet that comes for the socket from now on.
func (p *Peer) Vanish() { p.rig.must(testenv.DropPackets(p.fd)) }

// Closed reports whether the test has closed the socket.
func (p *Peer) Closed() bool { return p.fd < 0 }

// AwaitDelivery turns the loops until the proxy's kernel has all that was sent, a FIN included.
func (p *Peer) AwaitDelivery() {
	p.rig.t.Helper()
	if !p.rig.Await(func() bool {
		held, err := unix.IoctlGetInt(p.fd, unix.SIOCOUTQ)
		p.rig.must(err)
		return held == 0
	}) {
		p.rig.t.Fatal("the proxy's kernel does not take all that was sent")
	}
}
