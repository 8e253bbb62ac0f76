//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"time"

	"github.com/prometheus/common/model"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	load "github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const (
	// A pair is the first pod of Service 0, which calls the only one of Service 1.
	calledService        = 1
	clientPod, serverPod = 0, calledService * endpointsPerService

	pairConnections = 64
	pairRate        = 1000 // requests a second
	pairReply       = "Hello, world!"
)

// pair is two pods with a proxy each, and an application in each.
type pair struct {
	client, server meshedPod
}

func (p *pair) pods() []meshedPod { return []meshedPod{p.client, p.server} }

// applicationConfig is for nginx.
const applicationConfig = `daemon off; master_process off; pid %[1]s.pid; events {}
http {
  access_log off; keepalive_requests 1000000000; keepalive_timeout 1h;
  server { listen %[2]d; add_header ` + load.IDField + ` $http_x_call; return 200 %[3]q; }
}`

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
	config, err := c.group.WriteFile(network.name+".conf", fmt.Sprintf(applicationConfig, c.group.Path(network.name), endpointPort, pairReply))
	if err != nil {
		return network, err
	}
	argv := network.command(0, "nginx", "-e", "stderr", "-c", config)
	application, err := c.group.Start("nginx", exec.Command(argv[0], argv[1:]...))
	if err != nil {
		return network, err
	}
	return network, application.AwaitListening(ctx, netip.AddrPortFrom(network.address, endpointPort))
}

// startMeshedPair also fills the cluster and starts the controller. The sidecars
// run after the words of prefix.
func (c *cluster) startMeshedPair(ctx context.Context, prefix ...string) (*pair, error) {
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
	if p.server.sidecar, err = c.runInjected(ctx, p.server.network, serverPod, prefix...); err != nil {
		return nil, err
	}
	p.client.sidecar, err = c.runInjected(ctx, p.client.network, clientPod, prefix...)
	return p, err
}

func (c *cluster) setPodIP(ctx context.Context, pod int, ip netip.Addr) error {
	patch := fmt.Appendf(nil, `{"status": {"podIP": %[1]q, "podIPs": [{"ip": %[1]q}]}}`, ip)
	_, err := c.api.CoreV1().Pods(namespaceOf(pod/endpointsPerService)).Patch(ctx, podName(pod), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// connect makes a first request at once, as a real caller does. A sidecar would
// take one that stays silent for the client of a server that speaks first.
func (p *pair) connect() (*caller, error) {
	c, err := newCaller(p.client.network, serviceAddress(calledService))
	if err != nil {
		return nil, err
	}
	return c, errors.Join(c.SetDeadline(time.Now().Add(proc.Patience)), c.call())
}

// call makes a request, and checks that the reply is the application's.
func (c *caller) call() error {
	if err := errors.Join(c.send(), c.reply.Read(c.reader)); err != nil {
		return err
	}
	if c.reply.StatusCode() != http.StatusOK || string(c.reply.Body()) != pairReply {
		return fmt.Errorf("the reply is not the application's: %.300q", c.reply.String())
	}
	return nil
}

// paced sends [pairRate] requests a second, open loop, and returns their latencies.
func (p *pair) paced(ctx context.Context, length time.Duration) ([]time.Duration, error) {
	return load.Paced{Connections: pairConnections, Rate: pairRate, Body: pairReply, Dial: func() (*net.TCPConn, error) {
		c, err := p.connect()
		if err != nil {
			return nil, err
		}
		return c.Conn.(*net.TCPConn), nil
	}}.Run(ctx, length)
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

// cpuTimes is each proxy's CPU time during work, in the order of [pair.pods].
func (p *pair) cpuTimes(work func() error) (used [2]time.Duration, err error) {
	client, err1 := p.client.sidecar.CPUTime()
	server, err2 := p.server.sidecar.CPUTime()
	err = work()
	clientAfter, err3 := p.client.sidecar.CPUTime()
	serverAfter, err4 := p.server.sidecar.CPUTime()
	return [2]time.Duration{clientAfter - client, serverAfter - server}, errors.Join(err, err1, err2, err3, err4)
}
