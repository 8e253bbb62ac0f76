//go:build linux

package cluster

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/weirmesh/weir/e2e/bench/configs"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testpki"
)

// haproxyNeeds is what HAProxy is told of a load. The zero value is HTTP/1.1 on kept connections.
type haproxyNeeds struct {
	HTTP2            bool // on every leg
	Tunnel           bool // a long stream of opaque bytes
	ShortConnections bool // each caller sends one request and leaves
}

// startHAProxyPair puts HAProxy in the sidecars' place: behind the same redirect,
// on the same ports, as the same user. Both sides have one certificate, with
// Weir's kind of key. It follows startMeshedPair.
func (c *cluster) startHAProxyPair(ctx context.Context, app application, needs haproxyNeeds) (*pair, error) {
	const (
		rootFile        = credentialsFolder + "/haproxy-root.pem"
		certificateFile = credentialsFolder + "/haproxy.pem"
		configFile      = credentialsFolder + "/haproxy.cfg"
	)
	p, err := c.newPair(ctx, calledService, app)
	if err != nil {
		return nil, err
	}
	root := testpki.NewRoot()
	err = configs.Write(configFile, "haproxy-sidecar.cfg", struct {
		haproxyNeeds
		OutboundPort, InboundPort uint16
		Server                    netip.AddrPort
		Name, Root, Certificate   string
	}{needs, mesh.OutboundPort, mesh.InboundPort, netip.AddrPortFrom(p.server.network.address, endpointPort), testpki.ServerName, rootFile, certificateFile})
	if err := errors.Join(err, writeFile(rootFile, root.CertPEM()), writeFile(certificateFile, root.Issue("test:haproxy", 24*time.Hour).PEM())); err != nil {
		return nil, err
	}
	for _, pod := range []*meshedPod{&p.client, &p.server} {
		if pod.sidecar, err = c.group.Start("haproxy", c.proxyCommand(pod.network, mesh.ProxyUID, "haproxy", "-db", "-f", configFile)); err != nil {
			return nil, err
		}
		err := pod.sidecar.AwaitListening(ctx, netip.AddrPortFrom(pod.network.address, mesh.InboundPort))
		if err := errors.Join(err, c.redirect(ctx, proxyPath, pod.network, clientPod)); err != nil {
			return nil, err
		}
	}
	return p, nil
}
