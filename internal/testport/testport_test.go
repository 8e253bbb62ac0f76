//go:build linux && e2e

package testport

import (
	"errors"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/testenv"
)

func TestReservedPortGoesOnlyToAServerThatNamesIt(t *testing.T) {
	ctx := t.Context()
	err := testenv.NewNetns(t).Do(func() error {
		// The kernel has one port to give.
		if err := os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte("40000 40000"), 0); err != nil {
			return err
		}
		address, err := Reserve()
		if err != nil {
			return err
		}
		if _, err := new(net.ListenConfig).Listen(ctx, "tcp4", "127.0.0.1:0"); !errors.Is(err, unix.EADDRINUSE) {
			t.Errorf("listening on any port: %v, want none to be free", err)
		}
		if _, err := new(net.Dialer).DialContext(ctx, "tcp4", "127.0.0.1:1"); !errors.Is(err, unix.EADDRNOTAVAIL) {
			t.Errorf("dialling: %v, want no source port to be free", err)
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", address.String())
		if err != nil {
			return err
		}
		return listener.Close()
	})
	if err != nil {
		t.Fatal(err)
	}
}
