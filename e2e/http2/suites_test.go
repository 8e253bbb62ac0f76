//go:build linux && e2e

package http2

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/internal/testenv"
)

// buildTools compiles programs that tools/go.mod pins, and returns their folder.
func buildTools(t *testing.T, packages ...string) string {
	t.Helper()
	folder := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"-C", "../../tools", "build", "-ldflags=-s -w", "-o", folder}, packages...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return folder
}

// h2spec tests RFC 7540, which RFC 9113 has replaced. No case is excused, though the newer one is laxer on two:
//
//   - http2/5.3.1: a stream that depends on itself stays an error, although §5.3.2 deprecates priorities.
//   - http2/5.1: DATA or HEADERS on a closed stream, which §5.1 lets an endpoint ignore, get STREAM_CLOSED
//     unless they may have crossed a reset of the proxy's own.
func TestH2specPasses(t *testing.T) {
	t.Parallel()
	const tool = "github.com/summerwind/h2spec/cmd/h2spec"
	h2spec := filepath.Join(buildTools(t, tool), path.Base(tool))
	// The protocol is declared, or the wrong preface of http2/3.5 would be tunnelled for the server to refuse.
	w := startWeirFor(t, "http2", "", serveGo(t, 1000))
	got := proxytest.Run(t, h2spec, "--strict", "--host", w.Address.Addr().String(), "--port", fmt.Sprint(w.Address.Port()),
		"--timeout", fmt.Sprint(proc.Patience.Seconds()))
	if !strings.Contains(got, "146 tests, 146 passed, 0 skipped, 0 failed") {
		t.Error(got)
	}
}

// interopCases are all those of grpc-go's client that need no credentials.
var interopCases = []string{
	"orca_oob", "empty_unary", "large_unary", "client_streaming", "server_streaming", "ping_pong", "empty_stream",
	"timeout_on_sleeping_server", "cancel_after_begin", "cancel_after_first_response", "status_code_and_message",
	"special_status_message", "custom_metadata", "unimplemented_method", "unimplemented_service", "pick_first_unary",
	"rpc_soak", "channel_soak", "orca_per_rpc",
}

var interopTools = flag.String("interop-tools", "", "set by the test itself, when it runs again in a network namespace")

// It runs alone. Entering a namespace uses up a thread, and any program that
// another test had started from that thread would take it for its parent's death.
func TestGRPCInteropPassesAsItDoesWithoutTheProxy(t *testing.T) {
	if *interopTools == "" { // the server cannot be told to listen on loopback alone
		ns := testenv.NewNetns(t)
		folder := buildTools(t, "google.golang.org/grpc/interop/client", "google.golang.org/grpc/interop/server")
		t.Log(ns.Run(os.Args[0], "-test.v", "-test.parallel=4", "-test.run=^"+t.Name()+"$", "-interop-tools", folder))
		return
	}
	s := proxytest.NewGroup(t)
	server := proxytest.FreeAddress(t)
	s.Daemon(server, filepath.Join(*interopTools, "server"), "--port", fmt.Sprint(server.Port()))
	w := startWeirFor(t, "http2", "", server)
	t.Run("case", func(t *testing.T) {
		for _, name := range interopCases {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				direct, proxied := interop(t, name, server), interop(t, name, w.Address)
				// That case wants a name that the interop server does not give.
				if (direct == nil) != (proxied == nil) || direct != nil && name != "pick_first_unary" {
					t.Errorf("without the proxy: %v\nwith it: %v", direct, proxied)
				}
			})
		}
	})
	if calls := w.Count("weir_grpc_calls_total", nil); calls < len(interopCases) {
		t.Errorf("the proxy counts %d calls", calls)
	}
}

func interop(t *testing.T, name string, server netip.AddrPort) error {
	balancer := "pick_first"
	if strings.HasPrefix(name, "orca") {
		balancer = "test_backend_metrics_load_balancer"
	}
	client := exec.CommandContext(patient(t), filepath.Join(*interopTools, "client"), "--test_case", name,
		"--server_host", server.Addr().String(), "--server_port", fmt.Sprint(server.Port()),
		"--service_config_json", `{"loadBalancingConfig": [{"`+balancer+`": {}}]}`,
		"--soak_overall_timeout_seconds", fmt.Sprint(proc.Patience.Seconds()),
		"--soak_per_iteration_max_acceptable_latency_ms", fmt.Sprint(proc.Patience.Milliseconds()))
	// cancel_after_begin ends its stream just after it has cancelled it. On another thread, the server's reply can beat that.
	client.Env = append(os.Environ(), "GOMAXPROCS=1")
	output, err := client.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}
