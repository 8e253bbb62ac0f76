//go:build linux && e2e

package http2

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/internal/testenv"
)

func TestPythonGRPCPeersSeeTheSame(t *testing.T) {
	compareGRPCIO(t, "calls", `unary: True [('x-text', 'a'), ('x-bin', b'\x00\xff')]
error: NOT_FOUND 'no such thing: 100% \xe9'
unknown: UNIMPLEMENTED
client stream: True
server stream: [b'a', b'b', b'c']
both ways: [b'A', b'B'] OK
cancellation: CANCELLED b'idle'
deadline: DEADLINE_EXCEEDED b'idle'
`).wantRelayed()
}

func TestPythonGRPCCallWaitsForAServerThatIsNotReady(t *testing.T) {
	compareGRPCIO(t, "wait-for-ready", "ended with no server: False\nthen: OK\n")
}

// compareGRPCIO plays a scenario with no proxy, and then through one that has no policy.
func compareGRPCIO(t *testing.T, scenario, want string) weir {
	t.Parallel()
	_, err := os.Stat("/usr/lib/python3/dist-packages/grpc")
	if err != nil {
		testenv.Missing(t, "Debian's grpcio (run `make deps`)")
	}
	direct, endpoint := proxytest.FreeAddress(t).String(), proxytest.FreeAddress(t).String()
	w := weir{proxytest.StartWeir(t, func(listen netip.AddrPort) string {
		return fmt.Sprintf("services: [{name: peer, listen: %q, endpoints: [%q]}]\n", listen, endpoint)
	})}
	// Another Python on PATH would not have Debian's packages.
	seen := strings.Split(proxytest.Run(t, "/usr/bin/python3", "testdata/grpcio.py", scenario, direct, direct, endpoint, w.Address.String()), "\f")
	if seen[0] != want || seen[1] != want {
		t.Errorf("with no proxy:\n%s\nthrough Weir:\n%s\nwant:\n%s", seen[0], seen[1], want)
	}
	return w
}
