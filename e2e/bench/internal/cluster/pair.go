//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/prometheus/common/model"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/e2e/bench/configs"
	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const (
	// A pair is the first pod of Service 0, which calls the only one of Service 1.
	calledService        = 1
	clientPod, serverPod = 0, calledService * endpointsPerService

	connections = 64   // of a load
	pairRate    = 1000 // requests a second
)

// pair is two pods with a proxy each, and an application in each.
type pair struct {
	client, server meshedPod
}

func (p *pair) pods() []meshedPod { return []meshedPod{p.client, p.server} }

// newPair makes the networks and starts the applications, but no proxy.
func (c *cluster) newPair(ctx context.Context) (*pair, error) {
	client, err1 := c.startApplication(ctx)
	server, err2 := c.startApplication(ctx)
	// This setting is the network namespace's own.
	err := errors.Join(err1, err2, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	return &pair{meshedPod{network: client}, meshedPod{network: server}}, err
}

func (c *cluster) startApplication(ctx context.Context) (podNetwork, error) {
	network, err := newPodNetwork()
	if err != nil {
		return network, err
	}
	server := configs.Backend{Dir: c.group.Path(""), Body: bench.Reply, Listen: netip.AddrPortFrom(netip.IPv4Unspecified(), endpointPort)}
	argv, err := server.Configure(c.group.Path(network.name + ".conf"))
	if err != nil {
		return network, err
	}
	application, err := c.group.StartArgs("nginx", network.command(0, argv...)...)
	if err != nil {
		return network, err
	}
	return network, application.AwaitListening(ctx, netip.AddrPortFrom(network.address, endpointPort))
}

// startMeshedPair also fills the cluster and starts the controller.
func (c *cluster) startMeshedPair(ctx context.Context) (*pair, error) {
	p, err := c.newPair(ctx)
	if err := errors.Join(err, c.addServices(ctx, calledService+1), c.addPods(ctx, calledService+1)); err != nil {
		return nil, err
	}
	slice := sliceOfPods(calledService)
	slice.Endpoints = slice.Endpoints[:1]
	slice.Endpoints[0].Addresses[0] = p.server.network.address.String()
	err = errors.Join(c.setPodIP(ctx, clientPod, p.client.network.address), c.setPodIP(ctx, serverPod, p.server.network.address),
		c.addSlices(ctx, 1, func(int) *discoveryv1.EndpointSlice { return slice }))
	if err != nil {
		return nil, err
	}
	if _, err := c.startController(ctx); err != nil {
		return nil, err
	}
	if p.server.sidecar, err = c.runInjected(ctx, p.server.network, serverPod); err != nil {
		return nil, err
	}
	p.client.sidecar, err = c.runInjected(ctx, p.client.network, clientPod)
	return p, err
}

func (c *cluster) setPodIP(ctx context.Context, pod int, ip netip.Addr) error {
	patch := fmt.Appendf(nil, `{"status": {"podIP": %[1]q, "podIPs": [{"ip": %[1]q}]}}`, ip)
	_, err := c.api.CoreV1().Pods(namespaceOf(pod/endpointsPerService)).Patch(ctx, podName(pod), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// connect makes a first request at once, as a real caller does. A sidecar would
// take one that stays silent for the client of a server that speaks first.
func (p *pair) connect() (*net.TCPConn, error) {
	conn, err := p.client.network.dial(serviceAddress(calledService))
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), caller.Over(conn, proc.Patience).Do(http.MethodGet).Want(bench.Reply)
}

// paced sends [pairRate] requests a second, open loop, and returns their latencies.
func (p *pair) paced(ctx context.Context, length time.Duration) ([]time.Duration, error) {
	return caller.Paced{Connections: connections, Rate: pairRate, Body: bench.Reply, Dial: p.connect}.Run(ctx, length)
}

// checkSecured fails unless all calls came to the server's sidecar with mutual
// TLS, and were handled as HTTP.
func (p *pair) checkSecured(ctx context.Context) error {
	count := func(name string) (int, error) {
		return standalone.Metric(ctx, p.server.network.admin(), name, model.LabelSet{"direction": "inbound"})
	}
	secured, err1 := count("weir_tls_connections_total")
	plain, err2 := count("weir_plaintext_callers_total")
	tunnels, err3 := count("weir_tunnels_total")
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	if secured == 0 || plain > 0 || tunnels > 0 {
		return fmt.Errorf("the server's sidecar had %d connections with mutual TLS, %d without, and %d tunnels", secured, plain, tunnels)
	}
	progress("%d connections had mutual TLS", secured)
	return nil
}

// cpuDuring is each proxy's CPU time during work, in the order of [pair.pods].
func (p *pair) cpuDuring(work func() error) ([]time.Duration, error) {
	return proc.CPUDuring(work, p.client.sidecar, p.server.sidecar)
}
