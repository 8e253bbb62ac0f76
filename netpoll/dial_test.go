package netpoll

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

func TestDialerBindsItsAddressAndSetsItsOptions(t *testing.T) {
	r := newRig(t, Config{})
	server, address := r.server()
	confirmed, called := 0, false
	c := must(Dialer{
		From:    netip.MustParseAddr("127.0.0.9"),
		Control: func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PRIORITY, 5) },
		Confirm: func() error { confirmed++; return nil },
	}.Dial(r.loop, address, HandlerFunc(func() { called = true })))
	r.until("the dial", func() bool { return called })
	peer := must(server.Accept())
	defer peer.Close()
	say(peer, "hello")
	r.until("the greeting", func() bool { return string(c.Input()) == "hello" })
	equal(t, "the source", peer.RemoteAddr().(*net.TCPAddr).IP.String(), "127.0.0.9")
	equal(t, "the priority", must(unix.GetsockoptInt(int(c.fd), unix.SOL_SOCKET, unix.SO_PRIORITY)), 5)
	equal(t, "confirmations", confirmed, 1)
}

func TestDialThatHasEndedAlreadyNeedsNoSecondTurn(t *testing.T) {
	r := newRig(t, Config{})
	_, address := r.server()
	called := false
	c := must(Dialer{}.Dial(r.loop, address, HandlerFunc(func() { called = true })))
	awaitKernel(t, c.fd, unix.POLLOUT)
	must(r.loop.Turn(false))
	equal(t, "its handler has been called", called, true)
}

func TestDialThatIsNotConfirmedFailsAndShowsNoInput(t *testing.T) {
	r := newRig(t, Config{})
	server, address := r.server()
	refusal := errors.New("not this peer")
	var c *Conn
	var input string
	var err error
	c = must(Dialer{Confirm: func() error { return refusal }}.Dial(r.loop, address, HandlerFunc(func() {
		input, err = input+string(c.Input()), c.WriteErr()
	})))
	peer := must(server.Accept())
	defer peer.Close()
	say(peer, "hello")
	awaitKernel(t, c.fd, unix.POLLIN)
	r.until("the failure", func() bool { return err != nil })
	equal(t, "the error", err, refusal)
	equal(t, "the input", input, "")
}

func TestSocketThatCannotBePreparedIsNotConnected(t *testing.T) {
	r := newRig(t, Config{})
	_, address := r.server()
	c := must(Dialer{Control: func(int) error { return unix.EPERM }}.Dial(r.loop, address, HandlerFunc(func() {})))
	equal[error](t, "the error", c.WriteErr(), unix.EPERM)
	_, _, err := c.Addresses()
	equal[error](t, "its peer", err, unix.ENOTCONN)
}
