//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	nodeIP         = "10.244.0.1"
	controllerHost = "weir-controller.weir-system.svc"
	// The node answers at every address of the endpoints' network.
	endpointNetwork = "10.128.0.0/12"
	serviceNetwork  = "10.96.0.0/16"
	// proxyPath is a copy, since the sidecar's user may not be able to reach the original.
	proxyPath = "/run/weir-proxy"
	// routeCRDsPath is a copy too, since Go finds no module once the node has a home of its own.
	routeCRDsPath = "/run/route-crds.yaml"
)

// makeNode prepares the new namespaces. All that is written from then on lands
// in memory that only they see.
func makeNode(ctx context.Context, weirPath string) error {
	proxy, err1 := os.ReadFile(weirPath)
	crds, err2 := gatewayapi.RouteCRDs(ctx, gatewayapi.Standard)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if err := errors.Join(unix.Mount("proc", "/proc", "proc", 0, ""), unix.Mount("tmpfs", "/run", "tmpfs", 0, "")); err != nil {
		return fmt.Errorf("mount /proc and /run: %w", err)
	}
	unix.Umask(0o022)
	return errors.Join(
		os.WriteFile(proxyPath, proxy, 0o755),
		os.WriteFile(routeCRDsPath, []byte(strings.Join(crds, "\n---\n")), 0o644),
		os.WriteFile("/run/hosts", []byte("127.0.0.1 localhost\n"+nodeIP+" "+controllerHost+"\n"), 0o644),
		unix.Mount("/run/hosts", "/etc/hosts", "", unix.MS_BIND, ""),
		os.Setenv("TMPDIR", "/run"), os.Setenv("HOME", "/run"), os.Setenv("NO_PROXY", "*"),
		ip("", "link set lo up", "address add "+nodeIP+"/32 dev lo", "route add local "+endpointNetwork+" dev lo"),
	)
}

func execute(cmd *exec.Cmd) error {
	_, err := proc.Output(cmd)
	return err
}

// ip runs commands of iproute2 in a named network namespace, or with "" in the node's.
func ip(in string, commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	if in != "" {
		cmd = exec.Command("ip", "-netns", in, "-batch", "-")
	}
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	return execute(cmd)
}

// podNetwork is a network namespace whose one link leads to the node.
type podNetwork struct {
	name    string
	address netip.Addr
}

var podNetworks int // made so far

func newPodNetwork() (podNetwork, error) {
	podNetworks++
	name, subnet := fmt.Sprint("pod", podNetworks), fmt.Sprint("10.244.", podNetworks)
	err := ip("", "netns add "+name, "link add "+name+" up type veth peer name eth0 netns "+name, "address add "+subnet+".1/24 dev "+name)
	if err != nil {
		return podNetwork{}, err
	}
	pod := podNetwork{name, netip.MustParseAddr(subnet + ".2")}
	return pod, ip(name, "link set lo up", "link set eth0 up", "address add "+subnet+".2/24 dev eth0", "route add default via "+subnet+".1")
}

func (p podNetwork) path() string { return "/run/netns/" + p.name }

// command returns the command line that runs a program there as a user.
func (p podNetwork) command(user int, argv ...string) []string {
	return append([]string{"nsenter", "--net=" + p.path(), fmt.Sprint("--setuid=", user), fmt.Sprint("--setgid=", user)}, argv...)
}

// enter moves this goroutine into the namespace, until it first calls leave.
func (p podNetwork) enter() (leave func() error, err error) {
	file, err := os.Open(p.path())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	node, err := nodeNetwork()
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	if err := unix.Setns(int(file.Fd()), unix.CLONE_NEWNET); err != nil {
		runtime.UnlockOSThread()
		return nil, fmt.Errorf("enter %s: %w", p.name, err)
	}
	return sync.OnceValue(func() error {
		defer runtime.UnlockOSThread()
		return unix.Setns(int(node.Fd()), unix.CLONE_NEWNET)
	}), nil
}

// nodeNetwork is first called before any thread has left the node.
var nodeNetwork = sync.OnceValues(func() (*os.File, error) { return os.Open("/proc/thread-self/ns/net") })

// dial connects from inside the namespace.
func (p podNetwork) dial(address netip.AddrPort) (net.Conn, error) {
	leave, err := p.enter()
	if err != nil {
		return nil, err
	}
	// A socket stays where it was made, and waiting on a locked thread is dear.
	dialer := net.Dialer{Timeout: proc.Patience, KeepAlive: -1, Control: func(string, string, syscall.RawConn) error { return leave() }}
	conn, err := dialer.Dial("tcp", address.String())
	return conn, errors.Join(err, leave())
}

// setSysctl is for the settings that each network namespace has of its own.
func setSysctl(name, value string) error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0) }

// caller returns one that has a connection from the pod to a Service.
func (p podNetwork) caller(service int) (*caller.Caller, error) {
	conn, err := p.dial(serviceAddress(service))
	return caller.Over(conn, proc.Patience), err
}
