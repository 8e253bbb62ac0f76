//go:build linux && e2e

package standalone

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/testenv"
)

// serveAt answers with the IP address that it listens on.
func serveAt(t *testing.T, address netip.AddrPort) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	must(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(caller.IDField, r.Header.Get(caller.IDField))
		_, _ = io.WriteString(w, address.Addr().String())
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

// The proxy gets a mount namespace in which our hosts file is the only source
// of names, so it asks no DNS server.
func TestNamedEndpointFollowsItsAddressesAndKeepsTheLastGoodOnes(t *testing.T) {
	testenv.NeedRoot(t)
	unshare := testenv.NeedProgram(t, "unshare")
	r := newRig(t)
	port := r.freeAddress().Port()
	const a, b, c = "127.0.0.2", "127.0.0.3", "127.0.0.4"
	for _, ip := range []string{a, b, c} {
		serveAt(t, netip.AddrPortFrom(netip.MustParseAddr(ip), port))
	}
	put := func(name, text string) string {
		path, err := r.group.WriteFile(name, text)
		must(t, err)
		return path
	}
	r.write(service("web", r.listen, "http", fmt.Sprintf("web.test:%d", port)))
	r.launch(exec.Command(unshare, "--mount", "sh", "-ec",
		`mount --bind "$1" /etc/hosts; mount --bind "$2" /etc/nsswitch.conf; exec "$3" run --config "$4"`, "sh",
		put("hosts", a+" web.test\n"+b+" web.test\n"), put("nsswitch.conf", "hosts: files\n"), r.program, r.file))
	must(t, standalone.AwaitReady(t.Context(), r.proxy, r.admin))

	client := r.caller(r.listen)
	awaitReplyFrom := func(ip string) {
		r.await("a reply from "+ip, func() bool {
			result := client.Do(http.MethodPost)
			if !result.OK() {
				t.Fatalf("got %+v", result)
			}
			return result.Body == ip
		})
	}
	awaitReplyFrom(a)
	awaitReplyFrom(b)

	put("hosts", "")
	r.awaitLog(1, `"level":"WARN"`, "web.test")
	awaitReplyFrom(a)
	awaitReplyFrom(b)

	put("hosts", c+" web.test\n")
	awaitReplyFrom(c)
	if n := r.metric("weir_endpoints", model.LabelSet{"service": "web"}); n != 1 {
		t.Errorf("the name has one address, and the service %d endpoints", n)
	}
}
