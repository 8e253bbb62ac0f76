//go:build e2e

package upgrade

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/weirmesh/weir/e2e/internal/proxytest"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/testpki"
)

const (
	namespace     = "shop"
	callerAccount = "caller"
	serverAccount = "server"
	servicePort   = 80
)

func identityOf(account string) string {
	return "spiffe://cluster.local/ns/" + namespace + "/sa/" + account
}

// discovery tells sidecars of Services that never change. A pod's token is the name of its account.
type discovery struct {
	discoveryv1.UnimplementedDiscoveryServiceServer
	root testpki.Pair

	mu       sync.Mutex
	services map[netip.Addr]*discoveryv1.Update
}

func serveDiscovery(t *testing.T, listener net.Listener) *discovery {
	t.Helper()
	d := &discovery{root: testpki.NewRoot(), services: map[netip.Addr]*discoveryv1.Update{}}
	key := d.root.PrivateKey.(*ecdsa.PrivateKey)
	chain, err := d.issue(&x509.Certificate{IPAddresses: []net.IP{listener.Addr().(*net.TCPAddr).IP}, PublicKey: key.Public()})
	proxytest.Must(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: chain, PrivateKey: key})))
	discoveryv1.RegisterDiscoveryServiceServer(server, d)
	t.Cleanup(server.Stop)
	go server.Serve(listener) //nolint:errcheck // no sidecar would get ready
	return d
}

func (d *discovery) issue(template *x509.Certificate) (chain [][]byte, err error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	leaf, err := x509.CreateCertificate(rand.Reader, template, d.root.Leaf, template.PublicKey, d.root.PrivateKey)
	return [][]byte{leaf}, err
}

func (d *discovery) Sign(ctx context.Context, r *discoveryv1.SignRequest) (*discoveryv1.SignResponse, error) {
	var account string
	if _, err := fmt.Sscanf(metadata.ValueFromIncomingContext(ctx, "authorization")[0], "Bearer %s", &account); err != nil {
		return nil, err
	}
	identity, err := url.Parse(identityOf(account))
	if err != nil {
		return nil, err
	}
	request, err := x509.ParseCertificateRequest(r.GetCertificateRequest())
	if err != nil {
		return nil, err
	}
	chain, err := d.issue(&x509.Certificate{URIs: []*url.URL{identity}, PublicKey: request.PublicKey})
	return &discoveryv1.SignResponse{Chain: chain}, err
}

func (d *discovery) Watch(stream discoveryv1.DiscoveryService_WatchServer) error {
	news := []*discoveryv1.WatchResponse{
		{Kind: &discoveryv1.WatchResponse_Accepted{Accepted: &discoveryv1.Accepted{}}},
		{Kind: &discoveryv1.WatchResponse_Trust{Trust: &discoveryv1.Trust{Roots: [][]byte{d.root.Leaf.Raw}}}},
		{Kind: &discoveryv1.WatchResponse_Inbound{Inbound: inboundRules()}},
	}
	for {
		for _, response := range news {
			if err := stream.Send(response); err != nil {
				return err
			}
		}
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		news = nil
		for _, subscription := range request.GetSubscribe() {
			news = append(news, &discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Update{Update: d.snapshot(subscription)}})
		}
	}
}

// inboundRules admits by identity alone, so every call that succeeds has had mutual TLS.
func inboundRules() *discoveryv1.Inbound {
	only := func(account string) *discoveryv1.InboundRule {
		return &discoveryv1.InboundRule{
			Policy: "only-" + account, Strict: true,
			Allow: &discoveryv1.AllowList{Accounts: []*discoveryv1.Account{{Namespace: namespace, Name: account}}},
		}
	}
	rules := &discoveryv1.Inbound{DefaultRule: only(callerAccount), Rules: map[uint32]*discoveryv1.InboundRule{}, Protocols: map[uint32]discoveryv1.Protocol{}}
	for _, k := range kinds() {
		rules.Rules[k.port(denied)] = only("another")
		for _, state := range []portState{open, closed, denied, manual} {
			if k.declared != discoveryv1.Protocol_PROTOCOL_UNSPECIFIED {
				rules.Protocols[k.port(state)] = k.declared
			}
		}
	}
	return rules
}

func (d *discovery) snapshot(s *discoveryv1.Subscription) *discoveryv1.Update {
	d.mu.Lock()
	defer d.mu.Unlock()
	ip, _ := netip.AddrFromSlice(s.GetAddress().GetIp())
	known := d.services[ip]
	return &discoveryv1.Update{SubscriptionId: s.GetId(), Snapshot: true, Service: known.GetService(), Added: known.GetAdded()}
}

type service struct {
	name    string
	address string
}

// An endpoint is one of the ports that a server has for a kind of call.
type endpoint struct {
	*pod
	state portState
}

// addService makes one that takes its endpoints in turn, so that a few calls try them all.
func (d *discovery) addService(k kind, endpoints ...endpoint) service {
	d.mu.Lock()
	defer d.mu.Unlock()
	number := len(d.services) + 1
	ip, name := netip.AddrFrom4([4]byte{10, 96, byte(number >> 8), byte(number)}), fmt.Sprint("service-", number)
	update := &discoveryv1.Update{Service: &discoveryv1.Service{
		Namespace: namespace, Name: name, Port: servicePort, Protocol: k.declared,
		Policy: []*discoveryv1.Setting{{Field: "balancer.algorithm", Value: "RoundRobin"}},
	}}
	for _, e := range endpoints {
		update.Added = append(update.Added, &discoveryv1.Endpoint{
			Address: &discoveryv1.Address{Ip: e.ip.AsSlice(), Port: k.port(e.state)}, Uid: e.name, Identity: identityOf(e.account),
		})
	}
	d.services[ip] = update
	return service{name, netip.AddrPortFrom(ip, servicePort).String()}
}
