package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// maxReceived is the most that a dialogue reads.
const maxReceived = 4 << 10

// dialogue sends some text on a connection of its own, and reads until that ends.
type dialogue struct {
	address, text          string
	udp, halfClose, listen bool
	asSidecar              string
	timeout                time.Duration
}

func runDialogues(ctx context.Context, args []string) error {
	var d dialogue
	flags := flag.NewFlagSet("dial", flag.ExitOnError)
	flags.StringVar(&d.address, "address", "", "the host and port to dial")
	flags.StringVar(&d.text, "send", "", "the text to send")
	flags.BoolVar(&d.udp, "udp", false, "send one datagram and read one")
	flags.BoolVar(&d.halfClose, "half-close", false, "send a FIN after the text")
	flags.BoolVar(&d.listen, "listen", false, "send nothing until the server has spoken")
	flags.StringVar(&d.asSidecar, "as-sidecar", "", "shake hands as a sidecar with this certificate and key, in PEM")
	flags.DurationVar(&d.timeout, "timeout", 10*time.Second, "give up after this long")
	padding := flags.Int("padding", 0, "letters to send after the text")
	copies := flags.Int("copies", 1, "connections to hold at once")
	if err := flags.Parse(args); err != nil {
		return err
	}
	d.text += strings.Repeat("x", *padding)

	outcomes := make([]wire.Outcome, *copies)
	var all sync.WaitGroup
	for i := range outcomes {
		all.Go(func() {
			received, err := d.hold(ctx)
			outcomes[i] = wire.Outcome{Received: string(received), End: ending(err)}
		})
	}
	all.Wait()
	return json.NewEncoder(os.Stdout).Encode(outcomes)
}

func (d *dialogue) hold(ctx context.Context) (received []byte, err error) {
	network := "tcp"
	if d.udp {
		network = "udp"
	}
	// Go's own keep-alive probes would hide what becomes of a silent connection.
	dialer := net.Dialer{Deadline: time.Now().Add(d.timeout), KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, network, d.address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(dialer.Deadline); err != nil {
		return nil, err
	}
	if d.asSidecar != "" {
		config, err := sidecarTLS(d.asSidecar)
		if err != nil {
			return nil, err
		}
		conn = tls.Client(conn, config)
	}
	replies := bufio.NewReader(io.LimitReader(conn, maxReceived))
	if d.listen {
		if _, err := replies.Peek(1); err != nil {
			return nil, err
		}
	}
	if _, err := io.WriteString(conn, d.text); err != nil {
		return nil, err
	}
	if d.udp {
		received = make([]byte, maxReceived)
		n, err := conn.Read(received)
		return received[:n], err
	}
	if tcp, ok := conn.(*net.TCPConn); ok && d.halfClose {
		if err := tcp.CloseWrite(); err != nil {
			return nil, err
		}
	}
	return io.ReadAll(replies)
}

func ending(err error) wire.End {
	switch {
	case err == nil:
		return wire.Closed
	case errors.Is(err, syscall.ECONNREFUSED):
		return wire.Refused
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return wire.Reset
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded):
		return wire.TimedOut
	}
	return wire.End(err.Error())
}
