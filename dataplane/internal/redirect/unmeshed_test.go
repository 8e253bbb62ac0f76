//go:build e2e

package redirect

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
)

// dialUnmeshed returns how the dial has ended.
func (r *relay) dialUnmeshed(from *testenv.Netns, address string) error {
	r.t.Helper()
	l := &link{relay: r, changed: make(chan struct{}, 1)}
	var err error
	r.onLoop(func() {
		err = from.Do(func() (err error) {
			l.conn, err = DialUnmeshed(r.loop, netip.MustParseAddrPort(address), l)
			return err
		})
	})
	r.must(err)
	return l.awaitDial()
}

func TestDialToAnUnmeshedPodIsRefusedOnlyWhereASidecarTakesThePort(t *testing.T) {
	n := newNetwork(t)
	r := n.newRelay()
	n.serve(n.pod, ":80", local)
	n.serve(n.pod, ":9000", local)
	hosts := []string{"192.0.2.1", "[2001:db8::1]"}
	for _, host := range hosts {
		n.must(r.dialUnmeshed(n.host, host+":80"))
	}
	n.install(Config{SkipInboundPorts: []mesh.PortRange{{First: 9000, Last: 9000}}})
	for _, host := range hosts {
		if err := r.dialUnmeshed(n.host, host+":80"); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("the dial to the meshed pod at %s ended with %v, want a refusal", host, err)
		}
		n.must(r.dialUnmeshed(n.host, host+":9000"))
	}
}

func TestOnlyTheHopLimitsOfADialToAnUnmeshedPodAreRefused(t *testing.T) {
	n := newIPv4Network(t)
	n.serve(n.pod, ":80", local)
	n.install(Config{})
	for hopLimit, want := range map[int]string{1: inbound, 64: inbound, 128: inbound, 144: inbound, 145: refused, 160: refused, 161: inbound, 255: inbound} {
		n.host.Run("sh", "-c", fmt.Sprintf("echo %d >/proc/sys/net/ipv4/ip_default_ttl", hopLimit))
		n.expectDials(n.host, map[string]string{"192.0.2.1:80": want})
	}
}
