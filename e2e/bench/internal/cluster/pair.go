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

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const (
	// The first pair is the first pod of Service 0, which calls the only one of Service 1.
	calledService        = 1
	clientPod, serverPod = 0, calledService * endpointsPerService

	connections = 64   // of a load
	pairRate    = 1000 // requests a second
)

// pair is two pods with a proxy each, and an application in each.
type pair struct {
	client, server meshedPod
	service        int         // that the client calls
	app            application // the server's
}

func (p *pair) pods() []meshedPod { return []meshedPod{p.client, p.server} }

// newPair makes the networks and starts the applications, but no proxy.
func (c *cluster) newPair(ctx context.Context, service int, app application) (*pair, error) {
	client, err1 := c.startApplication(ctx, app)
	server, err2 := c.startApplication(ctx, app)
	err := errors.Join(err1, err2, setSysctl("net/ipv4/ip_forward", "1"))
	return &pair{meshedPod{network: client}, meshedPod{network: server}, service, app}, err
}

// startMeshedPair also fills the cluster and starts the controller.
func (c *cluster) startMeshedPair(ctx context.Context, app application) (*pair, error) {
	pairs, err := c.startMeshedPairs(ctx, app, build{program: proxyPath})
	if err != nil {
		return nil, err
	}
	return pairs[0], nil
}

// startBesideReleased starts a pair of today's sidecars, and a pair of [bench.Settings.Released].
func (c *cluster) startBesideReleased(ctx context.Context, app application) ([]*pair, error) {
	const releasedPath = "/run/weir-proxy-released" // a copy, as [proxyPath] is
	released, err := os.ReadFile(c.Released)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(releasedPath, released, 0o755); err != nil {
		return nil, err
	}
	return c.startMeshedPairs(ctx, app, build{program: proxyPath}, build{program: releasedPath})
}

// startMeshedPairs starts a pair for each build of weir-proxy, on the next two Services.
func (c *cluster) startMeshedPairs(ctx context.Context, app application, builds ...build) (pairs []*pair, err error) {
	const servicesEach = calledService + 1
	if err := errors.Join(c.addServices(ctx, servicesEach*len(builds)), c.addPods(ctx, servicesEach*len(builds))); err != nil {
		return nil, err
	}
	for i := range builds {
		p, err := c.newPair(ctx, servicesEach*i+calledService, app)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(c.setPodIP(ctx, p.clientPod(), p.client.network.address), c.setPodIP(ctx, p.serverPod(), p.server.network.address)); err != nil {
			return nil, err
		}
		pairs = append(pairs, p)
	}
	err = c.addSlices(ctx, len(pairs), func(i int) *discoveryv1.EndpointSlice {
		slice := sliceOfPods(pairs[i].service)
		slice.Endpoints = slice.Endpoints[:1]
		slice.Endpoints[0].Addresses[0] = pairs[i].server.network.address.String()
		return slice
	})
	if err != nil {
		return nil, err
	}
	if _, err := c.startController(ctx); err != nil {
		return nil, err
	}
	for i, p := range pairs {
		if p.server.sidecar, err = c.runInjected(ctx, builds[i], p.server.network, p.serverPod()); err != nil {
			return nil, err
		}
		if p.client.sidecar, err = c.runInjected(ctx, builds[i], p.client.network, p.clientPod()); err != nil {
			return nil, err
		}
	}
	return pairs, nil
}

func (p *pair) serverPod() int { return p.service * endpointsPerService }
func (p *pair) clientPod() int { return p.serverPod() - serverPod + clientPod }

func (c *cluster) setPodIP(ctx context.Context, pod int, ip netip.Addr) error {
	patch := fmt.Appendf(nil, `{"status": {"podIP": %[1]q, "podIPs": [{"ip": %[1]q}]}}`, ip)
	_, err := c.api.CoreV1().Pods(namespaceOf(pod/endpointsPerService)).Patch(ctx, podName(pod), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// reusePorts lets both pods dial from a port that is in TIME_WAIT. A load of short
// connections would otherwise use them all up in seconds.
func (p *pair) reusePorts() error {
	for _, pod := range p.pods() {
		leave, err := pod.network.enter()
		if err != nil {
			return err
		}
		if err := errors.Join(setSysctl("net/ipv4/tcp_tw_reuse", "1"), leave()); err != nil {
			return err
		}
	}
	return nil
}

func (p *pair) dial() (*net.TCPConn, error) {
	conn, err := p.client.network.dial(serviceAddress(p.service))
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// connect makes a first request at once, as a real caller does. A sidecar would
// take one that stays silent for the client of a server that speaks first.
func (p *pair) connect() (*net.TCPConn, error) {
	conn, err := p.dial()
	if err != nil {
		return nil, err
	}
	return conn, caller.Over(conn, proc.Patience).Do(http.MethodGet).Want(bench.Reply)
}

// callers connects those of a closed loop.
func (p *pair) callers() (callers caller.Callers, err error) {
	for range connections {
		conn, err := p.connect()
		if err != nil {
			return nil, err
		}
		callers = append(callers, caller.Over(conn, proc.Patience))
	}
	return callers, nil
}

func (p *pair) pacedLoad() caller.Paced {
	return caller.Paced{Connections: connections, Rate: pairRate, Body: bench.Reply, Dial: p.connect}
}

// paced sends [pairRate] requests a second, open loop, and returns their latencies.
func (p *pair) paced(ctx context.Context, length time.Duration) ([]time.Duration, error) {
	return p.pacedLoad().Run(ctx, length)
}

// keptPaced is that load on connections that last as long as ctx.
func (p *pair) keptPaced(ctx context.Context) (*caller.OpenPaced, error) {
	load, err := p.pacedLoad().Open()
	if err == nil {
		context.AfterFunc(ctx, load.Close)
	}
	return load, err
}

// checkSecured fails unless all calls came to the server's sidecar with mutual
// TLS, and were handled as HTTP unless they are opaque.
func (p *pair) checkSecured(ctx context.Context) error {
	count := func(name string) (int, error) {
		return standalone.Metric(ctx, p.server.network.admin(), name, model.LabelSet{"direction": "inbound"})
	}
	secured, err1 := count("weir_tls_connections_total")
	plain, err2 := count("weir_plaintext_callers_total")
	// The server's also counts a dial that is made for a caller who is slow to speak.
	called := model.LabelSet{"direction": "outbound", "service": model.LabelValue(serviceName(p.service))}
	tunnels, err3 := standalone.Metric(ctx, p.client.network.admin(), "weir_tunnels_total", called)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	if secured == 0 || plain > 0 || (tunnels > 0) != (p.app == patternApp) {
		return fmt.Errorf("the server's sidecar had %d connections with mutual TLS and %d without, and the client's had %d tunnels", secured, plain, tunnels)
	}
	progress("%d connections had mutual TLS", secured)
	return nil
}

// sidesTable has a column for each sidecar of a pair, after Weir's, which is the greater.
type sidesTable bench.Table

func newSidesTable() sidesTable {
	return sidesTable(bench.NewTable(bench.Weir, "the client's", "the server's"))
}

func (t sidesTable) record(name string, client, server float64) *bench.Measure {
	t[1].Record(name, client)
	t[2].Record(name, server)
	return t[0].Record(name, max(client, server))
}

// cpuDuring is each proxy's CPU time during work, in the order of [pair.pods].
func (p *pair) cpuDuring(work func() error) ([]time.Duration, error) {
	return proc.CPUDuring(work, p.client.sidecar, p.server.sidecar)
}
