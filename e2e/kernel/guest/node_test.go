//go:build e2e

package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/e2e/internal/testdiscovery"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
	"github.com/weirmesh/weir/internal/testpki"
)

const (
	nodeIP            = "10.244.0.1"
	callerIP          = "10.244.0.2"
	serverIP          = "10.244.0.3"
	serviceIP         = "10.96.0.1"
	controllerAddress = nodeIP + ":" + mesh.DiscoveryPort
	cgroups           = "/sys/fs/cgroup"
)

// A path says which of two pods have a sidecar.
type path struct {
	name           string
	caller, server bool
}

var (
	plainOutbound   = path{"plain outbound", true, false}
	plainInbound    = path{"plain inbound", false, true}
	betweenSidecars = path{"between sidecars", true, true}
)

// network is a namespace that the test listens and dials in.
type network struct{ *testenv.Netns }

// fixBuffers keeps small what must be emulated before a sidecar's own sockets fill.
func fixBuffers(_, _ string, socket syscall.RawConn) error {
	var err error
	controlErr := socket.Control(func(fd uintptr) {
		err = errors.Join(
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, piece/2),
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF, piece/2))
	})
	return errors.Join(controlErr, err)
}

func (n network) listen(t *testing.T, address string) (listener net.Listener) {
	t.Helper()
	proxytest.Must(t, n.Do(func() (err error) {
		listener, err = (&net.ListenConfig{Control: fixBuffers}).Listen(t.Context(), "tcp4", address)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (n network) dial(ctx context.Context, _, address string) (conn net.Conn, err error) {
	err = n.Do(func() (err error) {
		conn, err = (&net.Dialer{Control: fixBuffers}).DialContext(ctx, "tcp4", address)
		return err
	})
	return conn, err
}

// node has a bridge with a caller's pod and a server's, and no other link.
type node struct {
	network
	t              *testing.T
	root           testpki.Pair
	caller, server network
	target         string // the IP by which the caller reaches the server
	sidecars       []*sidecar
}

// needGuest keeps the tests from making cgroups at the top of a real machine's tree.
func needGuest(t *testing.T) {
	t.Helper()
	if line, _ := os.ReadFile("/proc/1/cmdline"); !strings.Contains(string(line), "/bin/sh\x00/init") {
		testenv.Missing(t, "a virtual machine (run `make kernels`)")
	}
}

func newNode(t *testing.T, p path, memoryLimit int) *node {
	t.Helper()
	needGuest(t)
	n := &node{network: network{testenv.NewNetns(t)}, t: t, root: testpki.NewRoot(), target: serverIP}
	n.Run("ip", "link", "add", "pods", "up", "address", "02:00:0a:f4:00:01", "type", "bridge")
	n.Run("ip", "address", "add", nodeIP+"/24", "dev", "pods")
	rules := &discoveryv1.Inbound{DefaultRule: &discoveryv1.InboundRule{}}
	(&testdiscovery.Server{Root: n.root, Inbound: rules, Resolve: p.resolve}).Serve(t, n.listen(t, controllerAddress))
	n.caller, n.server = n.addPod("caller", callerIP), n.addPod("server", serverIP)
	if p.caller {
		n.startSidecar("caller", n.caller, memoryLimit)
		n.target = serviceIP
	}
	if p.server {
		n.startSidecar("server", n.server, memoryLimit)
	}
	return n
}

// resolve has every Service lead to the server's pod, at the same port.
func (p path) resolve(address *discoveryv1.Address) (*discoveryv1.Service, []*discoveryv1.Endpoint) {
	port := address.GetPort()
	server := &discoveryv1.Endpoint{Address: &discoveryv1.Address{Ip: netip.MustParseAddr(serverIP).AsSlice(), Port: port}, Uid: "server"}
	if p.server {
		server.Identity = testdiscovery.Identity("server")
	}
	return &discoveryv1.Service{Namespace: testdiscovery.Namespace, Name: "server", Port: port}, []*discoveryv1.Endpoint{server}
}

func (n *node) addPod(name, ip string) network {
	n.t.Helper()
	pod := network{testenv.NewNetns(n.t)}
	n.Run("ip", "link", "add", name, "up", "master", "pods", "type", "veth", "peer", "name", "eth0", "netns", pod.Path())
	pod.Run("ip", "link", "set", "eth0", "up")
	pod.Run("ip", "address", "add", ip+"/24", "dev", "eth0")
	pod.Run("ip", "route", "add", "default", "via", nodeIP)
	return pod
}

// A sidecar is the real program, in a cgroup of its own.
type sidecar struct {
	*proc.Process
	t                       *testing.T
	pod                     network
	name, cgroup, limitFile string
	overloaded              bool // so that it is meant to come up against its limit
}

func (n *node) startSidecar(name string, pod network, memoryLimit int) {
	t := n.t
	t.Helper()
	cgroup, err := os.MkdirTemp(cgroups, name)
	proxytest.Must(t, err)
	t.Cleanup(func() { proxytest.Must(t, os.Remove(cgroup)) })
	proxytest.Must(t, os.Chmod(cgroup, 0o755)) // a container can read its own
	group := proxytest.NewGroup(t)
	s := &sidecar{t: t, pod: pod, name: name, cgroup: cgroup, limitFile: group.File("memory-limit", strconv.Itoa(memoryLimit))}
	trust, token := group.File("trust", n.root.CertPEM()), group.File("token", name)
	for _, file := range []string{group.Path(""), s.limitFile, trust, token} {
		proxytest.Must(t, os.Chown(file, mesh.ProxyUID, mesh.ProxyUID))
	}
	s.enforce(memoryLimit)
	pod.Run("weir-proxy", "init")
	s.Process, err = group.StartArgs("the "+name+"'s sidecar", "sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(cgroup, "cgroup.procs"),
		"env", fmt.Sprint("WEIR_MEMORY_LIMIT=", memoryLimit), "WEIR_MEMORY_LIMIT_FILE="+s.limitFile,
		"nsenter", "--net="+pod.Path(), fmt.Sprint("--setuid=", mesh.ProxyUID), fmt.Sprint("--setgid=", mesh.ProxyUID),
		"weir-proxy", "sidecar", "--controller", controllerAddress, "--trust-file", trust, "--token-file", token)
	proxytest.Must(t, err)
	t.Cleanup(s.checkMemory)
	proxytest.Must(t, proc.Await(t.Context(), name+" to serve", func() (bool, error) {
		_, err := s.admin("/serving")
		return err == nil, s.Err()
	}))
	n.sidecars = append(n.sidecars, s)
}

func (s *sidecar) enforce(memoryLimit int) {
	s.t.Helper()
	proxytest.Must(s.t, os.WriteFile(filepath.Join(s.cgroup, "memory.max"), []byte(strconv.Itoa(memoryLimit)), 0))
}

// announce replaces the limit's file as the kubelet would, and returns when the sidecar has acted on it.
func (s *sidecar) announce(memoryLimit int) {
	s.t.Helper()
	next := s.limitFile + ".next"
	proxytest.Must(s.t, errors.Join(os.WriteFile(next, []byte(strconv.Itoa(memoryLimit)), 0o644), os.Rename(next, s.limitFile)))
	proxytest.Must(s.t, proc.AwaitWithin(s.t.Context(), proc.Patience, time.Second, "the sidecar to resize", func() (bool, error) {
		return s.metric("weir_max_connections", nil) == memoryLimit/(12<<10), nil
	}))
}

// figure reads a number from a file of the cgroup. The key is empty for a file that has only one.
func (s *sidecar) figure(file, key string) int {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join(s.cgroup, file))
	proxytest.Must(s.t, err)
	n, err := strconv.Atoi(string(regexp.MustCompile(`(?m)^` + key + ` ?(\d+)$`).FindSubmatch(text)[1]))
	proxytest.Must(s.t, err)
	return n
}

func (s *sidecar) logMemory() {
	s.t.Helper()
	s.t.Logf("The %s's sidecar has %d KiB in sockets, %d KiB in the rest of the kernel and %d KiB of its own", s.name,
		s.figure("memory.stat", "sock")>>10, s.figure("memory.stat", "kernel")>>10, s.figure("memory.stat", "anon")>>10)
}

// checkMemory fails a sidecar that has even touched its limit, where only luck saves it from being killed.
func (s *sidecar) checkMemory() {
	s.t.Logf("The %s's sidecar peaked at %d KiB", s.name, s.figure("memory.peak", "")>>10)
	if reached := s.figure("memory.events", "max"); reached > 0 && !s.overloaded || s.figure("memory.events", "oom_kill") > 0 {
		s.t.Errorf("the %s's sidecar reached its limit %d times, and was killed %d times", s.name, reached, s.figure("memory.events", "oom_kill"))
	}
	if s.t.Failed() {
		stat, _ := os.ReadFile(filepath.Join(s.cgroup, "memory.stat"))
		s.t.Logf("It has %d KiB: %s", s.figure("memory.current", "")>>10, strings.Fields(string(stat)))
		s.t.Logf("Its log:\n%s", s.Output())
	}
}

func (s *sidecar) admin(path string) (string, error) {
	client := &http.Client{Transport: &http.Transport{DialContext: s.pod.dial, DisableKeepAlives: true}, Timeout: proc.Patience}
	reply, err := client.Get(fmt.Sprint("http://127.0.0.1:", mesh.AdminPort, path))
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", reply.Status, text)
	}
	return string(text), err
}

// metric is zero if it has no series.
func (s *sidecar) metric(name string, labels model.LabelSet) int {
	s.t.Helper()
	scrape, err := s.admin("/metrics")
	proxytest.Must(s.t, err)
	sum, err := standalone.Sum(scrape, name, labels)
	if !errors.Is(err, standalone.ErrNoSeries) {
		proxytest.Must(s.t, err)
	}
	return sum
}
