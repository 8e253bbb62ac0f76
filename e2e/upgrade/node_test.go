//go:build e2e

package upgrade

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/e2e/internal/released"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
)

// A build is a weir-proxy, and the name of its file.
type build string

const (
	oldBuild build = "old"
	newBuild build = "new"
)

const (
	nodeIP            = "10.244.0.1"
	controllerAddress = nodeIP + ":" + mesh.DiscoveryPort
)

// network is a namespace that the test listens and dials in.
type network struct{ *testenv.Netns }

func (n network) listen(t *testing.T, address string) (listener net.Listener) {
	t.Helper()
	proxytest.Must(t, n.Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp4", address)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (n network) dial(ctx context.Context, _, address string) (conn net.Conn, err error) {
	err = n.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp4", address)
		return err
	})
	return conn, err
}

// node has the pods' bridge and no other link.
type node struct {
	network
	*discovery
	t     *testing.T
	group proxytest.Group
	pods  byte
}

func newNode(t *testing.T) *node {
	t.Helper()
	testenv.NeedProgram(t, "nsenter")
	n := &node{network: network{testenv.NewNetns(t)}, t: t, group: proxytest.NewGroup(t)}
	err := released.BuildProxy(t.Context(), n.program(oldBuild))
	if errors.Is(err, released.ErrNoHistory) {
		testenv.Missing(t, fmt.Sprintf("a whole clone (run `git fetch --unshallow`): %v", err))
	}
	proxytest.Must(t, errors.Join(err, standalone.Build(t.Context(), n.program(newBuild))))
	// Sidecars have a user of their own.
	for _, path := range []string{n.group.Path(""), n.program(oldBuild), n.program(newBuild)} {
		proxytest.Must(t, os.Chmod(path, 0o755))
	}
	n.Run("ip", "link", "add", "pods", "up", "address", "02:00:0a:f4:00:01", "type", "bridge")
	n.Run("ip", "address", "add", nodeIP+"/24", "dev", "pods")
	n.discovery = serveDiscovery(t, n.listen(t, controllerAddress))
	return n
}

func (n *node) program(b build) string { return n.group.Path(string(b)) }

func (n *node) sidecarFile(name, text string) string {
	path := n.group.File(name, text)
	proxytest.Must(n.t, os.Chown(path, mesh.ProxyUID, mesh.ProxyUID))
	return path
}

type pod struct {
	network
	node          *node
	name, account string
	ip            netip.Addr
	sidecar       *proc.Process
}

func (n *node) addPod(account string, b build) *pod {
	n.t.Helper()
	n.pods++
	p := &pod{
		network: network{testenv.NewNetns(n.t)}, node: n,
		name: fmt.Sprint(b, "-", account), account: account, ip: netip.AddrFrom4([4]byte{10, 244, 0, 1 + n.pods}),
	}
	n.Run("ip", "link", "add", p.name, "up", "master", "pods", "type", "veth", "peer", "name", "eth0", "netns", p.Path())
	p.Run("ip", "link", "set", "eth0", "up")
	p.Run("ip", "address", "add", p.ip.String()+"/24", "dev", "eth0")
	p.Run("ip", "route", "add", "default", "via", nodeIP)
	p.startSidecar(b)
	return p
}

// startSidecar installs the build's redirect rules too, and returns when the pod can serve callers.
func (p *pod) startSidecar(b build) {
	n, t := p.node, p.node.t
	t.Helper()
	p.Run(n.program(b), "init")
	sidecar, err := n.group.StartArgs(p.name,
		"nsenter", "--net="+p.Path(), fmt.Sprint("--setuid=", mesh.ProxyUID), fmt.Sprint("--setgid=", mesh.ProxyUID),
		n.program(b), "sidecar", "--controller", controllerAddress,
		"--trust-file", n.sidecarFile(p.name+".pem", n.root.CertPEM()), "--token-file", n.sidecarFile(p.name+".token", p.account))
	proxytest.Must(t, err)
	p.sidecar = sidecar
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("The log of the %s sidecar in %s:\n%s", b, p.name, sidecar.Output())
		}
	})
	proxytest.Must(t, proc.Await(t.Context(), p.name+" to serve", func() (bool, error) {
		_, err := p.admin(t.Context(), "/serving")
		return err == nil, sidecar.Err()
	}))
	isReleased := p.count(t, "weir_build_info", model.LabelSet{"version": released.Commit}) == 1
	if isReleased != (b == oldBuild) {
		t.Fatalf("%s does not run the %s program", p.name, b)
	}
}

func (p *pod) admin(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, proc.Patience)
	defer cancel()
	transport := &http.Transport{DialContext: p.node.dial, DisableKeepAlives: true}
	return fetch(ctx, transport, http.MethodGet, "http://"+netip.AddrPortFrom(p.ip, mesh.AdminPort).String()+path, "")
}

// count sums a metric of the sidecar's. A count of zero may have no series.
func (p *pod) count(t *testing.T, name string, labels model.LabelSet) int {
	t.Helper()
	scrape, err := p.admin(t.Context(), "/metrics")
	proxytest.Must(t, err)
	// Parsing every series of hundreds of Services would be most of the test's work.
	others := func(line string) bool { return !strings.HasPrefix(line, name) }
	sum, err := standalone.Sum(strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(scrape)), others), ""), name, labels)
	if !errors.Is(err, standalone.ErrNoSeries) {
		proxytest.Must(t, err)
	}
	return sum
}
