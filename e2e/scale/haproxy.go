//go:build linux

package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	_ "embed"
	"errors"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"text/template"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/weirmesh/weir/internal/mesh"
)

const (
	haproxyName        = "haproxy.test"
	haproxyRoot        = credentialsFolder + "/haproxy-root.pem"
	haproxyCertificate = credentialsFolder + "/haproxy.pem"
	haproxyConfig      = credentialsFolder + "/haproxy.cfg"
)

//go:embed haproxy.cfg.tmpl
var haproxyTemplate string

// startHAProxyPair puts HAProxy in the sidecars' place: behind the same redirect,
// on the same ports, as the same user. It follows startMeshedPair.
func (c *cluster) startHAProxyPair(ctx context.Context, prefix ...string) (*pair, error) {
	p, err := c.newPair(ctx)
	if err != nil {
		return nil, err
	}
	var config strings.Builder
	err = template.Must(template.New("").Parse(haproxyTemplate)).Execute(&config, struct {
		OutboundPort, InboundPort uint16
		Server                    netip.AddrPort
		Name, Root, Certificate   string
	}{mesh.OutboundPort, mesh.InboundPort, netip.AddrPortFrom(p.server.network.address, endpointPort), haproxyName, haproxyRoot, haproxyCertificate})
	if err := errors.Join(err, writeFile(haproxyConfig, config.String()), writeHAProxyCredentials()); err != nil {
		return nil, err
	}
	for _, pod := range []*meshedPod{&p.client, &p.server} {
		argv := slices.Concat(prefix, pod.network.command(mesh.ProxyUID, "haproxy", "-db", "-f", haproxyConfig))
		if pod.sidecar, err = c.group.Start("haproxy", exec.Command(argv[0], argv[1:]...)); err != nil {
			return nil, err
		}
		if err := errors.Join(pod.awaitInbound(ctx), c.redirect(ctx, pod.network, clientPod)); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *meshedPod) awaitInbound(ctx context.Context) error {
	return p.sidecar.AwaitListening(ctx, netip.AddrPortFrom(p.network.address, mesh.InboundPort))
}

// writeHAProxyCredentials makes a root and one certificate for both sides, with Weir's kind of key.
func writeHAProxyCredentials() error {
	rootKey, err1 := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err2 := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	root, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "root"}, rootKey)
	if err != nil {
		return err
	}
	leaf, err1 := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: haproxyName}, DNSNames: []string{haproxyName}, NotBefore: root.NotBefore, NotAfter: time.Now().Add(24 * time.Hour),
	}, root, key.Public(), rootKey)
	rootPEM, err2 := cert.EncodeCertificates(root)
	leafPEM, err3 := cert.EncodeCertificates(&x509.Certificate{Raw: leaf})
	keyPEM, err4 := keyutil.MarshalPrivateKeyToPEM(key)
	return errors.Join(err1, err2, err3, err4, writeFile(haproxyRoot, string(rootPEM)), writeFile(haproxyCertificate, string(leafPEM)+string(keyPEM)))
}
